"""Reads a layer of any format into a GeoDataFrame with every row, in order."""

from __future__ import annotations

import os
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow
import pyogrio
import shapely

from ..errors import LayerError
from ..geodesy import WGS84, parse_crs
from .tables import TABLE_SUFFIXES, read_table

__all__ = ["MAX_FEATURES", "Layer", "LayerOptions", "layer_name", "read_layer", "reading"]

Layer: TypeAlias = Any
"""A path, a GeoDataFrame or a GeoSeries."""

MAX_FEATURES = 20_000_000
_ZIPPED = (".shp", ".gpkg", ".geojson", ".kml", ".fgb")
_ALWAYS_DEGREES = (".geojson", ".json", *TABLE_SUFFIXES)


@dataclass(frozen=True)
class LayerOptions:
    """What a layer does not say of itself."""

    crs: Any = None
    layer: str | None = None
    encoding: str | None = None


def layer_name(source: Layer) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the GeoDataFrame"


def read_layer(
    source: Layer, options: LayerOptions | None = None, may_be_empty: bool = False
) -> gpd.GeoDataFrame:
    """Read a layer. Its CRS is its own, else `options.crs`, else None."""
    options = options or LayerOptions()
    crs = parse_crs(options.crs, "--crs")
    if isinstance(source, gpd.GeoSeries):
        frame = gpd.GeoDataFrame(geometry=source)
    elif isinstance(source, gpd.GeoDataFrame) and source.active_geometry_name:
        frame = source
    elif isinstance(source, str | os.PathLike):
        frame = _read_file(Path(source), options, crs)
    else:
        raise LayerError(
            f"A {type(source).__name__} is no layer; give a path, or a GeoDataFrame with geometry."
        )
    if not len(frame) and not may_be_empty:
        raise LayerError(f"{layer_name(source)} has no rows; give a layer with points or polygons.")
    _require_size(layer_name(source), len(frame))
    named = all(name and name not in frame.columns for name in frame.index.names)
    frame = frame.reset_index(drop=not named)
    if frame.crs is None:
        frame = frame.set_crs(crs) if crs else frame
        frame.attrs["assumed_crs"] = True
    return frame


def _require_size(name: str, count: int) -> None:
    if count > MAX_FEATURES:
        raise LayerError(
            f"{name} has {count:,} rows, over the limit of {MAX_FEATURES:,}; "
            "clip it to the imagery."
        )


@contextmanager
def reading(path: Path, encoding: str | None) -> Iterator[None]:
    """Turn the ways in which reading a layer or table can fail into one line."""
    if not path.exists():
        raise LayerError(f"{path} does not exist; check the path.")
    try:
        yield
    except UnicodeError:
        raise LayerError(
            f"{path} is not {encoding or 'UTF-8'} text; name its encoding, such as "
            "--encoding cp1252 or --encoding utf-16."
        ) from None
    except (
        pyogrio.errors.DataSourceError,
        pyogrio.errors.DataLayerError,
        pyarrow.ArrowException,
        zipfile.BadZipFile,
        OSError,
        LookupError,
        ValueError,
    ) as error:
        detail = str(error).split(";")[0].rstrip(". ")
        raise LayerError(
            f"Cannot read {path} ({detail}); save it again as a GeoPackage or CSV."
        ) from None


def _read_file(path: Path, options: LayerOptions, crs: str | None) -> gpd.GeoDataFrame:
    suffix = path.suffix.lower()
    with reading(path, options.encoding):
        if suffix in TABLE_SUFFIXES:
            frame = read_table(path, options.layer, options.encoding, crs)
            frame.attrs["assumed_crs"] = True
        elif suffix in (".parquet", ".geoparquet"):
            frame = gpd.read_parquet(path)
        else:
            frame = _read_ogr(path, options)
    if suffix in _ALWAYS_DEGREES and (frame.crs is None or frame.crs.is_geographic):
        # These formats are in degrees unless told otherwise, or unless their numbers cannot be.
        xy = np.abs(shapely.get_coordinates(frame.geometry.to_numpy()))
        if len(xy) and np.median(xy.max(axis=1)) > 360:
            return frame.set_crs(None, allow_override=True)
        if frame.crs is None:
            frame.attrs["likely_crs"] = WGS84
    return frame


def _inside_zip(path: Path, layer: str | None) -> str:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
    found = {name for name in names if name.lower().endswith(_ZIPPED)}
    found |= {name.partition(".gdb/")[0] + ".gdb" for name in names if ".gdb/" in name}
    found = {name for name in found if Path(name).stem == layer} or found
    if len(found) != 1:
        names = sorted(Path(name).stem for name in found)
        raise LayerError(
            f"{path} holds {len(found)} layers ({', '.join(names)}); pick one with --layer."
        )
    return f"/vsizip/{path.resolve().as_posix()}/{found.pop()}"


def _read_ogr(path: Path, options: LayerOptions) -> gpd.GeoDataFrame:
    suffix = path.suffix.lower()
    address = _inside_zip(path, options.layer) if suffix == ".zip" else str(path.resolve())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = [name for name, geometry_type in pyogrio.list_layers(address) if geometry_type]
        if options.layer and (options.layer in names or len(names) > 1):
            if options.layer not in names:
                raise LayerError(
                    f"{path} has no layer {options.layer!r}; "
                    f"pick one of {', '.join(names)} with --layer."
                )
            names = [options.layer]
        if not names:
            raise LayerError(f"{path} has no geometry; give a layer with points or polygons.")
        # KML's layers are only the folders of one document.
        if len(names) > 1 and suffix not in (".kml", ".kmz"):
            raise LayerError(
                f"{path} holds several layers ({', '.join(names)}); pick one with --layer."
            )
        frames = [_read_one(path, address, name, options.encoding) for name in names]
    frame = pd.concat(frames, ignore_index=True)
    if frame.crs is not None and not (frame.crs.is_geographic or frame.crs.is_projected):
        frame = frame.set_crs(None, allow_override=True)
    return frame


def _read_one(path: Path, address: str, layer: str, encoding: str | None) -> gpd.GeoDataFrame:
    keep_text = {"DATE_AS_STRING": "YES"} if address.lower().endswith("json") else {}
    encoding = encoding if address.lower().endswith(".shp") else None
    info = pyogrio.read_info(address, layer, encoding, **keep_text)
    _require_size(str(path), info["features"])
    frame = pyogrio.read_dataframe(
        address, layer, encoding, fid_as_index=True, on_invalid="fix", **keep_text
    )
    for name, dtype in zip(info["fields"], map(str, info["dtypes"]), strict=True):
        # pyogrio reads whole numbers and booleans as floats where any is null.
        if dtype.startswith(("int", "bool")) and frame[name].dtype.kind == "f":
            frame[name] = frame[name].astype("boolean" if dtype == "bool" else "Int64")
    if info["fid_column"] not in ("", "fid", *frame.columns):
        frame.insert(0, info["fid_column"], frame.index)
    return frame.reset_index(drop=True)
