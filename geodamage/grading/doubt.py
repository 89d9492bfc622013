"""When a grade should not be relied on: for one building, and for a whole event's imagery."""

from __future__ import annotations

import numpy as np

from ..networks import Card
from . import appearance
from .findings import Findings

__all__ = [
    "is_clutter",
    "is_misread",
    "is_obscured",
    "may_be_clutter",
    "needs_review",
    "unfamiliar",
]

_MISREAD, _CLUTTER, _NOVELTY = -3, -2, -1
"""Where these three stand among a grader's features."""
_GRAVE_ERROR_ABOVE = 0.05
_MISREAD_SHARE = 0.1
_CONFIDENCE_BELOW = 0.5
_CLUTTER_ABOVE = 2.5
"""The log odds that reject an outline. Lower ones would drop about as many ruins as rocks."""


def is_obscured(chance: np.ndarray, card: Card) -> np.ndarray:
    """Tell which buildings cannot be seen. A model that trains its encoder is surer of this."""
    return chance > (0.4 if card.features else 0.7)


def is_clutter(features: np.ndarray) -> np.ndarray:
    """Tell which detected outlines are clearly rocks, courts, vehicles or the like."""
    return features[:, _CLUTTER] > _CLUTTER_ABOVE


def may_be_clutter(features: np.ndarray) -> np.ndarray:
    """Tell which detected outlines are more likely to be no building than to be one."""
    return features[:, _CLUTTER] > 0


def is_misread(features: np.ndarray) -> np.ndarray:
    """Tell which buildings look badly damaged even in the earlier image, where none was."""
    return features[:, _MISREAD] > 0.5


def needs_review(probabilities: np.ndarray) -> np.ndarray:
    """Tell, from (n, 4) calibrated probabilities, which grades a person should look at.

    These are the grades that are more likely wrong than right, and those where both undamaged and
    destroyed remain possible. Rows of NaN, which are buildings with no grade, give False.
    """
    intact, destroyed = probabilities[:, 0], probabilities[:, -1]
    grave = np.minimum(intact, destroyed) > _GRAVE_ERROR_ABOVE
    return np.asarray(grave | (probabilities.max(axis=1) < _CONFIDENCE_BELOW))


def unfamiliar(found: Findings, card: Card) -> list[str]:
    """Return how the imagery differs from what a model knows, in words such as "darker"."""
    graded = found.classes >= 0
    words = appearance.oddities(found.traits[graded], card.familiar)
    if card.novelty is None or graded.sum() < appearance.MIN_BUILDINGS:
        return words
    if np.median(found.features[graded, _NOVELTY]) > card.novelty:
        words.append("more unusual in what it shows")
    misread = is_misread(found.features[graded & found.paired])
    if misread.sum() >= max(_MISREAD_SHARE * len(misread), appearance.MIN_BUILDINGS):
        words.append("harder to read")
    return words
