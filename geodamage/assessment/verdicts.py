"""Puts people's verdicts, and their edits in a GIS, on the right buildings. Nothing is written."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..geodesy import area_m2, ground_axes, to_metres
from ..grid import Grid
from ..layers import usable
from ..palette import CHANCE_COLUMNS, GRADES, SEVERITY, UNSURE
from .buildings_file import StoredBuildings
from .columns import ADDED, differs, graded_columns, stacked, with_grades
from .record import RunRecord
from .reviews import as_verdicts, now

__all__ = ["Judged", "Ruling", "Verdicts", "added_buildings", "judge", "outcome", "points_on"]

_ON_M = 0.05
_NEAR_OUTLINE_M = 3.0
_NEAR_POINT_M = 8.0
_ADDED_SIDE_M = 10.0
_INTACT = GRADES[:2]


@dataclass
class Verdicts:
    """People's verdicts, as they fall on an assessment's buildings."""

    verdict: pd.Series
    """For each building the latest verdict, or null."""
    sampled: np.ndarray
    """For each building, whether its verdict came from the random sample."""
    history: gpd.GeoDataFrame
    """Every verdict, oldest first, by row number. `building_id` is null if the building is gone.

    One that was typed into buildings.gpkg, and is not yet in reviews.gpkg, has a negative number.
    """

    @property
    def lost(self) -> int:
        """The number of verdicts whose building is gone. They are kept, and not counted."""
        return int(self.history["building_id"].isna().sum())


@dataclass
class Judged:
    """The buildings as people have left them."""

    table: gpd.GeoDataFrame
    """The stored rows, in order, and then any that were added as points in reviews.gpkg."""
    verdicts: Verdicts
    next_id: int


class Ruling(NamedTuple):
    """A verdict, with the number of the run and the model's grade at the time that it was given."""

    verdict: str
    run: int
    model_damage: str | None


def outcome(
    damage: str | None, doubted: bool, ruling: Ruling | None, run: int
) -> tuple[str | None, bool]:
    """Return a building's `final_damage` and `needs_review`."""
    if ruling is None or ruling.verdict == UNSURE:
        return damage, doubted
    if damage is None or damage == ruling.model_damage or ruling.run >= run:
        return ruling.verdict, False
    # Later imagery changed the model's mind, and it may know something that the person did not.
    known = max(SEVERITY.get(ruling.verdict, 0), SEVERITY.get(ruling.model_damage or "", 0))
    looks_worse = SEVERITY.get(damage, 0) > known
    looks_rebuilt = ruling.verdict == "destroyed" and damage in _INTACT
    return ruling.verdict, looks_worse or looks_rebuilt


def points_on(shapes: np.ndarray) -> np.ndarray:
    """Return the points at which verdicts on some buildings are stored."""
    return np.asarray(shapely.point_on_surface(usable(shapes)))


def added_buildings(
    shapes: np.ndarray, ids: np.ndarray, among: gpd.GeoDataFrame, grid: Grid
) -> gpd.GeoDataFrame:
    """Return rows for buildings that a person added, drawn as the layer's other rows are."""
    area = area_m2(shapes, grid.crs, grid.unit).round(2)
    dimensions = shapely.get_dimensions(among.geometry.to_numpy()[:1000])
    if np.count_nonzero(dimensions == 0) > np.count_nonzero(dimensions == 2):
        shapes = points_on(shapes)
    elif (is_point := np.isnan(area)).any():
        # A GIS would not draw a point in a layer of polygons.
        shapes = shapes.copy()
        xy = shapely.get_coordinates(points_on(shapes[is_point]))
        metres = np.linalg.norm(ground_axes(grid.crs, xy), axis=1) if grid.crs else grid.unit or 1
        half = _ADDED_SIDE_M / 2 / metres
        shapes[is_point] = shapely.box(*(xy - half).T, *(xy + half).T)
    columns = {"building_id": ids, "status": ADDED, "area_m2": area}
    return gpd.GeoDataFrame(columns, geometry=shapes, crs=among.crs)


