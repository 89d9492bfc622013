"""`buildings.gpkg` as it lies on disk: the layer, and three small tables of ours beside it.

`geodamage_synced` has each `final_damage` that we wrote over the model's grade, so that any other
value is known to be typed. It also keeps the id of each building that a person added.
`geodamage_doubts` lists the buildings that need review until they have a verdict.
`geodamage_shifts` has each building's step, in model pixels, to the later image, and from there
to the earlier one.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd

from ..errors import OutputError
from ..formats.geopackage import (
    add_columns,
    database,
    has_table,
    quoted,
    read_rows,
    update_rows,
    write_layer,
)
from ..grading import doubt
from ..palette import CHANCE_COLUMNS
from .columns import ADDED, SINCE_FORMAT_2, differs
from .record import RunRecord

__all__ = ["TABLES", "StoredBuildings", "note_final", "read_shifts"]

_SCHEMAS = {
    "geodamage_synced": "building_id INTEGER PRIMARY KEY, final_damage TEXT",
    "geodamage_doubts": "building_id INTEGER PRIMARY KEY",
    "geodamage_shifts": "building_id INTEGER PRIMARY KEY, post_x, post_y, pre_x, pre_y",
}
TABLES = ("buildings", *_SCHEMAS)
_NEEDED = ("building_id", "status", "damage", "final_damage", *CHANCE_COLUMNS)


@dataclass
class StoredBuildings:
    """The content of the file, before people's verdicts and edits are taken into account."""

    table: gpd.GeoDataFrame
    """Indexed by the file's row numbers."""
    doubted: np.ndarray
    """The ids of the buildings that need review while they have no verdict."""
    written: dict[int, str | None] = field(default_factory=dict)
    """By id, the `final_damage` that we last wrote, where that is not the model's grade."""
    renamed: dict[str, str] | None = None
    """For a file of format 1, its user's columns that must make way for newer ones of ours."""

    @classmethod
    def read(cls, path: Path, record: RunRecord) -> StoredBuildings:
        written = None
        with suppress(OutputError):  # Reading the rows tells better what is wrong with the file.
            written = _written(path)
        table = read_rows(path, "buildings")
        # A verdict that came in meanwhile would look typed.
        if _written(path) != written or written is None:
            return cls.read(path, record)
        if missing := [name for name in _NEEDED if name not in table.columns]:
            raise OutputError(
                f"{path} has lost its column {missing[0]}; restore that file from a copy, or move "
                "it away and run geodamage infer again."
            )
        with database(path) as connection:
            if not has_table(connection, "geodamage_doubts"):
                return cls._from_format_1(table, written, record)
            doubted = [number for (number,) in connection.execute("SELECT * FROM geodamage_doubts")]
        return cls(table, np.array(doubted, np.int64), written)

    @classmethod
    def _from_format_1(
        cls, table: gpd.GeoDataFrame, written: dict[int, str | None], record: RunRecord
    ) -> StoredBuildings:
        new_names = SINCE_FORMAT_2 if record.input_columns is None else ()
        renamed = {name: f"{name}_input" for name in table.columns if name.lower() in new_names}
        table = table.rename(columns=renamed)
        if "source" in table.columns:
            files = {
                name: record.inputs.post_named(name) for name in table["source"].dropna().unique()
            }
            table["source"] = table["source"].map({n: f.name for n, f in files.items() if f})
            dates = {file.name: file.date for file in record.inputs.post}
            table["image_date"] = table["source"].map(dates).astype("string")
        doubtful = doubt.needs_review(table[list(CHANCE_COLUMNS)].to_numpy(float))
        doubtful |= np.asarray(table["status"] == "obscured")
        return cls(table, table["building_id"][doubtful].dropna().to_numpy(int), written, renamed)

    def upgrade(self, connection: sqlite3.Connection) -> None:
        """Bring the attached file up to the present format."""
        _create_tables(connection, "attached")
        if self.renamed is None:
            return
        for old, new in self.renamed.items():
            connection.execute(f"ALTER TABLE buildings RENAME {quoted(old)} TO {quoted(new)}")
        _note_doubts(connection, self.doubted)
        rewritten = self.table.filter(["source", "image_date"]).astype("string")
        add_columns(connection, "buildings", rewritten)
        for _, values in rewritten.items():
            update_rows(connection, "buildings", values)

    def write(self, path: Path, shifts: np.ndarray, style: str) -> None:
        """Write the layer and our tables, in place of any that the file has."""
        table = self.table
        had_layers = path.exists()
        geometry_type = "Polygon" if table.empty else None
        write_layer(path, "buildings", table, style, geometry_type=geometry_type, use_arrow=True)
        ids = table["building_id"].to_numpy()
        overruled = differs(table["final_damage"], table["damage"]) | (table["status"] == ADDED)
        with database(path) as connection:
            for name in _SCHEMAS:
                connection.execute(f"DROP TABLE IF EXISTS {name}")
            _create_tables(connection, "main")
            _note_doubts(connection, self.doubted)
            rows = table[np.asarray(overruled, bool)]
            note_final(connection, zip(rows["building_id"], rows["final_damage"], strict=True))
            moved = np.flatnonzero(shifts.any(axis=1))
            connection.executemany(
                "INSERT INTO geodamage_shifts VALUES (?, ?, ?, ?, ?)",
                ((int(ids[row]), *shifts[row].tolist()) for row in moved),
            )
        if had_layers:
            with database(path) as connection:
                connection.execute("VACUUM")


def _written(path: Path) -> dict[int, str | None]:
    with database(path) as connection:
        if not has_table(connection, "geodamage_synced"):
            return {}
        return dict(connection.execute("SELECT * FROM geodamage_synced"))


def _create_tables(connection: sqlite3.Connection, schema: str) -> None:
    for name, columns in _SCHEMAS.items():
        connection.execute(f"CREATE TABLE IF NOT EXISTS {schema}.{name} ({columns})")


def _note_doubts(connection: sqlite3.Connection, ids: np.ndarray) -> None:
    connection.executemany("REPLACE INTO geodamage_doubts VALUES (?)", zip(ids.tolist()))


def note_final(connection: sqlite3.Connection, grades: Iterable[tuple[int, str | None]]) -> None:
    """Note the `final_damage` that is being written for some building ids."""
    connection.executemany(
        "REPLACE INTO geodamage_synced VALUES (?, ?)",
        ((int(number), None if pd.isna(grade) else grade) for number, grade in grades),
    )


def read_shifts(path: Path, ids: pd.Series) -> np.ndarray:
    """Return (n, 4) shifts for some building ids."""
    with database(path) as connection:
        if not has_table(connection, "geodamage_shifts"):  # A GIS saved the layer as a new file.
            return np.zeros((len(ids), 4))
        table = pd.read_sql("SELECT * FROM geodamage_shifts", connection, "building_id")
    return np.array(table.astype(float).reindex(ids).fillna(0))
