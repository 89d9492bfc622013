"""The tile plan, and the blending of overlapping predictions within and across blocks.

Tiles lie on one lattice whatever the block size, and scores are summed as integers, so neither
the block size nor the order of work can change a pixel. No tile is predicted twice: a block hands
the scores that spill over its right and bottom edges to its neighbours.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from ..box import Box
from ..errors import require_range

__all__ = [
    "FLIPS",
    "NODATA",
    "BlockWork",
    "Decide",
    "Fading",
    "Patch",
    "Plan",
    "Predict",
    "Scores",
    "blank_classes",
    "default_overlap",
    "most_likely",
    "predict_block",
    "predict_image",
    "stitch",
]

NODATA = 255
FLIPS = ((1,), (2,), (1, 2))
"""The axes of (n, h, w, 3) tiles that test-time augmentation flips."""
_TOTAL = 60_000
_MULTIPLE = 32

Predict = Callable[[np.ndarray], np.ndarray]
"""From uint8 (n, h, w, 3) to probabilities (n, classes, h, w)."""
Scores = Any
"""Whole numbers of shape (classes, h, w), in a NumPy array or a torch tensor on any device."""
Decide = Callable[[Scores, float], Any]
"""From scores and their sum to uint8 classes, in the same kind of array.

It fills in `blank_classes(scores)`, and uses only operations that NumPy and torch share.
"""


def default_overlap(tile: int) -> int:
    """Return how many pixels neighbouring tiles share, unless the user chooses."""
    return tile // 8


def blank_classes(scores: Scores) -> Any:
    """Return class 0 for every pixel, as uint8, on the device that holds the scores."""
    if isinstance(scores, np.ndarray):
        return np.zeros(scores.shape[1:], np.uint8)
    return scores.new_zeros(scores.shape[1:]).byte()


def most_likely(scores: Scores, total: float) -> Any:
    """Pick each pixel's highest-scoring class."""
    classes = blank_classes(scores)
    best = scores[0]
    for index in range(1, len(scores)):
        classes[scores[index] > best] = index
        best = best.clip(min=scores[index])
    return classes


class Fading(NamedTuple):
    """A tile's size, and the sides on which another tile overlaps it."""

    height: int
    width: int
    overlap: int
    top: bool
    bottom: bool
    left: bool
    right: bool

    @lru_cache(maxsize=32)  # noqa: B019
    def weights(self) -> np.ndarray:
        """Return the tile's share of each pixel."""
        down = self._along(self.height, self.top, self.bottom)
        across = self._along(self.width, self.left, self.right)
        return (np.outer(down, across) * _TOTAL).astype(np.float32)

    def _along(self, size: int, fade_in: bool, fade_out: bool) -> np.ndarray:
        ramp = (np.arange(self.overlap) + 0.5) / max(self.overlap, 1)
        side = np.ones(size)
        if fade_in:
            side[: self.overlap] *= ramp
        if fade_out:
            side[size - self.overlap :] *= ramp[::-1]
        return side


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
        needed = max(math.ceil((length - start) / _MULTIPLE), 2) * _MULTIPLE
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

    def fading(self, tile: Box) -> Fading:
        return Fading(
            tile.height,
            tile.width,
            self.overlap,
            top=tile.row > 0,
            bottom=tile.row + self.tile < self.height,
            left=tile.col > 0,
            right=tile.col + self.tile < self.width,
        )

    def rims(self, block: Box) -> tuple[Box, Box, Box, Box]:
        """Return the strips that a block shares with others: top, left, bottom and right."""
        return (
            Box(block.col, block.row, self.block, self.overlap),
            Box(block.col, block.row, self.overlap, self.block),
            Box(block.col, block.row + self.block, self.block + self.overlap, self.overlap),
            Box(block.col + self.block, block.row, self.overlap, self.block),
        )


@dataclass
class Patch:
    """A block's classes, final but for its top and left margins, and the scores at its rims."""

    classes: np.ndarray
    top: np.ndarray
    left: np.ndarray
    bottom: np.ndarray
    right: np.ndarray


@dataclass(frozen=True)
class BlockWork:
    """A block's tiles that hold imagery. `rgb` covers `reach`, and so do the scores."""

    plan: Plan
    block: Box
    tiles: list[Box]
    rgb: np.ndarray
    decide: Decide

    @property
    def reach(self) -> Box:
        return self.plan.reach(self.block)

    @property
    def inside(self) -> tuple[slice, slice]:
        """The block's own pixels."""
        return self.block.clipped(self.plan.box).within(self.reach)

    def results(self, scores: Scores) -> list[Any]:
        """Return the block's classes, followed by the scores at its four rims."""
        classes = self.decide(scores[:, *self.inside], _TOTAL)
        rims = [scores[:, *rim.within(self.reach)] for rim in self.plan.rims(self.block)]
        return [classes, *rims]


@runtime_checkable
class _Blender(Protocol):
    """A runtime that flips, blends and decides on its own device."""

    def blend(self, work: BlockWork) -> list[np.ndarray]: ...


def _flip_average(predict: Predict, batch: np.ndarray) -> np.ndarray:
    total = predict(batch).copy()
    for axes in FLIPS:
        flipped = predict(np.ascontiguousarray(np.flip(batch, axes)))
        total += np.flip(flipped, tuple(axis + 1 for axis in axes))
    return total / 4


def _blend_in_numpy(work: BlockWork, predict: Predict) -> list[np.ndarray]:
    """Blend on a CPU without torch. One tile at a time is fastest there, as it stays in cache."""
    scores = None
    for tile in work.tiles:
        place = tile.within(work.reach)
        batch = np.ascontiguousarray(work.rgb[place])[None]
        (result,) = _flip_average(predict, batch) if work.plan.tta else predict(batch)
        if scores is None:
            scores = np.zeros((len(result), *work.reach.shape), np.uint16)
        scores[:, *place] += (result * work.plan.fading(tile).weights()).astype(np.uint16)
    return work.results(scores)


def predict_block(
    plan: Plan, block: Box, rgb: np.ndarray, valid: np.ndarray, predict: Predict, decide: Decide
) -> Patch | None:
    """Predict a block from the pixels of `plan.reach(block)`. Return None if it has no imagery."""
    if not valid.any():
        return None
    reach = plan.reach(block)
    tiles = [tile for tile in plan.tiles(block) if valid[tile.within(reach)].any()]
    work = BlockWork(plan, block, tiles, rgb, decide)
    if not tiles:
        # The raster ends inside the margin that the neighbours' tiles cover.
        classes, *rims = work.results(np.zeros((1, *reach.shape), np.uint16))
    elif isinstance(predict, _Blender):
        classes, *rims = predict.blend(work)
    else:
        classes, *rims = _blend_in_numpy(work, predict)
    classes[~valid[work.inside]] = NODATA
    return Patch(classes, *(rim.astype(np.uint16) for rim in rims))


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
        top, left, bottom, right = plan.rims(block)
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
        pixels = np.zeros((*reach.shape, 3), np.uint8)
        mask = np.zeros(reach.shape, bool)
        reach.paste(pixels, plan.box, rgb)
        reach.paste(mask, plan.box, valid)
        return block, predict_block(plan, block, pixels, mask, predict, decide)

    result = np.full(plan.box.shape, NODATA, np.uint8)
    for box, classes in stitch(plan, map(patch, plan.box.cells(plan.block)), decide):
        plan.box.paste(result, box, classes)
    return result
