"""`geodamage.segment`: any torch module over a raster."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..box import Box
from ..errors import ImageryError, ModelError
from ..files import new_file
from ..formats.cog import TILE, Legend, write_mask
from ..formats.folders import check_folder
from ..imagery import ImageryOptions, Rasters, View, open_scene
from ..networks import tiling
from ..networks.foreign import foreign_runtime
from ..networks.runtime import device_for
from ..palette import class_colours
from ..pipeline.segmentation import SegmentJob, Tiles, run_segmentation
from ..runner import runner

__all__ = ["segment"]

_MOST_SAMPLES = 16


def _samples(view: View, cells: Sequence[Box], tile: int, wanted: int) -> np.ndarray:
    """Return up to `wanted` tiles of imagery, from places that depend on the scene alone."""
    order = np.random.default_rng(0).permutation(len(cells))
    reads = (view.read(Box(cells[i].col, cells[i].row, tile, tile)) for i in order)
    found = list(islice((pixels.rgb for pixels in reads if pixels.valid.any()), wanted))
    return np.stack(found or [np.zeros((tile, tile, 3), np.uint8)])


def segment(
    raster: Rasters,
    model: torch.nn.Module,
    output: str | os.PathLike[str],
    tile: int = 512,
    overlap: int | None = None,
    *,
    mean: Sequence[float] = (0.0, 0.0, 0.0),
    std: Sequence[float] = (1.0, 1.0, 1.0),
    tta: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    workers: int | None = None,
    block: int | None = None,
    bands: Sequence[int] | None = None,
    raster_crs: Any = None,
) -> Path:
    """Write the most likely class of each pixel, on the raster's own grid, and return the path.

    The module gets float RGB tiles (n, 3, tile, tile) scaled to 0-1, less `mean` and over `std`,
    and returns logits (n, classes, h, w). One channel is read as the logit of class 1.

        geodamage.segment("data/after.tif", torch.nn.Conv2d(3, 2, 3, padding=1), "mask.tif")
    """
    if not isinstance(model, torch.nn.Module):
        raise ModelError(
            f"segment takes a torch.nn.Module, not a {type(model).__name__}; "
            "give model files to infer."
        )
    path, scene = Path(output), open_scene(raster, ImageryOptions(raster_crs, None, bands))
    check_folder(path.parent, [path.name], overwrite, [source.path for source in scene.sources])
    view = scene.on(scene.grid)
    with new_file(path, overwrite) as draft, runner(workers) as stages:
        plan = replace(
            Tiles(tile, overlap, block, tta).plan(scene.grid, tile, stages.workers), any_size=False
        )
        cells = view.blocks(plan.stride)
        wanted = min(len(cells) // 100 + 2, _MOST_SAMPLES) if device_for(device) == "cpu" else 1
        # On a worker, as memory that this thread took for GDAL's cache would not serve theirs.
        samples = stages.pool.submit(_samples, view, cells, tile, wanted).result()
        run = foreign_runtime(
            model, list(mean), list(std), device, len(cells) * (4 if tta else 1), samples
        )
        classes = run(samples[:1]).shape[1]
        if classes >= tiling.NODATA:
            raise ModelError(
                f"The model has {classes} classes; a mask holds at most {tiling.NODATA - 1}."
            )
        legend = Legend(
            [f"class {index}" for index in range(classes)], ["#000000", *class_colours(classes - 1)]
        )
        with closing(
            run_segmentation(
                stages, "segment", SegmentJob(view, plan, lambda: run, tiling.most_likely)
            )
        ) as mask:
            if not mask.cells(TILE):
                raise ImageryError(f"{scene.name} is all nodata or blank; check the download.")
            write_mask(draft, scene.grid, legend, mask.cells(TILE), mask.read, stages.workers)
    return path
