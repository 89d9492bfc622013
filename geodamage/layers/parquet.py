"""GeoParquet, and plain Parquet with a geometry column or coordinate columns."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyproj
import shapely

from ..errors import LayerError
from ..geodesy import WGS84
from .coordinates import geometry_columns, parse_geometry
from .ground import meets
from .request import ROWS_AT_A_TIME, Found, Request, in_degrees_if_possible, require_size

__all__ = ["is_geoparquet", "is_parquet", "read_parquet"]

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_WKB_NAMES = ("geometry", "geom", "wkb", "wkb_geometry", "geometry_wkb", "the_geom", "shape")


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def is_geoparquet(path: Path) -> bool:
    return b"geo" in (pq.read_schema(path).metadata or {})


def read_parquet(path: Path, request: Request) -> Found:
    with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        total = file.metadata.num_rows
        reader = _Reader(path, file.schema_arrow, request.crs)
        if request.limit and total:
            table = pa.Table.from_batches([next(file.iter_batches(request.limit))])
        elif request.ground:
            batches = _within(file, reader, request.ground.boxes(reader.crs))
            table = pa.Table.from_batches(batches, file.schema_arrow)
        else:
            require_size(str(path), total)
            table = file.read()
    return Found(reader.frame(table), total)


def _within(file: pq.ParquetFile, reader: _Reader, boxes: np.ndarray) -> Iterator[pa.RecordBatch]:
    """Yield the rows that meet some boxes, passing over whole row groups where statistics allow."""
    for group in range(file.num_row_groups):
        extent = _stated_extent(file.metadata.row_group(group))
        if extent is None or meets(extent, boxes).any():
            for batch in file.iter_batches(ROWS_AT_A_TIME, [group], use_threads=False):
                yield batch.filter(meets(reader.bounds(batch), boxes))


def _stated_extent(group: pq.RowGroupMetaData) -> np.ndarray | None:
    """Return a row group's (1, 4) bounds, from the statistics of GeoParquet's bbox column."""
    columns = (group.column(index) for index in range(group.num_columns))
    statistics = {column.path_in_schema: column.statistics for column in columns}
    corners = [statistics.get(f"bbox.{corner}") for corner in _CORNERS]
    known = [corner for corner in corners if corner and corner.has_min_max]
    if len(known) < len(_CORNERS):
        return None
    return np.array([[known[0].min, known[1].min, known[2].max, known[3].max]])


class _Reader:
    """Finds the geometry in the tables of one file."""

    def __init__(self, path: Path, schema: pa.Schema, assumed_crs: str | None) -> None:
        self.path = path
        self.crs = assumed_crs
        self.geo: dict[str, Any] = json.loads((schema.metadata or {}).get(b"geo", "{}"))
        self.positions = [
            name for names in geometry_columns(schema.names).values() for name in names
        ]
        binary = [
            field.name
            for field in schema
            if field.name.lower() in _WKB_NAMES and "binary" in str(field.type)
        ]
        self.column = self.geo.get("primary_column") or next(iter(binary), None)
        if self.geo:
            # GeoParquet's rule: no "crs" means WGS 84, and a null one means that it is unknown.
            stated = self.geo["columns"][self.column].get("crs", WGS84)
            self.crs = pyproj.CRS(stated).to_wkt() if stated else assumed_crs
        if not (self.column or self.positions):
            raise LayerError(
                f"{path} has no geometry; it needs a WKB or WKT column named geometry, "
                "or columns named longitude and latitude."
            )

    def _decoded(self, table: pa.Table, name: str) -> np.ndarray:
        encoding = self.geo["columns"][name]["encoding"].lower() if self.geo else "wkb"
        if encoding == "wkb":
            return np.asarray(shapely.from_wkb(np.asarray(table[name]), on_invalid="fix"))
        marks = {"ARROW:extension:name": f"geoarrow.{encoding}"}
        schema = pa.schema([table.schema.field(name).with_metadata(marks)])
        return gpd.GeoDataFrame.from_arrow(pa.table([table[name]], schema=schema))[name].to_numpy()

    def _geometry(self, table: pa.Table) -> tuple[np.ndarray, str | None, list[str]]:
        """Return the geometries, their CRS, and the columns that hold nothing else."""
        if self.column:
            return self._decoded(table, self.column), self.crs, [self.column]
        cells = {
            name: table[name].cast("string").fill_null("").to_pylist() for name in self.positions
        }
        rows = list(range(1, len(table) + 1))
        geometry, crs, used = parse_geometry(self.path, cells, rows, self.crs)
        return geometry, crs, [name for name, numbers in used.items() if numbers is None]

    def bounds(self, batch: pa.RecordBatch) -> np.ndarray:
        """Return each row's (n, 4) bounds, from a bbox column if there is one."""
        box = batch["bbox"] if "bbox" in batch.schema.names else None
        if isinstance(box, pa.StructArray) and set(_CORNERS) <= {field.name for field in box.type}:
            return np.column_stack([np.asarray(box.field(corner), float) for corner in _CORNERS])
        return np.asarray(shapely.bounds(self._geometry(pa.Table.from_batches([batch]))[0]))

    def frame(self, table: pa.Table) -> gpd.GeoDataFrame:
        geometry, crs, spent = self._geometry(table)
        described = self.geo.get("columns", {})
        if covering := described.get(self.column, {}).get("covering"):
            spent.append(covering["bbox"]["xmin"][0])
        attributes = table.drop_columns(spent).to_pandas(types_mapper=_whole_numbers)
        for name in described.keys() - {self.column}:
            attributes[name] = shapely.to_wkt(self._decoded(table, name), rounding_precision=-1)
        index = attributes.index if len(attributes) else None
        frame = gpd.GeoDataFrame(attributes, geometry=gpd.GeoSeries(geometry, index, crs))
        if self.geo:
            return frame
        frame.attrs["assumed_crs"] = True
        return in_degrees_if_possible(frame)


def _whole_numbers(kind: pa.DataType) -> pd.Int64Dtype | None:
    """Keep whole numbers whole where some are null. As floats, long ids would change."""
    return pd.Int64Dtype() if pa.types.is_signed_integer(kind) else None
