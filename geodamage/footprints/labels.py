"""The three pixel classes of a footprint model: background, a roof's core, and its edge."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from ..networks.tiling import Scores, blank_classes

__all__ = ["BACKGROUND", "CORE", "EDGE", "decide", "targets"]

BACKGROUND, CORE, EDGE = 0, 1, 2
_BUILDING_ABOVE = 0.55
_CORE_ABOVE = 0.78


def targets(instances: np.ndarray) -> np.ndarray:
    """Turn a raster of building numbers into classes. Edges are 2 pixels wide, 1 on small roofs."""
    numbers = instances.astype(np.float32)

    def inner(size: int) -> np.ndarray:
        kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size))
        return (cv2.erode(numbers, kernel) == cv2.dilate(numbers, kernel)) & (instances > 0)

    core = inner(5)
    small = np.bincount(instances[core], minlength=instances.max() + 1) < 16
    core |= inner(3) & small[instances]
    return np.where(core, CORE, np.where(instances > 0, EDGE, BACKGROUND)).astype(np.uint8)


def decide(scores: Scores, total: float) -> Any:
    """Turn (classes, h, w) scores that sum to `total` into classes.

    A model with no edge class marks everything as edge, which leaves separation to shape alone.
    """
    building = scores[BACKGROUND] < round((1 - _BUILDING_ABOVE) * total)
    classes = blank_classes(scores)
    classes[building] = EDGE
    if len(scores) > EDGE:
        classes[building & (scores[CORE] > round(_CORE_ABOVE * total))] = CORE
    return classes
