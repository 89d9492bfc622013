"""Many runs of a fire, added up into probabilities for cells and for buildings."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from .simulator import NEVER

__all__ = ["Ensemble", "add_up", "exposed_town"]


@dataclass(frozen=True)
class Ensemble:
    hours: np.ndarray
    probability: np.ndarray
    """(times, h, w): the share of runs in which a cell had burnt by each time."""
    arrival: np.ndarray
    """The mean hour at which a cell burnt, in the runs in which it did."""
    reached: np.ndarray
    """(times, buildings): the share of runs in which fire had come within reach."""
    at_edge: bool


def add_up(
    runs: Iterable[np.ndarray],
    step_hours: float,
    hours: np.ndarray,
    known: np.ndarray,
    cells: tuple[np.ndarray, np.ndarray],
    count: int,
    reach: float,
) -> Ensemble:
    """Add up runs of arrival steps.

    `cells` pairs building numbers, up to `count`, with the flat indices of the cells under them.
    A building is reached when fire comes within `reach` cells, whatever it stands on.
    """
    last_steps = np.floor(hours / step_hours + 1e-6)
    burnt, sums = np.zeros((len(hours), known.size), np.uint16), np.zeros(known.size)
    reached, total = np.zeros((len(hours), count)), 0
    radius = int(reach)
    disc = (np.hypot(*np.indices((2 * radius + 1,) * 2) - radius) <= reach).astype(np.uint8)
    for arrival in runs:
        total += 1
        lit = np.flatnonzero(arrival <= last_steps[-1])
        steps = arrival.take(lit)
        burnt[np.searchsorted(last_steps, steps), lit] += 1
        sums[lit] += steps
        if count:
            first = np.full(count, NEVER, np.uint16)
            np.minimum.at(
                first, cells[0], cv2.erode(np.ascontiguousarray(arrival), disc).take(cells[1])
            )
            reached += first <= last_steps[:, None]
    probability = np.cumsum(burnt, axis=0, dtype=np.float32).reshape(-1, *known.shape)
    with np.errstate(invalid="ignore"):
        mean = (sums.reshape(known.shape) / probability[-1] * step_hours).astype(np.float32)
    rim = known & ~cv2.erode(
        known.view(np.uint8), np.ones((3, 3), np.uint8), borderValue=(0,)
    ).view(bool)
    at_edge = bool(probability[-1][rim].any())
    probability /= total
    probability[:, ~known] = np.nan
    return Ensemble(hours, probability, mean, reached / total, at_edge)


def exposed_town(urban: np.ndarray, burnt: np.ndarray) -> np.ndarray:
    """Return every stretch of urban cells that some run's fire touched.

    The fuel map calls these non-burnable, though real fires spread there from house to house.
    """
    square = np.ones((3, 3), np.uint8)
    labels = cv2.connectedComponents(urban.view(np.uint8))[1]
    touched = np.unique(labels[cv2.dilate(burnt.view(np.uint8), square).view(bool) & urban])
    return np.isin(labels, touched)
