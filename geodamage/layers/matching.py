"""Tells which shapes of two layers stand for the same building."""

from __future__ import annotations

import numpy as np
import shapely

__all__ = ["match_buildings", "match_outlines", "one_to_one", "overlap"]


def match_outlines(truth: np.ndarray, found: np.ndarray, iou: float = 0.5) -> np.ndarray:
    """Return (2, n) indices of true and found polygons, paired one to one, best overlaps first."""
    pairs = shapely.STRtree(found).query(truth, "intersects")
    shares = overlap(truth[pairs[0]], found[pairs[1]])
    return one_to_one(pairs[:, shares >= iou], -shares[shares >= iou])


def overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the IoU of each pair of polygons."""
    common = shapely.area(shapely.intersection(first, second))
    union = shapely.area(first) + shapely.area(second) - common
    return np.asarray(np.divide(common, union, out=np.zeros(len(union)), where=union > 0))


def one_to_one(pairs: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """Keep the cheapest of (2, n) pairs so that no index on either side is used twice."""
    kept: dict[int, int] = {}
    taken = set()
    for first, second in pairs[:, np.argsort(cost, kind="stable")].T.tolist():
        if first not in kept and second not in taken:
            kept[first] = second
            taken.add(second)
    return np.array(list(kept.items()), int).reshape(-1, 2).T


_POINT_REACH_M = 5.0


def match_buildings(truth: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Pair outlines by overlap, and a point with what it lies on or just beside."""
    pairs = shapely.STRtree(found).query(truth, "dwithin", _POINT_REACH_M)
    first, second = truth[pairs[0]], found[pairs[1]]
    points = (shapely.area(first) == 0) | (shapely.area(second) == 0)
    shares = overlap(first, second)
    cost = np.where(
        points,
        shapely.distance(first, second)
        + 1e-3 * shapely.distance(shapely.centroid(first), shapely.centroid(second)),
        -shares,
    )
    allowed = points | (shares >= 0.5)
    return one_to_one(pairs[:, allowed], cost[allowed])
