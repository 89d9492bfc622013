"""Tells which buildings of a new run are ones that the folder already knows."""

from __future__ import annotations

import numpy as np
import pandas as pd
import shapely

from ..layers import usable
from ..layers.matching import one_to_one, overlap

__all__ = ["common_shift", "moved", "row_keys", "same_places", "same_rows"]

_SAME_OUTLINE_IOU = 0.25
_SAME_POINT_M = 2.0
_CORRECTED_M = 50.0
_MAX_SHIFT_M = 12.0
SHIFT_SPREAD_M = 1.5
"""How far outlines of one building differ by chance."""
_SHIFT_VOTES = 4
_SHIFT_SHARE = 0.4
_SHIFT_SAMPLE = 1500


def row_keys(attributes: pd.DataFrame) -> np.ndarray:
    """Return a number for each row that is the same for the same values, and 0 with no columns."""
    if attributes.columns.empty:
        return np.zeros(len(attributes), np.uint64)
    return np.asarray(pd.util.hash_pandas_object(attributes, index=False, categorize=False))


def same_rows(old: pd.DataFrame, new: pd.DataFrame) -> np.ndarray:
    """Return (2, n) index labels of rows with equal values. Repeated rows pair up in order."""
    columns = list(old.columns)
    numbered = [
        frame.assign(turn=frame.groupby(columns).cumcount()).reset_index(names=label)
        for frame, label in ((old, "old"), (new, "new"))
    ]
    return np.asarray(pd.merge(*numbered, on=[*columns, "turn"])[["old", "new"]].to_numpy(int).T)


def moved(shapes: np.ndarray, step: np.ndarray) -> np.ndarray:
    return np.asarray(shapely.transform(shapes, lambda xy: xy + step))


def common_shift(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return the step, in metres, by which most new outlines lie off old ones, or else no step.

    Two flights are seldom registered alike, and a few metres would put a house on its neighbour.
    """
    old, new = (shapes[shapely.area(shapes) > 0] for shapes in (old, new))
    new = new[:: len(new) // _SHIFT_SAMPLE + 1]
    first, second = shapely.centroid(old), shapely.centroid(new)
    later, earlier = shapely.STRtree(first).query(second, "dwithin", _MAX_SHIFT_M)
    alike = np.abs(np.log(shapely.area(new[later]) / shapely.area(old[earlier]))) < np.log(1.5)
    if alike.sum() < _SHIFT_VOTES:
        return np.zeros(2)
    later, earlier = later[alike], earlier[alike]
    steps = shapely.get_coordinates(second[later]) - shapely.get_coordinates(first[earlier])
    points = shapely.points(steps)
    voter, choice = shapely.STRtree(points).query(points, "dwithin", SHIFT_SPREAD_M)
    # Houses in a row vote for a step of one house as well, so a longer step needs more votes.
    merit = np.bincount(choice) * (1 - 0.2 * np.hypot(*steps.T) / _MAX_SHIFT_M)
    agreeing = voter[choice == merit.argmax()]
    if len(agreeing) < max(_SHIFT_VOTES, _SHIFT_SHARE * len(set(later))):
        return np.zeros(2)
    return np.asarray(np.median(steps[agreeing], axis=0))


def same_places(
    old: np.ndarray, new: np.ndarray, old_keys: np.ndarray, new_keys: np.ndarray, may_shift: bool
) -> np.ndarray:
    """Return (2, n) positions of shapes, in metres, that are one building though not identical.

    A key is not 0 where a row's attributes, which no other row has, tell which building it is.
    """
    old, new = usable(old), usable(new)
    if may_shift:
        new = moved(new, -common_shift(old, new))
    later, earlier = shapely.STRtree(old).query(new, "dwithin", _SAME_POINT_M)
    first, second = old[earlier], new[later]
    has_point = (shapely.area(first) == 0) | (shapely.area(second) == 0)
    shares = overlap(first, second)
    off_centre = shapely.distance(shapely.centroid(first), shapely.centroid(second))
    cost = np.where(has_point, shapely.distance(first, second) + off_centre / 1000, -shares)
    close = has_point | (shares >= _SAME_OUTLINE_IOU)

    _, named_old, named_new = np.intersect1d(old_keys, new_keys, return_indices=True)
    is_far = shapely.distance(old[named_old], new[named_new]) > _CORRECTED_M
    named = (old_keys[named_old] != 0) & ~is_far
    pairs = np.hstack([[earlier[close], later[close]], [named_old[named], named_new[named]]])
    return one_to_one(pairs, np.append(cost[close], np.full(named.sum(), np.inf)))
