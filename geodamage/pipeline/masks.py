"""The segment stage: a model over a scene, block by block, into a mask on disk."""

from __future__ import annotations

import math
import tempfile
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from affine import Affine
from isal import isal_zlib as zlib
from rasterio.features import rasterize

from .. import tiling
from ..grid import Box, Grid
from ..imagery import View
from ..networks.runtime import Runtime
from .stages import Arrays, Runner

__all__ = ["Mask", "SegmentJob", "Tiles", "inside", "run_segmentation"]


class Mask:
    """Classes on a grid, held compressed in a temporary file. Ground never set is nodata."""

    def __init__(self, grid: Grid, block: int, folder: Path | None) -> None:
        self.grid, self.block = grid, block
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._places: dict[Box, tuple[Box, int, int]] = {}
        self._lock = threading.Lock()
        self._load = lru_cache(maxsize=24)(self._decompress)

    def put(self, box: Box, classes: np.ndarray) -> None:
        data = zlib.compress(np.ascontiguousarray(classes).data, 1)
        self._places[box.cells(self.block)[0]] = box, self._file.seek(0, 2), self._file.write(data)

    def _decompress(self, block: Box) -> np.ndarray:
        box, start, size = self._places[block]
        with self._lock:
            self._file.seek(start)
            data = self._file.read(size)
        return np.frombuffer(zlib.decompress(data), np.uint8).reshape(box.shape)

    def read(self, box: Box) -> np.ndarray:
        classes = np.full(box.shape, tiling.NODATA, np.uint8)
        for block in box.cells(self.block):
            if block in self._places:
                box.paste(classes, self._places[block][0], self._load(block))
        return classes

    def cells(self, size: int) -> list[Box]:
        """Return the squares of a lattice that hold anything."""
        return list(
            dict.fromkeys(cell for box, *_ in self._places.values() for cell in box.cells(size))
        )

    def close(self) -> None:
        self._load.cache_clear()
        self._file.close()


@dataclass(frozen=True)
class Tiles:
    """A user's choices for tiled inference. None leaves one to the model or the machine."""

    tile: int | None = None
    overlap: int | None = None
    block: int | None = None
    tta: bool = False

    def plan(self, grid: Grid, tile: int, workers: int) -> tiling.Plan:
        tile = self.tile or tile
        plan = tiling.Plan(
            grid.width,
            grid.height,
            tile,
            tile // 8 if self.overlap is None else self.overlap,
            tta=self.tta,
        )
        # Blocks are as large as will still keep every worker busy.
        enough = int(math.sqrt(grid.width * grid.height / (8 * workers)))
        return replace(plan, per_block=max((self.block or min(enough, 2048)) // plan.stride, 1))


@dataclass(frozen=True)
class SegmentJob:
    view: View
    plan: tiling.Plan
    runtime: Callable[[], Runtime]
    decide: tiling.Decide
    region: shapely.Geometry | None = None
    """In pixel coordinates. Imagery outside it is passed over."""


def inside(region: shapely.Geometry, box: Box) -> np.ndarray:
    """Return which pixels of a box have their centre in a region."""
    clipped = shapely.clip_by_rect(region, *box.grown(2).bounds)
    if clipped.is_empty:
        return np.zeros(box.shape, bool)
    burnt = rasterize(
        [clipped], box.shape, transform=Affine.translation(box.col, box.row), dtype="uint8"
    )
    return np.asarray(burnt > 0)


def segment_block(job: SegmentJob, block: Box) -> Arrays:
    reach = job.plan.reach(block)
    pixels = job.view.read(reach)
    valid = pixels.valid if job.region is None else pixels.valid & inside(job.region, reach)
    run = job.runtime()
    batch = max(run.batch_pixels // job.plan.tile**2, 1)
    patch = tiling.predict_block(job.plan, block, pixels.rgb, valid, run, job.decide, batch)
    return vars(patch) if patch else {}


def run_segmentation(runner: Runner, label: str, job: SegmentJob, key: Any = None) -> Mask:
    """Segment every block that has imagery, and merge the results across their seams."""
    blocks = job.view.blocks(job.plan.block, job.plan.overlap)
    if job.region is not None:
        blocks = [
            block
            for block in blocks
            if job.region.intersects(shapely.box(*job.plan.reach(block).bounds))
        ]
    if key is not None:
        key = key, job.view.identity, job.plan, job.region and job.region.wkb
    results = runner.map(label, segment_block, job, blocks, key)
    patches: Iterable[Any] = zip(
        blocks, (tiling.Patch(**r) if r else None for r in results), strict=True
    )
    mask = Mask(job.view.grid, job.plan.block, runner.journal)
    for box, classes in tiling.stitch(job.plan, patches, job.decide):
        if (classes != tiling.NODATA).any():
            mask.put(box, classes)
    return mask