def judge(
    stored: StoredBuildings,
    reviews: gpd.GeoDataFrame,
    record: RunRecord,
    grid: Grid,
    has_imagery: Callable[[np.ndarray], np.ndarray],
) -> Judged:
    """Return the buildings with `final_damage` and `needs_review` as the verdicts have them."""
    table = stored.table.reset_index(drop=True)
    reviews = reviews.copy()
    from_here = reviews["saved_for"].str.startswith(record.uid).fillna(False).to_numpy(bool)
    used = [*stored.written, *reviews["building_id"][from_here].dropna(), record.next_id - 1]
    next_id = max([*used, *table["building_id"].dropna().nlargest(1)]) + 1

    drawn = table["building_id"].isna() | table["building_id"].duplicated() | table["status"].isna()
    drawn = drawn.to_numpy(bool)
    table, typed = _typed_verdicts(table, drawn, stored.written)
    table = _with_drawn(table, drawn, next_id, record, grid)
    next_id += int(drawn.sum())

    owners, missed = _owners(reviews, from_here, table, record, grid)
    if missed.any():
        missed[missed] = has_imagery(reviews.geometry.to_numpy()[missed])
        numbers, places = pd.factorize(reviews.geometry[missed].to_wkb())
        owners[missed] = next_id + numbers
        reviews["added"] |= missed
        ids = next_id + np.arange(len(places))
        table = stacked([table, added_buildings(shapely.from_wkb(places), ids, table, grid)])
        next_id += len(places)
    reviews["building_id"] = owners
    history = _with_typed(reviews, typed, table)
    return Judged(*_apply(table, history, stored.doubted, record.run), int(next_id))


def _typed_verdicts(
    table: gpd.GeoDataFrame, drawn: np.ndarray, written: dict[int, str | None]
) -> tuple[gpd.GeoDataFrame, pd.Series]:
    """Return the table with the model's own `damage` again, and the grades typed in, by row."""
    chances = table[list(CHANCE_COLUMNS)].to_numpy(float)
    graded = np.isfinite(chances).all(axis=1)
    rows = table[["building_id", "damage", "final_damage"]]
    rows = rows[graded | rows["damage"].notna() | rows["final_damage"].notna()]
    chances, is_new = chances[rows.index], drawn[rows.index]
    damage = rows["damage"].astype("string")
    model = with_grades(rows[[]], chances)["damage"]
    for index, grade in enumerate(GRADES):  # Rounding can leave two grades equally likely.
        model[(damage == grade).fillna(False) & (chances[:, index] == chances.max(axis=1))] = grade
    ours = rows["building_id"].map(written).astype("string").fillna(model)
    final = rows["final_damage"].astype("string")
    edited = differs(damage, model)
    typed = final.where(differs(final, ours)).fillna(damage.where(edited))
    typed = typed.mask(is_new, typed.fillna(final).fillna(damage))
    if edited.any():
        table = table.copy()
        table["damage"] = table["damage"].astype("string")
        table.loc[rows.index[edited], "damage"] = model[edited]
    return table, as_verdicts(typed, "A grade in buildings.gpkg").dropna()


def _with_drawn(
    table: gpd.GeoDataFrame, drawn: np.ndarray, first_id: int, record: RunRecord, grid: Grid
) -> gpd.GeoDataFrame:
    """Give each row that was drawn, pasted or split off in a GIS an id of its own."""
    if not drawn.any():
        return table.astype({"building_id": "int64"})
    table = table.copy()
    for name in table.columns.intersection(graded_columns(record)).drop("needs_review", "ignore"):
        table[name] = table[name].mask(drawn)
    table.loc[drawn, "building_id"] = first_id + np.arange(drawn.sum())
    table.loc[drawn, "status"] = ADDED
    shapes = usable(table.geometry.to_numpy()[drawn])
    table.loc[drawn, "area_m2"] = area_m2(shapes, grid.crs, grid.unit).round(2)
    return table.astype({"building_id": "int64"})


def _owners(
    reviews: gpd.GeoDataFrame,
    from_here: np.ndarray,
    table: gpd.GeoDataFrame,
    record: RunRecord,
    grid: Grid,
) -> tuple[pd.Series, np.ndarray]:
    """Return the id of each verdict's building, and which verdicts mark a missed building."""
    stated = reviews["building_id"]
    has_id = stated.notna().to_numpy()
    # Format 1 numbered the buildings afresh in each run, so only its newest ids can be believed.
    times = pd.to_datetime(reviews["reviewed_at"], errors="coerce", utc=True, format="ISO8601")
    recent = reviews["saved_for"].isna() & (times > pd.Timestamp(record.created))
    owners = stated.where((from_here | recent) & stated.isin(table["building_id"]))
    loose = (differs(reviews["saved_for"], reviews["place"]) | ~has_id) & reviews.geometry.notna()
    loose = loose.to_numpy(bool)
    if loose.any():
        found = _under(reviews[loose], table, grid)
        owners[found.index] = found
    is_grade = reviews["verdict"].isin(GRADES).to_numpy(bool)
    never_owned = ~has_id | (reviews["added"].to_numpy(bool) & ~from_here)
    return owners, loose & owners.isna().to_numpy() & never_owned & is_grade


