"""Chips around features. `crop`, training and grading all place their windows here.

Everything is in the pixel coordinates of one grid.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from affine import Affine

from ..box import Box
from ..grid import Grid

__all__ = [
    "ChipSpec",
    "centres",
    "chips",
    "covers",
    "cut",
    "focus",
    "main_parts",
    "moved",
    "paint_all",
    "pixel_box",
    "placed",
    "rings_of",
    "shifted",
    "square",
    "stack",
]

Window = np.ndarray
"""A 2 x 3 matrix from a chip's pixel coordinates to the grid's. `Affine` is too slow here."""

POINT_RADIUS_M = 4.0
"""How much ground around a point stands for its building."""
MAX_SIDE_M = 500.0
_SUBPIXEL = 4


def main_parts(geometries: np.ndarray) -> np.ndarray:
    """Return what to look at in each feature: itself, or the largest of far-apart parts."""
    result = geometries.copy()
    for index in np.flatnonzero(shapely.get_type_id(geometries) > 3):
        parts = shapely.get_parts(shapely.get_parts(geometries[index]))
        parts = parts[~shapely.is_empty(parts)]
        if len(parts):
            areas = shapely.area(parts)
            close = 0 < geometries[index].convex_hull.area < 4 * areas.sum()
            result[index] = (
                shapely.multipolygons(parts[areas > 0]) if close else parts[areas.argmax()]
            )
    return result


def centres(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, 2) middles and (n, 2) sizes of the features' bounding boxes."""
    bounds = shapely.bounds(geometries)
    return (bounds[:, :2] + bounds[:, 2:]) / 2, bounds[:, 2:] - bounds[:, :2]


def pixel_box(centre: np.ndarray, width: int, height: int) -> Box:
    """Return the box of whole pixels whose middle is nearest to a point."""
    # The nudge stops rounding noise from deciding for points at exact pixel centres.
    col, row = (
        math.floor(c - size / 2 + 0.5 + 1e-4)
        for c, size in zip(centre, (width, height), strict=True)
    )
    return Box(col, row, width, height)


@dataclass(frozen=True)
class ChipSpec:
    """The square of ground that a classifier sees, resampled to `pixels` a side.

    It is `metres` wide. With a `margin`, a polygon gets its box plus that many metres each side,
    and no less than two thirds of `metres`.
    """

    pixels: int
    metres: float
    margin: float | None = None

    def sides(self, sizes: np.ndarray, gsd: float) -> np.ndarray:
        """Return each window's side in grid pixels, given the sizes of the features' boxes."""
        metres = np.full(len(sizes), float(self.metres))
        if self.margin is not None:
            extent = sizes.max(axis=1) * gsd
            fitted = (extent + 2 * self.margin).clip(self.metres * 2 / 3, MAX_SIDE_M)
            metres = np.where(extent > 0, fitted, metres)
        return metres / gsd

    def windows(self, geometries: np.ndarray, gsd: float) -> list[Window]:
        middles, sizes = centres(geometries)
        return [
            square(middle, side, self.pixels)
            for middle, side in zip(middles, self.sides(sizes, gsd), strict=True)
        ]


def square(
    centre: np.ndarray, side: float, pixels: int, degrees: float = 0.0, mirror: bool = False
) -> Window:
    """Return the window of a square, which may be turned and mirrored."""
    cos, sin = (side / pixels * part(math.radians(degrees)) for part in (math.cos, math.sin))
    a, d, half = -cos if mirror else cos, -sin if mirror else sin, pixels / 2
    return np.array(
        [[a, -sin, centre[0] - half * (a - sin)], [d, cos, centre[1] - half * (d + cos)]]
    )


def shifted(window: Window, step: np.ndarray | tuple[float, float]) -> Window:
    moved = window.copy()
    moved[:, 2] += step
    return moved


def placed(window: Window, grid: Grid, pixels: int) -> Grid:
    """Return the grid of a chip that was cut from another grid."""
    return Grid(grid.crs, grid.transform @ Affine(*window.ravel()), pixels, pixels, grid.unit)


def cut(
    image: np.ndarray, window: Window, pixels: int, nearest: bool = False, fill: int = 0
) -> np.ndarray:
    """Resample a square window of an image. Ground beyond the image is `fill`."""
    oversample = 1 if nearest else max(round(math.hypot(*window[0, :2])), 1)
    size, axes = pixels * oversample, window[:, :2] / oversample
    # OpenCV counts from the centre of the first pixel, not from its corner.
    matrix = np.column_stack([axes, window[:, 2] + axes.sum(axis=1) / 2 - 0.5])
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_NEAREST if nearest else cv2.INTER_LINEAR)
    chip = cv2.warpAffine(image, matrix, (size, size), flags=flags, borderValue=(fill,) * 4)
    return (
        chip
        if oversample == 1
        else cv2.resize(chip, (pixels, pixels), interpolation=cv2.INTER_AREA)
    )


