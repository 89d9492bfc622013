"""Adds imagery to an assessment, with the folder's own settings."""

from __future__ import annotations

import datetime as dt
import itertools
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..assessment.columns import our_columns, stacked
from ..assessment.graded_chips import load_used
from ..assessment.history import CHANGES_FILE, changes_between
from ..assessment.identity import row_keys
from ..assessment.ledger import as_wkb, origins_of
from ..assessment.lessons import ADAPTATION_FILE
from ..assessment.record import InputFile, ModelUsed, StoredGrid
from ..assessment.reviews import now
from ..assessment.stored import StoredAssessment
from ..box import Box
from ..errors import ImageryError, ModelError
from ..footprints import task as footprint_task
from ..footprints.detection import SizeFilter
from ..formats.folders import draft_folder
from ..geodesy import area_m2
from ..grading import adaptation
from ..imagery import ImageryOptions, Inventory, Scene, Source
from ..imagery.model_view import view_for
from ..layers import (
    LayerOptions,
    NamedLayer,
    in_crs,
    read_aoi,
    read_buildings,
    usable,
    without_collisions,
)
from ..runner import runner
from . import given_layers
from .assess import shared_listing, with_short_names
from .earlier import Earlier
from .flights import Flights
from .gis_files import coverage_of
from .job import Settings
from .mask_files import Ground
from .publish import FILES, Content, publish
from .regrade import content_of
from .segmentation import Tiles
from .survey import Models

__all__ = ["add_imagery", "area_of_interest"]

_SAME_EVENT_DAYS = 14
_FARTHEST_KM = 500


def area_of_interest(assessment: StoredAssessment) -> shapely.Geometry | None:
    """Return the assessment's `--aoi`. Format 1 kept only the name of its file."""
    area, name = assessment.stored_aoi(), assessment.record.inputs.aoi
    if area is not None or name is None:
        return area
    layer = read_aoi(assessment.locate(name), LayerOptions())
    return shapely.union_all(usable(in_crs(layer.frame, name, assessment.crs)))


def add_imagery(
    assessment: StoredAssessment,
    inventory: Inventory,
    device: str,
    workers: int | None,
    scheduler: str | None,
) -> list[str] | None:
    """Publish an assessment again with more imagery. If none of it is new, return why not."""
    folder = assessment.folder
    assessment.open_imagery("pre")  # Without it, the new grades would not be like the others.
    after, notes = _new_sources(assessment, inventory.scene.sources, "post")
    if not after:
        with draft_folder(folder, [], overwrite=True):
            pass  # This clears away what an update left when it was killed at its very end.
        return ["This imagery is in the assessment already, so nothing was changed.", *notes]
    before, _ = _new_sources(
        assessment, inventory.before.sources if inventory.before else [], "pre"
    )
    models, correction = _models(assessment)
    view_for(Scene(after), models.lead)
    rasters = [path for source in (*after, *before) for path in source.files]
    earlier = Earlier(folder, [*assessment.input_paths(), *rasters])
    names = earlier.check([*FILES, CHANGES_FILE], overwrite=True)
    with ExitStack() as stack:
        draft = stack.enter_context(draft_folder(folder, names, overwrite=True))
        stages = stack.enter_context(runner(workers, scheduler, draft.scratch))
        content = content_of(earlier, assessment.scenes)
        record, first_table = content.record, content.table
        record.run += 1
        record.updated = now()
        record.notes = [*notes, *_note_models(content, models, correction)]
        content.aoi = area_of_interest(assessment)
        after, under = _take_files(content, assessment, inventory, after, before)
        _read_more_rows(content, assessment, after)
        grounds = {
            task: replace(Ground.stored(assessment, task), changed=shapely.Polygon())
            for task in record.masks
        }
        settings = _settings(content, device)
        flights = Flights(content, models, settings, correction, grounds, assessment.imaged)
        oldest_first = sorted(after, key=lambda source: source.date or dt.date.max)
        for number, (_, files) in enumerate(itertools.groupby(oldest_first, lambda s: s.date)):
            flight, journal = list(files), draft.scratch / str(number)
            journal.mkdir(exist_ok=True)
            if Scene(flight).finer_than(models.lead.card.gsd_range[1]):
                flights.add(flight, under, replace(stages, journal=journal), stack)
            under = [*flight, *under]
        used = view_for(content.scenes["post"], models.lead).scene.sources
        coarse = [s.name for s in after if s.name not in {source.name for source in used}]
        record.inputs.too_coarse += coarse
        content.grounds = flights.grounds
        content.changes = changes_between(first_table, content.table, record.task)
        publish(draft, earlier, content, stages.workers)
    return None


