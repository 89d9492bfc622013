"""Pixel values: how they become 8-bit, and which are mere fill."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

__all__ = ["Stretch", "blank", "collar", "is_transparency"]

_JPEG_NOISE = 3
_COLLAR_CONTACT_M = 80
_HOLE_M2 = 2500


@dataclass(frozen=True)
class Stretch:
    """A linear map, band by band, from stored values to 0-255."""

    offset: tuple[float, ...]
    gain: tuple[float, ...]

    @classmethod
    def fit(cls, samples: np.ndarray) -> Stretch:
        """Fit to (3, n) valid pixel values drawn from the whole scene."""
        levels = np.unique(samples).astype(np.float64)
        if len(levels) < 2:
            return cls((0.0,) * 3, (1.0,) * 3)
        step = float(np.median(np.diff(levels)))
        if len(levels) <= 256 and levels[0] >= 0 and 64 < levels[-1] / step < 256.5:
            # An 8-bit picture in a wider type gets its own values back.
            return cls((0.0,) * 3, (1 / step,) * 3)
        low, high = np.percentile(samples, [0.5, 99.8], axis=1)
        gain = 205 / np.maximum(high - low, step)
        return cls(tuple(low - 20 / gain), tuple(gain))

    def __call__(self, bands: np.ndarray) -> np.ndarray:
        offset = np.array(self.offset, np.float32)[:, None, None]
        gain = np.array(self.gain, np.float32)[:, None, None]
        with np.errstate(over="ignore"):
            return np.nan_to_num(((bands - offset) * gain + 0.5).clip(0, 255)).astype(np.uint8)


def is_transparency(band: np.ndarray) -> bool:
    """Tell a true alpha band, nearly all clear or opaque, from near-infrared flagged as one."""
    shown = band[band > 0]
    return shown.size == 0 or bool((shown == shown.max()).mean() > 0.5)


def blank(bands: np.ndarray, noise: int = _JPEG_NOISE) -> tuple[np.ndarray, np.ndarray]:
    """Return where (3, h, w) values are pure black, and where pure white."""
    noise = noise if bands.dtype == np.uint8 else 0
    darkest, brightest = bands.min(axis=0), bands.max(axis=0)
    top = np.iinfo(bands.dtype).max if bands.dtype.kind in "iu" else np.inf
    return (brightest <= noise) & (darkest >= 0), darkest >= top - noise


def collar(bands: np.ndarray, gsd: float) -> np.ndarray:
    """Return the untagged fill in a reduced picture of a whole file.

    Fill is flat black or white that runs along the file's edge for 80 m or a quarter of its side,
    or a black hole of over 2,500 m2. Shadows and white roofs are smaller, or have texture.
    """
    height, width = bands.shape[1:]
    gsd = gsd if gsd > 0 else 0.5
    fill = np.zeros((height, width), bool)
    for flat, exact, holes in zip(blank(bands), blank(bands, 0), (True, False), strict=True):
        count, labels = cv2.connectedComponents(flat.view(np.uint8), connectivity=4)
        area = np.bincount(labels.ravel(), minlength=count)
        rim = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
        contact = np.bincount(rim, minlength=count)
        found = contact >= min(_COLLAR_CONTACT_M / gsd, min(height, width) / 4)
        if holes:
            found |= area * gsd**2 >= _HOLE_M2
        found &= np.bincount(labels[exact], minlength=count) >= 0.7 * area
        found[0] = False
        fill |= found.take(np.asarray(labels, int))
    return cv2.dilate(fill.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
