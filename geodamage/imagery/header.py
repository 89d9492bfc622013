"""What a raster's header says of where it lies, and of the files that it is made of."""

from __future__ import annotations

import math
import os
import uuid
from typing import Any

from ..errors import ImageryError
from ..geodesy import WGS84, reproject
from ..grid import Grid
from . import places
from .handles import dataset

__all__ = ["files_behind", "grid_of", "version_of_tile"]


def files_behind(vrt: str, version: str) -> tuple[str, ...]:
    """Return the files that a VRT names, and those that any VRT among them names."""
    found: dict[str, None] = {}
    waiting = [(vrt, version)]
    while waiting:
        with dataset(*waiting.pop()) as raster:
            named = [
                os.path.normpath(file) if os.path.exists(file) else file for file in raster.files
            ]
        fresh = [file for file in named[1:] if file not in found and file != vrt]
        found |= dict.fromkeys(fresh)
        inner = [file for file in fresh if file.lower().endswith(".vrt") and os.path.exists(file)]
        waiting += [(file, places.version_of(file)) for file in inner]
    return tuple(found)


def version_of_tile(path: str) -> str:
    """Return a tile's version. One that cannot be checked counts as changed in every run."""
    return places.version_of(path) if os.path.exists(places.outermost(path)) else uuid.uuid4().hex


def grid_of(raster: Any, name: str, crs: str | None, gsd: float | None) -> Grid:
    """Return an open raster's grid. `crs` and `gsd` serve only where it has no CRS."""
    transform = raster.transform
    if transform.is_degenerate:
        raise ImageryError(f"{name} has pixels of no size; georeference it again.")
    if transform.is_identity:
        if raster.rpcs:
            raise ImageryError(f"{name} is not orthorectified; run gdalwarp -rpc on it first.")
        return Grid(None, transform, raster.width, raster.height, gsd)
    if raster.crs and (raster.crs.is_projected or raster.crs.is_geographic):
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
