"""The columns of `buildings.gpkg`: which are ours, and how tables join without changing values."""

from __future__ import annotations

from collections.abc import Sequence

import geopandas as gpd
import numpy as np
import pandas as pd

from ..palette import CHANCE_COLUMNS, GRADES
from .record import RunRecord

__all__ = [
    "ADDED",
    "PARCEL_COLUMNS",
    "SINCE_FORMAT_2",
    "differs",
    "graded_columns",
    "nullable",
    "our_columns",
    "stacked",
    "with_grades",
    "without_results",
]

ADDED = "added"
"""The status of a building that a person added."""
PARCEL_COLUMNS = ("parcel_row", "parcel_role")
_ALWAYS = (
    "building_id",
    "status",
    "damage",
    "confidence",
    *CHANCE_COLUMNS,
    "area_m2",
    "coverage",
    "basis",
    "source",
    "final_damage",
)
SINCE_FORMAT_2 = ("needs_review", "image_date")


def our_columns(record: RunRecord) -> list[str]:
    """Return the names of the columns that geodamage fills in an assessment."""
    names = [*_ALWAYS, *SINCE_FORMAT_2]
    if record.is_aligned:
        names.append("shift_m")
    for task in record.column_tasks:
        if task != "damage":
            names += [task, f"{task}_confidence"]
    if record.tells_flooded:
        names.append("flooded")
    if record.inputs.parcels:
        names += PARCEL_COLUMNS
    return names


def graded_columns(record: RunRecord) -> list[str]:
    """Return the columns whose values come from one look at a building."""
    lasting = ("building_id", "area_m2", *PARCEL_COLUMNS)
    return [name for name in our_columns(record) if name not in lasting]


def without_results(layer: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return a layer without the columns of an earlier assessment, if it came from one."""
    if not set(_ALWAYS) <= set(layer.columns):
        return layer
    ours = [*_ALWAYS, *SINCE_FORMAT_2, *PARCEL_COLUMNS, "shift_m"]
    for task in layer.columns:
        if f"{task}_confidence" in layer.columns:
            ours += [task, f"{task}_confidence"]
    if "flood" in ours:
        ours.append("flooded")
    return layer.drop(columns=ours, errors="ignore")


def with_grades(table: pd.DataFrame, probabilities: np.ndarray) -> pd.DataFrame:
    """Return a table with the grades that (n, 4) probabilities give. NaN gives no grade."""
    chances = np.asarray(probabilities, float).round(6)
    grades = pd.Series(np.array(GRADES)[np.nan_to_num(probabilities).argmax(axis=1)], table.index)
    return table.assign(
        damage=grades.astype("string").mask(np.isnan(chances).any(axis=1)),
        confidence=chances.max(axis=1),
        **dict(zip(CHANCE_COLUMNS, chances.T, strict=True)),
    )


def nullable(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a table whose whole numbers and booleans stay so when they gain empty values."""
    types = {"i": "Int64", "u": "UInt64", "b": "boolean"}
    return frame.astype(
        {name: types[dtype.kind] for name, dtype in frame.dtypes.items() if dtype.kind in types}
    )


def stacked(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return tables one after another, with the columns of them all."""
    filled = [frame for frame in frames[1:] if len(frame)]
    if not filled:
        return frames[0].reset_index(drop=True)
    joined = pd.concat(map(nullable, [frames[0], *filled]), ignore_index=True)
    plain = [name for name, dtype in frames[0].dtypes.items() if dtype.kind in "iub"]
    return joined.astype(
        {name: frames[0][name].dtype for name in plain if not joined[name].hasnans}
    )


def differs(first: pd.Series, second: pd.Series) -> np.ndarray:
    """Tell, row by row, whether two columns differ. Two empty values are the same."""
    first, second = first.reset_index(drop=True), second.reset_index(drop=True)
    result = np.array(first.isna() != second.isna())
    both = np.asarray(first.notna() & second.notna())
    result[both] = first[both].to_numpy(object) != second[both].to_numpy(object)
    return result
