"""A layer's columns: finding them, filtering by them, and keeping them beside ours."""

from __future__ import annotations

import json
import re
import sqlite3
from collections.abc import Iterable
from contextlib import closing

import geopandas as gpd
import numpy as np
import pandas as pd

from ..errors import LayerError

__all__ = ["as_text", "column_named", "matching_rows", "without_collisions"]

_GEOPACKAGE_COLUMNS = ("fid", "geom", "geometry")


def column_named(frame: pd.DataFrame, name: str, flag: str) -> str:
    """Return the column with a name, or the only one that differs from it in case or marks."""

    def plain(text: object) -> str:
        return re.sub(r"[\W_]", "", str(text)).lower()

    if name in frame.columns:
        return name
    matches = [column for column in frame.columns if plain(column) == plain(name)]
    if len(matches) != 1:
        columns = ", ".join(str(column) for column in frame.columns if column != "geometry")
        raise LayerError(f"{flag} {name!r} is not a column; use one of: {columns}.")
    return str(matches[0])


def as_text(values: pd.Series) -> list[str | None]:
    """Return values as people would write them, with None for empty ones."""
    return [None if pd.isna(value) else _written(value) for value in _storable(values)]


def _written(value: object) -> str | None:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip() or None


def _storable(values: pd.Series) -> pd.Series:
    """Turn what a GeoPackage has no type for, such as lists or a second geometry, into text."""
    if values.dtype.name == "geometry":
        return gpd.GeoSeries(values).to_wkt()
    if values.dtype.kind == "m" or isinstance(values.dtype, pd.CategoricalDtype):
        return values.astype("string")
    if values.dtype != object:
        return values

    def text(value: object) -> str:
        if isinstance(value, dict | list | tuple | np.ndarray):
            return json.dumps(
                value,
                ensure_ascii=False,
                default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v),
            )
        return value.hex() if isinstance(value, bytes) else str(value)

    known = values.convert_dtypes()
    return known if known.dtype != object else values.map(text, na_action="ignore").astype("string")


def without_collisions(frame: gpd.GeoDataFrame, ours: Iterable[str]) -> pd.DataFrame:
    """Return the attributes. One named like a column of ours, in any case, gains `_input`."""
    attributes = [
        (str(name), values) for name, values in frame.items() if name != frame.active_geometry_name
    ]
    taken = {name.lower() for name in (*ours, *_GEOPACKAGE_COLUMNS)}
    theirs = {name.lower() for name, _ in attributes}
    result = {}
    for original, values in attributes:
        name = original
        while name.lower() in taken or (name != original and name.lower() in theirs):
            name += "_input"
        taken.add(name.lower())
        result[name] = _storable(values)
    return pd.DataFrame(result, index=frame.index)


def matching_rows(frame: gpd.GeoDataFrame, where: str) -> np.ndarray:
    """Return which rows satisfy an SQL condition."""
    table = without_collisions(frame, ["_row"])
    # SQLite would take a misspelt "column" for a string, and filter by it without a word.
    for quoted in re.findall(r'"([^"]*)"', re.sub(r"'[^']*'", "", where)):
        if quoted.lower() not in table.columns.str.lower():
            raise LayerError(
                f"--where names \"{quoted}\", which is not a column; put values in 'single quotes'."
            )
    numeric = {
        name: "NUMERIC"
        for name in table.select_dtypes("string")
        if table[name].dropna().str.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?").all()
    }
    with closing(sqlite3.connect(":memory:")) as database:
        table.to_sql("layer", database, index_label="_row", dtype=numeric)
        try:
            rows = [row for (row,) in database.execute(f"SELECT _row FROM layer WHERE ({where})")]
        except sqlite3.Error as error:
            raise LayerError(
                f"--where is not valid SQL ({error}); write it like \"Damage\" = 'Destroyed'."
            ) from None
    if not rows:
        raise LayerError(f"No row satisfies --where {where}; check its values and their case.")
    return np.asarray(frame.index.isin(rows))
