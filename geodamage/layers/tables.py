"""CSV and xlsx tables as people save them: finds the header, and keeps values as typed."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..errors import LayerError
from ..geodesy import WGS84, reproject
from .coordinates import geometry_columns, parse_geometry
from .ground import meets
from .request import ROWS_AT_A_TIME, Found, Request, in_degrees_if_possible, open_bytes

__all__ = ["TABLE_SUFFIXES", "read_columns", "read_table"]

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
_HEADER_WITHIN = 50
_LONGEST_CELL = 2**31 - 1
_NO_VALUE = re.compile(r"\s*([-`=_]+|[(\[]?(°|deg(rees)?|m|ft|h|m/s)[)\]]?)?\s*", re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
# Google also publishes its Open Buildings without a header.
_GOOGLE_ROW = re.compile(r'(-?[\d.]+,){4}"(MULTI)?POLYGON ?\(.*",\w{8}\+\w+\s*$')
_GOOGLE_HEADER = "latitude,longitude,area_in_meters,confidence,geometry,full_plus_code"
IsHeader = Callable[[list[str]], object]
Row = tuple[int, list[str]]
Rows = Iterable[Row]
Result = TypeVar("Result")


@dataclass(frozen=True)
class _Table:
    """Rows of text, each with its line number, under a header."""

    header: list[str]
    rows: Rows

    def columns(self) -> tuple[dict[str, list[str]], list[int]]:
        """Return the text under each heading, and each row's line."""
        rows = list(self.rows)
        columns: dict[str, list[str]] = {}
        for index, heading in enumerate(self.header):
            cells = [row[index] if index < len(row) else "" for _, row in rows]
            if heading.strip() or any(map(str.strip, cells)):
                name = heading.strip() or f"column_{index + 1}"
                columns[f"{name}_{index + 1}" if name in columns else name] = cells
        return columns, [line for line, _ in rows]


def read_table(path: Path, request: Request) -> Found:
    """Read a table with coordinate or WKT columns. Blank rows and titles are not rows."""
    lacking = "coordinate columns; head them longitude and latitude, x and y, or wkt"
    take = partial(_places, path, request)
    return _read(path, request.layer, request.encoding, geometry_columns, lacking, take)


def read_columns(
    path: Path, sheet: str | None, encoding: str | None, is_header: IsHeader, lacking: str
) -> tuple[dict[str, list[str]], list[int]]:
    """Return the text under each heading of the first row that `is_header`, and each row's line."""

    def take(table: _Table) -> tuple[dict[str, list[str]], list[int]]:
        rows = ((line, row) for line, row in table.rows if not _is_headed_total(row))
        return _Table(table.header, rows).columns()

    return _read(path, sheet, encoding, is_header, lacking, take)


def _read(
    path: Path,
    sheet: str | None,
    encoding: str | None,
    is_header: IsHeader,
    lacking: str,
    take: Callable[[_Table], Result],
) -> Result:
    """Return what `take` makes of the table in a file, whose rows it gets as they are read."""

    def table(rows: Iterator[Row]) -> _Table:
        header = _header(rows, is_header)
        if header is None:
            raise LayerError(f"{path} has no {lacking}.")
        return _Table(header, _records(path, header, rows))

    if path.suffix.lower().startswith(".xls"):
        return take(table(iter(_sheet_rows(path, sheet, is_header))))
    text = partial(_text_rows, path, encoding)
    separator = max(",;\t|", key=lambda mark: len(_header(text(mark, False), is_header) or []))
    try:
        return take(table(text(separator, True)))
    except csv.Error:
        # Stray quotes are harmless, unless one that is never closed swallows the rows below it.
        return take(table(_with_quotes_closed(path, text(separator, False), separator)))


def _places(path: Path, request: Request, table: _Table) -> Found:
    """Return a table's rows as a layer. Only a few of those that are far away are held at once."""
    header = table.header
    stream = (
        (line, row)
        for line, row in itertools.islice(table.rows, request.limit)
        if not _is_headed_total(row) or _has_position(path, header, row, request.crs)
    )
    boxes = cache(request.ground.boxes) if request.ground else None
    kept: list[Row] = []
    total = 0
    while rows := list(itertools.islice(stream, ROWS_AT_A_TIME)):
        total += len(rows)
        if boxes:
            geometry, crs, _ = parse_geometry(path, *_Table(header, rows).columns(), request.crs)
            rows = list(itertools.compress(rows, meets(shapely.bounds(geometry), boxes(crs))))
        kept += rows
    frame = _layer(path, _Table(header, kept), request.crs)
    if len(kept) > 2 and _is_headed_total(kept[-1][1]) and _last_is_the_sum(frame):
        return Found(_layer(path, _Table(header, kept[:-1]), request.crs), total - 1)
    return Found(frame, total)


