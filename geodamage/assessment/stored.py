"""An assessment folder, opened: its record, buildings, verdicts and imagery."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..box import Box
from ..errors import ImageryError, OutputError
from ..formats.geopackage import database
from ..grid import Grid
from ..imagery import ImageryOptions, Scene, Source, open_scene
from ..layers import LayerOptions, lacks_geometry, read_layer
from ..palette import NOT_ASSESSED
from .record import RunRecord
from .reviews import Reviews, Verdicts, as_verdicts, final_grades, match

__all__ = ["StoredAssessment", "earlier_files"]

log = logging.getLogger(__name__)
# What we last wrote into final_damage, so that any other value there is known to be typed.
_SYNCED = (
    "CREATE TABLE IF NOT EXISTS geodamage_synced (building_id INTEGER PRIMARY KEY, final_damage "
    "TEXT)"
)


def earlier_files(folder: Path) -> list[str]:
    """Return the names that an earlier run wrote into a folder, which a new run replaces."""
    try:
        names = RunRecord.read(folder).files
    except OutputError:
        return []
    return sorted(set(names) & set(os.listdir(folder)) - {"reviews.gpkg"})


class StoredAssessment:
    """The files of one assessment, each read when it is first needed."""

    def __init__(self, folder: str | os.PathLike[str], record: RunRecord | None = None) -> None:
        self.folder = Path(folder)
        self.record = record or RunRecord.read(self.folder)

    def use(self, table: gpd.GeoDataFrame, verdicts: Verdicts, scenes: dict[str, Scene]) -> None:
        """Take what a run already holds in memory, instead of reading it back from the folder."""
        self._stored = table
        self.verdicts = verdicts
        self.scenes = scenes

    def __repr__(self) -> str:
        return f"Assessment({str(self.folder)!r})"

    def __fspath__(self) -> str:
        return str(self.folder)

    @cached_property
    def _stored(self) -> gpd.GeoDataFrame:
        return read_layer(
            self.folder / "buildings.gpkg", LayerOptions(layer="buildings"), may_be_empty=True
        )

    @property
    def crs(self) -> str | None:
        return self._stored.crs.to_wkt() if self._stored.crs else None

    @property
    def grid(self) -> Grid:
        """The grid of the run's imagery, which need not still exist."""
        return self.record.grid.in_crs(self.crs)

    @property
    def reviews(self) -> Reviews:
        return Reviews(self.folder / "reviews.gpkg", self.crs)

    @cached_property
    def verdicts(self) -> Verdicts:
        """People's verdicts, from reviews.gpkg and from newer edits of `final_damage`."""
        verdicts = match(self.reviews.read(), self._stored, self.crs, self.record.grid.unit)
        typed = self._typed()
        verdicts.verdict[typed.index] = typed
        return verdicts

    @cached_property
    def buildings(self) -> gpd.GeoDataFrame:
        """One row a building, with `final_damage` up to date."""
        return self._stored.assign(final_damage=final_grades(self._stored, self.verdicts.verdict))

    @property
    def task(self) -> str:
        """What buildings are counted and coloured by: damage, unless that did not run."""
        return self.record.task

    @property
    def legend(self) -> dict[str, str]:
        """The colour of each class that a building can have."""
        model = self.record.models[self.task]
        colours = dict(zip(model.classes, model.colours, strict=True))
        return {name: colours[name] for name in model.building_classes}

    @cached_property
    def rows(self) -> gpd.GeoDataFrame:
        """The buildings, then those that reviewers added, with the status `added`."""
        added = self.verdicts.added
        if added.empty:
            return self.buildings
        extra = added[["geometry"]].assign(status="added", final_damage=added["verdict"])
        extra["building_id"] = range(len(self.buildings) + 1, len(self.buildings) + len(added) + 1)
        return pd.concat([self.buildings, extra], ignore_index=True)

    @property
    def labels(self) -> pd.Series:
        """For each of the `rows`, the class that counts."""
        return (
            self.rows["final_damage" if self.task == "damage" else self.task]
            .astype("string")
            .fillna(NOT_ASSESSED)
        )

    @property
    def counts(self) -> dict[str, int]:
        """Buildings by final grade, and those not assessed."""
        found = self.labels.value_counts()
        return {name: int(found.get(name, 0)) for name in (*self.legend, NOT_ASSESSED)}

    def _typed(self) -> pd.Series:
        """Return the verdicts that someone typed into `final_damage`, by row."""
        path, stored = self.folder / "buildings.gpkg", self._stored
        with database(path) as connection:
            known = connection.execute(
                "SELECT 1 FROM sqlite_master WHERE name = 'geodamage_synced'"
            ).fetchone()
            synced = dict(connection.execute("SELECT * FROM geodamage_synced")) if known else {}
        written = (
            stored["building_id"]
            .map(synced)
            .astype("string")
            .fillna(stored["damage"].astype("string"))
        )
        now = stored["final_damage"].astype("string")
        changed = now.notna() & (now != written.fillna("")) & ~lacks_geometry(stored)
        return as_verdicts(now[changed.fillna(False)], f"final_damage in {path}").dropna()

    def save_typed(self) -> None:
        """Copy verdicts typed into `final_damage` to reviews.gpkg, where no rerun can lose them."""
        self.reload()
        typed = self._typed()
        if len(typed):
            rows = self._stored.loc[typed.index]
            numbers = rows["building_id"].tolist()
            self.reviews.add(list(rows.geometry), verdict=typed.to_numpy(), building_id=numbers)
            self.store_final(zip(numbers, final_grades(rows, typed), strict=True))
            self.reload()

    def sync(self) -> None:
        """Save typed verdicts, and bring `final_damage` in the file up to date."""
        self.save_typed()
        final = self.buildings["final_damage"]
        stale = final.fillna("") != self._stored["final_damage"].astype("string").fillna("")
        self.store_final(
            zip(self._stored["building_id"][stale].tolist(), final[stale], strict=True)
        )

    def store_final(self, grades: Iterable[tuple[int, Any]]) -> None:
        """Write `final_damage` for some building ids."""
        rows = [(number, None if pd.isna(grade) else grade) for number, grade in grades]
        if not rows:
            return
        with database(self.folder / "buildings.gpkg") as connection:
            connection.execute(_SYNCED)
            connection.executemany("REPLACE INTO geodamage_synced VALUES (?, ?)", rows)
            connection.execute(
                "UPDATE buildings SET final_damage = (SELECT final_damage FROM geodamage_synced s "
                "WHERE s.building_id = buildings.building_id) "
                "WHERE building_id IN (SELECT value FROM json_each(?))",
                (json.dumps([number for number, _ in rows]),),
            )

    def reload(self) -> None:
        """Forget what was read from the folder."""
        for name in ("_stored", "verdicts", "buildings", "rows"):
            vars(self).pop(name, None)

    def open_imagery(self, date: str) -> Scene | None:
        """Open the run's `post` or `pre` imagery, or raise if it is no longer where it was."""
        paths = []
        for source in self.record.inputs.of_date(date):
            if source.path is None:
                raise ImageryError(
                    f"{self.folder} came from an array in memory or a signed URL; "
                    "run infer on a saved raster."
                )
            beside = self.folder / (source.relative_path or source.path)
            paths.append(str(beside) if beside.is_file() else source.path)
        return open_scene(paths, ImageryOptions(**self.record.imagery_options)) if paths else None

    @property
    def pixel_masks(self) -> list[str]:
        """The tasks whose masks show more than the buildings do."""
        models = self.record.models
        return [task for task in self.record.column_tasks if models[task].kind == "segment"]

    def open_mask(self, task: str) -> Scene:
        """Open a mask as a picture in its class colours, black for class 0."""
        source = Source.open(str(self.folder / f"{task}.tif"))
        grid = replace(source.grid, unit=self.record.grid.unit)
        return Scene(
            [replace(source, grid=grid, palette=((0, 0, 0, 0), *(source.palette or ())[1:]))]
        )

    def has_imagery(self, shapes: np.ndarray) -> np.ndarray:
        """Tell which shapes, in the assessment's CRS, lie where its mask has imagery."""
        mask = self.open_mask(self.task)
        view, points = (
            mask.on(mask.grid),
            shapely.point_on_surface(mask.grid.to_pixels(shapes, None)),
        )
        shown = view.reaches(points)
        pixels = shapely.get_coordinates(points[shown]).astype(int)
        order = np.lexsort((pixels // 512).T)
        shown[np.flatnonzero(shown)[order]] = [
            view.read(Box(col, row, 1, 1)).valid[0, 0] for col, row in pixels[order].tolist()
        ]
        return shown

    def store_shifts(self, shifts: np.ndarray) -> None:
        """Record each building's step, in model pixels, to the later image, then the earlier."""
        with database(self.folder / "buildings.gpkg") as connection:
            connection.execute(
                "CREATE TABLE geodamage_shifts (building_id INTEGER PRIMARY KEY, post_x, post_y, "
                "pre_x, pre_y)"
            )
            rows = (
                (int(row) + 1, *shifts[row].tolist()) for row in np.flatnonzero(shifts.any(axis=1))
            )
            connection.executemany("INSERT INTO geodamage_shifts VALUES (?, ?, ?, ?, ?)", rows)

    def shifts(self) -> np.ndarray:
        with database(self.folder / "buildings.gpkg") as connection:
            table = pd.read_sql("SELECT * FROM geodamage_shifts", connection, "building_id")
        return np.asarray(table.astype(float).reindex(self.buildings["building_id"]).fillna(0))

    def coverage(self) -> np.ndarray:
        """Return the extents of the post-event files."""
        extents = read_layer(self.folder / "coverage.gpkg", LayerOptions(layer="coverage"))
        return np.asarray(extents.geometry[extents["image"] == "post"])

    @cached_property
    def scenes(self) -> dict[str, Scene]:
        """The `post` and `pre` imagery, as far as it can still be opened."""
        scenes = {}
        for date in ("post", "pre"):
            try:
                if scene := self.open_imagery(date):
                    scenes[date] = scene
            except ImageryError as error:
                log.warning("Going on without the %s-event imagery: %s", date, error)
        return scenes
