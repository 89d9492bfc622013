"""Class masks as Cloud Optimized GeoTIFFs, in time and memory that follow the imagery alone.

GDAL's COG driver visits every tile of the extent, which takes hours when two flights lie far
apart. So GDAL writes the tags, for a one-pixel template, and the tiles are laid out here.
"""

from __future__ import annotations

import io
import struct
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

import cv2
import numpy as np
import tifffile
from isal import isal_zlib as zlib
from rasterio.io import MemoryFile

from ..box import Box
from ..grid import Grid
from ..networks.tiling import NODATA
from ..palette import rgb
from ..workers import in_threads

__all__ = ["TILE", "Legend", "write_mask"]

TILE = 512
_LONG = 4
_LONG8 = 16
_SUBFILE = 254
_WIDTH = 256
_HEIGHT = 257
_OFFSETS = 324
_SIZES = 325
_NODATA_TAG = 42113
_FIRST_GEO_TAG = 33550
_GHOST = (
    "LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    "BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
Tags = dict[int, tuple[int, int, bytes]]
Level = dict[tuple[int, int], tuple[int, int]]
"""From a tile's row and column to its offset and size in the spool."""


@dataclass(frozen=True)
class Legend:
    """A mask's class names and colours, by value."""

    names: Sequence[str]
    colours: Sequence[str]


def write_mask(
    path: Path,
    grid: Grid,
    legend: Legend,
    cells: Iterable[Box],
    read: Callable[[Box], np.ndarray],
    workers: int,
) -> np.ndarray:
    """Write a mask and return its count of pixels a value.

    `read` gives each of the `cells`, squares of `TILE` pixels. All others are nodata.
    """
    totals = np.zeros(NODATA + 1, np.int64)

    def pack(cell: Box) -> tuple[Box, np.ndarray, bytes]:
        values = np.full(cell.shape, NODATA, np.uint8)
        inside = cell.clipped(grid.box).within(cell)
        values[inside] = read(cell)[inside]
        return cell, _histogram(values), zlib.compress(values.data, 2)

    with tempfile.TemporaryFile(dir=path.parent) as spool:
        levels: list[Level] = [{}]
        for cell, counts, data in in_threads(pack, cells, workers):
            totals += counts
            if counts[:NODATA].any():
                levels[0][cell.row // TILE, cell.col // TILE] = _put(spool, data)
        sizes = [(grid.width, grid.height)]
        while max(sizes[-1]) > TILE:
            sizes.append((-(-sizes[-1][0] // 2), -(-sizes[-1][1] // 2)))
            levels.append(_halved(spool, levels[-1]))
        with open(path, "wb") as file:
            _assemble(file, _template(grid, legend), sizes, levels, spool)
    _write_class_names(path, legend)
    return totals[: len(legend.names)]


def _histogram(values: np.ndarray) -> np.ndarray:
    return cv2.calcHist([values], [0], None, [256], [0, 256]).ravel().astype(np.int64)


def _put(spool: IO[bytes], data: bytes) -> tuple[int, int]:
    return spool.seek(0, io.SEEK_END), spool.write(data)


def _get(spool: IO[bytes], place: tuple[int, int]) -> bytes:
    spool.seek(place[0])
    return spool.read(place[1])


def _halved(spool: IO[bytes], level: Level) -> Level:
    half, result = TILE // 2, {}
    for row, col in sorted({(row // 2, col // 2) for row, col in level}):
        tile = np.full((2, half, 2, half), NODATA, np.uint8)
        for down, across in np.ndindex(2, 2):
            if place := level.get((2 * row + down, 2 * col + across)):
                child = np.frombuffer(zlib.decompress(_get(spool, place)), np.uint8)
                tile[down, :, across] = child.reshape(TILE, TILE)[::2, ::2]
        result[row, col] = _put(spool, zlib.compress(tile.data, 2))
    return result


def _template(grid: Grid, legend: Legend) -> Tags:
    layout = {
        "tiled": True,
        "blockxsize": TILE,
        "blockysize": TILE,
        "compress": "deflate",
        "endianness": "little",
    }
    with MemoryFile() as memory:
        with memory.open(
            "GTiff", 1, 1, 1, grid.crs, grid.transform, "uint8", NODATA, **layout
        ) as raster:
            raster.write_colormap(1, dict(enumerate(map(rgb, legend.colours))))
            raster.update_tags(
                1, **{f"CLASS_{value}": name for value, name in enumerate(legend.names)}
            )
        raw = memory.read()
    with tifffile.TiffFile(io.BytesIO(raw)) as tiff:
        return {
            tag.code: (
                int(tag.dtype),
                tag.count,
                raw[tag.valueoffset : tag.valueoffset + tag.valuebytecount],
            )
            for tag in tiff.pages.first.tags
        }


def _directory(tags: Tags, start: int, last: bool) -> bytes:
    """Return a BigTIFF image directory that begins at `start`, with its long values after it."""
    entries, values = [struct.pack("<Q", len(tags))], io.BytesIO()
    beyond = start + 16 + 20 * len(tags)
    for code, (kind, count, data) in sorted(tags.items()):
        field = data if len(data) <= 8 else struct.pack("<Q", beyond + values.tell())
        entries.append(struct.pack("<HHQ8s", code, kind, count, field))
        if len(data) > 8:
            values.write(data + b"\0" * (len(data) % 2))
    return b"".join(
        [*entries, struct.pack("<Q", 0 if last else beyond + values.tell()), values.getvalue()]
    )


def _assemble(
    file: IO[bytes],
    template: Tags,
    sizes: list[tuple[int, int]],
    levels: list[Level],
    spool: IO[bytes],
) -> None:
    ghost = f"GDAL_STRUCTURAL_METADATA_SIZE={len(_GHOST):06} bytes\n{_GHOST}".encode()
    ghost += b"\0" * (len(ghost) % 2)
    shapes = [(-(-height // TILE), -(-width // TILE)) for width, height in sizes]
    offsets, lengths = ([np.zeros(shape, dtype) for shape in shapes] for dtype in ("<u8", "<u4"))

    def write_directories() -> None:
        file.seek(0)
        file.write(struct.pack("<2sHHHQ", b"II", 43, 8, 0, 16 + len(ghost)) + ghost)
        for index, (width, height) in enumerate(sizes):
            tags = {
                c: t
                for c, t in template.items()
                if not index or c < _FIRST_GEO_TAG or c == _NODATA_TAG
            }
            numbers = {_SUBFILE: min(index, 1), _WIDTH: width, _HEIGHT: height}
            tags |= {
                code: (_LONG, 1, struct.pack("<I", number)) for code, number in numbers.items()
            }
            tags[_OFFSETS] = _LONG8, offsets[index].size, offsets[index].tobytes()
            tags[_SIZES] = _LONG, lengths[index].size, lengths[index].tobytes()
            file.write(_directory(tags, file.tell(), index == len(sizes) - 1))

    write_directories()
    for index in reversed(range(len(levels))):
        for tile, place in sorted(levels[index].items()):
            data = _get(spool, place)
            offsets[index][tile], lengths[index][tile] = file.tell() + 4, len(data)
            file.write(struct.pack("<I", len(data)) + data + data[-4:])
    write_directories()


def _write_class_names(path: Path, legend: Legend) -> None:
    """GeoTIFF has no tag for category names, so GDAL and QGIS read them from a sidecar."""
    root = ElementTree.Element("PAMDataset")
    names = ElementTree.SubElement(
        ElementTree.SubElement(root, "PAMRasterBand", band="1"), "CategoryNames"
    )
    for name in legend.names:
        ElementTree.SubElement(names, "Category").text = name
    ElementTree.ElementTree(root).write(f"{path}.aux.xml", "utf-8")
