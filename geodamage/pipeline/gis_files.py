"""The files that a GIS opens beside the buildings: coverage, flood polygons and the project."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..assessment import parcels
from ..assessment.record import RunRecord
from ..assessment.stored import StoredAssessment
from ..assessment.summary import MISSED, is_lower_bound
from ..formats import qgis, styles
from ..formats.cog import Legend
from ..formats.geopackage import write_layer
from ..formats.print_layout import PrintLayout
from ..geodesy import area_m2
from ..grid import Grid
from ..imagery import Source
from ..imagery.masks import traced

__all__ = [
    "buildings_style",
    "coverage_of",
    "flood_classes",
    "parcels_style",
    "write_coverage",
    "write_flood",
    "write_project",
]

_FLOOD_COLOURS = {"water": "#2c7fb8", "flooded_roads": "#d95f0e"}
_SMALLEST_FLOOD_PX = 16


def coverage_of(sources: Mapping[str, Sequence[Source]], grid: Grid) -> gpd.GeoDataFrame:
    """Return the extent, date and pixel size of each `post` and `pre` file."""
    listed = [(date, source) for date, group in sources.items() for source in group]
    columns = {
        "name": [source.name for _, source in listed],
        "date": pd.array([s.date and s.date.isoformat() for _, s in listed], "string"),
        "gsd_m": [round(source.grid.gsd, 4) for _, source in listed],
        "image": [date for date, _ in listed],
    }
    extents = grid.to_map(np.array([grid.outline_of(source.grid) for _, source in listed]))
    return gpd.GeoDataFrame(columns, geometry=extents, crs=grid.crs)


def write_coverage(folder: Path, coverage: gpd.GeoDataFrame, aoi: shapely.Geometry | None) -> None:
    style = styles.qml(styles.outline_style("#ffffff"))
    write_layer(folder / "coverage.gpkg", "coverage", coverage, style)
    if aoi is not None:
        frame = gpd.GeoDataFrame(geometry=[aoi], crs=coverage.crs)
        write_layer(folder / "coverage.gpkg", "aoi", frame, style)


def buildings_style(result: StoredAssessment, shapes: np.ndarray) -> Element:
    return styles.buildings_style(shapes, result.task, [*result.legend], [*result.legend.values()])


def parcels_style(result: StoredAssessment) -> Element:
    """Colour parcels like buildings. Our columns follow the buildings, so QGIS locks them."""
    style = buildings_style(result, np.array([], object))
    locked = SubElement(style, "editable")
    for name in parcels.COLUMNS:
        SubElement(locked, "field", name=name, editable="0")
    return style


def flood_classes(record: RunRecord) -> dict[str, list[int]]:
    """Return, for each layer of `flood.gpkg`, its classes in the flood mask."""
    model = record.models.get("flood")
    if model is None or model.kind != "segment":
        return {}
    flooded = set(model.flooded_classes or ())
    if record.tells_flooded:
        flooded -= set(model.building_classes)
    roads = {name for name in flooded if "road" in name.lower()}
    water = (flooded - roads) | {name for name in model.classes[1:] if "water" in name.lower()}
    return {
        layer: sorted(map(model.classes.index, names))
        for layer, names in (("water", water - roads), ("flooded_roads", roads))
        if names
    }


def write_flood(result: StoredAssessment) -> None:
    """Write the flood mask's water and flooded roads as polygons."""
    for layer, classes in flood_classes(result.record).items():
        mask = result.open_mask("flood").sources[0]
        grid = mask.grid
        shapes = traced(mask, grid.to_pixels(result.coverage(), None), classes)
        shapes = grid.to_map(
            shapely.simplify(shapes[shapely.area(shapes) >= _SMALLEST_FLOOD_PX], 0.75)
        )
        areas = area_m2(shapes, grid.crs, grid.unit if result.record.has_scale else None)
        frame = gpd.GeoDataFrame({"area_m2": areas.round(2)}, geometry=shapes, crs=result.crs)
        style = styles.qml(styles.outline_style(_FLOOD_COLOURS[layer]))
        write_layer(result.folder / "flood.gpkg", layer, frame, style, geometry_type="Polygon")


def _print_layout(result: StoredAssessment) -> PrintLayout:
    record = result.record
    days = sorted({file.date for file in record.inputs.post if file.date})
    subtitle = [f"Assessed on {(record.updated or record.created)[:10]}."]
    if days:
        subtitle.insert(0, f"Imagery of {' to '.join(dict.fromkeys([days[0], days[-1]]))}.")
    notes = ["A model graded these buildings from above. It cannot see walls or interiors."]
    if is_lower_bound(result):
        notes.append(MISSED)
    licences = record.inventory.licences if record.inventory else []
    credits = [
        *(f"Imagery: {licence}" for licence in licences),
        *(f"Building outlines: {credit}" for credit in record.credits),
        *(f"Model {model.name}: {model.data}. {model.terms}" for model in record.models.values()),
        "Made with geodamage.",
    ]
    return PrintLayout(
        "Building damage assessment", " ".join(subtitle), "Buildings", notes, credits
    )


def write_project(result: StoredAssessment, folder: Path) -> None:
    """Write `project.qgz` for a draft that will be read from `folder`."""
    draft, crs, grid = result.folder, result.crs, result.grid
    is_photo = crs is None and grid.transform.is_identity
    buildings = "buildings.gpkg|layername=buildings"
    bounds = shapely.total_bounds(result.coverage())
    if is_photo:
        # QGIS draws an image with no georeferencing downwards from the origin, at negative y.
        buildings = "coverage.gpkg|layername=buildings_on_photo"
        bounds = (0, -grid.height, grid.width, 0)
        mirrored = result.buildings.set_geometry(result.buildings.scale(1, -1, origin=(0, 0)))
        write_layer(draft / "coverage.gpkg", "buildings_on_photo", mirrored, use_arrow=True)

    def vector(name: str, file: str, layer: str, style: Element) -> qgis.ProjectLayer:
        layer_crs = result.reviews.stored_crs if layer == "reviews" else crs
        return qgis.ProjectLayer(name, f"{file}|layername={layer}", layer_crs, style)

    def layers() -> Iterator[qgis.ProjectLayer]:
        if not is_photo:
            outline = styles.outline_style("#ffffff")
            yield vector("Imagery coverage", "coverage.gpkg", "coverage", outline)
            yield vector("Reviews", "reviews.gpkg", "reviews", styles.reviews_style())
        style = buildings_style(result, result.buildings.geometry.to_numpy())
        yield qgis.ProjectLayer("Buildings", buildings, crs, style)
        if not is_photo:
            for layer in flood_classes(result.record):
                outline = styles.outline_style(_FLOOD_COLOURS[layer])
                yield vector(layer.replace("_", " ").capitalize(), "flood.gpkg", layer, outline)
            if result.record.inputs.parcels:
                source = "parcels.gpkg|layername=parcels"
                yield qgis.ProjectLayer("Parcels", source, crs, parcels_style(result), False)
        for task, mask in result.record.masks.items():
            legend = qgis.mask_style(Legend(mask.classes, mask.colours))
            name = f"{task.capitalize()} mask"
            yield qgis.ProjectLayer(name, f"{task}.tif", crs, legend, task in result.pixel_masks)
        for date, scene in result.scenes.items():
            label = "After" if date == "post" else "Before"
            yield from qgis.imagery_layers(scene, label, draft, folder)

    qgis.write_project(draft / "project.qgz", list(layers()), crs, bounds, _print_layout(result))
