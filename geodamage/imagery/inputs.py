"""From what a user names (files, folders, zips, catalogs, URLs, DataArrays) to the files in it."""

from __future__ import annotations

import glob
import os
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ..errors import ImageryError
from ..remote import is_url
from . import folders, places, url_lists
from .area import Area
from .cached import probe
from .found import NO_RASTER, Found, is_raster, kept
from .sidecars import Sidecars, folder_of

__all__ = ["Finder", "Rasters", "identity", "is_absent"]

Rasters: TypeAlias = Any
"""A path, folder, zip, catalog, URL or rioxarray DataArray, or a sequence of them."""

MAX_FILES = 1_000_000


def is_absent(rasters: Rasters | None) -> bool:
    return rasters is None or (isinstance(rasters, list | tuple) and not rasters)


def identity(file: Found) -> str:
    """Return what two ways of naming one file have in common."""
    return places.moved(file.path, os.path.realpath) if places.is_local(file.path) else file.path


def _save(array: Any, path: str) -> None:
    import rioxarray  # (adds the .rio accessor)

    try:
        array = array.squeeze(
            [d for d in array.dims if d not in ("y", "x") and array.sizes[d] == 1]
        )
        array = array.transpose(..., array.rio.y_dim, array.rio.x_dim)
        array.rio.to_raster(path, tiled=True, windowed=True, BIGTIFF="IF_SAFER")
    except (AttributeError, rioxarray.exceptions.RioXarrayError) as error:
        raise ImageryError(
            f"Cannot use a {type(array).__name__} as imagery ({error}); give a path, or a "
            "DataArray with dimensions (band, y, x)."
        ) from None


def _is_catalog(path: str) -> bool:
    if places.shown(path).lower().endswith((".json", ".geojson")):
        return True
    if is_raster(path) or places.is_cloud(path):
        return False
    start = probe(path).piece(0) if is_url(path) else places.read_bytes(path, 64)
    return start.lstrip().startswith(b"{")


@dataclass
class Finder:
    """Finds files. It must live as long as the copies that it makes of arrays are read."""

    area: Area = field(default_factory=Area)
    _scratch: list[tempfile.TemporaryDirectory[str]] = field(default_factory=list)

    def find(self, rasters: Rasters) -> list[Found]:
        """Return each file once, with what its catalog and sidecars say of it."""
        items = rasters if isinstance(rasters, list | tuple) else [rasters]
        if not items:
            raise ImageryError("No raster was given; name a file or a folder.")
        files: dict[str, Found] = {}
        for number, item in enumerate(items, 1):
            is_path = isinstance(item, str | os.PathLike)
            for file in self._at(os.fspath(item)) if is_path else [self._copy(item, number)]:
                earlier = files.setdefault(identity(file), file)
                if not earlier.is_imagery and file.is_imagery:
                    files[identity(file)] = file
        if len(files) > MAX_FILES:
            raise ImageryError(
                f"{len(files):,} files exceed the limit of {MAX_FILES:,}; split the job."
            )
        self._describe([file for file in kept(files.values()) if file.named])
        return list(files.values())

    def _copy(self, array: Any, number: int) -> Found:
        self._scratch.append(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        path = os.path.join(self._scratch[-1].name, f"array-{number}.tif")
        _save(array, path)
        return Found(path, named=True, temporary=True)

    def _at(self, path: str, may_list: bool = True) -> list[Found]:
        if places.is_cloud(path) and (path.endswith("/") or folders.is_zip(path)):
            raise ImageryError(
                f"{places.shown(path)} is a folder or zip in cloud storage; "
                "name its rasters, or give a text file that lists them."
            )
        if places.is_local(path) and not os.path.exists(path):
            # The Windows shell leaves wildcards to the program.
            if matches := sorted(glob.glob(path)):
                return [file for match in matches for file in self._at(match)]
            raise ImageryError(f"{places.shown(path)} does not exist; check the path.")
        if os.path.isdir(path) or folders.is_zip(path):
            return folders.contents(path, self.area)
        if places.shown(path).lower().endswith(url_lists.SUFFIXES):
            if not may_list:
                return [Found.other(path, NO_RASTER)]
            return [file for line in url_lists.listed(path, self.area) for file in self._line(line)]
        if _is_catalog(path):
            from .stac import Catalogs

            return Catalogs(self.area).rasters(path)
        return [Found(path, named=True)]

    def _line(self, line: Found) -> list[Found]:
        """Return the files that one line of a list stands for."""
        if is_raster(line.path) or line.role == "left-out":
            return [line]
        suffix = os.path.splitext(line.parts[-1])[1].lower()
        if suffix not in ("", ".zip", ".json"):
            return [Found.other(line.path, NO_RASTER)]
        return self._at(line.path, may_list=False)

    def _describe(self, named: list[Found]) -> None:
        """Look for the sidecars of files that were named one by one."""
        by_folder = defaultdict(list)
        for file in named:
            if places.is_local(file.path) and not file.temporary:
                by_folder[folder_of(file.path)].append(file)
        for folder, files in by_folder.items():
            try:
                sidecars = Sidecars(folder + name for name in os.listdir(folder or "."))
            except OSError:
                continue
            beside = {path for file in files for path in sidecars.of(file)}
            folders.describe(files, sorted(beside), Area())
