"""Scores that need no model: buildings against field truth, mask against mask, a saved matrix."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..box import Box
from ..errors import DatasetError
from ..imagery import Source
from ..imagery.handles import dataset
from ..layers.matching import match_buildings
from ..layers.places import places
from ..palette import CHANCE_COLUMNS, GRADES
from . import metrics
from .results import Section, Tally, classified

__all__ = ["against_truth", "mask_against_mask", "saved_matrix"]

_PLACE_M = 25.0
_CELL = 1024
_NONE = 255


def _areas(
    truth: np.ndarray, grades: np.ndarray, found: np.ndarray, called: np.ndarray
) -> np.ndarray:
    """Return the confusion, in square metres, of no building and the four grades."""
    matrix = np.zeros((5, 5))
    first, second = shapely.STRtree(found).query(truth, "intersects")
    np.add.at(
        matrix,
        (grades[first] + 1, called[second] + 1),
        shapely.area(shapely.intersection(truth[first], found[second])),
    )
    matrix[1:, 0] = np.bincount(grades, shapely.area(truth), 4) - matrix[1:, 1:].sum(axis=1)
    matrix[0, 1:] = np.bincount(called, shapely.area(found), 4) - matrix[1:, 1:].sum(axis=0)
    return matrix.clip(0)


def against_truth(
    buildings: gpd.GeoDataFrame,
    found: np.ndarray,
    truth: np.ndarray,
    labels: np.ndarray,
    classes: list[str],
) -> Section:
    """Score a model's grades. Shapes are in metres, and `labels` index `classes`, or are -1."""
    chances = buildings[list(CHANCE_COLUMNS)].to_numpy(float)
    if len(classes) == 2:
        chances = np.column_stack([chances[:, 0], chances[:, 1:].sum(axis=1)])
    graded = np.isfinite(chances[:, 0])
    called = np.where(graded, np.nan_to_num(chances).argmax(axis=1), -1)
    first, second = match_buildings(truth, found)
    scored = (labels[first] >= 0) & graded[second]
    if not scored.any():
        raise DatasetError(
            "No graded building matches a labelled one in the truth; check that they line up."
        )
    place = places(shapely.buffer(np.concatenate([truth, found]), _PLACE_M, quad_segs=1))
    of_truth, of_found, worst = place[: len(truth)], place[len(truth) :], len(classes) - 1
    of_found[second] = of_truth[first]
    by_area = len(classes) == 4 and shapely.area(truth).all() and shapely.area(found).all()
    tallies = []
    for number in np.unique(place):
        t, f, pair = of_truth == number, of_found == number, of_truth[first] == number
        tally = classified(labels[first[pair & scored]], chances[second[pair & scored]])
        worst_right = tally.matrix[worst, worst]
        known, seen = t & (labels >= 0), f & graded
        areas = (
            _areas(truth[known], labels[known], found[seen], called[seen])
            if by_area
            else np.zeros((5, 5))
        )
        totals = [
            pair.sum(),
            t.sum(),
            f.sum(),
            worst_right,
            (labels[t] == worst).sum(),
            (called[f] == worst).sum(),
        ]
        tallies.append(replace(tally, extra=np.concatenate([totals, areas.ravel()])))

    def more(tally: Tally) -> dict[str, float]:
        worst_class = {
            name.replace("building", classes[worst]): v
            for name, v in metrics.detection_scores(*tally.extra[3:6]).items()
        }
        area_score = {"xview2": metrics.xview2(tally.extra[6:].reshape(5, 5))} if by_area else {}
        return {**metrics.detection_scores(*tally.extra[:3]), **worst_class, **area_score}

    counts = {
        "matched": len(first),
        "missed": len(truth) - len(first),
        "invented": len(found) - len(first),
        "matched but not assessed": int((~graded[second]).sum()),
    }
    return Section("buildings", classes, tallies, more=more, counts=counts)


def mask_against_mask(predicted: Path, truth: Path) -> Section:
    """Compare two class masks on the first one's grid, piece by piece."""
    first, second = (Source.open(str(path)) for path in (predicted, truth))
    for source in (first, second):
        if len(source.roles) > 1 or np.dtype(source.dtype).kind not in "iu":
            raise DatasetError(f"{source.name} is not one band of class numbers; save the mask so.")
    if first.grid.crs is None or second.grid.crs is None:
        if (
            abs(first.grid.width * second.grid.height / first.grid.height / second.grid.width - 1)
            > 0.02
        ):
            raise DatasetError(
                f"{predicted} and {truth} differ in shape and are not both georeferenced; "
                "give masks of the same ground."
            )
        second = replace(second, grid=first.grid.resized(second.grid.width, second.grid.height))

    def read(source: Source, cell: Box) -> np.ndarray:
        found = source.as_classes().read_on(first.grid.window(cell), smooth=False)
        return (
            np.where(found[1] & (found[0][0] >= 0), found[0][0], _NONE)
            if found
            else np.full(cell.shape, _NONE)
        )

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
    return Section(
        "pixels",
        classes,
        tallies,
        True,
        (lambda t: {"xview2": metrics.xview2(t.matrix[:5, :5])}) if graded else None,
    )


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
                names, values = values.get("classes", []), values["confusion"]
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
            "save one with a row for each true class."
        ) from None
    classes = (
        [str(name).strip() for name in names]
        if len(names) == len(matrix)
        else [str(i) for i in range(len(matrix))]
    )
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
        names, table = table.iloc[0].tolist(), table.iloc[1:]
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
