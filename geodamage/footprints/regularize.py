"""Stair-stepped pixel outlines to valid, simple, squared-up polygons."""

from __future__ import annotations

import cmath
import math
from itertools import pairwise

import numpy as np
import shapely

from ..imagery.windows import rings_of
from ..layers.matching import overlap

__all__ = ["largest_polygon", "regularize"]

_TOLERANCE_PX = 1.5
_SNAP = math.tan(math.radians(30))
_LONG_DIAGONAL_PX = 14
_RECTANGLE_IOU = 0.88
_SQUARED_IOU = 0.85


def largest_polygon(geometry: shapely.Geometry) -> shapely.Polygon:
    """Return the largest valid polygon in a geometry, or an empty one."""
    if geometry.geom_type == "Polygon" and geometry.is_valid:
        return geometry
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(geometry)))
    return max((p for p in parts if p.area > 0), key=lambda p: p.area, default=shapely.Polygon())


def regularize(outlines: np.ndarray) -> np.ndarray:
    """Return the simplest shapes that fit: rectangles, else squared-up or simplified polygons."""
    outlines = _repaired(outlines)
    simple, envelopes = (
        shapely.simplify(outlines, _TOLERANCE_PX),
        shapely.oriented_envelope(outlines),
    )
    # Each tightest rectangle is shrunk to its outline's area.
    fill = shapely.area(outlines) / shapely.area(envelopes)
    corners = shapely.get_coordinates(envelopes).reshape(-1, 5, 2)
    middles = corners[:, :4].mean(axis=1, keepdims=True)
    rectangles = shapely.polygons(middles + (corners - middles) * np.sqrt(fill)[:, None, None])
    likeness = _likeness(
        rectangles, outlines, (fill > 0.7) & (shapely.get_num_interior_rings(simple) == 0)
    )
    rest = np.flatnonzero(likeness < _RECTANGLE_IOU)
    squared = np.array([_squared(rings) for rings in rings_of(simple[rest], 1.0)], object)
    fits = _likeness(squared, outlines[rest], shapely.is_valid(squared)) >= _SQUARED_IOU
    otherwise = np.where(
        likeness[rest] >= _SQUARED_IOU - 0.05, rectangles[rest], _repaired(simple[rest])
    )
    rectangles[rest] = np.where(fits, squared, otherwise)
    return np.asarray(rectangles)


def _repaired(polygons: np.ndarray) -> np.ndarray:
    polygons, broken = polygons.copy(), ~shapely.is_valid(polygons)
    polygons[broken] = [largest_polygon(polygon) for polygon in polygons[broken]]
    return polygons


def _likeness(shapes: np.ndarray, outlines: np.ndarray, worth_trying: np.ndarray) -> np.ndarray:
    """Return the IoU of each pair that is worth trying, and 0 for the others."""
    result = np.zeros(len(shapes))
    result[worth_trying] = overlap(shapes[worth_trying], outlines[worth_trying])
    return result


def _squared(rings: list[np.ndarray]) -> shapely.Polygon | None:
    points = [ring.view(np.complex128)[:, 0].tolist() for ring in rings]
    edges = [end - start for start, end in pairwise(points[0]) if end != start]
    # Raising to the fourth power makes walls at right angles agree.
    turn = cmath.exp(1j * cmath.phase(sum(edge**4 / abs(edge) ** 2 for edge in edges)) / 4)
    corners = [
        np.array(_square_up([point / turn for point in ring]), complex) * turn for ring in points
    ]
    if any(len(ring) < 4 for ring in corners):
        return None
    shell, *holes = (ring.view(float).reshape(-1, 2) for ring in corners)
    return shapely.polygons(shell, [shapely.linearrings(hole) for hole in holes] or None)


def _square_up(ring: list[complex]) -> list[complex]:
    """Snap a closed ring's walls to the axes, drop cut corners, and return the new corners."""
    walls: list[tuple[complex, complex, float]] = []  # direction, middle, length

    def add(direction: complex, middle: complex, length: float) -> None:
        if walls and abs((walls[-1][0] / direction).imag) < 0.3:
            before, place, weight = walls[-1]
            if abs(((middle - place) / before).imag) < _TOLERANCE_PX:
                walls[-1] = (
                    before,
                    (place * weight + middle * length) / (weight + length),
                    weight + length,
                )
                return
            joint = (place + before * weight / 2 + middle - direction * length / 2) / 2
            walls.append((before * 1j, joint, 0.1))
        walls.append((direction, middle, length))

    for start, end in pairwise(ring):
        edge = end - start
        if abs(edge.imag) <= _SNAP * abs(edge.real):
            add(math.copysign(1, edge.real), (start + end) / 2, abs(edge))
        elif abs(edge.real) <= _SNAP * abs(edge.imag):
            add(math.copysign(1, edge.imag) * 1j, (start + end) / 2, abs(edge))
        elif abs(edge) > _LONG_DIAGONAL_PX:
            add(edge / abs(edge), (start + end) / 2, abs(edge))
    if len(walls) < 3:
        return []
    add(*walls.pop(0))
    corners = []
    for (first, a, _), (second, b, _) in zip(walls, walls[1:] + walls[:1], strict=True):
        sine = (first / second).imag
        corners.append(
            a + first * ((b - a) / second).imag / sine if abs(sine) > 0.1 else (a + b) / 2
        )
    return corners
