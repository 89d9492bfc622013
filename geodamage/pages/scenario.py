"""The files of a fire spread scenario: rasters, perimeters, buildings, styles and a map."""

from __future__ import annotations

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement

import cv2
import geopandas as gpd
import numpy as np
import rasterio
import rioxarray  # noqa: F401  (adds the .rio accessor)
import shapely
import xarray
from rasterio.features import shapes
from rasterio.warp import reproject

from ..fire.ensemble import Ensemble
from ..fire.landscape import Landscape
from ..formats import styles
from ..formats.geopackage import write_layer
from ..grid import Grid, apply
from ..layers import usable
from ..palette import GRADE_COLOURS, NOT_ASSESSED, NOT_ASSESSED_COLOUR, rgb
from .map_tiles import Frame
from .pictures import data_url
from .rendering import offline_map
from .web_map import columns_data, shapes_data

__all__ = ["FILES", "FORMAT", "as_array", "describe", "write_scenario"]

FORMAT = 1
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
_RAMP = ("#ffffb2", "#fecc5c", "#fd8d3c", "#f03b20", "#bd0026")
_LEVELS = (0.1, 0.5, 0.9)
_BANDS = (
    "not reached in any run",
    "reached in under 10%",
    "reached in 10 to 50%",
    "reached in 50% or more",
)
_MAP_SIDE = 1600


def describe(
    ensemble: Ensemble, grid: Grid, buildings: gpd.GeoDataFrame | None, step_hours: float, runs: int
) -> list[str]:
    """Return the scenario in words."""
    last, hectares = np.nan_to_num(ensemble.probability[-1]), grid.gsd**2 / 1e4
    lines = [
        (
            f"A scenario, not a forecast: {runs:,} runs, in steps of {step_hours:.3g} hours on "
            f"{grid.gsd:.0f} m cells."
        ),
        (
            f"After {ensemble.hours[-1]:g} hours, {last.sum() * hectares:,.0f} ha burn on average, "
            f"and {(last >= 0.1).sum() * hectares:,.0f} ha in at least one run in ten."
        ),
    ]
    if buildings is not None:
        chance, status = buildings["p_reached"], buildings["status"]
        lines.append(
            f"Of {len(buildings):,} buildings, fire reaches {(chance >= 0.5).sum():,} in at least "
            f"half of the runs, and {(chance > 0).sum():,} in any."
        )
        if count := (status == "urban").sum():
            lines.append(
                f"{count:,} more stand in built-up areas that the fire touches. "
                "Spread from house to house is not modelled: they are not known to be safe."
            )
        if count := status.isin(["outside", "no-geometry"]).sum():
            lines.append(
                f"{count:,} are off the landscape or have no position, and have no probability."
            )
    return (
        lines
        + ["The fire reaches the edge of the rasters, and would go on beyond it."]
        * ensemble.at_edge
    )


def as_array(ensemble: Ensemble, grid: Grid) -> xarray.DataArray:
    coordinates: dict[str, Any] = {
        "time": ("time", ensemble.hours, {"long_name": "hours since ignition"})
    }
    if grid.transform.b == grid.transform.d == 0:
        middles = apply(
            grid.transform, np.arange(max(grid.width, grid.height))[:, None] + np.full(2, 0.5)
        )
        coordinates |= {"y": middles[: grid.height, 1], "x": middles[: grid.width, 0]}
    array = xarray.DataArray(
        ensemble.probability, coordinates, ("time", "y", "x"), "burn_probability"
    )
    return (
        array.rio.write_crs(grid.crs).rio.write_transform(grid.transform).rio.write_nodata(np.nan)
    )


