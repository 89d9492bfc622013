"""A chip as the bytes of a deflate GeoTIFF.

GDAL works out the tags, once for each kind of chip, and ISA-L deflates the pixels. Writing is
most of the work of `crop`, and this takes under half the CPU time of GDAL's own writer at its
fastest (deflate level 1 with a predictor, into memory): 2.1 against 5.1 ms for 500 pixels of RGB
satellite imagery, and 0.14 against 0.43 ms for 80 pixels. The files are 3 to 6% larger.
"""

from __future__ import annotations

import datetime as dt
import io
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import tifffile
from affine import Affine
from isal import isal_zlib as zlib
from rasterio.enums import ColorInterp
from rasterio.io import MemoryFile

from ..grid import Grid

__all__ = ["Bands", "geotiff"]

_SCALE, _TIEPOINT, _MATRIX = 33550, 33922, 34264
_TEXT, _DOUBLE = 2, 12
_STRIP_ROWS = 256


class Bands(NamedTuple):
    roles: tuple[str, ...]
    dtype: str
    nodata: float | None
    palette: tuple[tuple[int, ...], ...] | None = None
    date: dt.date | None = None


@lru_cache(maxsize=64)
def _template(crs: str | None, bands: Bands) -> tuple[dict[str, Any], list[tuple[Any, ...]]]:
    """Return tifffile's options for some bands, and GDAL's tags for all but the position."""
    photometric = "rgb" if bands.roles[:3] == ("red", "green", "blue") else "minisblack"
    with MemoryFile() as memory:
        with memory.open(
            "GTiff",
            1,
            1,
            len(bands.roles),
            crs,
            Affine.scale(2),
            bands.dtype,
            bands.nodata,
            photometric=photometric,
        ) as raster:
            if bands.palette:
                raster.write_colormap(1, dict(enumerate(bands.palette)))
            else:
                raster.colorinterp = [ColorInterp[role] for role in bands.roles]
            if bands.date:
                raster.update_tags(ACQUISITION_DATE=bands.date.isoformat())
        raw = memory.read()
    with tifffile.TiffFile(io.BytesIO(raw)) as tiff:
        page = tiff.pages.first
        options = {
            "photometric": page.photometric,
            "extrasamples": page.extrasamples or None,
            "colormap": page.colormap,
        }
        tags = [tag.astuple() for tag in page.tags if tag.code > _MATRIX]
    # GDAL warns of text that ends in more than one null, as tifffile's copy of it may.
    return options, [
        (code, kind, count, value.rstrip(b"\0") if kind == _TEXT else value)  # type: ignore[union-attr]
        for code, kind, count, value, _ in tags
    ]


def _position(t: Affine) -> list[tuple[Any, ...]]:
    if t.b == t.d == 0 and t.a > 0 > t.e:
        return [
            (_SCALE, _DOUBLE, 3, (t.a, -t.e, 0)),
            (_TIEPOINT, _DOUBLE, 6, (0, 0, 0, t.c, t.f, 0)),
        ]
    return [(_MATRIX, _DOUBLE, 16, (t.a, t.b, 0, t.c, t.d, t.e, 0, t.f, *[0] * 7, 1))]


def geotiff(grid: Grid, data: np.ndarray, bands: Bands, valid: np.ndarray | None = None) -> bytes:
    """Return (bands, h, w) data as a file, with a mask band if any pixel is not `valid`."""
    options, tags = _template(grid.crs, bands)
    # Storing each pixel's difference from its neighbour makes photos a third smaller.
    differenced = data.dtype.kind in "iu" and data.dtype.itemsize <= 4 and not bands.palette
    pixels = np.empty((*data.shape[1:], len(data)), data.dtype)
    for index, band in enumerate(data):
        if differenced:
            pixels[:, 0, index] = band[:, 0]
            pixels[:, 1:, index] = np.diff(band)
        else:
            pixels[..., index] = band
    strips = (
        zlib.compress(pixels[row : row + _STRIP_ROWS].data, 1)
        for row in range(0, len(pixels), _STRIP_ROWS)
    )
    file = io.BytesIO()
    plain: dict[str, Any] = {"compression": "zlib", "metadata": None, "software": False}
    with tifffile.TiffWriter(file) as writer:
        writer.write(
            strips,
            shape=pixels.shape if len(data) > 1 else pixels.shape[:2],
            dtype=data.dtype,
            planarconfig="contig" if len(data) > 1 else None,
            predictor=differenced,
            rowsperstrip=_STRIP_ROWS,
            extratags=[*tags, *_position(grid.transform)],
            **options,
            **plain,
        )
        if valid is not None and not valid.all():
            writer.write(valid, subfiletype=tifffile.FILETYPE.MASK, photometric="mask", **plain)
    return file.getvalue()
