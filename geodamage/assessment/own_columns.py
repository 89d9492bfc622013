"""Columns that users teach, such as a building's type: their classes and their labels."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

import pandas as pd

from ..errors import OptionError
from ..formats.geopackage import database
from ..palette import UNSURE
from .reviews import now
from .side_tables import side_table
from .stored import StoredAssessment

__all__ = ["OwnColumns"]

_MOST_CLASSES = 20
_COLUMNS, _LABELS = "geodamage_columns", "geodamage_labels"
_INSERT = f"INSERT INTO {_LABELS} VALUES (NULL, ?, ?, ?, ?, ?)"
_TAKEN = ("fid", "geom", "geometry")


class OwnColumns:
    """The taught columns of one assessment. They are in reviews.gpkg, which no run replaces."""

    def __init__(self, assessment: StoredAssessment) -> None:
        self.assessment, self._reviews = assessment, assessment.reviews

    def classes(self) -> dict[str, list[str]]:
        """Return each column's classes, by its name."""
        table = side_table(self._reviews, _COLUMNS, ["name", "classes"])
        return {name: json.loads(classes) for name, classes in table.to_numpy()}

    def checked(self, name: str, classes: Sequence[str]) -> list[str]:
        """Return the classes that a column would have, or raise if it cannot be taught."""
        known = self.classes()
        if not re.fullmatch(r"[^\W\d]\w{0,39}", name):
            raise OptionError(
                f"{name!r} cannot name a column; use letters, digits and _, such as blue_tarp."
            )
        taken = {str(c).lower() for c in (*self.assessment.buildings.columns, *_TAKEN, *known)}
        if name not in known and taken & {name.lower(), f"{name.lower()}_confidence"}:
            raise OptionError(f"The buildings have a column {name} already; choose another name.")
        named = (text.strip() for text in (*known.get(name, ()), *classes))
        merged = [text for text in dict.fromkeys(named) if text and text != UNSURE]
        if not 2 <= len(merged) <= _MOST_CLASSES:
            raise OptionError(
                f"{name} would have {len(merged):,} different values; "
                f"give it from 2 to {_MOST_CLASSES}."
            )
        return merged

    def define(self, name: str, classes: Sequence[str]) -> None:
        """Make a column, or add classes to one."""
        merged = self.checked(name, classes)
        self._reviews.create()
        with database(self._reviews.path) as connection:
            connection.execute(
                f"CREATE TABLE IF NOT EXISTS {_COLUMNS} (name TEXT PRIMARY KEY, classes TEXT)"
            )
            connection.execute(
                f"CREATE TABLE IF NOT EXISTS {_LABELS} (fid INTEGER PRIMARY KEY AUTOINCREMENT, "
                "name TEXT, building_id INTEGER, verdict TEXT, reviewer TEXT, reviewed_at TEXT)"
            )
            connection.execute(f"REPLACE INTO {_COLUMNS} VALUES (?, ?)", (name, json.dumps(merged)))

    def history(self, name: str) -> pd.DataFrame:
        """Return a column's labels, oldest first, as the history of damage verdicts has them."""
        columns = ["fid", "name", "building_id", "verdict", "reviewer", "reviewed_at"]
        table = side_table(self._reviews, _LABELS, columns).set_index("fid")
        return table[table["name"] == name].drop(columns="name").assign(sample=False)

    def save(
        self, name: str, ids: Sequence[int], verdicts: Sequence[str], reviewer: str
    ) -> list[int]:
        """Save labels in one transaction, and return their row numbers."""
        with database(self._reviews.path) as connection:
            return [
                connection.execute(_INSERT, (name, number, verdict, reviewer, now())).lastrowid or 0
                for number, verdict in zip(ids, verdicts, strict=True)
            ]

    def save_layer(self, name: str, ids: Sequence[int], verdicts: Sequence[str]) -> None:
        """Save a layer's labels, which name no reviewer, in place of those of an earlier layer."""
        rows = [(name, *label, None, now()) for label in zip(ids, verdicts, strict=True)]
        with database(self._reviews.path) as connection:
            connection.execute(f"DELETE FROM {_LABELS} WHERE name = ? AND reviewer IS NULL", [name])
            connection.executemany(_INSERT, rows)

    def remove(self, fids: Sequence[int]) -> None:
        with database(self._reviews.path) as connection:
            connection.executemany(f"DELETE FROM {_LABELS} WHERE fid = ?", [(fid,) for fid in fids])
