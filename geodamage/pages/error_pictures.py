"""An assessment's errors against field truth, to look at: galleries, and a layer for a GIS."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from ..assessment.stored import StoredAssessment
from ..evaluation.field_truth import ERRORS
from ..evaluation.results import Gallery
from ..formats import styles
from ..formats.geopackage import write_layer
from .heat_maps import image_name
from .pictures import close_up, draw, picture

__all__ = ["error_galleries", "write_errors"]

_HEADINGS = {
    "never-detected": "Buildings that were never detected",
    "wrong-class": "Buildings that were given the wrong class",
    "not-assessed": "Buildings that were not assessed",
    "not-in-truth": "Buildings that are not in the truth",
}
_SHOWN = 12
_PIXELS = 192
_LEAST_METRES = 40
_DATES = {"pre": "Before", "post": "After"}


def write_errors(path: Path, errors: gpd.GeoDataFrame) -> None:
    """Write a point for each error, as the truth may hold points where the map has outlines."""
    style = styles.categories("error", list(ERRORS), list(ERRORS.values()), points=True)
    points = errors.set_geometry(errors.representative_point())
    write_layer(path, "errors", points, styles.qml(style), geometry_type="Point")


def error_galleries(assessment: StoredAssessment, errors: gpd.GeoDataFrame) -> dict[str, Gallery]:
    """Return pictures of the first errors of each kind, if the imagery can still be opened."""
    if errors.empty or "post" not in assessment.scenes:
        return {}
    return {
        heading: [
            _entry(assessment, error)
            for error in errors[errors["error"] == kind].head(_SHOWN).itertuples()
        ]
        for kind, heading in _HEADINGS.items()
    }


def _entry(assessment: StoredAssessment, error: Any) -> tuple[str, np.ndarray]:
    shape = np.array([error.geometry])
    whole = assessment.grid
    left, top, right, bottom = whole.to_pixels(shape, None)[0].bounds
    metres = max(1.5 * max(right - left, bottom - top) * whole.gsd, _LEAST_METRES)
    grid = close_up(whole, ((left + right) / 2, (top + bottom) / 2), metres, _PIXELS)
    outline = grid.to_pixels(shape, None)
    lines = [_describe(error)]
    images = []
    scenes = dict(assessment.scenes)
    if pd.notna(error.building_id):
        (row,) = np.flatnonzero(assessment.buildings["building_id"] == error.building_id)
        scenes["post"] = assessment.imagery_of(int(row)) or scenes["post"]
    for date, label in _DATES.items():
        if scene := scenes.get(date):
            images.append(picture(scene, grid))
            draw(images[-1], outline, "#ffffff", width=1)
            lines.append(f"{label}: {image_name(scene, grid)}")
    return "\n".join(lines), np.hstack(images)


def _describe(error: Any) -> str:
    if pd.isna(error.building_id):
        name = f"Row {error.truth_row} of the truth"
        answer = "never detected"
    else:
        name = f"Building {error.building_id}"
        answer = f"not assessed ({error.status})"
        if pd.notna(error.predicted):
            answer = f"{error.predicted} ({error.confidence:.0%})"
    return f"{name}\nTrue label: {error.truth if pd.notna(error.truth) else 'none'}\nMap: {answer}"
