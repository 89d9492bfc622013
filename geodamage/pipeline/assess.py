"""From sorted imagery, models and layers to published assessments."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..assessment.stored import StoredAssessment, earlier_files
from ..errors import ImageryError
from ..files import unique_names
from ..formats.folders import check_folder, draft_folder
from ..imagery import Inventory
from ..layers import LayerOptions, NamedLayer
from ..runner import runner
from .job import Job, Settings
from .publish import FILES, PHOTO_FILES, check_verdicts, write_assessment, write_photo_index
from .survey import Models, with_scale

__all__ = ["Request", "assess"]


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


def assess(request: Request) -> list[Path]:
    """Write the assessment of each scene, and return their folders."""
    scenes, earlier = request.inventory.after, request.inventory.before
    given, region = request.buildings, request.aoi
    models, settings = request.models, request.settings
    folder = request.folder
    if len(scenes) > 1 and (earlier or given or region):
        raise ImageryError(
            "Photos with no georeferencing are separate jobs; "
            "give one at a time with --pre, --buildings or --aoi."
        )
    scaled = [with_scale(scene, models) for scene in scenes]
    jobs = [
        Job(new, earlier, models, given, region, settings, new is old)
        for new, old in zip(scaled, scenes, strict=True)
    ]
    folders = [folder]
    if len(jobs) > 1:
        folders = [
            folder / name for name in unique_names([Path(scene.name).stem for scene in scenes])
        ]
        check_folder(folder, PHOTO_FILES, request.overwrite)
        for scene in scenes:
            scene.sources[0].survey()  # A truncated photo stops the run before any is written.
    inputs = [source.path for scene in filter(None, (*scenes, earlier)) for source in scene.sources]
    names = [
        [*FILES, *job.mask_names, *earlier_files(place)]
        for job, place in zip(jobs, folders, strict=True)
    ]
    for place, owned in zip(folders, names, strict=True):
        check_folder(place, owned, request.overwrite, inputs)
        check_verdicts(place, scenes[0].grid.crs)
    for job, place, owned in zip(jobs, folders, names, strict=True):
        with (
            draft_folder(place, owned, request.overwrite) as draft,
            runner(request.workers, request.scheduler, draft.scratch) as stages,
        ):
            table, shifts, record = job.run(stages, draft.files)
            dates = {"post": job.post, **({"pre": job.pre} if job.pre else {})}
            write_assessment(
                draft.files, place, table, shifts, record, dates, request.with_map, stages.workers
            )
    if len(jobs) > 1:
        write_photo_index([StoredAssessment(place) for place in folders], folder, request.with_map)
    return folders
