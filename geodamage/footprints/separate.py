"""From a class mask to one outline a building."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import cv2
import numpy as np
import shapely

from ..box import Box
from .labels import CORE, EDGE
from .regularize import regularize

__all__ = ["MIN_AREA_M2", "outlines"]

MIN_AREA_M2 = 10.0

_HALO = 96
_OPENING = np.ones((3, 3), np.uint8)
_MIN_CORE_M2, _MIN_RIDGE_M2 = 5.0, 1.5
"""The least marker that splits a blob, from a model's cores and from shape alone."""
_ANNEX_M2, _ANNEX_SHARE = 35.0, 0.15
"""A core under this area, and this share of its blob's largest, is part of a bigger roof."""
_DETACHED_CORES = 3
"""A blob with more cores is a dense block, where small roofs are homes and are never joined."""
_MIN_HOLE_M2 = 20.0
_NECK = 0.5
"""With no core to go by, a blob splits where it narrows to this share of its greatest width."""


def outlines(
    read: Callable[[Box], np.ndarray],
    block: Box,
    gsd: float,
    min_area: float,
    max_area: float | None = None,
    needs_core: bool = False,
) -> list[shapely.Polygon]:
    """Return, in pixel coordinates, the buildings of every blob that starts in a block.

    `read` gives the class mask for any box. A blob starts at the leftmost pixel of its top row,
    so exactly one block owns it, and that block reads on until it has seen all of it.
    With `needs_core`, a blob that is all edge is too faint to count.
    """
    least = max(min_area / gsd**2, 1)
    traced = [
        _trace(piece, box, _MIN_HOLE_M2 / gsd**2)
        for box, blob, classes in _blobs(read, block)
        if np.count_nonzero(blob) >= least and (not needs_core or CORE in classes[blob])
        for piece in _split(blob, blob & (classes == CORE), gsd)
    ]
    found = regularize(np.array(traced, object)) if traced else np.zeros(0, object)
    areas = shapely.area(found)
    return list(found[(areas >= least) & (areas * gsd**2 <= (max_area or np.inf))])


def _blobs(
    read: Callable[[Box], np.ndarray], block: Box
) -> Iterator[tuple[Box, np.ndarray, np.ndarray]]:
    done: set[tuple[int, int]] = set()
    window = block.grown(_HALO)
    while True:
        classes = read(window)
        mask = ((classes == CORE) | (classes == EDGE)).view(np.uint8)
        mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, _OPENING)
        _, labels, stats, _ = cv2.connectedComponentsWithStats(mask, connectivity=4)
        # The opening is only right some pixels in from the window's rim.
        trusted, needed = window.grown(-4), window.bounds
        for label, (left, top, width, height, _) in enumerate(stats[1:].tolist(), 1):
            box = Box(window.col + left, window.row + top, width, height)
            start = (box.col + int((labels[top, left : left + width] == label).argmax()), box.row)
            if start in done or Box(*start, 1, 1).clipped(block).empty:
                continue
            if box.clipped(trusted) == box:
                done.add(start)
                yield box, labels[box.within(window)] == label, classes[box.within(window)]
            else:
                more = box.grown(max(_HALO, width // 2, height // 2)).bounds
                needed = (*np.minimum(needed, more)[:2], *np.maximum(needed, more)[2:])
        if needed == window.bounds:
            return
        window = Box.around(*needed)


def _split(blob: np.ndarray, core: np.ndarray, gsd: float) -> Iterator[np.ndarray]:
    """Separate touching buildings by a watershed from markers."""

    has_core = bool(core.any())
    if not has_core:
        depth = cv2.distanceTransform(np.pad(blob, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]
        core = depth > _NECK * depth.max()
    _, markers = cv2.connectedComponents(core.view(np.uint8), connectivity=4)
    areas = np.bincount(markers.ravel())[1:] * gsd**2
    least = _MIN_CORE_M2 if has_core else _MIN_RIDGE_M2
    if has_core and np.count_nonzero(areas >= least) <= _DETACHED_CORES:
        least = max(least, min(_ANNEX_M2, _ANNEX_SHARE * areas.max()))
    kept = np.flatnonzero(areas >= least) + 1
    if len(kept) < 2:
        yield blob
        return
    from skimage.segmentation import watershed

    markers = np.where(np.isin(markers, kept), markers, 0)
    away = cv2.distanceTransform((markers == 0).view(np.uint8), cv2.DIST_L2, 5)
    basins = watershed(away, markers, mask=blob)
    for label in kept:
        yield basins == label


def _trace(mask: np.ndarray, box: Box, min_hole: float) -> shapely.Polygon:
    """Return the polygon along the outer edges of a mask's pixels."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    padded = np.zeros((height + 2, width + 2), bool)
    padded[1:-1, 1:-1] = mask[top : top + height, left : left + width]
    corners = padded[1:, 1:] | padded[:-1, 1:] | padded[1:, :-1] | padded[:-1, :-1]
    rings, _ = cv2.findContours(corners.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    shell, *holes = sorted(rings, key=cv2.contourArea, reverse=True)
    origin = np.array([box.col + left, box.row + top], float)
    kept = [
        shapely.linearrings(hole[:, 0] + origin)
        for hole in holes
        if cv2.contourArea(hole) >= min_hole
    ]
    return shapely.polygons(shell[:, 0] + origin, kept or None)
