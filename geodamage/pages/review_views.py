"""What the review page shows: pictures of buildings, of cells and of the map, with their keys.

A key names a thing as it was shown. It holds a digest of the outline and of the image, so after
a rerun it either still means the same thing or means nothing.
"""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import shapely
from affine import Affine

from ..assessment.sampling import CELL_M, Sample
from ..assessment.stored import StoredAssessment
from ..errors import GeodamageError, OptionError
from ..grid import Grid
from ..imagery import Scene, windows
from ..layers import usable
from .pictures import close_up, jpeg, picture, upright

__all__ = ["OutOfDateError", "Shot", "Views", "drawn"]

TILE = 256
_LEAST_PIXELS, _MOST_PIXELS = 384, 2560
_LEAST_METRES, _MOST_METRES = 40, 1000
_CELL_VIEW_M = CELL_M * 1.25
_BESIDE_POINT_M = 4.0


class OutOfDateError(GeodamageError):
    """The page showed something that the folder no longer has in that form."""

    def __init__(self) -> None:
        super().__init__(
            "The assessment has changed since this was shown, so nothing was saved for it. "
            "The page now shows the new result."
        )


@dataclass(frozen=True)
class Shot:
    """One square picture. `move` takes an outline to where the picture shows its building."""

    scene: Scene
    grid: Grid
    move: np.ndarray

    def jpeg(self) -> bytes:
        return jpeg(picture(self.scene, self.grid), 90)


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=6).hexdigest()


def drawn(shape: shapely.Geometry) -> list[list[list[float]]]:
    """Return a shape's rings as lists of x and y. A point is a ring of one."""
    rings = shapely.get_rings(shapely.get_parts(shape))
    if not len(rings):
        rings = [shapely.centroid(shape)]
    return [shapely.get_coordinates(ring).round(1).tolist() for ring in rings]


