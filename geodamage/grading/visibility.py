"""Buildings to classes: from chips through a classifier, or from a mask's pixels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import shapely

from ..box import Box
from ..imagery import Pixels, windows

__all__ = ["MIN_COVERAGE", "Sight", "chips", "has_pair", "reach", "sight"]

MIN_COVERAGE = 0.5
"""The share of a building that must be visible for it to be assessed."""
_PAIR_COVERAGE = 0.9
_BATCH = 256


def reach(buildings: np.ndarray, spec: windows.ChipSpec | None, gsd: float) -> Box:
    """Return the box that holds all that is read for some buildings."""
    centres, sizes = windows.centres(buildings)
    sides = sizes.max(axis=1).clip(2 * windows.POINT_RADIUS_M / gsd, windows.MAX_SIDE_M / gsd)
    if spec:
        sides = np.maximum(sides, spec.sides(sizes, gsd))
    half = sides[:, None] / 2 + 2
    return Box.around(*(centres - half).min(axis=0), *(centres + half).max(axis=0))


@dataclass
class Sight:
    """For each building, the share of it that has imagery, and the source that shows most of it."""

    coverage: np.ndarray
    origin: np.ndarray


def sight(buildings: np.ndarray, pixels: Pixels, gsd: float) -> Sight:
    """Measure how much of each building some pixels show."""
    first = pixels.origin.flat[0]
    result = Sight(
        np.full(len(buildings), float(first > 0)), np.full(len(buildings), first, np.int32)
    )
    if (pixels.origin == first).all():
        return result
    is_point = shapely.area(buildings) == 0
    for index, (place, weights) in enumerate(windows.covers(buildings, pixels.box, gsd)):
        origins = pixels.origin[place]
        shares = np.bincount(origins.ravel(), weights.ravel(), minlength=2)
        result.coverage[index] = shares[1:].sum() / shares.sum()
        result.origin[index] = shares[1:].argmax() + 1 if shares[1:].any() else 0
        if is_point[index] and not origins[len(origins) // 2, len(origins[0]) // 2]:
            result.coverage[index] = min(result.coverage[index], MIN_COVERAGE - 0.01)
    return result


def chips(
    buildings: np.ndarray,
    post: Pixels,
    pre: Pixels | None,
    drift: np.ndarray,
    spec: windows.ChipSpec,
    gsd: float,
) -> Iterator[np.ndarray]:
    """Yield a classifier's inputs in batches. `drift` leads from the later image to the earlier."""
    local = shapely.transform(buildings, lambda xy: xy - (post.box.col, post.box.row))
    for start in range(0, len(local), _BATCH):
        part = slice(start, start + _BATCH)
        yield windows.chips(
            post.rgb, None if pre is None else pre.rgb, local[part], spec, gsd, drift[part]
        )


def has_pair(buildings: np.ndarray, pre: Pixels, gsd: float) -> np.ndarray:
    """Tell which buildings the earlier image shows well enough to compare."""
    return sight(buildings, pre, gsd).coverage >= _PAIR_COVERAGE
