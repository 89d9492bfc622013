"""A rerun in a folder: each building keeps its id, and all that people did with it."""

from __future__ import annotations

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..assessment import identity
from ..assessment.columns import ADDED, differs, nullable, stacked
from ..assessment.ledger import Ledger, as_wkb, origins_of
from ..assessment.parcels import COLUMNS
from ..assessment.record import RunRecord
from ..assessment.stored import StoredAssessment
from ..geodesy import area_m2, reproject
from ..grid import Grid

__all__ = ["added_columns", "carry_over", "with_columns", "with_parcel_columns"]


def added_columns(assessment: StoredAssessment) -> list[str]:
    """Return the columns that a user added to buildings.gpkg, which no input would bring back."""
    record = assessment.record
    inputs = {*(record.input_columns or ()), *record.parcel_columns.values()}
    return [name for name in assessment.user_columns if name not in inputs]


def with_columns(table: gpd.GeoDataFrame, columns: pd.DataFrame) -> gpd.GeoDataFrame:
    """Return a table with a user's earlier columns, which have a row for each of its own."""
    table = table.copy()
    for name, values in columns.set_axis(table.index).items():
        same = next((other for other in table.columns if other.lower() == name.lower()), None)
        if same is None:
            table[name] = values
        elif (differs(table[same], values) & values.notna()).any():
            while name.lower() in table.columns.str.lower():
                name += "_earlier"
            table[name] = values
    return table


def _is_same_imagery(earlier: StoredAssessment, record: RunRecord) -> bool:
    return {file.name for file in earlier.record.inputs.post} == {
        file.name for file in record.inputs.post
    }


def carry_over(
    earlier: StoredAssessment,
    table: gpd.GeoDataFrame,
    keys: np.ndarray,
    record: RunRecord,
    grid: Grid,
    ground: shapely.Geometry,
) -> tuple[gpd.GeoDataFrame, Ledger]:
    """Give a new table the folder's ids, and return it with the ledger that then holds.

    Its rows stay in place, and buildings that people added on its `ground` follow them.
    """
    ledger, old = Ledger.read(earlier), earlier.buildings
    # Without a CRS, the same coordinates are the same ground only in the same picture.
    comparable = bool(earlier.crs and grid.crs) or _is_same_imagery(earlier, record)
    old = ledger.everyone(old)
    edited = ledger.is_edited(old)
    if earlier.crs and grid.crs:
        ledger, old = ledger.in_crs(earlier.crs, grid.crs), old.to_crs(grid.crs)
    old = old.set_crs(table.crs, allow_override=True)

    origins = origins_of(table, keys)
    ids = np.zeros(len(table), np.int64)
    if comparable:
        may_shift = record.outlines != "given" or earlier.record.outlines != "given"
        ids = ledger.ids_for(origins, origins_of(old[edited]), grid, may_shift)
    ids[ids == 0] = earlier.next_id + np.arange(np.count_nonzero(ids == 0))
    origins = origins.set_axis(pd.Index(ids, name="building_id"))
    table = table.assign(building_id=ids)

    # Where the user's layer has changed, it speaks later than an edit of its earlier self.
    before = ledger.origins.reindex(ids)
    is_given = record.outlines == "given"
    same_shape = ~differs(before["shape"], origins["shape"]) | (not is_given)
    drawn = edited | np.asarray((old["status"] == ADDED) & old["area_m2"].notna())
    table = _with_edited_shapes(table, old[drawn], same_shape, grid)
    own = added_columns(earlier)
    if earlier.record.input_columns is not None:
        # A column that the user added stays theirs, though it came back in a copy of the result.
        record.input_columns = [name for name in record.input_columns or [] if name not in own]
    if is_given and record.input_columns == earlier.record.input_columns:
        same_row = ledger.origins["key"].reindex(ids, fill_value=0).to_numpy() == keys
        table = _with_edited_values(table, earlier.buildings, record.input_columns or [], same_row)

    table = with_columns(table, nullable(old[own]).reindex(ids))
    gone = old[~old["building_id"].isin(ids)]
    history = earlier.verdicts.history
    once_added = history["building_id"][history["added"]]
    by_people = (gone["status"] == ADDED) | gone.index.isin(once_added)
    gone = gone.assign(status=gone["status"].mask(by_people, ADDED))
    stays = by_people & comparable & _stay(gone, earlier, grid, ground)
    kept = ["building_id", "status", "area_m2", *own, "geometry"]
    typed = gone.columns.intersection(record.input_columns or []).difference(kept)
    table = stacked([table, gone.loc[stays, [*kept, *typed]].assign(needs_review=False)])
    return table, Ledger(ledger.with_origins(origins), gone.loc[~stays, kept])


