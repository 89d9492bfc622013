"""`reviews.gpkg`: people's verdicts, as points, kept apart from the model's grades."""

from __future__ import annotations

import datetime as dt
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import shapely

from ..errors import LayerError, OutputError
from ..files import new_file
from ..formats.geopackage import add_columns, insert_rows, read_rows, roll_back, write_layer
from ..formats.styles import outline_style, qml, reviews_style
from ..geodesy import reproject
from ..layers.scales import convert
from ..palette import VERDICTS
from ..versions import require_readable

__all__ = ["Reviews", "as_verdicts", "now"]

FORMAT = 2
_COLUMNS = {
    "reviews": {
        "verdict": "string",
        "building_id": "Int64",
        "sample": "boolean",
        "added": "boolean",
        "reviewed_at": "string",
        "reviewer": "string",
        "run": "Int64",
        "model_damage": "string",
        "saved_for": "string",
    },
    "checked_cells": {"reviewed_at": "string", "reviewer": "string"},
}


def now() -> str:
    return dt.datetime.now(dt.UTC).isoformat(timespec="seconds")


def as_verdicts(values: pd.Series, where: str) -> pd.Series:
    """Return typed verdicts in our spelling, whichever damage scale they were typed on."""
    names: dict[Any, str | None] = {}
    for text in values.dropna().unique():
        plain = str(text).strip().lower().replace(" ", "-").replace("_", "-")
        if not plain or plain in VERDICTS:
            names[text] = plain or None
            continue
        try:
            names[text] = convert([str(text).strip()], "joint")[0]
        except LayerError:
            raise LayerError(
                f"{where} has the verdict {text!r}; change it to one of: {', '.join(VERDICTS)}."
            ) from None
    return values.map(names).astype("string")


def _no_rows(layer: str) -> pd.DataFrame:
    return pd.DataFrame({name: pd.Series(dtype=kind) for name, kind in _COLUMNS[layer].items()})


@dataclass(frozen=True)
class Reviews:
    """The file. No run replaces it, and tables that others put in it are left alone.

    A verdict belongs to its `building_id` while its `saved_for` holds: that names the assessment
    and the place at which the point was saved. A point that was drawn, moved or copied in a GIS,
    or that comes from format 1 or from another folder, belongs to the building under it.
    """

    path: Path
    crs: str | None
    """The assessment's CRS, in which geometries come and go. The file keeps its first one."""
    uid: str
    """The assessment's own name, which no other has."""

    def create(self) -> None:
        if self.path.exists():
            return
        with new_file(self.path) as draft:
            write_layer(
                draft,
                "reviews",
                self._empty("reviews"),
                qml(reviews_style()),
                geometry_type="Point",
                layer_metadata={"geodamage_format": str(FORMAT)},
            )
            style = qml(outline_style("#ffffff"))
            cells = self._empty("checked_cells")
            write_layer(draft, "checked_cells", cells, style, geometry_type="Polygon")

    def _empty(self, layer: str) -> gpd.GeoDataFrame:
        return gpd.GeoDataFrame(_no_rows(layer), geometry=gpd.GeoSeries([], crs=self.crs))

    @cached_property
    def stored_crs(self) -> str | None:
        """The CRS of the file itself."""
        if not self.path.exists():
            return self.crs
        roll_back(self.path)
        try:
            facts = pyogrio.read_info(self.path, "reviews")
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError):
            raise OutputError(
                f"{self.path} cannot be read as reviews; restore it or move it away."
            ) from None
        version = (facts["layer_metadata"] or {}).get("geodamage_format", FORMAT)
        require_readable(self.path, int(version), FORMAT, OutputError)
        return facts["crs"] if self.crs else None

    def _places(self, points: np.ndarray) -> list[str]:
        xy = zip(shapely.get_x(points).tolist(), shapely.get_y(points).tolist(), strict=True)
        return [f"{self.uid} {x:.7f} {y:.7f}" for x, y in xy]

    def read(self, layer: str = "reviews") -> gpd.GeoDataFrame:
        """Return a layer in the assessment's CRS, oldest row first, indexed by row number.

        Verdicts gain the column `place`, which is what their `saved_for` would be today.
        """
        stored_crs = self.stored_crs
        frame = read_rows(self.path, layer) if self.path.exists() else self._empty(layer)
        shapes = frame.geometry.to_numpy()
        table = pd.DataFrame(frame).reindex(columns=list(_COLUMNS[layer])).astype(_COLUMNS[layer])
        moved = shapely.transform(shapes, lambda xy: reproject(xy, stored_crs, self.crs))
        frame = gpd.GeoDataFrame(table, geometry=gpd.GeoSeries(moved, table.index, self.crs))
        if layer != "reviews":
            return frame[frame.geometry.notna()]
        frame["verdict"] = as_verdicts(frame["verdict"], str(self.path))
        frame[["sample", "added"]] = frame[["sample", "added"]].fillna(False).astype(bool)
        frame["place"] = pd.Series(self._places(shapes), frame.index, "string")
        return frame[frame["verdict"].notna()]

    def upgrade(self, connection: sqlite3.Connection) -> None:
        """Give a file of format 1 the columns that it lacks."""
        for layer in _COLUMNS:
            add_columns(connection, layer, _no_rows(layer))

    def append(
        self,
        connection: sqlite3.Connection,
        layer: str,
        rows: Sequence[Mapping[str, Any]],
        shapes: np.ndarray,
    ) -> list[int]:
        """Add rows, with shapes in the assessment's CRS, and return their numbers."""
        stored = shapely.transform(shapes, lambda xy: reproject(xy, self.crs, self.stored_crs))
        rows = [{"reviewed_at": now(), **row} for row in rows]
        if layer == "reviews":
            places = self._places(stored)
            rows = [{**row, "saved_for": place} for row, place in zip(rows, places, strict=True)]
        return insert_rows(connection, layer, rows, list(stored))
