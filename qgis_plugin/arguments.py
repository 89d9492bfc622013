"""Turns the values in a Processing form into the arguments of a command."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qgis import core
from qgis.core import QgsProcessingException

from .forms import EXTENT, POINT, TEXT, kind_of, label_of, offered
from .installation import Declaration

_WGS84 = "EPSG:4326"
_POINTS_ON_A_SIDE = 20


@dataclass
class Form:
    """The values that a tool was given, and a folder for the copies of its layers."""

    tool: core.QgsProcessingAlgorithm
    values: dict[str, Any]
    context: core.QgsProcessingContext
    scratch: Path

    def arguments(self, declarations: Sequence[Declaration]) -> tuple[list[str], list[str]]:
        """Return the options, and then the arguments that are known by their position."""
        options: list[str] = []
        positional: list[str] = []
        for declaration in offered(declarations):
            if declaration.name == "output":
                continue
            if declaration.type == "bool":
                options += self._switch(declaration)
                continue
            texts = self._texts(declaration)
            if declaration.required and not texts:
                raise QgsProcessingException(f"'{label_of(declaration)}' is empty; fill it in.")
            if len(texts) > 1 and not declaration.multiple:
                raise QgsProcessingException(
                    f"'{label_of(declaration)}' is given in two ways; empty one of them."
                )
            if declaration.flag:
                options += [f"{declaration.flag}={text}" for text in texts]
            else:
                positional += texts
        return options, positional

    def _asks(self, name: str) -> tuple[dict[str, Any], str, core.QgsProcessingContext]:
        return self.values, name, self.context

    def _has(self, name: str) -> bool:
        value = self.values.get(name)
        is_empty = value is None or value == core.NULL or value in ("", [])
        return not is_empty and self.tool.parameterDefinition(name) is not None

    def _switch(self, declaration: Declaration) -> list[str]:
        is_on = self.tool.parameterAsBoolean(*self._asks(declaration.name.upper()))
        if is_on == bool(declaration.default):
            return []
        return [declaration.flag if is_on else declaration.opposite_flag]

    def _texts(self, declaration: Declaration) -> list[str]:
        name = declaration.name.upper()
        texts = self._given(declaration) if self._has(name) else []
        if self._has(name + TEXT):
            texts += self._typed(name + TEXT, declaration.multiple)
        if self._has(name + POINT):
            crs = core.QgsCoordinateReferenceSystem(_WGS84)
            point = self.tool.parameterAsPoint(*self._asks(name + POINT), crs)
            texts.append(f"{point.x()},{point.y()}")
        if declaration.name == "aoi" and self._has(EXTENT):
            texts.append(self._extent())
        return texts

    def _typed(self, name: str, multiple: bool) -> list[str]:
        text = self.tool.parameterAsString(*self._asks(name))
        parts = text.split(";") if multiple else [text]
        return [part.strip() for part in parts if part.strip()]

    def _given(self, declaration: Declaration) -> list[str]:
        kind = kind_of(declaration)
        name = declaration.name.upper()
        asks = self._asks(name)
        if kind == "rasters":
            return [self._raster(each, name) for each in self.tool.parameterAsLayerList(*asks)]
        if kind == "raster":
            return [self._raster(self.tool.parameterAsRasterLayer(*asks), name)]
        if kind in ("layer", "table"):
            return [self._copy(name, as_table=kind == "table")]
        if kind == "crs":
            crs = self.tool.parameterAsCrs(*asks)
            return [_crs_text(crs)] if crs.isValid() else []
        if kind == "choice":
            value = declaration.choices[self.tool.parameterAsEnum(*asks)]
        elif kind == "int":
            value = self.tool.parameterAsInt(*asks)
        elif kind == "float":
            value = self.tool.parameterAsDouble(*asks)
        else:
            texts = self._typed(name, declaration.multiple)
            return [] if texts == [declaration.default] else texts
        # A command may treat an option that is left out differently from one that is given.
        return [] if value == declaration.default else [str(value)]

    def _raster(self, layer: core.QgsRasterLayer | None, name: str) -> str:
        if layer is None:
            raise QgsProcessingException(self.tool.invalidRasterError(self.values, name))
        if layer.providerType() != "gdal":
            raise QgsProcessingException(
                f"The layer '{layer.name()}' comes from a map service. Save it as a GeoTIFF with "
                "Export > Save As, and choose that."
            )
        stored = layer.dataProvider().crs()
        if stored.isValid() and layer.crs() != stored:
            raise QgsProcessingException(
                f"The layer '{layer.name()}' has another CRS in QGIS than in its file. Write the "
                "right one into the file with Raster > Projections > Assign Projection."
            )
        return layer.source().removeprefix("/vsicurl/")

    def _copy(self, name: str, as_table: bool) -> str:
        """Save a layer as QGIS shows it: with its selection, filter, joins, CRS and edits."""
        source = self.tool.parameterAsSource(*self._asks(name))
        if source is None:
            raise QgsProcessingException(self.tool.invalidSourceError(self.values, name))
        features = source.getFeatures(
            core.QgsFeatureRequest(), core.QgsProcessingFeatureSource.FlagSkipGeometryValidityChecks
        )
        shape = core.QgsWkbTypes.NoGeometry if as_table else source.wkbType()
        path = self._path(name, source.sourceName(), shape)
        writer = self._writer(path, _storable_fields(source), shape, source.sourceCrs())
        count = 0
        for feature in features:
            if not writer.addFeature(feature):
                raise QgsProcessingException(f"Cannot copy {path.stem}: {writer.errorMessage()}")
            count += 1
        if count == 0:
            raise QgsProcessingException(
                f"The layer '{source.sourceName()}' gives no features; check its selection."
            )
        return str(path)

    def _extent(self) -> str:
        """Save the extent as a polygon, with enough points to keep its shape in another CRS."""
        rectangle = self.tool.parameterAsExtent(*self._asks(EXTENT))
        feature = core.QgsFeature()
        feature.setGeometry(core.QgsGeometry.fromRect(rectangle).densifyByCount(_POINTS_ON_A_SIDE))
        crs = self.tool.parameterAsExtentCrs(*self._asks(EXTENT))
        path = self._path(EXTENT, "extent", core.QgsWkbTypes.Polygon)
        self._writer(path, core.QgsFields(), core.QgsWkbTypes.Polygon, crs).addFeature(feature)
        return str(path)

    def _path(self, parameter: str, layer_name: str, shape: Any) -> Path:
        """Return where to copy a layer. It keeps its name, as that appears in reports."""
        folder = self.scratch / parameter.lower()
        folder.mkdir()
        stem = re.sub(r"[^\w -]", "_", layer_name)[:60].strip() or "layer"
        return folder / (f"{stem}.csv" if shape == core.QgsWkbTypes.NoGeometry else f"{stem}.gpkg")

    def _writer(
        self, path: Path, fields: core.QgsFields, shape: Any, crs: core.QgsCoordinateReferenceSystem
    ) -> core.QgsVectorFileWriter:
        """Return a writer, which finishes its file when the last reference to it goes."""
        options = core.QgsVectorFileWriter.SaveVectorOptions()
        options.fileEncoding = "UTF-8"
        options.driverName = core.QgsVectorFileWriter.driverForExtension(path.suffix)
        if path.suffix == ".gpkg":
            options.layerOptions = ["SPATIAL_INDEX=NO"]
            options.layerName = "features"
        writer = core.QgsVectorFileWriter.create(
            str(path), fields, shape, crs, self.context.transformContext(), options
        )
        if writer.hasError():
            raise QgsProcessingException(f"Cannot copy {path.stem}: {writer.errorMessage()}")
        return writer


def _storable_fields(source: core.QgsProcessingFeatureSource) -> core.QgsFields:
    """Rename a column called fid unless it can number the rows, which a GeoPackage makes it do."""
    fields = core.QgsFields()
    for index, field in enumerate(source.fields().toList()):
        if field.name().lower() == "fid":
            values = source.uniqueValues(index)
            are_numbers = all(isinstance(value, int) and value > 0 for value in values)
            if not are_numbers or len(values) != source.featureCount():
                field.setName("fid_of_layer")
        fields.append(field)
    return fields


def _crs_text(crs: core.QgsCoordinateReferenceSystem) -> str:
    return crs.authid() if crs.authid().startswith("EPSG:") else crs.toWkt()
