"""Local shifts between two images, or between outlines and the roofs that an image shows.

The ground is cut into cells, each is correlated against the other picture at every shift within
reach, and neighbouring cells pool their evidence. Where that is weak, nothing moves.
"""

from __future__ import annotations

import cv2
import numpy as np

from ..imagery import windows

__all__ = ["MAX_SHIFT_M", "between_images", "outlines_to_roofs"]

MAX_SHIFT_M = 12.0
_MIN_SHIFT_M = 1.5
_REDUCE = 2
_CELL = 64
_POOL_M = 90.0


def _reduced(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, None, fx=1 / _REDUCE, fy=1 / _REDUCE, interpolation=cv2.INTER_AREA)


def _high_pass(picture: np.ndarray, size: int) -> np.ndarray:
    return np.asarray(picture - cv2.blur(picture, (size, size)))


def _edges(rgb: np.ndarray, valid: np.ndarray) -> np.ndarray:
    grey = _reduced(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)).astype(np.float32)
    strength = np.sqrt(cv2.magnitude(cv2.Sobel(grey, -1, 1, 0), cv2.Sobel(grey, -1, 0, 1)))
    inside = cv2.erode(_reduced(valid.view(np.uint8)), np.ones((11, 11), np.uint8))
    return np.asarray(_high_pass(strength, 9) * inside)


def between_images(
    first: np.ndarray, second: np.ndarray, valid: np.ndarray, places: np.ndarray, gsd: float
) -> np.ndarray:
    """Return, at (n, 2) pixel positions, the step from a thing in `first` to itself in `second`."""
    return _shifts(_edges(first, valid), _edges(second, valid), places, gsd, floor=0.08, gain=1.15)


def outlines_to_roofs(buildings: np.ndarray, roofs: np.ndarray, gsd: float) -> np.ndarray:
    """Return the step from each building's outline to its roof in a map of roof probability."""
    painted = _reduced(windows.paint_all(buildings, roofs.shape, gsd)).astype(np.float32) / 255
    pictures = _high_pass(painted, 25), _high_pass(_reduced(roofs), 25)
    return _shifts(*pictures, windows.centres(buildings)[0], gsd, floor=0.3, gain=1.1, least=100)


def _shifts(
    first: np.ndarray,
    second: np.ndarray,
    places: np.ndarray,
    gsd: float,
    floor: float,
    gain: float,
    least: float = 0,
) -> np.ndarray:
    """A shift needs a correlation of `floor`, `gain` times that of staying, and `least` energy."""
    metres = gsd * _REDUCE
    reach = max(round(MAX_SHIFT_M / metres), 1)
    rows, cols = (-(-side // _CELL) for side in first.shape)
    slack = ((0, rows * _CELL - first.shape[0]), (0, cols * _CELL - first.shape[1]))
    first, second = np.pad(first, slack), np.pad(np.pad(second, slack), reach)
    cells = np.array(list(np.ndindex(rows, cols)))
    own, which = np.unique(
        (places[:, ::-1] // (_CELL * _REDUCE)).astype(int), axis=0, return_inverse=True
    )
    apart = np.linalg.norm(own[:, None] - cells, axis=2) * _CELL * metres
    weights = np.exp(-0.5 * (apart / _POOL_M) ** 2) * (apart < 2.5 * _POOL_M)
    surfaces, energy = np.zeros((len(cells), (2 * reach + 1) ** 2)), np.zeros((len(cells), 2))
    for index in np.flatnonzero(weights.any(axis=0)):
        top, left = cells[index] * _CELL
        patch = first[top : top + _CELL, left : left + _CELL]
        around = second[top : top + _CELL + 2 * reach, left : left + _CELL + 2 * reach]
        if patch.any():
            surfaces[index] = cv2.matchTemplate(around, patch, cv2.TM_CCORR).ravel()
            energy[index] = (
                np.square(patch).sum(),
                np.square(around[reach:-reach, reach:-reach]).sum(),
            )
    pooled = weights @ energy
    correlation = weights @ surfaces / np.sqrt(pooled.prod(axis=1, keepdims=True) + 1e-9)
    best, staying = correlation.max(axis=1), correlation[:, correlation.shape[1] // 2]
    steps = np.column_stack(np.divmod(correlation.argmax(axis=1), 2 * reach + 1))[:, ::-1] - reach
    sure = (
        (best > floor)
        & (best > gain * staying)
        & (pooled[:, 0] >= least)
        & (np.abs(steps).max(axis=1) < reach)
    )
    sure &= np.linalg.norm(steps, axis=1) * metres >= _MIN_SHIFT_M
    return np.where(sure[:, None], steps * float(_REDUCE), 0.0)[which.ravel()]
