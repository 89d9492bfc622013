"""`geodamage.update`: adds a new flight or satellite pass to an assessment."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import geopandas as gpd

from ..imagery import ImageryOptions, Rasters, take_inventory
from ..networks.runtime import device_for
from ..pipeline.updating import add_imagery, area_of_interest
from .assessment import Assessment

__all__ = ["update"]


def update(
    assessment: str | os.PathLike[str],
    rasters: Rasters,
    *,
    pre: Rasters | None = None,
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    bands: Sequence[int] | None = None,
    raster_crs: Any = None,
) -> Assessment:
    """Add imagery to an assessment, and grade the buildings that it shows.

    The folder's own models and settings are used, and only the ground under the new imagery is
    worked on. Each building keeps its id, its verdicts and your own columns. Its newest clear view
    gives its grade, so smoke in the new imagery does not undo an earlier finding.

    Args:
        assessment: The folder that `infer` wrote.
        rasters: The new imagery, in any form that `infer` takes. Files that the assessment has
            already are passed over, so you can give the same download folder every day.
        pre: More imagery from before the event, for ground that the first did not cover.
        device: Where the networks run: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        workers: How many threads do the work. By default there is one for each core.
        scheduler: The address of a Dask cluster to run the work on.
        bands: The numbers of the red, green and blue bands, if they differ from the first run's.
        raster_crs: The CRS of rasters that name none, if it differs from the first run's.

    Returns:
        The `Assessment`. Its `changes` has a row for each building that is new or has changed, and
        its `history` has each date's grade.

    Raises:
        ImageryError: The imagery cannot be read, is too coarse, is from before the event or is of
            another place, or the imagery from before the event is no longer where it was.
        ModelError: A model file that the assessment used is gone or has changed.
        OutputError: The folder is no assessment, is in use, or cannot be written.

    Example:
        >>> import shutil
        >>> second_flight = shutil.copy("data/after.tif", "flight-2.tif")
        >>> result = geodamage.update(shutil.copytree("suburb", "incident"), second_flight)
        >>> sorted(set(result.history["source"]))
        ['...after.tif', 'flight-2.tif']
    """
    earlier = Assessment(assessment)
    record = earlier.record
    first = ImageryOptions(**record.imagery_options)
    options = ImageryOptions(raster_crs or first.raster_crs, first.gsd, bands or first.bands)
    area = area_of_interest(earlier)
    inventory = take_inventory(
        rasters,
        options,
        pre=pre,
        event_date=record.inventory.event_date if record.inventory else None,
        aoi=None if area is None else gpd.GeoDataFrame(geometry=[area], crs=earlier.crs),
    )
    device = device if scheduler else device_for(device)
    reasons = add_imagery(earlier, inventory, device, workers, scheduler)
    result = Assessment(assessment)
    result.record.notes = reasons or result.record.notes
    return result
