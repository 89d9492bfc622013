"""The coordinate columns of a table, in their usual spellings and number formats."""

from __future__ import annotations

import math
import re
import unicodedata
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyproj
import shapely

from ..errors import LayerError
from ..geodesy import WGS84

__all__ = ["geometry_columns", "numbers", "parse_geometry"]

_AROUND = "gps|point|centroid|cent(er|re)|coords?|coordinate|decimal|dec|dd|deg|degrees|wgs|84|m|ft"
_NAMES = {
    "wkt": "wkt|geometry|geom|thegeom|wktgeom|geomwkt|geometrywkt|shape",
    "lon": "longitude|lon|long|lng|longitud|lonx|xlon|xlong|longitudex",
    "lat": "latitude|lat|latitud|laty|ylat|latitudey",
    "x": "x|easting|east|utmx|utme",
    "y": "y|northing|north|utmy|utmn",
}
_PATTERNS = {
    role: re.compile(f"({_AROUND})*({names})({_AROUND})*") for role, names in _NAMES.items()
}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "<null>", "none", "-", "--", "?", "unknown"}
_ANGLE = re.compile(
    r"([NSEW]?)([-+]?)([\d.]+)(?:[°o:d](?:([\d.]+)['′’:m]?(?:([\d.]+)(?:[\"”s]|''|′′)?)?)?)?([NSEW]?)"
)


def geometry_columns(headings: list[str]) -> dict[str, list[str]]:
    """Return the headings by role, or nothing if together they cannot place a row."""
    roles: dict[str, list[str]] = {}
    for heading in headings:
        plain = re.sub(r"[\W_]", "", heading.lower())
        for role, pattern in _PATTERNS.items():
            if pattern.fullmatch(plain):
                roles.setdefault(role, []).append(heading.strip())
    return (
        roles if "wkt" in roles or {"lon", "lat"} <= set(roles) or {"x", "y"} <= set(roles) else {}
    )


def parse_geometry(
    path: Path, columns: dict[str, list[str]], lines: list[int], crs: str | None
) -> tuple[np.ndarray, str | None, dict[str, np.ndarray | None]]:
    """Return the geometries, their CRS if known, and the columns used: numbers, or None for WKT."""
    roles = geometry_columns(list(columns))
    pairs = [pair for pair in (("lon", "lat"), ("x", "y")) if set(pair) <= set(roles)]
    for name in roles.get("wkt", []):
        cells = [None if cell.strip().lower() in _MISSING else cell for cell in columns[name]]
        geometries = shapely.from_wkt(np.array(cells, object), on_invalid="fix")
        if pairs and shapely.is_missing(geometries).all():
            continue  # Such as the word Point in ArcGIS's Shape column.
        for line, cell, geometry in zip(lines, cells, geometries, strict=True):
            if cell and geometry is None:
                raise LayerError(
                    f"{path} line {line}: {cell[:40]!r} under {name} is not WKT; "
                    "correct or empty it."
                )
        return geometries, crs, {name: None}
    projected = crs is not None and not pyproj.CRS(crs).is_geographic
    pair = pairs[-1] if projected else pairs[0]
    axes = []
    for role in pair:
        first, *others = roles[role]
        for other in others:
            if columns[other] != columns[first]:
                raise LayerError(
                    f"{path} has both {first} and {other}; rename the one that is not the position."
                )
        axes.append(
            numbers(path, first, columns[first], lines, role in ("lon", "lat") or not projected)
        )
    xy = np.column_stack(axes)
    points = shapely.points(xy)
    points[~np.isfinite(xy).all(axis=1)] = None
    return (
        points,
        crs or (WGS84 if pair[0] == "lon" else None),
        {roles[role][0]: axis for role, axis in zip(pair, axes, strict=True)},
    )


def numbers(path: Path, name: str, cells: list[str], lines: list[int], degrees: bool) -> np.ndarray:
    """Read a column of numbers, NaN where empty. In `degrees`, a comma is never thousands."""
    with suppress(ValueError):
        return np.array(cells, float)  # Plain numbers, which most columns are, read far faster.
    texts = [re.sub(r"\s|^'", "", unicodedata.normalize("NFKC", cell)) for cell in cells]
    texts = ["" if text.lower() in _MISSING else re.sub("^[−–—]", "-", text) for text in texts]
    # 524,400 may be thousands or decimals; any other use of a comma in the column settles it.
    commas = [(line, text) for line, text in zip(lines, texts, strict=True) if "," in text]
    thousands = any(text.count(",") > 1 or text.rfind(".") > text.rfind(",") for _, text in commas)
    if (
        commas
        and not (degrees or thousands)
        and all(re.fullmatch(r"-?\d{1,3},\d{3}", t) for _, t in commas)
    ):
        raise LayerError(
            f"{path} line {commas[0][0]}: {commas[0][1]!r} under {name} could be thousands or "
            "decimals; save the column without thousands separators, with a decimal point."
        )
    values = np.full(len(texts), np.nan)
    for index, text in enumerate(texts):
        if "," in text:
            text = text.replace(",", "") if thousands else text.replace(".", "").replace(",", ".")
        try:
            values[index] = _number(text) if text else math.nan
        except ValueError:
            raise LayerError(
                f"{path} line {lines[index]}: {cells[index][:40]!r} under {name} is not a "
                "number; correct or empty it."
            ) from None
    return values


def _number(text: str) -> float:
    angle = _ANGLE.fullmatch(text)
    if not angle:
        return float(text)
    before, sign, degrees, minutes, seconds, after = angle.groups()
    value = float(degrees) + float(minutes or 0) / 60 + float(seconds or 0) / 3600
    return -value if sign == "-" or before + after in ("S", "W") else value
