"""Imagery as web map tiles, made depth first so that memory stays flat."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import shapely
from affine import Affine
from PIL import Image

from ..box import Box
from ..geodesy import parse_crs, period, reproject
from ..grid import Grid
from ..imagery import View
from ..workers import in_threads
from .pictures import jpeg

__all__ = ["TILE", "Frame", "tiles"]

TILE = 512
_MERCATOR = parse_crs(3857, "")
_WORLD = period(_MERCATOR) or 0.0


@dataclass(frozen=True)
class Frame:
    """Web Mercator tiles of one zoom level as a grid, whose first tile is number (x, y).

    Imagery with no CRS is laid out upright beside the origin, at its true scale.
    """

    grid: Grid
    zoom: int
    x: int
    y: int

    @classmethod
    def over(cls, grid: Grid, gsd: float) -> Frame:
        """Return the frame whose pixels are nearest to `gsd` metres, erring on the coarse side."""
        stretch = 1.0
        if grid.crs:
            x, y = reproject(grid.centre, grid.crs, _MERCATOR)[0]
            stretch = math.cosh(2 * math.pi * y / _WORLD)
        zoom = min(max(math.floor(math.log2(_WORLD / TILE / (gsd * stretch)) + 0.3), 1), 23)
        size = _WORLD / TILE / 2**zoom
        if not grid.crs:
            return cls(grid.at_gsd(size), zoom, 2 ** (zoom - 1), 2 ** (zoom - 1))
        near = Grid(_MERCATOR, Affine(size, 0, x, 0, -size, y), 1, 1)
        left, top, right, bottom = near.outline_of(grid).bounds
        col, row = (x + _WORLD / 2) / size, (_WORLD / 2 - y) / size
        box = Box.around(*(np.array([col + left, row + top, col + right, row + bottom]) / TILE))
        world = Grid(_MERCATOR, Affine(size, 0, -_WORLD / 2, 0, -size, _WORLD / 2), 1, 1)
        return cls(world.window(Box(*(side * TILE for side in box))), zoom, box.col, box.row)

    def describe(self) -> dict[str, Any]:
        """Return the zoom, in Leaflet's 256-pixel levels, and the grid's place in its pixels."""
        return {
            "zoom": self.zoom + 1,
            "origin": [self.x * TILE, self.y * TILE],
            "size": [self.grid.width, self.grid.height],
        }


def _encode(image: np.ndarray, is_mask: bool) -> tuple[str, bytes]:
    if not is_mask and image[..., 3].all():
        return "jpeg", jpeg(cv2.cvtColor(image, cv2.COLOR_RGBA2RGB), 80)
    if is_mask:
        return "png", cv2.imencode(".png", cv2.cvtColor(image, cv2.COLOR_RGBA2BGRA))[1].tobytes()
    data = io.BytesIO()
    Image.fromarray(image).save(data, "WEBP", quality=80, method=0)
    return "webp", data.getvalue()


def _depth_first(x: int, y: int) -> int:
    return int(f"{x:b}", 4) + 2 * int(f"{y:b}", 4)


def tiles(
    view: View,
    frame: Frame,
    workers: int,
    is_mask: bool = False,
    only: shapely.STRtree | None = None,
) -> Iterator[tuple[str, str, bytes]]:
    """Yield the name (`zoom_x_y`), format and bytes of each tile that shows anything.

    With `only`, tiles that meet none of its geometries are left out.
    """
    cells = [
        cell
        for cell in view.blocks(TILE)
        if only is None or len(only.query(shapely.box(*cell.grown(64).bounds)))
    ]
    places = sorted(
        ((frame.x + c.col // TILE, frame.y + c.row // TILE, c) for c in cells),
        key=lambda p: _depth_first(*p[:2]),
    )
    depth = min(
        math.ceil(math.log2(max(frame.grid.width, frame.grid.height, TILE) / TILE)) + 2, frame.zoom
    )

    def leaf(place: tuple[int, int, Box]) -> tuple[np.ndarray, tuple[str, bytes]] | None:
        pixels = view.read(place[2])
        shown = cv2.cvtColor(pixels.rgb, cv2.COLOR_RGB2GRAY) > 0 if is_mask else pixels.valid
        image = cv2.cvtColor(pixels.rgb, cv2.COLOR_RGB2RGBA)
        image[..., 3] *= shown
        return (_halved(image), _encode(image, is_mask)) if shown.any() else None

    parents: dict[int, tuple[int, int, np.ndarray]] = {}

    def flush(level: int) -> Iterator[tuple[str, str, bytes]]:
        x, y, image = parents.pop(level)
        yield f"{frame.zoom + 1 - level}_{x}_{y}", *_encode(image, is_mask)
        yield from lift(level + 1, x, y, _halved(image))

    def lift(level: int, x: int, y: int, quarter: np.ndarray) -> Iterator[tuple[str, str, bytes]]:
        if level > depth:
            return
        if level in parents and parents[level][:2] != (x // 2, y // 2):
            yield from flush(level)
        image = parents.setdefault(level, (x // 2, y // 2, np.zeros((TILE, TILE, 4), np.uint8)))[2]
        image.reshape(2, TILE // 2, 2, TILE // 2, 4)[y % 2, :, x % 2] = quarter

    for (x, y, _), made in zip(places, in_threads(leaf, places, workers), strict=True):
        if made:
            yield f"{frame.zoom + 1}_{x}_{y}", *made[1]
            yield from lift(1, x, y, made[0])
    while parents:
        yield from flush(min(parents))


def _halved(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, (TILE // 2, TILE // 2), interpolation=cv2.INTER_AREA)
