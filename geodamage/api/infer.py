"""`geodamage.infer`: from a user's arguments to published assessments."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..assessment.stored import earlier_files
from ..errors import ImageryError, OptionError, require_range
from ..files import default_output, unique_names
from ..footprints import MIN_AREA_M2
from ..footprints.detection import SizeFilter
from ..formats.folders import check_folder, draft_folder
from ..imagery import ImageryOptions, Rasters, Scene, open_scene, open_scenes
from ..imagery.inputs import is_absent
from ..layers import Layer, LayerOptions, layer_name, read_layer
from ..networks.runtime import device_for
from ..pipeline.job import Job, NamedLayer, Settings
from ..pipeline.publish import (
    FILES,
    PHOTO_FILES,
    check_verdicts,
    write_assessment,
    write_photo_index,
)
from ..pipeline.segmentation import Tiles
from ..pipeline.survey import ModelName, Models, choose_models
from ..runner import runner
from .assessment import Assessment, Photos

__all__ = ["infer"]


def infer(
    rasters: Rasters,
    *,
    pre: Rasters | None = None,
    buildings: Layer | None = None,
    model: ModelName | Sequence[ModelName] | None = None,
    aoi: Layer | None = None,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    tta: bool = False,
    tile: int | None = None,
    overlap: int | None = None,
    block: int | None = None,
    min_area: float = MIN_AREA_M2,
    max_area: float | None = None,
    align: bool = True,
    map: bool = True,
    gsd: float | None = None,
    bands: Sequence[int] | None = None,
    raster_crs: Any = None,
    crs: Any = None,
    layer: str | None = None,
    encoding: str | None = None,
) -> Assessment | Photos:
    """Find and grade the buildings in post-event imagery, and write the assessment to a folder.

    Arguments mean what the options of `geodamage infer` do. Several photos with no
    georeferencing give `Photos`, a list of one assessment each.

        result = geodamage.infer("data/after.tif", pre="data/before.tif", output="suburb")
        result.counts["destroyed"]
        result.buildings  # a GeoDataFrame, with no rows if there are no buildings
    """
    require_range("--min-area", min_area, 0, 1_000_000)
    require_range("--max-area", max_area, min_area, 10**9)
    require_range("--block", block, 64, 16384)
    require_range("--tile", tile, 64, 4096)
    if tile and tile % 32:
        raise OptionError(f"--tile is {tile}; give a multiple of 32.")
    imagery = ImageryOptions(raster_crs, gsd, bands)
    scenes, earlier = (
        open_scenes(rasters, imagery),
        None if is_absent(pre) else open_scene(pre, imagery),
    )
    models = choose_models(model, buildings is not None)
    options = LayerOptions(crs, layer, encoding)
    given = _named(buildings, options)
    region = _named(aoi, replace(options, layer=None) if given else options)
    if len(scenes) > 1 and (earlier or given or region):
        raise ImageryError(
            "Photos with no georeferencing are separate jobs; "
            "give one at a time with --pre, --buildings or --aoi."
        )
    settings = Settings(
        Tiles(tile, overlap, block, tta),
        SizeFilter(min_area, max_area),
        device if scheduler else device_for(device),
        align,
        imagery,
    )
    scaled = [_with_scale(scene, models) for scene in scenes]
    jobs = [
        Job(new, earlier, models, given, region, settings, new is old)
        for new, old in zip(scaled, scenes, strict=True)
    ]
    folder = Path(output) if output else default_output(rasters, "assessment")
    folders = [folder]
    if len(jobs) > 1:
        folders = [
            folder / name for name in unique_names([Path(scene.name).stem for scene in scenes])
        ]
        check_folder(folder, PHOTO_FILES, overwrite)
        for scene in scenes:
            scene.sources[0].survey()  # A truncated photo stops the run before any is written.
    inputs = [source.path for scene in filter(None, (*scenes, earlier)) for source in scene.sources]
    names = [
        [*FILES, *job.mask_names, *earlier_files(place)]
        for job, place in zip(jobs, folders, strict=True)
    ]
    for place, owned in zip(folders, names, strict=True):
        check_folder(place, owned, overwrite, inputs)
        check_verdicts(place, scenes[0].grid.crs)
    for job, place, owned in zip(jobs, folders, names, strict=True):
        with (
            draft_folder(place, owned, overwrite) as draft,
            runner(workers, scheduler, draft.scratch) as stages,
        ):
            table, shifts, record = job.run(stages, draft.files)
            dates = {"post": job.post, **({"pre": job.pre} if job.pre else {})}
            write_assessment(draft.files, place, table, shifts, record, dates, map, stages.workers)
    if len(jobs) == 1:
        return Assessment(folder)
    photos = Photos(folder, [Assessment(place) for place in folders])
    write_photo_index(photos, folder, map)
    return photos


def _named(source: Layer | None, options: LayerOptions) -> NamedLayer | None:
    return None if source is None else NamedLayer(layer_name(source), read_layer(source, options))


def _with_scale(scene: Scene, models: Models) -> Scene:
    """Give a photo of unknown scale the one that a model trained on such photos expects."""
    source, cards = scene.sources[0], [model.card for model in models.by_task.values()]
    if source.grid.gsd > 0 or not source.is_photo or not all(card.photo_width for card in cards):
        return scene
    unit = cards[0].gsd * (cards[0].photo_width or 0) / max(source.grid.width, source.grid.height)
    return Scene([replace(source, grid=replace(source.grid, unit=unit))], scene.keep)
