"""Reads the plain tables that are kept beside the verdicts in reviews.gpkg."""

from __future__ import annotations

import pandas as pd

from ..formats.geopackage import database
from .reviews import Reviews

__all__ = ["side_table"]


def side_table(reviews: Reviews, name: str, columns: list[str]) -> pd.DataFrame:
    """Return some columns of a table, oldest row first. A table not yet made has no rows."""
    rows = []
    if reviews.path.exists():
        with database(reviews.path) as connection:
            if connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchone():
                query = f"SELECT {', '.join(columns)} FROM {name} ORDER BY rowid"
                rows = connection.execute(query).fetchall()
    return pd.DataFrame(rows, columns=columns)
