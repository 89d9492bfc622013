"""The segment stage: a model over a scene, block by block, into a mask on disk."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import shapely

from ..box import Box
from ..grid import Grid
from ..imagery import View
from ..imagery.masks import Mask, inside
from ..networks import tiling
from ..networks.runtime import Runtime
from ..runner import Arrays, Runner

__all__ = ["SegmentJob", "Tiles", "run_segmentation"]

_LARGEST_BLOCK = 2048


@dataclass(frozen=True)
class Tiles:
    """A user's choices for tiled inference. None leaves one to the model or the machine."""

    tile: int | None = None
    overlap: int | None = None
    block: int | None = None
    tta: bool = False

    def plan(self, grid: Grid, tile: int, workers: int, device: str = "cpu") -> tiling.Plan:
        """Return the plan for a grid. `tile` is the model's own size of tile."""
        tile = self.tile or tile
        plan = tiling.Plan(
            grid.width,
            grid.height,
            tile,
            tiling.default_overlap(tile) if self.overlap is None else self.overlap,
            tta=self.tta,
        )
        block = _LARGEST_BLOCK
        if device == "cpu":
            # Each core runs the network on a block of its own, so there must be enough of them.
            block = min(int(math.sqrt(grid.width * grid.height / (8 * workers))), block)
        return replace(plan, per_block=max((self.block or block) // plan.stride, 1))


@dataclass(frozen=True)
class SegmentJob:
    view: View
    plan: tiling.Plan
    runtime: Callable[[], Runtime]
    decide: tiling.Decide
    region: shapely.Geometry | None = None
    """In pixel coordinates. Imagery outside it is passed over."""


def segment_block(job: SegmentJob, block: Box) -> Arrays:
    reach = job.plan.reach(block)
    pixels = job.view.read(reach)
    valid = pixels.valid if job.region is None else pixels.valid & inside(job.region, reach)
    patch = tiling.predict_block(job.plan, block, pixels.rgb, valid, job.runtime(), job.decide)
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
