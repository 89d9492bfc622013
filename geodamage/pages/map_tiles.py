"""Imagery as web map tiles, made depth first so that memory stays flat."""

from __future__ import annotations

import hashlib
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import shapely
from affine import Affine

from ..box import Box
from ..geodesy import parse_crs, period, reproject
from ..grid import Grid
from ..imagery import View
from ..workers import in_threads
from .pictures import jpeg

__all__ = ["TILE", "Frame", "Tile", "TileCutter"]

TILE = 512
_HALF = TILE // 2
_QUALITY = 80
_MARGIN = 64
"""Pixels of ground that are kept around a building, where only buildings matter."""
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


@dataclass(frozen=True)
class Tile:
    name: str
    """`zoom_x_y`."""
    ending: str
    """The rest of the file's name, after a dot."""
    data: bytes
    stencil: bytes | None = None
    """A PNG that is transparent where a JPEG has no imagery. It costs far less than WebP."""


@dataclass(frozen=True)
class _Picture:
    x: int
    y: int
    rgb: np.ndarray
    shown: np.ndarray

    def halved(self) -> _Picture:
        rgb = cv2.resize(self.rgb, (_HALF, _HALF), interpolation=cv2.INTER_AREA)
        return _Picture(self.x, self.y, rgb, self.shown[::2, ::2])


def _stencil(shown: np.ndarray) -> bytes:
    from PIL import Image

    data = io.BytesIO()
    Image.fromarray(shown).save(data, "PNG", transparency=0)
    return data.getvalue()


def _depth_first(x: int, y: int) -> int:
    """Return a tile's rank in an order that keeps the children of each coarser tile together."""
    # Reading binary digits in base 4 leaves a gap after each, for the digits of the other axis.
    return int(f"{x:b}", 4) + 2 * int(f"{y:b}", 4)


@dataclass(frozen=True)
class TileCutter:
    """Cuts a view, which lies on a frame's grid, into the tiles of every zoom level."""

    view: View
    frame: Frame
    is_mask: bool = False
    only: shapely.STRtree | None = None
    """Shapes in the frame's pixels. Tiles that are near none of them are left out."""
    earlier: Path | None = None
    """A folder of tiles from an earlier map. Those whose imagery is the same are used again."""

    def tiles(self, workers: int) -> Iterator[Tile]:
        """Yield each tile that shows anything."""
        cells = sorted(self._cells(), key=lambda cell: _depth_first(*self._position(cell)))
        longest = max(self.frame.grid.width, self.frame.grid.height, TILE)
        depth = min(math.ceil(math.log2(longest / TILE)) + 2, self.frame.zoom)
        parents: dict[int, _Picture] = {}

        def finish(level: int) -> Iterator[Tile]:
            picture = parents.pop(level)
            yield self._encode(picture, level)
            yield from lift(level + 1, picture.halved())

        def lift(level: int, quarter: _Picture) -> Iterator[Tile]:
            if level > depth:
                return
            x, col = divmod(quarter.x, 2)
            y, row = divmod(quarter.y, 2)
            if level in parents and (parents[level].x, parents[level].y) != (x, y):
                yield from finish(level)
            if level not in parents:
                blank = np.zeros((TILE, TILE, 3), np.uint8)
                parents[level] = _Picture(x, y, blank, np.zeros((TILE, TILE), bool))
            place = np.s_[row * _HALF : (row + 1) * _HALF, col * _HALF : (col + 1) * _HALF]
            parents[level].rgb[place] = quarter.rgb
            parents[level].shown[place] = quarter.shown

        for tile, quarter in filter(None, in_threads(self._leaf, cells, workers)):
            yield tile
            yield from lift(1, quarter)
        while parents:
            yield from finish(min(parents))

    def _cells(self) -> list[Box]:
        cells = self.view.blocks(TILE)
        if self.only is None or not cells:
            return cells
        areas = shapely.box(*np.array([cell.grown(_MARGIN).bounds for cell in cells]).T)
        return [cells[index] for index in np.unique(self.only.query(areas)[0])]

    def _position(self, cell: Box) -> tuple[int, int]:
        return self.frame.x + cell.col // TILE, self.frame.y + cell.row // TILE

    def _name(self, x: int, y: int, level: int) -> str:
        return f"{self.frame.zoom + 1 - level}_{x}_{y}"

    def _fingerprint(self, cell: Box) -> str:
        """Return a word that changes whenever a cell's pixels might."""
        scene = self.view.scene
        sources = [scene.sources[i] for i in self.view.sources_at(shapely.box(*cell.bounds))]
        stretches = [scene.stretches[source.dtype] for source in sources if not source.is_8_bit]
        files = [(source.version, source.grid, source.colours, source.nodata) for source in sources]
        return hashlib.sha256(repr((files, stretches)).encode()).hexdigest()[:10]

    def _leaf(self, cell: Box) -> tuple[Tile, _Picture] | None:
        """Return a tile of the finest level, and its picture at half the size."""
        x, y = self._position(cell)
        name = self._name(x, y, 0)
        # Only a tile with imagery all over has the fingerprint in its name, as it needs no stencil.
        ending = f"{self._fingerprint(cell)}.jpg"
        if self.earlier and (kept := self.earlier / f"{name}.{ending}").is_file():
            data = kept.read_bytes()
            half = cv2.imdecode(np.frombuffer(data or b" ", np.uint8), cv2.IMREAD_REDUCED_COLOR_2)
            if half is not None:
                rgb = cv2.cvtColor(half, cv2.COLOR_BGR2RGB)
                return Tile(name, ending, data), _Picture(x, y, rgb, np.ones(rgb.shape[:2], bool))
        pixels = self.view.read(cell)
        shown = cv2.cvtColor(pixels.rgb, cv2.COLOR_RGB2GRAY) > 0 if self.is_mask else pixels.valid
        if not shown.any():
            return None
        picture = _Picture(x, y, pixels.rgb, shown)
        return self._encode(picture, 0, ending), picture.halved()

    def _encode(self, picture: _Picture, level: int, whole_ending: str = "jpg") -> Tile:
        name = self._name(picture.x, picture.y, level)
        if self.is_mask:
            image = cv2.cvtColor(picture.rgb, cv2.COLOR_RGB2BGRA)
            image[~picture.shown] = 0
            return Tile(name, "png", cv2.imencode(".png", image)[1].tobytes())
        data = jpeg(picture.rgb, _QUALITY)
        if picture.shown.all():
            return Tile(name, whole_ending, data)
        return Tile(name, "jpg", data, _stencil(picture.shown))
