"""Each date's grade of each building, and what the last update changed."""

from __future__ import annotations

import numpy as np
import pandas as pd
import shapely

from ..palette import SEVERITY
from .columns import ADDED, differs

__all__ = [
    "CHANGES_FILE",
    "HISTORY_FILE",
    "changes_between",
    "clearer_looks",
    "looks_in",
    "seems_rebuilt",
    "with_current",
    "with_new_grades",
]

HISTORY_FILE = "history.gpkg"
CHANGES_FILE = "changes.csv"
_SMOKE_M = 60
_SURE = 0.9
_CLEARNESS = {
    "outside": 0,
    "not-an-outline": 1,
    "too-large": 1,
    "too-coarse": 1,
    "no-data": 2,
    "obscured": 3,
    "assessed": 4,
}
_TEXTS = ("image_date", "source", "status", "damage")


def looks_in(table: pd.DataFrame, run: int) -> pd.DataFrame:
    """Return a row of the history for each building in a table that was seen."""
    seen = table[table["status"].isin(["assessed", "obscured"])]
    looks = pd.DataFrame(seen).reindex(columns=["building_id", *_TEXTS, "confidence"])
    looks = looks.astype(dict.fromkeys(_TEXTS, "string")).assign(run=run, current=True)
    return looks.reset_index(drop=True)


def clearer_looks(
    old: pd.DataFrame, looks: pd.DataFrame, is_fresh: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    """Tell, row by row, which looks take the place of what is known: the newest clear one does.

    A look `is_fresh` if it is at imagery that is new to the folder. `centres` are in metres.
    """
    shows = looks["status"].map(_CLEARNESS).to_numpy(int)
    known = old["status"].mask(old["damage"].notna(), "assessed")
    showed = known.map(_CLEARNESS).fillna(0).to_numpy(int)
    is_older = looks["image_date"] < old["image_date"].astype("string")
    is_newer = is_fresh & ~is_older.fillna(False).to_numpy(bool)
    taken = (shows > showed) | ((shows == showed) & is_newer)
    # Thin smoke washes out a ruin, so a view from amid smoke counts only for plain new damage.
    hazy = _amid(looks["status"].isin(["obscured"]).to_numpy(), centres)
    is_worse = (_severity(looks) > _severity(old)) & (looks["confidence"].to_numpy() >= _SURE)
    taken &= ~hazy | is_worse | old["damage"].isna().to_numpy()
    return np.asarray(taken & (looks["damage"].notna() | ~old["status"].isin([ADDED])))


def _severity(table: pd.DataFrame) -> np.ndarray:
    return np.asarray(table["damage"].map(SEVERITY).to_numpy(float, na_value=np.nan))


def _amid(hidden: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Tell which buildings have mostly hidden ones around them."""
    pairs = shapely.STRtree(centres).query(centres, "dwithin", _SMOKE_M)
    one, other = pairs[:, pairs[0] != pairs[1]]
    around = np.bincount(one, minlength=len(centres))
    return np.asarray(2 * np.bincount(one[hidden[other]], minlength=len(centres)) > around)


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
