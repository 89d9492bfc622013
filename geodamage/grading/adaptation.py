"""Learns from a few labels of one event, starting from what the model already believes.

The learner is a multinomial logistic regression with Gaussian priors. Its offset is the model's
own logits, so with no labels it gives the model's grades, and each label moves it a little. Its
inputs are a building's features and, if asked for, its neighbours' features, grades and labels.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.spatial import KDTree
from scipy.special import softmax

from .labels import Labels

__all__ = ["Correction", "Learner"]

_COMPONENTS, _NEAR_COMPONENTS = 128, 32
_ROWS_FOR_AXES = 4000
# How far, in logits, each kind of evidence is expected to move a building's grade.
_FEATURE_SPREAD = 1.5
_BIAS_SPREAD = 1.0
_TRUST_SPREAD = 0.5
_NEAR_GRADES = 1.0
_NEAR_FEATURES = 1.3
_NEIGHBOUR_SPREADS = {80.0: 1.0, 400.0: 1.0}
"""By the size of a neighbourhood in metres."""
_NEAREST, _FADING_M = 8, 100.0
_BALANCE = 0.75
"""The power of inverse frequency that weighs a label, so that a rare grade is not drowned."""
_SHORTLIST = 30
"""Buildings to ask about are picked from this many times as many doubtful ones."""
_LONGEST_LIST = 600
_INFORMATION = 0.25
"""What one label tells about a logit at most: the variance of a fair coin."""


def _logits(probabilities: np.ndarray) -> np.ndarray:
    logs = np.log(probabilities.astype(np.float64).clip(1e-12))
    return np.asarray(logs - logs.mean(axis=1, keepdims=True))


@dataclass(frozen=True)
class Correction:
    """What a model file can carry: a factor on the logits, and a linear map of the features."""

    trust: float
    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, probabilities: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return corrected probabilities. Rows of NaN stay NaN."""
        change = features.astype(np.float32) @ self.weight.T + self.bias
        return np.asarray(softmax(self.trust * _logits(probabilities) + change, axis=1))

    @classmethod
    def load(cls, path: Path) -> Correction:
        """Read the correction from an .npz file that holds its fields by name."""
        with np.load(path) as stored:
            return cls(float(stored["trust"]), stored["weight"], stored["bias"])


@dataclass(frozen=True)
class _Fit:
    trust: float
    dense: np.ndarray
    local: np.ndarray


def _neighbourhoods(positions: np.ndarray) -> sparse.csr_array:
    """Return each building's share in the corners of the lattice squares that hold it.

    A weight on each corner then gives a field that varies smoothly over the ground.
    """
    blocks = []
    rows = np.tile(np.arange(len(positions)), 4)
    for metres, spread in _NEIGHBOUR_SPREADS.items():
        square, within = np.divmod((positions - positions.min(axis=0)) / metres, 1)
        corners, shares = [], []
        for step in ((0, 0), (0, 1), (1, 0), (1, 1)):
            x, y = (square + step).astype(np.int64).T
            corners.append(x * (int(square[:, 1].max()) + 2) + y)
            shares.append(np.sqrt(np.where(step, within, 1 - within).prod(axis=1)))
        columns = np.unique(np.concatenate(corners), return_inverse=True)[1]
        blocks.append(sparse.csr_array((spread * np.concatenate(shares), (rows, columns))))
    return sparse.hstack(blocks, format="csr")


def _surroundings(positions: np.ndarray, values: np.ndarray, graded: np.ndarray) -> np.ndarray:
    """Return the mean of the values of each building's nearest neighbours, fading with distance."""
    rows = np.flatnonzero(graded)
    nearest = np.arange(2, _NEAREST + 2)  # The first is the building itself.
    distances, found = KDTree(positions[rows]).query(positions[rows], nearest)
    weights = np.exp(-distances / _FADING_M).astype(np.float32)
    weights /= weights.sum(axis=1, keepdims=True) + 0.5
    pairs = np.repeat(rows, _NEAREST), rows[found.clip(max=len(rows) - 1)].ravel()
    mixing = sparse.csr_array((weights.ravel(), pairs), shape=(len(values), len(values)))
    return np.asarray(mixing @ values)


