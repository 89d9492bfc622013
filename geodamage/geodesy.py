"""Coordinates between reference systems, and true metres within any of them.

A CRS travels as its WKT string, which is hashable, picklable and cheap to compare.
"""

from __future__ import annotations

import math
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely

from .errors import OptionError

__all__ = [
    "WGS84",
    "area_m2",
    "crs_name",
    "ground_axes",
    "parse_crs",
    "period",
    "reproject",
    "same_crs",
    "to_metres",
]

WGS84 = pyproj.CRS.from_epsg(4326).to_wkt()
_RADIUS = 6378137.0
_ECCENTRICITY2 = 6.69437999014e-3


def parse_crs(value: Any, flag: str) -> str | None:
    """Return the WKT of an EPSG code, WKT, CRS object, or .prj or .wkt file."""
    if value is None:
        return None
    try:
        is_file = isinstance(value, str | Path) and os.path.isfile(value)
        return pyproj.CRS(Path(value).read_text("utf-8-sig") if is_file else value).to_wkt()
    except (pyproj.exceptions.CRSError, UnicodeError):
        raise OptionError(
            f"{flag} {str(value)[:60]!r} is not a known CRS; give a code such as EPSG:4326, "
            "or a .prj file."
        ) from None


@lru_cache(maxsize=256)
def _crs(wkt: str) -> pyproj.CRS:
    return pyproj.CRS(wkt)


@lru_cache(maxsize=256)
def crs_name(wkt: str | None) -> str | None:
    """Return the authority code of a CRS, or its name if it has none."""
    if wkt is None:
        return None
    code = _crs(wkt).to_authority()
    return ":".join(code) if code else _crs(wkt).name


@lru_cache(maxsize=1024)
def same_crs(a: str | None, b: str | None) -> bool:
    """Tell whether coordinates pass unchanged from one CRS to the other."""
    return a is None or b is None or a == b or _crs(a).equals(_crs(b), ignore_axis_order=True)


@lru_cache(maxsize=256)
def _transformer(source: str, target: str) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(_crs(source), _crs(target), always_xy=True)


def reproject(xy: np.ndarray, source: str | None, target: str | None) -> np.ndarray:
    """Transform an (n, 2) array of coordinates. Those with no image become infinite."""
    if same_crs(source, target):
        return xy
    return np.column_stack(_transformer(source, target).transform(xy[:, 0], xy[:, 1]))


@lru_cache(maxsize=256)
def period(wkt: str | None) -> float | None:
    """Return the width of the world in x, for a CRS that wraps at the antimeridian."""
    if wkt is not None and _crs(wkt).is_geographic:
        return 360.0
    return 2 * math.pi * _RADIUS if crs_name(wkt) == "EPSG:3857" else None


def ground_axes(crs: str, xy: np.ndarray) -> np.ndarray:
    """Return (n, 2, 2) matrices from steps in x and y to metres east and north, at each point."""
    step = 1e-5 if _crs(crs).is_geographic else 1.0
    stepped = np.concatenate([xy + offset for offset in ((0, 0), (step, 0), (0, step))])
    here, along_x, along_y = reproject(stepped, crs, WGS84).reshape(3, -1, 2)
    with np.errstate(invalid="ignore"):
        degrees = (np.stack([along_x - here, along_y - here], axis=2) + 180) % 360 - 180
        latitude = np.radians(here[:, 1])
        w = 1 - _ECCENTRICITY2 * np.sin(latitude) ** 2
        radii = np.column_stack([np.cos(latitude) / w**0.5, (1 - _ECCENTRICITY2) / w**1.5])
    return np.radians(degrees) * radii[:, :, None] * _RADIUS / step


def area_m2(geometries: np.ndarray, crs: str | None, unit: float | None = None) -> np.ndarray:
    """Return the ground area of building-sized polygons, and NaN for anything else.

    Without a CRS, `unit` is the length of one coordinate unit in metres.
    """
    area = shapely.area(geometries)
    polygons = area > 0
    area[~polygons] = np.nan
    if crs is None:
        return area * (unit or np.nan) ** 2
    corners = shapely.bounds(geometries[polygons])
    axes = ground_axes(crs, (corners[:, :2] + corners[:, 2:]) / 2)
    area[polygons] *= np.abs(axes[:, 0, 0] * axes[:, 1, 1] - axes[:, 0, 1] * axes[:, 1, 0])
    return area


def to_metres(
    groups: list[np.ndarray], crs: str | None, unit: float | None = None
) -> list[np.ndarray]:
    """Return groups of geometries on one plane in metres, true around the first geometry."""
    xy = shapely.get_coordinates(groups[0])[:1]
    if crs is None or not len(xy):
        return [shapely.transform(group, lambda points: points * (unit or 1.0)) for group in groups]
    longitude, latitude = reproject(xy, crs, WGS84)[0].round(1)
    local = pyproj.CRS(proj="aeqd", lon_0=longitude, lat_0=latitude, datum="WGS84").to_wkt()
    return [
        shapely.transform(group, lambda points: reproject(points, crs, local)) for group in groups
    ]
