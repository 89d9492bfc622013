"""Random changes of view and colour."""

from __future__ import annotations

import cv2
import numpy as np

from ..imagery.windows import Window, square
from .occlusion import haze
from .recipes import Augment

__all__ = ["recolour", "window"]

_LUMA = np.array([0.299, 0.587, 0.114])


def window(
    augment: Augment, rng: np.random.Generator, centre: np.ndarray, side: float, pixels: int
) -> Window:
    """Return a randomly turned, zoomed and mirrored square window."""
    degrees = 90.0 * rng.integers(4) if augment.quarter_turns else 0.0
    # Some windows keep the grid's own pixels, which are sharper than any resampling.
    if rng.random() < 0.7:
        degrees += rng.uniform(-augment.rotate, augment.rotate)
        side *= (1 + augment.zoom) ** rng.uniform(-1, 1)
    mirror, upside_down = rng.random(2) < (0.5 if augment.flips else 0)
    if upside_down:
        degrees += 180
    return square(centre, side, pixels, degrees, mirror)


def recolour(augment: Augment, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """Return the image as another sensor, light or atmosphere might show it."""
    if rng.random() < augment.blur:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 1.2))
    elif rng.random() < augment.blur:
        amount = rng.uniform(0.3, 1.5)
        image = cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (0, 0), 1.0), -amount, 0)
    if augment.haze and rng.random() < augment.haze:
        image = haze(rng, image)
    strength = augment.colour
    if strength or augment.brightness:
        saturation, contrast, gamma = np.exp(rng.uniform(-1, 1, 3) * strength * (1.5, 1.2, 0.7))
        if strength:
            image = cv2.transform(image, saturation * np.eye(3) + (1 - saturation) * _LUMA)
        levels = (np.arange(256)[:, None] / 255) ** gamma
        middle = (np.mean(cv2.mean(image)[:3]) / 255) ** gamma
        gain = np.exp(rng.uniform(-1, 1) * augment.brightness + rng.normal(0, strength / 7, 3))
        levels = ((levels - middle) * contrast + middle) * gain
        image = cv2.LUT(image, (levels * 255).round().clip(0, 255).astype(np.uint8)[None])
    if rng.random() < augment.noise:
        grain = rng.standard_normal((*image.shape[:2], 1), np.float32) * rng.uniform(1, 6)
        image = (image + grain).clip(0, 255).astype(np.uint8)
    return image
