"""`geodamage.crop`: from a user's arguments to a folder of chips and its manifest."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import shapely

from ..box import Box
from ..chips.annotations import ANNOTATIONS
from ..chips.batches import ChipJob, cut_all
from ..chips.cutting import MAX_SIDE, Size
from ..chips.encoding import FORMATS
from ..chips.manifest import FILES, Export, Features
from ..errors import (
    ImageryError,
    LayerError,
    OptionError,
    OutputError,
    require_choice,
    require_range,
)
from ..files import default_output
from ..formats.folders import check_folder, draft_folder
from ..imagery import ImageryOptions, Rasters, View, open_scene, windows
from ..imagery.inputs import is_absent
from ..imagery.pairs import check_pre
from ..layers import Layer, LayerOptions, layer_name, read_layer, require_overlap
from ..runner import runner

__all__ = ["crop"]

MAX_CHIPS = 5_000_000


def crop(
    rasters: Rasters,
    points: Layer | None = None,
    *,
    pre: Rasters | None = None,
    size: int | str = 500,
    margin: float | str | None = None,
    resize: int | None = None,
    blank_outside: bool = False,
    format: str = "tif",
    label_field: str | None = None,
    label_map: str | None = None,
    id_field: str | None = None,
    where: str | None = None,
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
    """Cut a chip around each point or polygon, or tiles on a grid, and return the manifest.

    Arguments mean what the options of `geodamage crop` do.

        manifest = geodamage.crop("data/after.tif", "data/points.csv", size="40m", output="chips")
        manifest[manifest.chip.isna()]  # rows with no chip; `status` says why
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
    chip_size = Size(
        *_length("--size", size), None if margin is None else _length("--margin", margin, 0)[0]
    )
    shares = _shares(split)
    imagery = ImageryOptions(raster_crs, gsd, bands)
    post, earlier = (
        open_scene(rasters, imagery),
        None if is_absent(pre) else open_scene(pre, imagery),
    )
    if earlier:
        check_pre(post, earlier)
    view, features = post.on(post.grid), None
    chip_size.pixels(min((s.grid for s in post.sources), key=lambda g: g.gsd), np.zeros(2))
    if points is not None:
        frame = read_layer(points, LayerOptions(crs, layer, encoding))
        require_overlap(frame, layer_name(points), post.grid, view.reaches)
        features = Features.of(
            frame, layer_name(points), view, label_field, label_map, id_field, where
        )
        if (grid or annotations) and not shapely.area(features.pixels[features.wanted]).any():
            raise LayerError(
                f"{layer_name(points)} has no polygons on the imagery, which masks and annotations "
                "need; give outlines."
            )
    rows, places = _places(
        view, features, grid, chip_size, Size(*_length("--stride", stride or size))
    )
    folder = Path(output) if output else default_output(rasters, "chips")
    inputs = [source.path for scene in filter(None, (post, earlier)) for source in scene.sources]
    check_folder(folder, FILES, overwrite, inputs)
    if not (folder / "manifest.gpkg").exists() and (
        foreign := [name for name in FILES if (folder / name).is_dir()]
    ):
        raise OutputError(
            f"{folder / foreign[0]} was not made by geodamage crop, so it is not replaced; "
            "choose another -o."
        )
    masks = features.shapes if features and grid else None
    job = ChipJob(
        view,
        earlier.on(post.grid) if earlier else None,
        chip_size,
        resize,
        blank_outside,
        FORMATS[format],
        masks,
    )
    with draft_folder(folder, FILES, overwrite) as draft, runner(workers, scheduler) as stages:
        loose = draft.files / "loose"
        loose.mkdir()
        cuts = {
            row: cut
            for row, cut in zip(rows, cut_all(stages, job, places, loose), strict=True)
            if cut
        }
        if not cuts:
            raise ImageryError(
                f"{post.name} is nodata or blank wherever a chip would be; check the imagery."
            )
        manifest = Export(
            draft.files, view, features, dict(sorted(cuts.items())), grid, bool(earlier)
        ).write(shares, annotations)
        shutil.rmtree(loose)
    manifest.attrs |= {"folder": str(folder), "cut": len(cuts)}
    return manifest


def _check_mode(
    points: Layer | None,
    grid: bool,
    of_layer: dict[str, Any],
    of_features: dict[str, Any],
    stride: Any,
) -> None:
    if points is None and not grid:
        raise OptionError("Nothing to cut around; give --points LAYER, or --grid for tiles.")
    for flag, value in of_layer.items():
        if value and points is None:
            raise OptionError(f"{flag} needs a layer; give --points.")
    for flag, value in of_features.items():
        if value and grid:
            raise OptionError(f"{flag} is for chips around features; leave out it or --grid.")
    if stride and not grid:
        raise OptionError("--stride is for tiles; add --grid.")


def _length(flag: str, value: float | str, least: float = 0.01) -> tuple[float, bool]:
    """Return a length's number, and whether it is in metres."""
    found = re.fullmatch(r"(\d+\.?\d*) ?(m|px|)", str(value).strip().lower())
    in_metres = bool(found and (found[2] == "m" or (flag == "--margin" and not found[2])))
    if not found or not (in_metres or (flag != "--margin" and float(found[1]).is_integer())):
        pixels = "pixels, such as 500, or " * (flag != "--margin")
        raise OptionError(f"{flag} is {value!r}; give {pixels}metres, such as 40m.")
    require_range(flag, float(found[1]), *((least, 10**7) if in_metres else (1, MAX_SIDE)))
    return float(found[1]), in_metres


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


def _places(
    view: View, features: Features | None, grid: bool, size: Size, stride: Size
) -> tuple[list[int], list[Any]]:
    """Return each chip's row number and place, neighbours together so that reads repeat little."""
    if features and not grid:
        rows = np.flatnonzero(features.wanted)
        if not len(rows):
            raise LayerError("No row that satisfies --where lies on the imagery; loosen it.")
        _require_count(len(rows))
        parts = windows.main_parts(features.pixels[rows])
        centres, extents = windows.centres(parts)
        size.pixels(view.grid, extents.max(axis=0))
        order = np.lexsort((centres[:, 0], centres[:, 1] // 1024))
        return rows[order].tolist(), list(parts[order])
    (width, height), (across, down) = (
        length.pixels(view.grid, np.zeros(2)) for length in (size, stride)
    )
    _require_count(round(shapely.union_all(view.outlines).area / across / down))
    # A tile is left out if the one before it already reaches the far edge.
    last_col, last_row = (
        max(-((side - whole) // step), 0)
        for whole, side, step in (
            (view.grid.width, width, across),
            (view.grid.height, height, down),
        )
    )
    starts = {
        (row, col)
        for left, top, right, bottom in (
            Box.around(*outline.bounds).bounds for outline in view.outlines
        )
        for row in range(
            max((top - height) // down + 1, 0), min((bottom - 1) // down, last_row) + 1
        )
        for col in range(
            max((left - width) // across + 1, 0), min((right - 1) // across, last_col) + 1
        )
    }
    return list(range(len(starts))), [
        Box(col * across, row * down, width, height) for row, col in sorted(starts)
    ]


def _require_count(count: int) -> None:
    if count > MAX_CHIPS:
        raise OptionError(
            f"This would cut {count:,} chips, over the limit of {MAX_CHIPS:,}; "
            "use --where, a longer --stride or less imagery."
        )
