"""Cloud, smoke, trees and open ground painted over chips, to teach a grader what hides a roof."""

from __future__ import annotations

import cv2
import numpy as np

__all__ = ["cloud", "haze", "is_canopy", "leafy_share", "razed", "under_canopy"]


def _billows(rng: np.random.Generator, size: int) -> np.ndarray:
    """Return smooth noise of about unit spread."""
    octaves = (
        cv2.resize(
            rng.standard_normal((n, n), np.float32), (size, size), interpolation=cv2.INTER_CUBIC
        )
        * (3 / n) ** 1.3
        for n in (3, 6, 12)
    )
    return np.asarray(sum(octaves))[..., None]


def _blend(image: np.ndarray, cover: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    opacity = opacity.clip(0, 1)
    return np.asarray((image * (1 - opacity) + cover * opacity).clip(0, 255)).astype(np.uint8)


def _vapour(rng: np.random.Generator, size: int) -> np.ndarray:
    tint = rng.normal(0, 5) * np.array([1, 0, -1]) + rng.normal(0, 2, 3)
    return np.asarray(rng.uniform(125, 265) + tint + _billows(rng, size) * rng.uniform(0, 14))


def _away(building: np.ndarray) -> np.ndarray:
    """Return each pixel's distance from the building, as a share of the chip's side."""
    return cv2.distanceTransform(255 - building, cv2.DIST_L2, 3)[..., None] / len(building)


def _over(rng: np.random.Generator, building: np.ndarray) -> np.ndarray:
    """Return an opacity of 1 on and around the building, which may fade further out."""
    return np.asarray(
        1.3
        - _away(building)
        * rng.choice([0, rng.uniform(0.7, 3)])
        * (1 + 0.4 * _billows(rng, len(building)))
    ).clip(0, 1)


def haze(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """Return the image through a veil that still shows the roofs."""
    size = len(image)
    return _blend(image, _vapour(rng, size), rng.uniform(0.1, 0.5) + 0.05 * _billows(rng, size))


def cloud(rng: np.random.Generator, image: np.ndarray, building: np.ndarray) -> np.ndarray:
    """Return the image with the building hidden by cloud or thick smoke."""
    return _blend(image, _vapour(rng, len(image)), _over(rng, building) * rng.uniform(0.9, 1.05))


def leafy_share(chip: np.ndarray) -> float:
    """Return the share of a chip that is dark and green."""
    red, green, blue = chip.transpose(2, 0, 1).astype(int)
    return float(np.mean((green > red + 3) & (green > blue) & (green < 115) & (green > 20)))


def is_canopy(chip: np.ndarray) -> bool:
    """Tell whether a chip is all dark, rough and green."""
    smooth = cv2.blur(chip, (5, 5))
    return bool(leafy_share(smooth) > 0.9 and smooth[..., 1].std() > 8)


def razed(
    rng: np.random.Generator, image: np.ndarray, building: np.ndarray, ground: np.ndarray
) -> np.ndarray:
    """Return the image with a chip of open ground where the building stood."""
    return _blend(image, ground, 1 - (_away(building) - rng.uniform(0.03, 0.09)) * 24)


def under_canopy(
    rng: np.random.Generator, image: np.ndarray, building: np.ndarray, trees: np.ndarray
) -> np.ndarray:
    """Return the image with the building hidden by a chip of trees."""
    return _blend(image, trees, _over(rng, building))
