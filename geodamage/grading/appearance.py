"""How imagery looks, in a few numbers, to tell when it is unlike all that a model has seen."""

from __future__ import annotations

import numpy as np

__all__ = ["MIN_BUILDINGS", "TRAITS", "familiar_ranges", "measure", "oddities", "usual_novelty"]

# Each trait, with the words for too little and too much of it.
TRAITS = {
    "brightness": ("darker", "brighter"),
    "contrast": ("flatter", "harsher"),
    "sharpness": ("blurrier", "noisier"),
    "saturation": ("greyer", "more saturated"),
    "red": ("greener", "redder"),
    "blue": ("yellower", "bluer"),
}
_SLACK = 0.35
MIN_BUILDINGS = 5


def measure(chips: np.ndarray) -> np.ndarray:
    """Return (n, traits) for (n, h, w, channels) chips whose first three channels are RGB."""
    red, green, blue = (chips[:, ::2, ::2, band].astype(np.float32) + 1 for band in range(3))
    grey = (red + green + blue) / 3
    brightness, contrast = grey.mean(axis=(1, 2)), grey.std(axis=(1, 2)) + 1
    detail = np.abs(np.diff(grey, axis=1)).mean(axis=(1, 2)) + 0.1
    colour = (np.abs(red - green) + np.abs(blue - green)).mean(axis=(1, 2)) + 1
    casts = [band.mean(axis=(1, 2)) / green.mean(axis=(1, 2)) for band in (red, blue)]
    return np.log(np.column_stack([brightness, contrast, detail / contrast, colour, *casts]))


def familiar_ranges(traits: np.ndarray, scenes: np.ndarray) -> dict[str, list[float]]:
    """Return the span of each trait over the scenes' medians, with some slack."""
    medians = np.array([np.median(traits[scenes == scene], axis=0) for scene in np.unique(scenes)])
    low, high = np.percentile(medians, [1, 99], axis=0)
    slack = np.maximum(_SLACK * (high - low), 0.15)
    return dict(
        zip(TRAITS, np.column_stack([low - slack, high + slack]).round(3).tolist(), strict=True)
    )


def usual_novelty(novelty: np.ndarray, scenes: np.ndarray) -> float:
    """Return the novelty that the typical building of nearly every scene stays under."""
    medians = [np.median(novelty[scenes == scene]) for scene in np.unique(scenes)]
    return round(float(np.percentile(medians, 95)), 3)


def oddities(traits: np.ndarray, ranges: dict[str, list[float]]) -> list[str]:
    """Return words for how the typical chip lies outside the familiar ranges."""
    if len(traits) < MIN_BUILDINGS or not ranges:
        return []
    typical = dict(zip(TRAITS, np.median(traits, axis=0), strict=True))
    words = []
    for name, (low, high) in ranges.items():
        too_little, too_much = TRAITS[name]
        if typical[name] < low:
            words.append(too_little)
        elif typical[name] > high:
            words.append(too_much)
    return words
