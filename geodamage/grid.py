"""Pixel grids: where each pixel of a raster lies on the ground."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import shapely
from affine import Affine

from . import geodesy
from .box import Box

__all__ = ["GSD_TOLERANCE", "Grid", "apply"]

GSD_TOLERANCE = 0.25
"""Imagery within this share of a model's pixel size is used as it is."""
_PIXEL_SIZE_SLACK = 1.02


def apply(transform: Affine, xy: np.ndarray) -> np.ndarray:
    """Apply an affine transform to an (n, 2) array."""
    x, y = xy.T
    t = transform
    return np.column_stack([x * t.a + y * t.b + t.c, x * t.d + y * t.e + t.f])


@dataclass(frozen=True)
class Grid:
    """A raster's lattice. With no CRS, `unit` is one map unit in metres, if that is known."""

    crs: str | None
    transform: Affine
    width: int
    height: int
    unit: float | None = None

    @property
    def box(self) -> Box:
        return Box(0, 0, self.width, self.height)

    @cached_property
    def centre(self) -> np.ndarray:
        return apply(self.transform, np.array([[self.width / 2, self.height / 2]]))

    @cached_property
    def pixel_size(self) -> tuple[float, float]:
        """A central pixel's width and height on the ground in metres, or NaN if unknown."""
        if self.crs is None:
            axes = np.eye(2) * (self.unit or np.nan)
        else:
            axes = geodesy.ground_axes(self.crs, self.centre)[0]
        t = self.transform
        width, height = np.linalg.norm(axes @ [[t.a, t.b], [t.d, t.e]], axis=0)
        return float(width), float(height)

    @property
    def gsd(self) -> float:
        """The side in metres of a square with a pixel's ground area."""
        return math.sqrt(self.pixel_size[0] * self.pixel_size[1])

    def is_coarser_than(self, gsd: float) -> bool:
        """Tell whether pixels exceed a size by more than a change of CRS could explain."""
        return self.gsd > gsd * _PIXEL_SIZE_SLACK

    def window(self, box: Box) -> Grid:
        transform = self.transform @ Affine.translation(box.col, box.row)
        return replace(self, transform=transform, width=box.width, height=box.height)

    def resized(self, width: int, height: int) -> Grid:
        """Return the same ground in another number of pixels."""
        transform = self.transform @ Affine.scale(self.width / width, self.height / height)
        return replace(self, transform=transform, width=width, height=height)

    def at_gsd(self, gsd: float, tolerance: float = 0.0) -> Grid:
        """Return the same ground in square pixels of `gsd` metres, or itself if near enough."""
        x, y = (size / gsd for size in self.pixel_size)
        if max(abs(x - 1), abs(y - 1)) <= tolerance and abs(x / y - 1) < 0.05:
            return self
        return self.resized(max(round(self.width * x), 1), max(round(self.height * y), 1))

    def locate(self, xy: np.ndarray, crs: str | None) -> np.ndarray:
        """Return the pixel coordinates of points given in `crs`, across the antimeridian too."""
        xy = geodesy.reproject(xy, crs, self.crs)
        with np.errstate(invalid="ignore"):
            if world := geodesy.period(self.crs):
                turns = np.round((xy[:, 0] - self.centre[0, 0]) / world)
                xy = np.column_stack([xy[:, 0] - turns * world, xy[:, 1]])
            return apply(~self.transform, xy)

    def from_grid(self, other: Grid, pixels: np.ndarray) -> np.ndarray:
        """Return where pixel coordinates of another grid fall on this one."""
        return self.locate(apply(other.transform, pixels), other.crs)

    def to_pixels(self, geometries: np.ndarray, crs: str | None) -> np.ndarray:
        """Return geometries in pixel coordinates."""
        return shapely.transform(geometries, lambda xy: self.locate(xy, crs))

    def to_map(self, geometries: np.ndarray) -> np.ndarray:
        """Return geometries given in pixel coordinates in the grid's CRS."""
        return shapely.transform(geometries, lambda xy: apply(self.transform, xy))

    def reaches(self, geometries: np.ndarray) -> np.ndarray:
        """Tell which geometries, in pixel coordinates, meet the grid."""
        return np.asarray(shapely.intersects(geometries, shapely.box(*self.box.bounds)))

    def outline_of(self, other: Grid) -> shapely.Geometry:
        """Return another grid's extent in this one's pixel coordinates."""
        if self.crs == other.crs and not geodesy.period(self.crs):
            corners = np.array([[1, 0], [1, 1], [0, 1], [0, 0]]) * (other.width, other.height)
            return shapely.polygons(apply(~self.transform, apply(other.transform, corners)))
        ring = shapely.box(*other.box.bounds)
        if not geodesy.same_crs(self.crs, other.crs):
            ring = ring.segmentize(max(other.width, other.height) / 8)
        corners = self.from_grid(other, shapely.get_coordinates(ring))
        corners = corners[np.isfinite(corners).all(axis=1)]
        return shapely.make_valid(shapely.Polygon(corners if len(corners) > 3 else None))

    def offset_in(self, other: Grid) -> Box | None:
        """Return this grid as a box of another's very pixels, or None if they do not coincide."""
        if not geodesy.same_crs(self.crs, other.crs):
            return None
        corners = np.array([[0.0, 0.0], [self.width, 0.0], [0.0, self.height]])
        shift = other.from_grid(self, corners) - corners
        col, row = np.round(shift[0])
        if np.abs(shift - (col, row)).max() > 1e-2:
            return None
        return Box(int(col), int(row), self.width, self.height)
