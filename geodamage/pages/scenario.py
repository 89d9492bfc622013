"""The files of a fire spread scenario: rasters, perimeters, buildings, and their QGIS styles."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement

import cv2
import geopandas as gpd
import numpy as np
import rasterio
import rioxarray  # noqa: F401  (adds the .rio accessor)
import shapely
import xarray
from rasterio.features import shapes

from ..box import Box
from ..fire.ensemble import Ensemble
from ..fire.scenario import Scenario
from ..formats import styles
from ..formats.geopackage import write_layer
from ..grid import Grid, apply
from ..palette import NOT_ASSESSED_COLOUR
from .scenario_map import BUILDING_CLASSES, BURN_COLOURS, UNKNOWN, write_map

__all__ = ["FILES", "as_array", "write_scenario"]

FILES = (
    "burn-probability.tif",
    "burn-probability.qml",
    "arrival-hours.tif",
    "arrival-hours.qml",
    "perimeters.gpkg",
    "buildings.gpkg",
    "scenario.json",
    "map.html",
)
_PERIMETER_PROBABILITIES = (0.1, 0.5, 0.9)


class _Stop(NamedTuple):
    """One colour of a raster's ramp."""

    value: float
    colour: str
    alpha: int = 255


def as_array(ensemble: Ensemble, grid: Grid) -> xarray.DataArray:
    """Return the burn probability with its times and georeferencing."""
    coordinates: dict[str, Any] = {
        "time": ("time", ensemble.hours, {"long_name": "hours since ignition"})
    }
    if grid.transform.b == grid.transform.d == 0:
        diagonal = np.arange(max(grid.width, grid.height))[:, None] + np.full(2, 0.5)
        middles = apply(grid.transform, diagonal)
        coordinates |= {"y": middles[: grid.height, 1], "x": middles[: grid.width, 0]}
    array = xarray.DataArray(
        ensemble.probability, coordinates, ("time", "y", "x"), "burn_probability"
    )
    array.rio.write_crs(grid.crs, inplace=True)
    array.rio.write_transform(grid.transform, inplace=True)
    return array.rio.write_nodata(np.nan, inplace=True)


def write_scenario(folder: Path, scenario: Scenario) -> None:
    """Write every file but the record."""
    ensemble, grid = scenario.ensemble, scenario.landscape.grid
    path = folder / "burn-probability.tif"
    _write_raster(path, grid, ensemble.probability, [f"{hour:g} h" for hour in ensemble.hours])
    stops = map(_Stop, (0.0001, 0.25, 0.5, 0.75, 1), BURN_COLOURS)
    _write_ramp(path, len(ensemble.hours), [_Stop(0, BURN_COLOURS[0], alpha=0), *stops])

    path = folder / "arrival-hours.tif"
    _write_raster(path, grid, ensemble.arrival[None], ["mean hour of arrival"])
    hours = np.linspace(0, ensemble.hours[-1], len(BURN_COLOURS))
    _write_ramp(path, 1, list(map(_Stop, hours, reversed(BURN_COLOURS))))

    write_layer(
        folder / "perimeters.gpkg",
        "perimeters",
        _perimeters(ensemble, grid),
        styles.qml(styles.outline_style(BURN_COLOURS[-1])),
        geometry_type="MultiPolygon",
    )
    if scenario.buildings is not None:
        style = _buildings_style(scenario.buildings)
        write_layer(folder / "buildings.gpkg", "buildings", scenario.buildings, style)
    write_map(folder / "map.html", scenario)


def _write_raster(path: Path, grid: Grid, bands: np.ndarray, names: list[str]) -> None:
    # GDAL may not report a full disk, so Python writes the file.
    with rasterio.MemoryFile() as memory:
        with memory.open(
            driver="GTiff",
            width=grid.width,
            height=grid.height,
            count=len(bands),
            crs=grid.crs,
            transform=grid.transform,
            dtype="float32",
            nodata=np.nan,
            compress="deflate",
            zlevel=3,
            tiled=True,
            interleave="band",
            bigtiff="if_safer",
        ) as raster:
            raster.write(bands)
            raster.descriptions = names
            raster.update_tags(NOTE="A scenario, not a forecast")
        path.write_bytes(memory.read())


def _write_ramp(raster: Path, band: int, stops: list[_Stop]) -> None:
    """Write the style that QGIS finds beside a raster."""
    root = Element("qgis", version="3.16.0")
    renderer = SubElement(
        SubElement(root, "pipe"),
        "rasterrenderer",
        classificationMin=str(stops[0].value),
        classificationMax=str(stops[-1].value),
        type="singlebandpseudocolor",
        band=str(band),
        opacity="0.75",
    )
    shader = SubElement(
        SubElement(renderer, "rastershader"), "colorrampshader", colorRampType="INTERPOLATED"
    )
    for value, colour, alpha in stops:
        label = f"{value:g}"
        SubElement(shader, "item", value=label, label=label, color=colour, alpha=str(alpha))
    raster.with_suffix(".qml").write_text(styles.qml(root), "utf-8")


def _perimeters(ensemble: Ensemble, grid: Grid) -> gpd.GeoDataFrame:
    """Return the outlines for each time and probability. The largest come first, to lie beneath."""
    rows = []
    for hour, band in zip(ensemble.hours[::-1], ensemble.probability[::-1], strict=True):
        for level in _PERIMETER_PROBABILITIES:
            inside = (band >= level - 1e-6).view(np.uint8)
            box = Box(*cv2.boundingRect(inside))
            if box.empty:
                continue
            part = np.ascontiguousarray(inside[box.within(grid.box)])
            found = shapes(part, part, transform=grid.window(box).transform)
            outline = shapely.multipolygons([shapely.geometry.shape(one) for one, _ in found])
            hectares = round(np.count_nonzero(part) * grid.gsd**2 / 1e4, 2)
            rows.append((hour, level, hectares, outline))
    return gpd.GeoDataFrame(
        rows, columns=["hours", "probability", "area_ha", "geometry"], crs=grid.crs
    )


def _buildings_style(buildings: gpd.GeoDataFrame) -> str:
    cases = " ".join(
        f"WHEN p_reached >= {kind.least:f} THEN '{kind.label}'"
        for kind in reversed(BUILDING_CLASSES)
    )
    style = styles.categories(
        f"CASE {cases} ELSE '{UNKNOWN}' END",
        [*(kind.label for kind in BUILDING_CLASSES), UNKNOWN],
        [*(kind.colour for kind in BUILDING_CLASSES), NOT_ASSESSED_COLOUR],
        styles.is_points(buildings.geometry.to_numpy()),
    )
    return styles.qml(style)
