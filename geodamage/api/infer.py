"""`geodamage.infer`: from a user's arguments to published assessments."""

from __future__ import annotations

import datetime as dt
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import OptionError, require_range
from ..files import default_output
from ..footprints import MIN_AREA_M2
from ..footprints.detection import SizeFilter
from ..imagery import ImageryOptions, Rasters, take_inventory
from ..layers import Layer, LayerOptions, NamedLayer, read_aoi, read_buildings
from ..networks.runtime import device_for
from ..pipeline.assess import Request, assess
from ..pipeline.job import Settings
from ..pipeline.plan import Plan, make_plan
from ..pipeline.segmentation import Tiles
from ..pipeline.survey import ModelName, choose_models
from .assessment import Assessment, Photos

__all__ = ["infer"]


def infer(
    rasters: Rasters,
    *,
    pre: Rasters | None = None,
    event_date: str | dt.date | None = None,
    buildings: Layer | None = None,
    parcels: Layer | None = None,
    clip: bool = False,
    model: ModelName | Sequence[ModelName] | None = None,
    aoi: Layer | None = None,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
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
) -> Assessment | Photos | Plan:
    """Find and grade the buildings in post-event imagery, and write the assessment to a folder.

    Args:
        rasters: The imagery, as it was downloaded: a file, folder, zip, STAC catalog, URL, text
            file of URLs or rioxarray DataArray, or a list of these.
        pre: Imagery from before the event, in any of the same forms.
        event_date: The day on which the event began, as a date or as `YYYY-MM-DD`. Imagery with an
            earlier date serves as `pre`. Without it, imagery that is over 14 days older than the
            newest is left out.
        buildings: Your own outlines or points, to use instead of detected ones: a path, a URL, a
            GeoDataFrame, or the word `overture` to fetch outlines from Overture Maps.
        parcels: Lots or parcels, as polygons. Each building gets its parcel's attributes, and
            `parcels.gpkg` grades each parcel by its main structure.
        clip: Whether to leave out the rows of those layers that are not near the imagery.
        model: The name of a bundled model, a model file or a loaded model, or a list of these.
            By default, buildings are found and their damage is graded.
        aoi: The area of interest, as polygons. Only the buildings inside it are assessed.
        output: The folder to write. By default it is named after the first raster.
        overwrite: Whether to replace an earlier assessment in that folder. Verdicts are kept.
        dry_run: Whether only to sort the imagery and estimate the work, and write nothing.
        device: Where the networks run: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        workers: How many threads do the work. By default there is one for each core.
        scheduler: The address of a Dask cluster to run the work on.
        tta: Whether to look at the image in four mirrored forms and average the results.
        tile: The side in pixels of the tiles that the network looks at, a multiple of 32.
        overlap: How many pixels neighbouring tiles share. By default it is an eighth of a tile.
        block: The side in pixels of a unit of work. It never changes the result.
        min_area: The area in square metres below which a detected building is dropped.
        max_area: The area in square metres above which a detected building is dropped.
        align: Whether to correct small shifts between the two dates and the outlines.
        map: Whether to write the web map, `map.html`.
        gsd: The size in metres of one pixel on the ground, for images that have no CRS.
        bands: The numbers of the red, green and blue bands, counted from 1.
        raster_crs: The CRS of rasters that name none: an EPSG code, WKT or a `.prj` file.
        crs: The CRS of a layer that names none.
        layer: The layer or sheet to read, if the file holds several.
        encoding: The text encoding of a table that is not UTF-8.

    Returns:
        An `Assessment`. Several photos with no georeferencing give `Photos`, a list with one
        assessment for each. With `dry_run`, the result is a `Plan`, which has `listing`,
        `area_km2`, `download_bytes`, `seconds` and `summary()`.

    Raises:
        ImageryError: The imagery cannot be read, is too coarse, or is ambiguous in its bands or
            in the order of its dates.
        LayerError: A layer cannot be read, or lies nowhere near the imagery.
        ModelError: A model cannot be loaded, or needs imagery that was not given.
        OptionError: An argument has a value that cannot be used.
        OutputError: The folder holds an earlier result, is in use, or cannot be written.

    Example:
        >>> plan = geodamage.infer("data", event_date="2024-08-01", dry_run=True)
        >>> [entry.role for entry in plan.listing.files if entry.name.endswith("before.tif")]
        ['before']
        >>> result = geodamage.infer("data/after.tif", pre="data/before.tif", output="town")
        >>> result.counts["destroyed"] > 0
        True
    """
    require_range("--min-area", min_area, 0, 1_000_000)
    require_range("--max-area", max_area, min_area, 10**9)
    require_range("--block", block, 64, 16384)
    require_range("--tile", tile, 64, 4096)
    if tile and tile % 32:
        raise OptionError(f"--tile is {tile}; give a multiple of 32.")
    imagery = ImageryOptions(raster_crs, gsd, bands)
    options = LayerOptions(crs, layer, encoding)
    # --layer names the layer of the buildings, else that of the parcels, else that of the area.
    unnamed = replace(options, layer=None)
    parcel_options = options if buildings is None else unnamed
    region = None if aoi is None else read_aoi(aoi, parcel_options if parcels is None else unnamed)
    inventory = take_inventory(
        rasters, imagery, pre=pre, event_date=event_date, aoi=region.frame if region else None
    )
    models = choose_models(model, buildings is not None)
    if dry_run:
        return make_plan(inventory, models, region, workers)

    def read_near_imagery(source: Layer | None, how: LayerOptions) -> NamedLayer | None:
        if source is None:
            return None
        scene = inventory.after[0]
        outlines = scene.on(scene.grid).outlines
        return read_buildings(source, how, scene.grid, outlines, aoi=region, clip=clip)

    settings = Settings(
        Tiles(tile, overlap, block, tta),
        SizeFilter(min_area, max_area),
        device if scheduler else device_for(device),
        align,
        imagery,
    )
    request = Request(
        inventory=inventory,
        models=models,
        settings=settings,
        buildings=read_near_imagery(buildings, options),
        aoi=region,
        parcels=read_near_imagery(parcels, parcel_options),
        layer_options=options,
        folder=Path(output) if output else default_output(rasters, "assessment"),
        overwrite=overwrite,
        with_map=map,
        workers=workers,
        scheduler=scheduler,
    )
    assessments = [Assessment(folder) for folder in assess(request)]
    return assessments[0] if len(assessments) == 1 else Photos(request.folder, assessments)
