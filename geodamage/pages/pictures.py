"""Still pictures of an assessment: the whole scene, or the ground around one place."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Sequence

import cv2
import numpy as np
import shapely
from affine import Affine

from ..assessment.stored import StoredAssessment
from ..box import Box
from ..grid import Grid
from ..imagery import Scene
from ..layers import usable
from ..palette import NOT_A_BUILDING, NOT_ASSESSED_COLOUR, rgb

__all__ = ["close_up", "data_url", "draw", "jpeg", "overview", "picture", "upright"]

OVERVIEW_PIXELS = 1400
_BLANK = 235


def jpeg(image: np.ndarray, quality: int = 85) -> bytes:
    return cv2.imencode(
        ".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality]
    )[1].tobytes()


def data_url(data: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def upright(grid: Grid, longest: int) -> Grid:
    """Return a north-up grid of square ground pixels over the same ground."""
    if grid.crs:
        left, bottom, right, top = grid.to_map(np.array([shapely.box(*grid.box.bounds)]))[0].bounds
        grid = Grid(grid.crs, Affine(right - left, 0, left, 0, bottom - top, top), 1, 1).resized(
            1000, 1000
        )
    return grid.at_gsd(
        max(grid.pixel_size[0] * grid.width, grid.pixel_size[1] * grid.height) / longest
    )


def close_up(grid: Grid, centre: Sequence[float], metres: float, pixels: int) -> Grid:
    """Return a square grid `metres` wide around a point given in a grid's pixel coordinates."""
    width, height = (metres / size for size in grid.pixel_size)
    move = Affine.translation(centre[0] - width / 2, centre[1] - height / 2) @ Affine.scale(
        width / pixels, height / pixels
    )
    return Grid(grid.crs, grid.transform @ move, pixels, pixels, grid.unit)


def draw(
    image: np.ndarray,
    shapes: Iterable[shapely.Geometry],
    colour: str,
    fill: float = 0.0,
    width: int = 2,
) -> None:
    """Draw shapes, in the image's pixel coordinates. Points and specks become dots."""
    shapes = np.array([shape for shape in shapes if shape is not None], object)
    large = shapely.area(shapes) >= 12
    rings = [
        ((shapely.get_coordinates(ring) - 0.5).clip(-1e6, 1e6) * 16).round().astype(np.int32)
        for ring in shapely.get_rings(shapely.get_parts(shapes[large]))
    ]
    if fill and rings:
        cv2.addWeighted(
            cv2.fillPoly(image.copy(), rings, rgb(colour), shift=4), fill, image, 1 - fill, 0, image
        )
    cv2.polylines(image, rings, True, rgb(colour), width, cv2.LINE_AA, shift=4)
    radius = 5 if len(shapes) < 1000 and not shapely.area(shapes[~large]).any() else 2
    for x, y in (
        shapely.get_coordinates(shapely.centroid(shapes[~large]))
        .clip(-1e6, 1e6)
        .astype(int)
        .tolist()
    ):
        cv2.circle(image, (x, y), radius, rgb(colour), -1, cv2.LINE_AA)


def picture(scene: Scene | None, grid: Grid) -> np.ndarray:
    """Return a scene on a grid, pale where there is no imagery."""
    if scene is None:
        return np.full((*grid.box.shape, 3), _BLANK, np.uint8)
    pixels = scene.on(grid).read(Box(0, 0, grid.width, grid.height))
    return np.where(pixels.valid[..., None], pixels.rgb, np.uint8(_BLANK))


def overview(
    assessment: StoredAssessment, masks: bool = False, borders: np.ndarray | None = None
) -> bytes:
    """Return a JPEG of the imagery with the buildings by class and, if asked, the models' masks."""
    grid = upright(assessment.grid, OVERVIEW_PIXELS)
    image = picture(assessment.scenes.get("post"), grid)
    for task in assessment.pixel_masks if masks else ():
        colours = assessment.open_mask(task).on(grid).read(grid.box).rgb
        image = np.where(colours.any(axis=2, keepdims=True), image // 2 + colours // 2, image)
    shapes, labels = (
        grid.to_pixels(usable(assessment.rows.geometry.to_numpy()), None),
        assessment.labels.to_numpy(object),
    )
    draw(image, shapes[~np.isin(labels, [*assessment.legend, NOT_A_BUILDING])], NOT_ASSESSED_COLOUR)
    for name, colour in assessment.legend.items():
        draw(image, shapes[labels == name], colour, fill=0.3)
    if borders is not None:
        draw(image, grid.to_pixels(borders, None), "#ffffff")
    return jpeg(image)
