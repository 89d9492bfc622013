"""Where a fire starts: from a user's point or layer to the cells that burn at hour 0."""

from __future__ import annotations

import re
from typing import Any

import geopandas as gpd
import numpy as np
import shapely

from ..errors import LayerError
from ..geodesy import WGS84
from ..grid import Grid
from ..layers import LayerOptions, in_crs, layer_name, read_layer, require_overlap, usable
from .cover import Cover
from .landscape import Landscape

__all__ = ["ignition_mask", "read_ignition"]

_LON_LAT = re.compile(r"\s*([-+]?\d+\.?\d*)\s*,\s*([-+]?\d+\.?\d*)\s*")


def read_ignition(ignition: Any, grid: Grid, options: LayerOptions) -> np.ndarray:
    """Return the shapes, in the grid's CRS, of LON,LAT or of a layer of points or perimeters."""
    name = layer_name(ignition)
    if isinstance(ignition, str) and (pair := _LON_LAT.fullmatch(ignition)):
        ignition = float(pair[1]), float(pair[2])
    if isinstance(ignition, tuple | list):
        name = f"--ignition {ignition[0]:g},{ignition[1]:g}"
        ignition = gpd.GeoSeries([shapely.Point(ignition)], crs=WGS84)
    frame = read_layer(ignition, options)
    require_overlap(frame, name, grid, grid.reaches, "landscape")
    shapes = usable(in_crs(frame, name, grid.crs))
    if not grid.reaches(grid.to_pixels(shapes, None)).all():
        raise LayerError(
            f"Some of {name} is empty or lies off the landscape; remove it, or give larger rasters."
        )
    return shapes


def ignition_mask(shapes: np.ndarray, landscape: Landscape) -> np.ndarray:
    """Return the cells that burn at the start. Every point must have something to burn."""
    under = Cover.of(shapes, landscape.grid)
    has_fuel = under.touches(landscape.burnable)
    for index in np.flatnonzero(~has_fuel):
        # A mapped perimeter often has small parts on rock or roads, which do no harm.
        if has_fuel.any() and shapely.area(shapes[index]) > 0:
            continue
        cells = under.cells[under.owners == index]
        ground = landscape.why_unburnable(cells[0]) if len(cells) else "nodata"
        raise LayerError(
            f"The ignition lies on {ground}, which does not burn; move it onto vegetation."
        )
    mask = np.zeros_like(landscape.known)
    mask.flat[under.cells] = True
    return mask & landscape.burnable
