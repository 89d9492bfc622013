"""Scores that need no model: a mask against a true mask, and a saved confusion matrix."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..box import Box
from ..errors import DatasetError
from ..imagery import Source
from ..imagery.handles import dataset
from ..palette import GRADES
from . import metrics
from .results import Section, Tally

__all__ = ["mask_against_mask", "saved_matrix"]

_CELL = 1024
_NONE = 255
_TOTALS = ("total", "totals", "grand total", "all", "sum")


def _xview2(tally: Tally) -> dict[str, float]:
    return {"xview2": metrics.xview2(tally.matrix[:5, :5])}


def mask_against_mask(predicted: Path, truth: Path) -> Section:
    """Compare two class masks on the first one's grid, piece by piece."""
    first = Source.open(str(predicted))
    second = Source.open(str(truth))
    for source in (first, second):
        if len(source.roles) > 1 or np.dtype(source.dtype).kind not in "iu":
            raise DatasetError(f"{source.name} is not one band of class numbers; save the mask so.")
    if first.grid.crs is None or second.grid.crs is None:
        first_aspect = first.grid.width / first.grid.height
        second_aspect = second.grid.width / second.grid.height
        if abs(first_aspect / second_aspect - 1) > 0.02:
            raise DatasetError(
                f"{predicted} and {truth} differ in shape and are not both georeferenced; "
                "give masks of the same ground."
            )
        second = replace(second, grid=first.grid.resized(second.grid.width, second.grid.height))

    def read(source: Source, cell: Box) -> np.ndarray:
        found = source.as_classes().read_on(first.grid.window(cell), smooth=False)
        if not found:
            return np.full(cell.shape, _NONE)
        (values,), valid = found
        return np.where(valid & (values >= 0), values, _NONE)

    side = min(_CELL, max(first.grid.width, first.grid.height) // 4 + 1)
    cells = (cell.clipped(first.grid.box) for cell in first.grid.box.cells(side))
    matrices = (metrics.confusion(read(second, c), read(first, c), _NONE) for c in cells)
    sparse = [(*np.nonzero(matrix), matrix[matrix > 0]) for matrix in matrices if matrix.any()]
    if not sparse:
        raise DatasetError(
            f"{predicted} and {truth} have no valid pixel in common; give masks of the same ground."
        )
    with dataset(first.path, first.version) as raster:
        names = {key: value for key, value in raster.tags(1).items() if key.startswith("CLASS_")}
    count = max(len(names), 2, *(int(max(rows.max(), cols.max())) + 1 for rows, cols, _ in sparse))
    tallies = [Tally(np.zeros((count, count), np.int64)) for _ in sparse]
    for tally, (rows, cols, values) in zip(tallies, sparse, strict=True):
        tally.matrix[rows, cols] = values
    classes = [names.get(f"CLASS_{value}", str(value)) for value in range(count)]
    graded = tuple(classes[1:5]) == GRADES
    return Section("pixels", classes, tallies, background=True, more=_xview2 if graded else None)


def saved_matrix(path: Path, encoding: str | None) -> Section:
    """Read a square matrix of counts, truth by prediction, with or without class names."""
    names: list[str] = []
    try:
        if path.suffix.lower() == ".npy":
            values = np.load(path, allow_pickle=False)
        elif path.suffix.lower() == ".json":
            values = json.loads(path.read_bytes())
            if isinstance(values, dict):
                values = next(iter(values["sections"].values())) if "sections" in values else values
                names = values.get("classes", [])
                values = values["confusion"]
        else:
            names, values = _matrix_table(path, encoding)
        matrix = np.asarray(values, float)
        if (
            matrix.ndim != 2
            or len(matrix) != matrix.shape[1]
            or not ((matrix >= 0) & np.isfinite(matrix)).all()
            or (matrix % 1).any()
            or not matrix.any()
        ):
            raise ValueError
    except DatasetError:
        raise
    except Exception:  # Each library has its own errors for a file that is something else.
        raise DatasetError(
            f"{path} is not a square matrix of whole counts; "
            "save it with one row for each true class, and no title or thousands separators."
        ) from None
    classes = (
        [str(name).strip() for name in names]
        if len(names) == len(matrix)
        else [str(i) for i in range(len(matrix))]
    )
    if classes[-1].lower() in _TOTALS and (matrix[-1] == matrix[:-1].sum(axis=0)).all():
        classes = classes[:-1]
        matrix = matrix[:-1, :-1]
    return Section(
        "matrix",
        classes,
        [Tally(matrix.astype(np.int64))],
        background=classes[0].lower() in ("0", "background"),
    )


def _matrix_table(path: Path, encoding: str | None) -> tuple[list[str], pd.DataFrame]:
    table = pd.read_csv(
        path, header=None, sep=None, engine="python", dtype=str, encoding=encoding or "utf-8-sig"
    )
    table = table.dropna(how="all").dropna(how="all", axis=1).apply(lambda cells: cells.str.strip())
    names = []
    if len(table) > table.shape[1]:
        names = table.iloc[0].tolist()
        table = table.iloc[1:]
    elif not str(table.iloc[0, 0])[0].isdigit():
        table = table.set_index(table.columns[0])
        if len(table) > table.shape[1]:
            # Columns are matched to rows by name, whatever their order.
            table = table.set_axis(table.iloc[0], axis=1).iloc[1:]
            table = table[table.index] if set(table.columns) == set(table.index) else table
        names = table.index.tolist()
    if table.stack().str.fullmatch(r"\d{1,3}\.\d{3}").any():
        raise DatasetError(
            f"{path} has counts such as 8.000; save it without thousands separators."
        )
    return names, table
