"""A table as an Excel workbook, in which text stays text.

XlsxWriter makes the workbook and its heading. The rows are added a column at a time, because
XlsxWriter takes about 4 microseconds for each cell, which is 7 seconds for 100,000 buildings.
"""

from __future__ import annotations

import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import OutputError
from .cells import CONTROL_CHARACTERS, batches, escaped, joined, texts, write_all

__all__ = ["write_sheet"]

_MOST_ROWS = 1_048_575
_MOST_CHARACTERS = 32_767
_MOST_DIGITS = 15
_SHEET = "xl/worksheets/sheet1.xml"
_END_OF_ROWS = b"</sheetData>"


def _empty_workbook(name: str, table: pd.DataFrame) -> io.BytesIO:
    import xlsxwriter

    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        sheet = book.add_worksheet(name)
        last = len(table.columns) - 1
        sheet.set_column(0, last, 15)
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, len(table), last)
        bold = book.add_format({"bold": True})
        for column, heading in enumerate(table.columns):
            sheet.write_string(0, column, heading, bold)
        # Readers trust the size that a sheet states, so it must include the rows to come.
        sheet.dim_rowmax = len(table)
    return file


def _fitted(text: str) -> str:
    """Cut text to what a cell holds. Excel counts UTF-16 units, of which an emoji takes two."""
    units = text.encode("utf-16-le")
    if len(units) <= 2 * _MOST_CHARACTERS:
        return text
    return units[: 2 * (_MOST_CHARACTERS - 1)].decode("utf-16-le", "ignore") + "…"


def _text_cells(values: pd.Series) -> pa.Array:
    values = values.astype("string")
    long = (values.str.len() > _MOST_CHARACTERS // 2).fillna(False)
    if long.any():
        values = values.mask(long, values[long].map(_fitted))
    # Excel spells a control character _x0007_, so text of that form needs protecting too.
    special = f"{CONTROL_CHARACTERS}|_x[0-9A-Fa-f]{{4}}_"
    if values.str.contains(special).any():
        values = values.str.replace(
            special, lambda found: f"_x{ord(found[0][0]):04X}_{found[0][1:]}", regex=True
        )
    return joined(
        ' t="inlineStr"><is><t xml:space="preserve">', escaped(texts(values)), "</t></is></c>"
    )


def _cells(values: pd.Series) -> pa.Array:
    """Return the XML of a column's cells, from after their address. Empty cells are null."""
    kind = values.dtype.kind
    if kind == "b":
        return joined(' t="b"><v>', texts(values.astype("Int8")), "</v></c>")
    if kind not in "iuf":
        return _text_cells(values)
    numbers = joined("><v>", texts(values), "</v></c>")
    sizes = np.abs(values.to_numpy(float, na_value=np.nan))
    unfit = np.isinf(sizes) if kind == "f" else sizes >= 10**_MOST_DIGITS
    return pc.if_else(unfit, _text_cells(values), numbers) if unfit.any() else numbers


def write_sheet(path: Path, name: str, table: pd.DataFrame) -> None:
    """Write a workbook of one sheet. Whole numbers too long for Excel go in as text."""
    from xlsxwriter.utility import xl_col_to_name

    if len(table) > _MOST_ROWS:
        raise OutputError(
            f"{len(table):,} rows are more than a sheet holds; choose other formats with --export."
        )
    with (
        zipfile.ZipFile(_empty_workbook(name, table)) as empty,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
    ):
        for part in empty.namelist():
            if part != _SHEET:
                book.writestr(part, empty.read(part))
        head, tail = empty.read(_SHEET).split(_END_OF_ROWS)
        with book.open(_SHEET, "w", force_zip64=table.size > 10**7) as sheet:
            sheet.write(head)
            for rows in batches(np.arange(len(table))):
                numbers = pa.array(rows + 2).cast(pa.string())
                cells = [
                    joined(f'<c r="{xl_col_to_name(column)}', numbers, '"', _cells(values))
                    for column, (_, values) in enumerate(table.iloc[rows].items())
                ]
                write_all(
                    sheet, joined('<row r="', numbers, '">', *cells, "</row>", skip_nulls=True)
                )
            sheet.write(_END_OF_ROWS + tail)
