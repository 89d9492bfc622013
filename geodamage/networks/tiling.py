"""The tile plan, and the blending of overlapping predictions within and across blocks.

Tiles lie on one lattice whatever the block size, and scores are summed as integers, so neither
the block size nor the order of work can change a pixel. No tile is predicted twice: a block hands
the scores that spill over its right and bottom edges to its neighbours.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..box import Box
from ..errors import require_range

__all__ = [
    "NODATA",
    "Decide",
    "Patch",
    "Plan",
    "Predict",
    "default_overlap",
    "most_likely",
    "predict_block",
    "predict_image",
    "stitch",
]

NODATA = 255
_TOTAL = 60_000
_MULTIPLE = 32

Predict = Callable[[np.ndarray], np.ndarray]
"""From uint8 (n, h, w, 3) to probabilities (n, classes, h, w)."""
Decide = Callable[[np.ndarray, float], np.ndarray]
"""From (classes, h, w) scores and their sum to uint8 classes."""


def default_overlap(tile: int) -> int:
    """Return how many pixels neighbouring tiles share, unless the user chooses."""
    return tile // 8


def most_likely(scores: np.ndarray, total: float) -> np.ndarray:
    """Pick each pixel's highest-scoring class."""
    best, classes = scores[0], np.zeros(scores.shape[1:], np.uint8)
    for index in range(1, len(scores)):
        np.putmask(classes, scores[index] > best, index)
        best = np.maximum(best, scores[index])
    return classes


