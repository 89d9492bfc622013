"""One assessment: segment, merge across seams, align, grade and write."""

from __future__ import annotations

import dataclasses
import datetime as dt
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import geopandas as gpd
import numpy as np
import rasterio
import shapely

from .. import __version__
from ..assessment.record import (
    InputFile,
    Inputs,
    MaskSummary,
    ModelUsed,
    Parameters,
    RunRecord,
    StoredGrid,
)
from ..box import Box
from ..errors import ImageryError, ModelError
from ..footprints import task as footprint_task
from ..footprints.detection import SizeFilter, find_buildings
from ..formats.cog import Legend
from ..geodesy import crs_name
from ..grading import doubt
from ..grading.classifier import ClassifyJob, from_classifier
from ..grading.findings import Findings
from ..grading.mask_votes import from_mask
from ..imagery import ImageryOptions, Scene, View, windows
from ..imagery.masks import Mask
from ..imagery.model_view import view_for
from ..imagery.pairs import check_pre
from ..layers import in_crs, require_overlap, usable
from ..networks import Model, load_model
from ..networks.runtime import runtime_for
from ..palette import NOT_ASSESSED, NOT_ASSESSED_COLOUR
from ..runner import Runner
from .mask_files import Canvas, mask_summary
from .segmentation import SegmentJob, Tiles, run_segmentation
from .survey import Models
from .table import Buildings, building_table

__all__ = ["Job", "NamedLayer", "Settings"]

_BEYOND_AOI_M = 250
_BEYOND_EDGE_PX = 128
_OUTLINE_LEGEND = Legend(["no building", "building"], ["#000000", "#ffffff"])


@dataclass(frozen=True)
class NamedLayer:
    name: str
    frame: gpd.GeoDataFrame


@dataclass(frozen=True)
class Settings:
    tiles: Tiles
    size: SizeFilter
    device: str
    align: bool
    imagery: ImageryOptions


