"""Rasters of classes: a store for one of any size, and shapes painted onto its pixels."""

from __future__ import annotations

import json
import tempfile
import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import shapely
from affine import Affine
from isal import isal_zlib as zlib
from rasterio.features import rasterize, shapes

from ..box import Box
from ..grid import Grid
from ..networks import tiling
from .source import Source

__all__ = ["Mask", "cells_under", "inside", "paint", "traced"]

_TRACED_SIDE = 2048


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
        burnt = zip(_as_json(buildings.geometries[here]), values[here].tolist(), strict=True)
        rasterize(burnt, out=canvas, transform=Affine.translation(cell.col, cell.row))
    return canvas


def cells_under(extents: np.ndarray, grid: Grid, size: int) -> list[Box]:
    """Return the squares of a lattice that some extents, in a grid's pixels, may touch."""
    boxes = (Box.around(*extent.bounds) for extent in extents if not extent.is_empty)
    cells = {cell for box in boxes for cell in box.clipped(grid.box).cells(size)}
    return sorted(cells, key=lambda cell: (cell.row, cell.col))


def traced(
    mask: Source, extents: np.ndarray, classes: Sequence[int] | None, step: int = 1
) -> np.ndarray:
    """Return polygons, in a mask's pixels, around some classes or else around all but nodata.

    Only the ground under `extents` is read, at every `step`-th pixel.
    """
    whole: list[shapely.Geometry] = []
    cut: list[shapely.Geometry] = []
    for cell in cells_under(extents, mask.grid, _TRACED_SIDE * step):
        page = cell.clipped(mask.grid.box)
        height, width = -(-page.height // step), -(-page.width // step)
        values, valid = mask.read_tagged(page, (height, width))
        chosen = valid if classes is None else np.isin(values[0], classes)
        scale = Affine.scale(page.width / width, page.height / height)
        transform = Affine.translation(page.col, page.row) @ scale
        inner = shapely.box(*page.grown(-1).bounds)
        for outline, _ in shapes(chosen.astype(np.uint8), chosen, transform=transform):
            polygon = shapely.make_valid(shapely.geometry.shape(outline), method="structure")
            (whole if inner.contains(polygon) else cut).append(polygon)
    return np.asarray(shapely.get_parts([*whole, shapely.union_all(cut, grid_size=0.01)]))


def _as_json(geometries: np.ndarray) -> list[dict[str, object]]:
    """Return GeoJSON mappings, in bulk: `__geo_interface__` is slow."""
    return list(json.loads(f"[{','.join(shapely.to_geojson(geometries))}]"))