class Learner:
    """One event's buildings, ready to be graded again from any labels.

    Args:
        features: (n, width) numbers that the model saw in each building.
        positions: (n, 2) positions in metres.
        probabilities: (n, classes) from the model, and NaN for a building that it did not see.
            For a column that no model predicts, give every class the same.
    """

    def __init__(
        self, features: np.ndarray, positions: np.ndarray, probabilities: np.ndarray
    ) -> None:
        self.positions = positions
        self.probabilities = probabilities
        self.graded = np.isfinite(probabilities).all(axis=1)
        self._logits = _logits(probabilities)

        rows = np.flatnonzero(self.graded)
        some = features[rows[:: len(rows) // _ROWS_FOR_AXES + 1]].astype(np.float64)
        self._centre = some.mean(axis=0)
        variances, axes = np.linalg.eigh(
            (some - self._centre).T @ (some - self._centre) / len(some)
        )
        length = np.sqrt(max(variances[-_COMPONENTS:].sum(), 1e-9))
        self._axes = axes[:, ::-1][:, :_COMPONENTS] * _FEATURE_SPREAD / length
        points = features.astype(np.float32) @ self._axes.astype(np.float32)
        points -= self._centre @ self._axes

        roots = np.sqrt(probabilities) - np.sqrt(probabilities[rows]).mean(axis=0)
        roots /= np.sqrt(np.square(roots[rows]).sum(axis=1).mean()) + 1e-3
        traits = [_NEAR_GRADES * roots, _NEAR_FEATURES * points[:, :_NEAR_COMPONENTS]]
        around = _surroundings(positions, np.hstack(traits, dtype=np.float32), self.graded)
        bias = np.full(len(points), _BIAS_SPREAD, np.float32)
        self._inputs = np.column_stack([bias, points, around])
        self._own_inputs = 1 + points.shape[1]
        self._local = _neighbourhoods(positions)

    def _fit(self, labels: Labels, neighbours: bool) -> _Fit:
        allowed, classes = labels.allowed, self._logits.shape[1]
        logits, inputs = self._logits[labels.rows], self._inputs[labels.rows].astype(np.float64)
        if not neighbours:
            inputs[:, self._own_inputs :] = 0
        local = self._local[labels.rows]
        corners = np.unique(local.indices) if neighbours else np.zeros(0, int)
        local = local[:, corners]
        local_transposed = local.T.tocsr()
        _, kind, counts = np.unique(allowed, axis=0, return_inverse=True, return_counts=True)
        weights = counts[kind.ravel(), None] ** -_BALANCE
        weights /= weights.mean()

        def unpack(flat: np.ndarray) -> _Fit:
            dense, near = np.split(flat[1:].reshape(-1, classes), [inputs.shape[1]])
            return _Fit(np.exp(_TRUST_SPREAD * flat[0]), dense, near)

        def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
            fit = unpack(flat)
            chances = softmax(fit.trust * logits + inputs @ fit.dense + local @ fit.local, axis=1)
            fitting = (chances + 1e-30) * allowed
            likelihood = fitting.sum(axis=1, keepdims=True)
            error = (chances - fitting / likelihood) * weights
            slopes = [
                [_TRUST_SPREAD * fit.trust * (error * logits).sum()],
                (inputs.T @ error).ravel(),
                (local_transposed @ error).ravel(),
            ]
            value = flat @ flat / 2 - (np.log(likelihood) * weights).sum()
            return value, np.concatenate(slopes) + flat

        start = np.zeros(1 + (inputs.shape[1] + len(corners)) * classes)
        best = unpack(minimize(cost, start, jac=True, method="L-BFGS-B", tol=1e-6).x)
        everywhere = np.zeros((self._local.shape[1], classes))
        everywhere[corners] = best.local
        return _Fit(float(best.trust), best.dense, everywhere)

    def grade(
        self, labels: Labels, rows: np.ndarray | slice = slice(None), neighbours: bool = True
    ) -> np.ndarray:
        """Return the probabilities of some buildings, or of all, after learning from labels."""
        if not len(labels):
            return self.probabilities[rows]
        fit = self._fit(labels, neighbours)
        change = self._inputs[rows] @ fit.dense.astype(np.float32) + self._local[rows] @ fit.local
        return np.asarray(softmax(fit.trust * self._logits[rows] + change, axis=1))

    def correction(self, labels: Labels) -> Correction:
        """Return what the labels teach about other ground, where no neighbour has a label."""
        fit = self._fit(labels, neighbours=False)
        weight = (self._axes @ fit.dense[1 : self._own_inputs]).T
        return Correction(fit.trust, weight, _BIAS_SPREAD * fit.dense[0] - weight @ self._centre)

    def most_telling(
        self, chances: np.ndarray, asked: np.ndarray, barred: np.ndarray, count: int
    ) -> np.ndarray:
        """Return the rows to ask about next: doubtful ones, unlike those `asked` and each other.

        Each is the one whose label would most reduce the uncertainty of the doubtful buildings.
        No row that is `asked` or `barred` is given.
        """
        free = self.graded.copy()
        free[asked] = free[barred] = False
        ranked = np.sort(np.nan_to_num(chances), axis=1)
        doubt = (1 - (ranked[:, -1] - ranked[:, -2])) ** 2 * _INFORMATION + 1e-6
        rows = np.flatnonzero(free)
        rows = rows[
            np.argsort(-doubt[rows], kind="stable")[: min(_SHORTLIST * count, _LONGEST_LIST)]
        ]
        known, points, weights = self._inputs[asked], self._inputs[rows], doubt[rows]
        spread = np.linalg.inv(np.eye(known.shape[1]) + _INFORMATION * known.T @ known)
        between = points @ spread @ points.T
        chosen: list[int] = []
        for _ in range(min(count, len(rows))):
            noise = 1 / weights + between.diagonal()
            worth = np.square(between) @ weights / noise
            worth[chosen] = -1
            best = int(worth.argmax())
            between -= np.outer(between[best], between[best]) / (
                1 / _INFORMATION + between[best, best]
            )
            chosen.append(best)
        return rows[chosen]
