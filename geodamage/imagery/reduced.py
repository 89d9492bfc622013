"""Very fine imagery without overviews, decoded once and kept at a smaller size.

Finding buildings, grading them and drawing the map each read a drone mosaic at about a tenth of
its resolution. Without this, each of them would decode all its pixels again.
"""

from __future__ import annotations

import math
import os
import tempfile
import threading
from collections.abc import Callable, Hashable
from functools import cache, partial

import cv2
import numpy as np

from ..box import Box
from ..grid import Grid
from .locks import KeyLocks
from .reading import Read

__all__ = ["factor_for", "read_reduced"]

_KEPT_GSD_M = 0.25
_SMALLEST_FACTOR = 4
_SMALL_FILE_PIXELS = 2**22
_BLOCK = 256
_MOST_BYTES = 2 * 2**30


def factor_for(grid: Grid) -> int | None:
    """Return by how much a raster is reduced when it is kept, or None if it is not worth it."""
    is_fine = grid.gsd * _SMALLEST_FACTOR <= _KEPT_GSD_M
    if not is_fine or grid.width * grid.height <= _SMALL_FILE_PIXELS:
        return None
    return int(2 ** math.floor(math.log2(_KEPT_GSD_M / grid.gsd)))


class _Blocks:
    """Reduced blocks in one nameless temporary file, which starts again when it is full."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets: dict[Hashable, int] = {}
        self._file_lock = threading.Lock()
        self._making = KeyLocks()

    def get(self, key: Hashable, make: Callable[[], Read]) -> Read:
        with self._making[key]:
            with self._file_lock:
                if key in self._offsets:
                    self._file.seek(self._offsets[key])
                    return np.load(self._file), np.load(self._file)
            data, valid = make()
            with self._file_lock:
                if self._file.seek(0, os.SEEK_END) > _MOST_BYTES:
                    self._offsets.clear()
                    self._file.truncate(self._file.seek(0))
                offset = self._file.tell()
                np.save(self._file, data)
                np.save(self._file, valid)
                self._offsets[key] = offset
            return data, valid


@cache
def _blocks_of(process: int) -> _Blocks:
    return _Blocks()


def read_reduced(
    read: Callable[[Box, int], Read], key: Hashable, whole: Box, factor: int, box: Box, step: int
) -> Read:
    """Return what `read(box, step)` would, from blocks that are read once at `factor`.

    The box's corner and `step` are multiples of `factor`. `key` names the raster.
    """

    def reduced(part: Box) -> Box:
        return Box.around(*(edge / factor for edge in part.bounds))

    target = reduced(box)
    data = None
    valid = np.zeros(target.shape, bool)
    for cell in box.cells(_BLOCK * factor):
        block = cell.clipped(whole)
        bands, mask = _blocks_of(os.getpid()).get((key, block), partial(read, block, factor))
        if data is None:
            data = np.zeros((len(bands), *target.shape), bands.dtype)
        target.paste(data.transpose(1, 2, 0), reduced(block), bands.transpose(1, 2, 0))
        target.paste(valid, reduced(block), mask)
    assert data is not None
    if step == factor:
        return data, valid
    size = (math.ceil(box.width / step), math.ceil(box.height / step))

    def average(values: np.ndarray) -> np.ndarray:
        return cv2.resize(values.astype(np.float32), size, interpolation=cv2.INTER_AREA)

    weight = average(valid)
    mixed = np.stack([average(np.where(valid, band, 0)) for band in data]) / weight.clip(1e-6)
    return (mixed if data.dtype.kind == "f" else mixed.round()).astype(data.dtype), weight >= 0.5
