"""One more flight over an assessment: grades what it shows, and keeps what it does not."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..assessment import identity
from ..assessment.columns import ADDED, nullable, stacked, with_grades
from ..assessment.features import Features
from ..assessment.history import looks_in
from ..assessment.ledger import Ledger, origins_of
from ..box import Box
from ..grading import adaptation, doubt
from ..grid import Grid, apply
from ..imagery import Scene, Source
from ..layers import usable
from ..palette import SEVERITY
from ..runner import Runner
from .job import BEYOND_EDGE_PX, Graded, Job, Settings
from .mask_files import Ground
from .publish import Content
from .survey import Models
from .table import Buildings, near_grid

__all__ = ["Flights"]

_BEYOND_FLIGHT_M = 20
_SAME_BUILDING_M, _SAME_BUILDING_SHARE = 3.0, 0.25
_SMOKE_M = 60
# How much a status tells of a building. A look that tells less never replaces one that tells more.
_TELLS = {"outside": 0, "too-coarse": 1, "no-data": 2, "obscured": 3, "assessed": 4}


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
        job, extent = self._job(flight, under)
        if job.aoi.is_empty:
            return
        job.segment(runner, stack)
        step = np.zeros(2)
        if self.models.outliner:
            found, step = self._detect(job, runner)
        else:
            found = Buildings.of(
                np.array([], object), np.zeros(0, bool), np.zeros(0, bool), job.grid
            )
        table = self.content.table
        rows = near_grid(table.geometry.to_numpy(), job.grid)
        shapes = usable(table.geometry.to_numpy()[rows])
        shown = shapely.intersects(extent, shapes)
        rows, shapes = rows[shown], shapes[shown]
        # A building that the earlier image lacks was built since, and is never compared with it.
        may_pair = ~table["basis"].iloc[rows].isin(["post"]).to_numpy() | (not self.models.outliner)
        move = apply(job.grid.transform, np.array([step, (0, 0)]))
        buildings = Buildings.of(
            np.append(identity.moved(shapes, move[0] - move[1]), found.shapes),
            np.append(job.in_aoi(shapes), found.in_aoi),
            np.append(may_pair, found.may_pair),
            job.grid,
        )
        graded = self._corrected(job.grade(runner, buildings, look_back=False))
        graded.shifts[: len(rows), :2] += step
        is_new = graded.table["source"].isin([source.name for source in flight]).to_numpy()
        self._take(graded, rows, found.shapes, is_new, job.grid)
        self._lay(job.grounds(buildings), flight, under)
        record = self.content.record
        record.unfamiliar = list(dict.fromkeys([*record.unfamiliar, *graded.unfamiliar]))

    def _job(
        self, flight: Sequence[Source], under: Sequence[Source]
    ) -> tuple[Job, shapely.Geometry]:
        """Return a job on the folder's own lattices that reaches only just past a flight."""
        lead = self.grounds[self.models.lead.card.task].grid
        outlines = shapely.union_all([lead.outline_of(source.grid) for source in flight])
        surroundings = outlines.buffer(BEYOND_EDGE_PX, join_style="mitre")
        under = [
            source for source in under if surroundings.intersects(lead.outline_of(source.grid))
        ]
        scene = Scene([*flight, *under], ordered=True)
        reach = shapely.union_all(scene.on(lead).outlines).intersection(surroundings)
        grids = {}
        for task in self.models.by_task:
            grid = self.grounds[task].grid
            pixels = grid.to_pixels(lead.to_map(np.array([reach])), None)
            grids[task] = grid.window(Box.around(*shapely.total_bounds(pixels)))
        extent, area = lead.to_map(
            np.array([outlines, outlines.buffer(_BEYOND_FLIGHT_M / lead.gsd)])
        )
        if self.content.aoi is not None:
            area = area.intersection(self.content.aoi)
        pre = self.content.scenes.get("pre")
        if (
            pre
            and not shapely.area(shapely.intersection(pre.on(lead).outlines, outlines)).max() > 1
        ):
            pre = None
        return Job(scene, pre, self.models, area, self.settings, grids), extent

    def _detect(self, job: Job, runner: Runner) -> tuple[Buildings, np.ndarray]:
        """Return the new buildings, and the step in pixels from the others to the flight."""
        content, grid = self.content, job.grid
        table, ledger = content.table, content.ledger
        found = job.detect(runner)

        def in_metres(shapes: np.ndarray) -> np.ndarray:
            return np.asarray(
                shapely.transform(grid.to_pixels(usable(shapes), None), lambda xy: xy * grid.gsd)
            )

        # A building that was moved or deleted in a GIS must not come back where it was.
        origins = ledger.shapes(ledger.origins.index.difference(ledger.retired["building_id"]))
        rows = near_grid(table.geometry.to_numpy(), grid)
        present = in_metres(table.geometry.to_numpy()[rows])
        known = np.append(present, in_metres(origins[near_grid(origins, grid)]))
        seen = in_metres(found.shapes)
        step = identity.common_shift(present, seen) if self.settings.align else np.zeros(2)
        step = step if np.hypot(*step) >= identity.SHIFT_SPREAD_M else np.zeros(2)
        seen = identity.moved(seen, -step)
        new, old = shapely.STRtree(known).query(seen, "dwithin", _SAME_BUILDING_M)
        around = shapely.buffer(known[old], _SAME_BUILDING_M, quad_segs=2)
        common = shapely.area(shapely.intersection(seen[new], around))
        smaller = np.minimum(shapely.area(seen[new]), shapely.area(around))
        same = common >= _SAME_BUILDING_SHARE * smaller
        is_present = same & (old < len(rows))
        self._complete(rows[old[is_present]], found, new[is_present], grid)
        fresh = ~np.isin(np.arange(len(seen)), new[same])
        found = Buildings(*(values[fresh] for values in vars(found).values()))
        return found, step / grid.gsd

    def _complete(self, rows: np.ndarray, found: Buildings, whole: np.ndarray, grid: Grid) -> None:
        """Give each building that the earlier imagery's edge cut through its whole outline."""
        content = self.content
        old = content.table.iloc[rows]
        shapes = usable(old.geometry.to_numpy())
        pixel = np.sqrt(abs(grid.transform.determinant))
        cut = ~shapely.contains(
            self.imaged, shapely.buffer(shapes, _SAME_BUILDING_M * pixel / grid.gsd)
        )
        inside = shapely.area(shapely.intersection(shapes, found.shapes[whole]))
        cut &= inside > 0.5 * shapely.area(shapes)
        cut &= found.area_m2[whole] > 1.2 * old["area_m2"].to_numpy()
        cut &= ~content.ledger.is_edited(old) & (old["status"] != ADDED).to_numpy(bool)
        cut &= ~pd.Series(rows).duplicated(keep=False) & ~pd.Series(whole).duplicated(keep=False)
        rows, whole = rows[cut], whole[cut]
        table = content.table.copy()
        table.loc[rows, "geometry"] = found.shapes[whole]
        table.loc[rows, "area_m2"] = found.area_m2[whole]
        content.table = table
        content.ledger.origins = content.ledger.with_origins(origins_of(table.iloc[rows]))

    def _corrected(self, graded: Graded) -> Graded:
        if self.correction is None or graded.features is None or not graded.features.values.size:
            return graded
        chances = self.correction(graded.features.probabilities, graded.features.values)
        table = with_grades(graded.table, chances)
        doubted = doubt.needs_review(chances) | (table["status"] == "obscured")
        return replace(graded, table=table.assign(needs_review=doubted.astype(bool)))

    def _take(
        self, graded: Graded, rows: np.ndarray, found: np.ndarray, is_new: np.ndarray, grid: Grid
    ) -> None:
        """Take in the looks at the known `rows`, and then at the outlines that were `found`."""
        content, looks = self.content, graded.table
        old = content.table.iloc[rows].reset_index(drop=True)
        again, first = looks.iloc[: len(rows)], looks.iloc[len(rows) :]
        tells = again["status"].map(_TELLS).fillna(len(_TELLS)).to_numpy(int)
        told = (
            old["status"]
            .mask(old["damage"].notna(), "assessed")
            .map(_TELLS)
            .fillna(0)
            .to_numpy(int)
        )
        dates = [side["image_date"].astype("string") for side in (again, old)]
        is_older = (dates[0] < dates[1]).fillna(False).to_numpy(bool)
        wins = (tells > told) | ((tells == told) & is_new[: len(rows)] & ~is_older)
        # The edge of smoke washes out a ruin. No view from there may make a building look better.
        ranks = [
            side["damage"].map(SEVERITY).to_numpy(float, na_value=np.nan) for side in (again, old)
        ]
        wins &= ~((ranks[0] < ranks[1]) & _amid_smoke(old.geometry.to_numpy(), again, grid))
        is_added = (old["status"] == ADDED).to_numpy(bool)
        wins &= ~is_added | (again["damage"].notna().to_numpy())
        # Smoke over ground that was seen before makes shapes, and they are no buildings.
        unseen = ~shapely.intersects(self.imaged, shapely.centroid(found))
        real = graded.is_real[len(rows) :] & (
            first["status"].isin(["assessed"]).to_numpy() | unseen
        )

        more = gpd.GeoDataFrame(first[real], geometry=found[real], crs=content.table.crs)
        more = self._with_ids(more.reset_index(drop=True), grid)
        count = len(content.table)
        table = stacked([content.table, more])
        again = again.assign(status=again["status"].mask(is_added, ADDED))
        for name in table.columns.intersection(again.columns.drop("area_m2")):
            values = again.loc[wins, name].set_axis(rows[wins])
            table[name] = (
                table[name].astype(values.dtype).mask(table.index.isin(values.index), values)
            )
        content.table = table

        places = np.append(
            np.where(wins, rows, -1), np.where(real, count + np.cumsum(real) - 1, -1)
        )
        content.shifts = np.vstack([content.shifts, np.zeros((len(more), 4))])
        content.shifts[places[places >= 0]] = graded.shifts[places >= 0]
        content.features = _merged(content.features, graded.features, places, len(table))
        ids = np.append(old["building_id"], np.zeros(len(first), int))
        ids[places >= 0] = table["building_id"].to_numpy()[places[places >= 0]]
        seen = looks.assign(building_id=ids)[(places >= 0) | (is_new & (ids > 0))]
        newer = looks_in(seen, content.record.run)
        newer["current"] = newer["building_id"].isin(ids[places >= 0])
        history = content.history
        history = history.assign(
            current=history["current"] & ~history["building_id"].isin(ids[places >= 0])
        )
        content.history = pd.concat([history, newer], ignore_index=True)

    def _with_ids(self, more: gpd.GeoDataFrame, grid: Grid) -> gpd.GeoDataFrame:
        """Number new buildings. One that a rerun once left out gets its id and its columns back."""
        ledger, record = self.content.ledger, self.content.record
        retired = ledger.retired.set_index("building_id")
        candidates = Ledger(ledger.origins.loc[retired.index], ledger.retired)
        origins = origins_of(more.assign(building_id=0))
        ids = candidates.ids_for(origins, origins.iloc[:0], grid, may_shift=False)
        unknown = np.count_nonzero(ids == 0)
        ids[ids == 0] = record.next_id + np.arange(unknown)
        record.next_id += int(unknown)
        more.insert(0, "building_id", ids)
        own = retired.columns.intersection(self.content.table.columns).difference(more.columns)
        more = more.join(nullable(retired[own]), on="building_id")
        ledger.origins = ledger.with_origins(origins_of(more))
        ledger.retired = ledger.retired[~ledger.retired["building_id"].isin(ids)]
        return more

    def _lay(
        self, grounds: dict[str, Ground], flight: Sequence[Source], under: Sequence[Source]
    ) -> None:
        """Lay a flight's masks over the folder's or, if it is the older, under them."""
        day = flight[0].date
        is_older = day and any(source.date and source.date > day for source in under)
        for task, ground in grounds.items():
            layers = [ground, self.grounds[task]]
            self.grounds[task] = Ground.layered(layers[::-1] if is_older else layers)


def _amid_smoke(shapes: np.ndarray, looks: pd.DataFrame, grid: Grid) -> np.ndarray:
    """Tell which buildings have mostly obscured ones around them."""
    centres = shapely.centroid(grid.to_pixels(shapes, None))
    one, other = shapely.STRtree(centres).query(centres, "dwithin", _SMOKE_M / grid.gsd)
    hidden = looks["status"].isin(["obscured"]).to_numpy()
    balance = np.where(hidden[other], 1, -1)[one != other]
    return np.bincount(one[one != other], balance, len(shapes)) > 0


def _merged(
    old: Features | None, new: Features | None, places: np.ndarray, count: int
) -> Features | None:
    """Return features with new rows in their `places`. Two models' features cannot be mixed."""
    if old is None or new is None or old.model.sha256 != new.model.sha256:
        return None
    old = old.placed(np.arange(len(old.values)), count)
    if not old.values.size:  # No building had been graded, so the width was not known.
        old = replace(old, values=np.zeros((count, new.values.shape[1]), np.float16))
    rows = places[places >= 0]
    old.probabilities[rows] = new.probabilities[places >= 0]
    if new.values.size:
        old.values[rows] = new.values[places >= 0]
    return old
