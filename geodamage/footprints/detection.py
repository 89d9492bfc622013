"""The merge stage: from masks of one or two dates to one outline a building."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import shapely

from .. import footprints
from ..box import Box
from ..imagery.masks import Mask
from ..networks import Card
from ..networks.tiling import NODATA
from ..progress import track
from ..workers import in_threads
from . import task as footprint_task
from .labels import EDGE

__all__ = ["SizeFilter", "find_buildings"]

_BLOCK = 1792


@dataclass(frozen=True)
class SizeFilter:
    smallest: float
    largest: float | None


def _outlines(mask: Mask, card: Card, size: SizeFilter, workers: int) -> np.ndarray:
    read: Callable[[Box], np.ndarray] = mask.read
    if not footprint_task.is_footprints(card):
        table = np.zeros(256, np.uint8)
        table[card.building_classes] = EDGE

        def read(box: Box) -> np.ndarray:
            return np.asarray(table[mask.read(box)])

    def trace(block: Box) -> list[shapely.Polygon]:
        return footprints.outlines(
            read,
            block.clipped(mask.grid.box),
            mask.grid.gsd,
            size.smallest,
            size.largest,
            footprint_task.marks_cores(card),
        )

    blocks = mask.cells(_BLOCK)
    found = [
        outline
        for part in track(in_threads(trace, blocks, workers), "outlines", len(blocks))
        for outline in part
    ]
    return _in_reading_order(np.array(found, object))[0]


def _in_reading_order(outlines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bounds = shapely.bounds(outlines).reshape(-1, 4)
    order = np.lexsort((bounds[:, 0], bounds[:, 1]))
    return outlines[order], order


def find_buildings(
    post: Mask, pre: Mask | None, card: Card, size: SizeFilter, workers: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return outlines in the pixels of the later mask, and which only the later image showed."""
    outlines = _outlines(post, card, size, workers)
    later_only = np.ones(len(outlines), bool)
    if pre is not None:
        before = _outlines(pre, card, size, workers)
        cut_off = np.array(
            [(pre.read(Box.around(*b.bounds).grown(2)) == NODATA).any() for b in before], bool
        )
        before = shapely.transform(
            before, lambda xy: xy + (pre.grid.offset_in(post.grid) or (0, 0))[:2]
        )
        outlines, later_only = footprints.merge_dates(before, cut_off, outlines, post.grid.gsd)
    outlines, order = _in_reading_order(footprints.remove_overlaps(outlines))
    kept = shapely.area(outlines) * post.grid.gsd**2 >= max(size.smallest, 1e-6)
    kept &= post.grid.reaches(outlines)
    return outlines[kept], later_only[order][kept]
