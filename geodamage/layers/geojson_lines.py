"""Files with one GeoJSON feature on each line, as Microsoft publishes its building outlines."""

from __future__ import annotations

import codecs
import itertools
import json
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from ..errors import LayerError
from ..geodesy import WGS84
from .ground import meets
from .request import ROWS_AT_A_TIME, Found, Request, in_degrees_if_possible, open_bytes

__all__ = ["is_geojson_lines", "read_geojson_lines"]

_PADDING = codecs.BOM_UTF8 + b"\x1e \t\r\n"
_LONGEST_FIRST_LINE = 2**22
_NUMBER = r"-?\d+\.?\d*(?:[eE][-+]?\d+)?"
_FIRST_CORNER = rf'"coordinates"\s*:[\s\[]+(?P<x>{_NUMBER})\s*,\s*(?P<y>{_NUMBER})'
# Parsing every line is slow, so a line is judged by its first corner. An outline is taken to reach
# no further than this from there: about 2 km.
_REACH_DEGREES = 0.02
_REACH_PROJECTED = 2000


def is_geojson_lines(path: Path) -> bool:
    """Tell whether a file's first line is a whole feature, whatever the file is called."""
    with open_bytes(path) as file:
        line = file.readline(_LONGEST_FIRST_LINE).strip(_PADDING).partition(b"\r")[0]
    try:
        keys = json.loads(line).keys()
    except (ValueError, AttributeError):
        return False
    # Only a whole GeoJSON file, which may hold a single feature, can state a CRS.
    return ("geometry" in keys or "coordinates" in keys) and "crs" not in keys


def read_geojson_lines(path: Path, request: Request) -> Found:
    boxes = None
    if request.ground:
        # The numbers are degrees, as GeoJSON demands, or else in the CRS that the user gave.
        boxes = np.concatenate([request.ground.boxes(crs) for crs in {None, request.crs}])
    kept, total = [], 0
    with open_bytes(path) as file:
        stream = itertools.islice((line for line in file if not line.isspace()), request.limit)
        while lines := list(itertools.islice(stream, ROWS_AT_A_TIME)):
            rows = range(len(lines)) if boxes is None else _possibly_in(lines, boxes)
            features = [_feature(path, lines[row], total + row + 1) for row in rows]
            if boxes is not None and features:
                bounds = shapely.bounds([shape for _, shape in features])
                features = list(itertools.compress(features, meets(bounds, boxes)))
            kept += features
            total += len(lines)
            _feature(path, lines[-1], total)  # A file that was cut short ends in half a line.
    table = pd.DataFrame([values for values, _ in kept], dtype=object).convert_dtypes()
    geometry = gpd.GeoSeries([shape for _, shape in kept], crs=WGS84)
    return Found(in_degrees_if_possible(gpd.GeoDataFrame(table, geometry=geometry)), total)


def _possibly_in(lines: list[bytes], boxes: np.ndarray) -> list[int]:
    """Return the lines whose first corner is within reach of some boxes, or cannot be found."""
    is_degrees = np.abs(boxes).max(axis=1, keepdims=True) <= 360
    boxes = boxes + np.where(is_degrees, _REACH_DEGREES, _REACH_PROJECTED) * [-1, -1, 1, 1]
    corners = pc.extract_regex(pa.array(lines, pa.large_binary()), _FIRST_CORNER).flatten()
    xy = np.column_stack([np.asarray(axis.cast("large_string").cast("f8")) for axis in corners])
    unclear = np.isnan(xy[:, 0])
    return np.flatnonzero(meets(np.hstack([xy, xy]), boxes) | unclear).tolist()


def _feature(path: Path, line: bytes, number: int) -> tuple[dict[str, Any], Any]:
    """Return a line's attributes and its geometry."""
    try:
        feature = json.loads(line.strip(_PADDING))
        outline = feature if "coordinates" in feature else feature["geometry"]
        values = {"id": feature["id"]} if "id" in feature else {}
        values |= feature.get("properties") or {}
        return values, shapely.geometry.shape(outline) if outline else None
    except (ValueError, LookupError, TypeError, AttributeError, shapely.errors.ShapelyError):
        raise LayerError(
            f"Row {number:,} of {path} is not a GeoJSON feature; "
            "download the file again, or delete that line."
        ) from None
