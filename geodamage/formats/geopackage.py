"""GeoPackages that old QGIS releases open without a warning, each layer with its style inside.

GDAL reads and writes whole layers. Single rows are changed in SQLite, because GDAL, through
pyogrio, can neither update a row nor put several files in one transaction.
"""

from __future__ import annotations

import errno
import shutil
import sqlite3
import struct
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd
import pyarrow
import pyogrio
import pyproj
import shapely

from ..errors import OutputError

__all__ = [
    "add_columns",
    "database",
    "has_other_layers",
    "has_table",
    "insert_rows",
    "keep_other_layers",
    "quoted",
    "read_rows",
    "roll_back",
    "update_rows",
    "write_layer",
]

_VERSION = "1.2"
_GDAL_ERRORS = (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError)
_ENVELOPE_BYTES = (0, 32, 48, 48, 64)
_SQL_TYPES = {"b": "BOOLEAN", "i": "INTEGER", "u": "INTEGER", "f": "REAL"}


def write_layer(
    path: Path, name: str, frame: pd.DataFrame, style: str | None = None, **options: Any
) -> None:
    """Add a layer to a GeoPackage, with a QML style that QGIS applies when it opens the layer."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.write_dataframe(
                frame, path, name, "GPKG", dataset_options={"VERSION": _VERSION}, **options
            )
        if style:
            _write_style(path, name, style)
    except _GDAL_ERRORS as error:
        raise OSError(errno.EIO, str(error)[-120:]) from None


def _write_style(path: Path, layer: str, style: str) -> None:
    """Replace our style of a layer. One that a user saved in QGIS stays the default."""
    user_has_default = False
    with database(path) as connection:
        has_styles = has_table(connection, "layer_styles")
        if has_styles:
            rows = "FROM layer_styles WHERE f_table_name = :layer"
            names = {"layer": layer}
            connection.execute(f"DELETE {rows} AND styleName = :layer AND styleSLD = ''", names)
            found = connection.execute(f"SELECT 1 {rows} AND useAsDefault", names)
            user_has_default = found.fetchone() is not None
    empty = ("f_table_catalog", "f_table_schema", "styleSLD", "description", "owner", "ui")
    row = {
        "f_table_name": layer,
        "f_geometry_column": "geom",
        "styleName": layer,
        "styleQML": style,
        **dict.fromkeys(empty, ""),
        "useAsDefault": not user_has_default,
        "update_time": pd.Timestamp.now("UTC"),
    }
    pyogrio.write_dataframe(
        pd.DataFrame([row]),
        path,
        "layer_styles",
        "GPKG",
        append=has_styles,
        layer_options={"FID": "id"},
    )


def roll_back(path: Path) -> None:
    """Undo a transaction that a kill cut short. GDAL cannot, as it opens a file only to read."""
    if path.with_name(f"{path.name}-journal").exists():
        with database(path) as connection:
            has_table(connection, "gpkg_contents")


def read_rows(path: Path, layer: str) -> gpd.GeoDataFrame:
    """Read a layer by its row numbers, with each column of a type that is written back the same."""
    roll_back(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            facts, table = pyogrio.read_arrow(path, layer, return_fids=True)
    except _GDAL_ERRORS:
        raise OutputError(
            f"Cannot read the layer {layer} of {path}; restore that file from a copy, or move it "
            "away and run geodamage infer again."
        ) from None
    columns = {name: _as_series(table[name]) for name in table.column_names}
    numbers = columns.pop(facts["fid_column"]).to_numpy()
    frame = pd.DataFrame(columns)
    if facts["geometry_type"]:
        shapes = shapely.from_wkb(frame.pop(facts["geometry_name"]), on_invalid="fix")
        crs = facts["crs"] and pyproj.CRS(facts["crs"])
        on_earth = crs and (crs.is_geographic or crs.is_projected)
        frame = gpd.GeoDataFrame(frame, geometry=shapes, crs=crs if on_earth else None)
    return frame.set_axis(numbers).sort_index()


def _as_series(values: pyarrow.ChunkedArray) -> pd.Series:
    kind = values.type
    is_whole = pyarrow.types.is_integer(kind) or pyarrow.types.is_boolean(kind)
    if is_whole and values.null_count:
        # NumPy would make these floats, which changes a long id.
        nullable = pd.BooleanDtype() if pyarrow.types.is_boolean(kind) else pd.Int64Dtype()
        return values.to_pandas(types_mapper=lambda _: nullable)
    if pyarrow.types.is_date(kind):
        return values.to_pandas(types_mapper=pd.ArrowDtype)
    return values.to_pandas()


def has_other_layers(path: Path, ours: Collection[str]) -> bool:
    """Tell whether a user has saved a layer, a table, a style or a project in one of our files."""
    with database(path) as connection:
        found = connection.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
        names = {name for (name,) in found if not name.startswith(("gpkg_", "rtree_", "sqlite_"))}
        if names - {*ours, "layer_styles"}:
            return True
        styles = "SELECT 1 FROM layer_styles WHERE styleSLD IS NOT ''"
        return "layer_styles" in names and connection.execute(styles).fetchone() is not None


def keep_other_layers(old: Path, new: Path, ours: Collection[str]) -> None:
    """Start the file `new` as a copy of `old`, if a user has saved anything else in that."""
    if has_other_layers(old, ours):
        shutil.copyfile(old, new)


def _shape(blob: bytes) -> shapely.Geometry:
    envelope = _ENVELOPE_BYTES[blob[3] >> 1 & 0b111]
    return shapely.from_wkb(blob[8 + envelope :])


def _bound(side: int, blob: bytes) -> float:
    return float(_shape(blob).bounds[side])


@contextmanager
def database(path: Path, attached: Path | None = None) -> Iterator[sqlite3.Connection]:
    """Yield a connection for one transaction. An `attached` file's schema is called `attached`."""

    def address(file: Path) -> str:
        if not file.exists():  # SQLite would make an empty one.
            raise sqlite3.OperationalError(f"{file.name} is missing")
        return str(file)

    try:
        with closing(sqlite3.connect(address(path), timeout=10)) as connection, connection:
            # The triggers of a spatial index call these.
            connection.create_function("ST_IsEmpty", 1, lambda blob: blob and _shape(blob).is_empty)
            for side, name in enumerate(("ST_MinX", "ST_MinY", "ST_MaxX", "ST_MaxY")):
                connection.create_function(name, 1, partial(_bound, side))
            if attached:
                connection.execute("ATTACH ? AS attached", (address(attached),))
            yield connection
    except sqlite3.Error as error:
        raise OutputError(
            f"Cannot update {path} ({error}); save and close it in QGIS, and check the disk."
        ) from None


