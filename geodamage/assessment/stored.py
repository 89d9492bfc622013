"""An assessment folder, opened: its record, buildings, verdicts, parcels and imagery."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..errors import ImageryError, OptionError
from ..files import new_file
from ..formats.geopackage import add_columns, database, has_table, read_rows, update_rows
from ..grid import Grid
from ..imagery import Scene, Source, places
from ..imagery.masks import traced
from ..layers import usable
from ..palette import NOT_ASSESSED
from . import derived, parcels
from .buildings_file import StoredBuildings, read_shifts
from .columns import nullable, our_columns
from .features import Features
from .history import CHANGES_FILE, HISTORY_FILE, looks_in
from .record import RunRecord
from .reviews import Reviews
from .run_imagery import locate, open_file
from .syncing import changed_values, save_judged
from .verdicts import Judged, Verdicts, judge

__all__ = ["FEATURES_FILE", "StoredAssessment"]

log = logging.getLogger(__name__)
FEATURES_FILE = "features.state"
_IMAGED_STEP_M = 2.0


class StoredAssessment:
    """The files of one assessment, each read when it is first needed.

    Reading changes nothing on disk, and yet takes in every verdict and every edit made in a GIS.
    """

    def __init__(self, folder: str | os.PathLike[str], record: RunRecord | None = None) -> None:
        self.folder = Path(folder)
        self.record = record or RunRecord.read(self.folder)

    def __repr__(self) -> str:
        return f"Assessment({str(self.folder)!r})"

    def __fspath__(self) -> str:
        return str(self.folder)

    def reload(self) -> None:
        """Forget what was read from the folder."""
        record = RunRecord.read(self.folder)
        lasting = ("scenes", "_flights", "imaged") if record.stamp == self.record.stamp else ()
        for name in set(vars(self)) - {"folder", *lasting}:
            delattr(self, name)
        self.record = record

    def load(self) -> None:
        """Read the buildings and parcels now, so that later changes to the files do not show."""
        self.buildings = self.buildings
        self.parcels = self.parcels

    def stamp(self) -> str:
        """Return a text, read from disk, that changes whenever the folder is published again."""
        record = RunRecord.read(self.folder)
        return f"{record.uid}-{record.stamp}"

    # Buildings and verdicts

    @cached_property
    def stored(self) -> StoredBuildings:
        return StoredBuildings.read(self.folder / "buildings.gpkg", self.record)

    @cached_property
    def crs(self) -> str | None:
        return self.stored.table.crs.to_wkt() if self.stored.table.crs else None

    @property
    def grid(self) -> Grid:
        """The grid of the run's imagery, which need not still exist."""
        return self.record.grid.in_crs(self.crs)

    @cached_property
    def reviews(self) -> Reviews:
        return Reviews(self.folder / "reviews.gpkg", self.crs, self.record.uid)

    @cached_property
    def _judged(self) -> Judged:
        return judge(self.stored, self.reviews.read(), self.record, self.grid, self.has_imagery)

    @cached_property
    def buildings(self) -> gpd.GeoDataFrame:
        """One row for each building, with those that people added, and `final_damage` current."""
        return self._judged.table

    @property
    def verdicts(self) -> Verdicts:
        """People's verdicts, from reviews.gpkg and from grades typed into buildings.gpkg."""
        return self._judged.verdicts

    @property
    def next_id(self) -> int:
        """The lowest id that no building in this folder has ever had."""
        return self._judged.next_id

    @property
    def user_columns(self) -> list[str]:
        """The columns of `buildings` that came from the user's layers, or that the user added."""
        ours = {*our_columns(self.record), "geometry"}
        return [name for name in self.buildings.columns if name not in ours]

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

    @property
    def labels(self) -> pd.Series:
        """For each building, the class that counts."""
        column = "final_damage" if self.task == "damage" else self.task
        return self.buildings[column].astype("string").fillna(NOT_ASSESSED)

    @property
    def counts(self) -> dict[str, int]:
        """Buildings by final grade, and those not assessed."""
        found = self.labels.value_counts()
        return {name: int(found.get(name, 0)) for name in (*self.legend, NOT_ASSESSED)}

    def shifts(self) -> np.ndarray:
        """Return each building's step, in model pixels, to the later image, then the earlier."""
        return read_shifts(self.folder / "buildings.gpkg", self.buildings["building_id"])

    def sync(self) -> None:
        """Save verdicts that were typed or drawn in a GIS, and bring the files up to date."""
        self.reload()
        table, columns = self.buildings, our_columns(self.record)
        if self._stored_parcels is not None:
            table, graded = self._tally
            columns += self.record.parcel_columns.values()
            with database(self.folder / "parcels.gpkg") as connection:
                for values in changed_values(self._stored_parcels, graded, parcels.COLUMNS):
                    add_columns(connection, "parcels", values.to_frame())
                    update_rows(connection, "parcels", values)
        path, history = self.folder / "buildings.gpkg", self.verdicts.history
        if save_judged(path, self.stored, table, columns, self.reviews, history, self.record.run):
            self.reload()

    def set_columns(self, columns: Mapping[str, Any]) -> None:
        """Add or replace columns of the user's own, given a value for each of the `buildings`."""
        ours = {name.lower() for name in (*our_columns(self.record), "fid", "geom", "geometry")}
        if taken := [name for name in columns if name.lower() in ours]:
            raise OptionError(f"geodamage fills the column {taken[0]} itself; use another name.")
        frame = pd.DataFrame(dict(columns)).set_axis(self.buildings["building_id"])
        self.sync()
        ids = self.stored.table["building_id"]
        frame = nullable(frame.infer_objects()).reindex(ids).set_axis(ids.index)
        with database(self.folder / "buildings.gpkg") as connection:
            connection.execute("BEGIN IMMEDIATE")
            add_columns(connection, "buildings", frame)
            for _, values in frame.items():
                update_rows(connection, "buildings", values)
        self.reload()

    # Parcels, history and features

    @cached_property
    def _stored_parcels(self) -> gpd.GeoDataFrame | None:
        path = self.folder / "parcels.gpkg"
        return read_rows(path, "parcels") if self.record.inputs.parcels and path.exists() else None

    @cached_property
    def _tally(self) -> tuple[gpd.GeoDataFrame, gpd.GeoDataFrame]:
        names = self.record.parcel_columns
        return parcels.tally(self.buildings, self._stored_parcels, names, self.grid)

    @cached_property
    def parcels(self) -> gpd.GeoDataFrame | None:
        """One row for each parcel, graded by its main structure. None without `--parcels`."""
        return None if self._stored_parcels is None else self._tally[1]

    @cached_property
    def history(self) -> pd.DataFrame:
        """One row for each look at a building. The `current` one gives its grade."""
        if HISTORY_FILE in self.record.files and (self.folder / HISTORY_FILE).exists():
            return read_rows(self.folder / HISTORY_FILE, "history").reset_index(drop=True)
        return looks_in(self.buildings, self.record.run)

    @cached_property
    def changes(self) -> pd.DataFrame | None:
        """What the last update changed, or None if there has been none."""
        if CHANGES_FILE in self.record.files and (self.folder / HISTORY_FILE).exists():
            return read_rows(self.folder / HISTORY_FILE, "changes").reset_index(drop=True)
        return None

    @cached_property
    def features(self) -> Features | None:
        """What the grader saw in each building, or None if that was not kept."""
        path, ids = self.folder / FEATURES_FILE, self.buildings["building_id"].to_numpy()
        return Features.read(path, ids) if path.exists() else None

    def store_features(self, features: Features) -> None:
        """Keep features, with a row for each of the `buildings`."""
        features = replace(features, model=features.model.seen_from(self.folder))
        with new_file(self.folder / FEATURES_FILE) as draft:
            features.write(draft, self.buildings["building_id"].to_numpy())
        self.features = features

    # Files made from the assessment, and files that it was made from

    @property
    def grades_digest(self) -> str:
        table = self.buildings
        return derived.grades_digest(table["building_id"], self.labels, table["needs_review"])

    def register(self, paths: Iterable[Path], draft: Path | None = None) -> None:
        """Note reports, exports or maps that show today's grades, so that none outlives them.

        If they are not yet published, `draft` is the folder that holds them.
        """
        folder, grades = self.folder.resolve(), self.grades_digest
        entries = {}
        for path in (Path(path).resolve() for path in paths):
            content = draft / path.name if draft else path
            if path.is_relative_to(folder) and content.exists():
                name = path.relative_to(folder).as_posix()
                entries[name] = derived.describe(content, name, grades)
        if entries:
            record = RunRecord.read(self.folder)
            kept = [entry for entry in record.derived if entry.path not in entries]
            self.record.derived = record.derived = [*kept, *entries.values()]
            record.write(self.folder)

    def locate(self, path: str) -> str:
        """Return where a path in the record leads."""
        return locate(path, self.folder, self.record.uid)

    def input_paths(self) -> list[str]:
        """Return the files that the assessment was made from, which nothing may replace."""
        inputs = self.record.inputs
        layers = [inputs.buildings, inputs.parcels, inputs.aoi]
        saved = [file.saved for file in (*inputs.post, *inputs.pre) if file.saved]
        rasters = [places.outermost(raster.path) for raster in saved]
        paths = [path for path in (*layers, *rasters) if path and path not in self.record.files]
        found = map(self.locate, dict.fromkeys(paths))
        return [path for path in found if os.path.isabs(path) and os.path.exists(path)]

    # Imagery and masks

    def open_imagery(self, date: str) -> Scene | None:
        """Open the run's `post` or `pre` imagery, or raise if it is no longer where it was."""
        files = self.record.inputs.of_date(date)
        sources = [open_file(file, self.folder, self.record.uid) for file in files]
        return Scene(sources, ordered=True) if sources else None

    @cached_property
    def scenes(self) -> dict[str, Scene]:
        """The `post` and `pre` imagery, as far as it can still be opened."""
        scenes = {}
        for date in ("post", "pre"):
            sources, errors = [], []
            for file in self.record.inputs.of_date(date):
                try:
                    sources.append(open_file(file, self.folder, self.record.uid, for_display=True))
                except ImageryError as error:
                    errors.append(error)
            if sources:
                scenes[date] = Scene(sources, ordered=True)
            if errors:
                part = "some of the" if sources else "the"
                log.warning("Going on without %s %s-event imagery: %s", part, date, errors[0])
        return scenes

    @cached_property
    def _flights(self) -> dict[str, Scene]:
        """For each later file, the imagery with that file's flight on top."""
        if "post" not in self.scenes:
            return {}
        whole = self.scenes["post"]
        flight_of = {file.name: (file.run, file.date) for file in self.record.inputs.post}
        scenes = dict.fromkeys(flight_of.values(), whole)
        for flight in list(scenes)[1:]:
            sources = sorted(whole.sources, key=lambda source: flight_of[source.name] != flight)
            scenes[flight] = Scene(sources, whole.keep, ordered=True)
        return {name: scenes[flight] for name, flight in flight_of.items()}

    def imagery_of(self, row: int) -> Scene | None:
        """Return the later imagery as it was when one of the `buildings` was graded."""
        source = self.buildings["source"].iloc[row]
        return self._flights.get("" if pd.isna(source) else source, self.scenes.get("post"))

    @property
    def pixel_masks(self) -> list[str]:
        """The tasks whose masks show more than the buildings do."""
        models = self.record.models
        return [task for task in self.record.column_tasks if models[task].kind == "segment"]

    def open_mask(self, task: str) -> Scene:
        """Open a mask as a picture in its class colours, black for class 0."""
        source = Source.open(str(self.folder / f"{task}.tif"))
        grid = replace(source.grid, unit=self.record.grid.unit)
        palette = ((0, 0, 0, 0), *(source.palette or ())[1:])
        return Scene([replace(source, grid=grid, palette=palette)])

    def coverage(self) -> np.ndarray:
        """Return the extents of the post-event files."""
        extents = read_rows(self.folder / "coverage.gpkg", "coverage")
        return np.asarray(extents.geometry[extents["image"] == "post"])

    def stored_aoi(self) -> shapely.Geometry | None:
        """Return the polygons of `--aoi` as one shape, if there were any. Format 1 kept none."""
        with database(self.folder / "coverage.gpkg") as connection:
            if not has_table(connection, "aoi"):
                return None
        return read_rows(self.folder / "coverage.gpkg", "aoi").geometry.iloc[0]

    @cached_property
    def imaged(self) -> shapely.Geometry:
        """The ground that had imagery, inside any area of interest, true to a metre or two."""
        mask = self.open_mask(self.task).sources[0]
        step = max(round(_IMAGED_STEP_M / mask.grid.gsd), 1) if mask.grid.gsd > 0 else 1
        ground = traced(mask, mask.grid.to_pixels(self.coverage(), None), None, step)
        return mask.grid.to_map(np.array([shapely.multipolygons(ground)]))[0]

    def has_imagery(self, shapes: np.ndarray) -> np.ndarray:
        """Tell which shapes, in the assessment's CRS, lie where it had imagery."""
        shapely.prepare(self.imaged)
        return np.asarray(shapely.intersects(self.imaged, shapely.point_on_surface(usable(shapes))))