@dataclass(frozen=True)
class Plan:
    """How a raster of `width` x `height` is covered by tiles, `per_block` of them a block side."""

    width: int
    height: int
    tile: int
    overlap: int
    per_block: int = 4
    tta: bool = False
    any_size: bool = True
    """Whether the network takes tiles cut short at the raster's edge."""

    def __post_init__(self) -> None:
        require_range("--tile", self.tile, 16, 4096)
        require_range("--overlap", self.overlap, 0, self.tile // 2)

    @property
    def stride(self) -> int:
        return self.tile - self.overlap

    @property
    def block(self) -> int:
        return self.stride * self.per_block

    @property
    def box(self) -> Box:
        return Box(0, 0, self.width, self.height)

    def _starts(self, first: int, length: int) -> range:
        return range(first, min(first + self.block, max(length - self.overlap, 1)), self.stride)

    def _size(self, start: int, length: int) -> int:
        needed = max(-((start - length) // _MULTIPLE), 2) * _MULTIPLE
        return min(needed, self.tile) if self.any_size else self.tile

    def tiles(self, block: Box) -> list[Box]:
        return [
            Box(col, row, self._size(col, self.width), self._size(row, self.height))
            for row in self._starts(block.row, self.height)
            for col in self._starts(block.col, self.width)
        ]

    def reach(self, block: Box) -> Box:
        """Return all the ground that a block's tiles can see."""
        return Box(block.col, block.row, self.block + self.overlap, self.block + self.overlap)

    def weights(self, tile: Box) -> np.ndarray:
        """Return a tile's share of each pixel: it fades wherever another tile overlaps it."""
        down = (tile.height, tile.row > 0, tile.row + self.tile < self.height)
        across = (tile.width, tile.col > 0, tile.col + self.tile < self.width)
        return _weights(self.overlap, down, across)


@lru_cache(maxsize=32)
def _weights(overlap: int, *axes: tuple[int, bool, bool]) -> np.ndarray:
    ramp = (np.arange(overlap) + 0.5) / max(overlap, 1)
    sides = []
    for size, fade_in, fade_out in axes:
        side = np.ones(size)
        if fade_in:
            side[:overlap] *= ramp
        if fade_out:
            side[size - overlap :] *= ramp[::-1]
        sides.append(side)
    return (np.outer(*sides) * _TOTAL).astype(np.float32)


@dataclass
class Patch:
    """A block's classes, final but for its top and left margins, and the scores at its rims."""

    classes: np.ndarray
    top: np.ndarray
    left: np.ndarray
    bottom: np.ndarray
    right: np.ndarray


def _rims(plan: Plan, block: Box) -> tuple[Box, Box, Box, Box]:
    col, row, size, overlap = block.col, block.row, plan.block, plan.overlap
    return (
        Box(col, row, size, overlap),
        Box(col, row, overlap, size),
        Box(col, row + size, size + overlap, overlap),
        Box(col + size, row, overlap, size),
    )


def _flip_average(predict: Predict, batch: np.ndarray) -> np.ndarray:
    total = predict(batch).copy()
    for axes in ((1,), (2,), (1, 2)):
        flipped = predict(np.ascontiguousarray(np.flip(batch, axes)))
        total += np.flip(flipped, tuple(axis + 1 for axis in axes))
    return total / 4


def predict_block(
    plan: Plan,
    block: Box,
    rgb: np.ndarray,
    valid: np.ndarray,
    predict: Predict,
    decide: Decide,
    batch_size: int = 1,
) -> Patch | None:
    """Predict a block from the pixels of `plan.reach(block)`. Return None if it has no imagery."""
    reach = plan.reach(block)
    if not valid.any():
        return None
    by_shape = defaultdict(list)
    for tile in plan.tiles(block):
        if valid[tile.within(reach)].any():
            by_shape[tile.shape].append(tile)
    scores = None
    for tiles in by_shape.values():
        for start in range(0, len(tiles), batch_size):
            chosen = tiles[start : start + batch_size]
            batch = np.stack([rgb[tile.within(reach)] for tile in chosen])
            results = _flip_average(predict, batch) if plan.tta else predict(batch)
            if scores is None:
                scores = np.zeros((results.shape[1], *reach.shape), np.uint16)
            for tile, result in zip(chosen, results, strict=True):
                scores[:, *tile.within(reach)] += (result * plan.weights(tile)).astype(np.uint16)
    if scores is None:
        scores = np.zeros((1, *reach.shape), np.uint16)
    inside = block.clipped(plan.box)
    classes = decide(scores[:, *inside.within(reach)], _TOTAL)
    classes[~valid[inside.within(reach)]] = NODATA
    return Patch(classes, *(scores[:, *rim.within(reach)].copy() for rim in _rims(plan, block)))


def stitch(
    plan: Plan, patches: Iterable[tuple[Box, Patch | None]], decide: Decide
) -> Iterator[tuple[Box, np.ndarray]]:
    """Finish the margins of patches that come row by row, and yield each one's box and classes."""
    spills: dict[Box, list[tuple[Box, np.ndarray]]] = defaultdict(list)
    for block, patch in patches:
        received = spills.pop(block, [])
        for passed in [b for b in spills if b.row < block.row]:
            del spills[passed]
        if patch is None:
            continue
        top, left, bottom, right = _rims(plan, block)
        for rim, spill in ((bottom, patch.bottom), (right, patch.right)):
            for neighbour in rim.cells(plan.block):
                spills[neighbour].append((rim, spill))
        inside = block.clipped(plan.box)
        for rim, own in ((top, patch.top), (left, patch.left)):
            margin = rim.clipped(inside)
            parts = [(rim, own), *received]
            scores = np.zeros((max(len(part) for _, part in parts), *margin.shape), np.uint16)
            for box, part in parts:
                common = margin.clipped(box)
                if not common.empty:
                    scores[: len(part), *common.within(margin)] += part[:, *common.within(box)]
            classes = patch.classes[margin.within(inside)]
            np.copyto(classes, decide(scores, _TOTAL), where=classes != NODATA)
        yield inside, patch.classes


def predict_image(
    plan: Plan, rgb: np.ndarray, valid: np.ndarray, predict: Predict, decide: Decide
) -> np.ndarray:
    """Return the classes of an image that is held in memory."""

    def patch(block: Box) -> tuple[Box, Patch | None]:
        reach = plan.reach(block)
        pixels, mask = np.zeros((*reach.shape, 3), np.uint8), np.zeros(reach.shape, bool)
        reach.paste(pixels, plan.box, rgb)
        reach.paste(mask, plan.box, valid)
        return block, predict_block(plan, block, pixels, mask, predict, decide)

    result = np.full(plan.box.shape, NODATA, np.uint8)
    for box, classes in stitch(plan, map(patch, plan.box.cells(plan.block)), decide):
        plan.box.paste(result, box, classes)
    return result
