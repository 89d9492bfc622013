"""Putting a layer on the imagery, and saying why when it does not land there."""

from __future__ import annotations

from collections.abc import Callable

import geopandas as gpd
import numpy as np
import shapely

from ..errors import LayerError
from ..geodesy import WGS84, crs_name, parse_crs, reproject, same_crs
from ..grid import Grid

__all__ = ["in_crs", "lacks_geometry", "require_overlap", "surroundings", "usable"]

_SAMPLE = 2000
_SLICE = 100_000
_DEGREE_M = 110_000


def _crs_of(frame: gpd.GeoDataFrame) -> str | None:
    return frame.crs.to_wkt() if frame.crs else frame.attrs.get("likely_crs")


def _moved(geometries: np.ndarray, source: str | None, target: str | None) -> np.ndarray:
    """Reproject, leaving None for a geometry that has no place in the target CRS."""

    def move(points: np.ndarray) -> np.ndarray:
        return np.column_stack([reproject(points[:, :2], source, target), points[:, 2:]])

    # A large layer's coordinates are held a slice at a time, and its shapes copied only if needed.
    result = geometries.copy()
    for start in range(0, len(result), _SLICE):
        part = result[start : start + _SLICE]
        xy, owner = shapely.get_coordinates(part, return_index=True)
        part[owner[~np.isfinite(reproject(xy, source, target)).all(axis=1)]] = None
        if not same_crs(source, target):
            part[:] = shapely.transform(part, move, include_z=None)
    return result


def in_crs(frame: gpd.GeoDataFrame, name: str, crs: str | None) -> np.ndarray:
    """Return a layer's geometries in the imagery's CRS, or as they are if neither has one."""
    if crs is None and frame.crs is not None:
        raise LayerError(
            f"{name} has a CRS but the imagery has none; give --raster-crs, or a layer with no CRS "
            "in the image's own coordinates."
        )
    if crs is not None and _crs_of(frame) is None:
        raise LayerError(
            f"{name} has no CRS; give it with --crs (the imagery's is {crs_name(crs)})."
        )
    return _moved(frame.geometry.to_numpy(), _crs_of(frame), crs)


def surroundings(frame: gpd.GeoDataFrame, metres: float) -> gpd.GeoDataFrame | None:
    """Return one box in degrees that reaches some way past a layer, if its place is known."""
    crs = _crs_of(frame)
    xy = reproject(shapely.get_coordinates(frame.geometry.to_numpy()), crs, WGS84)
    xy = xy[(np.abs(xy) <= (180, 90)).all(axis=1)]
    if crs is None or not len(xy):
        return None
    reach = metres / _DEGREE_M / np.array([np.cos(np.radians(np.abs(xy[:, 1]).max())), 1])
    box = shapely.box(*(xy.min(axis=0) - reach), *(xy.max(axis=0) + reach))
    return gpd.GeoDataFrame(geometry=[box], crs=WGS84)


def lacks_geometry(frame: gpd.GeoDataFrame) -> np.ndarray:
    geometries = frame.geometry.to_numpy()
    return np.asarray(shapely.is_missing(geometries) | shapely.is_empty(geometries))


def usable(geometries: np.ndarray) -> np.ndarray:
    """Return flat, valid shapes to measure with, and None for empty ones."""
    flat = np.array(geometries, object)
    raised = shapely.has_z(flat) | shapely.has_m(flat)
    flat[raised] = shapely.force_2d(flat[raised])
    broken = ~shapely.is_valid(flat) & ~shapely.is_missing(flat)
    flat[broken] = shapely.make_valid(flat[broken], method="structure")
    flat[shapely.is_empty(flat)] = None
    return np.asarray(flat)


def _extent(xy: np.ndarray) -> str:
    (left, bottom), (right, top) = xy.min(axis=0), xy.max(axis=0)
    return f"x {left:.8g} to {right:.8g}, y {bottom:.8g} to {top:.8g}"


def require_overlap(
    frame: gpd.GeoDataFrame,
    name: str,
    grid: Grid,
    reaches: Callable[[np.ndarray], np.ndarray],
    ground: str = "imagery",
) -> None:
    """Stop, with both extents and any likely mistake, if no feature meets the imagery.

    `reaches` tells which geometries, in the grid's pixel coordinates, lie on imagery.
    """
    for start in range(0, len(frame), _SLICE):
        shapes = usable(in_crs(frame.iloc[start : start + _SLICE], name, grid.crs))
        if reaches(grid.to_pixels(shapes, None)).any():
            return
    xy = shapely.get_coordinates(frame.geometry.to_numpy())
    crs = _crs_of(frame) if grid.crs else None
    if not len(xy):
        raise LayerError(f"No row of {name} has a geometry; check its coordinate columns.")
    few = xy[:: len(xy) // _SAMPLE + 1]
    guesses = {"swapping latitude and longitude (x and y) would fit": (few[:, ::-1], crs)}
    if grid.crs:
        guesses["the opposite sign of longitude would fit"] = (few * (-1, 1), crs)
        for other in (grid.crs, WGS84, parse_crs(3857, "")):
            advice = "--crs" if frame.attrs.get("assumed_crs") else "setting the layer's CRS to"
            guesses[f"{advice} {crs_name(other)} would fit"] = (few, other)
    fits = (text for text, guess in guesses.items() if reaches(_points(grid.locate(*guess))).any())
    corners = shapely.get_coordinates(grid.to_map(np.array([shapely.box(*grid.box.bounds)])))
    raise LayerError(
        f"Nothing in {name} falls on the {ground}: the layer spans {_extent(xy)} and the {ground} "
        f"{_extent(reproject(corners, grid.crs, crs))} ({crs_name(crs) or 'no CRS'}); "
        f"{next(fits, 'check that both are of the same place')}."
    )


def _points(xy: np.ndarray) -> np.ndarray:
    return np.asarray(shapely.points(xy[np.isfinite(xy).all(axis=1)]))
