"""Pixels from one grid to another, through a coarse lattice of exactly transformed points.

GDAL's `WarpedVRT` does the same job, and takes 3.2 to 3.8 times the CPU time. That was measured
with GDAL 3.10 and bilinear sampling, reading a 2,048-pixel RGB file in cells of 512 pixels: onto
finer pixels, onto pixels three times as large, and into another CRS.
"""

from __future__ import annotations

import cv2
import numpy as np

from ..grid import Grid

__all__ = ["lattice", "remap"]

_KNOTS = np.linspace(0, 1, 9)
_NATIVE_TYPES = ("uint8", "uint16", "int16", "float32")


def lattice(grid: Grid, source: Grid) -> np.ndarray:
    """Return (9, 9, 2): where evenly spaced points of a grid fall in a source's pixels."""
    points = np.stack(np.meshgrid(_KNOTS * grid.width, _KNOTS * grid.height), axis=2)
    return source.from_grid(grid, points.reshape(-1, 2)).reshape(points.shape)


def _weights(pixels: int) -> np.ndarray:
    """Return (pixels, 9): each knot's share in the position of each pixel along one side."""
    centres = (np.arange(pixels)[:, None] + 0.5) / pixels
    return np.asarray((1 - np.abs(centres - _KNOTS) * (len(_KNOTS) - 1)).clip(0), np.float32)


def remap(
    data: np.ndarray, valid: np.ndarray, knots: np.ndarray, shape: tuple[int, int], smooth: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Resample (bands, h, w) data and its mask to `shape`. `knots` are in the data's pixels."""
    down, across = _weights(shape[0]), _weights(shape[1])
    # The nudge sends a centre that lies exactly between two pixels the same way every time.
    x, y = (down @ (knots[..., axis] - 0.499).astype(np.float32) @ across.T for axis in (0, 1))
    seen = cv2.remap(valid.view(np.uint8), x, y, cv2.INTER_NEAREST).view(bool)

    def sample(band: np.ndarray, method: int = cv2.INTER_LINEAR) -> np.ndarray:
        return cv2.remap(band, x, y, method, borderMode=cv2.BORDER_REPLICATE)

    is_native = data.dtype.name in _NATIVE_TYPES
    if not smooth:
        bands = data if is_native else data.astype(float)
        nearest = np.stack([sample(band, cv2.INTER_NEAREST) for band in bands])
        return nearest.astype(data.dtype, copy=False), seen
    if is_native and valid.all():
        return np.stack([sample(band) for band in data]), seen
    # Weighting by the mask keeps nodata from bleeding into the pixels beside it.
    weight = np.maximum(sample(valid.astype(np.float32)), 1e-6)
    mixed = np.stack(
        [sample(np.where(valid, band, 0).astype(np.float32)) / weight for band in data]
    )
    return (mixed if data.dtype.kind == "f" else mixed.round()).astype(data.dtype), seen
