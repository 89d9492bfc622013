"""Chips around features. `crop`, training and grading all place their windows here.

Everything is in the pixel coordinates of one grid.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from affine import Affine

from .grid import Box, apply

__all__ = [
    "ChipSpec",
    "centres",
    "chip",
    "cover",
    "cut",
    "focus",
    "main_parts",
    "paint_all",
    "pixel_box",
    "square",
    "stack",
]

POINT_RADIUS_M = 4.0
"""How much ground around a point stands for its building."""
MAX_SIDE_M = 500.0
_SUBPIXEL = 4


def main_parts(geometries: np.ndarray) -> np.ndarray:
    """Return what to look at in each feature: itself, or its largest part if its parts are apart."""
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


def square(centre: np.ndarray, side: float, pixels: int, degrees: float = 0.0) -> Affine:
    """Return the transform from a chip's pixel coordinates to the grid's."""
    return (
        Affine.translation(*centre)
        @ Affine.rotation(degrees)
        @ Affine.scale(side / pixels)
        @ Affine.translation(-pixels / 2, -pixels / 2)
    )


def cut(
    image: np.ndarray, window: Affine, pixels: int, nearest: bool = False, fill: int = 0
) -> np.ndarray:
    """Resample a square window of an image. Ground beyond the image is `fill`."""
    oversample = 1 if nearest else max(round(math.sqrt(abs(window.determinant))), 1)
    size = pixels * oversample
    centred = (
        Affine.translation(-0.5, -0.5)
        @ window
        @ Affine.scale(1 / oversample)
        @ Affine.translation(0.5, 0.5)
    )
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_NEAREST if nearest else cv2.INTER_LINEAR)
    matrix = np.reshape(centred[:6], (2, 3))
    chip = cv2.warpAffine(image, matrix, (size, size), flags=flags, borderValue=(fill,) * 4)
    return (
        chip
        if oversample == 1
        else cv2.resize(chip, (pixels, pixels), interpolation=cv2.INTER_AREA)
    )


def _body(geometry: shapely.Geometry, gsd: float) -> shapely.Geometry:
    """Return the ground that stands for a building: its outline, or a disc at its point."""
    return (
        geometry
        if geometry.area > 0
        else geometry.centroid.buffer(POINT_RADIUS_M / gsd, quad_segs=4)
    )


def _paint(polygon: shapely.Geometry, to_canvas: Affine, canvas: np.ndarray) -> np.ndarray:
    simple = shapely.get_type_id(polygon) == 3 and not shapely.get_num_interior_rings(polygon)
    rings = [polygon] if simple else shapely.get_rings(shapely.get_parts(polygon))
    corners = (
        (apply(to_canvas, shapely.get_coordinates(ring)) - 0.5).clip(-1e6, 1e6) for ring in rings
    )
    fixed = [(xy * 2**_SUBPIXEL).round().astype(np.int32) for xy in corners]
    return cv2.fillPoly(canvas, fixed, (255,), shift=_SUBPIXEL)


def focus(geometry: shapely.Geometry, window: Affine, pixels: int, gsd: float) -> np.ndarray:
    """Return a chip that is 255 on the building."""
    return _paint(_body(geometry, gsd), ~window, np.zeros((pixels, pixels), np.uint8))


def paint_all(geometries: np.ndarray, shape: tuple[int, ...], gsd: float) -> np.ndarray:
    """Return a picture that is 255 on every building."""
    canvas = np.zeros(shape, np.uint8)
    for geometry in geometries:
        _paint(_body(geometry, gsd), Affine.identity(), canvas)
    return canvas


def cover(geometry: shapely.Geometry, within: Box, gsd: float) -> tuple[Box, np.ndarray]:
    """Return the pixels under a building, and for each a weight for how much of it is covered."""
    body = _body(geometry, gsd)
    box = Box.around(*body.bounds)
    box = box._replace(width=max(box.width, 1), height=max(box.height, 1)).clipped(within)
    fine = 4 if box.width * box.height < 2**14 else 1
    to_canvas = Affine(fine, 0, -fine * box.col, 0, fine, -fine * box.row)
    canvas = _paint(body, to_canvas, np.zeros((box.height * fine, box.width * fine), np.uint8))
    weights = cv2.resize(canvas, (box.width, box.height), interpolation=cv2.INTER_AREA)
    return box, weights if weights.any() else weights + 1


def stack(post: np.ndarray, building: np.ndarray, pre: np.ndarray | None = None) -> np.ndarray:
    """Join a classifier's input channels: the later image, the focus, then any earlier image."""
    return np.dstack([post, building] if pre is None else [post, building, pre])


def chip(
    post: np.ndarray,
    pre: np.ndarray | None,
    geometry: shapely.Geometry,
    window: Affine,
    pixels: int,
    gsd: float,
    drift: Iterable[float] = (0, 0),
) -> np.ndarray:
    """Return a classifier's input for one building, which lies `drift` further on in `pre`."""
    earlier = None if pre is None else cut(pre, Affine.translation(*drift) @ window, pixels)
    return stack(cut(post, window, pixels), focus(geometry, window, pixels, gsd), earlier)
