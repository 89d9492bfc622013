"""Where, and on which imagery, each building was seen when it was graded."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import shapely

from ..assessment.stored import StoredAssessment
from ..grid import Grid
from ..imagery import Scene, View
from ..layers import usable
from .pictures import close_up, draw, jpeg, picture

__all__ = ["before_and_after", "covered_buildings", "measured_steps"]

_PICTURE_PIXELS = 192
_PICTURE_METRES = 36


def measured_steps(assessment: StoredAssessment) -> np.ndarray:
    """Return (buildings, 2, 2): from each outline to the building on the later, then earlier image.

    The steps are in pixels of the assessment's grid.
    """
    steps = assessment.shifts().reshape(-1, 2, 2).cumsum(axis=1)
    return np.asarray(steps * assessment.record.gsd_m / assessment.grid.pixel_size)


def _top_files(scene: Scene, grid: Grid, shapes: np.ndarray) -> np.ndarray:
    """Return the name of the file that a scene shows on top at each shape, or None."""
    rows, sources = shapely.STRtree(scene.on(grid).outlines).query(grid.to_pixels(shapes, None))
    on_top = np.full(len(shapes), len(scene.sources))
    np.minimum.at(on_top, rows, sources)
    return np.array([*(source.name for source in scene.sources), None], object)[on_top]


def covered_buildings(
    assessment: StoredAssessment, shapes: np.ndarray
) -> list[tuple[Scene, np.ndarray]]:
    """Return the imagery of each flight that a newer one hides, with the hidden rows it graded."""
    mosaic, grid = assessment.scenes.get("post"), assessment.grid
    graded: dict[Scene, list[int]] = {}
    for rows in assessment.buildings.groupby("source").indices.values():
        flight = assessment.imagery_of(rows[0])
        if flight is not None and flight is not mosaic:
            graded.setdefault(flight, []).extend(rows)
    covered = []
    for flight, rows in graded.items():
        assert mosaic is not None
        hidden = _top_files(flight, grid, shapes[rows]) != _top_files(mosaic, grid, shapes[rows])
        if hidden.any():
            covered.append((flight, np.array(rows)[hidden]))
    return covered


def before_and_after(
    assessment: StoredAssessment, rows: np.ndarray
) -> Iterator[tuple[bytes | None, bytes | None]]:
    """Yield a JPEG of each building before the event and after it, or None without imagery."""
    grid = assessment.grid
    shapes = usable(assessment.buildings.geometry.to_numpy()[rows])
    steps = measured_steps(assessment)[rows]
    views: dict[Scene, View] = {}

    def cut(scene: Scene | None, shape: shapely.Geometry | None, step: np.ndarray) -> bytes | None:
        if scene is None or shape is None:
            return None
        corners = shapely.bounds(grid.to_pixels(shape, None)).reshape(2, 2)
        metres = max(1.5 * np.max(np.ptp(corners, axis=0) * grid.pixel_size), _PICTURE_METRES)
        on_outline = close_up(grid, corners.mean(axis=0), metres, _PICTURE_PIXELS)
        on_building = close_up(grid, corners.mean(axis=0) + step, metres, _PICTURE_PIXELS)
        # Placing every file of a large flight again for each picture would take minutes.
        if scene not in views:
            views[scene] = scene.on(grid)
        near = views[scene].sources_at(grid.outline_of(on_building))
        if not near:
            return None
        nearby = Scene([scene.sources[index] for index in near], ordered=True)
        image = picture(nearby, on_building)
        if not np.ptp(image):
            return None
        draw(image, [on_outline.to_pixels(shape, None)], "#ffffff", width=1)
        return jpeg(image, 75)

    for row, shape, (later, earlier) in zip(rows.tolist(), shapes, steps, strict=True):
        yield (
            cut(assessment.scenes.get("pre"), shape, earlier),
            cut(assessment.imagery_of(row), shape, later),
        )
