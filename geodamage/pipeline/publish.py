"""Writes an assessment's files, and puts them in the place of the earlier ones."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..assessment import parcels
from ..assessment.buildings_file import TABLES, StoredBuildings
from ..assessment.features import Features
from ..assessment.history import CHANGES_FILE, HISTORY_FILE, seems_rebuilt
from ..assessment.ledger import STATE_FILES, Ledger
from ..assessment.record import RunRecord
from ..assessment.reviews import Reviews
from ..assessment.run_imagery import remember_place
from ..assessment.stored import FEATURES_FILE, StoredAssessment
from ..formats import styles
from ..formats.folders import Draft
from ..formats.geopackage import keep_other_layers, write_layer
from ..imagery import Scene
from ..pages.pictures import overview
from . import gis_files
from .earlier import Earlier
from .mask_files import Ground, write_masks
from .photo_index import refresh_photo_index
from .upkeep import count, draft_map

__all__ = ["FILES", "Content", "publish"]

FILES = ("buildings.gpkg", "run.json", "project.qgz", "coverage.gpkg", HISTORY_FILE, *STATE_FILES)
"""What every assessment has, beside its masks and reviews.gpkg."""


@dataclass
class Content:
    """All that is published. Arrays have a row for each building in the `table`."""

    record: RunRecord
    table: gpd.GeoDataFrame
    """Its `needs_review` is what the models doubt, before any verdict."""
    shifts: np.ndarray
    features: Features | None
    history: pd.DataFrame
    ledger: Ledger
    grounds: Mapping[str, Ground]
    """For each mask that changes."""
    coverage: gpd.GeoDataFrame
    aoi: shapely.Geometry | None
    scenes: dict[str, Scene]
    with_map: bool
    parcels: gpd.GeoDataFrame | None = None
    changes: pd.DataFrame | None = None
    unchanged: Sequence[str] = ()
    """Earlier files that are part of this assessment as they are."""
    extra_files: Mapping[str, bytes] = field(default_factory=dict)

    def place(self, rows: np.ndarray, shifts: np.ndarray, features: Features | None) -> None:
        """Lengthen the arrays to fit the table, and put new values in some rows, or -1 for none."""
        count = len(self.table)
        self.shifts = np.vstack([self.shifts, np.zeros((count - len(self.shifts), 4))])
        self.shifts[rows[rows >= 0]] = shifts[rows >= 0]
        if self.features and features:
            self.features = self.features.with_rows(rows, features, count)


def publish(draft: Draft, earlier: Earlier, content: Content, workers: int) -> None:
    """Fill a draft, and arrange for what it outdates to go when it is swapped in."""
    folder, files, record = earlier.folder, draft.files, content.record
    record.stamp = uuid.uuid4().hex[:12]
    record.models = {task: model.seen_from(folder) for task, model in record.models.items()}
    record.derived = []
    for name in content.unchanged:
        shutil.copy2(folder / name, files)
    for name, data in content.extra_files.items():
        (files / name).write_bytes(data)
    write_masks(files, record, content.table, content.grounds, workers)
    gis_files.write_coverage(files, content.coverage, content.aoi)

    content.ledger.write(files)
    del content.ledger  # It holds a copy of every shape, and so will the writer of the layer.
    result = _write_buildings(files, earlier, content)
    _write_history(result, content)
    if features := content.features:
        features = replace(features, model=features.model.seen_from(folder))
        features.write(files / FEATURES_FILE, content.table["building_id"].to_numpy())
    gis_files.write_flood(result)
    gis_files.write_project(result, folder)
    if result.pixel_masks:
        (files / "overlay.jpg").write_bytes(overview(result, masks=True))
    if not (folder / "reviews.gpkg").exists():
        Reviews(files / "reviews.gpkg", result.crs, record.uid).create()
    aside = draft_map(result, folder, files, workers) if content.with_map else []
    record.files = sorted({*os.listdir(files), "reviews.gpkg", "run.json"})
    count(result)
    record.notes += earlier.make_way(draft, record.files, aside)
    record.write(files)
    remember_place(folder, record.uid)
    draft.afterwards.append(lambda: refresh_photo_index(folder))


def _write_buildings(files: Path, earlier: Earlier, content: Content) -> StoredAssessment:
    """Write the buildings and parcels, and return the draft, opened without reading them back."""
    record, table = content.record, content.table
    doubted = table["needs_review"].to_numpy(bool) | seems_rebuilt(table, content.history)
    ids = table["building_id"].to_numpy()
    record.next_id = max(record.next_id, int(ids.max(initial=0)) + 1)
    result = StoredAssessment(files, record)
    result.stored = StoredBuildings(table.assign(final_damage=table["damage"]), ids[doubted])
    result.reviews = Reviews(earlier.folder / "reviews.gpkg", result.crs, record.uid)
    result.scenes = content.scenes
    record.next_id = result.next_id
    if content.parcels is not None:
        extent = shapely.union_all(result.coverage())
        extent = extent if content.aoi is None else extent.intersection(content.aoi)
        lots = parcels.with_ground_status(content.parcels, result.imaged, extent)
        result.buildings, result.parcels = parcels.tally(
            result.buildings, lots, record.parcel_columns, result.grid
        )
        if earlier.has("parcels.gpkg"):
            keep_other_layers(earlier.folder / "parcels.gpkg", files / "parcels.gpkg", ["parcels"])
        style = styles.qml(gis_files.parcels_style(result))
        write_layer(files / "parcels.gpkg", "parcels", result.parcels, style, use_arrow=True)
    if earlier.assessment:
        keep_other_layers(earlier.folder / "buildings.gpkg", files / "buildings.gpkg", TABLES)
    style = styles.qml(gis_files.buildings_style(result, table.geometry.to_numpy()))
    final = StoredBuildings(result.buildings, ids[doubted])
    final.write(files / "buildings.gpkg", content.shifts, style)
    return result


def _write_history(result: StoredAssessment, content: Content) -> None:
    files = result.folder
    write_layer(files / HISTORY_FILE, "history", content.history, use_arrow=True)
    if content.changes is not None:
        content.changes.to_csv(files / CHANGES_FILE, index=False)
        write_layer(files / HISTORY_FILE, "changes", content.changes, use_arrow=True)
    result.changes = content.changes
    result.history = content.history
