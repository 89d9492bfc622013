"""A table of wind through time."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import LayerError
from .coordinates import numbers
from .tables import read_columns
from .vectors import reading

__all__ = ["read_wind"]

_HEADINGS = {
    "speed": r"speed|^ws$|velocity|mph|km/?h|knots|m/s",
    "from": r"from|dir|^wd$|bearing",
    "time": r"^(h|t)$|time|date|hour|minute",
}
_METRES_A_SECOND = {
    r"mph|mi/h|miles": 0.44704,
    r"km/?h|kph|kilomet": 1 / 3.6,
    r"knot|\b(kts?|kn)\b": 0.514444,
}
_HOURS = {r"\bmin(ute)?s?\b": 1 / 60, r"\b(s|sec(ond)?s?)\b": 1 / 3600}
_COMPASS = "N NNE NE ENE E ESE SE SSE S SSW SW WSW W WNW NW NNW".split()  # noqa: SIM905
_DATE_OR_CLOCK = re.compile(r"\d[-/:.]\d+[-/:.]\d|:")


def _says(heading: str, pattern: str) -> bool:
    return re.search(pattern, heading.lower().replace("_", " ")) is not None


def _unit(heading: str, factors: dict[str, float]) -> float:
    """Return the factor of the unit that a heading names, or else 1."""
    return next((factor for pattern, factor in factors.items() if _says(heading, pattern)), 1)


def _roles(headings: list[str]) -> dict[str, str]:
    """Return the heading for each of time, speed and direction, or nothing if one is missing."""
    left = [heading.strip() for heading in headings if not _says(heading, "gust")]
    roles = {}
    for role, pattern in _HEADINGS.items():
        found = [heading for heading in left if _says(heading, pattern)]
        if len(found) != 1:
            return {}
        roles[role] = found[0]
        left.remove(found[0])
    return roles


def _hours(path: Path, heading: str, cells: list[str], lines: list[int]) -> np.ndarray:
    if not _DATE_OR_CLOCK.search(cells[0]):
        return numbers(path, heading, cells, lines, True) * _unit(heading, _HOURS)
    times = pd.to_datetime(
        pd.Series(cells).str.strip(), format="ISO8601", errors="coerce", utc=True
    )
    for index in np.flatnonzero(times.isna()):
        raise LayerError(
            f"{path} line {lines[index]}: {cells[index]!r} is not a clear time; "
            "write hours from the start, or a date and time such as 2025-01-07 18:00."
        )
    return np.asarray((times - times[0]) / pd.Timedelta(hours=1))


def _directions(path: Path, heading: str, cells: list[str], lines: list[int]) -> np.ndarray:
    if _says(heading, r"\b(to|towards?)\b"):
        raise LayerError(
            f"{path} gives the direction that the wind blows to, under {heading!r}; "
            "give the direction that it blows from."
        )
    points = {point: str(22.5 * index) for index, point in enumerate(_COMPASS)} | {"CALM": ""}
    degrees = [points.get(cell.strip().upper(), cell) for cell in cells]
    return numbers(path, heading, degrees, lines, True)


def read_wind(path: Path, encoding: str | None) -> np.ndarray:
    """Return (3, n) hours from the start, speeds in m/s, and degrees that the wind blows from."""
    with reading(path, encoding):
        columns, lines = read_columns(
            path, None, encoding, _roles, "wind columns; head one each hour, speed and from"
        )
    if not lines:
        raise LayerError(f"{path} has no rows; give the wind at hour 0 at least.")
    names = _roles(list(columns))
    hours = _hours(path, names["time"], columns[names["time"]], lines)
    speeds = numbers(path, names["speed"], columns[names["speed"]], lines, True)
    speeds *= _unit(names["speed"], _METRES_A_SECOND)
    directions = _directions(path, names["from"], columns[names["from"]], lines)
    directions[(speeds == 0) & np.isnan(directions)] = 0  # Calm air needs no direction.

    sound = (hours >= 0) & (speeds >= 0) & (speeds <= 75) & (directions >= 0) & (directions <= 360)
    for index in np.flatnonzero(~sound):
        raise LayerError(
            f"{path} line {lines[index]} needs an hour from 0, a speed from 0 to 75 m/s and a "
            "direction from 0 to 360; correct it."
        )
    if hours[0] > 0 or (np.diff(hours) <= 0).any():
        raise LayerError(
            f"The times in {path} must start at hour 0 and rise; sort them, and give each once."
        )
    return np.array([hours, speeds, directions])