def _new_sources(
    assessment: StoredAssessment, sources: Sequence[Source], date: str
) -> tuple[list[Source], list[str]]:
    """Return the rasters that the assessment lacks, and what must be said of those left out."""
    record, grid = assessment.record, assessment.grid
    files = {file.name: file for file in (*record.inputs.post, *record.inputs.pre)}
    opened = [source for scene in assessment.scenes.values() for source in scene.sources]
    versions = {os.path.realpath(s.path): files[s.name].version or s.version for s in opened}
    sources = [s for s in sources if versions.get(os.path.realpath(s.path)) != s.version]
    for source in sources:
        if source.is_photo or (source.grid.crs is None) != (grid.crs is None):
            raise ImageryError(
                f"{source.name} cannot be placed beside the imagery of {assessment.folder}, as one "
                "of them has no CRS; give --raster-crs, or run geodamage infer into a new folder."
            )
        pixels = grid.outline_of(source.grid).distance(shapely.box(*grid.box.bounds))
        if not pixels * grid.gsd < _FARTHEST_KM * 1000:
            raise ImageryError(
                f"{source.name} lies over {_FARTHEST_KM} km from the imagery of "
                f"{assessment.folder}; check the file, or run geodamage infer into a new folder."
            )
    if date == "pre" or (record.inventory and record.inventory.event_date):
        return sources, []
    # With no date for the event, the folder's own imagery tells what is from before it.
    limits = [dt.date.fromisoformat(file.date) for file in record.inputs.pre if file.date]
    if days := [dt.date.fromisoformat(file.date) for file in record.inputs.post if file.date]:
        limits = [day for day in limits if day < min(days)]
        limits.append(min(days) - dt.timedelta(_SAME_EVENT_DAYS + 1))
    too_old = [s for s in sources if s.date and s.date <= max(limits, default=dt.date.min)]
    notes = [
        f"{Path(source.name).name} is dated {source.date}, so it seems to be from before the event"
        for source in too_old
    ]
    if too_old and len(too_old) == len(sources):
        raise ImageryError(
            f"{notes[0]}; give later imagery or, if it is not, run geodamage infer with "
            "--event-date."
        )
    return [s for s in sources if s not in too_old], [f"{n}, and was left out." for n in notes]


def _models(assessment: StoredAssessment) -> tuple[Models, adaptation.Correction | None]:
    """Return the folder's models. An adapted grader is its first self, and a correction."""
    record = assessment.record
    by_task = {task: load_used(assessment, used) for task, used in record.models.items()}
    correction = None
    if ADAPTATION_FILE in record.files and (features := assessment.features):
        # The adapted model's own file will do if the first is gone, or gives no features.
        with suppress(ModelError):
            first = load_used(assessment, features.model)
            if first.card.features and first.sha256 == features.model.sha256:
                by_task["damage"] = first
                correction = adaptation.Correction.load(assessment.folder / ADAPTATION_FILE)
    outliner = None
    if record.outlines != "given":
        own = (model for model in by_task.values() if model.card.building_classes)
        outliner = by_task.get(footprint_task.NAME) or next(own)
    return Models(by_task, outliner), correction


def _note_models(
    content: Content, models: Models, correction: adaptation.Correction | None
) -> list[str]:
    notes, used = [], content.record.models
    for task, model in models.by_task.items():
        if model.sha256 != used[task].sha256 and not (correction and task == "damage"):
            used[task] = ModelUsed.of(model)
            notes.append(
                f"The {task} model has changed since this assessment was first made, and only the "
                "new imagery went through the new one."
            )
    return notes


def _settings(content: Content, device: str) -> Settings:
    first = content.record.parameters
    tiles = Tiles(first.tile, first.overlap, first.block, first.tta)
    size = SizeFilter(first.min_area, first.max_area)
    return Settings(tiles, size, device, first.align, ImageryOptions())


