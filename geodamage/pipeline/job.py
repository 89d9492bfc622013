"""The stages that turn imagery into graded buildings: segment, merge across seams, align, grade."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import shapely

from ..assessment.features import Features
from ..assessment.record import ModelUsed
from ..box import Box
from ..errors import ImageryError, ModelError
from ..footprints import task as footprint_task
from ..footprints.detection import SizeFilter, find_buildings
from ..grading import doubt
from ..grading.classifier import ClassifyJob, from_classifier
from ..grading.findings import Findings
from ..grading.mask_votes import from_mask
from ..grid import Grid
from ..imagery import ImageryOptions, Scene, View, windows
from ..imagery.masks import Mask
from ..imagery.model_view import view_for
from ..imagery.pairs import check_pre
from ..layers import usable
from ..networks import Model, load_model
from ..networks.runtime import runtime_for
from ..runner import Runner
from .mask_files import Ground
from .segmentation import SegmentJob, Tiles, run_segmentation
from .survey import Models
from .table import Buildings, graded_rows

__all__ = ["BEYOND_EDGE_PX", "Graded", "Job", "Settings"]

BEYOND_EDGE_PX = 128
"""How far past the imagery's edge other imagery is searched, to see the buildings there whole."""
_BEYOND_AOI_M = 250


@dataclass(frozen=True)
class Settings:
    tiles: Tiles
    size: SizeFilter
    device: str
    align: bool
    imagery: ImageryOptions


@dataclass
class Graded:
    """What the models found, with a row for each building."""

    table: pd.DataFrame
    shifts: np.ndarray
    features: Features | None
    is_real: np.ndarray
    """False where a model is sure that no building stands or stood."""
    unfamiliar: list[str]