def _with_edited_shapes(
    table: gpd.GeoDataFrame, edited: gpd.GeoDataFrame, allowed: np.ndarray, grid: Grid
) -> gpd.GeoDataFrame:
    rows = np.flatnonzero(table["building_id"].isin(edited.index) & allowed)
    shapes = table.geometry.to_numpy().copy()
    theirs = edited.geometry.loc[table["building_id"].iloc[rows]].to_numpy()
    alike = shapely.get_dimensions(theirs) == shapely.get_dimensions(shapes[rows])
    shapes[rows[alike]] = theirs[alike]
    areas = table["area_m2"].to_numpy().copy()
    measured = rows[alike & np.isfinite(areas[rows])]
    areas[measured] = area_m2(shapes[measured], grid.crs, grid.unit).round(2)
    return table.assign(area_m2=areas).set_geometry(shapes, crs=table.crs)


def _with_edited_values(
    table: gpd.GeoDataFrame, old: pd.DataFrame, names: list[str], allowed: np.ndarray
) -> gpd.GeoDataFrame:
    """Keep what a user typed over the text or numbers of their own layer, such as an address."""
    allowed = allowed & table["building_id"].isin(old["building_id"]).to_numpy()
    names = [name for name in names if name in old and table[name].dtype.kind in "Oif"]
    old = nullable(old.set_index("building_id")[names]).reindex(table["building_id"])
    for name, values in old.set_axis(table.index).items():
        if (typed := allowed & differs(table[name], values)).any():
            table[name] = nullable(table[[name]])[name].mask(typed, values)
    return table


def _stay(
    gone: gpd.GeoDataFrame, earlier: StoredAssessment, grid: Grid, ground: shapely.Geometry
) -> np.ndarray:
    """Tell which added buildings belong in the new run."""
    shapes = gone.geometry.to_numpy()
    on_ground = shapely.intersects(ground, shapely.centroid(shapes))
    # One that was drawn beside the imagery stays for as long as all that imagery does.
    extents = shapely.union_all(earlier.coverage())
    extents = shapely.transform(extents, lambda xy: reproject(xy, earlier.crs, grid.crs))
    is_same_ground = extents.is_valid and extents.intersection(ground).area > 0.99 * extents.area
    return np.asarray(on_ground | (is_same_ground & ~shapely.intersects(extents, shapes)))


def with_parcel_columns(parcels: gpd.GeoDataFrame, earlier: StoredAssessment) -> gpd.GeoDataFrame:
    """Return new parcels with the columns that a user added to the earlier parcels.gpkg."""
    old = earlier.parcels
    if old is None:
        return parcels
    own = old.columns.drop([*COLUMNS, *earlier.record.parcel_columns, "geometry"], "ignore")
    if own.empty:
        return parcels
    old = old.to_crs(parcels.crs) if old.crs and parcels.crs else old
    shapes = [pd.DataFrame({"shape": as_wkb(rows.geometry.to_numpy())}) for rows in (old, parcels)]
    earlier_rows, rows = identity.same_rows(*shapes)
    values = nullable(old[own]).loc[earlier_rows].set_axis(rows).reindex(parcels.index)
    return with_columns(parcels, values)
