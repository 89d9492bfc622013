"""The rows of `buildings.gpkg`: a status for every building, and each model's columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely

from ..assessment.columns import with_grades
from ..footprints import task as footprint_task
from ..geodesy import area_m2
from ..grading.findings import Findings
from ..grading.visibility import MIN_COVERAGE
from ..grid import Grid
from ..imagery import Scene, View
from ..networks import Model
from ..palette import GRADES

__all__ = ["Buildings", "graded_rows", "near_grid", "with_far_rows"]

_LARGEST_BUILDING_M2 = 100_000


@dataclass
class Buildings:
    """Buildings to grade, in the assessment's CRS."""

    shapes: np.ndarray
    """Flat, valid shapes, and None where there is nothing to look at."""
    in_aoi: np.ndarray
    may_pair: np.ndarray
    """Whether the earlier image may be compared. It may not for a house that was built since."""
    area_m2: np.ndarray

    @classmethod
    def of(
        cls, shapes: np.ndarray, in_aoi: np.ndarray, may_pair: np.ndarray, grid: Grid
    ) -> Buildings:
        return cls(shapes, in_aoi, may_pair, area_m2(shapes, grid.crs, grid.unit).round(2))

    @classmethod
    def none(cls) -> Buildings:
        return cls(np.zeros(0, object), np.zeros(0, bool), np.zeros(0, bool), np.zeros(0))

    def only(self, rows: np.ndarray) -> Buildings:
        return Buildings(*(values[rows] for values in vars(self).values()))

    def followed_by(self, others: Buildings) -> Buildings:
        return Buildings(*map(np.append, vars(self).values(), vars(others).values()))

    @property
    def is_line(self) -> np.ndarray:
        return np.asarray(shapely.get_dimensions(self.shapes) == 1)

    @property
    def is_too_large(self) -> np.ndarray:
        return np.asarray(self.area_m2 > _LARGEST_BUILDING_M2)

    @property
    def wanted(self) -> np.ndarray:
        """Which are to be graded, if there is imagery for them."""
        return np.asarray(self.in_aoi & ~self.is_line & ~self.is_too_large)


def near_grid(geometry: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the rows of shapes that may meet a grid. None is copied: there may be millions."""
    bounds = shapely.bounds(geometry).reshape(-1, 4)
    first, second = grid.locate(bounds[:, :2], None), grid.locate(bounds[:, 2:], None)
    reach = np.linalg.norm(second - first, axis=1, keepdims=True) + 1
    return np.flatnonzero(((first > -reach) & (first < reach + grid.box[2:])).all(axis=1))


def _text(values: np.ndarray) -> pd.Series:
    return pd.Series(values, dtype="string")


def _chosen(choices: Sequence[str | None], numbers: np.ndarray) -> pd.Series:
    """Return the choice that each number stands for, and null for -1."""
    return _text(np.array([*choices, None], object)[numbers])


def _statuses(
    buildings: Buildings, scene: Scene, view: View, found: Findings, model: Model
) -> np.ndarray:
    pixels = view.grid.to_pixels(buildings.shapes, None)
    everything = scene.on(view.grid)
    coarse = [source.grid.is_coarser_than(model.card.gsd_range[1]) for source in scene.sources]
    on_coarse = np.zeros(len(pixels), bool)
    on_coarse[shapely.STRtree(everything.outlines[coarse]).query(pixels, "intersects")[0]] = True
    visible = found.coverage >= MIN_COVERAGE
    reasons = {
        "outside": ~everything.reaches(pixels) | ~buildings.in_aoi,
        "not-an-outline": buildings.is_line,
        "too-large": buildings.is_too_large,
        "obscured": found.obscured,
        "assessed": visible & ((found.classes >= 0) | (model.card.kind == "segment")),
        "too-coarse": on_coarse & ~visible,
    }
    return np.select(list(reasons.values()), list(reasons), "no-data")


def graded_rows(
    buildings: Buildings,
    scene: Scene,
    view: View,
    lead: Model,
    findings: list[tuple[Model, Findings]],
    aligned: bool,
) -> pd.DataFrame:
    """Return our columns, but for the id. `view` is the imagery as the `lead` model saw it."""
    main = next(found for model, found in findings if model is lead)
    status = _statuses(buildings, scene, view, main, lead)
    assessed = status == "assessed"
    no_grades = np.full((len(status), len(GRADES)), np.nan)
    table = pd.DataFrame({"status": _text(status)})
    table = with_grades(table, main.probabilities if lead.card.task == "damage" else no_grades)
    sources = view.scene.sources
    table = table.assign(
        area_m2=buildings.area_m2,
        coverage=main.coverage.round(3),
        basis=_text(np.where(main.paired, "pre-post", "post")).where(assessed),
        source=_chosen([source.name for source in sources], main.origin - 1),
        final_damage=table["damage"],
        needs_review=main.needs_review,
        image_date=_chosen([str(s.date) if s.date else None for s in sources], main.origin - 1),
    )
    if aligned:
        metres = np.linalg.norm([main.shift, main.drift], axis=2).max(axis=0) * view.grid.gsd
        table["shift_m"] = np.where(assessed, metres.round(1), np.nan)
    for model, found in findings:
        task = model.card.task
        if task not in ("damage", footprint_task.NAME):
            table[task] = _chosen(model.card.classes, found.classes)
            table[f"{task}_confidence"] = found.probabilities.max(axis=1).round(6)
        if task == "flood" and model.card.building_classes:
            is_flooded = table[task].isin(model.card.meanings["flooded"])
            table["flooded"] = is_flooded.astype("boolean").mask(table[task].isna())
    return table


def with_far_rows(
    table: pd.DataFrame, near: np.ndarray, geometry: np.ndarray, missing: np.ndarray, grid: Grid
) -> pd.DataFrame:
    """Return a row for every shape, given those for the `near` ones. `missing` have no position."""
    whole = table.astype({"needs_review": "boolean"}).set_axis(near).reindex(range(len(geometry)))
    far = whole["status"].isna().to_numpy()
    whole.loc[far, "area_m2"] = area_m2(geometry[far], grid.crs, grid.unit).round(2)
    whole["status"] = whole["status"].fillna("outside").mask(missing, "no-geometry")
    return whole.fillna({"coverage": 0, "needs_review": False}).astype({"needs_review": bool})
