"""Tells which of the outlines detected on a new flight are buildings that an assessment lacks."""

from __future__ import annotations

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..assessment import identity
from ..assessment.columns import ADDED, nullable
from ..assessment.ledger import Ledger, origins_of
from ..grid import Grid, apply
from ..layers import usable
from .publish import Content
from .table import Buildings, near_grid

__all__ = ["Sighting", "complete_outlines", "moved_by", "sight", "with_ids"]

_SAME_BUILDING_M = 3.0
_SAME_BUILDING_SHARE = 0.25


@dataclass(frozen=True)
class Sighting:
    """How a flight's outlines stand to the buildings that are known."""

    is_new: np.ndarray
    step: np.ndarray
    """Pixels from the known buildings to where the flight shows them."""
    rows: np.ndarray
    """Rows of known buildings, each of which is the one of `outlines` at the same position."""
    outlines: np.ndarray


def _in_metres(shapes: np.ndarray, grid: Grid) -> np.ndarray:
    pixels = grid.to_pixels(usable(shapes), None)
    return np.asarray(shapely.transform(pixels, lambda xy: xy * grid.gsd))


def moved_by(shapes: np.ndarray, step: np.ndarray, grid: Grid) -> np.ndarray:
    """Return shapes in a grid's CRS, moved by a step in its pixels."""
    start, end = apply(grid.transform, np.array([(0, 0), step]))
    return identity.moved(shapes, end - start)


def sight(content: Content, found: Buildings, grid: Grid, align: bool) -> Sighting:
    shapes, ledger = content.table.geometry.to_numpy(), content.ledger
    rows = near_grid(shapes, grid)
    present = _in_metres(shapes[rows], grid)
    # A building that was moved or deleted in a GIS must not come back where it was.
    origins = ledger.shapes(ledger.origins.index.difference(ledger.retired["building_id"]))
    known = np.append(present, _in_metres(origins[near_grid(origins, grid)], grid))

    seen = _in_metres(found.shapes, grid)
    step = identity.common_shift(present, seen)
    if not align or np.hypot(*step) < identity.SHIFT_SPREAD_M:
        step = np.zeros(2)
    seen = identity.moved(seen, -step)
    new, old = shapely.STRtree(known).query(seen, "dwithin", _SAME_BUILDING_M)
    around = shapely.buffer(known[old], _SAME_BUILDING_M, quad_segs=2)
    common = shapely.area(shapely.intersection(seen[new], around))
    smaller = np.minimum(shapely.area(seen[new]), shapely.area(around))
    same = common >= _SAME_BUILDING_SHARE * smaller
    is_present = same & (old < len(rows))
    is_new = ~np.isin(np.arange(len(seen)), new[same])
    return Sighting(is_new, step / grid.gsd, rows[old[is_present]], new[is_present])


def complete_outlines(
    content: Content, found: Buildings, sighting: Sighting, imaged: shapely.Geometry, grid: Grid
) -> None:
    """Give each building that the edge of the `imaged` ground cut through its whole outline."""
    rows, outlines = sighting.rows, sighting.outlines
    old = content.table.iloc[rows]
    shapes = usable(old.geometry.to_numpy())
    units_per_metre = np.sqrt(abs(grid.transform.determinant)) / grid.gsd
    around = shapely.buffer(shapes, _SAME_BUILDING_M * units_per_metre)
    whole = moved_by(found.shapes[outlines], -sighting.step, grid)
    inside = shapely.area(shapely.intersection(shapes, whole))
    is_part = (inside > 0.5 * shapely.area(shapes)) & ~shapely.contains(imaged, around)
    is_part &= found.area_m2[outlines] > 1.2 * old["area_m2"].to_numpy()
    is_by_hand = content.ledger.is_edited(old) | old["status"].isin([ADDED]).to_numpy()
    is_shared = pd.Index(rows).duplicated(keep=False) | pd.Index(outlines).duplicated(keep=False)
    cut = is_part & ~is_by_hand & ~is_shared
    table = content.table.copy()
    table.loc[rows[cut], "geometry"] = whole[cut]
    table.loc[rows[cut], "area_m2"] = found.area_m2[outlines[cut]]
    content.table = table
    content.ledger.origins = content.ledger.with_origins(origins_of(table.iloc[rows[cut]]))


def with_ids(content: Content, new: gpd.GeoDataFrame, grid: Grid) -> gpd.GeoDataFrame:
    """Number new buildings. One that a rerun once left out gets its id and its columns back."""
    ledger, record = content.ledger, content.record
    retired = ledger.retired.set_index("building_id")
    candidates = Ledger(ledger.origins.loc[retired.index], ledger.retired)
    origins = origins_of(new.assign(building_id=0))
    ids = candidates.ids_for(origins, origins.iloc[:0], grid, may_shift=False)
    unknown = int(np.count_nonzero(ids == 0))
    ids[ids == 0] = record.next_id + np.arange(unknown)
    record.next_id += unknown
    new = new.assign(building_id=ids)
    own = retired.columns.intersection(content.table.columns).difference(new.columns)
    ledger.origins = ledger.with_origins(origins_of(new))
    ledger.retired = ledger.retired[~ledger.retired["building_id"].isin(ids)]
    return new.join(nullable(retired[own]), on="building_id")
