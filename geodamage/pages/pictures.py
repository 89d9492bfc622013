"""Still pictures of an assessment: the whole scene, or the ground around one place."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Mapping, Sequence

import cv2
import numpy as np
import shapely
from affine import Affine

from ..assessment.stored import StoredAssessment
from ..grid import Grid
from ..imagery import Scene
from ..layers import usable
from ..palette import NOT_A_BUILDING, NOT_ASSESSED_COLOUR, rgb

__all__ = ["close_up", "data_url", "draw", "jpeg", "overview", "picture", "upright"]

OVERVIEW_PIXELS = 1400
_BLANK = 235
_SMALLEST_OUTLINE = 12
"""The area in pixels under which a shape is drawn as a dot."""
_SUBPIXEL_BITS = 4


def jpeg(image: np.ndarray, quality: int = 85) -> bytes:
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def data_url(data: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def upright(grid: Grid, longest: int) -> Grid:
    """Return a north-up grid of square ground pixels over the same ground."""
    if grid.crs:
        left, bottom, right, top = grid.to_map(np.array([shapely.box(*grid.box.bounds)]))[0].bounds
        one_pixel = Grid(grid.crs, Affine(right - left, 0, left, 0, bottom - top, top), 1, 1)
        grid = one_pixel.resized(1000, 1000)
    metres = max(grid.pixel_size[0] * grid.width, grid.pixel_size[1] * grid.height)
    return grid.at_gsd(metres / longest)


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
    shapes = np.array(list(shapes), object)
    left, top, right, bottom = shapely.bounds(shapes).T
    shapes = shapes[(right >= 0) & (bottom >= 0) & (left <= len(image[0])) & (top <= len(image))]
    large = shapely.area(shapes) >= _SMALLEST_OUTLINE
    rings = shapely.get_rings(shapely.get_parts(shapes[large]))
    corners = (shapely.get_coordinates(rings) - 0.5).clip(-1e6, 1e6) * 2**_SUBPIXEL_BITS
    ends = np.cumsum(shapely.get_num_coordinates(rings))
    paths = np.split(corners.round().astype(np.int32), ends)[:-1]
    ink = rgb(colour)
    if fill and paths:
        filled = cv2.fillPoly(image.copy(), paths, ink, shift=_SUBPIXEL_BITS)
        cv2.addWeighted(filled, fill, image, 1 - fill, 0, image)
    cv2.polylines(image, paths, True, ink, width, cv2.LINE_AA, shift=_SUBPIXEL_BITS)
    few_points = len(shapes) < 1000 and not shapely.area(shapes[~large]).any()
    for x, y in shapely.get_coordinates(shapely.centroid(shapes[~large])).astype(int).tolist():
        cv2.circle(image, (x, y), 5 if few_points else 2, ink, -1, cv2.LINE_AA)


def picture(scene: Scene | None, grid: Grid) -> np.ndarray:
    """Return a scene on a grid, pale where there is no imagery."""
    image = np.full((*grid.box.shape, 3), _BLANK, np.uint8)
    if scene is not None:
        pixels = scene.on(grid).read(grid.box)
        cv2.copyTo(pixels.rgb, pixels.valid.view(np.uint8), image)
    return image


def overview(
    assessment: StoredAssessment, masks: bool = False, colours: Mapping[str, str] | None = None
) -> bytes:
    """Return a JPEG of the imagery with the buildings by class and, if asked, the models' masks."""
    grid = upright(assessment.grid, OVERVIEW_PIXELS)
    image = picture(assessment.scenes.get("post"), grid)
    for task in assessment.pixel_masks if masks else ():
        mask = assessment.open_mask(task).on(grid).read(grid.box).rgb
        image = np.where(mask.any(axis=2, keepdims=True), image // 2 + mask // 2, image)
    shapes = grid.to_pixels(usable(assessment.buildings.geometry.to_numpy()), None)
    labels = assessment.labels
    draw(image, shapes[~labels.isin([*assessment.legend, NOT_A_BUILDING])], NOT_ASSESSED_COLOUR)
    for name, colour in (colours or assessment.legend).items():
        draw(image, shapes[(labels == name).to_numpy(bool)], colour, fill=0.3)
    return jpeg(image)
