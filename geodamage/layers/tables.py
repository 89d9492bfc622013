"""CSV and xlsx tables as people save them: finds the header, and keeps values as typed."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd

from ..errors import LayerError
from .coordinates import geometry_columns, parse_geometry

__all__ = ["TABLE_SUFFIXES", "read_columns", "read_table"]

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
_HEADER_WITHIN = 50
_LONGEST_CELL = 2**31 - 1
_NO_VALUE = re.compile(r"[-`=_]+|[(\[]?(°|deg(rees)?|m|ft|h|m/s)[)\]]?", re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
IsHeader = Callable[[list[str]], object]
Rows = Iterable[tuple[int, list[str]]]


def read_table(
    path: Path, sheet: str | None, encoding: str | None, crs: str | None
) -> gpd.GeoDataFrame:
    """Read a table with coordinate or WKT columns. Blank rows and titles are not rows."""
    lacking = "coordinate columns; head them longitude and latitude, x and y, or wkt"
    columns, lines = read_columns(path, sheet, encoding, geometry_columns, lacking)
    geometry, layer_crs, used = parse_geometry(path, columns, lines, crs)
    name = "geometry" if used.get("geometry", columns.get("geometry")) is None else "geometry_"
    attributes = {
        heading: used[heading] if heading in used else _typed(cells)
        for heading, cells in columns.items()
        if used.get(heading, cells) is not None
    }
    return gpd.GeoDataFrame({**attributes, name: geometry}, geometry=name, crs=layer_crs)


def read_columns(
    path: Path, sheet: str | None, encoding: str | None, is_header: IsHeader, lacking: str
) -> tuple[dict[str, list[str]], list[int]]:
    """Return the text under each heading of the first row that `is_header`, and each row's line."""
    if path.suffix.lower().startswith(".xls"):
        rows = _sheet_rows(path, sheet, is_header)
    else:
        rows = _text_rows(
            path, path.read_bytes().decode(encoding or "utf-8").lstrip("\ufeff"), is_header
        )
    found = _header(rows, is_header)
    if found is None:
        raise LayerError(f"{path} has no {lacking}.")
    header_line, header = found
    body = [(n, row) for n, row in rows if n > header_line and row != header and _is_record(row)]
    for line, row in body:
        if any(map(str.strip, row[len(header) :])):
            raise LayerError(
                f"{path} line {line} has {len(row)} values under {len(header)} headings; "
                "put quotes around values that contain the separator."
            )
    columns: dict[str, list[str]] = {}
    for index, heading in enumerate(header):
        cells = [row[index] if index < len(row) else "" for _, row in body]
        if heading.strip() or any(map(str.strip, cells)):
            name = heading.strip() or f"column_{index + 1}"
            columns[f"{name}_{index + 1}" if name in columns else name] = cells
    return columns, [line for line, _ in body]


def _is_record(row: list[str]) -> bool:
    """Tell a record from a blank row, a row of units or rules, and a row of totals."""
    cells = [cell.strip() for cell in row if cell.strip()]
    if all(map(_NO_VALUE.fullmatch, cells)):
        return False
    return not (
        _TOTAL.fullmatch(cells[0]) and not any(re.search(r"[^\W\d]", cell) for cell in cells[1:])
    )


def _header(rows: Rows, is_header: IsHeader) -> tuple[int, list[str]] | None:
    return next(
        ((n, row) for n, row in itertools.islice(rows, _HEADER_WITHIN) if is_header(row)),
        None,
    )


def _text_rows(path: Path, text: str, is_header: IsHeader) -> list[tuple[int, list[str]]]:
    csv.field_size_limit(_LONGEST_CELL)

    def rows(separator: str, strict: bool) -> Rows:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict
        )
        line = 1
        for row in reader:
            yield line, row
            line = reader.line_num + 1

    headers = {separator: _header(rows(separator, False), is_header) for separator in ",;\t|"}
    separator = max(headers, key=lambda s: len((headers[s] or (0, []))[1]))
    try:
        return list(rows(separator, True))
    except csv.Error:
        # Stray quotes are harmless, unless one that is never closed swallows the rows below it.
        loose = list(rows(separator, False))
    for line, row in loose:
        if any("\n" in cell.strip() and separator in cell for cell in row):
            raise LayerError(
                f"{path} line {line} has a quote that is never closed; remove or double it."
            )
    return loose


def _sheet_rows(path: Path, sheet: str | None, is_header: IsHeader) -> list[tuple[int, list[str]]]:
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
