"""A fire's inputs on one grid: rasters of any grid, the ignition, and buildings."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import geopandas as gpd
import numpy as np
import shapely
from rasterio.features import rasterize

from ..box import Box
from ..errors import ImageryError, LayerError, OptionError
from ..geodesy import WGS84
from ..grid import Grid
from ..imagery import ImageryOptions, Scene, open_scene
from ..layers import LayerOptions, in_crs, layer_name, read_layer, require_overlap, usable
from .landscape import WATER, Landscape

__all__ = [
    "cells_under",
    "common_grid",
    "ignition_mask",
    "open_rasters",
    "read_ignition",
    "read_landscape",
]

MAX_CELLS = 16_000_000
_FILL_VALUES = (-9999, 32767, -32768)


def open_rasters(named: Mapping[str, Any], raster_crs: Any) -> dict[str, Scene]:
    scenes = {
        name: open_scene(raster, ImageryOptions(raster_crs))
        for name, raster in named.items()
        if raster is not None
    }
    if not scenes.keys() - {"elevation"}:
        raise OptionError("A fire needs fuel; give --fuel (FBFM40), --canopy or --canopy-density.")
    for scene in scenes.values():
        if scene.grid.crs is None:
            raise ImageryError(f"{scene.name} has no CRS; give it with --raster-crs.")
        if len(scene.sources[0].roles) > 1:
            raise ImageryError(
                f"{scene.name} has several bands; save the one that is wanted as a file of its own."
            )
    return scenes


def common_grid(scenes: Mapping[str, Scene], cell_size: float | None) -> Grid:
    """Return the first raster's grid, in square cells, where all the rasters overlap."""
    first, *others = scenes.values()
    grid, box = first.grid, first.grid.box
    for other in others:
        extent = grid.outline_of(other.grid)
        box = Box(0, 0, 0, 0) if extent.is_empty else box.clipped(Box.around(*extent.bounds))
        if box.empty:
            raise ImageryError(
                f"{other.name} does not overlap {first.name}; give rasters of the same place."
            )
    return grid.window(box).at_gsd(cell_size or grid.gsd, 0.02)


def _values(scene: Scene, grid: Grid, smooth: bool) -> np.ndarray:
    values = np.full(grid.box.shape, np.nan, np.float32)
    for source in reversed(scene.sources):
        # LANDFIRE files hold -9999 for nodata whatever their tag says.
        plain = replace(source, palette=None, colours=(0, 0, 0), fills=_FILL_VALUES)
        for cell in (cell.clipped(grid.box) for cell in grid.box.cells(1024)):
            if read := plain.read_on(grid.window(cell), smooth):
                np.copyto(values[cell.within(grid.box)], read[0][0], where=read[1])
    return values


def _keep_streams(fuel: np.ndarray, scene: Scene, grid: Grid) -> None:
    """Make a cell water if any finer cell in it is, so that no stream gets a gap."""
    finer = math.ceil(grid.gsd / scene.grid.gsd - 0.02)
    for cell in (
        cell.clipped(grid.box) for cell in grid.box.cells(max(1024 // finer, 1)) if finer > 1
    ):
        codes = _values(
            scene, grid.window(cell).resized(cell.width * finer, cell.height * finer), False
        )
        fuel[cell.within(grid.box)][
            (codes == WATER).reshape(cell.height, finer, cell.width, finer).any(axis=(1, 3))
        ] = WATER


def read_landscape(scenes: Mapping[str, Scene], grid: Grid) -> Landscape:
    if grid.width * grid.height > MAX_CELLS:
        raise OptionError(
            f"The fire could reach {grid.width * grid.height:,} cells, over the limit of "
            f"{MAX_CELLS:,}; give a larger --cell-size or fewer --hours."
        )
    layers = {name: _values(scene, grid, smooth=name != "fuel") for name, scene in scenes.items()}
    if "fuel" in scenes:
        _keep_streams(layers["fuel"], scenes["fuel"], grid)
    most = {name: float(np.nan_to_num(layer).max()) for name, layer in layers.items()}
    if "canopy" in most and not (most["canopy"] == 0 or 1 < most["canopy"] <= 100):
        raise ImageryError(
            f"{scenes['canopy'].name} peaks at {most['canopy']:g}, so it is not cover in percent; "
            "rescale it, or give it as --canopy-density."
        )
    if most.get("canopy_density", 0) > 1 or (
        "canopy_density" in scenes and "int" in scenes["canopy_density"].sources[0].dtype
    ):
        layers["canopy_density"] /= 100  # LANDFIRE stores kg/m3 x 100.
    return Landscape.of(grid, **layers)


def read_ignition(ignition: Any, grid: Grid, options: LayerOptions) -> np.ndarray:
    """Return the shapes, in the grid's CRS, of LON,LAT or of a layer of points or perimeters."""
    name = layer_name(ignition)
    if isinstance(ignition, str) and (
        pair := re.fullmatch(r"\s*([-+]?\d+\.?\d*)\s*,\s*([-+]?\d+\.?\d*)\s*", ignition)
    ):
        ignition = float(pair[1]), float(pair[2])
    if isinstance(ignition, tuple | list):
        name, ignition = (
            f"--ignition {ignition[0]:g},{ignition[1]:g}",
            gpd.GeoSeries([shapely.Point(ignition)], crs=WGS84),
        )
    frame = read_layer(ignition, options)
    require_overlap(frame, name, grid, grid.reaches, "landscape")
    shapes = usable(in_crs(frame, name, grid.crs))
    if not grid.reaches(grid.to_pixels(shapes, None)).all():
        raise LayerError(
            f"Some of {name} is empty or lies off the landscape; remove it, or give larger rasters."
        )
    return shapes


def ignition_mask(shapes: np.ndarray, landscape: Landscape) -> np.ndarray:
    """Return the cells that burn at the start. Every shape must have something to burn."""
    grid, burnable = landscape.grid, landscape.fuel > 0
    pixels = grid.to_pixels(shapes, None)
    owners, cells = cells_under(pixels, grid)
    for index in np.setdiff1d(np.arange(len(shapes)), owners[burnable.take(cells)]):
        if len(shapes) > 1 and shapely.area(shapes[index]) > 0 and burnable.take(cells).any():
            continue
        own = cells[owners == index]
        ground = landscape.why_unburnable(*divmod(own[0], grid.width)) if len(own) else "nodata"
        raise LayerError(
            f"The ignition lies on {ground}, which does not burn; move it onto vegetation."
        )
    mask = np.zeros_like(burnable)
    mask.flat[cells] = True
    return mask & burnable


def cells_under(shapes: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Pair the indices of shapes, in pixel coordinates, with the flat indices of their cells."""
    bounds = shapely.bounds(shapes)
    small = grid.reaches(shapes) & ((bounds[:, 2:] - bounds[:, :2]).max(axis=1) <= 1)
    cols, rows = (
        ((bounds[small, :2] + bounds[small, 2:]) / 2)
        .clip(0, (grid.width - 1, grid.height - 1))
        .astype(int)
        .T
    )
    owners, cells = [np.flatnonzero(small)], [rows * grid.width + cols]
    for index in np.flatnonzero(grid.reaches(shapes) & ~small):
        box = Box.around(*bounds[index]).grown(1).clipped(grid.box)
        local = shapely.transform(shapes[index], lambda xy, box=box: xy - box[:2])
        rows, cols = np.nonzero(
            rasterize([local], box.shape, dtype="uint8", all_touched=local.area < 16)
        )
        owners.append(np.full(len(rows), index))
        cells.append((rows + box.row) * grid.width + cols + box.col)
    return np.concatenate(owners), np.concatenate(cells)
