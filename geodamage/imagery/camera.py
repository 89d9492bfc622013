"""What a drone photo's tags say of it: its scale, its tilt, its position and which way is up."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

__all__ = ["Camera", "read_camera"]

_FULL_FRAME_DIAGONAL_MM = 43.27
_OBLIQUE_DEGREES = 15
_STEEPEST_DEGREES = 70


@dataclass(frozen=True)
class Camera:
    gsd: float | None = None
    """The size in metres of a pixel at the centre of the photo."""
    oblique: bool = False
    """Whether the camera was tilted so far that no one scale holds for the whole photo."""
    orientation: int = 1
    """The EXIF code for how the stored pixels must be turned to be upright."""
    position: tuple[float, float] | None = None
    """Longitude and latitude."""


def _numbers(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"[-+]?\d+\.?\d*", text)]


def _exif(tags: dict[str, str], name: str) -> float:
    return next(iter(_numbers(tags.get(f"EXIF_{name}", ""))), 0.0)


def _xmp(xmp: str, names: str) -> float | None:
    """Return a number from XMP, which may be an attribute or an element, and may be a fraction."""
    found = re.search(rf"(?:{names})[\s=\"'>]+([-+]?\d+\.?\d*)(?:/([1-9]\d*))?", xmp)
    return float(found[1]) / float(found[2] or 1) if found else None


def _tilt(xmp: str) -> float:
    """Return the angle in degrees between the camera's axis and straight down."""
    # DJI, Parrot and Skydio count from the horizon. Pix4D's tag counts from straight down.
    from_horizon = _xmp(xmp, r"GimbalPitchDegree|CameraPitchDegree|OrientationNED[\s\S]*?:Pitch")
    if from_horizon is not None:
        return abs(90 + from_horizon)
    return abs(_xmp(xmp, "Camera:Pitch") or 0)


def _position(tags: dict[str, str]) -> tuple[float, float] | None:
    position = []
    for axis, negative in (("Longitude", "W"), ("Latitude", "S")):
        parts = _numbers(tags.get(f"EXIF_GPS{axis}", ""))
        degrees = sum(part / 60**place for place, part in enumerate(parts))
        position.append(-degrees if tags.get(f"EXIF_GPS{axis}Ref") == negative else degrees)
    return (position[0], position[1]) if any(position) else None


def read_camera(raster: Any) -> Camera:
    """Work out a photo's scale from its height above take-off, its lens, its zoom and its tilt."""
    tags, xmp = raster.tags(), " ".join(raster.tags(ns="xml:XMP").values())
    height = _xmp(xmp, "RelativeAltitude|AboveGroundAltitude") or 0
    focal = _exif(tags, "FocalLengthIn35mmFilm") * max(_exif(tags, "DigitalZoomRatio"), 1)
    tilt, gsd = _tilt(xmp), None
    if height > 0 and focal > 0:
        # The diagonal is the same however the photo is turned.
        diagonal = height * _FULL_FRAME_DIAGONAL_MM / focal
        # A tilt puts the centre further away, and spreads a pixel along the line of sight.
        growth = math.cos(math.radians(min(tilt, _STEEPEST_DEGREES))) ** -1.5
        gsd = growth * diagonal / math.hypot(raster.width, raster.height)
    orientation = int(_exif(tags, "Orientation"))
    return Camera(
        gsd, tilt > _OBLIQUE_DEGREES, orientation if 1 <= orientation <= 8 else 1, _position(tags)
    )
