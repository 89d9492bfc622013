"""Many runs of a fire, added up into probabilities for cells and for buildings."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from ..box import Box
from .cover import Cover

__all__ = ["Ensemble", "Run", "add_up"]

_ROUNDING = 1 + 1e-6


@dataclass(frozen=True)
class Run:
    """One fire."""

    arrival: np.ndarray
    """The hour at which each cell caught fire, as float32. It is infinity if it never did."""
    went_out: bool = False
    """Whether the fire had stopped spreading before its time was up."""


@dataclass(frozen=True)
class Ensemble:
    hours: np.ndarray
    runs: int
    probability: np.ndarray
    """(times, h, w): the share of runs in which a cell had burnt by each time."""
    arrival: np.ndarray
    """The mean hour at which a cell burnt, in the runs in which it did."""
    reached: np.ndarray
    """(times, buildings): the share of runs in which fire had come within reach."""
    out_hours: list[float]
    """For each run that went out inside the rasters, the hour at which it burnt its last cell."""
    edge_hours: list[float]
    """For each run that came to the edge of the rasters' data, the hour at which it did."""

    @property
    def extent(self) -> Box:
        """The box around every cell that burnt in any run."""
        return Box(*cv2.boundingRect((self.probability[-1] > 0).view(np.uint8)))


def _first_within_reach(arrival: np.ndarray, buildings: Cover, reach: float) -> np.ndarray:
    """Return the hour at which fire first came within `reach` cells of each building."""
    radius = int(reach)
    disc = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= reach
    whole = Box(0, 0, *arrival.shape[::-1])
    burnt = Box(*cv2.boundingRect(np.isfinite(arrival).view(np.uint8)))
    around = burnt.grown(radius).clipped(whole).within(whole)
    nearby = np.full_like(arrival, np.inf)
    nearby[around] = cv2.erode(arrival[around], disc.view(np.uint8))
    first = np.full(buildings.count, np.inf, np.float32)
    np.minimum.at(first, buildings.owners, nearby.take(buildings.cells))
    return first


def add_up(
    runs: Iterable[Run], hours: np.ndarray, known: np.ndarray, buildings: Cover, reach: float
) -> Ensemble:
    """Add up runs at some times, on the cells that are `known`.

    A building is reached when fire comes within `reach` cells, whatever it stands on.
    """
    limits = hours * _ROUNDING
    inner = cv2.erode(known.view(np.uint8), np.ones((3, 3), np.uint8), borderValue=(0,))
    rim = np.flatnonzero(known & (inner == 0))
    newly_burnt = np.zeros((len(hours), known.size), np.uint16)
    hour_sums = np.zeros(known.size)
    reached = np.zeros((len(hours), buildings.count))
    out_hours, edge_hours = [], []
    count = 0
    for run in runs:
        count += 1
        burnt = np.flatnonzero(run.arrival <= limits[-1])
        times = run.arrival.take(burnt)
        newly_burnt[np.searchsorted(limits, times), burnt] += 1
        hour_sums[burnt] += times
        if buildings.count:
            reached[_first_within_reach(run.arrival, buildings, reach) <= limits[:, None]] += 1
        at_edge = float(run.arrival.take(rim).min())
        if at_edge <= limits[-1]:
            edge_hours.append(at_edge)
        elif run.went_out:
            out_hours.append(float(times.max()))

    probability = np.cumsum(newly_burnt, axis=0, dtype=np.float32).reshape(-1, *known.shape)
    with np.errstate(invalid="ignore"):
        arrival = (hour_sums.reshape(known.shape) / probability[-1]).astype(np.float32)
    probability /= count
    probability[:, ~known] = np.nan
    return Ensemble(hours, count, probability, arrival, reached / count, out_hours, edge_hours)