def _take_files(
    content: Content,
    assessment: StoredAssessment,
    inventory: Inventory,
    after: list[Source],
    before: list[Source],
) -> tuple[list[Source], list[Source]]:
    """Put new rasters among the content's. Return the later ones, named, and the others."""
    record, grid, folder = content.record, assessment.grid, assessment.folder
    named: dict[str, list[Source]] = {}
    old: dict[str, list[Source]] = {}
    for date, sources in (("post", after), ("pre", before)):
        files = record.inputs.of_date(date)
        opened = content.scenes[date].sources if date in content.scenes else []
        # A file that was written over is no longer the picture that it was.
        paths = {os.path.realpath(source.path) for source in sources}
        lost = {source.name for source in opened if os.path.realpath(source.path) in paths}
        old[date] = [replace(s, gaps_allowed=False) for s in opened if s.name not in lost]
        files[:] = [file for file in files if file.name not in lost]
        taken = [*content.coverage["name"], *(s.name for group in named.values() for s in group)]
        named[date] = with_short_names(Scene(sources), taken).sources if sources else []
        files[:] = _newest_first([InputFile.of(s, folder, record.run) for s in named[date]], files)
        by_name = {source.name: source for source in (*named[date], *old[date])}
        if shown := [by_name[file.name] for file in files if file.name in by_name]:
            content.scenes = {**content.scenes, date: Scene(shown, inventory, ordered=True)}
    content.coverage = pd.concat([coverage_of(named, grid), content.coverage], ignore_index=True)
    outlines = [shapely.box(*grid.box.bounds), *(grid.outline_of(s.grid) for s in after)]
    record.grid = StoredGrid.of(grid.window(Box.around(*shapely.total_bounds(outlines))))
    listing = shared_listing(inventory.listing)
    if record.inventory:
        listing.licences = sorted({*record.inventory.licences, *listing.licences})
    record.inventory = listing
    return named["post"], old["post"]


def _newest_first(new: list[InputFile], old: list[InputFile]) -> list[InputFile]:
    """Lay new files over the old, but under those of a later date, and coarse under fine."""
    files = list(old)
    for file in reversed(new):
        later = [i for i, f in enumerate(files) if f.date and file.date and f.date > file.date]
        files.insert(max(later, default=-1) + 1, file)
    return sorted(files, key=lambda file: (file.gsd_m or 0) > 1.02)


def _read_more_rows(content: Content, assessment: StoredAssessment, after: list[Source]) -> None:
    """Add the buildings and parcels on new ground, of layers that were cut to the imagery."""
    record, inputs = content.record, content.record.inputs
    grid = record.grid.in_crs(assessment.crs)
    outlines = Scene(after).on(grid).outlines
    covered = shapely.union_all(grid.to_pixels(assessment.coverage(), None)).buffer(1)
    if shapely.contains(covered, outlines).all():
        return

    def more(role: str, name: str, known: np.ndarray) -> tuple[NamedLayer, np.ndarray]:
        options = LayerOptions(**inputs.layer_options)
        if role == "parcels" and inputs.buildings:
            options = replace(options, layer=None)
        layer = read_buildings(assessment.locate(name), options, grid, outlines, clip=True)
        shapes = in_crs(layer.frame, layer.name, grid.crs)
        fresh = ~pd.Series(as_wkb(shapes)).isin(known).to_numpy()
        inputs.left_out[role] = max(inputs.left_out[role] - int(fresh.sum()), 0)
        return replace(layer, frame=layer.frame[fresh].reset_index(drop=True)), shapes[fresh]

    if inputs.parcels and content.parcels is not None and "parcels" in inputs.left_out:
        layer, shapes = more("parcels", inputs.parcels, as_wkb(content.parcels.geometry.to_numpy()))
        lots = given_layers.parcel_rows(layer.frame, shapes, grid.crs)
        content.parcels = stacked([content.parcels, lots])
    if inputs.buildings and "buildings" in inputs.left_out:
        layer, shapes = more(
            "buildings", inputs.buildings, content.ledger.origins["shape"].to_numpy()
        )
        theirs = without_collisions(layer.frame, our_columns(record))
        rows = gpd.GeoDataFrame(theirs, geometry=shapes, crs=content.table.crs).assign(
            building_id=record.next_id + np.arange(len(shapes)),
            status="outside",
            area_m2=area_m2(shapes, grid.crs, grid.unit).round(2),
            coverage=0.0,
            needs_review=False,
        )
        record.next_id += len(rows)
        content.table = stacked([content.table, rows])
        content.place(np.full(len(content.shifts), -1), content.shifts, content.features)
        content.ledger.origins = content.ledger.with_origins(origins_of(rows, row_keys(theirs)))
