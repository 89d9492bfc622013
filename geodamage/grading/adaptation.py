"""Fits a linear correction to a grader's logits from a few labels of one event."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.metrics import f1_score

__all__ = ["Correction", "clearly_helps", "cross_validated", "fit", "scores"]

_COMPONENTS = 64
_SPREAD = 2.0
"""How far, in logits, the features are expected to move a building's grade. The bias has 1."""
_BALANCE = 0.5
"""The power of inverse frequency that weighs a label, so that a rare grade is not drowned."""
_FOLDS = 5
_RESAMPLES, _SURE = 200, 0.9


@dataclass(frozen=True)
class Correction:
    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, logits: np.ndarray, features: np.ndarray) -> np.ndarray:
        return np.asarray(softmax(logits + features @ self.weight.T + self.bias, axis=1))


def fit(logits: np.ndarray, features: np.ndarray, allowed: np.ndarray) -> Correction:
    """Return the most probable correction. `allowed` marks the grades that fit each label."""
    centre = features.mean(axis=0)
    axes = np.linalg.svd(features[:: len(features) // 1000 + 1] - centre, full_matrices=False)[2][
        :_COMPONENTS
    ]
    points = (features - centre) @ axes.T
    scale = max(float(np.sqrt(np.square(points).sum(axis=1).mean())), 1e-6) / _SPREAD
    inputs = np.column_stack([points / scale, np.ones(len(points))])
    _, kind, counts = np.unique(allowed, axis=0, return_inverse=True, return_counts=True)
    weights = counts[kind.ravel(), None] ** -_BALANCE
    weights /= weights.mean()

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(logits + inputs @ flat.reshape(inputs.shape[1], -1), axis=1)
        fitting = np.exp(logs) * allowed + 1e-12 * allowed
        chance = fitting.sum(axis=1, keepdims=True)
        gradient = inputs.T @ ((np.exp(logs) - fitting / chance) * weights)
        return flat @ flat / 2 - (np.log(chance) * weights).sum(), gradient.ravel() + flat

    best = minimize(
        cost, np.zeros(inputs.shape[1] * logits.shape[1]), jac=True, method="L-BFGS-B"
    ).x
    best = best.reshape(inputs.shape[1], -1)
    weight = best[:-1].T @ axes / scale
    return Correction(weight, best[-1] - weight @ centre)


def cross_validated(
    logits: np.ndarray, features: np.ndarray, allowed: np.ndarray, places: np.ndarray
) -> np.ndarray:
    """Return each label's probabilities from a correction that saw no label of its place."""
    folds, result = np.unique(places, return_inverse=True)[1] % _FOLDS, softmax(logits, axis=1)
    for held in (folds == fold for fold in np.unique(folds)):
        if not held.all():
            result[held] = fit(logits[~held], features[~held], allowed[~held])(
                logits[held], features[held]
            )
    return np.asarray(result)


def scores(chances: np.ndarray, allowed: np.ndarray) -> dict[str, float]:
    """Return macro-F1 and accuracy. A grade is right if it is any that its label allows."""
    called = chances.argmax(axis=1)
    truth = allowed.argmax(axis=1)
    called = np.where(
        allowed[np.arange(len(called)), called],
        truth,
        called.clip(0, 1 if allowed.sum(axis=1).max() > 1 else None),
    )
    macro_f1 = f1_score(truth, called, average="macro")
    return {"macro_f1": float(macro_f1), "accuracy": float(np.mean(truth == called))}


def clearly_helps(before: np.ndarray, after: np.ndarray, allowed: np.ndarray) -> bool:
    """Tell whether macro-F1 rises in nearly every resample of the labels, and so not by luck."""
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(allowed), size=len(allowed)) for _ in range(_RESAMPLES))
    wins = [
        scores(after[d], allowed[d])["macro_f1"] > scores(before[d], allowed[d])["macro_f1"]
        for d in draws
    ]
    return bool(np.mean(wins) >= _SURE)
