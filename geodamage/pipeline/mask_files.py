"""The masks of an assessment: a model's own pixels, or buildings painted by class."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..assessment.record import MaskSummary, RunRecord
from ..assessment.stored import StoredAssessment
from ..box import Box
from ..footprints import task as footprint_task
from ..formats.cog import TILE, Legend, write_mask
from ..grading.findings import BLOCK
from ..grid import Grid
from ..imagery import View
from ..imagery.masks import Mask, cells_under, inside, paint
from ..layers import usable
from ..networks.tiling import NODATA
from ..palette import NOT_ASSESSED, NOT_ASSESSED_COLOUR

__all__ = ["Ground", "write_masks"]

_OUTLINE_LEGEND = Legend(["no building", "building"], ["#000000", "#ffffff"])
_PAINTED = ("assessed", "obscured", "no-data", "too-coarse")


@dataclass(frozen=True)
class Ground:
    """What a mask is made from: classes on a grid, with nodata where there is no imagery."""

    grid: Grid
    extents: np.ndarray
    """Shapes, in the grid's pixels, beyond which all is nodata."""
    read: Callable[[Box], np.ndarray]
    changed: shapely.Geometry | None = None
    """If given, a shape in the grid's pixels beyond which the buildings are painted already."""

    @classmethod
    def of_mask(cls, mask: Mask) -> Ground:
        cells = [shapely.box(*cell.bounds) for cell in mask.cells(TILE)]
        return cls(mask.grid, np.array(cells, object), mask.read)

    @classmethod
    def of_imagery(cls, view: View, buildings: np.ndarray) -> Ground:
        """Return class 0 wherever there is imagery. It is read only near some buildings."""
        tree = shapely.STRtree(view.grid.to_pixels(buildings, None))

        def read(box: Box) -> np.ndarray:
            blocks = [shapely.box(*block.bounds) for block in box.cells(BLOCK)]
            if tree.query(blocks).size:
                valid = view.read(box).valid
            else:
                extents = view.outlines[view.sources_at(shapely.box(*box.bounds))]
                valid = inside(shapely.union_all(extents), box)
            return np.where(valid, np.uint8(0), np.uint8(NODATA))

        return cls(view.grid, view.outlines, read)

    @classmethod
    def stored(cls, assessment: StoredAssessment, task: str) -> Ground:
        source = assessment.open_mask(task).sources[0]

        def read(box: Box) -> np.ndarray:
            values, part = np.full(box.shape, NODATA, np.uint8), box.clipped(source.grid.box)
            if not part.empty:
                values[part.within(box)] = source.read_tagged(part, part.shape)[0][0]
            return values

        return cls(source.grid, source.grid.to_pixels(assessment.coverage(), None), read)

    def within(self, region: shapely.Geometry | None) -> Ground:
        """Return this with nodata outside a region, given in its pixels."""
        if region is None:
            return self

        def read(box: Box) -> np.ndarray:
            return np.where(inside(region, box), self.read(box), np.uint8(NODATA))

        return Ground(self.grid, shapely.clip_by_rect(self.extents, *region.bounds), read)

    @classmethod
    def layered(cls, grounds: Sequence[Ground]) -> Ground:
        """Return grounds on one lattice as one. Where they overlap, the first shows."""
        first = grounds[0].grid
        corners = [first.outline_of(ground.grid) for ground in grounds]
        grid = first.window(Box.around(*shapely.total_bounds(corners).round()))
        steps = [grid.from_grid(ground.grid, np.zeros((1, 2)))[0].round() for ground in grounds]

        def read(box: Box) -> np.ndarray:
            values = np.full(box.shape, NODATA, np.uint8)
            for ground, (cols, rows) in zip(grounds, steps, strict=True):
                own = Box(box.col - int(cols), box.row - int(rows), box.width, box.height)
                if not own.clipped(ground.grid.box).empty:
                    np.copyto(values, ground.read(own), where=values == NODATA)
            return values

        extents = [grid.to_pixels(ground.grid.to_map(ground.extents), None) for ground in grounds]
        changed = [
            grid.outline_of(ground.grid)
            if ground.changed is None
            else grid.to_pixels(ground.grid.to_map(np.array([ground.changed])), None)[0]
            for ground in grounds
        ]
        return cls(grid, np.concatenate(extents), read, shapely.union_all(changed))


def _painted(ground: Ground, shapes: np.ndarray, values: np.ndarray) -> Callable[[Box], np.ndarray]:
    """Return a reader of buildings over 0 for imagery and nodata for none."""
    tree = shapely.STRtree(ground.grid.to_pixels(shapes, None))

    def read(cell: Box) -> np.ndarray:
        below = ground.read(cell)
        if ground.changed is not None and not ground.changed.intersects(shapely.box(*cell.bounds)):
            return below
        bare = np.where(below == NODATA, np.uint8(NODATA), np.uint8(0))
        return paint(bare, cell, tree, values)

    return read


def write_masks(
    folder: Path,
    record: RunRecord,
    table: gpd.GeoDataFrame,
    grounds: Mapping[str, Ground],
    workers: int,
) -> None:
    """Write the mask of each task that has a ground, and note its classes in the record."""
    rows = table[table["status"].isin(_PAINTED)]
    shapes = usable(rows.geometry.to_numpy())
    for task, ground in grounds.items():
        if task == footprint_task.NAME and record.outlines != "given":
            legend = _OUTLINE_LEGEND
            read = _painted(ground, shapes, np.ones(len(shapes), np.uint8))
        elif (model := record.models[task]).kind == "segment":
            legend = Legend(model.classes, model.colours)
            read = ground.read
        else:
            legend = Legend(
                ["no building", *model.classes, NOT_ASSESSED],
                ["#000000", *model.colours, NOT_ASSESSED_COLOUR],
            )
            labels = rows[task].astype("string").fillna(NOT_ASSESSED)
            values = pd.Index(legend.names[1:]).get_indexer(labels) + 1
            read = _painted(ground, shapes, values)
        cells = cells_under(ground.extents, ground.grid, TILE)
        counts = write_mask(folder / f"{task}.tif", ground.grid, legend, cells, read, workers)
        shares = (counts / max(counts.sum(), 1)).round(5).tolist()
        areas = (counts * ground.grid.gsd**2).round(1).tolist() if record.has_scale else None
        record.masks[task] = MaskSummary(list(legend.names), list(legend.colours), shares, areas)
