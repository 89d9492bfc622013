"""What `infer --dry-run` reports: the files, the ground, the download and the time it may take."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import shapely

from ..imagery import Inventory, Listing, Scene, places
from ..imagery.cached import cached_file
from ..imagery.model_view import view_for
from ..imagery.pairs import check_pre
from ..layers import NamedLayer, in_crs, usable
from ..remote import is_url
from ..workers import worker_count
from .survey import Models, with_scale

__all__ = ["Plan", "make_plan"]

# Rounded from docs/speed.md. They need only tell minutes from hours.
_SEGMENTED_PIXELS_A_CORE_SECOND = 3e6
_DECODED_PIXELS_A_CORE_SECOND = 30e6
_START_SECONDS = 4
_LINK_MEGABITS = 10


def _duration(seconds: float) -> str:
    if seconds < 60:
        return "under a minute"
    minutes = max(round(seconds / 60), 2)
    return f"about {minutes} minutes" if minutes < 120 else f"about {minutes / 60:,.0f} hours"


@dataclass(frozen=True)
class Plan:
    """What a run would do."""

    listing: Listing
    area_km2: float | None
    """The extent of the later imagery within the area of interest, if its scale is known."""
    download_bytes: int | None
    """An estimate of what is not yet in the cache; None if some of it is in cloud storage."""
    seconds: float
    """A rough estimate of the work on a CPU, without the download."""

    def summary(self) -> str:
        """Return the plan as `geodamage infer --dry-run` prints it."""
        area = "unknown" if self.area_km2 is None else f"{self.area_km2:,.3f} km2"
        if self.download_bytes is None:
            download = "unknown, because cloud storage does not state it"
        elif self.download_bytes:
            wait = _duration(self.download_bytes * 8 / (_LINK_MEGABITS * 1e6))
            size = max(self.download_bytes / 1e6, 0.1)
            download = f"about {size:,.1f} MB, which takes {wait} at {_LINK_MEGABITS} Mbit/s"
        else:
            download = "nothing (0 MB)"
        return "\n".join(
            [
                *self.listing.table(),
                *self.listing.remarks(),
                f"Area to assess: {area}.",
                f"To download: {download}.",
                f"Expected time: {_duration(self.seconds)} on this computer's CPU.",
                "This was a dry run, so nothing was assessed or written.",
            ]
        )


@dataclass(frozen=True)
class _Load:
    """What one scene adds to a run."""

    area_m2: float
    pixels: float
    download_bytes: float


def _load(scene: Scene, aoi: NamedLayer | None) -> _Load:
    grid = scene.grid
    whole = needed = scene.on(grid).outlines
    if aoi:
        shapes = grid.to_pixels(usable(in_crs(aoi.frame, aoi.name, grid.crs)), grid.crs)
        needed = shapely.intersection(whole, shapely.union_all(shapely.make_valid(shapes)))
    pixels = download = 0.0
    for source, share in zip(
        scene.sources, shapely.area(needed) / shapely.area(whole), strict=True
    ):
        pixels += share * source.grid.width * source.grid.height
        for part in source.raster_files:
            if places.is_cloud(part.path):
                download = np.nan
            elif is_url(url := places.outermost(part.path)):
                file = cached_file(url)
                wanted = share * file.size if file.has_ranges else file.size
                download += max(wanted - file.cached_bytes, 0)
    return _Load(shapely.union_all(needed).area * grid.gsd**2, pixels, download)


def make_plan(
    inventory: Inventory, models: Models, aoi: NamedLayer | None, workers: int | None
) -> Plan:
    """Estimate a run, and refuse the imagery that the run would refuse."""
    scaled = [with_scale(scene, models) for scene in inventory.after]
    for scene in scaled:
        view_for(scene, models.lead)
    after = [_load(scene, aoi) for scene in scaled]
    loads = list(after)
    if inventory.before:
        check_pre(inventory.scene, inventory.before)
        loads.append(_load(inventory.before, aoi))
    ground = float(np.nansum([load.area_m2 for load in loads]))
    # Grading looks at a part of the ground only, and counts as one more pass over it.
    segmented = sum(ground / model.card.gsd**2 for model in models.by_task.values())
    work = segmented / _SEGMENTED_PIXELS_A_CORE_SECOND
    work += sum(load.pixels for load in loads) / _DECODED_PIXELS_A_CORE_SECOND
    download = sum(load.download_bytes for load in loads)
    has_scale = scaled == inventory.after
    return Plan(
        inventory.listing,
        area_km2=sum(load.area_m2 for load in after) / 1e6 if has_scale else None,
        download_bytes=None if np.isnan(download) else round(download),
        seconds=_START_SECONDS + work / worker_count(workers),
    )