class Views:
    """The pictures of one assessment, as it was when it was opened."""

    def __init__(self, assessment: StoredAssessment, sample: Sample) -> None:
        self.assessment, self.grid, self._sample = assessment, assessment.grid, sample
        post = assessment.scenes.get("post") or assessment.open_imagery("post")
        assert post is not None
        self.scenes = {**assessment.scenes, "post": post}
        table = assessment.buildings
        self.ids = table["building_id"].to_numpy(np.int64)
        self._rows = {number: row for row, number in enumerate(self.ids.tolist())}
        self._sources = table["source"].to_numpy(object, na_value=None)
        self._outlines = usable(table.geometry.to_numpy())
        self._shapes = self.grid.to_pixels(self._outlines, None)
        self._shifts = assessment.shifts() * assessment.record.gsd_m / self.grid.gsd
        self._imagery = _digest(sorted(source.name for source in post.sources))

    @cached_property
    def _seen(self) -> shapely.STRtree:
        """The outlines where the later image shows them, in the grid's pixels."""
        return shapely.STRtree(windows.moved(self._shapes, self._shifts[:, :2]))

    # Keys

    def key(self, row: int) -> str:
        corners = shapely.get_coordinates(self._outlines[row]).tolist()
        return f"building-{self.ids[row]}-{_digest(corners, self._sources[row])}"

    def cell_key(self, index: int) -> str:
        return f"cell-{index}-{_digest(self._sample.cells[index].wkt, self._imagery)}"

    @cached_property
    def map_key(self) -> str:
        return f"map-0-{_digest(self.map_grid, self._imagery)}"

    def row(self, key: str) -> int:
        """Return the row of the building that was shown under a key."""
        row = self._rows.get(int(key.split("-")[1]))
        if row is None or self.key(row) != key:
            raise OutOfDateError
        return row

    def cell(self, key: str) -> shapely.Polygon:
        """Return the cell that was shown under a key."""
        index = int(key.split("-")[1])
        if index >= len(self._sample.cells) or self.cell_key(index) != key:
            raise OutOfDateError
        return self._sample.cells[index]

    # Close-ups

    def _shot(self, scene: Scene, centre: np.ndarray, metres: float, move: np.ndarray) -> Shot:
        """Return a picture with as many pixels as the sharpest image has."""
        finest = min((s.grid.gsd for s in scene.sources if s.grid.gsd > 0), default=self.grid.gsd)
        pixels = int(np.clip(math.ceil(metres / finest), _LEAST_PIXELS, _MOST_PIXELS))
        return Shot(scene, close_up(self.grid, centre + move, metres, pixels), move)

    def shots(self, key: str) -> dict[str, Shot]:
        """Return the `pre` and `post` pictures of a building or a cell."""
        if key.startswith("cell-"):
            square = self.grid.to_pixels(np.array([self.cell(key)]), None)
            centre = windows.centres(square)[0][0]
            return {
                date: self._shot(scene, centre, _CELL_VIEW_M, np.zeros(2))
                for date, scene in self.scenes.items()
            }
        row = self.row(key)
        (centre,), (size,) = windows.centres(windows.main_parts(self._shapes[row : row + 1]))
        metres = float(
            np.clip(2 * (size * self.grid.pixel_size).max(), _LEAST_METRES, _MOST_METRES)
        )
        shift, drift = self._shifts[row, :2], self._shifts[row, 2:]
        flight = self.assessment.imagery_of(row) or self.scenes["post"]
        shots = {"post": self._shot(flight, centre, metres, shift)}
        if "pre" in self.scenes:
            shots["pre"] = self._shot(self.scenes["pre"], centre, metres, shift + drift)
        return shots

    def _on(self, grid: Grid, shapes: np.ndarray) -> np.ndarray:
        """Return shapes, given in the assessment's pixels, in those of another grid."""
        return grid.to_pixels(self.grid.to_map(shapes), self.grid.crs)

    def outline(self, key: str) -> list[list[list[float]]]:
        """Return a building's or a cell's outline on its pictures, which are 1,000 wide."""
        shot = self.shots(key)["post"]
        if key.startswith("cell-"):
            shapes = self.grid.to_pixels(np.array([self.cell(key)]), None)
        else:
            shapes = windows.moved(self._shapes[[self.row(key)]], shot.move[None])
        return drawn(self._on(shot.grid.resized(1000, 1000), shapes)[0])

    def buildings_on(self, grid: Grid, area: shapely.Geometry) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the buildings in an area of a grid, and their outlines on it."""
        area = self.grid.to_pixels(grid.to_map(np.array([area])), self.grid.crs)[0]
        rows = np.sort(self._seen.query(area))
        return rows, self._on(grid, self._seen.geometries[rows])

    # The map

    @cached_property
    def map_grid(self) -> Grid:
        """The whole imagery, with north up."""
        return upright(self.grid, max(self.grid.width, self.grid.height))

    def tile(self, date: str, zoom: int, x: int, y: int) -> bytes:
        """Return a JPEG of the map. At zoom 0 a pixel is the imagery's, and each step halves it."""
        move = Affine.scale(2.0**-zoom) @ Affine.translation(x * TILE, y * TILE)
        grid = replace(self.map_grid, transform=self.map_grid.transform @ move)
        return jpeg(picture(self.scenes[date], replace(grid, width=TILE, height=TILE)))

    # Missed buildings

    def missed_at(self, key: str, x: float, y: float, gone: np.ndarray) -> shapely.Point:
        """Return the place of a click, from 0 to 1 across and down a cell's picture or the map.

        `gone` tells which outlines people said are no building.
        """
        if key.startswith("map-") and key != self.map_key:
            raise OutOfDateError
        grid = self.map_grid if key == self.map_key else self.shots(key)["post"].grid
        place = grid.to_map(shapely.points([[x * grid.width, y * grid.height]]))
        if key != self.map_key and not self.cell(key).contains(place[0]):
            raise OptionError(
                "That is outside the white square; add only buildings whose middle is inside it."
            )
        if not self.assessment.has_imagery(place)[0]:
            raise OptionError("That ground was not assessed; add buildings only where it was.")
        point = self.grid.to_pixels(place, None)[0]
        reach = _BESIDE_POINT_M / self.grid.gsd
        for row in self._seen.query(point, "dwithin", reach):
            outline = self._seen.geometries[row]
            if not gone[row] and (outline.area == 0 or outline.intersects(point)):
                raise OptionError(
                    f"Building {self.ids[row]} is there already, so nothing was added. "
                    "To change its grade, select it on the map."
                )
        return place[0]
