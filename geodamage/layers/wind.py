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
    "time": r"^(hours?|h|t)$|time|date|hour",
    "speed": r"speed|^ws$|velocity",
    "from": r"from|dir|^wd$|bearing",
}
_UNITS = {
    r"mph|mi/h": 0.44704,
    r"km/?h|kph": 1 / 3.6,
    r"knot|(?<![a-z])(kts?|kn)(?![a-z])": 0.514444,
}
_COMPASS = "N NNE NE ENE E ESE SE SSE S SSW SW WSW W WNW NW NNW".split()  # noqa: SIM905


def _roles(headings: list[str]) -> dict[str, str]:
    """Return the heading for each of time, speed and direction, or nothing if one is missing."""
    roles: dict[str, str] = {}
    for role in ("speed", "from", "time"):
        left = [
            h.strip()
            for h in headings
            if h.strip() not in roles.values() and "gust" not in h.lower()
        ]
        found = [heading for heading in left if re.search(_HEADINGS[role], heading.lower())]
        if len(found) != 1:
            return {}
        roles[role] = found[0]
    return roles


def _hours(path: Path, name: str, cells: list[str], lines: list[int]) -> np.ndarray:
    if not re.search(r"\d[-/:.]\d+[-/:.]\d|:", cells[0]):
        return numbers(path, name, cells, lines, True)
    times = pd.to_datetime(
        pd.Series(cells).str.strip(), format="ISO8601", errors="coerce", utc=True
    )
    for index in np.flatnonzero(times.isna()):
        raise LayerError(
            f"{path} line {lines[index]}: {cells[index]!r} is not a clear time; "
            "write hours from the start, or 2025-01-07 18:00."
        )
    return np.asarray((times - times[0]) / pd.Timedelta(hours=1))


def read_wind(path: Path, encoding: str | None) -> np.ndarray:
    """Return (3, n) hours from the start, speeds in m/s, and degrees that the wind blows from."""
    with reading(path, encoding):
        columns, lines = read_columns(
            path, None, encoding, _roles, "wind columns; head one each hour, speed and from"
        )
    if not lines:
        raise LayerError(f"{path} has no rows; give the wind at hour 0 at least.")
    names = _roles(list(columns))
    points = {point: str(22.5 * index) for index, point in enumerate(_COMPASS)}
    directions = [points.get(cell.strip().upper(), cell) for cell in columns[names["from"]]]
    unit = next(
        (
            factor
            for pattern, factor in _UNITS.items()
            if re.search(pattern, names["speed"].lower())
        ),
        1,
    )
    table = np.array(
        [
            _hours(path, names["time"], columns[names["time"]], lines),
            numbers(path, names["speed"], columns[names["speed"]], lines, True) * unit,
            numbers(path, names["from"], directions, lines, True),
        ]
    )
    sound = (
        (table[0] >= 0) & (table[1] >= 0) & (table[1] <= 75) & (table[2] >= 0) & (table[2] <= 360)
    )
    for index in np.flatnonzero(~sound):
        raise LayerError(
            f"{path} line {lines[index]} needs an hour from 0, a speed from 0 to 75 m/s and a "
            "direction from 0 to 360; correct it."
        )
    if table[0, 0] > 0 or (np.diff(table[0]) <= 0).any():
        raise LayerError(
            f"The times in {path} must start at hour 0 and rise; sort them, and give each once."
        )
    return table