def rings_of(geometries: np.ndarray, gsd: float) -> list[list[np.ndarray]]:
    """Return the corners of the ground that stands for each building: its outline, or a disc."""
    bodies, points = geometries.copy(), ~(shapely.area(geometries) > 0)
    bodies[points] = shapely.buffer(
        shapely.centroid(bodies[points]), POINT_RADIUS_M / gsd, quad_segs=4
    )
    parts, owner = shapely.get_parts(bodies, return_index=True)
    rings, part = shapely.get_rings(parts, return_index=True)
    corners, ends = (
        shapely.get_coordinates(rings),
        shapely.get_num_coordinates(rings).cumsum().tolist(),
    )
    result: list[list[np.ndarray]] = [[] for _ in bodies]
    for index, start, end in zip(owner[part].tolist(), [0, *ends], ends, strict=False):
        result[index].append(corners[start:end])
    return result


def _paint(canvas: np.ndarray, rings: Iterable[np.ndarray]) -> np.ndarray:
    fixed = [np.rint((ring - 0.5) * 2**_SUBPIXEL).astype(np.int32) for ring in rings]
    return cv2.fillPoly(canvas, fixed, (255,), shift=_SUBPIXEL)


def focus(rings: list[np.ndarray], window: Window, pixels: int) -> np.ndarray:
    """Return a chip that is 255 on the building."""
    back = cv2.invertAffineTransform(window)
    return _paint(
        np.zeros((pixels, pixels), np.uint8), (ring @ back[:, :2].T + back[:, 2] for ring in rings)
    )


def paint_all(geometries: np.ndarray, shape: tuple[int, ...], gsd: float) -> np.ndarray:
    """Return a picture that is 255 on every building."""
    canvas = np.zeros(shape, np.uint8)
    for rings in rings_of(geometries, gsd):
        _paint(canvas, rings)
    return canvas


def covers(
    geometries: np.ndarray, within: Box, gsd: float
) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
    """Yield each building's slices of an array that covers `within`, and its pixels' weights."""
    origin = np.array(within[:2])
    for rings in rings_of(geometries, gsd):
        corners = (rings[0] if len(rings) == 1 else np.concatenate(rings)) - origin
        left, top, width, height = cv2.boundingRect(corners.astype(np.float32))
        right, bottom = min(left + width, within.width), min(top + height, within.height)
        left, top = min(max(left, 0), within.width - 1), min(max(top, 0), within.height - 1)
        width, height = max(right - left, 1), max(bottom - top, 1)
        fine, start = 4 if width * height < 2**14 else 1, origin + np.array([left, top])
        canvas = _paint(
            np.zeros((height * fine, width * fine), np.uint8),
            ((ring - start) * fine for ring in rings),
        )
        weights = cv2.resize(canvas, (width, height), interpolation=cv2.INTER_AREA)
        yield (
            (slice(top, top + height), slice(left, left + width)),
            weights if cv2.hasNonZero(weights) else weights + 1,
        )


def stack(post: np.ndarray, building: np.ndarray, pre: np.ndarray | None = None) -> np.ndarray:
    """Join a classifier's input channels: the later image, the focus, then any earlier image."""
    return cv2.merge([post, building] if pre is None else [post, building, pre])


def chips(
    post: np.ndarray,
    pre: np.ndarray | None,
    geometries: np.ndarray,
    spec: ChipSpec,
    gsd: float,
    drift: np.ndarray | None = None,
) -> np.ndarray:
    """Return a classifier's inputs for buildings, which lie `drift` further on in `pre`."""
    result = []
    for index, (window, rings) in enumerate(
        zip(spec.windows(geometries, gsd), rings_of(geometries, gsd), strict=True)
    ):
        earlier = (
            None
            if pre is None
            else cut(pre, window if drift is None else shifted(window, drift[index]), spec.pixels)
        )
        result.append(
            stack(cut(post, window, spec.pixels), focus(rings, window, spec.pixels), earlier)
        )
    return np.stack(result)


def moved(buildings: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return copies of buildings, each translated by its own (x, y)."""
    offsets = np.repeat(shifts, shapely.get_num_coordinates(buildings), axis=0)
    return np.asarray(shapely.transform(buildings, lambda xy: xy + offsets))
