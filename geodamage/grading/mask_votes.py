"""A building's class from a segmentation mask: the class of most of its pixels."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..box import Box
from ..imagery import View, windows
from ..imagery.masks import Mask
from ..networks import Model
from ..networks.tiling import NODATA
from ..runner import Arrays
from ..workers import in_threads
from . import visibility
from .findings import Findings, by_block, gathered

__all__ = ["class_shares", "from_mask"]


def from_mask(
    mask: Mask, view: View, model: Model, buildings: np.ndarray, chosen: np.ndarray, workers: int
) -> Findings:
    """Give each building the class of most of its pixels, counting only building classes if any."""
    card, groups = model.card, by_block(buildings, chosen)
    counted = np.isin(range(len(card.classes)), card.building_classes or range(len(card.classes)))
    read: Callable[[Box], np.ndarray] = mask.read

    def tally(group: np.ndarray) -> Arrays:
        shares = class_shares(buildings[group], read, len(card.classes), mask.grid.gsd)
        coverage, votes = shares.sum(axis=1), shares * counted
        total = np.where(
            (coverage >= visibility.MIN_COVERAGE) & votes.any(axis=1), votes.sum(axis=1), np.nan
        )
        origin = np.where(coverage > 0, 1, 0).astype(np.int32)
        if len(view.scene.sources) > 1:
            pixels = view.read(visibility.reach(buildings[group], None, mask.grid.gsd))
            origin = visibility.sight(buildings[group], pixels, mask.grid.gsd).origin
        return {"probabilities": votes / total[:, None], "coverage": coverage, "origin": origin}

    return gathered(
        Findings.blank(len(buildings), len(card.classes)),
        groups,
        in_threads(tally, groups, workers),
    )


def class_shares(
    buildings: np.ndarray, read: Callable[[Box], np.ndarray], classes: int, gsd: float
) -> np.ndarray:
    """Return the share of each building in each class of a mask. Nodata is the remainder."""
    area = visibility.reach(buildings, None, gsd)
    mask = read(area)
    totals = np.array(
        [
            np.bincount(mask[place].ravel(), weights.ravel(), NODATA + 1)
            for place, weights in windows.covers(buildings, area, gsd)
        ]
    )
    return np.asarray(totals[:, :classes] / totals.sum(axis=1, keepdims=True))
