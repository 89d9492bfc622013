"""One set of outlines from two dates, none lying over another."""

from __future__ import annotations

import numpy as np
import shapely

from .regularize import largest_polygon

__all__ = ["merge_dates", "remove_overlaps"]

_SAME_BUILDING_M = 3.0
_SAME_BUILDING_SHARE = 0.25
_FRAGMENT_M2 = 50.0
"""A later outline this small, beside an earlier building, is a piece of it or of its debris."""


def remove_overlaps(outlines: np.ndarray) -> np.ndarray:
    """Trim what squaring up pushed over a neighbour; the earlier outline keeps the ground."""
    outlines = outlines.copy()
    pairs = shapely.STRtree(outlines).query(outlines, "intersects")
    for later, earlier in sorted(pairs.T[pairs[0] > pairs[1]].tolist()):
        outlines[later] = largest_polygon(outlines[later].difference(outlines[earlier]))
    return outlines


def merge_dates(
    before: np.ndarray, cut_off: np.ndarray, after: np.ndarray, gsd: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the earlier outlines plus the later ones that they lack, and which are the latter.

    An earlier outline that is `cut_off` by a gap in its image is completed from the later one.
    """
    before = before.copy()
    near = shapely.buffer(before, _SAME_BUILDING_M / gsd, quad_segs=2)
    later, earlier = shapely.STRtree(near).query(after, "intersects")
    common = shapely.area(shapely.intersection(after[later], near[earlier]))
    new = np.bincount(later, common, len(after)) < _SAME_BUILDING_SHARE * shapely.area(after)
    small = shapely.area(after[later]) * gsd**2 < _FRAGMENT_M2
    new[later[small]] = False
    for a, b in zip(later[cut_off[earlier]], earlier[cut_off[earlier]], strict=True):
        if after[a].intersection(before[b]).area > 0.5 * min(before[b].area, after[a].area):
            before[b], new[a] = largest_polygon(before[b].union(after[a])), False
    is_new = np.repeat([False, True], [len(before), new.sum()])
    return np.concatenate([before, after[new]]), is_new
