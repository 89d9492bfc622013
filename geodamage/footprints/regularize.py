"""Stair-stepped pixel outlines to valid, simple, squared-up polygons."""

from __future__ import annotations

import cmath
import math

import numpy as np
import shapely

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


def regularize(outline: shapely.Polygon) -> shapely.Polygon:
    """Return the simplest shape that fits: a rectangle, a squared-up polygon, or a simplified one."""
    outline = largest_polygon(outline)
    simple = outline.simplify(_TOLERANCE_PX)

    def fits(shape: shapely.Polygon, iou: float) -> bool:
        common = shape.intersection(outline).area if shape.is_valid else 0
        return bool(common >= iou * (shape.area + outline.area - common))

    rectangle = _rectangle(outline)
    if not simple.interiors and fits(rectangle, _RECTANGLE_IOU):
        return rectangle
    shell, *holes = (_complex(ring) for ring in shapely.get_rings(simple))
    edges = np.diff(shell)
    # Raising to the fourth power makes walls at right angles agree.
    turn = cmath.exp(1j * cmath.phase((edges**4 / np.abs(edges) ** 2).sum()) / 4)
    rings = [np.array(_square_up((ring / turn).tolist())) * turn for ring in (shell, *holes)]
    if all(len(ring) >= 4 for ring in rings):
        shell, *holes = (np.column_stack([ring.real, ring.imag]) for ring in rings)
        squared = shapely.Polygon(shell, holes)
        if fits(squared, _SQUARED_IOU):
            return squared
    return rectangle if fits(rectangle, _SQUARED_IOU - 0.05) else largest_polygon(simple)


def _complex(ring: shapely.Geometry) -> np.ndarray:
    return shapely.get_coordinates(ring).view(np.complex128)[:, 0]


def _rectangle(outline: shapely.Polygon) -> shapely.Polygon:
    """Return the tightest rotated rectangle, shrunk to the outline's area."""
    envelope = shapely.oriented_envelope(outline)
    corners = shapely.get_coordinates(envelope)
    middle = corners[:4].mean(axis=0)
    return shapely.Polygon(middle + (corners - middle) * math.sqrt(outline.area / envelope.area))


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

    for start, end in zip(ring, ring[1:], strict=False):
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
