"""What a model found for each building, and the fixed squares in which buildings are graded."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..imagery import windows
from ..runner import Arrays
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
    needs_review: np.ndarray
    """Whether a person should look before the grade is relied on."""
    not_building: np.ndarray
    """Whether the model is sure that no building stands or stood under the outline."""
    features: np.ndarray
    """What the model saw in each building, as (n, width) numbers. The width may be 0."""

    @classmethod
    def blank(cls, count: int, classes: int, width: int = 0) -> Findings:
        return cls(
            probabilities=np.full((count, classes), np.nan),
            coverage=np.zeros(count),
            origin=np.zeros(count, np.int32),
            paired=np.zeros(count, bool),
            obscured=np.zeros(count, bool),
            shift=np.zeros((count, 2)),
            drift=np.zeros((count, 2)),
            traits=np.full((count, len(appearance.TRAITS)), np.nan, np.float32),
            needs_review=np.zeros(count, bool),
            not_building=np.zeros(count, bool),
            features=np.zeros((count, width), np.float16),
        )

    def only(self, rows: np.ndarray) -> Findings:
        return Findings(**{name: values[rows] for name, values in vars(self).items()})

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


def gathered(found: Findings, groups: list[np.ndarray], results: Iterable[Arrays]) -> Findings:
    """Fill in blank findings from the results of their groups of rows."""
    columns = vars(found)
    for group, result in zip(groups, results, strict=True):
        for name, values in result.items():
            columns[name][group] = values
    return found
