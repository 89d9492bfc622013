"""Writes what people have decided into `buildings.gpkg` and `reviews.gpkg`, in one transaction."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable
from pathlib import Path

import geopandas as gpd
import pandas as pd

from ..formats.geopackage import add_columns, database, insert_rows, update_rows
from .buildings_file import StoredBuildings, note_final
from .columns import ADDED, differs
from .reviews import Reviews

__all__ = ["changed_values", "insert_buildings", "save_judged"]


def changed_values(
    stored: pd.DataFrame, wanted: pd.DataFrame, columns: Iterable[str]
) -> list[pd.Series]:
    """Return, by the stored row numbers, the values in which each of some columns is wrong."""
    wanted = wanted.iloc[: len(stored)].set_axis(stored.index)
    changes = [
        wanted[name][differs(stored[name], wanted[name])] if name in stored else wanted[name]
        for name in wanted.columns.intersection(list(columns))
    ]
    return [values for values in changes if len(values)]


def insert_buildings(connection: sqlite3.Connection, rows: gpd.GeoDataFrame) -> None:
    """Append buildings that a person added to the attached file."""
    values = rows.drop(columns="geometry").dropna(axis=1, how="all").to_dict("records")
    insert_rows(connection, "buildings", values, list(rows.geometry), "attached")


def save_judged(
    path: Path,
    stored: StoredBuildings,
    table: gpd.GeoDataFrame,
    columns: Iterable[str],
    reviews: Reviews,
    history: gpd.GeoDataFrame,
    run: int,
) -> bool:
    """Bring some `columns` of the file up to `table`, and tie each verdict to its building.

    Return whether anything had to be written.
    """
    changes = changed_values(stored.table, table, columns)
    added = table.iloc[len(stored.table) :]
    owned = history[history["building_id"].notna()]
    untied = owned[owned["run"].isna() | differs(owned["saved_for"], owned["place"])]
    if not changes and added.empty and untied.empty and stored.renamed is None:
        return False
    damage = table.set_index("building_id")["damage"]
    untied = untied.assign(run=run, model_damage=untied["building_id"].map(damage))
    typed = untied[untied.index < 0]
    placed = untied[untied.index >= 0].assign(saved_for=lambda rows: rows["place"])
    overruled = differs(table["final_damage"], table["damage"]) | (table["status"] == ADDED)
    noted = table[overruled | table["building_id"].isin(list(stored.written))]
    reviews.create()
    with database(reviews.path, path) as connection:
        connection.execute("BEGIN IMMEDIATE")
        reviews.upgrade(connection)
        stored.upgrade(connection)
        for values in changes:
            add_columns(connection, "buildings", values.to_frame())
            update_rows(connection, "buildings", values)
        insert_buildings(connection, added)
        note_final(connection, zip(noted["building_id"], noted["final_damage"], strict=True))
        for name in ("building_id", "added", "run", "model_damage", "saved_for"):
            update_rows(connection, "reviews", placed[name])
        rows = typed.drop(columns=["geometry", "place"]).to_dict("records")
        reviews.append(connection, "reviews", rows, typed.geometry.to_numpy())
    return True
