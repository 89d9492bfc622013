"""One more flight over an assessment: grades what it shows, and keeps what it does not."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..assessment.columns import ADDED, stacked, with_grades
from ..assessment.history import clearer_looks, looks_in
from ..box import Box
from ..grading import adaptation, doubt
from ..grid import Grid
from ..imagery import Scene, Source
from ..layers import usable
from ..runner import Runner
from . import new_buildings
from .job import BEYOND_EDGE_PX, Graded, Job, Settings
from .mask_files import Ground
from .publish import Content
from .survey import Models
from .table import Buildings, near_grid

__all__ = ["Flights"]

_BEYOND_FLIGHT_M = 20


@dataclass
class Flights:
    """Adds flights to an assessment's content, oldest first."""

    content: Content
    models: Models
    settings: Settings
    correction: adaptation.Correction | None
    """What people's verdicts taught the grader in this folder."""
    grounds: dict[str, Ground]
    imaged: shapely.Geometry
    """The ground that had imagery before."""

    def add(
        self, flight: Sequence[Source], under: Sequence[Source], runner: Runner, stack: ExitStack
    ) -> None:
        """Add the files of one date. Those `under` them complete the buildings on their edges."""
        content = self.content
        job, extent = self._job(flight, under)
        if shapely.is_empty(job.aoi):
            return
        job.segment(runner, stack)
        found = Buildings.none()
        step = np.zeros(2)
        if self.models.outliner:
            found = job.detect(runner)
            sighting = new_buildings.sight(content, found, job.grid, self.settings.align)
            new_buildings.complete_outlines(content, found, sighting, self.imaged, job.grid)
            found = found.only(sighting.is_new)
            step = sighting.step
        rows, known = self._known(job, extent, step)
        buildings = known.followed_by(found)
        graded = self._corrected(job.grade(runner, buildings, look_back=False))
        graded.shifts[: len(rows), :2] += step
        from_flight = graded.table["source"].isin([source.name for source in flight]).to_numpy()

        places = np.append(
            self._take_known(graded, rows, from_flight, job.grid),
            self._take_new(graded, found, job.grid),
        )
        content.place(places, graded.shifts, graded.features)
        self._note_looks(graded.table, np.append(rows, places[len(rows) :]), places, from_flight)
        self._lay(job.grounds(buildings), flight, under)
        unfamiliar = [*content.record.unfamiliar, *graded.unfamiliar]
        content.record.unfamiliar = list(dict.fromkeys(unfamiliar))

    def _job(
        self, flight: Sequence[Source], under: Sequence[Source]
    ) -> tuple[Job, shapely.Geometry]:
        """Return a job on the folder's lattices that reaches just past a flight, and its extent."""
        lead = self.grounds[self.models.lead.card.task].grid
        outlines = shapely.union_all([lead.outline_of(source.grid) for source in flight])
        surroundings = outlines.buffer(BEYOND_EDGE_PX, join_style="mitre")
        beside = [s for s in under if surroundings.intersects(lead.outline_of(s.grid))]
        scene = Scene([*flight, *beside], ordered=True)
        reach = shapely.union_all(scene.on(lead).outlines).intersection(surroundings)
        margin = outlines.buffer(_BEYOND_FLIGHT_M / lead.gsd)
        extent, reach, area = lead.to_map(np.array([outlines, reach, margin]))
        grids = {}
        for task in self.models.by_task:
            grid = self.grounds[task].grid
            grids[task] = grid.window(Box.around(*shapely.bounds(grid.to_pixels(reach, None))))
        if self.content.aoi is not None:
            area = area.intersection(self.content.aoi)
        pre = self.content.scenes.get("pre")
        if pre and shapely.area(shapely.intersection(pre.on(lead).outlines, outlines)).max() <= 1:
            pre = None
        return Job(scene, pre, self.models, area, self.settings, grids), extent

    def _known(
        self, job: Job, extent: shapely.Geometry, step: np.ndarray
    ) -> tuple[np.ndarray, Buildings]:
        """Return the rows of the buildings in an extent, and those buildings moved by a step."""
        table = self.content.table
        rows = near_grid(table.geometry.to_numpy(), job.grid)
        shapes = usable(table.geometry.to_numpy()[rows])
        shown = shapely.intersects(extent, shapes)
        rows, shapes = rows[shown], shapes[shown]
        may_pair = np.ones(len(rows), bool)
        if self.models.outliner:  # One that the earlier image lacks was built since.
            may_pair = ~table["basis"].iloc[rows].isin(["post"]).to_numpy()
        moved = new_buildings.moved_by(shapes, step, job.grid)
        return rows, Buildings.of(moved, job.in_aoi(shapes), may_pair, job.grid)

    def _corrected(self, graded: Graded) -> Graded:
        if self.correction is None or graded.features is None:
            return graded
        chances = self.correction(graded.features.probabilities, graded.features.values)
        table = with_grades(graded.table, chances)
        doubted = doubt.needs_review(chances) | table["status"].isin(["obscured"])
        return replace(graded, table=table.assign(needs_review=doubted))

    def _take_known(
        self, graded: Graded, rows: np.ndarray, from_flight: np.ndarray, grid: Grid
    ) -> np.ndarray:
        """Take in the looks at known buildings. Return the row that each went to, or -1."""
        table = self.content.table.copy()
        old = table.iloc[rows].reset_index(drop=True)
        looks = graded.table.iloc[: len(rows)]
        centres = shapely.centroid(grid.to_pixels(usable(old.geometry.to_numpy()), None))
        in_metres = shapely.transform(centres, lambda xy: xy * grid.gsd)
        taken = clearer_looks(old, looks, from_flight[: len(rows)], in_metres)
        looks = looks.assign(status=looks["status"].mask(old["status"].isin([ADDED]), ADDED))
        if self.models.outliner:
            looks["needs_review"] |= ~graded.is_real[: len(rows)]
        for name in table.columns.intersection(looks.columns.drop("area_m2")):
            table[name] = table[name].astype(looks[name].dtype)
            table.loc[rows[taken], name] = looks.loc[taken, name].array
        self.content.table = table
        return np.where(taken, rows, -1)

    def _take_new(self, graded: Graded, found: Buildings, grid: Grid) -> np.ndarray:
        """Add the buildings that were found. Return the row that each went to, or -1."""
        table = self.content.table
        start = len(graded.table) - len(found.shapes)
        looks = graded.table.iloc[start:]
        # Smoke over ground that was seen before makes shapes, and they are no buildings.
        was_seen = shapely.intersects(self.imaged, shapely.centroid(found.shapes))
        real = graded.is_real[start:] & (looks["status"].isin(["assessed"]).to_numpy() | ~was_seen)
        new = gpd.GeoDataFrame(looks[real], geometry=found.shapes[real], crs=table.crs)
        self.content.table = stacked([table, new_buildings.with_ids(self.content, new, grid)])
        return np.where(real, len(table) + np.cumsum(real) - 1, -1)

    def _note_looks(
        self, looks: pd.DataFrame, rows: np.ndarray, places: np.ndarray, from_flight: np.ndarray
    ) -> None:
        """Add looks at some `rows` to the history. Those with a place are the current ones."""
        content = self.content
        ids = content.table["building_id"].to_numpy()
        noted = (places >= 0) | (from_flight & (rows >= 0))
        newer = looks_in(looks[noted].assign(building_id=ids[rows[noted]]), content.record.run)
        graded_anew = ids[places[places >= 0]]
        newer["current"] = newer["building_id"].isin(graded_anew)
        older = content.history
        older = older.assign(current=older["current"] & ~older["building_id"].isin(graded_anew))
        content.history = pd.concat([older, newer], ignore_index=True)

    def _lay(
        self, grounds: dict[str, Ground], flight: Sequence[Source], under: Sequence[Source]
    ) -> None:
        """Lay a flight's masks over the folder's or, if it is the older, under them."""
        day = flight[0].date
        is_older = day and any(source.date and source.date > day for source in under)
        for task, ground in grounds.items():
            layers = [ground, self.grounds[task]]
            self.grounds[task] = Ground.layered(layers[::-1] if is_older else layers)
