"""A rectangle of whole pixels. It needs no GIS library, so the networks can use it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

__all__ = ["Box"]


class Box(NamedTuple):
    """A rectangle of whole pixels, which may reach beyond its grid."""

    col: int
    row: int
    width: int
    height: int

    @classmethod
    def around(cls, left: float, top: float, right: float, bottom: float) -> Box:
        """Return the smallest box that holds the bounds."""
        col = math.floor(left + 1e-3)
        row = math.floor(top + 1e-3)
        return cls(col, row, math.ceil(right - 1e-3) - col, math.ceil(bottom - 1e-3) - row)

    @property
    def bounds(self) -> tuple[int, int, int, int]:
        return self.col, self.row, self.col + self.width, self.row + self.height

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def empty(self) -> bool:
        return self.width <= 0 or self.height <= 0

    def grown(self, margin: int) -> Box:
        col, row, width, height = self
        return Box(col - margin, row - margin, width + 2 * margin, height + 2 * margin)

    def clipped(self, other: Box) -> Box:
        col = max(self.col, other.col)
        row = max(self.row, other.row)
        right = min(self.col + self.width, other.col + other.width)
        bottom = min(self.row + self.height, other.row + other.height)
        return Box(col, row, max(right - col, 0), max(bottom - row, 0))

    def within(self, outer: Box) -> tuple[slice, slice]:
        """Return the slices that pick this box out of an array that covers `outer`."""
        col, row = self.col - outer.col, self.row - outer.row
        return slice(row, row + self.height), slice(col, col + self.width)

    def cells(self, size: int) -> list[Box]:
        """Return the squares of a lattice from the origin that this box touches, row by row."""
        if self.empty:
            return []
        left, top, right, bottom = self.bounds
        return [
            Box(col, row, size, size)
            for row in range(top // size * size, bottom, size)
            for col in range(left // size * size, right, size)
        ]

    def paste(self, target: np.ndarray, box: Box, values: np.ndarray) -> None:
        """Copy `values`, which cover `box`, into `target`, which covers this box."""
        common = self.clipped(box)
        if not common.empty:
            target[common.within(self)] = values[common.within(box)]
