"""Parcels, the lots that buildings stand on: each is graded by its main structure."""

from __future__ import annotations

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..geodesy import area_m2
from ..grid import Grid
from ..layers import usable
from ..palette import NOT_A_BUILDING
from .columns import differs, nullable

__all__ = ["COLUMNS", "tally", "with_ground_status"]

COLUMNS = (
    "status",
    "final_damage",
    "structures",
    "destroyed_structures",
    "outbuildings",
    "destroyed_outbuildings",
    "main_building_id",
    "needs_review",
)
_NO_STRUCTURE = "no-structure"
_OF_THE_GROUND = ("no-geometry", "outside", "no-data", _NO_STRUCTURE)
_SEEN_WHOLE = 0.9
_SHARED_ROOF_M2 = 30.0
_SHARED_ROOF_SHARE = 0.2


def with_ground_status(
    parcels: gpd.GeoDataFrame, imaged: shapely.Geometry, extent: shapely.Geometry
) -> gpd.GeoDataFrame:
    """Give each parcel the status that it has if no structure stands on it.

    `imaged` is the ground that had imagery, and `extent` all that the files reach.
    """
    shapes = usable(parcels.geometry.to_numpy())
    shapely.prepare([imaged, extent])
    seen = shapely.contains(imaged, shapes)
    partly = np.flatnonzero(~seen & shapely.intersects(imaged, shapes))
    common = shapely.area(shapely.intersection(shapes[partly], imaged))
    seen[partly] = common >= _SEEN_WHOLE * shapely.area(shapes[partly])
    outside = ~shapely.intersects(extent, shapes) | shapely.touches(extent, shapes)
    status = np.select(
        [shapely.is_missing(shapes), outside, ~seen], _OF_THE_GROUND[:3], _NO_STRUCTURE
    )
    return parcels.assign(status=status)


def _overlaps(buildings: np.ndarray, lots: np.ndarray, grid: Grid) -> pd.DataFrame:
    """Return a row for each building and lot that meet, with the lot's share of the building."""
    lot, building = shapely.STRtree(buildings).query(lots, "intersects")
    area = shapely.area(buildings[building])
    share = np.ones(len(lot))
    split = (area > 0) & ~shapely.contains(lots[lot], buildings[building])
    common = shapely.intersection(lots[lot[split]], buildings[building[split]])
    share[split] = shapely.area(common) / area[split]
    metres = np.nan_to_num(area_m2(buildings[building], grid.crs, grid.unit))
    columns = {"building": building, "lot": lot, "share": share.round(6), "area": metres * share}
    return pd.DataFrame({**columns, "lot_area": shapely.area(lots[lot])})[share > 0]


def tally(
    buildings: gpd.GeoDataFrame, parcels: gpd.GeoDataFrame, names: dict[str, str], grid: Grid
) -> tuple[gpd.GeoDataFrame, gpd.GeoDataFrame]:
    """Return the buildings with their parcels' attributes, and the parcels with their grades.

    `names` has, for each of the parcels' own columns, its name among the buildings.
    """
    parcels = parcels.reset_index(drop=True)
    lots = usable(parcels.geometry.to_numpy())
    pairs = _overlaps(usable(buildings.geometry.to_numpy()), lots, grid)
    # A building belongs to the lot that holds most of it, and to the smallest of several that do.
    pairs = pairs.sort_values(["share", "lot_area", "lot"], ascending=[False, True, True])
    pairs["is_home"] = ~pairs["building"].duplicated()
    is_real = (buildings["final_damage"].fillna("") != NOT_A_BUILDING).to_numpy(bool)
    real = pairs[is_real[pairs["building"]]]
    # One roof may cover a terrace of lots, and flats are often lots that lie on top of each other.
    is_large = (real["area"] >= _SHARED_ROOF_M2) & (real["share"] >= _SHARED_ROOF_SHARE)
    is_large |= (real["area"] >= 2 * _SHARED_ROOF_M2) | (real["share"] == 1)
    is_empty = ~real["lot"].isin(real["lot"][real["is_home"]])
    standing = real[real["is_home"] | (is_large & is_empty)]
    standing = standing.sort_values(["area", "building"], ascending=[False, True])
    main = standing.drop_duplicates("lot")
    linked = _with_parcels(buildings, parcels, names, pairs[pairs["is_home"]], main, is_real)
    return linked, _graded(parcels, buildings, standing, main)


def _with_parcels(
    buildings: gpd.GeoDataFrame,
    parcels: gpd.GeoDataFrame,
    names: dict[str, str],
    homes: pd.DataFrame,
    main: pd.DataFrame,
    is_real: np.ndarray,
) -> gpd.GeoDataFrame:
    lot = homes.set_index("building")["lot"].reindex(buildings.index).astype("Int64")
    role = pd.Series("outbuilding", buildings.index, "string")
    role.iloc[main["building"][main["is_home"]]] = "main"
    columns = {"parcel_row": lot + 1, "parcel_role": role.where(lot.notna() & is_real)}
    names = {own: name for own, name in names.items() if own in parcels.columns}
    attributes = nullable(parcels[list(names)]).reindex(lot.fillna(-1)).set_axis(buildings.index)
    # A building that stays on its parcel keeps what a user may have typed over the attributes.
    stays = ~differs(buildings.reindex(columns=["parcel_row"])["parcel_row"], lot + 1)
    for own, name in names.items():
        columns[name] = attributes[own]
        if name in buildings.columns:
            typed = stays & differs(buildings[name], attributes[own])
            if typed.any():
                columns[name] = attributes[own].mask(typed, buildings[name])
    return buildings.assign(**columns)


def _graded(
    parcels: gpd.GeoDataFrame,
    buildings: gpd.GeoDataFrame,
    standing: pd.DataFrame,
    main: pd.DataFrame,
) -> gpd.GeoDataFrame:
    def count(rows: pd.DataFrame) -> np.ndarray:
        return np.bincount(rows["lot"], minlength=len(parcels))

    is_destroyed = (buildings["final_damage"].fillna("") == "destroyed").to_numpy(bool)
    others = standing.drop(main.index)
    facts = nullable(buildings[["building_id", "status", "final_damage", "needs_review"]])
    facts = facts.iloc[main["building"]].set_axis(main["lot"]).reindex(parcels.index)
    bare = parcels["status"].where(parcels["status"].isin(_OF_THE_GROUND), _NO_STRUCTURE)
    graded = parcels.assign(
        status=facts["status"].astype("string").fillna(bare),
        final_damage=facts["final_damage"].astype("string"),
        structures=count(standing),
        destroyed_structures=count(standing[is_destroyed[standing["building"]]]),
        outbuildings=count(others),
        destroyed_outbuildings=count(others[is_destroyed[others["building"]]]),
        main_building_id=facts["building_id"],
        needs_review=facts["needs_review"].fillna(False).astype(bool),
    )
    return graded[[*COLUMNS, *graded.columns.drop(list(COLUMNS))]]
