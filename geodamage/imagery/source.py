"""One raster: what it is, and its pixels with their mask on any grid."""

from __future__ import annotations

import datetime as dt
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

import cv2
import numpy as np
from rasterio.enums import Resampling

from ..box import Box
from ..errors import ImageryError
from ..grid import Grid
from ..remote import digest
from . import dates, places, radiometry, reduced, resampling
from .bands import RGB, choose_colours
from .camera import Camera, read_camera
from .facts import Facts
from .handles import dataset
from .header import files_behind, grid_of, version_of_tile
from .reading import RasterFile, read_upright
from .tile_folders import TileFolder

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
    """The zero-based red, green and blue bands. If they are unknown, `band_problem` says why."""
    parts: tuple[RasterFile, ...] | TileFolder
    """What holds the pixels: one file, one file for each band, or a folder of tiles."""
    band_problem: str = ""
    band_names: tuple[str | None, ...] = ()
    nodata: float | None = field(default=None, compare=False)
    palette: tuple[tuple[int, ...], ...] | None = None
    facts: Facts = field(default=Facts(), compare=False)
    camera: Camera = field(default_factory=Camera)
    orientation: int = 1
    """The EXIF code of the turn that reads apply to the stored pixels."""
    behind: tuple[str, ...] = field(default=(), compare=False)
    """The files that a VRT names."""
    given_crs: str | None = None
    """The CRS, if it came from outside the file."""
    fills: tuple[float, ...] = ()
    """More values for nodata. A file with any holds measurements, so 0 is never a collar."""
    temporary: bool = False
    """True for the copy of an array."""
    gaps_allowed: bool = False
    """Whether the parts of a remote file that cannot be fetched may read as no imagery."""

    @classmethod
    def open(
        cls,
        path: str,
        crs: str | None = None,
        gsd: float | None = None,
        bands: Sequence[int] | None = None,
        version: str | None = None,
    ) -> Source:
        """Read a file's header. `crs` and `gsd` serve only where the file has no CRS."""
        name, path = places.shown(path), places.absolute(path)
        version = version or places.version_of(path)
        behind = files_behind(path, version) if name.lower().endswith(".vrt") else ()
        if behind:
            version += "+" + digest([version_of_tile(tile) for tile in behind])
        with dataset(path, version) as raster:
            if not raster.count or raster.dtypes[0].startswith("complex"):
                raise ImageryError(f"{name} holds no picture; export it as an RGB GeoTIFF.")
            roles = tuple(role.name for role in raster.colorinterp)
            table = raster.colormap(1) if roles[0] == "palette" else None
            camera = read_camera(raster) if raster.transform.is_identity else Camera()
            grid = grid_of(raster, name, crs, gsd or (None if camera.oblique else camera.gsd))
            source = cls(
                path=path,
                name=name,
                version=version,
                grid=grid,
                dtype=raster.dtypes[0],
                roles=roles,
                colours=(),
                parts=(RasterFile.of(path, version, raster),),
                band_names=tuple(raster.descriptions),
                nodata=raster.nodata,
                palette=tuple(table[i] for i in sorted(table)) if table else None,
                facts=Facts(dates.from_tags({**raster.tags(ns="IMAGERY"), **raster.tags()})),
                camera=camera,
                behind=behind,
                given_crs=crs if grid.crs == crs else None,
            )
        return source.with_bands(bands)

    @classmethod
    def of_tiles(cls, tiles: TileFolder) -> Source:
        """Return a folder of web map tiles as one raster."""
        return cls(
            path=places.absolute(tiles.path),
            name=places.shown(tiles.path),
            version=tiles.version,
            grid=tiles.grid,
            dtype="uint8",
            roles=("red", "green", "blue", "alpha"),
            colours=(0, 1, 2),
            parts=tiles,
        )

    def with_bands(self, chosen: Sequence[int] | None) -> Source:
        """Return the raster with its colours chosen by `--bands`, or else by its bands' names."""
        colours = choose_colours(self.roles, self.band_names, self.is_8_bit, chosen)
        return replace(self, colours=colours.bands, band_problem=colours.problem)

    def with_first_bands(self) -> Source:
        """Return the raster with its first three bands as its colours, if it has no better."""
        return self if self.colours or not 3 <= self.band_count <= 4 else self.with_bands((1, 2, 3))

    def upright(self) -> Source:
        """Return a photo turned the way that a viewer shows it."""
        if not self.is_photo or self.orientation == self.camera.orientation:
            return self
        grid = self.grid
        if self.camera.orientation >= 5:
            grid = replace(grid, width=grid.height, height=grid.width)
        return replace(self, grid=grid, orientation=self.camera.orientation)

    def require_colours(self) -> None:
        if not self.colours:
            raise ImageryError(f"{self.name} {self.band_problem}.")

    @property
    def raster_files(self) -> tuple[RasterFile, ...]:
        return () if isinstance(self.parts, TileFolder) else self.parts

    @property
    def files(self) -> list[str]:
        """The files and folders on this computer that hold the pixels."""
        paths = [file.path for file in self.raster_files] or [self.path]
        return [places.outermost(path) for path in (*paths, *self.behind) if places.is_local(path)]

    @property
    def lasting(self) -> bool:
        """Whether `path` may be stored: it is no temporary copy, and no URL with a secret in it."""
        holder = places.outermost(self.path)
        return not self.temporary and places.shown(holder) == holder

    @property
    def date(self) -> dt.date | None:
        """The day of capture, if it is known."""
        return self.facts.taken.day if self.facts.taken else None

    @property
    def position(self) -> tuple[float, float] | None:
        """The longitude and latitude at which a photo was taken."""
        return self.camera.position

    @property
    def band_count(self) -> int:
        return len(self.roles) - self.roles.count("alpha")

    @property
    def is_true_colour(self) -> bool:
        """Whether the file's own tags say that it has just red, green and blue, in that order."""
        return self.roles[:3] == RGB and self.band_count == 3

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

    @property
    def transparent(self) -> bool:
        """Whether the band flagged as alpha is a true one."""
        return self.alpha is not None and _is_transparent(self)

    def has_transparency(self, data: np.ndarray) -> bool:
        """Tell whether the alpha band is a true one. A read, `data`, mostly settles it."""
        if self.alpha is None:
            return False
        band = data[self.alpha]
        is_plain = ((band == 0) | (band >= 255)).all() and radiometry.is_transparency(band)
        return bool(is_plain or self.transparent)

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

    def _read_stored(
        self, box: Box, shape: tuple[int, int], method: Resampling
    ) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(self.parts, TileFolder):
            data = self.parts.read(box, shape, method == Resampling.average)
            return data, data[3] > 0
        read = RasterFile.read_what_is_cached if self.gaps_allowed else RasterFile.read
        reads = [read(file, box, shape, method) for file in self.parts]
        if len(reads) == 1:
            return reads[0]
        bands, masks = zip(*reads, strict=True)
        return np.stack([band[0] for band in bands]), np.all(masks, axis=0)

    def read_tagged(
        self, box: Box, shape: tuple[int, int], method: Resampling = Resampling.nearest
    ) -> tuple[np.ndarray, np.ndarray]:
        """Read all bands inside the file, and where nodata and the mask band allow them."""
        stored = partial(self._read_stored, method=method)
        data, valid = read_upright(stored, self.orientation, self.grid.box, box, shape)
        shown = data[:1] if self.palette else self.colour(data)
        for value in self.fills if self.nodata is None else (*self.fills, self.nodata):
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
            rows = rows * fill.shape[0] / self.grid.height
            cols = cols * fill.shape[1] / self.grid.width
            near_fill = fill[rows.astype(int)][:, cols.astype(int)]
            # JPEG rings at a collar's edge, so the test there is looser.
            valid &= ~(near_fill & np.logical_or(*radiometry.blank(colour, 12)))
        return data, valid

    def _kept_factor(self, step: int) -> int | None:
        """Return the reduction at which the raster is kept, if that serves a read at `step`."""
        has_overviews = any(file.has_overviews for file in self.raster_files)
        if has_overviews or self.palette or self.fills:
            return None
        factor = reduced.factor_for(self.grid)
        return factor if factor and step >= factor else None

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
            padded = np.full((len(data), *box.shape), self.fill, data.dtype)
            padded[:, *inside.within(box)] = data
            mask = np.zeros(box.shape, bool)
            mask[inside.within(box)] = valid
            return padded, mask
        knots = resampling.lattice(grid, self.grid)
        if not np.isfinite(knots).all():
            return None
        ratio = math.dist(knots[0, 0], knots[0, -1]) / grid.width
        ratio = min(ratio, math.dist(knots[0, 0], knots[-1, 0]) / grid.height)
        step = max(int(ratio + 0.1), 1) if smooth else 1
        factor = self._kept_factor(step)
        if factor:
            step = step // factor * factor
        reach = Box.around(*knots.min(axis=(0, 1)) / step, *knots.max(axis=(0, 1)) / step)
        inside = Box(*(side * step for side in reach.grown(2))).clipped(self.grid.box)
        if inside.empty:
            return None
        if factor:
            data, valid = reduced.read_reduced(self.read, self, self.grid.box, factor, inside, step)
        else:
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
    samples: np.ndarray


@lru_cache(maxsize=1024)
def _is_transparent(source: Source) -> bool:
    """Judge by 25 small windows, so that a large mosaic is not decoded whole for this."""
    whole = source.grid.box
    shares = np.linspace(0.1, 0.9, 5)
    windows = [
        Box(int(across * whole.width), int(down * whole.height), 0, 0).grown(32).clipped(whole)
        for down in shares
        for across in shares
    ]
    values = [source.read_tagged(box, box.shape)[0][source.alpha].ravel() for box in windows]
    return radiometry.is_transparency(np.concatenate(values))


@lru_cache(maxsize=32)
def _survey(source: Source) -> Survey:
    grid = source.grid
    step = math.ceil(max(grid.width, grid.height) / _SURVEY_SIDE)
    shape = (math.ceil(grid.height / step), math.ceil(grid.width / step))
    data, valid = source.read_tagged(grid.box, shape)
    if source.transparent:
        valid &= data[source.alpha] > 0
    colour = source.colour(data)
    fill = radiometry.collar(colour, grid.gsd * step)
    samples = colour[:, valid & ~fill]
    return Survey(fill, samples[:, :: samples.shape[1] // 200_000 + 1].copy())
