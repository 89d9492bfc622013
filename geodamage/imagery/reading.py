"""A window of one file's stored pixels, whatever the file's layout or the state of the network."""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import numpy as np
import rasterio.shutil
from rasterio.enums import MaskFlags, Resampling
from rasterio.windows import Window

from ..box import Box
from . import places
from .cached import FetchError
from .handles import dataset

__all__ = ["RasterFile", "Read", "read_upright"]

log = logging.getLogger(__name__)
Read = tuple[np.ndarray, np.ndarray]
"""All bands, as (bands, h, w), and where the file's mask band allows them."""

_COSTLY_STRIPS_BYTES = 32 * 2**20
_SMALLEST_GAP = 32
# For each EXIF orientation: whether to swap rows and columns, then mirror across, then down.
_TURNS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


@dataclass
class _TiledCopy:
    """A temporary copy of a striped file, which is made once reading it in place has cost more."""

    rows_decoded: int = 0
    folder: tempfile.TemporaryDirectory[str] | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


@lru_cache(maxsize=4)
def _copy_of(file: RasterFile) -> _TiledCopy:
    return _TiledCopy()


@dataclass(frozen=True)
class RasterFile:
    """One file that GDAL reads."""

    path: str
    version: str
    has_mask_band: bool = False
    strip_bytes: int = 0
    """The size of one decoded row, if the file is stored in whole rows; 0 if it is tiled."""
    has_overviews: bool = False

    @classmethod
    def of(cls, path: str, version: str, raster: Any) -> RasterFile:
        """Describe a file from its open dataset."""
        is_striped = raster.block_shapes[0][1] == raster.width and raster.driver != "VRT"
        row_bytes = raster.width * raster.count * np.dtype(raster.dtypes[0]).itemsize
        # Asking makes GDAL look for more files, which a folder of small tiles would pay for.
        is_large = max(raster.shape) > 2048
        return cls(
            path,
            version,
            has_mask_band=list(raster.mask_flag_enums[0]) == [MaskFlags.per_dataset],
            strip_bytes=row_bytes if is_striped else 0,
            has_overviews=is_large and bool(raster.overviews(1)),
        )

    def read(
        self, box: Box, shape: tuple[int, int], method: Resampling, overviews: bool = True
    ) -> Read:
        """Read a box of the file, reduced to `shape`."""
        copy = self._tiled_copy(box, shape)
        path = os.path.join(copy.name, "tiled.tif") if copy else self.path
        options = {"window": Window(*box), "out_shape": shape, "resampling": method}
        with dataset(path, self.version, overviews) as raster:
            data = raster.read(**options)
            if self.has_mask_band:
                return data, raster.read_masks(1, **options) > 0
        return data, np.ones(shape, bool)

    def _tiled_copy(
        self, box: Box, shape: tuple[int, int]
    ) -> tempfile.TemporaryDirectory[str] | None:
        """Return a folder with a tiled copy, if whole rows are too many for GDAL's cache.

        Each window would then decode the full width of the file again.
        """
        if max(box.height, 512) * self.strip_bytes < _COSTLY_STRIPS_BYTES:
            return None
        if shape != box.shape and self.has_overviews:
            return None
        copy = _copy_of(self)
        with copy.lock, dataset(self.path, self.version) as raster:
            if copy.folder or box.width > raster.width / 2:
                return copy.folder
            copy.rows_decoded += box.height
            room = shutil.disk_usage(tempfile.gettempdir()).free
            if copy.rows_decoded > raster.height and room > 2 * self.strip_bytes * raster.height:
                folder = tempfile.TemporaryDirectory(
                    prefix="geodamage-", ignore_cleanup_errors=True
                )
                target = os.path.join(folder.name, "tiled.tif")
                rasterio.shutil.copy(raster, target, driver="GTiff", tiled=True, bigtiff="yes")
                copy.folder = folder
            return copy.folder

    def read_what_is_cached(self, box: Box, shape: tuple[int, int], method: Resampling) -> Read:
        """Read a box of a remote file, leaving blank the parts that cannot be fetched."""
        for overviews in (True, False):
            try:
                return self.read(box, shape, method, overviews)
            except FetchError:
                continue
        with dataset(self.path, self.version) as raster:
            data = np.zeros((raster.count, *shape), raster.dtypes[0])
            is_one_block = max(box.shape) <= min(raster.block_shapes[0]) // 2
        valid = np.zeros(shape, bool)
        if is_one_block or min(shape) < 2 * _SMALLEST_GAP:
            _warn_of_gaps(places.shown(self.path))
            return data, valid
        whole = Box(0, 0, shape[1], shape[0])
        scale = np.array([box.width / whole.width, box.height / whole.height] * 2)
        for cell in whole.cells((max(shape) + 1) // 2):
            quarter = cell.clipped(whole)
            part = Box.around(*(scale * quarter.bounds + [box.col, box.row] * 2)).clipped(box)
            rows, columns = quarter.within(whole)
            data[:, rows, columns], valid[rows, columns] = self.read_what_is_cached(
                part, quarter.shape, method
            )
        return data, valid


@cache
def _warn_of_gaps(name: str) -> None:
    log.warning("Parts of %s are not in the cache and cannot be fetched, so they are blank.", name)


def read_upright(
    read: Callable[[Box, tuple[int, int]], Read],
    orientation: int,
    whole: Box,
    box: Box,
    shape: tuple[int, int],
) -> Read:
    """Read a box of a photo as a viewer shows it. `read` gives its pixels as they are stored."""
    if orientation not in _TURNS:
        return read(box, shape)
    swapped, across, down = _TURNS[orientation]
    col = whole.width - box.col - box.width if across else box.col
    row = whole.height - box.row - box.height if down else box.row
    if swapped:
        arrays = read(Box(row, col, box.height, box.width), (shape[1], shape[0]))
    else:
        arrays = read(Box(col, row, box.width, box.height), shape)
    mirrored = tuple(axis for axis, wanted in ((-1, across), (-2, down)) if wanted)
    data, valid = (
        np.ascontiguousarray(np.flip(array.swapaxes(-1, -2) if swapped else array, mirrored))
        for array in arrays
    )
    return data, valid
