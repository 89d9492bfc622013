"""Tables for people without GIS: CSV, xlsx, GeoJSON and KML. Text stays text in each."""

from __future__ import annotations

import html
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..errors import OutputError
from ..geodesy import WGS84
from ..layers import in_crs, usable, without_collisions
from ..palette import NOT_ASSESSED_COLOUR, title

__all__ = ["with_position", "write_csv", "write_geojson", "write_kml", "write_xlsx"]

_XLSX_ROWS = 1_048_575
_FORMULA = re.compile(r"\s*[=+\-@\t\r](?!\d+([.,]\d+)?$)")


def _in_degrees(frame: gpd.GeoDataFrame) -> np.ndarray:
    return usable(in_crs(frame, "", WGS84 if frame.crs else None))


def with_position(frame: gpd.GeoDataFrame) -> pd.DataFrame:
    """Return the attributes with the longitude and latitude, or x and y, of a point on each."""
    points = shapely.point_on_surface(_in_degrees(frame))
    names = ("longitude", "latitude") if frame.crs else ("x", "y")
    position = dict(
        zip(names, (shapely.get_x(points).round(7), shapely.get_y(points).round(7)), strict=True)
    )
    return without_collisions(frame, names).assign(**position)


def _inert(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def write_csv(path: Path, frame: gpd.GeoDataFrame) -> None:
    table = with_position(frame)
    for name in table.select_dtypes(["string", "object"]):
        table[name] = table[name].map(_inert, na_action="ignore")
    # Without the byte-order mark, Excel reads UTF-8 as the local code page.
    table.rename(columns=_inert).to_csv(
        path, index=False, encoding="utf-8-sig", lineterminator="\r\n"
    )


def _plain_rows(table: pd.DataFrame) -> list[list[Any]]:
    dates = dict.fromkeys(table.select_dtypes(["datetime", "datetimetz"]), "string")
    return list(table.astype(dates).astype(object).where(table.notna(), None).to_numpy().tolist())


def write_xlsx(path: Path, frame: gpd.GeoDataFrame) -> None:
    import xlsxwriter

    if len(frame) > _XLSX_ROWS:
        raise OutputError(
            f"{len(frame):,} rows are more than a sheet holds; choose other formats with --export."
        )
    table = with_position(frame)
    # A sheet keeps 15 digits, so longer ids go in as text.
    long = [name for name in table.select_dtypes("integer") if (table[name].abs() >= 10**15).any()]
    with (
        open(path, "wb") as file,
        xlsxwriter.Workbook(file, {"constant_memory": True, "nan_inf_to_errors": True}) as book,
    ):
        sheet = book.add_worksheet("buildings")
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        sheet.set_column(0, len(table.columns), 15)
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, len(table), len(table.columns) - 1)
        sheet.write_row(0, 0, list(table.columns), book.add_format({"bold": True}))
        for number, row in enumerate(_plain_rows(table.astype(dict.fromkeys(long, "string"))), 1):
            sheet.write_row(number, 0, row)


def write_geojson(path: Path, frame: gpd.GeoDataFrame) -> None:
    frame.set_geometry(gpd.GeoSeries(_in_degrees(frame), frame.index, "EPSG:4326")).to_file(
        path, driver="GeoJSON", RFC7946="YES"
    )


def _xml(value: Any) -> str:
    return html.escape(re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", " ", str(value)))


def _tag(name: str, *inside: str) -> str:
    return f"<{name}>{''.join(inside)}</{name}>"


def _kml_geometry(shape: shapely.Geometry) -> str:
    def coordinates(part: shapely.Geometry) -> str:
        pairs = (f"{x:.7f},{y:.7f}" for x, y in shapely.get_coordinates(part).tolist())
        return _tag("coordinates", " ".join(pairs))

    def polygon(part: shapely.Geometry) -> str:
        sides = ["outer", *["inner"] * len(part.interiors)]
        rings = zip(sides, (part.exterior, *part.interiors), strict=True)
        return _tag(
            "Polygon",
            *(
                _tag(f"{side}BoundaryIs", _tag("LinearRing", coordinates(ring)))
                for side, ring in rings
            ),
        )

    if not shape.area > 0:
        return f"<Point>{coordinates(shape.representative_point())}</Point>"
    if shape.geom_type == "Polygon":
        return polygon(shape)
    parts = shapely.get_parts(shapely.get_parts(shape))
    return _tag("MultiGeometry", *(polygon(part) for part in parts if part.area > 0))


def write_kml(
    path: Path, frame: gpd.GeoDataFrame, labels: pd.Series, legend: Mapping[str, str]
) -> None:
    """Write a folder of placemarks a class, in its colour."""
    table, shapes = without_collisions(frame, ()), _in_degrees(frame)
    rows, names = _plain_rows(table), [_xml(name) for name in table.columns]
    with open(path, "w", encoding="utf-8") as file:
        file.write(
            '<?xml version="1.0" encoding="UTF-8"?>\n<kml xmlns="http://www.opengis.net/kml/2.2"><Document>\n'
        )
        classes = list(dict.fromkeys([*legend, *labels]))
        for number, name in enumerate(classes):
            colour = bytes.fromhex(legend.get(name, NOT_ASSESSED_COLOUR)[1:])[::-1].hex()
            lines = _tag("LineStyle", _tag("color", "ff", colour), _tag("width", "2"))
            lines += _tag("PolyStyle", _tag("color", "80", colour))
            file.write(
                "<Style "
                f'id="c{number}"><IconStyle><color>ff{colour}</color></IconStyle>{lines}</Style>\n'
            )
        for number, name in enumerate(classes):
            file.write(f"<Folder><name>{_xml(title(name))}</name>\n")
            for index in np.flatnonzero(labels == name):
                cells = [
                    (n, _xml(value))
                    for n, value in zip(names, rows[index], strict=True)
                    if value is not None
                ]
                # Viewers show a description as HTML, so its text is escaped a second time.
                balloon = html.escape(
                    "<br>".join(f"{n}: {value}" for n, value in cells), quote=False
                )
                data = "".join(
                    f'<Data name="{n}"><value>{value}</value></Data>' for n, value in cells
                )
                shape = "" if shapes[index] is None else _kml_geometry(shapes[index])
                file.write(
                    f"<Placemark><name>{cells[0][1]}</name><description>{balloon}</description>"
                )
                file.write(
                    f"<styleUrl>#c{number}</styleUrl><ExtendedData>{data}</ExtendedData>{shape}</Placemark>\n"
                )
            file.write("</Folder>\n")
        file.write("</Document></kml>\n")