def _write_raster(
    path: Path, grid: Grid, bands: np.ndarray, names: list[str], stops: list[tuple[float, str, int]]
) -> None:
    options = {
        "compress": "deflate",
        "zlevel": 3,
        "tiled": True,
        "interleave": "band",
        "bigtiff": "if_safer",
    }
    with rasterio.MemoryFile() as memory:
        with memory.open(
            "GTiff",
            grid.width,
            grid.height,
            len(bands),
            grid.crs,
            grid.transform,
            "float32",
            np.nan,
            **options,
        ) as raster:
            raster.write(bands)
            raster.descriptions = names
            raster.update_tags(NOTE="A scenario, not a forecast")
        path.write_bytes(memory.read())
    root = Element("qgis", version="3.16.0")
    span = {"classificationMin": str(stops[0][0]), "classificationMax": str(stops[-1][0])}
    renderer = SubElement(
        SubElement(root, "pipe"),
        "rasterrenderer",
        span,
        type="singlebandpseudocolor",
        band=str(len(bands)),
        opacity="0.75",
    )
    shader = SubElement(
        SubElement(renderer, "rastershader"), "colorrampshader", colorRampType="INTERPOLATED"
    )
    for value, colour, alpha in stops:
        SubElement(
            shader, "item", value=f"{value:g}", label=f"{value:g}", color=colour, alpha=str(alpha)
        )
    path.with_suffix(".qml").write_text(styles.qml(root), "utf-8")


def _perimeters(ensemble: Ensemble, grid: Grid) -> gpd.GeoDataFrame:
    rows = []
    for hour, band in list(zip(ensemble.hours, ensemble.probability, strict=True))[::-1]:
        for level in _LEVELS:
            inside = (band >= level - 1e-6).view(np.uint8)
            left, top, width, height = cv2.boundingRect(inside)
            if width:
                part = np.ascontiguousarray(inside[top : top + height, left : left + width])
                outline = shapely.multipolygons(
                    [shapely.geometry.shape(found) for found, _ in shapes(part, part)]
                )
                area = round(outline.area * grid.gsd**2 / 1e4, 2)
                rows.append(
                    (
                        hour,
                        level,
                        area,
                        shapely.transform(
                            outline,
                            lambda xy, corner=(left, top): apply(grid.transform, xy + corner),
                        ),
                    )
                )
    return gpd.GeoDataFrame(
        rows, columns=["hours", "probability", "area_ha", "geometry"], crs=grid.crs
    )


def write_scenario(
    folder: Path,
    ensemble: Ensemble,
    landscape: Landscape,
    ignition: np.ndarray,
    buildings: gpd.GeoDataFrame | None,
    notes: list[str],
) -> None:
    grid, last = landscape.grid, float(ensemble.hours[-1])
    stops = [
        (0.0, _RAMP[0], 0),
        *(
            (value, colour, 255)
            for value, colour in zip((0.0001, 0.25, 0.5, 0.75, 1), _RAMP, strict=True)
        ),
    ]
    _write_raster(
        folder / "burn-probability.tif",
        grid,
        ensemble.probability,
        [f"{hour:g} h" for hour in ensemble.hours],
        stops,
    )
    stops = [(last * index / 4, colour, 255) for index, colour in enumerate(_RAMP[::-1])]
    _write_raster(
        folder / "arrival-hours.tif", grid, ensemble.arrival[None], ["mean hour of arrival"], stops
    )
    write_layer(
        folder / "perimeters.gpkg",
        "perimeters",
        _perimeters(ensemble, grid),
        styles.qml(styles.outline_style(_RAMP[-1])),
        geometry_type="MultiPolygon",
    )
    if buildings is not None:
        tests = zip(("= 0", "< 0.1", "< 0.5", "<= 1"), _BANDS, strict=True)
        field = (
            "CASE "
            + " ".join(f"WHEN p_reached {test} THEN '{name}'" for test, name in tests)
            + f" ELSE '{NOT_ASSESSED}' END"
        )
        style = styles.categories(
            field,
            [*_BANDS, NOT_ASSESSED],
            [*GRADE_COLOURS, NOT_ASSESSED_COLOUR],
            styles.is_points(buildings.geometry.to_numpy()),
        )
        write_layer(folder / "buildings.gpkg", "buildings", buildings, styles.qml(style))
    _write_map(folder / "map.html", ensemble, landscape, ignition, buildings, notes)


