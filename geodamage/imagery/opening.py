"""Opens and dates the files that were found. Those of a catalog are opened only if needed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import rasterio
import shapely

from ..box import Box
from ..errors import ImageryError, require_range
from ..geodesy import WGS84, parse_crs
from ..progress import track
from ..workers import in_threads
from . import dates, places
from .area import Area
from .cached import FetchError
from .found import Found, kept
from .products import named_as
from .scene import Scene, is_fine
from .source import Source

__all__ = ["ImageryOptions", "open_and_date", "open_needed"]

MAX_SIDE = 20_000_000
_CONNECTIONS = 8
_GLANCE_PIXELS = 256


@dataclass(frozen=True)
class ImageryOptions:
    """What files do not say of themselves."""

    raster_crs: Any = None
    gsd: float | None = None
    bands: Sequence[int] | None = None

    def checked(self) -> ImageryOptions:
        """Return the options with the CRS as WKT, or raise if one cannot be used."""
        require_range("--gsd", self.gsd, 0.001, 10_000)
        return replace(self, raster_crs=parse_crs(self.raster_crs, "--raster-crs"))

    def describe(self, scene: Scene) -> dict[str, Any]:
        """Return plain values with which to open a scene again just as it is."""
        grid = scene.sources[0].grid
        gsd = grid.gsd if grid.crs is None and grid.gsd > 0 else self.gsd
        return {"raster_crs": self.checked().raster_crs, "gsd": gsd, "bands": self.bands}


def _source(file: Found, options: ImageryOptions) -> Source:
    if file.tiles:
        return Source.of_tiles(file.tiles)
    source = Source.open(file.path, options.raster_crs or file.crs, options.gsd, options.bands)
    if max(source.grid.width, source.grid.height) > MAX_SIDE:
        raise ImageryError(f"{source.name} is over {MAX_SIDE:,} pixels a side; split it.")
    # A true-colour file says best what its bands are: its sidecar may describe a whole order.
    fits = len(file.band_names) in (len(source.roles), source.band_count)
    if fits and not any(source.band_names) and (file.item or not source.is_true_colour):
        source = replace(source, band_names=file.band_names).with_bands(options.bands)
    if file.temporary:
        source = replace(source, name=file.parts[-1].removesuffix(".tif"), temporary=True)
    return source


def _open_one(file: Found, options: ImageryOptions) -> None:
    try:
        file.source = _source(file, options)
    except ImageryError as error:
        reason = named_as(file)
        if file.named or not reason or isinstance(error, FetchError):
            raise
        file.leave_out(f"{reason}, by its name, and cannot be read", is_imagery=False)


def _open_all(files: Sequence[Found], options: ImageryOptions) -> None:
    far = [file for file in files if not places.is_local(file.path)]
    # GDAL's environment is otherwise built up and torn down for each file.
    with rasterio.Env():
        for file in files:
            if places.is_local(file.path):
                _open_one(file, options)
    if far:
        opening = in_threads(partial(_open_one, options=options), far, _CONNECTIONS)
        list(track(opening, "opening", len(far)))


def _can_wait(file: Found) -> bool:
    """Tell whether a file's date is known well enough to sort it without opening it."""
    if file.named:
        return False
    if file.item or places.is_local(file.path):
        return bool(file.item and file.taken)
    taken = file.taken or dates.from_text("/".join(file.parts[-2:]), "name")
    return bool(taken and taken.day)


def open_and_date(files: Sequence[Found], options: ImageryOptions) -> None:
    """Open the files whose dates may lie in their tags, and give every file its best date."""
    _open_all([file for file in kept(files) if not _can_wait(file)], options)
    rasters = [file for file in files if file.is_imagery]
    stated = [file.taken or (file.source.facts.taken if file.source else None) for file in rasters]
    paths = [[""] if file.temporary else file.parts for file in rasters]
    best = dates.date_files(paths, [file.depth for file in rasters], stated)
    for file, taken in zip(rasters, best, strict=True):
        file.facts = replace(file.facts, taken=taken)


def _is_hidden(file: Found, above: Sequence[Found], area: Area) -> bool:
    """Tell whether the rasters `above` have imagery wherever a catalog's raster is needed."""
    needed = area.within(file.footprint)
    if not shapely.union_all([other.footprint for other in above]).buffer(1e-6).covers(needed):
        return False
    # A footprint is often just a raster's extent, so a reduced picture checks for holes.
    grid = above[0].raster.grid
    box = Box.around(*shapely.total_bounds(grid.to_pixels(needed, WGS84)))
    step = max(box.shape) // _GLANCE_PIXELS + 1
    glance = grid.window(box).resized(box.width // step + 1, box.height // step + 1)
    rows, columns = np.indices(glance.box.shape) + 0.5
    missing = shapely.contains_xy(
        shapely.buffer(glance.to_pixels(needed, WGS84), -1), columns, rows
    )
    for other in above:
        if missing.any() and (read := other.raster.read_on(glance, smooth=True)):
            missing &= ~read[1]
    return not missing.any()


def open_needed(files: Sequence[Found], options: ImageryOptions, area: Area) -> None:
    """Open the files of one role that have waited, except those that better ones would hide."""
    waiting = sorted((f for f in kept(files) if not f.source), key=lambda file: file.facts.rank)
    better: list[Found] = []
    # Those that differ only in the time of day are opened together.
    for _, members in groupby(waiting, lambda file: file.facts.rank[:-1]):
        group = list(members)
        tree = shapely.STRtree([file.footprint for file in better])
        for file in group:
            above = [better[index] for index in sorted(tree.query(file.footprint))]
            if above and _is_hidden(file, above, area):
                file.leave_out("newer or clearer imagery covers its ground")
        _open_all(kept(group), options)
        better += [
            file
            for file in kept(group)
            if is_fine(file.raster) and file.raster.band_count >= 3 and not named_as(file)
        ]
