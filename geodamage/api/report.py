"""`geodamage.report`: a page for officials, and tables for people without GIS."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import geopandas as gpd

from ..errors import OptionError, require_choice, require_range
from ..formats.exports import Export
from ..formats.folders import check_folder, draft_folder
from ..layers import (
    Layer,
    LayerOptions,
    column_named,
    layer_name,
    read_layer,
    require_overlap,
    without_collisions,
)
from ..layers.scales import convert, scale_named
from ..pages.report import Request, render_report
from ..pages.tallies import Districts, Units
from ..palette import GRADES
from ..pipeline.upkeep import refresh
from ..workers import in_threads, worker_count
from .assessment import Assessment

__all__ = ["EXPORTS", "report"]

EXPORTS = ("csv", "xlsx", "geojson", "kml")
_TABLES = ("csv", "xlsx")


def report(
    assessment: str | os.PathLike[str],
    *,
    incident: str | None = None,
    agency: str | None = None,
    author: str | None = None,
    by: Layer | Sequence[Layer] | None = None,
    name_field: str | None = None,
    address_field: str | None = None,
    scale: str | None = None,
    pictures: int = 300,
    export: str | Sequence[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    crs: Any = None,
    layer: str | None = None,
    encoding: str | None = None,
) -> list[Path]:
    """Write `report.html`, which an official can read unaided, and the buildings as tables.

    Args:
        assessment: The folder that `infer` wrote, or the `Assessment` that it returned.
        incident: The name of the event, which becomes the report's title.
        agency: The organisation that issues the report.
        author: The person who prepared it.
        by: What to count by: a layer of districts, the name of a column, or a list of these.
        name_field: The column of the districts' layer that holds their names. By default it is
            found from the columns' names and values.
        address_field: The column that holds each building's address. By default it is found from
            the columns' names.
        scale: The damage scale that the report uses and the tables gain a column for: `dins`,
            `fema`, `ems`, `unosat` or `binary`. By default, geodamage's own four grades.
        pictures: The most destroyed buildings to show pictures of. The rest are listed.
        export: Any of `csv`, `xlsx`, `geojson` and `kml`, or `none`. By default, all that fit.
        output: The folder to write to. By default, the assessment's own.
        overwrite: Whether to replace an earlier report. An input is never replaced.
        crs: The coordinate system of the districts, if their file does not state it.
        layer: The layer that holds the districts, if their file has several.
        encoding: The encoding of the districts' table, if it is not UTF-8.

    Returns:
        The paths of the files that were written, with the report first.

    Raises:
        OptionError: An option has a value that cannot be used.
        LayerError: A column is missing, or the districts are unreadable, are not polygons, or lie
            elsewhere than the imagery.
        OutputError: The folder is not an assessment, or a file to be written exists already or is
            an input.

    Example:
        >>> files = geodamage.report("suburb", incident="Oak Fire", scale="fema", export="csv")
        >>> [file.name for file in files]
        ['report.html', 'buildings.csv']
    """
    result = Assessment(assessment)
    require_range("--pictures", pictures, 0, 100_000)
    if scale:
        scale_named(scale)
    names = ["report.html", *_export_names(result, export)]
    columns, layers = _columns_and_layers(result, by)
    address_column = address_field and column_named(
        result.buildings, address_field, "--address-field"
    )
    options = LayerOptions(crs, layer, encoding)
    districts = _read_districts(result, layers[0], name_field, options) if layers else None
    folder = Path(output) if output else result.folder
    check_folder(folder, names, overwrite, [*result.input_paths(), *map(layer_name, layers)])
    workers = worker_count(None)
    refresh(result, workers, remaking=names if folder.resolve() == result.folder.resolve() else [])
    request = Request(incident, agency, author, scale, districts, columns, address_column, pictures)
    writers = _writers(result, request, names)
    paths = [folder / name for name in names]
    with draft_folder(folder, names, overwrite) as draft:
        list(in_threads(lambda name: writers[name](draft.files / name), names, workers))
        result.register(paths, draft=draft.files)
    return paths


def _export_names(result: Assessment, export: str | Sequence[str] | None) -> list[str]:
    possible = EXPORTS if result.crs else _TABLES
    formats = [export] if isinstance(export, str) else export
    formats = possible if formats is None else formats
    require_choice("--export", formats, (*possible, "none"))
    names = [f"buildings.{suffix}" for suffix in dict.fromkeys(formats) if suffix != "none"]
    if result.parcels is not None:
        names += [f"parcels.{suffix}" for suffix in _TABLES if suffix in formats]
    return names


def _columns_and_layers(result: Assessment, by: Any) -> tuple[list[str], list[Layer]]:
    """Sort what `--by` names into columns of the buildings, and at most one layer."""
    items = by if isinstance(by, list | tuple) else [by]
    columns, layers = [], []
    for item in (item for item in items if item is not None):
        is_word = isinstance(item, str) and not (os.path.exists(item) or Path(item).suffix)
        if is_word or (isinstance(item, str) and item in result.buildings):
            attributes = result.buildings.drop(columns=result.buildings.active_geometry_name)
            columns.append(column_named(attributes, item, "--by"))
        else:
            layers.append(item)
    if len(layers) > 1:
        raise OptionError("--by names two layers of districts; give one.")
    return columns, layers


def _read_districts(
    result: Assessment, source: Layer, name_field: str | None, options: LayerOptions
) -> Districts:
    frame = read_layer(source, options)
    field = name_field and column_named(frame, name_field, "--name-field")
    districts = Districts.of(frame, layer_name(source), field, result.crs)
    require_overlap(frame, layer_name(source), result.grid, result.grid.reaches)
    return districts


def _for_export(units: Units, request: Request) -> Export:
    """Return the rows with their district, and their grade on the scale that was asked for."""
    table = units.table
    added: dict[str, Any] = {}
    if request.districts:
        added["district"] = request.districts.holding(units.places).astype(str)
    if request.scale:
        grades = [grade if grade in GRADES else None for grade in table["final_damage"].fillna("")]
        added[f"damage_{request.scale.lower()}"] = convert(grades, f"joint:{request.scale}")
    attributes = without_collisions(table, added).assign(**added)
    return Export.of(gpd.GeoDataFrame(attributes, geometry=table.geometry))


def _writers(
    result: Assessment, request: Request, names: Sequence[str]
) -> dict[str, Callable[[Path], Any]]:
    """Return, for the name of each file, the function that writes it to a path."""
    writers: dict[str, Callable[[Path], Any]] = {
        "report.html": lambda path: path.write_text(render_report(result, request), "utf-8")
    }
    if len(names) == 1:
        return writers
    buildings = _for_export(Units.buildings(result), request)
    writers["buildings.csv"] = buildings.write_csv
    writers["buildings.xlsx"] = buildings.write_xlsx
    writers["buildings.geojson"] = buildings.write_geojson
    writers["buildings.kml"] = partial(
        buildings.write_kml, labels=result.labels, legend=result.legend
    )
    if addresses := Units.addresses(result):
        parcels = _for_export(addresses, request)
        writers["parcels.csv"] = parcels.write_csv
        writers["parcels.xlsx"] = parcels.write_xlsx
    return writers
