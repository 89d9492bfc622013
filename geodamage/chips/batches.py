"""The stage of `crop`: features or grid cells to the bytes of their chip files."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import shapely
from affine import Affine
from rasterio.features import rasterize

from ..box import Box
from ..grid import Grid
from ..imagery import Source, View
from ..imagery.masks import inside
from ..networks.tiling import NODATA
from ..runner import Arrays, Runner
from . import cutting, encoding
from .cutting import Chip, Size

__all__ = ["ChipJob", "Cut", "Place", "Shapes", "cut_all"]

Place: TypeAlias = shapely.Geometry | Box
"""A feature to cut around, or a tile, in the pixel coordinates of the scene's grid."""

_BATCH_PIXELS = 2**22
_BATCH_CHIPS = 64


@dataclass(frozen=True)
class Shapes:
    """Polygons in the pixel coordinates of the scene's grid, with their values in a label mask."""

    tree: shapely.STRtree
    values: np.ndarray

    def on(self, scene: Grid, chip: Grid) -> list[tuple[shapely.Geometry, int]]:
        """Return those that meet a chip, in its pixel coordinates, the largest first."""
        found = np.sort(self.tree.query(scene.outline_of(chip), "intersects"))
        found = found[np.argsort(-shapely.area(self.tree.geometries[found]), kind="stable")]
        shapes = shapely.transform(
            self.tree.geometries[found], lambda xy: chip.from_grid(scene, xy)
        )
        return list(zip(shapes, self.values[found].tolist(), strict=True))


@dataclass(frozen=True)
class ChipJob:
    post: View
    pre: View | None
    size: Size
    resize: int | None
    blank: bool
    suffix: str
    masks: Shapes | None


@dataclass(frozen=True)
class Cut:
    """A chip that was written, with its files under their kind: `chips`, `pre` or `masks`."""

    source: Source
    grid: Grid
    coverage: float
    files: dict[str, list[Path]]


def _finished(job: ChipJob, chip: Chip, place: Place) -> Chip:
    if job.blank and not isinstance(place, Box) and place.area > 0:
        outline = shapely.transform(place, lambda xy: chip.grid.from_grid(job.post.grid, xy))
        chip = chip.hiding(~inside(outline, chip.grid.box))
    return chip.resized(job.resize) if job.resize else chip


def cut_batch(job: ChipJob, places: list[Place]) -> Arrays:
    """Return, under keys that start with each chip's position in the batch, its facts and files."""
    result = {}
    for number, place in enumerate(places):
        if isinstance(place, Box):
            cut = cutting.on_grid(job.post, job.post.grid.window(place))
        else:
            cut = cutting.around(job.post, place, job.size)
        if cut is None:
            continue
        chip = _finished(job, cut, place)
        files = {"chips": encoding.encode(chip, job.post.scene, job.suffix)}
        if job.pre and (earlier := cutting.on_grid(job.pre, cut.grid)):
            files["pre"] = encoding.encode(
                _finished(job, earlier, place), job.pre.scene, job.suffix
            )
        if job.masks:
            mask = np.zeros(chip.valid.shape, np.uint8)
            if shapes := job.masks.on(job.post.grid, chip.grid):
                rasterize(shapes, out=mask)
            files["masks"] = encoding.encode_mask(
                chip.grid, np.where(chip.valid, mask, np.uint8(NODATA)), job.suffix
            )
        coverage = np.count_nonzero(cut.valid) / cut.valid.size
        facts = (job.post.index_of(chip.source), coverage, chip.grid.width, chip.grid.height)
        result[f"{number}"] = np.array([*facts, *chip.grid.transform[:6]])
        for kind, parts in files.items():
            result |= {
                f"{number} {kind} {suffix}": np.frombuffer(data, np.uint8)
                for suffix, data in parts.items()
            }
    return result


def cut_all(runner: Runner, job: ChipJob, places: dict[int, Place], folder: Path) -> dict[int, Cut]:
    """Write each place's files into a folder under temporary names, and return the cuts by row."""
    width, _ = job.size.pixels(job.post.grid)
    for_each_worker = len(places) // (4 * runner.workers)
    count = max(min(_BATCH_PIXELS // width**2, _BATCH_CHIPS, for_each_worker), 1)
    rows = list(places)
    batches = [rows[start : start + count] for start in range(0, len(rows), count)]
    results = runner.map("chips", cut_batch, job, [[places[row] for row in b] for b in batches])
    cuts: dict[int, Cut] = {}
    for batch, result in zip(batches, results, strict=True):
        # Sorted, the key of a chip's facts comes before those of its files.
        for key, data in sorted(result.items()):
            position, *file = key.split()
            row = batch[int(position)]
            if file:
                kind, suffix = file
                path = folder / f"{row}-{kind}{suffix}"
                path.write_bytes(data.data)
                cuts[row].files.setdefault(kind, []).append(path)
            else:
                cuts[row] = _cut_from(job, places[row], data)
    return dict(sorted(cuts.items()))


def _cut_from(job: ChipJob, place: Place, facts: np.ndarray) -> Cut:
    """Return a cut, as yet with no files, from the facts that `cut_batch` gives before them."""
    index, coverage, width, height, *transform = facts.tolist()
    source = job.post.scene.sources[int(index)]
    base = job.post.grid if isinstance(place, Box) else source.grid
    grid = replace(base, transform=Affine(*transform), width=int(width), height=int(height))
    return Cut(source, grid, coverage, {})
