"""A scenario's `map.html`: burn probability over shaded relief, with a time slider."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from rasterio.warp import reproject

from ..box import Box
from ..fire.landscape import Landscape
from ..fire.scenario import Scenario
from ..grid import Grid
from ..layers import usable
from ..palette import NOT_ASSESSED_COLOUR, rgb
from .map_tiles import Frame
from .pictures import data_url
from .rendering import offline_map
from .web_map import columns_data, shapes_data

__all__ = ["BUILDING_CLASSES", "BURN_COLOURS", "UNKNOWN", "write_map"]


class _BuildingClass(NamedTuple):
    label: str
    least: float
    """The lowest probability in the class."""
    colour: str


# The burn is in warm colours and the buildings are in cool ones, so neither hides the other.
BURN_COLOURS = ("#ffffb2", "#fecc5c", "#fd8d3c", "#f03b20", "#bd0026")
BUILDING_CLASSES = (
    _BuildingClass("not reached in any run", 0, "#3a9a86"),
    _BuildingClass("reached in under 10%", 1e-6, "#45b5ff"),
    _BuildingClass("reached in 10 to 50%", 0.1, "#2450f0"),
    _BuildingClass("reached in 50% or more", 0.5, "#160a3c"),
)
UNKNOWN = "not known to be safe"

_PICTURE_SIDE = 1600
_LEAST_VIEW_MARGIN_M = 300
_BARE = np.array([232, 228, 220])
_GREEN = np.array([186, 208, 168])
_WATER = (150, 190, 225)
_URBAN = (200, 196, 204)


class _Overlay:
    """Turns RGBA pictures of a grid into PNGs in Web Mercator."""

    def __init__(self, grid: Grid, page: Grid) -> None:
        pixel = grid.gsd * max(1 / 4, max(grid.width, grid.height) / _PICTURE_SIDE)
        tiles = Frame.over(grid, pixel).grid
        target = tiles.window(Box.around(*tiles.outline_of(grid).bounds))
        self.bounds = page.outline_of(target).bounds
        """Where the pictures lie, in the pixels of the `page`."""
        # Each pixel holds the number of its cell, counted from 1, and 0 off the grid.
        self._cells = np.zeros(target.box.shape, np.int32)
        reproject(
            np.arange(1, grid.width * grid.height + 1, dtype=np.int32).reshape(grid.box.shape),
            self._cells,
            src_transform=grid.transform,
            src_crs=grid.crs,
            dst_transform=target.transform,
            dst_crs=target.crs,
        )

    def address(self, rgba: np.ndarray) -> str:
        colours = np.append(np.uint32(0), cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGRA).view(np.uint32))
        image = colours.take(self._cells).view(np.uint8).reshape(*self._cells.shape, 4)
        encoded = cv2.imencode(".png", image, [cv2.IMWRITE_PNG_COMPRESSION, 3])[1]
        return data_url(encoded.tobytes(), "png")


def _relief(landscape: Landscape) -> np.ndarray:
    """Return an RGBA picture of the ground: green by its fuel, shaded by its slopes."""
    fuel = (landscape.fuel[..., None] / 1.4).clip(0, 1)
    picture = (_BARE + (_GREEN - _BARE) * fuel).astype(np.float32)
    picture[landscape.water] = _WATER
    picture[landscape.urban] = _URBAN
    if landscape.elevation is not None and min(landscape.known.shape) > 1:
        down, across = np.gradient(landscape.elevation, landscape.grid.gsd)
        picture *= (0.95 + 0.35 * np.tanh(down + across))[..., None]
    alpha = np.where(landscape.known, np.uint8(255), np.uint8(0))
    return np.dstack([picture.clip(0, 255).astype(np.uint8), alpha])


def _burn(probability: np.ndarray) -> np.ndarray:
    """Return an RGBA picture with a colour for each fifth of probability, and none for zero."""
    ramp = np.array([(0, 0, 0, 0), *((*rgb(colour), 255) for colour in BURN_COLOURS)], np.uint8)
    return ramp[np.ceil(np.nan_to_num(probability) * len(BURN_COLOURS) - 1e-6).astype(int)]


def write_map(path: Path, scenario: Scenario) -> None:
    ensemble, buildings, grid = scenario.ensemble, scenario.buildings, scenario.landscape.grid
    frame = Frame.over(grid, 1.0)
    burnt = ensemble.extent
    ground = _Overlay(grid, frame.grid)
    fire = _Overlay(grid.window(burnt), frame.grid)
    margin = round(max(scenario.reach_m, _LEAST_VIEW_MARGIN_M) / grid.gsd)
    # A band ends at its hour, so its wind is the one that blew just before.
    speeds, directions = scenario.wind.at(ensemble.hours - 1e-6)
    ignitions = shapely.point_on_surface(frame.grid.to_pixels(scenario.ignition, grid.crs))
    outlines = np.zeros(0, object) if buildings is None else usable(buildings.geometry.to_numpy())
    data = {
        **frame.describe(),
        "metresPerPixel": frame.grid.gsd,
        "view": frame.grid.outline_of(grid.window(burnt.grown(margin))).bounds,
        "relief": {"bounds": ground.bounds, "picture": ground.address(_relief(scenario.landscape))},
        "burnBounds": fire.bounds,
        "times": [
            {
                "hours": float(ensemble.hours[index]),
                "picture": fire.address(_burn(band[burnt.within(grid.box)])),
                "windSpeed": float(speeds[index]),
                "windFrom": float(directions[index]),
            }
            for index, band in enumerate(ensemble.probability)
        ],
        "ramp": BURN_COLOURS,
        "ignition": shapely.get_coordinates(ignitions).tolist(),
        "classes": [
            *({**kind._asdict(), "real": True} for kind in BUILDING_CLASSES),
            {"label": UNKNOWN, "colour": NOT_ASSESSED_COLOUR, "real": False},
        ],
        "reachMetres": round(scenario.reach_m),
        "reached": {
            int(index): ensemble.reached[:, index].round(4).tolist()
            for index in np.flatnonzero(ensemble.reached[-1])
        },
        "shapes": shapes_data(outlines, grid.crs, frame.grid),
        "columns": {} if buildings is None else columns_data(buildings),
        "endings": scenario.endings(),
        "notes": scenario.summary(),
    }
    offline_map("Fire spread scenario", ["shapes.js", "scenario.js"], data).save(str(path))
