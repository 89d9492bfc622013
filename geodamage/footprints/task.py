"""What is special to models of the task `footprints`, which outline buildings and name none."""

from __future__ import annotations

from ..networks import Card, tiling
from . import labels

__all__ = ["NAME", "decider", "is_footprints", "marks_cores"]

NAME = "footprints"


def is_footprints(card: Card) -> bool:
    return card.task == NAME


def marks_cores(card: Card) -> bool:
    """Tell whether a model tells a roof's core from its edge."""
    return is_footprints(card) and len(card.classes) > labels.EDGE


def decider(card: Card) -> tiling.Decide:
    """Return the rule that turns a segmentation model's scores into classes."""
    return labels.decide if is_footprints(card) else tiling.most_likely
