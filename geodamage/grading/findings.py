"""What a model found for each building, and the fixed squares in which buildings are graded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..imagery import windows
from . import appearance

__all__ = ["BLOCK", "Findings", "by_block", "gathered"]


BLOCK = 1024
"""Buildings are graded in squares of this fixed size, so that no setting can change a grade."""


@dataclass
class Findings:
    """One model's result for every building. Probabilities are NaN where it gave none."""

    probabilities: np.ndarray
    coverage: np.ndarray
    origin: np.ndarray
    paired: np.ndarray
    obscured: np.ndarray
    shift: np.ndarray
    """Pixels from the building's geometry to where the later image shows it."""
    drift: np.ndarray
    """Pixels from there to where the earlier image shows it."""
    traits: np.ndarray

    @classmethod
    def blank(cls, count: int, classes: int) -> Findings:
        return cls(
            probabilities=np.full((count, classes), np.nan),
            coverage=np.zeros(count),
            origin=np.zeros(count, np.int32),
            paired=np.zeros(count, bool),
            obscured=np.zeros(count, bool),
            shift=np.zeros((count, 2)),
            drift=np.zeros((count, 2)),
            traits=np.full((count, len(appearance.TRAITS)), np.nan, np.float32),
        )

    @property
    def classes(self) -> np.ndarray:
        """Each building's most likely class, or -1."""
        known = np.isfinite(self.probabilities).any(axis=1)
        return np.where(known, np.nan_to_num(self.probabilities).argmax(axis=1), -1)


def by_block(buildings: np.ndarray, chosen: np.ndarray) -> list[np.ndarray]:
    """Group the indices of chosen buildings, in pixel coordinates, by the block of their middle."""
    indices = np.flatnonzero(chosen)
    cols, rows = (windows.centres(buildings[indices])[0] // BLOCK).T
    order = np.lexsort((cols, rows))
    breaks = np.flatnonzero((np.diff(cols[order]) != 0) | (np.diff(rows[order]) != 0)) + 1
    return np.split(indices[order], breaks) if len(indices) else []


def gathered(count: int, classes: int, groups: list[np.ndarray], results: Any) -> Findings:
    found = Findings.blank(count, classes)
    for group, result in zip(groups, results, strict=True):
        for name, values in result.items():
            getattr(found, name)[group] = values
    return found
