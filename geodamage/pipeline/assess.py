"""From sorted imagery, models and layers to published assessments."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely

from .. import __version__
from ..assessment.columns import our_columns
from ..assessment.derived import MAP_FILES
from ..assessment.history import looks_in
from ..assessment.identity import row_keys
from ..assessment.ledger import Ledger, origins_of
from ..assessment.record import (
    InputFile,
    Inputs,
    ModelUsed,
    Parameters,
    RunRecord,
    StoredGrid,
    portable,
    short_names,
)
from ..assessment.reviews import now
from ..errors import ImageryError
from ..files import unique_names, writing
from ..formats.folders import check_folder, draft_folder
from ..geodesy import crs_name, parse_crs
from ..imagery import Inventory, Listing, Scene
from ..layers import LayerOptions, NamedLayer, without_collisions
from ..networks.runtime import runtime_name
from ..remote import is_url
from ..runner import Runner, runner
from . import given_layers
from .carry import carry_over, with_parcel_columns
from .earlier import Earlier
from .gis_files import coverage_of
from .job import Graded, Job, Settings
from .lots import refuse_lots
from .photo_index import PHOTO_FILES, UNFINISHED, write_photo_index
from .publish import FILES, Content, publish
from .survey import Models, with_scale
from .table import Buildings, with_far_rows

__all__ = ["Request", "assess", "shared_listing", "with_short_names"]


@dataclass(frozen=True)
class Request:
    inventory: Inventory
    models: Models
    settings: Settings
    buildings: NamedLayer | None
    aoi: NamedLayer | None
    parcels: NamedLayer | None
    layer_options: LayerOptions
    folder: Path
    overwrite: bool
    with_map: bool
    workers: int | None
    scheduler: str | None

    @property
    def layers(self) -> list[NamedLayer]:
        return [layer for layer in (self.buildings, self.parcels, self.aoi) if layer]


def with_short_names(scene: Scene, taken: Iterable[str] = ()) -> Scene:
    """Return a scene whose files have names that may be shared, and that are not `taken`."""
    names = short_names((source.name for source in scene.sources), taken)
    renamed = copy.copy(scene)
    renamed.keep = scene.keep
    renamed.sources = [replace(s, name=name) for s, name in zip(scene.sources, names, strict=True)]
    return renamed


def shared_listing(listing: Listing) -> Listing:
    """Return an inventory's account with no absolute path in it."""
    names = short_names(entry.name for entry in listing.files)
    files = [replace(entry, name=name) for entry, name in zip(listing.files, names, strict=True)]
    return replace(listing, files=files)


def assess(request: Request) -> list[Path]:
    """Write the assessment of each scene, and return their folders."""
    scenes = request.inventory.after
    if len(scenes) > 1:
        return _assess_photos(request)
    run = _Run(request, scenes[0], request.folder)
    run.check()
    run.publish()
    return [request.folder]


def _assess_photos(request: Request) -> list[Path]:
    scenes, folder = request.inventory.after, request.folder
    if request.inventory.before or request.layers:
        raise ImageryError(
            "Photos with no georeferencing are separate jobs; "
            "give one at a time with --pre, --buildings, --parcels or --aoi."
        )
    unfinished = folder / UNFINISHED
    request = replace(request, overwrite=request.overwrite or unfinished.exists())
    folders = [folder / name for name in unique_names(Path(scene.name).stem for scene in scenes)]
    runs = [_Run(request, scene, place) for scene, place in zip(scenes, folders, strict=True)]
    check_folder(folder, PHOTO_FILES, request.overwrite)
    for run, scene in zip(runs, scenes, strict=True):
        scene.sources[0].survey()  # A truncated photo stops the run before any is written.
        run.check()
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        unfinished.touch()
    for run in runs:
        run.publish()
    write_photo_index(folders, folder, request.with_map)
    unfinished.unlink()
    return folders


