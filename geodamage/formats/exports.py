"""Tables for people without GIS: CSV, xlsx, GeoJSON and KML. Text stays text in each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import geopandas as gpd
import msgspec
import numpy as np
import pandas as pd
import shapely

from ..geodesy import WGS84, reproject
from ..layers import usable, without_collisions
from .cells import batches, plain_values
from .kml import write_placemarks
from .xlsx import write_sheet

__all__ = ["Export", "write_csv"]

_DECIMALS = 7
_FORMULA = r"\s*[=+\-@\t\r]"
_SIGNED_NUMBER = r"\s*[+\-]\d+([.,]\d+)?"


def _inert(texts: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    texts = texts.astype("string")
    is_formula = texts.str.match(_FORMULA) & ~texts.str.fullmatch(_SIGNED_NUMBER)
    return texts.mask(is_formula.fillna(False), "'" + texts)


@dataclass(frozen=True)
class Export:
    """A layer made ready once, to be written in any of the formats."""

    attributes: pd.DataFrame
    shapes: np.ndarray
    """Flat, valid shapes in the layer's own CRS."""
    crs: str | None
    located: pd.DataFrame
    """The attributes with the longitude and latitude, or x and y, of a point on each shape."""

    @classmethod
    def of(cls, frame: gpd.GeoDataFrame) -> Export:
        crs = frame.crs.to_wkt() if frame.crs else None
        shapes = usable(frame.geometry.to_numpy())
        points = shapely.point_on_surface(shapes)
        xy = reproject(np.column_stack([shapely.get_x(points), shapely.get_y(points)]), crs, WGS84)
        xy = np.where(np.isfinite(xy), xy.round(_DECIMALS), np.nan)
        x, y = ("longitude", "latitude") if crs else ("x", "y")
        located = without_collisions(frame, (x, y)).assign(**{x: xy[:, 0], y: xy[:, 1]})
        return cls(without_collisions(frame, ()), shapes, crs, located)

    @cached_property
    def degrees(self) -> np.ndarray:
        """The shapes in longitude and latitude, with their outer rings anticlockwise."""
        xy, owners = shapely.get_coordinates(self.shapes, return_index=True)
        xy = reproject(xy, self.crs, WGS84)
        lost = ~np.isfinite(xy).all(axis=1)
        xy[lost] = 0
        # A shape across the antimeridian keeps to one side of it, or it would span the world.
        turns = np.round((xy[:, 0] - self.located["longitude"].to_numpy()[owners]) / 360)
        xy[:, 0] -= 360 * np.nan_to_num(turns)
        shapes = shapely.set_coordinates(self.shapes.copy(), xy.round(_DECIMALS))
        shapes[owners[lost]] = None
        backwards = ~shapely.is_ccw(shapely.get_exterior_ring(shapes))
        backwards |= shapely.get_num_interior_rings(shapes) > 0
        shapes[backwards] = shapely.orient_polygons(shapes[backwards])
        return np.asarray(shapes)

    def write_csv(self, path: Path) -> None:
        table = self.located.copy()
        for name in table.select_dtypes(["string", "object"]):
            table[name] = _inert(table[name])
        table.columns = _inert(table.columns.to_series())
        # Without the byte-order mark, Excel reads UTF-8 as the local code page.
        table.to_csv(path, index=False, encoding="utf-8-sig", lineterminator="\r\n")

    def write_xlsx(self, path: Path) -> None:
        write_sheet(path, path.stem, self.located)

    def write_geojson(self, path: Path) -> None:
        """Write RFC 7946 GeoJSON. GDAL's writer takes three times as long."""
        names = list(self.attributes.columns)
        with open(path, "wb") as file:
            file.write(b'{"type":"FeatureCollection","features":[\n')
            for rows in batches(np.arange(len(self.shapes))):
                columns = [plain_values(values) for _, values in self.attributes.iloc[rows].items()]
                features = [
                    {
                        "type": "Feature",
                        "properties": dict(zip(names, values, strict=True)),
                        "geometry": msgspec.Raw(shape or "null"),
                    }
                    for shape, *values in zip(
                        shapely.to_geojson(self.degrees[rows]), *columns, strict=True
                    )
                ]
                if rows[0] > 0:
                    file.write(b",\n")
                file.write(msgspec.json.encode(features)[1:-1])
            file.write(b"\n]}\n")

    def write_kml(self, path: Path, labels: pd.Series, legend: Mapping[str, str]) -> None:
        write_placemarks(path, self.attributes, self.degrees, labels, legend)


def write_csv(path: Path, frame: gpd.GeoDataFrame) -> None:
    """Write a layer's attributes, with the position of a point on each feature."""
    Export.of(frame).write_csv(path)
