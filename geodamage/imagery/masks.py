"""Rasters of classes: a store for one of any size, and shapes painted onto its pixels."""

from __future__ import annotations

import json
import tempfile
import threading
from functools import lru_cache
from pathlib import Path

import numpy as np
import shapely
from affine import Affine
from isal import isal_zlib as zlib
from rasterio.features import rasterize

from ..box import Box
from ..grid import Grid
from ..networks import tiling

__all__ = ["Mask", "inside", "paint"]


class Mask:
    """Classes on a grid, held compressed in a temporary file. Ground never set is nodata."""

    def __init__(self, grid: Grid, block: int, folder: Path | None) -> None:
        self.grid, self.block = grid, block
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._places: dict[Box, tuple[Box, int, int]] = {}
        self._lock = threading.Lock()
        self._load = lru_cache(maxsize=24)(self._decompress)

    def put(self, box: Box, classes: np.ndarray) -> None:
        data = zlib.compress(np.ascontiguousarray(classes).data, 1)
        self._places[box.cells(self.block)[0]] = box, self._file.seek(0, 2), self._file.write(data)

    def _decompress(self, block: Box) -> np.ndarray:
        box, start, size = self._places[block]
        with self._lock:
            self._file.seek(start)
            data = self._file.read(size)
        return np.frombuffer(zlib.decompress(data), np.uint8).reshape(box.shape)

    def read(self, box: Box) -> np.ndarray:
        classes = np.full(box.shape, tiling.NODATA, np.uint8)
        for block in box.cells(self.block):
            if block in self._places:
                box.paste(classes, self._places[block][0], self._load(block))
        return classes

    def cells(self, size: int) -> list[Box]:
        """Return the squares of a lattice that hold anything."""
        return list(
            dict.fromkeys(cell for box, *_ in self._places.values() for cell in box.cells(size))
        )

    def close(self) -> None:
        self._load.cache_clear()
        self._file.close()


def inside(region: shapely.Geometry, box: Box) -> np.ndarray:
    """Return which pixels of a box have their centre in a region."""
    clipped = shapely.clip_by_rect(region, *box.grown(2).bounds)
    if clipped.is_empty:
        return np.zeros(box.shape, bool)
    burnt = rasterize(
        [clipped], box.shape, transform=Affine.translation(box.col, box.row), dtype="uint8"
    )
    return np.asarray(burnt > 0)


def paint(
    canvas: np.ndarray, cell: Box, buildings: shapely.STRtree, values: np.ndarray
) -> np.ndarray:
    """Paint buildings onto a cell. Small ones go on last, so none vanishes under a larger one."""
    here = buildings.query(shapely.box(*cell.bounds))
    here = here[np.lexsort((here, -shapely.area(buildings.geometries[here])))]
    if len(here):
        shapes = zip(_as_json(buildings.geometries[here]), values[here].tolist(), strict=True)
        rasterize(shapes, out=canvas, transform=Affine.translation(cell.col, cell.row))
    return canvas


def _as_json(geometries: np.ndarray) -> list[dict[str, object]]:
    """Return GeoJSON mappings, in bulk: `__geo_interface__` is slow."""
    return list(json.loads(f"[{','.join(shapely.to_geojson(geometries))}]"))