def _under(reviews: gpd.GeoDataFrame, table: gpd.GeoDataFrame, grid: Grid) -> pd.Series:
    """Return, by row number, the id of the building that each of some points lies on."""
    places, shapes = to_metres(
        [reviews.geometry.to_numpy(), usable(table.geometry.to_numpy())], grid.crs, grid.unit
    )
    review, building = shapely.STRtree(shapes).query(places, "dwithin", _NEAR_POINT_M)
    distance = shapely.distance(places[review], shapes[building])
    # Only a point placed by hand may lie beside its building. One that we placed lies right on it,
    # and whoever added a building could see that its neighbours were not it.
    by_hand = (reviews["building_id"].isna() & ~reviews["added"]).to_numpy(bool)
    beside = np.where(shapely.area(shapes[building]) > 0, _NEAR_OUTLINE_M, _NEAR_POINT_M)
    ids = table["building_id"].to_numpy()[building]
    pairs = pd.DataFrame(
        {
            "distance": distance.round(2),
            "is_other": reviews["building_id"].to_numpy(int, na_value=0)[review] != ids,
            "building_id": ids,
        },
        reviews.index[review],
    )[distance <= np.where(by_hand[review], beside, _ON_M)]
    nearest = pairs.sort_values(["distance", "is_other"], kind="stable")["building_id"]
    return nearest[~nearest.index.duplicated()]


def _with_typed(
    reviews: gpd.GeoDataFrame, typed: pd.Series, table: gpd.GeoDataFrame
) -> gpd.GeoDataFrame:
    """Add the typed verdicts that say something new."""
    latest = reviews.groupby("building_id")["verdict"].last()
    rows = table.loc[typed.index]
    is_new = differs(typed, rows["building_id"].map(latest))
    if not is_new.any():
        return reviews
    rows = rows[is_new]
    columns = {
        "verdict": typed[is_new].to_numpy(),
        "building_id": pd.array(rows["building_id"], "Int64"),
        "sample": False,
        "added": (rows["status"] == ADDED).to_numpy(bool) & ~rows["building_id"].isin(latest.index),
        "reviewed_at": now(),
    }
    more = gpd.GeoDataFrame(columns, geometry=points_on(rows.geometry.to_numpy()), crs=reviews.crs)
    joined = pd.concat([reviews, more.set_axis(range(-len(more), 0))])
    return joined.astype(reviews.dtypes.drop("geometry"))


def _or_none(values: pd.Series) -> list[Any]:
    return list(values.to_numpy(object, na_value=None))


def _apply(
    table: gpd.GeoDataFrame, history: gpd.GeoDataFrame, doubted: np.ndarray, run: int
) -> tuple[gpd.GeoDataFrame, Verdicts]:
    latest = history[history["building_id"].notna()].drop_duplicates("building_id", keep="last")
    rows = pd.Index(table["building_id"]).get_indexer(latest["building_id"].astype(int))
    final = table["damage"].astype("string").copy()
    flagged = np.array(table["building_id"].isin(doubted) | (table["status"] == ADDED), bool)
    rulings = map(
        Ruling, latest["verdict"], latest["run"].fillna(run), _or_none(latest["model_damage"])
    )
    outcomes = [
        outcome(damage, bool(doubt), ruling, run)
        for damage, doubt, ruling in zip(
            _or_none(final.iloc[rows]), flagged[rows], rulings, strict=True
        )
    ]
    final.iloc[rows] = [grade for grade, _ in outcomes]
    flagged[rows] = [flag for _, flag in outcomes]
    verdict = pd.Series(None, table.index, "string")
    verdict.iloc[rows] = latest["verdict"].to_numpy()
    sampled = np.zeros(len(table), bool)
    sampled[rows] = latest["sample"].to_numpy(bool)
    table = table.assign(final_damage=final, needs_review=flagged)
    return table, Verdicts(verdict, sampled, history)
