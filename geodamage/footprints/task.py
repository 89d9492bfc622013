"""What is special to models of the task `footprints`, which outline buildings and name none."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
from rasterio.features import rasterize

from ..networks import Card, tiling
from . import labels

__all__ = [
    "NAME",
    "decider",
    "dice_terms",
    "is_footprints",
    "marks_cores",
    "target_of_mask",
    "target_of_outlines",
]

NAME = "footprints"


def is_footprints(card: Card) -> bool:
    return card.task == NAME


def marks_cores(card: Card) -> bool:
    """Tell whether a model tells a roof's core from its edge."""
    return is_footprints(card) and len(card.classes) > labels.EDGE


def decider(card: Card) -> tiling.Decide:
    """Return the rule that turns a segmentation model's scores into classes."""
    return labels.decide if is_footprints(card) else tiling.most_likely


def target_of_outlines(outlines: np.ndarray, shape: tuple[int, ...], card: Card) -> np.ndarray:
    """Return the classes that a footprint model should give, for outlines in pixel coordinates."""
    numbers = np.zeros(shape, np.int32)
    drawn = [(outline, number) for number, outline in enumerate(outlines, 1) if outline.area > 0]
    if drawn:
        rasterize(drawn, out=numbers)
    return labels.targets(numbers).clip(0, len(card.classes) - 1)


def target_of_mask(roofs: np.ndarray, card: Card) -> np.ndarray:
    """Return the classes that a footprint model should give, where `roofs` is true on roofs."""
    numbers = cv2.connectedComponents(roofs.view(np.uint8), connectivity=4)[1]
    return labels.targets(numbers).clip(0, len(card.classes) - 1)


def dice_terms(chances: Any, truth: Any, common: Any, sizes: Any) -> tuple[list[Any], list[Any]]:
    """Return the overlaps and sizes that the Dice loss counts, given those of each class.

    What counts is the whole roof and its core. The thin edge class only lies between them.
    """
    on_roofs = ((1 - chances[:, labels.BACKGROUND]) * (truth != labels.BACKGROUND)).sum()
    return [on_roofs, common[labels.CORE]], [sizes[labels.CORE :].sum(), sizes[labels.CORE]]