def _relief(landscape: Landscape) -> np.ndarray:
    """Return an RGBA picture of the ground: green by its fuel, shaded by its slopes."""
    fuel = (landscape.fuel[..., None] / 1.4).clip(0, 1)
    picture = np.array([232, 228, 220]) * (1 - fuel) + np.array([186, 208, 168]) * fuel
    picture[landscape.water], picture[landscape.urban] = (150, 190, 225), (200, 196, 204)
    if landscape.elevation is not None and min(landscape.known.shape) > 1:
        down, across = np.gradient(landscape.elevation, landscape.grid.gsd)
        picture *= (0.95 + 0.35 * np.tanh(down + across))[..., None]
    return np.dstack([picture.clip(0, 255), landscape.known * 255]).astype(np.uint8)


def _write_map(
    path: Path,
    ensemble: Ensemble,
    landscape: Landscape,
    ignition: np.ndarray,
    buildings: gpd.GeoDataFrame | None,
    notes: list[str],
) -> None:
    grid = landscape.grid
    frame = Frame.over(grid, max(grid.gsd / 2, grid.gsd * max(grid.width, grid.height) / _MAP_SIDE))
    cell = np.zeros(frame.grid.box.shape, np.int32)
    numbers = np.arange(1, grid.width * grid.height + 1, dtype=np.int32).reshape(grid.box.shape)
    reproject(
        numbers,
        cell,
        grid.transform,
        src_crs=grid.crs,
        dst_transform=frame.grid.transform,
        dst_crs=frame.grid.crs,
    )

    def overlay(rgba: np.ndarray) -> str:
        colours = np.append(np.uint32(0), cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGRA).view(np.uint32))
        image = colours.take(cell).view(np.uint8).reshape(*cell.shape, 4)
        return data_url(cv2.imencode(".png", image)[1].tobytes(), "png")

    ramp = np.array([(0, 0, 0, 0), *((*rgb(colour), 255) for colour in _RAMP)], np.uint8)
    detail = Frame.over(grid, 1.0)
    shapes_ = np.zeros(0, object) if buildings is None else usable(buildings.geometry.to_numpy())
    kinds = [
        *zip(_BANDS, GRADE_COLOURS, strict=True),
        ("not known to be safe", NOT_ASSESSED_COLOUR),
    ]
    scale = 2 ** (detail.zoom - frame.zoom)
    data = {
        **detail.describe(),
        "metresPerPixel": detail.grid.gsd,
        "overlay": [
            (v * scale - o)
            for v, o in zip(
                np.add(frame.describe()["origin"] * 2, frame.grid.box.bounds).tolist(),
                detail.describe()["origin"] * 2,
                strict=True,
            )
        ],
        "view": detail.grid.outline_of(grid).bounds,
        "relief": overlay(_relief(landscape)),
        "hours": ensemble.hours.tolist(),
        "frames": [
            overlay(ramp[np.ceil(np.nan_to_num(band) * 5 - 1e-6).astype(int)])
            for band in ensemble.probability
        ],
        "ramp": _RAMP,
        "ignition": shapely.get_coordinates(
            shapely.point_on_surface(detail.grid.to_pixels(ignition, grid.crs))
        ).tolist(),
        "classes": [
            {"label": name, "colour": colour, "real": index < len(_BANDS)}
            for index, (name, colour) in enumerate(kinds)
        ],
        "reached": {
            int(i): ensemble.reached[:, i].round(4).tolist()
            for i in np.flatnonzero(ensemble.reached[-1])
        },
        "shapes": shapes_data(shapes_, grid.crs, detail.grid),
        "columns": {} if buildings is None else columns_data(buildings),
        "notes": notes,
    }
    offline_map("Fire spread scenario", ["shapes.js", "scenario.js"], data).save(str(path))
