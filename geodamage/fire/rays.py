"""The straight paths, called rays, by which fire goes from a cell's centre to other cells' centres.

A fire in a gale is a narrow ellipse. With only eight directions, its head would run at a fraction
of its speed unless the wind blew along the grid. So between any two neighbouring rays lies their
sum, which is longer, and so on. A cell uses such a ray only where its own ellipse needs one.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

__all__ = ["LONGEST", "Rays", "rays_on"]

LONGEST = 20
"""The most rows or columns that a ray spans."""

_Step = tuple[int, int]
_AROUND = ((0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1))

# An offset is the difference between two cells' indices in the flattened grid.
_RAY = np.dtype(
    [
        ("offset", np.int32),
        ("east", np.float32),  # Metres.
        ("north", np.float32),
        ("first_leg", np.int32),
        ("end_leg", np.int32),
        # The offsets of two cells at whose common corner the ray passes, or else 0.
        ("left", np.int32),
        ("right", np.int32),
        # A unit vector halfway between the two rays that this one is the sum of.
        ("gap_east", np.float32),
        ("gap_north", np.float32),
        ("detour", np.float32),  # The share of length lost by zigzagging there along those two.
        ("skip_to", np.int32),  # The next ray that does not lie between those two.
    ]
)
_LEG = np.dtype([("offset", np.int32), ("end", np.float32)])


class Rays(NamedTuple):
    table: np.ndarray
    legs: np.ndarray
    """The cells that the rays cross, each with the share of its ray that is done on leaving it."""


def _between(one: _Step, other: _Step) -> list[tuple[_Step, _Step, int]]:
    """List the pairs of rays whose sums fill a gap, each with the number of pairs within it."""
    middle = (one[0] + other[0], one[1] + other[1])
    if max(map(abs, middle)) > LONGEST:
        return []
    finer = _between(one, middle) + _between(middle, other)
    return [(one, other, len(finer)), *finer]


def _crossings(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each leg's ray, the row and column of its cell, and the share done at its end."""
    with np.errstate(divide="ignore"):
        borders = (np.arange(LONGEST + 1) + 0.5) / np.abs(steps)[:, :, None]
    ends = np.sort(borders.reshape(len(steps), -1).clip(max=1))
    lengths = np.diff(ends, prepend=0)
    is_leg = lengths > 0
    owners = np.nonzero(is_leg)[0]
    middles = (ends - lengths / 2)[is_leg]
    return owners, np.round(middles[:, None] * steps[owners]).astype(int), ends[is_leg]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def rays_on(axes: np.ndarray, width: int) -> Rays:
    """Return the rays of a grid whose `axes` turn (rows, columns) into metres east and north."""
    sums: list[tuple[_Step, _Step, int]] = []
    for index, step in enumerate(_AROUND):
        sums += _between(_AROUND[index - 1], step)
    ones, others, finer = (np.array(column) for column in zip(*sums, strict=True))
    steps = np.concatenate([_AROUND, ones + others])
    table = np.zeros(len(steps), _RAY)
    table["offset"] = steps @ (width, 1)
    table["east"], table["north"] = axes @ steps.T

    long = table[len(_AROUND) :]
    chords = (_unit(ones @ axes.T) + _unit(others @ axes.T)) / 2
    long["gap_east"], long["gap_north"] = _unit(chords).T
    long["detour"] = 1 / np.linalg.norm(chords, axis=1) - 1
    long["skip_to"] = np.arange(len(_AROUND), len(table)) + 1 + finer

    owners, cells, ends = _crossings(steps)
    legs = np.zeros(len(ends), _LEG)
    legs["offset"] = cells @ (width, 1)
    legs["end"] = ends
    table["first_leg"] = np.searchsorted(owners, np.arange(len(table)), "left")
    table["end_leg"] = np.searchsorted(owners, np.arange(len(table)), "right")
    corners = np.flatnonzero(np.diff(cells, axis=0).all(axis=1) & (np.diff(owners) == 0))
    before, after = cells[corners], cells[corners + 1]
    table["left"][owners[corners]] = before[:, 0] * width + after[:, 1]
    table["right"][owners[corners]] = after[:, 0] * width + before[:, 1]
    return Rays(table, legs)
