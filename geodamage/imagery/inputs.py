"""From what a user names (files, folders, URLs, DataArrays) to sources."""

from __future__ import annotations

import glob
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from ..errors import ImageryError, require_range
from ..geodesy import parse_crs
from .handles import is_url
from .scene import Scene
from .source import Source

__all__ = ["RASTER_SUFFIXES", "ImageryOptions", "Rasters", "is_absent", "open_scene", "open_scenes"]

Rasters: TypeAlias = Any
"""A path, folder, URL or rioxarray DataArray, or a sequence of them."""

RASTER_SUFFIXES = (".tif", ".tiff", ".jpg", ".jpeg", ".png", ".jp2", ".img", ".vrt", ".webp")
MAX_FILES = 1_000_000
MAX_SIDE = 20_000_000
_OUTPUT_MARKERS = ("run.json", "manifest.gpkg", "scenario.json", "contact-sheet.png")


@dataclass(frozen=True)
class ImageryOptions:
    """What files do not say of themselves."""

    raster_crs: Any = None
    gsd: float | None = None
    bands: Sequence[int] | None = None

    def describe(self, scene: Scene) -> dict[str, Any]:
        """Return plain values with which to open a scene again just as it is."""
        grid = scene.sources[0].grid
        gsd = grid.gsd if grid.crs is None and grid.gsd > 0 else self.gsd
        return {
            "raster_crs": parse_crs(self.raster_crs, "--raster-crs"),
            "gsd": gsd,
            "bands": self.bands,
        }


def _in_folder(folder: Path) -> list[str]:
    """List the rasters below a folder, passing over hidden files and geodamage's own outputs."""
    found = []
    for root, folders, names in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__MACOSX"))
            and not any(Path(root, name, marker).exists() for marker in _OUTPUT_MARKERS)
        )
        found += [
            os.path.join(root, name)
            for name in sorted(names)
            if name.lower().endswith(RASTER_SUFFIXES) and not name.startswith(".")
        ]
    # A VRT beside its tiles repeats them, without their dates or names.
    found = [path for path in found if not path.lower().endswith(".vrt")] or found
    if not found:
        raise ImageryError(
            f"{folder} holds no raster; give a folder of GeoTIFF, JPEG or PNG files."
        )
    return found


def _paths(name: str) -> list[str]:
    if is_url(name) or os.path.isfile(name):
        return [name]
    if os.path.isdir(name):
        return _in_folder(Path(name))
    # The Windows shell leaves wildcards to the program.
    if matches := sorted(glob.glob(name)):
        return [path for match in matches for path in _paths(match)]
    raise ImageryError(f"{name} does not exist; check the path.")


def _save(array: Any, path: str) -> str:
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
    return path


def _open_sources(rasters: Rasters, options: ImageryOptions) -> tuple[list[Source], Any]:
    """Return each raster once, and the temporary folder, if any, that holds DataArrays."""
    require_range("--gsd", options.gsd, 0.001, 10_000)
    crs = parse_crs(options.raster_crs, "--raster-crs")
    scratch: tempfile.TemporaryDirectory[str] | None = None
    paths: dict[str, str] = {}
    for number, item in enumerate(rasters if isinstance(rasters, list | tuple) else [rasters]):
        if isinstance(item, str | os.PathLike):
            paths |= {p if is_url(p) else os.path.realpath(p): p for p in _paths(os.fspath(item))}
        else:
            scratch = scratch or tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            path = os.path.join(scratch.name, f"array-{number + 1}.tif")
            paths[path] = _save(item, path)
    if not paths:
        raise ImageryError("No raster was given; name a file or a folder.")
    if len(paths) > MAX_FILES:
        raise ImageryError(
            f"{len(paths):,} rasters exceed the limit of {MAX_FILES:,}; split the job."
        )
    sources = []
    for path in paths.values():
        source = Source.open(path, crs, options.gsd, options.bands)
        if max(source.grid.width, source.grid.height) > MAX_SIDE:
            raise ImageryError(f"{source.name} is over {MAX_SIDE:,} pixels a side; split it.")
        if scratch and path.startswith(scratch.name):
            source = replace(source, name=Path(path).stem, lasting=False)
        sources.append(source)
    return sources, scratch


def open_scenes(rasters: Rasters, options: ImageryOptions) -> list[Scene]:
    """Open rasters as one scene or, if none is georeferenced, as one scene each."""
    sources, scratch = _open_sources(rasters, options)
    photos = [source for source in sources if source.is_photo]
    if len(photos) == len(sources):
        return [Scene([photo], scratch) for photo in photos]
    if photos:
        raise ImageryError(
            f"{photos[0].name} has no georeferencing, so it cannot join the other rasters; "
            "give it alone or leave it out."
        )
    return [Scene(sources, scratch)]


def open_scene(rasters: Rasters, options: ImageryOptions | None = None) -> Scene:
    """Open rasters as one scene."""
    scene, *others = open_scenes(rasters, options or ImageryOptions())
    if others:
        raise ImageryError(
            f"{scene.name} has no georeferencing, so it cannot join other images; give it alone."
        )
    return scene


def is_absent(rasters: Rasters | None) -> bool:
    return rasters is None or (isinstance(rasters, list | tuple) and not rasters)
