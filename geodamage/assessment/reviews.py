"""`reviews.gpkg`: people's verdicts as points, apart from the model's, matched by location."""

from __future__ import annotations

import datetime as dt
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import shapely

from ..errors import LayerError, OutputError
from ..files import new_file, writing
from ..formats.geopackage import database, write_layer
from ..formats.styles import outline_style, qml, reviews_style
from ..geodesy import to_metres
from ..layers import in_crs, lacks_geometry, usable
from ..layers.scales import convert
from ..palette import GRADES, UNSURE, VERDICTS
from ..versions import require_readable

__all__ = ["Reviews", "Verdicts", "match"]

FORMAT = 1
_NEAR_OUTLINE_M, _NEAR_POINT_M = 3.0, 8.0
_COLUMNS = {
    "verdict": "string",
    "building_id": "Int64",
    "sample": "boolean",
    "added": "boolean",
    "reviewed_at": "string",
}


@dataclass
class Verdicts:
    """Reviews as they fall on a run's buildings."""

    verdict: pd.Series
    """For each building the latest verdict, or null."""
    sampled: np.ndarray
    """For each building, whether its verdict came from the random sample."""
    added: gpd.GeoDataFrame
    """Graded reviews that fall on no building: the ones that were missed."""


def as_verdicts(values: pd.Series, where: str) -> pd.Series:
    """Return typed verdicts in our spelling, whichever damage scale they were typed on."""
    names = {}
    for text in values.dropna().unique():
        plain = str(text).strip().lower().replace(" ", "-").replace("_", "-")
        try:
            names[text] = plain if plain in VERDICTS else convert([str(text).strip()], "joint")[0]
        except LayerError:
            raise LayerError(
                f"{where} has the verdict {text!r}; change it to one of: {', '.join(VERDICTS)}."
            ) from None
    return values.map(names).astype("string")


@dataclass(frozen=True)
class Reviews:
    """The file. Every change is one transaction, so a crash loses nothing that was acknowledged."""

    path: Path
    crs: str | None
    """The assessment's CRS, in which geometries come and go. The file keeps its first one."""

    def create(self) -> None:
        if self.path.exists():
            return
        metadata = {"layer_metadata": {"geodamage_format": str(FORMAT)}}
        with new_file(self.path) as draft:
            write_layer(
                draft,
                "reviews",
                self._frame([], {}),
                qml(reviews_style()),
                geometry_type="Point",
                **metadata,
            )
            cells = self._frame([], {})[["reviewed_at", "geometry"]]
            write_layer(
                draft,
                "checked_cells",
                cells,
                qml(outline_style("#ffffff")),
                geometry_type="Polygon",
            )

    def _frame(
        self, geometries: list[shapely.Geometry], values: dict[str, object]
    ) -> gpd.GeoDataFrame:
        values = {"reviewed_at": dt.datetime.now(dt.UTC).isoformat(timespec="seconds"), **values}
        columns = {
            name: pd.Series(values.get(name), range(len(geometries)), dtype)
            for name, dtype in _COLUMNS.items()
        }
        return gpd.GeoDataFrame(columns, geometry=gpd.GeoSeries(geometries, crs=self.crs))

    def _append(self, layer: str, frame: gpd.GeoDataFrame) -> int:
        self.create()
        stored = pyogrio.read_info(self.path, layer)["crs"]
        with writing(self.path):
            write_layer(self.path, layer, frame.to_crs(stored) if self.crs else frame, append=True)
        with database(self.path) as connection:
            return int(connection.execute(f"SELECT max(fid) FROM {layer}").fetchone()[0])

    def add(self, places: list[shapely.Geometry], **values: object) -> int:
        """Save verdicts at the given buildings or points, and return the last one's row number."""
        return self._append(
            "reviews",
            self._frame(list(shapely.point_on_surface(usable(np.array(places, object)))), values),
        )

    def add_cell(self, cell: shapely.Polygon) -> int:
        """Record that a cell of the random sample was searched for missed buildings."""
        return self._append("checked_cells", self._frame([cell], {})[["reviewed_at", "geometry"]])

    def remove(self, layer: str, row: int) -> None:
        with database(self.path) as connection:
            connection.execute(f"DELETE FROM {layer} WHERE fid = ?", (row,))

    def read(self, layer: str = "reviews") -> gpd.GeoDataFrame:
        """Return a layer in the assessment's CRS, oldest row first."""
        if not self.path.exists():
            return self._frame([], {})
        try:
            version = (pyogrio.read_info(self.path, "reviews")["layer_metadata"] or {}).get(
                "geodamage_format", FORMAT
            )
            frame = pyogrio.read_dataframe(self.path, layer=layer, fid_as_index=True).sort_index()
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError):
            raise OutputError(
                f"{self.path} cannot be read as reviews; restore it or move it away."
            ) from None
        require_readable(self.path, int(version), FORMAT, OutputError)
        if frame.empty:
            return self._frame([], {})
        frame = frame.set_geometry(
            gpd.GeoSeries(in_crs(frame, str(self.path), self.crs), frame.index, self.crs)
        )
        if layer == "reviews":
            frame["verdict"] = as_verdicts(frame["verdict"], str(self.path))
            frame[["sample", "added"]] = (
                frame[["sample", "added"]].astype("boolean").fillna(False).astype(bool)
            )
            frame = frame[frame["verdict"].notna()]
        return frame[~lacks_geometry(frame)]


def match(
    reviews: gpd.GeoDataFrame, buildings: gpd.GeoDataFrame, crs: str | None, unit: float | None
) -> Verdicts:
    """Give each review to the building that it lies on or just beside. The latest one holds."""
    verdict, sampled = pd.Series(None, buildings.index, "string"), np.zeros(len(buildings), bool)
    if reviews.empty:
        return Verdicts(verdict, sampled, reviews)
    places, shapes = to_metres(
        [reviews.geometry.to_numpy(), usable(buildings.geometry.to_numpy())], crs, unit
    )
    review, building = shapely.STRtree(shapes).query(places, "dwithin", _NEAR_POINT_M)
    distance = shapely.distance(places[review], shapes[building])
    limit = np.where(shapely.area(shapes[building]) > 0, _NEAR_OUTLINE_M, _NEAR_POINT_M)
    # Someone who added a building could see that its neighbours were not it.
    near = distance <= np.where(reviews["added"].to_numpy(bool)[review], 0.01, limit)
    other = (
        reviews["building_id"].to_numpy(float, na_value=np.nan)[review]
        != buildings["building_id"].to_numpy()[building]
    )
    pairs = pd.DataFrame(
        {"review": review, "distance": distance.round(2), "other": other, "building": building}
    )[near]
    pairs = pairs.sort_values(["review", "distance", "other"]).drop_duplicates("review")
    latest = pairs.drop_duplicates("building", keep="last")
    verdict.iloc[latest["building"]] = reviews["verdict"].to_numpy()[latest["review"]]
    sampled[latest["building"]] = reviews["sample"].to_numpy(bool)[latest["review"]]
    loose = reviews.drop(reviews.index[pairs["review"]])
    loose = loose[~loose.geometry.duplicated(keep="last")]
    return Verdicts(verdict, sampled, loose[loose["verdict"].isin(GRADES)])


def final_grades(buildings: pd.DataFrame, verdict: pd.Series) -> pd.Series:
    """Return a person's verdict where there is one, and else the model's grade."""
    return verdict.mask((verdict == UNSURE).fillna(False)).fillna(
        buildings["damage"].astype("string")
    )
