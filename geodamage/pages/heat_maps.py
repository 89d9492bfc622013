"""Grad-CAM results: a contact sheet, and heat maps that a GIS lays over the imagery."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import rasterio
import shapely
from PIL import Image, ImageDraw, ImageFont

from ..grid import Grid
from ..imagery import Scene

__all__ = ["Panel", "contact_sheet", "image_name", "write_heat"]

_SIDE = 160
_LINE = 18
_GAP = 12
_COLUMNS_OF_PAIRS = 4
_GREY = "#555b62"
_KEY = "Each picture is followed by its heat map, in which yellow is the strongest evidence."


@dataclass(frozen=True)
class Panel:
    """One building on the sheet."""

    caption: list[str]
    chip: np.ndarray
    heat: np.ndarray
    scenes: list[str]
    """The name of the later image, then that of the earlier one if the model saw both."""


def image_name(scene: Scene, chip: Grid) -> str:
    """Return the name and date of the file that is on top in the middle of a chip."""
    middle = shapely.Point(chip.width / 2, chip.height / 2)
    source = scene.sources[int(np.nanargmin(shapely.distance(scene.on(chip).outlines, middle)))]
    name = Path(source.name).name
    return f"{name}, {source.date:%Y-%m-%d}" if source.date else name


def write_heat(path: Path, grid: Grid, heat: np.ndarray) -> None:
    """Write one heat map as a GeoTIFF."""
    with rasterio.open(
        path,
        "w",
        driver="GTiff",
        width=grid.width,
        height=grid.height,
        count=1,
        crs=grid.crs,
        transform=grid.transform,
        dtype="float32",
        compress="deflate",
    ) as raster:
        raster.write(heat.astype(np.float32), 1)
        raster.set_band_description(1, "Grad-CAM")


def contact_sheet(panels: Sequence[Panel], notes: Sequence[str]) -> Image.Image:
    """Lay out the notes, then each caption, outlined chip and heat map."""
    dates = max(len(panel.heat) for panel in panels)
    columns = min(_COLUMNS_OF_PAIRS // dates, len(panels))
    width = 2 * dates * _SIDE + _GAP
    height = (max(len(panel.caption) for panel in panels) + 1) * _LINE + _SIDE + _GAP
    heading = [
        line for note in (*notes, _KEY) for line in textwrap.wrap(note, columns * width // 7)
    ]
    start = len(heading) * _LINE + 2 * _GAP
    rows = math.ceil(len(panels) / columns)
    sheet = Image.new("RGB", (columns * width + _GAP, start + rows * height), "white")
    for number, line in enumerate(heading):
        _write(sheet, _GAP, _GAP + number * _LINE, line, sheet.width, 13)
    for number, panel in enumerate(panels):
        row, column = divmod(number, columns)
        _draw_panel(sheet, _GAP + column * width, start + row * height, panel)
    return sheet


def _write(
    sheet: Image.Image, left: int, top: int, text: str, room: int, size: int, colour: str = "black"
) -> None:
    """Write a line, in smaller letters if it would not fit in the room."""
    length = ImageFont.load_default(size).getlength(text)
    font = ImageFont.load_default(size * min(1, (room - 8) / length))
    ImageDraw.Draw(sheet).text((left, top), text, colour, font)


def _draw_panel(sheet: Image.Image, left: int, top: int, panel: Panel) -> None:
    views = [(f"After: {panel.scenes[0]}", panel.chip[..., :3], panel.heat[0])]
    if len(panel.heat) > 1:
        views.insert(0, (f"Before: {panel.scenes[1]}", panel.chip[..., 4:], panel.heat[1]))
    for line in panel.caption:
        _write(sheet, left, top, line, 2 * len(views) * _SIDE, 14)
        top += _LINE
    building = _enlarged(panel.chip[..., 3]) > 127
    rings, _ = cv2.findContours(building.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    for label, pixels, heat in views:
        image = _enlarged(pixels)
        glow = _glowing(image, _enlarged(heat))
        cv2.drawContours(image, rings, -1, (255, 255, 255))
        _write(sheet, left, top, label, 2 * _SIDE, 12, _GREY)
        sheet.paste(Image.fromarray(np.hstack([image, glow])), (left, top + _LINE))
        left += 2 * _SIDE


def _enlarged(image: np.ndarray) -> np.ndarray:
    return cv2.resize(np.ascontiguousarray(image), (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC)


def _glowing(image: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Lay the heat over an image, more thickly where it is stronger."""
    heat = heat.clip(0, 1)[..., None]
    colours = cv2.applyColorMap((heat * 255).astype(np.uint8), cv2.COLORMAP_INFERNO)
    opacity = 0.3 + 0.45 * heat
    blend = image * (1 - opacity) + cv2.cvtColor(colours, cv2.COLOR_BGR2RGB) * opacity
    return np.asarray(blend, np.uint8)
