"""Imagery as web map tiles, made depth first so that memory stays flat."""

from __future__ import annotations

import hashlib
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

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
    fingerprint: str
    """A word that changes whenever the tile's pixels might."""
    kind: str
    data: bytes
    stencil: bytes | None = None
    """A PNG that is transparent where a JPEG has no imagery. It costs far less than WebP."""

    @property
    def ending(self) -> str:
        return f"{self.fingerprint}.{self.kind}"

    def save(self, folder: Path) -> None:
        (folder / f"{self.name}.{self.ending}").write_bytes(self.data)
        if self.stencil:
            (folder / f"{self.name}.{self.fingerprint}.stencil").write_bytes(self.stencil)

    @classmethod
    def load(cls, jpeg_path: Path) -> Tile:
        name, fingerprint, _ = jpeg_path.name.split(".")
        path = jpeg_path.with_suffix(".stencil")
        stencil = path.read_bytes() if path.exists() else None
        return cls(name, fingerprint, "jpeg", jpeg_path.read_bytes(), stencil)


@dataclass(frozen=True)
class _Picture:
    rgb: np.ndarray
    shown: np.ndarray

    @classmethod
    def of(cls, tile: Tile) -> _Picture:
        rgb = np.asarray(Image.open(io.BytesIO(tile.data)))
        if tile.stencil:
            return cls(rgb, np.asarray(Image.open(io.BytesIO(tile.stencil))))
        return cls(rgb, np.ones((TILE, TILE), bool))

    def halved(self) -> _Picture:
        rgb = cv2.resize(self.rgb, (_HALF, _HALF), interpolation=cv2.INTER_AREA)
        return _Picture(rgb, self.shown[::2, ::2])


class _Place(NamedTuple):
    """A tile's place in the pyramid, whose finest level is 0."""

    level: int
    x: int
    y: int

    @property
    def parent(self) -> _Place:
        return _Place(self.level + 1, self.x // 2, self.y // 2)


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:10]


class TileCutter:
    """Cuts a view, which lies on a frame's grid, into the tiles of every zoom level.

    With `only`, shapes in the frame's pixels, tiles that are near none of them are left out.
    Tiles in the folder `earlier` are used again where their imagery is the same.
    """

    def __init__(
        self,
        view: View,
        frame: Frame,
        is_mask: bool = False,
        only: np.ndarray | None = None,
        earlier: Path | None = None,
    ) -> None:
        self._view = view
        self._frame = frame
        self._is_mask = is_mask
        cells = view.blocks(TILE)
        if only is not None and cells:
            areas = shapely.box(*np.array([cell.grown(_MARGIN).bounds for cell in cells]).T)
            cells = [cells[index] for index in np.unique(shapely.STRtree(only).query(areas)[0])]
        self._cells = {
            _Place(0, frame.x + cell.col // TILE, frame.y + cell.row // TILE): cell
            for cell in cells
        }
        self._fingerprints = {place: self._fingerprint(c) for place, c in self._cells.items()}
        self._children: dict[_Place, list[_Place]] = {}
        self._tops = list(self._cells)
        longest = max(frame.grid.width, frame.grid.height, TILE)
        for _ in range(min(math.ceil(math.log2(longest / TILE)) + 2, frame.zoom)):
            self._add_level()
        self._kept = self._found_in(earlier) if earlier else {}

    def _found_in(self, folder: Path) -> dict[_Place, Path]:
        paths = {
            place: folder / f"{self._name(place)}.{fingerprint}.jpeg"
            for place, fingerprint in self._fingerprints.items()
        }
        return {place: path for place, path in paths.items() if path.is_file()}

    def _fingerprint(self, cell: Box) -> str:
        scene = self._view.scene
        sources = [scene.sources[i] for i in self._view.sources_at(shapely.box(*cell.bounds))]
        files = [(source.version, source.grid, source.colours, source.nodata) for source in sources]
        return _digest([files, [scene.stretches[s.dtype] for s in sources if not s.is_8_bit]])

    def _add_level(self) -> None:
        families: dict[_Place, list[_Place]] = {}
        for place in sorted(self._tops):
            families.setdefault(place.parent, []).append(place)
        for parent, children in families.items():
            self._fingerprints[parent] = _digest([(c, self._fingerprints[c]) for c in children])
        self._children |= families
        self._tops = list(families)

    def _name(self, place: _Place) -> str:
        return f"{self._frame.zoom + 1 - place.level}_{place.x}_{place.y}"

    def _depth_first(self, places: list[_Place]) -> Iterator[_Place]:
        """Yield places, each after all that lie under it."""
        for place in places:
            yield from self._depth_first(self._children.get(place, []))
            yield place

    def tiles(self, workers: int) -> Iterator[Tile]:
        """Yield each tile that shows anything."""
        order = list(self._depth_first(self._tops))
        to_cut = [place for place in order if place.level == 0 and place not in self._kept]
        quarters: dict[_Place, _Picture] = {}
        leaves = in_threads(self._cut, to_cut, workers)
        for place in order:
            children = {c: quarters.pop(c) for c in self._children.get(place, []) if c in quarters}
            if place in self._kept:
                tile = Tile.load(self._kept[place])
                if place.parent not in self._kept:
                    quarters[place] = _Picture.of(tile).halved()
                yield tile
            elif made := next(leaves) if place.level == 0 else self._join(place, children):
                tile, quarters[place] = made
                yield tile

    def _cut(self, place: _Place) -> tuple[Tile, _Picture] | None:
        pixels = self._view.read(self._cells[place])
        shown = cv2.cvtColor(pixels.rgb, cv2.COLOR_RGB2GRAY) > 0 if self._is_mask else pixels.valid
        return self._finish(place, _Picture(pixels.rgb, shown))

    def _join(
        self, place: _Place, quarters: dict[_Place, _Picture]
    ) -> tuple[Tile, _Picture] | None:
        picture = _Picture(np.zeros((TILE, TILE, 3), np.uint8), np.zeros((TILE, TILE), bool))
        for child, quarter in quarters.items():
            left = (child.x - 2 * place.x) * _HALF
            top = (child.y - 2 * place.y) * _HALF
            picture.rgb[top : top + _HALF, left : left + _HALF] = quarter.rgb
            picture.shown[top : top + _HALF, left : left + _HALF] = quarter.shown
        return self._finish(place, picture)

    def _finish(self, place: _Place, picture: _Picture) -> tuple[Tile, _Picture] | None:
        """Return a picture as a tile, and at half its size. One that shows nothing gives None."""
        if not picture.shown.any():
            return None
        names = self._name(place), self._fingerprints[place]
        if self._is_mask:
            image = cv2.cvtColor(picture.rgb, cv2.COLOR_RGB2BGRA)
            image[~picture.shown] = 0
            return Tile(*names, "png", cv2.imencode(".png", image)[1].tobytes()), picture.halved()
        stencil = io.BytesIO()
        if not picture.shown.all():
            Image.fromarray(picture.shown).save(stencil, "PNG", transparency=0)
        tile = Tile(*names, "jpeg", jpeg(picture.rgb, _QUALITY), stencil.getvalue() or None)
        return tile, picture.halved()
