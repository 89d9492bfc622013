"""Every building that a folder has ever held, so that its id and the user's work on it last."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..geodesy import reproject, same_crs, to_metres
from ..grid import Grid
from . import identity
from .columns import ADDED, differs, stacked
from .stored import FEATURES_FILE, StoredAssessment

__all__ = ["STATE_FILES", "Ledger", "as_wkb", "origins_of"]

_ORIGINS_FILE = "origins.state"
_RETIRED_FILE = "retired.state"
STATE_FILES = (_ORIGINS_FILE, _RETIRED_FILE, FEATURES_FILE)
"""What later runs need and people do not. The first two are Parquet, and the third safetensors."""


def origins_of(table: gpd.GeoDataFrame, keys: np.ndarray | None = None) -> pd.DataFrame:
    """Return, by id, each building's shape as WKB and the key of its row in the user's layer."""
    shapes = table.geometry.to_numpy().copy()
    # The square that stands for an added point says nothing of the building's outline.
    is_point = np.asarray((table["status"] == ADDED) & table["area_m2"].isna())
    shapes[is_point] = shapely.centroid(shapes[is_point])
    columns = {
        "shape": as_wkb(shapes),
        "key": np.zeros(len(table), np.uint64) if keys is None else keys,
    }
    return pd.DataFrame(columns, pd.Index(table["building_id"], name="building_id"))


def as_wkb(shapes: np.ndarray) -> np.ndarray:
    """Return WKB that stays the same when a GIS makes a polygon a multipolygon, or gives it a Z."""
    shapes = shapes.copy()
    is_multi = shapely.get_type_id(shapes) >= shapely.GeometryType.MULTIPOINT
    single = is_multi & (shapely.get_num_geometries(shapes) == 1)
    shapes[single] = shapely.get_geometry(shapes[single], 0)
    binary = shapely.to_wkb(shapes, output_dimension=2)
    binary[shapely.is_missing(shapes) | shapely.is_empty(shapes)] = b""
    return np.asarray(binary)


def _from_wkb(binary: pd.Series) -> np.ndarray:
    return np.asarray(
        shapely.from_wkb(binary.mask(binary == b"", None).to_numpy(object, na_value=None))
    )


@dataclass
class Ledger:
    origins: pd.DataFrame
    """By id, each building as it was last detected, given or added, before any edit in a GIS."""
    retired: gpd.GeoDataFrame
    """The buildings that a rerun left out, as they last were, with the user's columns."""

    @classmethod
    def read(cls, assessment: StoredAssessment) -> Ledger:
        table, folder = assessment.buildings, assessment.folder
        if not (folder / _ORIGINS_FILE).exists():
            return cls(origins_of(table), table.iloc[:0])
        origins = pd.read_parquet(folder / _ORIGINS_FILE)
        added = table[~table["building_id"].isin(origins.index)]
        retired = gpd.read_parquet(folder / _RETIRED_FILE)
        retired = retired.set_crs(table.crs, allow_override=True)
        return cls(pd.concat([origins, origins_of(added)]), retired)

    def write(self, folder: Path) -> None:
        self.origins.to_parquet(folder / _ORIGINS_FILE)
        self.retired.to_parquet(folder / _RETIRED_FILE, index=False)

    def shapes(self, ids: np.ndarray | pd.Series | pd.Index) -> np.ndarray:
        return _from_wkb(self.origins["shape"].loc[ids])

    def with_origins(self, newer: pd.DataFrame) -> pd.DataFrame:
        """Return the origins, with some replaced or added."""
        return pd.concat([newer, self.origins[~self.origins.index.isin(newer.index)]])

    def is_edited(self, table: gpd.GeoDataFrame) -> np.ndarray:
        """Tell which rows have been moved or reshaped in a GIS."""
        present = origins_of(table)["shape"]
        edited = differs(present, self.origins["shape"].loc[present.index])
        first = self.shapes(present.index[edited])
        edited[edited] = ~shapely.equals_exact(_from_wkb(present[edited]), first, 1e-9)
        return edited

    def in_crs(self, source: str | None, target: str | None) -> Ledger:
        if same_crs(source, target):
            return self
        shapes = self.shapes(self.origins.index)
        shapes = shapely.transform(shapes, lambda xy: reproject(xy, source, target))
        return Ledger(self.origins.assign(shape=as_wkb(shapes)), self.retired.to_crs(target))

    def ids_for(
        self, new: pd.DataFrame, edited: pd.DataFrame, grid: Grid, may_shift: bool
    ) -> np.ndarray:
        """Return the id of each of some new origins, or 0 for a building that was never here.

        `edited` are other shapes under which some buildings are known.
        """
        old = pd.concat([self.origins, edited])
        old_ids = old.index.to_numpy()
        old, new = old.reset_index(drop=True), new.reset_index(drop=True)
        ids = np.zeros(len(new), np.int64)

        def unpaired() -> tuple[pd.DataFrame, pd.DataFrame]:
            return old[~np.isin(old_ids, ids)], new[ids == 0]

        def pair(earlier: np.ndarray, later: np.ndarray) -> None:
            found, first = np.unique(old_ids[earlier], return_index=True)
            ids[later[first]] = found

        pair(*identity.same_rows(old, new))
        pair(*identity.same_rows(*(r.loc[r["shape"] != b"", ["shape"]] for r in unpaired())))
        # A building that is here today has the first claim on a shape that is merely close.
        is_retired = np.isin(old_ids, self.retired["building_id"])
        for claimants in (~is_retired, is_retired):
            left, right = unpaired()
            left = left[claimants[left.index]]
            if left.empty or right.empty:
                continue
            shapes = [_from_wkb(rows["shape"]) for rows in (right, left)]
            later_shapes, earlier_shapes = to_metres(shapes, grid.crs, grid.unit)
            old_keys, new_keys = (
                np.where(rows["key"].duplicated(keep=False), 0, rows["key"])[rest.index]
                for rows, rest in ((old, left), (new, right))
            )
            earlier, later = identity.same_places(
                earlier_shapes, later_shapes, old_keys, new_keys, may_shift
            )
            pair(left.index.to_numpy()[earlier], right.index.to_numpy()[later])
        return ids

    def everyone(self, table: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
        """Return the present buildings and then the retired ones, by id."""
        retired = self.retired[~self.retired["building_id"].isin(table["building_id"])]
        return stacked([table, retired]).set_index("building_id", drop=False).rename_axis(None)
