"""Grad-CAM results: a contact sheet, and heat maps that a GIS lays over the imagery."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import rasterio
from PIL import Image, ImageDraw, ImageFont

from ..grid import Grid

__all__ = ["contact_sheet", "write_heat"]

_SIDE, _TEXT, _GAP = 160, 38, 12


def write_heat(path: Path, grid: Grid, heat: np.ndarray) -> None:
    with rasterio.open(
        path,
        "w",
        "GTiff",
        grid.width,
        grid.height,
        1,
        grid.crs,
        grid.transform,
        "float32",
        compress="deflate",
    ) as raster:
        raster.write(heat.astype(np.float32), 1)
        raster.set_band_description(1, "Grad-CAM")


def contact_sheet(panels: Sequence[tuple[str, np.ndarray, np.ndarray]]) -> Image.Image:
    """Lay out each caption, outlined chip and heat, the earlier date on the left."""
    dates = max(len(heat) for *_, heat in panels)
    columns, width, height = (
        min(4 // dates, len(panels)),
        2 * dates * _SIDE + _GAP,
        _SIDE + _TEXT + _GAP,
    )
    sheet = Image.new(
        "RGB", (columns * width + _GAP, math.ceil(len(panels) / columns) * height), "white"
    )
    pen = ImageDraw.Draw(sheet)
    for number, (caption, chip, heat) in enumerate(panels):
        left, top = number % columns * width + _GAP, number // columns * height + 4
        pen.text((left, top), caption, "black", ImageFont.load_default(15))
        building = cv2.resize(chip[..., 3].copy(), (_SIDE, _SIDE)) > 127
        rings, _ = cv2.findContours(building.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        views = [("After", chip[..., :3], heat[0])]
        views = [("Before", chip[..., 4:], heat[1]), *views] if len(heat) > 1 else views
        for position, (date, image, values) in enumerate(views):
            image, values = (
                cv2.resize(np.ascontiguousarray(a), (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC)
                for a in (image, values)
            )
            values = values.clip(0, 1)[..., None]
            colours = cv2.applyColorMap((values * 255).astype(np.uint8), cv2.COLORMAP_INFERNO)[
                ..., ::-1
            ]
            glow = (image * (0.7 - 0.45 * values) + colours * (0.3 + 0.45 * values)).astype(
                np.uint8
            )
            cv2.drawContours(image, rings, -1, (255, 255, 255))
            x = left + position * 2 * _SIDE
            pen.text(
                (x, top + 19), f"{date}, and its Grad-CAM", "#555b62", ImageFont.load_default(12)
            )
            sheet.paste(Image.fromarray(np.hstack([image, glow])), (x, top + _TEXT))
    return sheet
