"""Groups of features that belong to one place, and splits that keep places apart."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import shapely

__all__ = ["clusters", "places", "split_apart"]

_SLACK = 0.04


def clusters(geometries: np.ndarray, distance: float = 0.0) -> np.ndarray:
    """Number geometries so that any two within `distance` of each other share a number."""
    # Importing SciPy's graphs would take longer than cutting a hundred chips.
    roots = np.arange(len(geometries))
    pairs = shapely.STRtree(geometries).query(geometries, "dwithin", distance)
    while (pairs := pairs[:, pairs[0] != pairs[1]]).size:
        np.minimum.at(roots, pairs.max(axis=0), pairs.min(axis=0))
        while (roots != roots[roots]).any():
            roots = roots[roots]
        pairs = roots[pairs]
    return np.unique(roots, return_inverse=True)[1]


def _groups(areas: np.ndarray) -> list[np.ndarray]:
    """Return the indices in each cluster, largest first, ordered along the cluster's long side."""
    numbers, middles = clusters(areas), shapely.get_coordinates(shapely.centroid(areas))
    groups = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
    along = (
        g[np.argsort(middles[g, np.ptp(middles[g], axis=0).argmax()], kind="stable")]
        for g in groups
    )
    return sorted(along, key=len, reverse=True)


def places(areas: np.ndarray) -> np.ndarray:
    """Number areas by cluster, with any cluster of over a tenth of them cut into strips."""
    numbers, most = np.zeros(len(areas), int), max(len(areas) // 10, 1)
    strips = (
        strip for group in _groups(areas) for strip in np.array_split(group, -(-len(group) // most))
    )
    for number, strip in enumerate(strips, 1):
        numbers[strip] = number
    return numbers


def split_apart(areas: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Give each area the index of a split, so that no two areas of different splits touch.

    Clusters stay whole where the shares allow. One that does not fit is cut across, and the
    areas that would bridge the cut get -1.
    """
    splits = np.full(len(areas), -1)
    room = np.array(shares, float) / sum(shares) * len(areas)
    for group in _groups(areas):
        while len(group):
            split = int(room.argmax())
            fits = len(group) <= room[split] + max(_SLACK * len(areas), 1)
            taken, group = np.split(group, [len(group) if fits else max(round(room[split]), 1)])
            splits[taken] = split
            room[split] -= len(taken)
    first, second = shapely.STRtree(areas).query(areas, "intersects")
    # The larger split gives way, as it can best spare the chips.
    for giving in np.argsort(shares, kind="stable")[::-1]:
        splits[
            first[(splits[first] == giving) & (splits[second] >= 0) & (splits[second] != giving)]
        ] = -1
    return splits
