"""Reads a layer of any form into a GeoDataFrame, with its rows in their order."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow
import pyogrio
import shapely

from ..errors import LayerError
from ..geodesy import parse_crs
from ..grid import Grid
from ..remote import display_name, is_url
from . import overture
from .geojson_lines import is_geojson_lines, read_geojson_lines
from .ground import Ground
from .ogr import read_ogr
from .parquet import is_geoparquet, is_parquet, read_parquet
from .placing import in_crs, require_overlap, usable
from .request import Found, Request, inner_suffix, require_size
from .services import Fetched, fetch_layer
from .tables import TABLE_SUFFIXES, read_table

__all__ = [
    "Layer",
    "LayerOptions",
    "NamedLayer",
    "is_regional",
    "layer_name",
    "read_aoi",
    "read_buildings",
    "read_if_whole",
    "read_layer",
    "reading",
]

Layer: TypeAlias = Any
"""A path, a URL, a GeoDataFrame or a GeoSeries."""

_PART_SUFFIXES = (".parquet", ".geoparquet", ".csv.gz", ".geojsonl.gz", ".geojsonl")
# Copernicus's names for the layers of a damage assessment.
_BUILDINGS_LAYER = r"_builtUp[PA]_"
_AOI_LAYER = r"_areaOfInterestA_"
_ROWS_TO_JUDGE_BY = 2000


@dataclass(frozen=True)
class LayerOptions:
    """What a layer does not say of itself."""

    crs: Any = None
    layer: str | None = None
    encoding: str | None = None

    def request(self) -> Request:
        return Request(parse_crs(self.crs, "--crs"), self.layer, self.encoding)


@dataclass(frozen=True)
class NamedLayer:
    """A layer that was read, with what a result must say of it."""

    name: str
    frame: gpd.GeoDataFrame
    left_out: int = 0
    """How many of its rows were left out because they are not near the imagery."""
    credit: str | None = None

    def notes(self) -> list[str]:
        """Return what a command's summary must say of the layer."""
        lines = []
        if self.left_out:
            lines.append(
                f"{self.left_out:,} rows of {self.name} are not near the imagery and were left out."
            )
        if self.credit:
            lines.append(f"Building outlines: {self.credit}")
        return lines


def layer_name(source: Layer) -> str:
    """Return a name for messages and outputs. A URL's token is left out."""
    return display_name(os.fspath(source)) if _is_name(source) else "the GeoDataFrame"


def read_layer(
    source: Layer, options: LayerOptions | None = None, may_be_empty: bool = False
) -> gpd.GeoDataFrame:
    """Read every row of a layer. Its CRS is its own, else `options.crs`, else None."""
    found = _read(source, (options or LayerOptions()).request())
    return found.frame if may_be_empty else _with_rows(found, source).frame


def read_aoi(source: Layer, options: LayerOptions) -> NamedLayer:
    """Read an area of interest."""
    found = _read(source, replace(options.request(), preferred=_AOI_LAYER))
    return NamedLayer(layer_name(source), _with_rows(found, source).frame)


def read_buildings(
    source: Layer,
    options: LayerOptions,
    grid: Grid,
    outlines: np.ndarray | None = None,
    *,
    aoi: NamedLayer | None = None,
    clip: bool = False,
) -> NamedLayer:
    """Read a layer of buildings: whole, or only near the imagery if it `is_regional` or `clip`.

    `outlines` are the extents of the imagery's files in the pixels of `grid`. Without them the
    imagery is taken to fill the grid.
    """
    if whole := read_if_whole(source, options, clip):
        return whole
    name = layer_name(source)
    request = _for_buildings(options)
    ground = _ground(grid, outlines, aoi)
    found = _with_rows(_read(source, replace(request, ground=ground)), source)
    near = found.frame[ground.holds(found.frame, name)] if len(found.frame) else found.frame
    if near.empty:
        if not (_is_overture(source) or _is_remote(source)):
            first = _read(source, replace(request, limit=_ROWS_TO_JUDGE_BY))
            part = name if len(first.frame) == found.total else f"{name} (going by its first rows)"
            require_overlap(first.frame, part, grid, grid.reaches)
        raise LayerError(
            f"None of the {found.total:,} rows of {name} is near the ground to be assessed; "
            "check that both are of the same place."
        )
    credit = overture.CREDIT if _is_overture(source) else None
    return NamedLayer(name, near.reset_index(drop=True), found.total - len(near), credit)


def read_if_whole(source: Layer, options: LayerOptions, clip: bool) -> NamedLayer | None:
    """Do what `read_buildings` does, unless that needs to know where the imagery is."""
    if clip or is_regional(source):
        return None
    found = _with_rows(_read(source, _for_buildings(options)), source)
    return NamedLayer(layer_name(source), found.frame)


def _for_buildings(options: LayerOptions) -> Request:
    return replace(options.request(), preferred=_BUILDINGS_LAYER, keep_fid=True)


def is_regional(source: Layer) -> bool:
    """Tell whether a layer has one of the forms in which whole regions are published."""
    if not _is_name(source):
        return False
    if _is_overture(source) or _is_remote(source):
        return True
    path = Path(source)
    with reading(path, None):
        if path.is_dir():
            return bool(_parts(path))
        if is_parquet(path):
            return not is_geoparquet(path)
        if path.suffix.lower() in TABLE_SUFFIXES:
            return is_geojson_lines(path)
        return path.suffix.lower() == ".gz"


