"""Publishes an assessment again with other grades for the same buildings."""

from __future__ import annotations

import copy
from collections.abc import Mapping

import numpy as np
import pandas as pd

from ..assessment.columns import with_grades
from ..assessment.history import with_current, with_new_grades
from ..assessment.ledger import Ledger
from ..assessment.lessons import ADAPTATION_FILE
from ..assessment.record import ModelUsed, short_names
from ..assessment.stored import StoredAssessment
from ..formats.folders import draft_folder
from ..formats.geopackage import read_rows
from ..grading import doubt
from ..imagery import Scene
from ..palette import CHANCE_COLUMNS
from .earlier import Earlier
from .mask_files import Ground
from .publish import FILES, Content, publish

__all__ = ["content_of", "regrade"]


def content_of(earlier: Earlier, scenes: dict[str, Scene]) -> Content:
    """Return what a folder holds, to be changed and published again."""
    assessment = earlier.assessment
    assert assessment is not None
    record = copy.deepcopy(assessment.record)
    record.notes = []
    record.next_id = assessment.next_id
    table = assessment.buildings
    coverage = read_rows(assessment.folder / "coverage.gpkg", "coverage").reset_index(drop=True)
    coverage["name"] = short_names(coverage["name"])
    adapted = [name for name in record.files if name.endswith((ADAPTATION_FILE, ".safetensors"))]
    return Content(
        record=record,
        table=table.assign(needs_review=table["building_id"].isin(assessment.stored.doubted)),
        shifts=assessment.shifts(),
        features=assessment.features,
        history=assessment.history,
        ledger=Ledger.read(assessment),
        grounds={},
        coverage=coverage,
        aoi=assessment.stored_aoi(),
        scenes=scenes,
        with_map=earlier.has("map.html"),
        parcels=assessment.parcels,
        changes=assessment.changes,
        unchanged=[name for name in adapted if (assessment.folder / name).exists()],
    )


def regrade(
    assessment: StoredAssessment,
    probabilities: np.ndarray,
    model: ModelUsed,
    extra_files: Mapping[str, bytes | None],
    workers: int,
) -> None:
    """Give the buildings the grades that (n, 4) probabilities say. A row of NaN keeps its grade.

    The `extra_files` are published together with the grades, and one given as None is removed.
    Statuses, outlines, features and the other masks stay as they are.
    """
    folder, ids = assessment.folder, assessment.buildings["building_id"]
    earlier = Earlier(folder, assessment.input_paths())
    names = earlier.check([*FILES, *extra_files], overwrite=True)
    with draft_folder(folder, names, overwrite=True) as draft:
        content = content_of(earlier, assessment.scenes)
        table = content.table
        fresh = pd.DataFrame(probabilities, ids).reindex(table["building_id"]).to_numpy(float)
        changed = np.isfinite(fresh).all(axis=1) & table["damage"].notna().to_numpy()
        chances = np.where(changed[:, None], fresh, table[list(CHANCE_COLUMNS)].to_numpy(float))
        doubted = np.where(changed, doubt.needs_review(chances), table["needs_review"])
        content.table = with_grades(table, chances).assign(needs_review=doubted)
        content.history = with_current(content.history, content.table)
        if content.changes is not None:
            content.changes = with_new_grades(content.changes, content.table)
        content.record.models["damage"] = model
        content.grounds = {"damage": Ground.stored(assessment, "damage")}
        masks = [
            name for name in earlier.files if ".tif" in name and not name.startswith("damage.")
        ]
        content.unchanged = [n for n in (*content.unchanged, *masks) if n not in extra_files]
        content.extra_files = {name: data for name, data in extra_files.items() if data is not None}
        publish(draft, earlier, content, workers)
    assessment.reload()
