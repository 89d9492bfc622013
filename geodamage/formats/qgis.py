"""`project.qgz`: a QGIS project of layers with relative paths."""

from __future__ import annotations

import os
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, tostring

import geopandas as gpd
import pyproj
import shapely
from rasterio.dtypes import _gdal_typename
from rasterio.warp import transform_bounds

from ..box import Box
from ..imagery import Scene, Source, gis_path
from .cog import Legend
from .print_layout import PrintLayout, layout_element

__all__ = ["ProjectLayer", "imagery_layers", "mask_style", "write_project"]

_SEPARATE_FILES = 12


@dataclass(frozen=True)
class ProjectLayer:
    name: str
    source: str
    """Relative to the project. A vector layer's has `|layername=`."""
    crs: str | None
    style: Element | None = None
    visible: bool = True


def _is_whole(path: str) -> bool:
    """Tell whether a path needs no folder before it. On Windows, isabs refuses `/vsicurl/`."""
    return os.path.isabs(path) or path.startswith("/")


def _pipe(renderer: str, **settings: str) -> tuple[Element, Element]:
    root = Element("qgis")
    return root, SubElement(
        SubElement(root, "pipe"),
        "rasterrenderer",
        {"type": renderer, "alphaBand": "-1", **settings},
    )


def mask_style(legend: Legend) -> Element:
    root, renderer = _pipe("paletted", band="1", opacity="0.6")
    palette = SubElement(renderer, "colorPalette")
    for value, (name, colour) in enumerate(zip(legend.names, legend.colours, strict=True)):
        SubElement(
            palette,
            "paletteEntry",
            value=str(value),
            color=colour,
            label=name,
            alpha="255" if value else "0",
        )
    return root


def _picture_style(scene: Scene, source: Source) -> Element | None:
    """Show the bands, and the stretch, that the models saw."""
    if source.palette or not source.colours:
        return None
    names = ("red", "green", "blue")
    bands = {f"{name}Band": str(band + 1) for name, band in zip(names, source.colours, strict=True)}
    alpha = source.alpha + 1 if source.alpha is not None and source.transparent else -1
    root, renderer = _pipe("multibandcolor", opacity="1", alphaBand=str(alpha), **bands)
    if not source.is_8_bit:
        stretch = scene.stretches[source.dtype]
        for name, offset, gain in zip(names, stretch.offset, stretch.gain, strict=True):
            contrast = SubElement(renderer, f"{name}ContrastEnhancement")
            for tag, text in (
                ("minValue", offset),
                ("maxValue", offset + 255 / gain),
                ("algorithm", "StretchToMinimumMaximum"),
            ):
                SubElement(contrast, tag).text = str(text)
    return root


def imagery_layers(scene: Scene, label: str, draft: Path, folder: Path) -> Iterator[ProjectLayer]:
    """Yield a scene's files, top first. Many alike become one VRT, written into `draft`."""
    groups: dict[object, list[Source]] = defaultdict(list)
    for source in scene.sources:
        transform = source.grid.transform
        alike = (
            len(scene.sources) > _SEPARATE_FILES
            and transform.is_rectilinear
            and transform.a > 0 > transform.e
        )
        if gis_path(source, folder):
            groups[
                (source.grid.crs, source.dtype, source.roles, source.date) if alike else source.path
            ].append(source)
    for number, sources in enumerate(groups.values(), 1):
        first = sources[0]
        name = f"{label}: {Path(first.name).name}"
        path = str(gis_path(first, folder))
        if len(sources) > 1:
            name = f"{label}: {len(sources):,} tiles"
            path = f"{label.lower()}-{number}.vrt"
            _mosaic(sources, folder).write(draft / path, "utf-8")
        yield ProjectLayer(name, path, first.grid.crs, _picture_style(scene, first))