class _Run:
    """One scene's way to its folder. Making one checks the inputs; `publish` does the work."""

    def __init__(self, request: Request, scene: Scene, folder: Path) -> None:
        self.request = request
        self.folder = folder
        scaled = with_scale(scene, request.models)
        self.has_scale = scaled is scene
        post = with_short_names(scaled)
        self.scenes = {"post": post}
        if before := request.inventory.before:
            self.scenes["pre"] = with_short_names(before, (source.name for source in post.sources))
        self.job = Job(post, self.scenes.get("pre"), request.models, None, request.settings)
        self.job.aoi = request.aoi and given_layers.area_of_interest(request.aoi, post)
        self.parcels = request.parcels and given_layers.parcels(request.parcels, post)
        self.given = None
        if request.buildings:
            self.given = given_layers.buildings(request.buildings, post, self.parcels)
            self.given_buildings = self.given.near_buildings(self.job)
            refuse_lots(self.job, self.given_buildings, request.buildings.name)
        rasters = (source for scene in self.scenes.values() for source in scene.sources)
        inputs = [path for source in rasters for path in source.files]
        models = [str(model.path) for model in request.models.by_task.values()]
        self.earlier = Earlier(
            folder, [*inputs, *models, *(layer.name for layer in request.layers)]
        )

    def check(self) -> None:
        """Refuse a folder that the run's files may not be written to."""
        names = [*FILES, *(f"{task}.tif" for task in self.job.mask_tasks)]
        if self.request.with_map:
            names += MAP_FILES
        if self.request.parcels:
            names.append("parcels.gpkg")
        if "flood" in self.job.mask_tasks:
            names.append("flood.gpkg")
        self.names = self.earlier.check(names, self.request.overwrite)

    def publish(self) -> None:
        request = self.request
        with ExitStack() as stack:
            draft = stack.enter_context(draft_folder(self.folder, self.names, request.overwrite))
            stages = stack.enter_context(runner(request.workers, request.scheduler, draft.scratch))
            publish(draft, self.earlier, self._content(stages, stack), stages.workers)

    def _content(self, stages: Runner, stack: ExitStack) -> Content:
        job = self.job
        job.segment(stages, stack)
        buildings = self.given_buildings if self.given else job.detect(stages)
        graded = job.grade(stages, buildings)
        record = self._record(graded, stages)
        table, rows, keys = self._table(graded, buildings, record)
        if not self.has_scale:
            table["area_m2"] = np.nan
        coverage = coverage_of({d: scene.sources for d, scene in self.scenes.items()}, job.grid)
        parcels = self.parcels
        if earlier := self.earlier.assessment:
            record.uid = earlier.record.uid
            record.run = earlier.record.run + 1
            record.next_id = earlier.next_id
            ground = shapely.union_all(coverage.geometry[coverage["image"] == "post"])
            ground = ground if job.aoi is None else ground.intersection(job.aoi)
            table, ledger = carry_over(earlier, table, keys, record, job.grid, ground)
            parcels = None if parcels is None else with_parcel_columns(parcels, earlier)
        else:
            ledger = Ledger(origins_of(table, keys), table.iloc[:0])
        if self.parcels is not None:
            record.parcel_columns = given_layers.names_among(self.parcels, table)
        shifts = np.zeros((len(table), 4))
        shifts[rows[rows >= 0]] = graded.shifts[rows >= 0]
        return Content(
            record=record,
            table=table,
            shifts=shifts,
            features=graded.features and graded.features.placed(rows, len(table)),
            history=looks_in(table, record.run),
            ledger=ledger,
            grounds=job.grounds(buildings),
            coverage=coverage,
            aoi=job.aoi,
            scenes=self.scenes,
            with_map=self.request.with_map,
            parcels=parcels,
        )

    def _table(
        self, graded: Graded, buildings: Buildings, record: RunRecord
    ) -> tuple[gpd.GeoDataFrame, np.ndarray, np.ndarray]:
        """Return the table, the row in it of each graded building (or -1), and its rows' keys."""
        given, grid = self.given, self.job.grid
        if given is None:
            rows = np.where(graded.is_real, np.cumsum(graded.is_real) - 1, -1)
            ours = graded.table[graded.is_real].reset_index(drop=True)
            geometry = buildings.shapes[graded.is_real]
            theirs = ours[[]]
            if rejected := np.count_nonzero(~graded.is_real):
                record.notes.append(
                    "Detected outlines that the model judged to be no buildings, and that are "
                    f"left out: {rejected:,}."
                )
        else:
            rows, geometry = given.near, given.geometry
            ours = with_far_rows(graded.table, rows, geometry, given.missing, grid)
            theirs = without_collisions(given.frame, our_columns(record))
        ids = given.ids if given else None
        ours.insert(0, "building_id", np.arange(1, len(ours) + 1) if ids is None else ids)
        record.input_columns = list(theirs.columns)
        table = gpd.GeoDataFrame(pd.concat([ours, theirs], axis=1), geometry=geometry, crs=grid.crs)
        return table, rows, row_keys(theirs)

    @property
    def _outline_origin(self) -> Literal["given", "pre-post", "post"]:
        if self.given:
            return "given"
        return "pre-post" if self.job.outlines_both_dates else "post"

    def _inputs(self) -> Inputs:
        request, folder = self.request, self.folder
        files = {
            date: [InputFile.of(source, folder, run=1) for source in scene.sources]
            for date, scene in self.scenes.items()
        }
        used = {source.name for source in self.job.lead_view.scene.sources}
        layers = {"buildings": request.buildings, "parcels": request.parcels, "aoi": request.aoi}
        paths = {role: portable(layer.name, folder) for role, layer in layers.items() if layer}
        options = request.layer_options
        return Inputs(
            post=files["post"],
            pre=files.get("pre", []),
            too_coarse=[file.name for file in files["post"] if file.name not in used],
            buildings=paths.get("buildings"),
            parcels=paths.get("parcels"),
            aoi=paths.get("aoi"),
            left_out={
                role: layer.left_out
                for role, layer in layers.items()
                if layer
                and role != "aoi"
                and (layer.left_out or layer.credit or is_url(layer.name))
            },
            layer_options=dataclasses.asdict(replace(options, crs=parse_crs(options.crs, "--crs"))),
        )

    def _record(self, graded: Graded, stages: Runner) -> RunRecord:
        request, settings, job = self.request, self.request.settings, self.job
        models = {task: ModelUsed.of(model) for task, model in request.models.by_task.items()}
        for task, model in request.models.by_task.items():
            models[task].runtime = None if stages.client else runtime_name(model, settings.device)
        return RunRecord(
            created=now(),
            crs=crs_name(job.grid.crs),
            task=request.models.lead.card.task,
            gsd_m=round(job.lead_view.grid.gsd, 4),
            has_scale=self.has_scale,
            inputs=self._inputs(),
            inventory=shared_listing(request.inventory.listing),
            credits=list({layer.credit: None for layer in request.layers if layer.credit}),
            models=models,
            parameters=Parameters(
                **dataclasses.asdict(settings.tiles),
                min_area=settings.size.smallest,
                max_area=settings.size.largest,
                align=settings.align,
                device=settings.device,
                workers=stages.workers,
            ),
            versions={
                "geodamage": __version__,
                "gdal": rasterio.__gdal_version__,
                **{name: version(name) for name in ("onnxruntime", "torch")},
            },
            outlines=self._outline_origin,
            unfamiliar=graded.unfamiliar,
            masks={},
            imagery_options=settings.imagery.describe(job.post),
            grid=StoredGrid.of(job.grid),
        )
