"""Chips as the bytes of GeoTIFF, PNG or JPEG files and their sidecars."""

from __future__ import annotations

from xml.sax.saxutils import escape

import cv2
import numpy as np
from affine import Affine

from ..grid import Grid
from ..imagery import Scene
from .cutting import Chip
from .geotiff import Bands, geotiff

__all__ = ["FORMATS", "encode", "encode_mask"]

FORMATS = {"tif": ".tif", "png": ".png", "jpeg": ".jpg"}
_WORLD_FILES = {".png": ".pgw", ".jpg": ".jgw"}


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
        source, roles = chip.source, list(chip.source.roles)
        if source.alpha is not None and not source.has_transparency(chip.data):
            roles[source.alpha] = "undefined"
        bands = Bands(tuple(roles), source.dtype, source.nodata, source.palette, source.date)
        return {suffix: geotiff(chip.grid, chip.data, bands, chip.valid)}
    image = cv2.cvtColor(scene.to_rgb(chip.source, chip.data), cv2.COLOR_RGB2BGR)
    if not chip.valid.all():
        image[~chip.valid] = 0
        if suffix == ".png":
            image = np.dstack([image, np.where(chip.valid, 255, 0).astype(np.uint8)])
    return _picture(chip.grid, image, suffix)


def encode_mask(grid: Grid, mask: np.ndarray, suffix: str) -> dict[str, bytes]:
    """Return a label mask's files by suffix: GeoTIFF, or else PNG, which loses nothing."""
    if suffix == ".tif":
        return {suffix: geotiff(grid, mask[None], Bands(("gray",), "uint8", 255))}
    return _picture(grid, mask, ".png")