def _is_name(source: Layer) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_remote(source: Layer) -> bool:
    return isinstance(source, str) and is_url(source)


def _is_overture(source: Layer) -> bool:
    """The word means Overture Maps. A file or folder of that name is written ./overture."""
    return isinstance(source, str) and source.lower() == overture.NAME


def _ground(grid: Grid, outlines: np.ndarray | None, aoi: NamedLayer | None) -> Ground:
    if aoi is None:
        return Ground.of(grid, outlines, None)
    require_overlap(aoi.frame, aoi.name, grid, grid.reaches)
    ground = Ground.of(grid, outlines, usable(in_crs(aoi.frame, aoi.name, grid.crs)))
    if ground.area.is_empty:
        raise LayerError(f"{aoi.name} lies between the imagery's files; give another --aoi.")
    return ground


def _with_rows(found: Found, source: Layer) -> Found:
    if found.total:
        return found
    if _is_overture(source):
        raise LayerError(
            "Overture Maps has no buildings there; "
            "leave out --buildings to find the buildings in the imagery."
        )
    raise LayerError(f"{layer_name(source)} has no rows; give a layer with points or polygons.")


def _read(source: Layer, request: Request) -> Found:
    if isinstance(source, gpd.GeoSeries):
        source = gpd.GeoDataFrame(geometry=source)
    if isinstance(source, gpd.GeoDataFrame) and source.active_geometry_name:
        found = Found(_tidied(source, request), len(source))
    elif _is_name(source):
        fetched = _files(source, request)
        files = fetched.files[:1] if request.limit else fetched.files
        try:
            parts = [_read_file(path, request) for path in files]
        except LayerError as error:
            if _is_remote(source):  # The user knows the URL, not its copy in the cache.
                raise LayerError(str(error).replace(str(files[0]), layer_name(source))) from None
            raise
        found = Found(_joined(parts), sum(part.total for part in parts) + fetched.not_sent)
    else:
        raise LayerError(
            f"A {type(source).__name__} is not a layer; "
            "give a path, or a GeoDataFrame with geometry."
        )
    require_size(layer_name(source), len(found.frame))
    return found


def _files(source: Layer, request: Request) -> Fetched:
    if _is_overture(source) and request.ground:
        return Fetched([overture.fetch_overture(request.ground)])
    if _is_remote(source):
        return fetch_layer(source, request.ground)
    return Fetched(_parts(Path(source)) or [Path(source)])


def _parts(folder: Path) -> list[Path]:
    """Return the files of a layer that was published in parts. GDAL reads any other folder."""
    if not folder.is_dir() or any(folder.glob("*.[sS][hH][pP]")):
        return []
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.name.lower().endswith(_PART_SUFFIXES)
        and path.is_file()
        and not any(name.startswith((".", "_")) for name in path.relative_to(folder).parts)
    ]


def _joined(parts: list[Found]) -> gpd.GeoDataFrame:
    first, *others = [part.frame for part in parts if len(part.frame)] or [parts[0].frame]
    if not others:
        return first
    if any((other.crs is None) != (first.crs is None) for other in others):
        raise LayerError("Only some parts of the layer state a CRS; give the others' with --crs.")
    others = [other.to_crs(first.crs) if first.crs else other for other in others]
    frame = pd.concat([first, *others], ignore_index=True)
    frame.attrs = first.attrs
    return frame


def _tidied(frame: gpd.GeoDataFrame, request: Request) -> gpd.GeoDataFrame:
    """Number the rows from 0, keeping a named index as a column, and fill in a missing CRS."""
    named = all(name and name not in frame.columns for name in frame.index.names)
    frame = frame.reset_index(drop=not named)
    if frame.crs is None:
        frame = frame.set_crs(request.crs) if request.crs else frame
        frame.attrs["assumed_crs"] = True
    return frame


def _read_file(path: Path, request: Request) -> Found:
    with reading(path, request.encoding):
        found = _reader_for(path)(path, request)
    return Found(_tidied(found.frame, request), found.total)


def _reader_for(path: Path) -> Callable[[Path, Request], Found]:
    """Choose a reader. Content comes before the name: Microsoft calls its GeoJSON lines .csv.gz."""
    if path.is_dir():
        return read_ogr
    if is_parquet(path) or path.suffix.lower() in (".parquet", ".geoparquet"):
        return read_parquet
    # GDAL reads GeoJSON lines too, but it passes over a broken line without a word.
    if is_geojson_lines(path):
        return read_geojson_lines
    return read_table if inner_suffix(path) in TABLE_SUFFIXES else read_ogr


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
    except (EOFError, zlib.error):
        raise LayerError(f"{path} is cut short or damaged; download it again.") from None
    except (
        pyogrio.errors.DataSourceError,
        pyogrio.errors.DataLayerError,
        pyarrow.ArrowException,
        shapely.errors.ShapelyError,
        zipfile.BadZipFile,
        OSError,
        LookupError,
        ValueError,
    ) as error:
        detail = str(error).split(";")[0].rstrip(". ")
        raise LayerError(
            f"Cannot read {path} ({detail}); download it again, or save it as a GeoPackage or CSV."
        ) from None
