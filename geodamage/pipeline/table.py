"""The rows of `buildings.gpkg`: a status for every building, and each model's columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..footprints import task as footprint_task
from ..geodesy import area_m2
from ..grading.findings import Findings
from ..grading.visibility import MIN_COVERAGE
from ..imagery import Scene, View
from ..layers import lacks_geometry, without_collisions
from ..networks import Model
from ..palette import CHANCE_COLUMNS, GRADES

__all__ = ["Buildings", "building_table", "grade_columns"]


@dataclass
class Buildings:
    """The buildings of a run, in the scene's CRS."""

    geometry: np.ndarray
    """What goes into the output: a user's geometry as it came."""
    shapes: np.ndarray
    """Flat, valid copies, and None where there is nothing to look at."""
    in_aoi: np.ndarray
    may_pair: np.ndarray
    layer: gpd.GeoDataFrame | None = None

    def only(self, rows: np.ndarray) -> Buildings:
        """Return some of the detected buildings."""
        return Buildings(
            self.geometry[rows], self.shapes[rows], self.in_aoi[rows], self.may_pair[rows]
        )


def _text(values: np.ndarray) -> pd.Series:
    return pd.Series(values, dtype="string")


def _labels(classes: Sequence[str], found: Findings) -> pd.Series:
    return _text(np.array([*classes, None], object)[found.classes])


def _is_flooded(labels: pd.Series, model: Model) -> pd.Series:
    return labels.isin(model.card.meanings["flooded"]).astype("boolean").mask(labels.isna())


def grade_columns(found: Findings) -> dict[str, Any]:
    chances = found.probabilities.round(6)
    by_grade = {column: chances[:, index] for index, column in enumerate(CHANCE_COLUMNS)}
    return {"damage": _labels(GRADES, found), "confidence": chances.max(axis=1), **by_grade}


def _statuses(
    buildings: Buildings, scene: Scene, view: View, found: Findings, model: Model
) -> np.ndarray:
    pixels = view.grid.to_pixels(buildings.shapes, scene.grid.crs)
    everything = scene.on(view.grid)
    coarse = [source.grid.is_coarser_than(model.card.gsd_range[1]) for source in scene.sources]
    on_coarse = np.zeros(len(pixels), bool)
    on_coarse[shapely.STRtree(everything.outlines[coarse]).query(pixels, "intersects")[0]] = True
    missing = (
        np.zeros(len(pixels), bool) if buildings.layer is None else lacks_geometry(buildings.layer)
    )
    visible = found.coverage >= MIN_COVERAGE
    reasons = {
        "no-geometry": missing,
        "outside": ~buildings.in_aoi | ~everything.reaches(pixels),
        "obscured": found.obscured,
        "assessed": visible & ((found.classes >= 0) | (model.card.kind == "segment")),
        "too-coarse": on_coarse & ~visible,
    }
    return np.select(list(reasons.values()), list(reasons), "no-data")


def building_table(
    buildings: Buildings,
    scene: Scene,
    view: View,
    lead: Model,
    findings: list[tuple[Model, Findings]],
    aligned: bool,
    has_scale: bool,
) -> gpd.GeoDataFrame:
    """Return a row a building. `view` is the imagery as the `lead` model saw it."""
    main = next(found for model, found in findings if model is lead)
    status, count = _statuses(buildings, scene, view, main, lead), len(buildings.geometry)
    grades = grade_columns(
        main if lead.card.task == "damage" else Findings.blank(count, len(GRADES))
    )
    columns = {
        "building_id": np.arange(1, count + 1),
        "status": _text(status),
        **grades,
        "area_m2": area_m2(
            buildings.shapes, scene.grid.crs, scene.grid.unit if has_scale else None
        ).round(2),
        "coverage": main.coverage.round(3),
        "basis": _text(
            np.where(
                status == "assessed", np.where(main.paired, "pre-post", "post"), np.array(None)
            )
        ),
        "source": _text(
            np.array([None, *(source.name for source in view.scene.sources)], object)[main.origin]
        ),
        "final_damage": grades["damage"],
        "needs_review": main.needs_review,
    }
    if aligned:
        metres = np.linalg.norm([main.shift, main.drift], axis=2).max(axis=0) * view.grid.gsd
        columns["shift_m"] = np.where(status == "assessed", metres.round(1), np.nan)
    for model, found in findings:
        task = model.card.task
        if task not in ("damage", footprint_task.NAME):
            columns[task] = _labels(model.card.classes, found)
            columns[f"{task}_confidence"] = found.probabilities.max(axis=1).round(6)
        if task == "flood" and model.card.building_classes:
            columns["flooded"] = _is_flooded(columns[task], model)
    table = pd.DataFrame(columns)
    if buildings.layer is not None:
        table = pd.concat([table, without_collisions(buildings.layer, columns)], axis=1)
    return gpd.GeoDataFrame(table, geometry=gpd.GeoSeries(buildings.geometry, crs=scene.grid.crs))