class Job:
    """Imagery with its models. Making one checks that they fit each other."""

    def __init__(
        self,
        post: Scene,
        pre: Scene | None,
        models: Models,
        aoi: shapely.Geometry | None,
        settings: Settings,
        grids: Mapping[str, Grid] | None = None,
    ) -> None:
        """`grids` has each task's grid, if it is not the imagery's own. `aoi` is in their CRS."""
        self.post = post
        self.pre = pre
        self.models = models
        self.aoi = aoi
        self.settings = settings
        self.views = {
            task: view_for(post, model, grids[task] if grids else None)
            for task, model in models.by_task.items()
        }
        self.lead_view = self.views[models.lead.card.task]
        self.grid = self.lead_view.grid if grids else post.grid
        for model in models.of_kind("classify"):
            if pre is None and "post" not in model.card.bases:
                raise ModelError(
                    f"{model.path.name} compares two dates; give --pre, or another model."
                )
        if pre is not None:
            check_pre(post, pre)
            view_for(pre, models.lead)
        self.masks: dict[str, Mask] = {}

    @property
    def mask_tasks(self) -> list[str]:
        outlines = [footprint_task.NAME] if self.models.outliner else []
        return list(dict.fromkeys([*outlines, *self.views]))

    @property
    def outlines_both_dates(self) -> bool:
        return self.pre is not None and footprint_task.NAME in self.views

    def _pixels(self, view: View, shapes: np.ndarray) -> np.ndarray:
        return view.grid.to_pixels(shapes, self.grid.crs)

    def _region(self, view: View, margin: float = 0) -> shapely.Geometry | None:
        if self.aoi is None:
            return None
        region = shapely.make_valid(self._pixels(view, np.array([self.aoi]))[0])
        return region.buffer(margin / view.grid.gsd)

    def in_aoi(self, shapes: np.ndarray) -> np.ndarray:
        if self.aoi is None:
            return np.ones(len(shapes), bool)
        shapely.prepare(self.aoi)
        return np.asarray(shapely.intersects(self.aoi, shapely.point_on_surface(shapes)))

    def _segment(self, runner: Runner, label: str, model: Model, view: View) -> Mask:
        device = self.settings.device
        job = SegmentJob(
            view,
            self.settings.tiles.plan(view.grid, model.card.tile, runner.workers, device),
            partial(runtime_for, model, device),
            footprint_task.decider(model.card),
            self._region(view, _BEYOND_AOI_M),
        )
        return run_segmentation(runner, label, job, (model.sha256, device))

    def segment(self, runner: Runner, stack: ExitStack) -> None:
        """Run each segmentation model. Its mask lasts as long as the `stack`."""
        for model in self.models.of_kind("segment"):
            task = model.card.task
            mask = self._segment(runner, task, model, self.views[task])
            self.masks[task] = stack.enter_context(closing(mask))
            if not mask.cells(2**20):
                where = "" if self.aoi is None else " in --aoi"
                raise ImageryError(
                    f"{self.post.name} is all nodata or blank{where}; check the download."
                )

    def _earlier_mask(self, runner: Runner, model: Model) -> Mask | None:
        """Segment the earlier image a little past the later one, to see edge buildings whole."""
        if self.pre is None or not footprint_task.is_footprints(model.card):
            return None
        grid = self.views[footprint_task.NAME].grid
        extent = Box.around(*shapely.total_bounds(view_for(self.pre, model, grid).outlines))
        frame = grid.window(extent.clipped(grid.box.grown(BEYOND_EDGE_PX)))
        return self._segment(runner, "footprints before", model, view_for(self.pre, model, frame))

    def detect(self, runner: Runner) -> Buildings:
        """Trace the buildings in the masks of one or both dates."""
        model = self.models.outliner
        assert model is not None
        view, mask = self.views[model.card.task], self.masks[model.card.task]
        with ExitStack() as stack:
            earlier = self._earlier_mask(runner, model)
            if earlier:
                stack.enter_context(closing(earlier))
            outlines, later_only = find_buildings(
                mask, earlier, model.card, self.settings.size, runner.workers
            )
        shapes = shapely.transform(outlines, lambda xy: self.grid.from_grid(view.grid, xy))
        shapes = usable(self.grid.to_map(shapes))
        kept = self.in_aoi(shapes) & view.reaches(outlines)
        everywhere = np.ones(kept.sum(), bool)
        may_pair = ~later_only[kept] if earlier else everywhere
        return Buildings.of(shapes[kept], everywhere, may_pair, self.grid)

    @property
    def _aligns(self) -> bool:
        return self.settings.align and (self.pre is not None or self.models.outliner is None)

    def roof_finder(self) -> Model:
        return self.models.by_task.get(footprint_task.NAME) or load_model(footprint_task.NAME)

    def _findings(
        self, runner: Runner, model: Model, buildings: Buildings, look_back: bool
    ) -> Findings:
        card, view = model.card, self.views[model.card.task]
        pixels = windows.main_parts(self._pixels(view, buildings.shapes))
        chosen = buildings.wanted & view.reaches(pixels)
        if card.task in self.masks:
            return from_mask(self.masks[card.task], view, model, pixels, chosen, runner.workers)
        pre = (
            view_for(self.pre, model, view.grid) if self.pre and "pre-post" in card.bases else None
        )
        outliner = self.models.outliner
        finder = None if outliner else self.roof_finder()
        checks = bool(
            outliner and outliner.is_bundled and footprint_task.is_footprints(outliner.card)
        )
        job = ClassifyJob(view, pre, model, self.settings.device, self._aligns, finder, checks)
        may_pair = buildings.may_pair | ("post" not in card.bases)
        found = from_classifier(runner, job, pixels, chosen, may_pair)
        # What the newest flight does not show clearly, an older one may.
        sources = view.scene.sources
        days = sorted({source.date for source in sources if source.date}, reverse=True)
        for day in days[1:] if look_back else ():
            older = [i for i, source in enumerate(sources) if source.date and source.date <= day]
            scene = Scene([sources[index] for index in older], view.scene.keep, ordered=True)
            job = replace(job, post=scene.on(view.grid))
            hidden = found.obscured & job.post.reaches(pixels)
            again = from_classifier(replace(runner, journal=None), job, pixels, hidden, may_pair)
            if (clear := again.classes >= 0).any():
                again.origin = np.array([0, *np.add(older, 1)])[again.origin]
                for name, values in vars(found).items():
                    values[clear] = vars(again)[name][clear]
        return found

    def grade(self, runner: Runner, buildings: Buildings, look_back: bool = True) -> Graded:
        """Run each other model on some buildings. To `look_back` is to try older dates too."""
        lead = self.models.lead
        findings = [
            (model, self._findings(runner, model, buildings, look_back))
            for task, model in self.models.by_task.items()
            if task != footprint_task.NAME
        ]
        main = next(found for model, found in findings if model is lead)
        features = None
        if lead.card.task == "damage":
            features = Features(main.features, main.probabilities, ModelUsed.of(lead))
        return Graded(
            table=graded_rows(buildings, self.post, self.lead_view, lead, findings, self._aligns),
            shifts=np.hstack([main.shift, main.drift]),
            features=features,
            is_real=~np.any([found.not_building for _, found in findings], axis=0),
            unfamiliar=doubt.unfamiliar(main, lead.card),
        )

    def grounds(self, buildings: Buildings) -> dict[str, Ground]:
        """Return what each task's mask is made from."""
        grounds = {}
        for task in self.mask_tasks:
            model = self.models.by_task.get(task) or self.models.outliner
            assert model is not None
            view = self.views[model.card.task]
            alike = (
                self.masks[other]
                for other in (model.card.task, *self.masks)
                if other in self.masks and self.views[other].identity == view.identity
            )
            if mask := next(alike, None):
                ground = Ground.of_mask(mask)
            else:
                ground = Ground.of_imagery(view, buildings.shapes[buildings.wanted])
            grounds[task] = ground.within(self._region(view))
        return grounds
