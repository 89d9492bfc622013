"""Weights in 8 bits: rounding them and storing them. `weightless` runs them as integers.

A rounded layer is an ordinary float layer whose weights are whole multiples of one step for each
output. So every device runs the same weights, and such a layer can be told by its values.
"""

from __future__ import annotations

import numpy as np

__all__ = ["LEVELS", "STEPS", "as_integers", "packed", "rounded", "unpacked"]

LEVELS = 127
STEPS = ".steps"
"""The ending of the name under which a file keeps an integer tensor's steps."""
_SMALLEST_LAYER = 2**16


def _steps(weight: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(weight).max(axis=1, keepdims=True).clip(1e-12) / LEVELS)


def rounded(weight: np.ndarray) -> np.ndarray:
    """Return an (outputs, inputs) matrix with each row rounded to 255 levels."""
    steps = _steps(weight)
    return np.asarray(np.round(weight / steps) * steps)


def as_integers(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return a large rounded matrix as int8 and each row's step, or None for any other tensor."""
    if weight.ndim != 2 or weight.size < _SMALLEST_LAYER or weight.dtype != np.float32:
        return None
    steps = _steps(weight)
    levels = weight / steps
    if np.abs(levels - levels.round()).max() > 1e-3:
        return None
    return levels.round().astype(np.int8), steps


def packed(weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return weights as a file stores them, with each rounded matrix in a quarter of the space."""
    stored = dict(weights)
    for name, weight in weights.items():
        if integers := as_integers(weight):
            stored[name], stored[name + STEPS] = integers
    return stored


def unpacked(stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the weights that `packed` was given."""
    weights = dict(stored)
    for name in stored:
        if name + STEPS in stored:
            weights[name] = stored[name] * weights.pop(name + STEPS)
    return weights
