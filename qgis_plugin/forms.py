"""Turns a command's declarations into the fields of a Processing form."""

from __future__ import annotations

import html
from collections.abc import Iterator, Sequence

from qgis import core
from qgis.core import QgsProcessingParameterDefinition as Parameter

from .installation import Declaration

TEXT = "_TEXT"
"""Ends the name of a field in which to type what is not an open layer."""
POINT = "_POINT"
EXTENT = "EXTENT"
# These say how to read a file, and QGIS has read the layers already.
_LEFT_OUT = ("layer", "encoding")
_LABELS = {
    "rasters": "Imagery from after the event",
    "pre": "Imagery from before the event (--pre)",
    "aoi": "Area of interest (--aoi)",
    "assessment": "Folder of the assessment",
    "by": "Count by districts (--by)",
    "output": "Output folder (-o)",
}
_UNITS = {
    "METRES": "metres",
    "PIXELS": "pixels",
    "M2": "square metres",
    "M_S": "metres per second",
    "DEG": "degrees",
    "N|Nm": "pixels, or metres as in 40m",
    "YYYY-MM-DD": "YYYY-MM-DD",
}


def offered(declarations: Sequence[Declaration]) -> list[Declaration]:
    return [each for each in declarations if each.name not in _LEFT_OUT]


def kind_of(declaration: Declaration) -> str:
    """Tell what sort of value a parameter takes, which decides its field."""
    if declaration.choices:
        return "choice"
    if declaration.type in ("bool", "int", "float"):
        return declaration.type
    words = declaration.metavar.rstrip(".").split("|")
    if "RASTER" in words:
        return "rasters" if declaration.multiple else "raster"
    for word, kind in (("LAYER", "layer"), ("TABLE", "table"), ("DIR", "folder"), ("F", "column")):
        if word in words:
            return kind
    return "crs" if "CRS" in words else "text"


def label_of(declaration: Declaration) -> str:
    words = (declaration.flag or declaration.name).lstrip("-").replace("-", " ")
    label = _LABELS.get(declaration.name, words.capitalize())
    unit = _UNITS.get(declaration.metavar)
    return f"{label} ({unit})" if unit else label


def fields_for(
    declarations: Sequence[Declaration], main: Sequence[str], makes_folder: bool
) -> Iterator[Parameter]:
    """Yield the form's fields. All but the inputs and those named in `main` are folded away."""
    layers = [each.name.upper() for each in declarations if kind_of(each) == "layer"]
    for declaration in offered(declarations):
        if declaration.name == "output" and makes_folder:
            yield core.QgsProcessingParameterFolderDestination("OUTPUT", label_of(declaration))
            continue
        field = _field(declaration, next(iter(layers), ""))
        field.setHelp(html.escape(f"{declaration.help} {declaration.flag or ''}"))
        is_input = kind_of(declaration) in ("rasters", "raster", "layer", "table")
        is_main = is_input or declaration.required or declaration.name in main
        yield field if is_main else _advanced(field)
        yield from _alternatives(declaration)


def _advanced(field: Parameter) -> Parameter:
    field.setFlags(field.flags() | Parameter.FlagAdvanced)
    return field


def _field(declaration: Declaration, layer_of_columns: str) -> Parameter:
    kind = kind_of(declaration)
    names = declaration.name.upper(), label_of(declaration)
    optional = not declaration.required
    default = declaration.default
    if kind == "bool":
        return core.QgsProcessingParameterBoolean(*names, bool(default))
    if kind in ("int", "float"):
        number = core.QgsProcessingParameterNumber
        return number(*names, number.Integer if kind == "int" else number.Double, default, optional)
    if kind == "choice":
        choices = declaration.choices
        index = choices.index(default) if default in choices else None
        return core.QgsProcessingParameterEnum(*names, choices, False, index, optional)
    if kind == "rasters":
        raster = core.QgsProcessing.TypeRaster
        return core.QgsProcessingParameterMultipleLayers(*names, raster, optional=True)
    if kind == "raster":
        return core.QgsProcessingParameterRasterLayer(*names, optional=optional)
    if kind in ("layer", "table"):
        shapes = [core.QgsProcessing.TypeVector]
        if declaration.name in ("aoi", "parcels", "by"):
            shapes = [core.QgsProcessing.TypeVectorPolygon]
        return core.QgsProcessingParameterFeatureSource(*names, shapes, optional=True)
    if kind == "folder":
        folder = core.QgsProcessingParameterFile.Folder
        return core.QgsProcessingParameterFile(*names, folder, optional=optional)
    if kind == "column" and layer_of_columns:
        return core.QgsProcessingParameterField(*names, None, layer_of_columns, optional=optional)
    if kind == "crs":
        return core.QgsProcessingParameterCrs(*names, optional=optional)
    return core.QgsProcessingParameterString(*names, default, optional=optional)


def _alternatives(declaration: Declaration) -> Iterator[Parameter]:
    """Yield the other ways of giving an input: as a point, as an extent, or as text."""
    name = declaration.name.upper()
    if "LON,LAT" in declaration.metavar:
        yield core.QgsProcessingParameterPoint(name + POINT, "Or a point on the map", optional=True)
    elif declaration.name == "aoi":
        label = "Or an extent, such as that of the map canvas"
        yield core.QgsProcessingParameterExtent(EXTENT, label, optional=True)
    elif "COLUMN" in declaration.metavar:
        label = "And by these columns of the buildings, with ; between them"
        yield core.QgsProcessingParameterString(name + TEXT, label, optional=True)
    elif declaration.name == "rasters":
        label = "Or the path or URL of a folder, zip or catalog of imagery"
        yield core.QgsProcessingParameterString(name + TEXT, label, optional=True)
    elif kind_of(declaration) in ("rasters", "layer"):
        label = f"{label_of(declaration)}, as a path, URL or name"
        field = core.QgsProcessingParameterString(name + TEXT, label, optional=True)
        field.setHelp(html.escape(declaration.help))
        yield _advanced(field)
