"""What a file's name and tags say of it: its date, and a photo's scale and position."""

from __future__ import annotations

import datetime as dt
import math
import re
from pathlib import PurePath
from typing import Any

__all__ = ["camera_gsd", "camera_position", "capture_date"]

_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_:/]?)([01]\d)\2([0-3]\d)(?!\d{1,5}(?!\d)|\d{7})")
_CAPTURE_TAG = re.compile(r"acqui.*(date|time)|capture.*(date|time)|datetimeoriginal|^date(time)?$")
_FULL_FRAME_DIAGONAL_MM = 43.27


def _date_in(text: str) -> dt.date | None:
    for year, _, month, day in _DATE.findall(text):
        try:
            date = dt.date(int(year), int(month), int(day))
        except ValueError:
            continue
        # Tile numbers and coordinates can look like dates, but seldom like recent ones.
        if dt.date(1990, 1, 1) <= date <= dt.date.today() + dt.timedelta(days=1):
            return date
    return None


def capture_date(path: str, tags: dict[str, str]) -> dt.date | None:
    """Return the day of capture, from an acquisition tag, the file name or the TIFF date tag.

    The TIFF tag comes last because software often sets it to the day of export.
    """
    texts = [value for key, value in tags.items() if _CAPTURE_TAG.search(key.lower())]
    texts += [PurePath(path).name, tags.get("TIFFTAG_DATETIME", "")]
    return next(filter(None, map(_date_in, texts)), None)


def _numbers(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"[-+]?\d+\.?\d*", text)]


def camera_gsd(raster: Any) -> float | None:
    """Return a downward drone photo's pixel size, from its height above take-off and its lens."""
    xmp = " ".join(raster.tags(ns="xml:XMP").values())
    height = re.search(r"(?:RelativeAltitude|AboveGroundAltitude)\W+?([-+]?\d+\.?\d*)", xmp)
    focal = _numbers(raster.tags().get("EXIF_FocalLengthIn35mmFilm", ""))
    if not height or not focal or focal[0] <= 0 or float(height[1]) <= 0:
        return None
    diagonal = float(height[1]) * _FULL_FRAME_DIAGONAL_MM / focal[0]
    return diagonal / math.hypot(raster.width, raster.height)


def camera_position(tags: dict[str, str]) -> tuple[float, float] | None:
    """Return a photo's longitude and latitude from its EXIF tags."""
    position = []
    for axis, negative in (("Longitude", "W"), ("Latitude", "S")):
        parts = _numbers(tags.get(f"EXIF_GPS{axis}", ""))
        sign = -1 if tags.get(f"EXIF_GPS{axis}Ref") == negative else 1
        position.append(sign * sum(part / 60**i for i, part in enumerate(parts)))
    return (position[0], position[1]) if any(position) else None
