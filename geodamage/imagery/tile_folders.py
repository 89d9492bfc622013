"""A folder of web map tiles, laid out as `z/x/y.png`, read as one raster."""

from __future__ import annotations

import io
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyproj
from affine import Affine
from PIL import Image

from ..box import Box
from ..grid import Grid
from ..remote import digest
from . import places
from .cached import ReadError

__all__ = ["TileFolder", "find_tiles"]

_TILE = re.compile(r"(.*?)[/\\](\d\d?)[/\\](0|[1-9]\d*)[/\\](0|[1-9]\d*)(@2x)?\.(png|jpe?g|webp)")
_HALF_WORLD_M = math.pi * 6378137
_SEAMS_COMPARED = 12


def find_tiles(paths: Iterable[str]) -> tuple[list[TileFolder], list[str]]:
    """Return the tile folders among some files, at their finest zoom, and the other files."""
    levels: dict[str, dict[int, dict[tuple[int, int], str]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    others = []
    for path in paths:
        found = _TILE.fullmatch(path)
        if found and max(int(found[3]), int(found[4])) < 2 ** int(found[2]):
            levels[found[1]][int(found[2])][int(found[3]), int(found[4])] = path
        else:
            others.append(path)
    folders = []
    for root, zooms in levels.items():
        tiles = zooms[max(zooms)]
        # Numbered folders such as 17/10/1.jpg would lie at the pole, where nobody maps buildings.
        if min(max(place) for place in tiles) < 2 ** max(zooms) / 16:
            others += [path for level in zooms.values() for path in level.values()]
        else:
            absolute = {place: places.absolute(path) for place, path in tiles.items()}
            folders.append(TileFolder(root, max(zooms), absolute))
    return folders, others


def _picture(path: str) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(places.read_bytes(path))) as image:
            return np.asarray(image.convert("RGBA"))
    except (OSError, ValueError):
        raise ReadError(
            f"Cannot read the tile {places.shown(path)}; fetch it again or remove it."
        ) from None


@dataclass(frozen=True)
class TileFolder:
    """The tiles of one zoom level, by their x and y."""

    path: str
    zoom: int
    tiles: Mapping[tuple[int, int], str] = field(compare=False)

    @cached_property
    def version(self) -> str:
        return digest([(place, places.version_of(path)) for place, path in self.tiles.items()])

    @cached_property
    def side(self) -> int:
        return len(_picture(next(iter(self.tiles.values()))))

    @cached_property
    def _counts_from_south(self) -> bool:
        """Tell TMS numbering from the usual one, by which edges of neighbouring tiles match."""
        pairs = [(x, y) for x, y in self.tiles if (x, y + 1) in self.tiles]
        usual = flipped = 0.0
        for x, y in pairs[:: len(pairs) // _SEAMS_COMPARED + 1]:
            low, high = (_picture(self.tiles[x, row]).astype(float) for row in (y, y + 1))
            usual += np.abs(low[-1] - high[0]).mean()
            flipped += np.abs(low[0] - high[-1]).mean()
        return flipped < usual

    @cached_property
    def _from_north(self) -> Mapping[tuple[int, int], str]:
        if not self._counts_from_south:
            return self.tiles
        return {(x, 2**self.zoom - 1 - y): path for (x, y), path in self.tiles.items()}

    @cached_property
    def _extent(self) -> Box:
        """The tiles' bounds, in the pixels of the whole world's map."""
        numbers = np.array(list(self._from_north))
        return Box.around(*numbers.min(axis=0) * self.side, *(numbers.max(axis=0) + 1) * self.side)

    @property
    def grid(self) -> Grid:
        pixels = 2**self.zoom * self.side
        size = 2 * _HALF_WORLD_M / pixels
        transform = Affine(size, 0, -_HALF_WORLD_M, 0, -size, _HALF_WORLD_M)
        world = Grid(pyproj.CRS.from_epsg(3857).to_wkt(), transform, pixels, pixels)
        return world.window(self._extent)

    def read(self, box: Box, shape: tuple[int, int], average: bool) -> np.ndarray:
        """Return (4, h, w) red, green, blue and alpha. A missing tile is transparent."""
        box = box._replace(col=box.col + self._extent.col, row=box.row + self._extent.row)
        scale = np.array([shape[1] / box.width, shape[0] / box.height] * 2)
        method = Image.Resampling.BOX if average else Image.Resampling.NEAREST
        result = np.zeros((*shape, 4), np.uint8)
        for cell in box.cells(self.side):
            path = self._from_north.get((cell.col // self.side, cell.row // self.side))
            if path is None:
                continue
            part = cell.clipped(box)
            target = Box.around(*np.round((np.array(part.bounds) - [box.col, box.row] * 2) * scale))
            if not target.empty:
                picture = Image.fromarray(_picture(path)[part.within(cell)])
                pixels = np.asarray(picture.resize(target[2:], method))
                result[target.within(Box(0, 0, shape[1], shape[0]))] = pixels
        return np.ascontiguousarray(result.transpose(2, 0, 1))
