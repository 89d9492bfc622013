"""GeoPackages that old QGIS releases open without a warning, each layer with its style inside."""

from __future__ import annotations

import errno
import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd
import pyogrio

from ..errors import OutputError

__all__ = ["database", "write_layer"]

_VERSION = "1.2"
# The spatial index's triggers name these, so SQLite wants them even for a change of attributes.
_SPATIAL_FUNCTIONS = ("ST_IsEmpty", "ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY")


def write_layer(
    path: Path, name: str, frame: gpd.GeoDataFrame, style: str | None = None, **options: Any
) -> None:
    """Add a layer to a GeoPackage, with a QML style that QGIS applies when it opens the layer."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.write_dataframe(
                frame, path, name, "GPKG", dataset_options={"VERSION": _VERSION}, **options
            )
        if style:
            text = dict.fromkeys(
                ("f_table_catalog", "f_table_schema", "styleSLD", "description", "owner", "ui"), ""
            )
            row = {
                "f_table_name": name,
                "f_geometry_column": "geom",
                "styleName": name,
                "styleQML": style,
                **text,
            }
            styles = pd.DataFrame(
                [{**row, "useAsDefault": True, "update_time": pd.Timestamp.now("UTC")}]
            )
            known = "layer_styles" in pyogrio.list_layers(path)[:, 0]
            pyogrio.write_dataframe(
                styles, path, "layer_styles", "GPKG", append=known, layer_options={"FID": "id"}
            )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OSError(errno.EIO, str(error)[-120:]) from None


@contextmanager
def database(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection for one transaction on attributes."""
    try:
        with closing(sqlite3.connect(path, timeout=10)) as connection, connection:
            for name in _SPATIAL_FUNCTIONS:
                connection.create_function(name, 1, lambda _: None)
            yield connection
    except sqlite3.Error as error:
        raise OutputError(
            f"Cannot update {path} ({error}); save and close it in QGIS, and check the disk."
        ) from None
