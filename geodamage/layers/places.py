"""Groups of features that belong to one place."""

from __future__ import annotations

import math

import numpy as np
import shapely

__all__ = ["along_long_side", "clusters", "groups", "places"]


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


def groups(areas: np.ndarray) -> list[np.ndarray]:
    """Return the indices in each cluster of touching areas, largest cluster first."""
    numbers = clusters(areas)
    members = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
    return sorted(members, key=len, reverse=True)


def along_long_side(group: np.ndarray, middles: np.ndarray) -> np.ndarray:
    """Order some indices of (n, 2) positions along the axis on which they spread furthest."""
    axis = np.ptp(middles[group], axis=0).argmax()
    return np.asarray(group[np.argsort(middles[group, axis], kind="stable")])


def places(areas: np.ndarray) -> np.ndarray:
    """Number areas by cluster, with any cluster of over a tenth of them cut into strips."""
    middles = shapely.get_coordinates(shapely.centroid(areas))
    most = max(len(areas) // 10, 1)
    strips = (
        strip
        for group in groups(areas)
        for strip in np.array_split(along_long_side(group, middles), math.ceil(len(group) / most))
    )
    numbers = np.zeros(len(areas), int)
    for number, strip in enumerate(strips, 1):
        numbers[strip] = number
    return numbers
