"""The brushes with which cloud and ruins are painted over training chips."""

from __future__ import annotations

import cv2
import numpy as np

__all__ = ["away", "billows", "blend"]


def billows(rng: np.random.Generator, size: int) -> np.ndarray:
    """Return (size, size, 1) of smooth noise, with a spread of about 1."""
    total = np.zeros((size, size), np.float32)
    for cells in (3, 6, 12):
        noise = rng.standard_normal((cells, cells), np.float32)
        total += cv2.resize(noise, (size, size), interpolation=cv2.INTER_CUBIC) * (3 / cells) ** 1.3
    return total[..., None]


def blend(image: np.ndarray, cover: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    opacity = opacity.clip(0, 1)
    return np.asarray((image * (1 - opacity) + cover * opacity).clip(0, 255)).astype(np.uint8)


def away(building: np.ndarray) -> np.ndarray:
    """Return each pixel's distance from the building, as a share of the chip's side."""
    return cv2.distanceTransform(255 - building, cv2.DIST_L2, 3)[..., None] / len(building)
