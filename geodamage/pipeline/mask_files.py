"""The masks of an assessment: a model's own pixels, or buildings painted by class."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from ..assessment.record import MaskSummary
from ..box import Box
from ..formats.cog import TILE, Legend, write_mask
from ..grading.findings import BLOCK
from ..imagery import View
from ..imagery.masks import Mask, inside, paint
from ..networks.tiling import NODATA

__all__ = ["Canvas", "mask_summary"]


@dataclass(frozen=True)
class Canvas:
    """A model's grid, and what is known of where it has imagery."""

    view: View
    mask: Mask | None
    aoi: shapely.Geometry | None
    workers: int

    def _write(
        self, path: Path, legend: Legend, cells: list[Box], read: Callable[[Box], np.ndarray]
    ) -> np.ndarray:
        if self.aoi is not None:
            cells = [cell for cell in cells if self.aoi.intersects(shapely.box(*cell.bounds))]
        return write_mask(path, self.view.grid, legend, cells, read, self.workers)

    def _clip(self, values: np.ndarray, cell: Box) -> np.ndarray:
        return (
            values
            if self.aoi is None
            else np.where(inside(self.aoi, cell), values, np.uint8(NODATA))
        )

    def write_classes(self, path: Path, legend: Legend) -> np.ndarray:
        """Write the segmentation mask as it is, and return its pixel counts."""
        mask = self.mask
        assert mask is not None
        return self._write(
            path, legend, mask.cells(TILE), lambda cell: self._clip(mask.read(cell), cell)
        )

    def write_buildings(
        self, path: Path, legend: Legend, buildings: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        """Paint buildings, in pixel coordinates, over 0 for imagery and nodata for none."""
        tree = shapely.STRtree(buildings)

        def read(cell: Box) -> np.ndarray:
            ground = np.where(self._valid(cell, tree), np.uint8(0), np.uint8(NODATA))
            return paint(self._clip(ground, cell), cell, tree, values)

        return self._write(path, legend, self.view.blocks(TILE), read)

    def _valid(self, cell: Box, tree: shapely.STRtree) -> np.ndarray:
        if self.mask is not None:
            return np.asarray(self.mask.read(cell) != NODATA)
        if len(tree.query(shapely.box(*cell.cells(BLOCK)[0].bounds))):
            return self.view.read(cell).valid
        # Far from any building the imagery is never read, and the files' extents stand in for it.
        extents = self.view.outlines[self.view.sources_at(shapely.box(*cell.bounds))]
        return inside(shapely.union_all(extents), cell)


def mask_summary(legend: Legend, counts: np.ndarray, gsd: float | None) -> MaskSummary:
    """Return each class's share of a mask and, if the scale is known, its area."""
    shares = (counts / max(counts.sum(), 1)).round(5).tolist()
    areas = (counts * gsd**2).round(1).tolist() if gsd else None
    return MaskSummary(list(legend.names), list(legend.colours), shares, areas)
