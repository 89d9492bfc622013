"""`geodamage.segment`: any torch module over a raster."""

from __future__ import annotations

import logging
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

log = logging.getLogger(__name__)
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
    """Run your own segmentation network over imagery of any size, and write its mask.

    Args:
        raster: The imagery: a file, folder, URL or array, or a list of them.
        model: A module that takes float RGB tiles of shape (n, 3, tile, tile) and returns logits
            of shape (n, classes, h, w). One channel is read as the logit of class 1. The module
            is copied, and stays as it was.
        output: The GeoTIFF to write.
        tile: The side of the squares that the module sees, in pixels.
        overlap: How many pixels neighbouring tiles share. The default is an eighth of a tile.
        mean: What to subtract from red, green and blue, after they are scaled from 0 to 1.
        std: What to divide red, green and blue by after that.
        tta: Whether to average the answers for four flips of each tile, at four times the cost.
        overwrite: Whether to replace `output` if it exists.
        device: Where the module runs: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        workers: The number of threads. The default is one for each core.
        block: The side of the pieces that the work is cut into, in pixels. It never changes
            the mask.
        bands: The numbers of the red, green and blue bands, counted from 1.
        raster_crs: The coordinate system of imagery that states none.

    Returns:
        The path of the mask. It lies on the raster's own grid, and holds the most likely class of
        each pixel, or 255 where there is no imagery.

    Raises:
        ImageryError: The imagery cannot be read, or is blank.
        ModelError: The module fails on a tile, or gives scores that are not numbers.
        OptionError: An option is out of range, or the device does not work.
        OutputError: The output exists, or cannot be written.

    Example:
        >>> import torch
        >>> network = torch.nn.Conv2d(3, 2, 3, padding=1)
        >>> geodamage.segment("data/after.tif", network, "mask.tif").name
        'mask.tif'
    """
    if not isinstance(model, torch.nn.Module):
        raise ModelError(
            f"segment takes a torch.nn.Module, not a {type(model).__name__}; "
            "give model files to infer, after geodamage.convert if they come from elsewhere."
        )
    path = Path(output)
    device = device_for(device)
    scene = open_scene(raster, ImageryOptions(raster_crs, None, bands))
    check_folder(path.parent, [path.name], overwrite, [source.path for source in scene.sources])
    view = scene.on(scene.grid)
    with new_file(path, overwrite) as draft, runner(workers) as stages:
        plan = Tiles(tile, overlap, block, tta).plan(scene.grid, tile, stages.workers, device)
        plan = replace(plan, any_size=False)
        cells = view.blocks(plan.stride)
        wanted = min(len(cells) // 100 + 2, _MOST_SAMPLES)
        # On a worker, as memory that this thread took for GDAL's cache would not serve theirs.
        samples = stages.pool.submit(_samples, view, cells, tile, wanted).result()
        tiles = len(cells) * (4 if tta else 1)
        run, classes = foreign_runtime(
            model, list(mean), list(std), device, stages.workers, tiles, samples
        )
        log.debug("The model runs in %s.", run.name)
        if classes >= tiling.NODATA:
            raise ModelError(
                f"The model has {classes} classes; a mask holds at most {tiling.NODATA - 1}."
            )
        legend = Legend(
            [f"class {index}" for index in range(classes)], ["#000000", *class_colours(classes - 1)]
        )
        job = SegmentJob(view, plan, lambda: run, tiling.most_likely)
        with closing(run_segmentation(stages, "segment", job)) as mask:
            if not mask.cells(TILE):
                raise ImageryError(f"{scene.name} is all nodata or blank; check the download.")
            write_mask(draft, scene.grid, legend, mask.cells(TILE), mask.read, stages.workers)
    return path
