"""`geodamage.crop`: from a user's arguments to a folder of chips and its manifest."""

from __future__ import annotations

import datetime as dt
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import geopandas as gpd
import shapely

from ..chips import positions
from ..chips.annotations import ANNOTATIONS
from ..chips.batches import ChipJob, cut_all
from ..chips.cutting import MAX_SIDE, Size
from ..chips.encoding import FORMATS
from ..chips.features import Features
from ..chips.manifest import Export
from ..chips.ownership import claim_folder
from ..errors import ImageryError, LayerError, OptionError, require_choice, require_range
from ..files import default_output
from ..formats.folders import draft_folder
from ..imagery import ImageryOptions, Rasters, take_inventory
from ..imagery.pairs import check_pre
from ..layers import Layer, LayerOptions, read_buildings, read_if_whole, require_overlap
from ..layers.placing import surroundings
from ..runner import runner

__all__ = ["crop"]

_LENGTH = re.compile(r"(\d+\.?\d*) ?(m|px|)")
_LONGEST_M = 10**7


def crop(
    rasters: Rasters,
    points: Layer | None = None,
    *,
    pre: Rasters | None = None,
    event_date: str | dt.date | None = None,
    size: int | str = 500,
    margin: float | str | None = None,
    resize: int | None = None,
    blank_outside: bool = False,
    format: str = "tif",
    label_field: str | None = None,
    label_map: str | None = None,
    id_field: str | None = None,
    where: str | None = None,
    clip: bool = False,
    split: str | Sequence[float] | None = None,
    grid: bool = False,
    stride: int | str | None = None,
    annotations: str | Sequence[str] = (),
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    gsd: float | None = None,
    bands: Sequence[int] | None = None,
    raster_crs: Any = None,
    crs: Any = None,
    layer: str | None = None,
    encoding: str | None = None,
) -> gpd.GeoDataFrame:
    """Cut a small image, called a chip, around each point or polygon, or cut tiles on a grid.

    Args:
        rasters: The imagery: a file, folder, catalog, URL or DataArray, or a list of them.
        points: The points or polygons to cut around, as a path, a URL or a GeoDataFrame. With
            `grid`, the polygons from which the label masks are drawn.
        pre: Imagery from before the event. Each chip then gets a twin of the same ground.
        event_date: The day of the event, such as "2025-01-07". Imagery in `rasters` that is older
            serves as `pre`.
        size: The side of a chip in pixels, or in metres as in "40m".
        margin: Cut each polygon's own box, with this many metres more on each side.
        resize: Resample each chip to a square of this many pixels.
        blank_outside: Hide all that lies outside a chip's polygon.
        format: "tif", "png" or "jpeg".
        label_field: The column whose values sort the chips into class folders.
        label_map: The damage scale to convert the labels to, as in "joint" or "dins:joint".
        id_field: The column that names the files. By default they are named by row number.
        where: An SQL condition. Only the rows that satisfy it are cut.
        clip: Leave the rows that are not near the imagery out of the manifest.
        split: The shares for training, validation and testing, as in "80/10/10".
        grid: Cut tiles on a regular grid, not chips around features.
        stride: The step from one tile to the next, written like `size`. By default it is `size`.
        annotations: Also write the polygons on each chip as "coco", "voc" or both.
        output: The folder to write. By default it is named after the first raster.
        overwrite: Replace what an earlier `crop` wrote there. No other file is ever replaced.
        workers: The number of threads. By default there is one for each core.
        scheduler: The address of a Dask cluster to run on.
        gsd: The pixel size in metres of imagery that has no CRS.
        bands: The numbers of the red, green and blue bands, counted from 1.
        raster_crs: The CRS of imagery that has none: an EPSG code or a .prj file.
        crs: The CRS of a layer that has none.
        layer: The layer or sheet to read from a file that has several.
        encoding: The encoding of a table that is not UTF-8.

    Returns:
        The manifest, with one row for each row of `points`, or for each tile if there is no layer.
        Its `chip` is the file's path within the folder, and its `status` says why a row has none.
        `attrs["folder"]` is the folder, and `attrs["summary"]` is what the command prints.

    Raises:
        OptionError: An option has a value that cannot be used, or two options conflict.
        ImageryError: The imagery cannot be read, or is blank wherever a chip would be.
        LayerError: The layer cannot be read, lacks a named column, or misses the imagery.
        OutputError: The folder holds earlier chips and `overwrite` is false, or the run would
            replace an input or a file that `crop` did not write.

    Example:
        >>> manifest = geodamage.crop("data/after.tif", "data/points.csv", size="40m")
        >>> manifest["chip"][0], manifest["status"][0]
        ('chips/000001.tif', 'cropped')
    """
    annotations = [annotations] if isinstance(annotations, str) else list(annotations)
    require_choice("--format", [format], FORMATS)
    require_choice("--annotations", annotations, ANNOTATIONS)
    require_range("--resize", resize, 1, MAX_SIDE)
    _check_mode(
        points,
        grid,
        {"--label-field": label_field, "--where": where, "--annotations": annotations},
        {"--id-field": id_field, "--margin": margin, "--blank-outside": blank_outside},
        stride,
    )
    if label_map and not label_field:
        raise OptionError("--label-map needs labels; name their column with --label-field.")
    chip_size = _size("--size", size, _margin(margin))
    step = _size("--stride", stride or size)
    shares = _shares(split)

    options = LayerOptions(crs, layer, encoding)
    given = None if points is None else read_if_whole(points, options, clip)
    inventory = take_inventory(
        rasters,
        ImageryOptions(raster_crs, gsd, bands),
        pre=pre,
        event_date=event_date,
        aoi=surroundings(given.frame, chip_size.reach_m) if given and not grid else None,
        pictures_only=False,
    )
    post, earlier = inventory.scene, inventory.before
    sources = [*post.sources, *earlier.sources] if earlier else post.sources
    if earlier:
        check_pre(post, earlier)
    if format != "tif":
        for source in sources:
            source.require_colours()
    view = post.on(post.grid)
    finest = min((source.grid for source in post.sources), key=lambda grid: grid.gsd)
    chip_size.pixels(finest)  # Refuses a chip that would be too large.
    features = None
    if points is not None:
        given = given or read_buildings(points, options, post.grid, view.outlines, clip=clip)
        require_overlap(given.frame, given.name, post.grid, view.reaches)
        features = Features.of(given, view, label_field, label_map, id_field, where)
        if (grid or annotations) and not shapely.area(features.pixels[features.wanted]).any():
            raise LayerError(
                f"{given.name} has no polygons on the imagery, which masks and annotations need; "
                "give outlines."
            )
    if features and not grid:
        places = positions.around_features(view, features, chip_size)
    else:
        places = positions.tiles(view, chip_size, step)
    job = ChipJob(
        post=view,
        pre=earlier.on(post.grid) if earlier else None,
        size=chip_size,
        resize=resize,
        blank=blank_outside,
        suffix=FORMATS[format],
        masks=features.shapes if features and grid else None,
    )

    folder = Path(output) if output else default_output(rasters, "chips")
    extras = {
        "pre": earlier,
        "masks": job.masks,
        "tiles.gpkg": grid,
        "unlabelled": label_field,
        "annotations": annotations,
    }
    inputs = [path for source in sources for path in source.files]
    inputs += [os.fspath(path) for path in (points, crs) if isinstance(path, str | os.PathLike)]
    names = claim_folder(folder, [name for name, wanted in extras.items() if wanted], inputs)
    with draft_folder(folder, names, overwrite) as draft, runner(workers, scheduler) as stages:
        loose = draft.files / "loose"
        loose.mkdir()
        cuts = cut_all(stages, job, places, loose)
        if not cuts:
            raise ImageryError(
                f"{post.name} is nodata or blank wherever a chip would be; check the imagery."
            )
        credit = given.credit if given else None
        export = Export(draft.files, view, features, cuts, grid, bool(earlier))
        manifest = export.write(shares, annotations, inventory.listing, credit)
        shutil.rmtree(loose)
    lines = [
        *inventory.listing.lines(),
        *(given.notes() if given else []),
        _counts(manifest, len(cuts) if grid else None),
        f"The chips and manifest.gpkg are in {folder}",
    ]
    manifest.attrs |= {"folder": str(folder), "cut": len(cuts), "summary": "\n".join(lines)}
    return manifest