class Job:
    """A scene with its models and layers. Making one checks them all; `run` does the work."""

    def __init__(
        self,
        post: Scene,
        pre: Scene | None,
        models: Models,
        buildings: NamedLayer | None,
        aoi: NamedLayer | None,
        settings: Settings,
        has_scale: bool = True,
    ) -> None:
        self.post, self.pre, self.models, self.settings, self.has_scale = (
            post,
            pre,
            models,
            settings,
            has_scale,
        )
        self.layer, self.aoi_layer = buildings, aoi
        self.views = {task: view_for(post, model) for task, model in models.by_task.items()}
        for model in models.of_kind("classify"):
            if pre is None and "post" not in model.card.bases:
                raise ModelError(
                    f"{model.path.name} compares two dates; give --pre, or another model."
                )
        if pre is not None:
            check_pre(post, pre)
            view_for(pre, models.lead)
        self.crs, whole = post.grid.crs, post.on(post.grid)
        for layer in filter(None, (buildings, aoi)):
            require_overlap(layer.frame, layer.name, post.grid, whole.reaches)
        self.aoi = shapely.union_all(usable(in_crs(aoi.frame, aoi.name, self.crs))) if aoi else None
        if aoi and not shapely.area(self.aoi) > 0:
            raise ImageryError(f"--aoi {aoi.name} encloses no ground; give a layer of polygons.")

    @property
    def mask_names(self) -> list[str]:
        return [
            f"{task}.tif"
            for task in dict.fromkeys(
                [*([footprint_task.NAME] if self.models.outliner else []), *self.views]
            )
        ]

    def _pixels(self, view: View, shapes: np.ndarray) -> np.ndarray:
        return view.grid.to_pixels(shapes, self.crs)

    def _region(self, view: View, margin: float = 0) -> shapely.Geometry | None:
        if self.aoi is None:
            return None
        return shapely.make_valid(self._pixels(view, np.array([self.aoi]))[0]).buffer(
            margin / view.grid.gsd
        )

    def _segment(self, runner: Runner, label: str, model: Model, view: View) -> Mask:
        tiles, device = self.settings.tiles, self.settings.device
        decide = footprint_task.decider(model.card)
        plan = tiles.plan(view.grid, model.card.tile, runner.workers)
        job = SegmentJob(
            view,
            plan,
            partial(runtime_for, model, device),
            decide,
            self._region(view, _BEYOND_AOI_M),
        )
        return run_segmentation(runner, label, job, (model.sha256, device))

    def _earlier_mask(self, runner: Runner, model: Model) -> Mask | None:
        """Segment the earlier image a little past the later one, to see edge buildings whole."""
        if self.pre is None or not footprint_task.is_footprints(model.card):
            return None
        grid = self.views[footprint_task.NAME].grid
        extent = Box.around(*shapely.total_bounds(view_for(self.pre, model, grid).outlines))
        frame = grid.window(extent.clipped(grid.box.grown(_BEYOND_EDGE_PX)))
        return self._segment(runner, "footprints before", model, view_for(self.pre, model, frame))

    def _buildings(self, runner: Runner, masks: dict[str, Mask], stack: ExitStack) -> Buildings:
        model = self.models.outliner
        if model is None:
            assert self.layer is not None
            geometry = in_crs(self.layer.frame, self.layer.name, self.crs)
            shapes = usable(geometry)
            return Buildings(
                geometry, shapes, self._in_aoi(shapes), np.ones(len(shapes), bool), self.layer.frame
            )
        view, earlier = self.views[model.card.task], self._earlier_mask(runner, model)
        if earlier:
            stack.enter_context(closing(earlier))
        outlines, later_only = find_buildings(
            masks[model.card.task], earlier, model.card, self.settings.size, runner.workers
        )
        shapes = shapely.transform(outlines, lambda xy: self.post.grid.from_grid(view.grid, xy))
        shapes = usable(self.post.grid.to_map(shapes))
        kept = self._in_aoi(shapes) & view.reaches(outlines)
        return Buildings(
            shapes[kept], shapes[kept], kept[kept], ~later_only[kept] if earlier else kept[kept]
        )

    def _in_aoi(self, shapes: np.ndarray) -> np.ndarray:
        if self.aoi is None:
            return np.ones(len(shapes), bool)
        shapely.prepare(self.aoi)
        return np.asarray(shapely.intersects(self.aoi, shapely.point_on_surface(shapes)))

    def _findings(
        self, runner: Runner, buildings: Buildings, masks: dict[str, Mask]
    ) -> Iterator[tuple[Model, Findings]]:
        for task, model in self.models.by_task.items():
            if task == footprint_task.NAME:
                continue
            view = self.views[task]
            pixels = windows.main_parts(self._pixels(view, buildings.shapes))
            chosen = buildings.in_aoi & view.reaches(pixels)
            if task in masks:
                yield model, from_mask(masks[task], view, model, pixels, chosen, runner.workers)
                continue
            pre = (
                view_for(self.pre, model, view.grid)
                if self.pre and "pre-post" in model.card.bases
                else None
            )
            finder = (
                self.models.by_task.get(footprint_task.NAME) or load_model(footprint_task.NAME)
                if self.layer
                else None
            )
            job = ClassifyJob(view, pre, model, self.settings.device, self._aligns, finder)
            may_pair = buildings.may_pair | ("post" not in model.card.bases)
            yield model, from_classifier(runner, job, pixels, chosen, may_pair)

    @property
    def _aligns(self) -> bool:
        return self.settings.align and bool(self.pre or self.layer)

    def run(self, runner: Runner, folder: Path) -> tuple[gpd.GeoDataFrame, np.ndarray, RunRecord]:
        """Write the masks, and return the buildings, their shifts and the run's record."""
        lead = self.models.lead
        with ExitStack() as stack:
            masks = {}
            for model in self.models.of_kind("segment"):
                task = model.card.task
                masks[task] = stack.enter_context(
                    closing(self._segment(runner, task, model, self.views[task]))
                )
                if not masks[task].cells(2**20):
                    raise ImageryError(
                        f"{self.post.name} is all nodata or blank{' in --aoi' * bool(self.aoi)}; "
                        "check the download."
                    )
            buildings = self._buildings(runner, masks, stack)
            findings = list(self._findings(runner, buildings, masks))
            if self.layer is None:
                real = ~np.any([found.not_building for _, found in findings], axis=0)
                buildings = buildings.only(real)
                findings = [(model, found.only(real)) for model, found in findings]
            view = self.views[lead.card.task]
            table = building_table(
                buildings, self.post, view, lead, findings, self._aligns, self.has_scale
            )
            legends = self._write_masks(
                folder,
                buildings,
                masks,
                {m.card.task: f for m, f in findings},
                runner.workers,
            )
        main = next(found for model, found in findings if model is lead)
        unusual = doubt.unfamiliar(main, lead.card)
        return table, np.hstack([main.shift, main.drift]), self._record(legends, unusual, runner)

    def _write_masks(
        self,
        folder: Path,
        buildings: Buildings,
        masks: dict[str, Mask],
        findings: dict[str, Findings],
        workers: int,
    ) -> dict[str, MaskSummary]:
        legends = {}
        for name in self.mask_names:
            task = name.removesuffix(".tif")
            model = self.models.by_task.get(task) or self.models.outliner
            assert model is not None
            view, card = self.views[model.card.task], model.card
            same_grid = [
                masks[t]
                for t in (card.task, *masks)
                if t in masks and self.views[t].identity == view.identity
            ]
            canvas = Canvas(view, next(iter(same_grid), None), self._region(view), workers)
            shapes = self._pixels(
                view, np.where(buildings.in_aoi, buildings.shapes, np.array(None))
            )
            if task == footprint_task.NAME and model is self.models.outliner:
                legend = _OUTLINE_LEGEND
                counts = canvas.write_buildings(
                    folder / name, legend, shapes, np.ones(len(shapes), np.uint8)
                )
            elif card.kind == "segment":
                legend = Legend(card.classes, card.colours)
                counts = canvas.write_classes(folder / name, legend)
            else:
                legend = Legend(
                    ["no building", *card.classes, NOT_ASSESSED],
                    ["#000000", *card.colours, NOT_ASSESSED_COLOUR],
                )
                values = findings[task].classes % (len(card.classes) + 1) + 1
                counts = canvas.write_buildings(folder / name, legend, shapes, values)
            gsd = view.grid.gsd if self.has_scale else None
            legends[task] = mask_summary(legend, counts, gsd)
        return legends

    @property
    def _outline_origin(self) -> Literal["given", "pre-post", "post"]:
        if self.layer:
            return "given"
        return "pre-post" if self.pre and footprint_task.NAME in self.views else "post"

    def _record(
        self, masks: dict[str, MaskSummary], unusual: list[str], runner: Runner
    ) -> RunRecord:
        task, settings = self.models.lead.card.task, self.settings
        used = {source.path for source in self.views[task].scene.sources}
        return RunRecord(
            created=dt.datetime.now(dt.UTC).isoformat(timespec="seconds"),
            crs=crs_name(self.crs),
            task=task,
            gsd_m=round(self.views[task].grid.gsd, 4),
            has_scale=self.has_scale,
            inputs=Inputs(
                post=[InputFile.of(source) for source in self.post.sources],
                pre=[InputFile.of(source) for source in self.pre.sources] if self.pre else [],
                too_coarse=[source.name for source in self.post.sources if source.path not in used],
                buildings=self.layer.name if self.layer else None,
                aoi=self.aoi_layer.name if self.aoi_layer else None,
            ),
            models={name: ModelUsed.of(model) for name, model in self.models.by_task.items()},
            parameters=Parameters(
                **dataclasses.asdict(settings.tiles),
                min_area=settings.size.smallest,
                max_area=settings.size.largest,
                align=settings.align,
                device=settings.device,
                workers=runner.workers,
            ),
            versions={
                "geodamage": __version__,
                "gdal": rasterio.__gdal_version__,
                **{name: version(name) for name in ("onnxruntime", "torch")},
            },
            outlines=self._outline_origin,
            unfamiliar=unusual,
            masks=masks,
            imagery_options=settings.imagery.describe(self.post),
            grid=StoredGrid.of(self.post.grid),
        )
