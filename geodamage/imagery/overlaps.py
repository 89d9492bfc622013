"""Files that cover the same ground: which they are, and whether they show the same picture."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from ..box import Box
from ..grid import Grid
from .found import Found
from .source import Source

__all__ = ["Overlap", "differ", "overlaps"]

_COMPARED_AT_M = 2.0
_WINDOW_PIXELS = 2048
_CHANGED_SHARE = 0.002


class Overlap(NamedTuple):
    first: Found
    second: Found
    share: float
    """How much of the first file's extent the second covers."""


def overlaps(files: Sequence[Found], others: Sequence[Found]) -> list[Overlap]:
    """Return each pair of one of `files` and another of `others` whose extents overlap."""
    if not files or not others:
        return []
    grid = files[0].raster.grid
    mine = np.array([grid.outline_of(file.raster.grid) for file in files])
    theirs = mine if others is files else np.array([grid.outline_of(o.raster.grid) for o in others])
    left, right = shapely.STRtree(theirs).query(mine)
    # Most neighbours only touch, which their bounds show more cheaply than their shapes do.
    a, b = shapely.bounds(mine)[left], shapely.bounds(theirs)[right]
    is_wide = (np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2]) > 0.5).all(axis=1)
    is_other = np.array([files[i] is not others[j] for i, j in zip(left, right, strict=True)], bool)
    left, right = left[is_wide & is_other], right[is_wide & is_other]
    shares = shapely.area(shapely.intersection(mine[left], theirs[right])) / shapely.area(
        mine[left]
    )
    return [
        Overlap(files[i], others[j], share)
        for i, j, share in zip(left, right, shares, strict=True)
        if share > 0
    ]


def _windows(first: Source, second: Source) -> Iterator[Grid]:
    """Yield coarse grids at the centre and the corners of the ground that two rasters share."""
    common = Box.around(*first.grid.outline_of(second.grid).bounds).clipped(first.grid.box)
    size = max(_COMPARED_AT_M, 3 * max(first.grid.gsd, second.grid.gsd))
    step = size / first.grid.gsd if first.grid.gsd > 0 else 4
    width, height = min(common.width, _WINDOW_PIXELS), min(common.height, _WINDOW_PIXELS)
    corners = {
        (int((common.width - width) * across), int((common.height - height) * down)): None
        for across, down in ((0.5, 0.5), (0.1, 0.1), (0.9, 0.9), (0.1, 0.9), (0.9, 0.1))
    }
    for col, row in corners:
        window = first.grid.window(Box(common.col + col, common.row + row, width, height))
        yield window.resized(math.ceil(width / step), math.ceil(height / step))


def _changed(first: np.ndarray, second: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Return where a picture is not what another would give with some exposure and tint."""
    known = np.column_stack([first[:, valid].T, np.ones(valid.sum())])
    wanted = second[:, valid].mean(axis=0)
    residual = np.zeros(valid.shape, np.float32)
    residual[valid] = wanted - known @ np.linalg.lstsq(known, wanted)[0]
    contrast = max(float(wanted.std()), 0.02 * float(np.abs(wanted).mean()))
    # A small shift leaves residuals of both signs along each edge, which the blur cancels.
    return np.abs(cv2.blur(residual, (3, 3))) > 0.6 * contrast


def differ(first: Source, second: Source) -> bool:
    """Tell whether two rasters show different things, and not one picture saved in two ways."""
    for grid in _windows(first, second):
        one, other = first.read_on(grid, smooth=True), second.read_on(grid, smooth=True)
        if one is None or other is None:
            continue
        valid = cv2.erode((one[1] & other[1]).view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
        # The extents of slanting strips overlap widely where their imagery only meets.
        if valid.sum() < max(16, 0.1 * min(one[1].sum(), other[1].sum())):
            continue
        # The picture with more bands can explain the one with fewer, but not the other way round.
        pictures = [first.colour(one[0]).astype(float), second.colour(other[0]).astype(float)]
        if first.band_count < second.band_count:
            pictures.reverse()
        if _changed(pictures[0], pictures[1], valid)[valid].mean() > _CHANGED_SHARE:
            return True
    return False
