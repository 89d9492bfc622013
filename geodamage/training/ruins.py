"""Destruction painted over intact buildings, so that a grader sees it in every kind of imagery.

Real destroyed buildings come from a few events and one kind of satellite. Without these, a
grader learns that a sharp or brightly coloured picture means an intact roof.
"""

from __future__ import annotations

import cv2
import numpy as np

from ..imagery import windows
from .painting import away, billows, blend

__all__ = ["razed", "rubble"]

_LATTICE = 96
_DUST = np.array([1.1, 1.0, 0.85])


def razed(
    rng: np.random.Generator, image: np.ndarray, building: np.ndarray, ground: np.ndarray
) -> np.ndarray:
    """Return the image with a chip of open ground where the building stood."""
    return blend(image, ground, 1 - (away(building) - rng.uniform(0.03, 0.09)) * 24)


def _shards(
    rng: np.random.Generator, image: np.ndarray, across: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Break an image into crooked pieces, about `across` to a side, and scatter them.

    Returns the new image, each piece's random brightness, and its random number from 0 to 1.
    """
    size, shape = len(image), (_LATTICE, _LATTICE)
    pieces = np.dstack(
        [
            rng.normal(0, 0.15 * size, (*shape, 2)),
            np.exp(rng.normal(0, rng.uniform(0.06, 0.3), shape)),
            rng.random(shape),
        ]
    ).astype(np.float32)
    window = windows.square(np.full(2, _LATTICE / 2), across, size, rng.uniform(0, 180))
    window[1, :2] *= rng.uniform(1, 2)
    pieces = windows.cut(pieces, window, size, nearest=True)
    here = np.dstack(np.meshgrid(np.arange(size), np.arange(size)))

    def moved(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        x, y = (here + steps).astype(np.float32).transpose(2, 0, 1)
        return cv2.remap(values, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT)

    pieces = moved(pieces, np.dstack([billows(rng, size), billows(rng, size)]) * size / 20)
    return moved(image, pieces[..., :2]), pieces[..., 2:3], pieces[..., 3:]


def rubble(rng: np.random.Generator, image: np.ndarray, building: np.ndarray) -> np.ndarray:
    """Return the image with the building broken into large and small dusty pieces."""
    roof = np.median(image[building >= building.max()], axis=0)
    earth = _DUST ** rng.uniform(0, 2.5) * image.mean() * rng.uniform(0.7, 1.6)
    dust = roof + (earth - roof) * rng.uniform(0.3, 1)
    dustiness = rng.uniform(0.3, 0.9)
    heap = image.astype(float)
    for across, share in ((rng.uniform(6, 16), 1), (rng.uniform(16, 40), rng.uniform(0.1, 0.7))):
        pieces, brightness, lot = _shards(rng, image, across)
        heap = np.where(lot < share, (pieces + (dust - pieces) * dustiness) * brightness, heap)
    # The heap is about as sharp as the picture around it.
    detail = cv2.Laplacian(image[..., 1], cv2.CV_32F).std()
    heap = cv2.GaussianBlur(heap, (0, 0), float(np.clip(7 / (detail + 1), 0.7, 1.5)))
    edge = away(building) - rng.uniform(0, 0.1) + 0.02 * billows(rng, len(image))
    return blend(image, heap, 1 - 20 * edge)