def _counts(manifest: gpd.GeoDataFrame, tiles: int | None) -> str:
    counts = [f"{count:,} {status}" for status, count in manifest["status"].value_counts().items()]
    if tiles:
        counts.append(f"on {tiles:,} tiles")
    return f"{len(manifest):,} rows: {', '.join(counts)}."


def _check_mode(
    points: Layer | None,
    grid: bool,
    of_layer: dict[str, Any],
    of_features: dict[str, Any],
    stride: Any,
) -> None:
    if points is None and not grid:
        raise OptionError(
            "There is nothing to cut around; give --points LAYER, or --grid to cut tiles."
        )
    for flag, value in of_layer.items():
        if value and points is None:
            raise OptionError(f"{flag} needs a layer; give --points.")
    for flag, value in of_features.items():
        if value and grid:
            raise OptionError(f"{flag} does not work with --grid; leave out one of the two.")
    if stride and not grid:
        raise OptionError("--stride is the step between tiles; add --grid, or leave it out.")


def _size(flag: str, value: float | str, margin: float | None = None) -> Size:
    """Read a length in whole pixels, or in metres."""
    found = _LENGTH.fullmatch(str(value).strip().lower())
    if found and found[2] == "m":
        require_range(flag, float(found[1]), 0.01, _LONGEST_M)
        return Size(float(found[1]), True, margin)
    if found and float(found[1]).is_integer():
        require_range(flag, float(found[1]), 1, MAX_SIDE)
        return Size(float(found[1]), False, margin)
    raise OptionError(f"{flag} is {value!r}; give pixels, such as 500, or metres, such as 40m.")


def _margin(value: float | str | None) -> float | None:
    if value is None:
        return None
    found = _LENGTH.fullmatch(str(value).strip().lower())
    if not found or found[2] == "px":
        raise OptionError(f"--margin is {value!r}; give metres, such as 5m.")
    require_range("--margin", float(found[1]), 0, _LONGEST_M)
    return float(found[1])


def _shares(split: str | Sequence[float] | None) -> list[float]:
    if split is None:
        return []
    try:
        shares = [float(share) for share in (split.split("/") if isinstance(split, str) else split)]
    except ValueError:
        shares = []
    if len(shares) not in (2, 3) or not min(shares) >= 0 or round(sum(shares), 3) not in (1, 100):
        raise OptionError(
            f"--split is {split!r}; "
            "give train/val or train/val/test shares that add up to 100, such as 80/10/10."
        )
    return shares