def _layer(path: Path, table: _Table, crs: str | None) -> gpd.GeoDataFrame:
    columns, lines = table.columns()
    geometry, layer_crs, used = parse_geometry(path, columns, lines, crs)
    attributes: dict[str, Any] = {}
    for heading, cells in columns.items():
        if heading not in used:
            attributes[heading] = _typed(cells)
        elif used[heading] is not None:
            attributes[heading] = used[heading]
    name = "geometry_" if "geometry" in attributes else "geometry"
    frame = gpd.GeoDataFrame({**attributes, name: geometry}, geometry=name, crs=layer_crs)
    frame.attrs["assumed_crs"] = True
    return in_degrees_if_possible(frame)


def _is_headed_total(row: list[str]) -> bool:
    """Tell whether a row has the word Total first, and only numbers after it."""
    first = next(filter(str.strip, row))
    if not _TOTAL.fullmatch(first.strip()):
        return False
    return not any(re.search(r"[^\W\d]", cell) for cell in row[row.index(first) + 1 :])


def _has_position(path: Path, header: list[str], row: list[str], crs: str | None) -> bool:
    """Tell a place that is named Total, such as a filling station, from a row of totals."""
    try:
        (place,), its_crs, _ = parse_geometry(path, *_Table(header, [(0, row)]).columns(), crs)
    except LayerError:
        return False
    if place is None or its_crs is None:
        return place is not None
    longitude, latitude = reproject(shapely.get_coordinates(place), its_crs, WGS84)[0]
    return bool(abs(longitude) <= 180 and abs(latitude) <= 90)


def _last_is_the_sum(frame: gpd.GeoDataFrame) -> bool:
    """Tell whether the last row's position is only the other rows' coordinates added up."""
    xy = shapely.get_coordinates(frame.geometry.to_numpy())
    return bool(np.allclose(xy[-1], xy[:-1].sum(axis=0), rtol=1e-4))


def _records(path: Path, header: list[str], rows: Rows) -> Iterator[Row]:
    """Pass over blank rows, repeated headers, and rows of units or rules."""
    for line, row in rows:
        if row == header or all(map(_NO_VALUE.fullmatch, row)):
            continue
        if len(row) > len(header) and any(map(str.strip, row[len(header) :])):
            raise LayerError(
                f"{path} line {line} has {len(row)} values under {len(header)} headings; "
                "put quotes around values that contain the separator."
            )
        yield line, row


def _header(rows: Rows, is_header: IsHeader) -> list[str] | None:
    """Return the header. If `rows` is an iterator, it is left at the row below."""
    return next((row for _, row in itertools.islice(rows, _HEADER_WITHIN) if is_header(row)), None)


def _text_rows(path: Path, encoding: str | None, separator: str, strict: bool) -> Iterator[Row]:
    csv.field_size_limit(_LONGEST_CELL)
    with io.TextIOWrapper(open_bytes(path), encoding or "utf-8", newline="") as file:
        first = file.readline().lstrip("\ufeff")
        if _GOOGLE_ROW.match(first):
            yield 0, _GOOGLE_HEADER.split(",")
        lines = itertools.chain([first], file)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        line = 1
        for row in reader:
            yield line, row
            line = reader.line_num + 1


def _with_quotes_closed(path: Path, rows: Rows, separator: str) -> Iterator[Row]:
    for line, row in rows:
        if any("\n" in cell.strip() and separator in cell for cell in row):
            raise LayerError(
                f"{path} line {line} has a quote that is never closed; remove or double it."
            )
        yield line, row


def _sheet_rows(path: Path, sheet: str | None, is_header: IsHeader) -> list[Row]:
    from openpyxl import load_workbook

    book = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)

    def rows(page: Any) -> Rows:
        page.reset_dimensions()
        return enumerate(([_shown(cell) for cell in row] for row in page.iter_rows()), 1)

    pages = [page for page in book.worksheets if _header(rows(page), is_header)]
    chosen = [page for page in pages if page.title == sheet] or pages
    if len(chosen) > 1:
        names = ", ".join(page.title for page in pages)
        raise LayerError(f"{path} has several sheets that fit ({names}); pick one with --layer.")
    return list(rows(chosen[0])) if chosen else []


def _shown(cell: Any) -> str:
    """Return a cell as text, with the leading zeros that its format displays."""
    if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else str(cell.value).removesuffix(" 00:00:00")


def _typed(cells: list[str]) -> pd.Series:
    """Make a column numeric only if every number would be written back exactly as typed."""
    values = pd.Series([cell.strip() or None for cell in cells], dtype="string")
    filled = values.dropna()
    if len(filled) and filled.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all():
        return values.astype("Int64")
    if len(filled) and filled.str.fullmatch(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]*[1-9])?").all():
        numbers = filled.astype(float)
        if (numbers.map(repr).str.removesuffix(".0") == filled).all():
            return numbers.reindex(values.index)
    return values
