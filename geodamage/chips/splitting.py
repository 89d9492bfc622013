"""Training, validation and test splits that share no ground and each hold every class."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from ..layers.places import along_long_side, groups

__all__ = ["BETWEEN", "split_apart"]

BETWEEN = -1
"""The split of an area that is left out because it would join two splits."""

# Blocks hold at least a hundredth of the areas, so the largest 100 pieces include them all.
_SMALLEST_BLOCK_LIMIT = 0.02
_MOVABLE_PIECES = 100
_TRIALS_A_PIECE = 200
_FIRST_HEAT, _LAST_HEAT = 0.02, 0.0005
_COST_OF_LOSS = 0.25
_GOOD_ENOUGH = 1e-3
_RARE_CLASS = 10


def split_apart(
    areas: np.ndarray, shares: Sequence[float], classes: np.ndarray | None = None
) -> np.ndarray:
    """Give each area the index of a split, so that no two areas of different splits touch.

    Each class is shared out as nearly as possible by `shares`. Touching areas stay together where
    that allows. Otherwise their cluster is cut, and the areas on the cut get `BETWEEN`.
    """
    # Splits are numbered here from the largest to the smallest, and empty ones are left out.
    ranked = np.argsort(np.negative(shares), kind="stable")[: np.count_nonzero(shares)]
    fractions = np.array(shares, float)[ranked] / sum(shares)
    classes = np.zeros(len(areas)) if classes is None else classes
    numbers = np.unique(classes, return_inverse=True)[1]
    limit = math.ceil(len(areas) * max(fractions[-1] / 2, _SMALLEST_BLOCK_LIMIT))
    pieces = sorted(_pieces(areas, limit), key=len, reverse=True)
    splits = _dealt(pieces, numbers, fractions)
    pairs = shapely.STRtree(areas).query(areas, "intersects")
    movable = pieces[:_MOVABLE_PIECES]
    search = _Search.of(movable, splits, numbers, pairs, fractions)
    for piece, split in zip(movable, search.best(), strict=False):
        splits[piece] = split
    result = ranked[splits]
    # The larger split gives way, as it can best spare the chips.
    result[pairs[0, splits[pairs[0]] < splits[pairs[1]]]] = BETWEEN
    return np.asarray(result)


def _pieces(areas: np.ndarray, limit: int) -> Iterator[np.ndarray]:
    """Yield the clusters, halving the large ones into blocks of at most `limit` areas."""
    middles = shapely.get_coordinates(shapely.centroid(areas))
    waiting = groups(areas)
    while waiting:
        group = waiting.pop()
        if len(group) <= limit:
            yield group
        else:
            waiting += np.array_split(along_long_side(group, middles), 2)


def _dealt(pieces: list[np.ndarray], classes: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Deal each piece to the split that lacks its classes most, and return each area's split."""
    totals = np.bincount(classes)
    weights = 1 / np.outer(fractions, totals**2)
    held = np.zeros_like(weights)
    splits = np.zeros(len(classes), int)
    for piece in pieces:
        counts = np.bincount(classes[piece], minlength=len(totals))
        split = ((2 * held + counts) * counts * weights).sum(axis=1).argmin()
        held[split] += counts
        splits[piece] = split
    return splits


@dataclass(frozen=True)
class _Search:
    """Moves pieces between splits, to balance the classes while losing few areas on the cuts.

    Areas that agree in piece, class and neighbours are one kind, so that a trial takes the same
    short time however many areas there are. All that may not move are one piece for each split.
    """

    start: np.ndarray
    """The split of each piece."""
    piece: np.ndarray
    label: np.ndarray
    touches: np.ndarray
    """Whether each kind of area touches each piece."""
    count: np.ndarray
    fractions: np.ndarray

    @classmethod
    def of(
        cls,
        movable: list[np.ndarray],
        splits: np.ndarray,
        classes: np.ndarray,
        pairs: np.ndarray,
        fractions: np.ndarray,
    ) -> _Search:
        start = np.array([*(splits[piece[0]] for piece in movable), *range(len(fractions))])
        owner = len(movable) + splits
        for number, piece in enumerate(movable):
            owner[piece] = number
        touches = np.zeros((len(splits), len(start)), bool)
        touches[pairs[0], owner[pairs[1]]] = True
        # There are at most 103 pieces and 255 classes, so each fits a byte.
        rows = np.column_stack([owner, classes, np.packbits(touches, axis=1)]).astype(np.uint8)
        _, kinds, count = np.unique(rows, axis=0, return_index=True, return_counts=True)
        return cls(start, owner[kinds], classes[kinds], touches[kinds], count, fractions)

    def cost(self, splits: np.ndarray) -> float:
        """Return how far each class is from its shares (a chi-square), plus its share lost."""
        own = splits[self.piece]
        kept = (self.touches * splits).max(axis=1) <= own
        totals = np.bincount(self.label, self.count)
        held = np.zeros((len(totals), len(self.fractions)))
        np.add.at(held, (self.label, own), self.count * kept)
        left = held.sum(axis=1)
        shares = held / np.maximum(left, 1)[:, None]
        unevenness = ((shares - self.fractions) ** 2 / self.fractions).sum(axis=1)
        costs = unevenness + _COST_OF_LOSS * (1 - left / totals)
        return float(np.average(costs, weights=np.minimum(totals, _RARE_CLASS)))

    def best(self) -> np.ndarray:
        """Return the best split for each piece that seeded simulated annealing finds."""
        random = np.random.default_rng(0)
        movable = len(self.start) - len(self.fractions)
        best = current = self.start.astype(np.uint8)
        lowest = cost = self.cost(current)
        for heat in np.geomspace(_FIRST_HEAT, _LAST_HEAT, _TRIALS_A_PIECE * min(movable, 40)):
            if lowest < _GOOD_ENOUGH:
                break
            # Swapping with a piece that cannot move is a plain move to that piece's split.
            first, second = random.integers(movable), random.integers(len(current))
            if random.random() < 0.3:
                second = random.integers(movable, len(current))
            if current[first] == current[second]:
                continue
            trial = current.copy()
            trial[first] = current[second]
            if second < movable:
                trial[second] = current[first]
            trial_cost = self.cost(trial)
            if trial_cost < cost + heat * random.exponential():
                current, cost = trial, trial_cost
            if cost < lowest:
                best, lowest = current, cost
        return best
