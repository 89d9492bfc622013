"""One raster file: what it is, and its pixels with their mask on any grid."""

from __future__ import annotations

import datetime as dt
import math
import os
import threading
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from rasterio.enums import MaskFlags, Resampling
from rasterio.windows import Window

from ..box import Box
from ..errors import ImageryError
from ..geodesy import WGS84, reproject
from ..grid import Grid
from . import metadata, radiometry, resampling
from .handles import dataset, display_name, is_url

__all__ = ["Source"]

_SURVEY_SIDE = 1536
_survey_lock = threading.Lock()


@dataclass(frozen=True)
class Source:
    """A description of one raster, cheap to send to another process."""

    path: str
    name: str
    version: str
    grid: Grid
    dtype: str
    roles: tuple[str, ...]
    colours: tuple[int, ...]
    nodata: float | None = field(compare=False)
    has_mask_band: bool
    palette: tuple[tuple[int, ...], ...] | None
    date: dt.date | None
    position: tuple[float, float] | None
    fills: tuple[float, ...] = ()
    """More values for nodata. A file with any holds measurements, so 0 is never a collar."""
    lasting: bool = True
    """False for the temporary copy of an array, and for a URL with a secret in it."""

    @classmethod
    def open(
        cls,
        path: str,
        crs: str | None = None,
        gsd: float | None = None,
        bands: Sequence[int] | None = None,
    ) -> Source:
        """Read a file's header. `crs` and `gsd` serve only where the file has no CRS."""
        name = display_name(path)
        if is_url(path):
            version = uuid.uuid4().hex
        else:
            path = os.path.abspath(path)
            status = os.stat(path)
            version = f"{status.st_size}-{status.st_mtime_ns}"
        with dataset(path, version) as raster:
            if not raster.count or raster.dtypes[0].startswith("complex"):
                raise ImageryError(f"{name} holds no picture; export it as an RGB GeoTIFF.")
            roles = tuple(role.name for role in raster.colorinterp)
            tags = {**raster.tags(ns="IMAGERY"), **raster.tags()}
            table = raster.colormap(1) if roles[0] == "palette" else None
            return cls(
                path=path,
                name=name,
                version=version,
                grid=_grid_of(raster, name, crs, gsd),
                dtype=raster.dtypes[0],
                roles=roles,
                colours=radiometry.colour_bands(name, roles, raster.descriptions, bands),
                nodata=raster.nodata,
                has_mask_band=list(raster.mask_flag_enums[0]) == [MaskFlags.per_dataset],
                palette=tuple(table[i] for i in sorted(table)) if table else None,
                date=metadata.capture_date(name, tags),
                position=metadata.camera_position(tags),
                lasting=not is_url(path) or name == path,
            )

    @property
    def is_photo(self) -> bool:
        """Whether the file has no georeferencing at all."""
        return self.grid.crs is None and self.grid.transform.is_identity

    @property
    def is_8_bit(self) -> bool:
        return self.dtype == "uint8" or self.palette is not None

    @property
    def fill(self) -> float:
        """The value that pixels with no imagery get in a chip."""
        return self.nodata or 0

    @property
    def alpha(self) -> int | None:
        """The zero-based band flagged as alpha, which may yet be near-infrared."""
        return self.roles.index("alpha") if "alpha" in self.roles else None

    def has_transparency(self, data: np.ndarray) -> bool:
        """Tell whether the alpha band is a true one. A read, `data`, mostly settles it."""
        if self.alpha is None:
            return False
        band = data[self.alpha]
        return bool(((band == 0) | (band >= 255)).all() and radiometry.is_transparency(band)) or (
            self.survey().transparent
        )

    def survey(self) -> Survey:
        """Return facts about the whole file, read once and only when needed."""
        with _survey_lock:
            return _survey(self)

    def as_classes(self) -> Source:
        """Return the file as a mask: no value is taken for fill, and class 0 is never nodata."""
        return replace(self, palette=self.palette or ((0, 0, 0, 255),), nodata=self.nodata or None)

    def colour(self, data: np.ndarray) -> np.ndarray:
        """Pick (3, h, w) red, green and blue from all bands, still in stored values."""
        if self.palette:
            table = np.array(self.palette, np.uint8)[:, :3]
            return table.take(data[0], axis=0, mode="clip").transpose(2, 0, 1)
        colours = self.colours or (0, 1, 2)
        return data[:3] if colours == (0, 1, 2) else data[list(colours)]

    def read_tagged(
        self, box: Box, shape: tuple[int, int], method: Resampling = Resampling.nearest
    ) -> tuple[np.ndarray, np.ndarray]:
        """Read all bands inside the file, and where nodata and the mask band allow them."""
        options = {"window": Window(*box), "out_shape": shape, "resampling": method}
        with dataset(self.path, self.version) as raster:
            data = raster.read(**options)
            valid = raster.read_masks(1, **options) > 0 if self.has_mask_band else None
        valid = np.ones(shape, bool) if valid is None else valid
        shown = data[:1] if self.palette else self.colour(data)
        for value in (*self.fills, *[self.nodata] * (self.nodata is not None)):
            valid &= (shown != value).any(axis=0)
        if data.dtype.kind == "f":
            valid &= np.isfinite(shown).all(axis=0)
        return data, valid

    def read(self, box: Box, step: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Read all bands inside the file, averaged over `step` pixels, and their mask."""
        shape = (math.ceil(box.height / step), math.ceil(box.width / step))
        data, valid = self.read_tagged(
            box, shape, Resampling.nearest if self.palette or self.fills else Resampling.average
        )
        if self.alpha is not None and not data[self.alpha].all() and self.has_transparency(data):
            valid &= data[self.alpha] > 0
        if self.palette or self.fills:
            return data, valid
        colour = self.colour(data)
        # Every other row is enough to notice fill, and most reads have none.
        flat = np.logical_or(*radiometry.blank(colour[:, ::2])) & valid[::2]
        if flat.any() and cv2.erode(flat.view(np.uint8), np.ones((3, 5), np.uint8)).any():
            fill = self.survey().collar
            rows = np.linspace(box.row, box.bounds[3], shape[0], endpoint=False)
            cols = np.linspace(box.col, box.bounds[2], shape[1], endpoint=False)
            rows, cols = rows * len(fill) / self.grid.height, cols * len(fill[0]) / self.grid.width
            near_fill = fill[rows.astype(int)][:, cols.astype(int)]
            # JPEG rings at a collar's edge, so the test there is looser.
            valid &= ~(near_fill & np.logical_or(*radiometry.blank(colour, 12)))
        return data, valid

    def read_on(self, grid: Grid, smooth: bool) -> tuple[np.ndarray, np.ndarray] | None:
        """Return all bands and the mask on a grid, or None if the file does not reach it.

        Pixels that coincide with the grid's are copied. Others are interpolated if `smooth`,
        and else taken from the nearest.
        """
        if box := grid.offset_in(self.grid):
            inside = box.clipped(self.grid.box)
            if inside.empty:
                return None
            data, valid = self.read(inside)
            if inside == box:
                return data, valid
            padded = (
                np.full((len(data), *box.shape), self.fill, data.dtype),
                np.zeros(box.shape, bool),
            )
            padded[0][:, *inside.within(box)], padded[1][inside.within(box)] = data, valid
            return padded
        knots = resampling.lattice(grid, self.grid)
        if not np.isfinite(knots).all():
            return None
        ratio = math.dist(knots[0, 0], knots[0, -1]) / grid.width
        ratio = min(ratio, math.dist(knots[0, 0], knots[-1, 0]) / grid.height)
        step = max(int(ratio + 0.1), 1) if smooth else 1
        reach = Box.around(*knots.min(axis=(0, 1)) / step, *knots.max(axis=(0, 1)) / step)
        inside = Box(*(side * step for side in reach.grown(2))).clipped(self.grid.box)
        if inside.empty:
            return None
        data, valid = self.read(inside, step)
        knots = (knots - inside[:2]) * valid.shape[::-1] / inside[2:]
        data, valid = resampling.remap(
            data, valid, knots, grid.box.shape, smooth and not self.palette
        )
        if not valid.all():
            np.copyto(data, np.array(self.fill).astype(data.dtype), where=~valid)
        return data, valid


@dataclass(frozen=True)
class Survey:
    """Facts from a reduced picture of a whole file."""

    collar: np.ndarray
    transparent: bool
    samples: np.ndarray


@lru_cache(maxsize=32)
def _survey(source: Source) -> Survey:
    grid = source.grid
    step = math.ceil(max(grid.width, grid.height) / _SURVEY_SIDE)
    shape = (math.ceil(grid.height / step), math.ceil(grid.width / step))
    data, valid = source.read_tagged(grid.box, shape)
    transparent = source.alpha is not None and radiometry.is_transparency(data[source.alpha])
    if transparent:
        valid &= data[source.alpha] > 0
    colour = source.colour(data)
    fill = radiometry.collar(colour, grid.gsd * step)
    samples = colour[:, valid & ~fill]
    return Survey(fill, transparent, samples[:, :: samples.shape[1] // 200_000 + 1].copy())


def _grid_of(raster: Any, name: str, crs: str | None, gsd: float | None) -> Grid:
    transform = raster.transform
    if transform.is_degenerate:
        raise ImageryError(f"{name} has pixels of no size; georeference it again.")
    if transform.is_identity:
        if raster.rpcs:
            raise ImageryError(f"{name} is not orthorectified; run gdalwarp -rpc on it first.")
        return Grid(
            None, transform, raster.width, raster.height, gsd or metadata.camera_gsd(raster)
        )
    if raster.crs and (raster.crs.is_geographic or raster.crs.is_projected):
        crs = raster.crs.to_wkt()
    unit = gsd / math.sqrt(abs(transform.determinant)) if gsd and not crs else None
    grid = Grid(crs, transform, raster.width, raster.height, unit)
    if crs and not (0 < grid.gsd < math.inf and _on_earth(grid)):
        raise ImageryError(
            f"{name} lies off the Earth in its CRS; correct the CRS in the file or --raster-crs."
        )
    return grid


def _on_earth(grid: Grid) -> bool:
    return bool(abs(reproject(grid.centre, grid.crs, WGS84)[0, 1]) <= 90)
