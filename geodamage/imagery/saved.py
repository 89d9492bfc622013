"""How an assessment finds its imagery again, and how a GIS opens it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

from ..errors import ImageryError
from ..remote import display_name, forget_outages, is_url
from . import dates, folders, places
from .area import Area
from .band_files import stacked
from .cached import cached_file
from .facts import Facts
from .handles import cloud_address
from .scene import Scene
from .source import Source
from .tile_folders import TileFolder

__all__ = ["SavedSource", "gis_path", "reopen_scene"]


def _seen_from(folder: Path, holder: str) -> str:
    """Return a file's path from a folder, or its whole address if there is no such path."""
    if not places.is_local(holder):
        return display_name(holder)
    file, folder = Path(holder).resolve(), folder.resolve()
    return Path(os.path.relpath(file, folder) if file.anchor == folder.anchor else file).as_posix()


@dataclass
class SavedSource:
    """What opens a raster again just as it was. It holds no secret."""

    path: str
    """A URL, or the path from the assessment's folder, which holds when both move together."""
    date: str | None = None
    raster_crs: str | None = None
    gsd: float | None = None
    bands: list[int] | None = None
    other_bands: list[str] | None = None
    """The paths of the further bands, if each band has its own file."""
    cached_as: list[str] | None = None
    """The version in the cache of each of its files that came from a URL."""
    is_tile_folder: bool = False
    upright: bool = False
    """Whether a photo was turned as its EXIF tag says."""

    @classmethod
    def of(cls, source: Source, folder: Path) -> SavedSource | None:
        """Describe a source to an assessment in `folder`. An array cannot be opened again."""
        if source.temporary:
            return None
        files, grid = source.raster_files, source.grid
        paths = [file.path for file in files] or [source.path]
        path, *others = (places.moved(p, lambda holder: _seen_from(folder, holder)) for p in paths)
        is_remote = is_url(places.outermost(source.path))
        return cls(
            path=path,
            date=source.date.isoformat() if source.date else None,
            raster_crs=source.given_crs,
            gsd=grid.gsd if grid.crs is None and grid.gsd > 0 else None,
            bands=[band + 1 for band in source.colours] or None,
            other_bands=others or None,
            cached_as=[file.version.partition("+")[0] for file in files] if is_remote else None,
            is_tile_folder=isinstance(source.parts, TileFolder),
            upright=source.orientation != 1,
        )

    def _open_file(self, path: str, version: str | None) -> Source:
        if version and is_url(holder := places.outermost(path)):
            version = cached_file(holder, version).version
        return Source.open(path, self.raster_crs, self.gsd, version=version)

    def open(self, folder: Path) -> Source:
        def locate(holder: str) -> str:
            return (
                os.path.normpath(folder.resolve() / holder) if places.is_local(holder) else holder
            )

        paths = [places.moved(path, locate) for path in (self.path, *(self.other_bands or ()))]
        if self.is_tile_folder:
            source = _open_tiles(paths[0])
        else:
            files = [self._open_file(*pair) for pair in zip_longest(paths, self.cached_as or ())]
            source = stacked(files, [None] * len(files)) if self.other_bands else files[0]
        source = source.with_bands(self.bands).with_first_bands()
        source = replace(source, facts=Facts(dates.from_text(self.date or "", "record")))
        return source.upright() if self.upright else source


def _open_tiles(path: str) -> Source:
    holder = places.outermost(path)
    is_there = not places.is_local(holder) or os.path.exists(holder)
    for file in folders.contents(holder, Area()) if is_there else ():
        if file.tiles and places.absolute(file.path) == path:
            return Source.of_tiles(file.tiles)
    raise ImageryError(f"{places.shown(path)} holds no map tiles; check the path.")


def reopen_scene(saved: Sequence[SavedSource], folder: Path, for_display: bool = False) -> Scene:
    """Open the rasters of the assessment in `folder`, in the order given.

    `for_display`, the parts of a URL that are not cached and cannot be fetched are left blank.
    """
    forget_outages()
    sources = [replace(one.open(folder), gaps_allowed=for_display) for one in saved]
    return Scene(sources, ordered=True)


def gis_path(source: Source, folder: Path) -> str | None:
    """Return the name by which GDAL opens a source from `folder`, or None if there is none."""
    if not source.lasting or len(source.raster_files) != 1 or source.orientation != 1:
        return None

    def address(holder: str) -> str:
        if places.is_cloud(holder):
            return cloud_address(holder)
        return f"/vsicurl/{holder}" if is_url(holder) else _seen_from(folder, holder)

    if places.outermost(source.path) != source.path and places.is_local(source.path):
        return source.path
    return places.moved(source.path, address)
