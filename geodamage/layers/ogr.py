"""The formats that GDAL reads, such as GeoPackage, GeoJSON and Shapefile, zipped or not."""

from __future__ import annotations

import re
import warnings
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pyproj

from ..errors import LayerError
from .request import Found, Request, in_degrees_if_possible, inner_suffix, is_gzip, require_size

__all__ = ["read_ogr"]

# A delivery may hold each layer in several of these formats. The earliest here is taken.
_ZIPPED = (".gdb", ".gpkg", ".fgb", ".shp", ".geojson", ".kml")


def read_ogr(path: Path, request: Request) -> Found:
    suffix = inner_suffix(path)
    if suffix == ".zip":
        address = _inside_zip(path, request)
    elif is_gzip(path):
        address = f"/vsigzip/{path.resolve().as_posix()}"
    else:
        address = str(path.resolve())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = [name for name, geometry_type in pyogrio.list_layers(address) if geometry_type]
        if not names:
            raise LayerError(f"{path} has no geometry; give a layer with points or polygons.")
        # KML's layers are only the folders of one document.
        if len(names) > 1 and (request.layer or suffix not in (".kml", ".kmz")):
            names = [_chosen(path, names, request)]
        parts = [_read_one(path, address, name, request) for name in names]
    frame = pd.concat([part.frame for part in parts], ignore_index=True)
    if frame.crs is not None and not (frame.crs.is_geographic or frame.crs.is_projected):
        frame = frame.set_crs(None, allow_override=True)
    if suffix in (".geojson", ".json"):
        frame = in_degrees_if_possible(frame)
    return Found(frame, sum(part.total for part in parts))


def _chosen(path: Path, names: list[str], request: Request) -> str:
    """Return the layer that the user named, or else the preferred one.

    In a delivery whose names all start alike, the words after that start are enough.
    """
    if request.layer in names:
        return request.layer
    short_names = _shortened(names)
    if request.layer:
        matches = [
            name
            for name, short in zip(names, short_names, strict=True)
            if short != name and f"{short}_".lower().startswith(f"{request.layer}_".lower())
        ]
    else:
        matches = [n for n in names if request.preferred and re.search(request.preferred, n)]
    if len(matches) == 1:
        return matches[0]
    choices = ", ".join(short_names)
    if request.layer and not matches:
        raise LayerError(
            f"{path} has no layer {request.layer!r}; pick one of {choices} with --layer."
        )
    raise LayerError(f"{path} holds several layers ({choices}); pick one with --layer.")


def _shortened(names: list[str]) -> list[str]:
    """Leave out the leading words that all the layers of a delivery share."""
    words = [name.split("_") for name in names]
    while all(len(rest) > 1 and rest[0] == words[0][0] for rest in words):
        words = [rest[1:] for rest in words]
    return ["_".join(rest) for rest in words]


def _inside_zip(path: Path, request: Request) -> str:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
    members += [name.partition(".gdb/")[0] + ".gdb" for name in members if ".gdb/" in name]
    layers: dict[str, str] = {}
    for suffix in _ZIPPED:
        for member in sorted(members):
            if member.lower().endswith(suffix):
                layers.setdefault(member[: -len(suffix)], member)
    if not layers:
        raise LayerError(f"{path} holds no layer that can be read; unzip it and give the file.")
    names = {PurePosixPath(stem).name: member for stem, member in layers.items()}
    if len(names) < len(layers):
        names = layers
    name = next(iter(names)) if len(names) == 1 else _chosen(path, sorted(names), request)
    return f"/vsizip/{path.resolve().as_posix()}/{names[name]}"


def _read_one(path: Path, address: str, layer: str, request: Request) -> Found:
    options: dict[str, Any] = {}
    if address.lower().removesuffix(".gz").endswith("json"):
        options["DATE_AS_STRING"] = "YES"
    encoding = request.encoding if address.lower().endswith(".shp") else None
    info = pyogrio.read_info(address, layer, encoding, force_feature_count=True, **options)
    if request.limit:
        options["max_features"] = request.limit
    elif box := _box(info["crs"], request):
        options["bbox"] = box
    else:
        require_size(str(path), info["features"])
    frame = pyogrio.read_dataframe(
        address, layer, encoding, fid_as_index=True, on_invalid="fix", **options
    )
    if "bbox" in options:
        frame = frame.sort_index()  # A spatial index gives the rows in an order of its own.
    for name, dtype in zip(info["fields"], map(str, info["dtypes"]), strict=True):
        # pyogrio reads whole numbers and booleans as floats where any is null.
        if dtype.startswith(("int", "bool")) and frame[name].dtype.kind == "f":
            frame[name] = frame[name].astype("boolean" if dtype == "bool" else "Int64")
    name = info["fid_column"] or "fid"
    if name not in frame.columns and (name != "fid" or (request.keep_fid and _has_own_ids(frame))):
        frame.insert(0, name, frame.index)
    return Found(frame.reset_index(drop=True), info["features"])


def _box(stated_crs: str | None, request: Request) -> tuple[float, ...] | None:
    """Return the box to ask GDAL for, if there is no doubt about the layer's CRS."""
    if request.ground is None or bool(stated_crs) == bool(request.crs):
        return None
    crs = pyproj.CRS(stated_crs or request.crs)
    if not (crs.is_geographic or crs.is_projected):
        return None
    return request.ground.extent(crs.to_wkt())


def _has_own_ids(frame: gpd.GeoDataFrame) -> bool:
    """Tell whether feature ids say more than the row numbers, and are not in a column yet."""
    if frame.empty or "fid_input" in frame.columns:
        return False
    rows = np.arange(len(frame))
    return not (np.array_equal(frame.index, rows) or np.array_equal(frame.index, rows + 1))
