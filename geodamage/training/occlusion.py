"""Cloud, smoke, shadow and trees painted over chips, to teach a grader what hides a roof."""

from __future__ import annotations

import cv2
import numpy as np

from .painting import away, billows, blend

__all__ = ["cloud", "deep_shadow", "haze", "is_canopy", "leafy_share", "under_canopy"]


def _vapour(rng: np.random.Generator, size: int) -> np.ndarray:
    tint = rng.normal(0, 5) * np.array([1, 0, -1]) + rng.normal(0, 4, 3)
    return np.asarray(rng.uniform(70, 265) + tint + billows(rng, size) * rng.uniform(0, 14))


def _over(rng: np.random.Generator, building: np.ndarray) -> np.ndarray:
    """Return an opacity of 1 on and around the building, which may fade further out."""
    return np.asarray(
        1.3
        - away(building)
        * rng.choice([0, rng.uniform(0.7, 3)])
        * (1 + 0.4 * billows(rng, len(building)))
    ).clip(0, 1)


def haze(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """Return the image through a veil that still shows the roofs."""
    size = len(image)
    return blend(image, _vapour(rng, size), rng.uniform(0.1, 0.5) + 0.05 * billows(rng, size))


def cloud(rng: np.random.Generator, image: np.ndarray, building: np.ndarray) -> np.ndarray:
    """Return the image with the building hidden by cloud or thick smoke."""
    return blend(image, _vapour(rng, len(image)), _over(rng, building) * rng.uniform(0.92, 1.05))


def leafy_share(chip: np.ndarray) -> float:
    """Return the share of a chip that is dark and green."""
    red, green, blue = chip.transpose(2, 0, 1).astype(int)
    return float(np.mean((green > red + 3) & (green > blue) & (green < 115) & (green > 20)))


def is_canopy(chip: np.ndarray) -> bool:
    """Tell whether a chip is all dark, rough and green."""
    smooth = cv2.blur(chip, (5, 5))
    return bool(leafy_share(smooth) > 0.9 and smooth[..., 1].std() > 8)


def deep_shadow(rng: np.random.Generator, image: np.ndarray, building: np.ndarray) -> np.ndarray:
    """Return the image with the building in a shadow so deep that little but noise is left."""
    skylight = rng.uniform(2, 28) * np.array([0.8, 1, rng.uniform(0.9, 1.4)])
    noise = rng.normal(0, rng.uniform(0, 1.5), (*image.shape[:2], 1))
    return blend(image, image * rng.uniform(0, 0.03) + skylight + noise, _over(rng, building))


def under_canopy(
    rng: np.random.Generator, image: np.ndarray, building: np.ndarray, trees: np.ndarray
) -> np.ndarray:
    """Return the image with the building hidden by a chip of trees."""
    return blend(image, trees, _over(rng, building))
