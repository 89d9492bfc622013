"""Each date's grade of each building, and what the last update changed."""

from __future__ import annotations

import numpy as np
import pandas as pd

from .columns import ADDED, differs

__all__ = [
    "CHANGES_FILE",
    "HISTORY_FILE",
    "changes_between",
    "looks_in",
    "seems_rebuilt",
    "with_current",
    "with_new_grades",
]

HISTORY_FILE, CHANGES_FILE = "history.gpkg", "changes.csv"
_TEXTS = ("image_date", "source", "status", "damage")


def looks_in(table: pd.DataFrame, run: int) -> pd.DataFrame:
    """Return a row of the history for each building in a table that was seen."""
    seen = table[table["status"].isin(["assessed", "obscured"])]
    looks = pd.DataFrame(seen).reindex(columns=["building_id", *_TEXTS, "confidence"])
    looks = looks.astype(dict.fromkeys(_TEXTS, "string")).assign(run=run, current=True)
    return looks.reset_index(drop=True)


def with_current(history: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Return the history, with its current looks graded as a table now has them."""
    graded = table.set_index("building_id").reindex(history["building_id"]).set_axis(history.index)
    current = history["current"] & graded["damage"].notna()
    return history.assign(
        damage=history["damage"].astype("string").mask(current, graded["damage"]),
        confidence=history["confidence"].mask(current, graded["confidence"]),
    )


def with_new_grades(changes: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Return the last update's changes, ending in the grades that a table now has."""
    grades = changes["building_id"].map(table.set_index("building_id")["damage"])
    changes = changes.assign(after=grades.astype("string").fillna(changes["after"]))
    return changes[differs(changes["before"], changes["after"])].reset_index(drop=True)


def seems_rebuilt(table: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
    """Tell which buildings look intact although another date showed them destroyed."""
    others = history[~history["current"] & history["damage"].isin(["destroyed"])]
    is_intact = table["damage"].isin(["no-damage", "minor-damage"])
    return np.asarray(is_intact & table["building_id"].isin(others["building_id"]))


def changes_between(before: pd.DataFrame, after: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return a row for each building that is new, or whose class in `column` or status changed."""

    def state(table: pd.DataFrame) -> pd.Series:
        return table[column].astype("string").fillna(table["status"].astype("string"))

    earlier = before.set_index("building_id")[[column, "status"]].reindex(after["building_id"])
    is_new = earlier["status"].isna().to_numpy()
    kinds = np.select(
        [is_new, differs(earlier["status"], after["status"])], ["new", "status"], "grade"
    )
    changes = pd.DataFrame(
        {
            "building_id": after["building_id"].to_numpy(),
            "change": kinds,
            "before": state(earlier).array,
            "after": state(after).array,
        }
    )
    # A building that a person added has its grade from that person, whatever the model now says.
    is_added = after["status"].isin([ADDED]).to_numpy()
    return changes[differs(changes["before"], changes["after"]) & ~is_added].reset_index(drop=True)