def _mosaic(sources: Sequence[Source], folder: Path) -> ElementTree:
    first = sources[0]
    grid = first.grid.window(
        Box.around(*shapely.total_bounds([first.grid.outline_of(s.grid) for s in sources]))
    )
    root = Element("VRTDataset", rasterXSize=str(grid.width), rasterYSize=str(grid.height))
    SubElement(root, "SRS").text = grid.crs
    SubElement(root, "GeoTransform").text = ", ".join(map(str, grid.transform.to_gdal()))
    places = [
        (s, str(gis_path(s, folder)), grid.outline_of(s.grid).bounds) for s in reversed(sources)
    ]
    for band, role in enumerate(first.roles, 1):
        element = SubElement(
            root, "VRTRasterBand", dataType=_gdal_typename(first.dtype), band=str(band)
        )
        SubElement(element, "ColorInterp").text = role
        if first.alpha is None:
            SubElement(element, "NoDataValue").text = str(first.nodata or 0)
        for source, path, (left, top, right, bottom) in places:
            part = SubElement(element, "ComplexSource")
            is_relative = "0" if _is_whole(path) else "1"
            SubElement(part, "SourceFilename", relativeToVRT=is_relative).text = path
            SubElement(part, "SourceBand").text = str(band)
            rectangles = {
                "SrcRect": source.grid.box,
                "DstRect": (left, top, right - left, bottom - top),
            }
            for tag, numbers in rectangles.items():
                SubElement(
                    part,
                    tag,
                    dict(zip(("xOff", "yOff", "xSize", "ySize"), map(str, numbers), strict=True)),
                )
            SubElement(part, "UseMaskBand").text = "true"
    return ElementTree(root)


def _add_crs(parent: Element, crs: str | None) -> None:
    system = SubElement(parent, "spatialrefsys")
    if crs:
        parsed = pyproj.CRS(crs)
        SubElement(system, "wkt").text = parsed.to_wkt()
        SubElement(system, "authid").text = ":".join(parsed.to_authority() or ())
        SubElement(system, "description").text = parsed.name
        SubElement(system, "geographicflag").text = str(parsed.is_geographic).lower()


def _add_layer(tree: Element, stored: Element, layer: ProjectLayer, identifier: str) -> None:
    is_vector = "|layername=" in layer.source
    provider = "ogr" if is_vector else "gdal"
    source = layer.source
    if not _is_whole(source) and not source.startswith("../"):
        source = f"./{source}"
    SubElement(
        tree,
        "layer-tree-layer",
        id=identifier,
        name=layer.name,
        source=source,
        providerKey=provider,
        checked="Qt::Checked" if layer.visible else "Qt::Unchecked",
        expanded="1" if is_vector and layer.visible else "0",
    )
    element = SubElement(stored, "maplayer", type="vector" if is_vector else "raster")
    SubElement(element, "id").text = identifier
    SubElement(element, "datasource").text = source
    SubElement(element, "layername").text = layer.name
    SubElement(element, "provider").text = provider
    _add_crs(SubElement(element, "srs"), layer.crs)
    if layer.style is not None:
        element.extend(layer.style)


def _printed_map(
    bounds: Sequence[float], crs: str | None
) -> tuple[Sequence[float], Element | None]:
    """Return the bounds and CRS to print in. UTM replaces degrees, which stretch a map."""
    if not crs:
        return bounds, None
    if pyproj.CRS(crs).is_geographic:
        utm = gpd.GeoSeries([shapely.box(*bounds)], crs=crs).estimate_utm_crs().to_wkt()
        bounds = transform_bounds(crs, utm, *bounds)
        crs = utm
    element = Element("crs")
    _add_crs(element, crs)
    return bounds, element


def write_project(
    path: Path,
    layers: Sequence[ProjectLayer],
    crs: str | None,
    bounds: Sequence[float],
    layout: PrintLayout | None = None,
) -> None:
    """Write a project that opens on `bounds` with `layers` from top to bottom."""
    root = Element("qgis", version="3.22.0", projectname="")
    _add_crs(SubElement(root, "projectCrs"), crs)
    tree = SubElement(root, "layer-tree-group")
    stored = SubElement(root, "projectlayers")
    canvas = SubElement(root, "mapcanvas", name="theMapCanvas")
    extent = SubElement(canvas, "extent")
    for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), bounds, strict=True):
        SubElement(extent, tag).text = str(value)
    _add_crs(SubElement(canvas, "destinationsrs"), crs)
    for number, layer in enumerate(layers):
        identifier = f"geodamage_layer_{number}"
        _add_layer(tree, stored, layer, identifier)
        if layout and layer.name == layout.layer and layer.style is not None:
            page = layout_element(layout, identifier, layer.style, *_printed_map(bounds, crs))
            SubElement(root, "Layouts").append(page)
    properties = SubElement(root, "properties")
    SubElement(SubElement(properties, "Paths"), "Absolute", type="bool").text = "false"
    SubElement(SubElement(properties, "SpatialRefSys"), "ProjectionsEnabled", type="int").text = "1"
    if crs:
        # With an ellipsoid, the scale bar shows ground metres in every CRS, Web Mercator included.
        measure = SubElement(properties, "Measure")
        SubElement(measure, "Ellipsoid", type="QString").text = "EPSG:7030"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("project.qgs", tostring(root, "utf-8"))
