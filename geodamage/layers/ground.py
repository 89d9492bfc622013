"""The ground that a run looks at, for taking only the nearby rows of a large layer."""

from __future__ import annotations

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pyproj
import shapely

from ..geodesy import WGS84, period, same_crs
from ..grid import Grid
from .placing import in_crs, usable

__all__ = ["Ground", "meets"]

_NEAR_M = 50.0
"""Published outlines can lie some metres off, so those just beside the imagery are kept too."""
_MOST_BOXES = 32


@dataclass(frozen=True)
class Ground:
    """An area, in the pixel coordinates of a grid."""

    grid: Grid
    area: shapely.Geometry

    @classmethod
    def of(cls, grid: Grid, outlines: np.ndarray | None, aoi: np.ndarray | None) -> Ground:
        """Take the ground near some `outlines` in pixels, and near an `aoi` in the grid's CRS."""
        area = shapely.box(*grid.box.bounds) if outlines is None else shapely.union_all(outlines)
        if aoi is not None:
            area = area.intersection(shapely.union_all(usable(grid.to_pixels(aoi, None))))
        if grid.gsd > 0:
            area = area.buffer(_NEAR_M / grid.gsd, quad_segs=2)
        shapely.prepare(area)
        return cls(grid, area)

    def holds(self, frame: gpd.GeoDataFrame, name: str) -> np.ndarray:
        """Tell which rows lie on the ground."""
        shapes = usable(in_crs(frame, name, self.grid.crs))
        return np.asarray(shapely.intersects(self.area, self.grid.to_pixels(shapes, None)))

    def boxes(self, crs: str | None) -> np.ndarray:
        """Return (n, 4) bounds that cover the ground in a CRS, which is by default WGS 84."""
        parts = shapely.get_parts(self.area)
        if len(parts) > _MOST_BOXES:
            parts = np.array([self.area])
        bounds = shapely.bounds(self.grid.to_map(parts))
        if self.grid.crs is None:
            return np.asarray(bounds)
        crs = crs or WGS84
        if not same_crs(self.grid.crs, crs):
            transformer = pyproj.Transformer.from_crs(self.grid.crs, crs, always_xy=True)
            bounds = [transformer.transform_bounds(*box) for box in bounds]
        return np.array([half for box in bounds for half in _within_the_world(box, period(crs))])

    def extent(self, crs: str) -> tuple[float, ...]:
        """Return one box around all the `boxes`."""
        boxes = self.boxes(crs)
        return (*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0))


def _within_the_world(box: np.ndarray, world: float | None) -> list[tuple[float, ...]]:
    """Return a box as it is, or as its two halves if it crosses the antimeridian."""
    west, south, east, north = box
    if world is None:
        return [(west, south, east, north)]
    edge = world / 2
    if east > edge:
        east -= world
    if west < -edge:
        west += world
    elif west > edge:
        west -= world
    if west <= east:
        return [(west, south, east, north)]
    return [(west, south, edge, north), (-edge, south, east, north)]


def meets(bounds: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Tell which of (n, 4) bounds meet any of a few boxes."""
    found = np.zeros(len(bounds), bool)
    for box in boxes:
        found |= (bounds[:, :2] <= box[2:]).all(axis=1) & (bounds[:, 2:] >= box[:2]).all(axis=1)
    return found