def quoted(name: str) -> str:
    """Return a column's name as SQL takes it, whatever characters it has."""
    return '"' + name.replace('"', '""') + '"'


def has_table(connection: sqlite3.Connection, name: str) -> bool:
    found = connection.execute("SELECT 1 FROM pragma_table_info(?)", (name,))
    return found.fetchone() is not None


def add_columns(connection: sqlite3.Connection, layer: str, frame: pd.DataFrame) -> None:
    """Give a layer those of a frame's columns that it lacks."""
    found = connection.execute("SELECT lower(name) FROM pragma_table_info(?)", (layer,))
    present = {name for (name,) in found}
    for name, dtype in frame.dtypes.items():
        if name.lower() not in present:
            kind = _SQL_TYPES.get(dtype.kind, "TEXT")
            connection.execute(f"ALTER TABLE {layer} ADD COLUMN {quoted(name)} {kind}")


def _plain(value: Any) -> Any:
    if pd.isna(value):
        return None
    return value.isoformat() if hasattr(value, "isoformat") else value


def update_rows(connection: sqlite3.Connection, layer: str, values: pd.Series) -> None:
    """Set one column, which `values` is named for, in the rows that its index numbers."""
    connection.executemany(
        f"UPDATE {layer} SET {quoted(str(values.name))} = ? WHERE rowid = ?",
        zip(map(_plain, values.tolist()), values.index.tolist(), strict=True),
    )


def insert_rows(
    connection: sqlite3.Connection,
    layer: str,
    rows: Sequence[Mapping[str, Any]],
    shapes: Sequence[shapely.Geometry | None],
    schema: str = "main",
) -> list[int]:
    """Append rows, with shapes in the layer's CRS, and return their numbers."""
    column, srs = connection.execute(
        f"SELECT column_name, srs_id FROM {schema}.gpkg_geometry_columns WHERE table_name = ?",
        (layer,),
    ).fetchone()
    header = struct.pack("<2sBBi", b"GP", 0, 1, srs)
    numbers = []
    for row, shape in zip(rows, shapes, strict=True):
        blob = None if shape is None else header + shapely.to_wkb(shape, flavor="iso")
        values = {**{name: _plain(value) for name, value in row.items()}, column: blob}
        names, marks = ", ".join(map(quoted, values)), ", ".join("?" for _ in values)
        sql = f"INSERT INTO {layer} ({names}) VALUES ({marks})"
        numbers.append(int(connection.execute(sql, [*values.values()]).lastrowid or 0))
    # A reader works out an extent that is not stated.
    connection.execute(
        f"UPDATE {schema}.gpkg_contents SET min_x = NULL, min_y = NULL, max_x = NULL, "
        "max_y = NULL WHERE table_name = ?",
        (layer,),
    )
    return numbers
