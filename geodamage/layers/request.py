"""What every reader of a layer is asked, and what it answers."""

from __future__ import annotations

import gzip
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import geopandas as gpd
import numpy as np
import shapely

from ..errors import LayerError
from ..geodesy import WGS84
from .ground import Ground

__all__ = [
    "ROWS_AT_A_TIME",
    "Found",
    "Request",
    "in_degrees_if_possible",
    "inner_suffix",
    "is_gzip",
    "open_bytes",
    "require_size",
]

MAX_FEATURES = 20_000_000
ROWS_AT_A_TIME = 20_000


@dataclass(frozen=True)
class Request:
    """How to read a file."""

    crs: str | None = None
    """The CRS to assume where the file states none."""
    layer: str | None = None
    encoding: str | None = None
    ground: Ground | None = None
    """If given, a reader may pass over any row that cannot lie there."""
    limit: int | None = None
    """If given, a reader may stop after this many rows."""
    preferred: str | None = None
    """A pattern for the layer to take from a delivery of several, if the user named none."""
    keep_fid: bool = False
    """Whether feature ids that are more than row numbers become a column."""


@dataclass(frozen=True)
class Found:
    """The rows that a reader kept, and how many there were in all."""

    frame: gpd.GeoDataFrame
    total: int


def is_gzip(path: Path) -> bool:
    """Go by the content, because a server or a browser may unpack a file and leave its name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def inner_suffix(path: Path) -> str:
    """Return the suffix that names a file's format, such as .csv for buildings.csv.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_bytes(path: Path) -> IO[Any]:
    return gzip.open(path) if is_gzip(path) else path.open("rb")  # type: ignore[return-value]


def require_size(name: str, count: int) -> None:
    if count > MAX_FEATURES:
        raise LayerError(
            f"{name} has {count:,} rows, over the limit of {MAX_FEATURES:,}; "
            "add --clip, or give a part of it."
        )


def in_degrees_if_possible(frame: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Settle the CRS for a format that is in degrees unless its numbers are too large for that."""
    if frame.crs is not None and not frame.crs.is_geographic:
        return frame
    xy = np.abs(shapely.get_coordinates(frame.geometry.to_numpy()))
    if len(xy) and np.median(xy.max(axis=1)) > 360:
        return frame.set_crs(None, allow_override=True)
    if frame.crs is None:
        frame.attrs["likely_crs"] = WGS84
    return frame
