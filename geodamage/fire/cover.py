"""Which cells of a grid lie under which shapes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import shapely
from affine import Affine
from rasterio.features import rasterize

from ..box import Box
from ..grid import Grid

__all__ = ["Cover"]

_SMALL_AREA_CELLS = 16


@dataclass(frozen=True)
class Cover:
    """Pairs of a shape's number, below `count`, and the flat index of a cell under that shape."""

    count: int
    owners: np.ndarray
    cells: np.ndarray

    @classmethod
    def of(cls, shapes: np.ndarray, grid: Grid) -> Cover:
        """Find the cells under shapes in the grid's CRS. Even the smallest shape gets a cell."""
        shapes = grid.to_pixels(shapes, None)
        bounds = shapely.bounds(shapes)
        on_grid = grid.reaches(shapes)
        in_one_cell = on_grid & ((bounds[:, 2:] - bounds[:, :2]).max(axis=1) <= 1)
        middles = (bounds[in_one_cell, :2] + bounds[in_one_cell, 2:]) / 2
        cols, rows = middles.clip(0, (grid.width - 1, grid.height - 1)).astype(int).T
        owners = [np.flatnonzero(in_one_cell)]
        cells = [rows * grid.width + cols]
        for index in np.flatnonzero(on_grid & ~in_one_cell):
            box = Box.around(*bounds[index]).grown(1).clipped(grid.box)
            mask = rasterize(
                [shapes[index]],
                box.shape,
                transform=Affine.translation(box.col, box.row),
                dtype="uint8",
                all_touched=shapes[index].area < _SMALL_AREA_CELLS,
            )
            rows, cols = np.nonzero(mask)
            owners.append(np.full(len(rows), index))
            cells.append((rows + box.row) * grid.width + cols + box.col)
        return cls(len(shapes), np.concatenate(owners), np.concatenate(cells))

    def touches(self, mask: np.ndarray) -> np.ndarray:
        """Tell for each shape whether any of its cells is in a mask."""
        return np.bincount(self.owners[mask.take(self.cells)], minlength=self.count) > 0
