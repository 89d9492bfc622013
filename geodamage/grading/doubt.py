"""When a grade should not be relied on: for one building, and for a whole event's imagery."""

from __future__ import annotations

import numpy as np

from ..networks import Card
from . import appearance
from .findings import Findings

__all__ = ["needs_review", "unfamiliar"]

_GRAVE_ERROR_ABOVE = 0.05


def needs_review(probabilities: np.ndarray) -> np.ndarray:
    """Tell, from (n, 4) calibrated probabilities, which grades a person should look at.

    Rows of NaN, which are buildings with no grade, give False.
    """
    intact, destroyed = probabilities[:, 0], probabilities[:, -1]
    return np.asarray(np.minimum(intact, destroyed) > _GRAVE_ERROR_ABOVE)


def unfamiliar(found: Findings, card: Card) -> list[str]:
    """Return how the imagery differs from what a model knows, in words such as "darker"."""
    return appearance.oddities(found.traits[found.classes >= 0], card.familiar)
