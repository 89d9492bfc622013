"""What is made from a finished assessment: its web map, review page, and report with exports."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import OptionError, require_choice
from ..formats import exports
from ..formats.folders import check_folder, draft_folder
from ..layers import (
    Layer,
    LayerOptions,
    column_named,
    in_crs,
    layer_name,
    read_layer,
    require_overlap,
    usable,
    without_collisions,
)
from ..layers.scales import convert
from ..pages.report import districts_of, render_report
from ..palette import GRADES
from .assessment import Assessment

__all__ = ["EXPORTS", "report"]

EXPORTS = ("csv", "xlsx", "geojson", "kml")
_LAYER_SUFFIXES = (
    ".gpkg",
    ".geojson",
    ".json",
    ".shp",
    ".zip",
    ".fgb",
    ".kml",
    ".parquet",
    ".gdb",
    ".csv",
)


def report(
    assessment: str | os.PathLike[str],
    *,
    by: Layer | Sequence[Layer] | None = None,
    name_field: str | None = None,
    export: str | Sequence[str] | None = None,
    scale: str | None = None,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    crs: Any = None,
    layer: str | None = None,
    encoding: str | None = None,
) -> list[Path]:
    """Write `report.html` and the exports, and return their paths.

    Each of `by` is a layer of districts or the name of a column. `export` defaults to every
    format that fits, and `scale` adds the grades as DINS, FEMA or Copernicus labels.
    """
    result = Assessment(assessment)
    placed = EXPORTS if result.crs else EXPORTS[:2]
    formats = placed if export is None else [export] if isinstance(export, str) else list(export)
    require_choice("--export", formats, (*placed, "none"))
    names = ["report.html", *(f"buildings.{suffix}" for suffix in formats if suffix != "none")]
    folder = Path(output) if output else result.folder
    check_folder(folder, names, overwrite, filter(None, [result.record.inputs.buildings]))
    result.sync()
    table, groupings, borders = result.rows.copy(), {}, None
    for item in by if isinstance(by, list | tuple) else [] if by is None else [by]:
        if isinstance(item, str) and (
            item in table.columns
            or not (os.path.exists(item) or item.lower().endswith(_LAYER_SUFFIXES))
        ):
            column = column_named(result.rows, item, "--by")
            groupings[column] = result.rows[column]
            continue
        if borders is not None:
            raise OptionError("--by names two layers of districts; give one.")
        districts, name, grid = (
            read_layer(item, LayerOptions(crs, layer, encoding)),
            layer_name(item),
            result.grid,
        )
        require_overlap(districts, name, grid, grid.reaches)
        field = name_field and column_named(districts, name_field, "--name-field")
        groupings["district"] = districts_of(result, districts, name, field)
        table = _with_column(table, "district", groupings["district"].astype(str))
        borders = usable(in_crs(districts, name, result.crs))
    if scale:
        grades = [grade if grade in GRADES else None for grade in table["final_damage"].fillna("")]
        table = _with_column(table, f"damage_{scale.lower()}", convert(grades, f"joint:{scale}"))
    with draft_folder(folder, names, overwrite) as draft:
        (draft.files / "report.html").write_text(render_report(result, groupings, borders), "utf-8")
        for name in names[1:]:
            if name.endswith(".kml"):
                exports.write_kml(draft.files / name, table, result.labels, result.legend)
            else:
                getattr(exports, f"write_{name.partition('.')[2]}")(draft.files / name, table)
    return [folder / name for name in names]


def _with_column(table: Any, name: str, values: Any) -> Any:
    return without_collisions(table, [name]).assign(**{name: values}).set_geometry(table.geometry)
