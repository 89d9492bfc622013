"""Chips as the bytes of GeoTIFF, PNG or JPEG files and their sidecars."""

from __future__ import annotations

from functools import lru_cache
from xml.sax.saxutils import escape

import cv2
import numpy as np
import rasterio
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import ColorInterp
from rasterio.io import MemoryFile

from ..grid import Grid
from ..imagery import Scene
from .cutting import Chip

__all__ = ["FORMATS", "encode", "encode_mask"]

FORMATS = {"tif": ".tif", "png": ".png", "jpeg": ".jpg"}
_WORLD_FILES = {".png": ".pgw", ".jpg": ".jgw"}


@lru_cache(maxsize=64)
def _crs(wkt: str | None) -> CRS | None:
    return CRS.from_wkt(wkt) if wkt else None


def _geotiff(grid: Grid, data: np.ndarray, nodata: float | None, chip: Chip | None = None) -> bytes:
    roles = list(chip.source.roles) if chip else ["gray"]
    if chip and chip.source.alpha is not None and not chip.source.has_transparency(data):
        roles[chip.source.alpha] = "undefined"
    # Differencing neighbours lets the fastest deflate level beat the default's size on photos.
    predictor = 1 if not chip or chip.source.palette else 3 if data.dtype.kind == "f" else 2
    options = {
        "compress": "deflate",
        "zlevel": 1,
        "predictor": predictor,
        "blockysize": min(grid.height, 256),
    }
    options["photometric"] = (
        "rgb"
        if roles[:3] == ["red", "green", "blue"]
        else "palette"
        if roles == ["palette"]
        else "minisblack"
    )
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True, GDAL_PAM_ENABLED=False), MemoryFile() as memory:
        with memory.open(
            "GTiff",
            grid.width,
            grid.height,
            len(data),
            _crs(grid.crs),
            grid.transform,
            data.dtype,
            nodata,
            **options,
        ) as raster:
            raster.colorinterp = [ColorInterp[role] for role in roles]
            if chip and chip.source.palette:
                raster.write_colormap(1, dict(enumerate(chip.source.palette)))
            raster.write(data)
            if chip and not chip.valid.all():
                raster.write_mask(chip.valid)
            if chip and chip.source.date:
                raster.update_tags(ACQUISITION_DATE=chip.source.date.isoformat())
        return bytes(memory.read())


def _picture(grid: Grid, image: np.ndarray, suffix: str) -> dict[str, bytes]:
    settings = [cv2.IMWRITE_JPEG_QUALITY, 95] if suffix == ".jpg" else []
    a, b, c, d, e, f = (grid.transform @ Affine.translation(0.5, 0.5))[:6]
    files = {suffix: cv2.imencode(suffix, image, settings)[1].tobytes()}
    files[_WORLD_FILES[suffix]] = "".join(
        f"{float(value)!r}\n" for value in (a, d, b, e, c, f)
    ).encode()
    if grid.crs:
        files[f"{suffix}.aux.xml"] = (
            f"<PAMDataset><SRS>{escape(grid.crs)}</SRS></PAMDataset>".encode()
        )
    return files


def encode(chip: Chip, scene: Scene, suffix: str) -> dict[str, bytes]:
    """Return a chip's files by suffix. PNG and JPEG hold 8-bit RGB, black where masked."""
    if suffix == ".tif":
        return {suffix: _geotiff(chip.grid, chip.data, chip.source.nodata, chip)}
    image = cv2.cvtColor(scene.to_rgb(chip.source, chip.data), cv2.COLOR_RGB2BGR)
    if not chip.valid.all():
        image[~chip.valid] = 0
        image = np.dstack([image, chip.valid * np.uint8(255)]) if suffix == ".png" else image
    return _picture(chip.grid, image, suffix)


def encode_mask(grid: Grid, mask: np.ndarray, suffix: str) -> dict[str, bytes]:
    """Return a label mask's files by suffix: GeoTIFF, or else PNG, which loses nothing."""
    return (
        {suffix: _geotiff(grid, mask[None], 255)}
        if suffix == ".tif"
        else _picture(grid, mask, ".png")
    )
