"""The outlines in an image or a mask that is small enough to hold in memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..box import Box
from ..networks import Model, tiling
from ..networks.runtime import runtime_for
from .labels import BACKGROUND, EDGE
from .separate import MIN_AREA_M2, outlines

__all__ = ["candidates", "outlines_in"]

_CANDIDATE_ABOVE = 0.4


def outlines_in(classes: np.ndarray, gsd: float, needs_core: bool) -> np.ndarray:
    """Return the buildings of a footprint model's mask, in its pixel coordinates."""
    whole = Box(0, 0, classes.shape[1], classes.shape[0])

    def read(box: Box) -> np.ndarray:
        part = np.zeros(box.shape, np.uint8)
        box.paste(part, whole, classes)
        return part

    return np.array(outlines(read, whole, gsd, MIN_AREA_M2, needs_core=needs_core), object)


def candidates(rgb: np.ndarray, gsd: float, model: Model, device: str) -> np.ndarray:
    """Return all that a footprint model takes for buildings, including what it doubts."""

    def decide(scores: tiling.Scores, total: float) -> Any:
        classes = tiling.blank_classes(scores)
        classes[scores[BACKGROUND] < round((1 - _CANDIDATE_ABOVE) * total)] = EDGE
        return classes

    tile = model.card.tile
    plan = tiling.Plan(rgb.shape[1], rgb.shape[0], tile, tiling.default_overlap(tile))
    classes = tiling.predict_image(
        plan, rgb, np.asarray(rgb.any(axis=2)), runtime_for(model, device), decide
    )
    return outlines_in(classes, gsd, needs_core=False)
