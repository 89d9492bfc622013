"""Run by QGIS's Python: edits an assessment's project and buildings as an analyst would."""

import os
import sys

from qgis import core
from qgis.PyQt.QtCore import QDate, QVariant

folder, moved, drawn = sys.argv[1:]
application = core.QgsApplication([], False)
application.initQgis()
project = core.QgsProject.instance()
assert project.read(f"{folder}/project.qgz")
(layer,) = project.mapLayersByName("Buildings")
with core.edit(layer):
    layer.addAttribute(core.QgsField("visited", QVariant.Date))
with core.edit(layer):
    first, second = list(layer.getFeatures())[:2]
    first["damage"] = "minor-damage"
    first["visited"] = QDate(2024, 9, 20)
    layer.updateFeature(first)
    layer.changeGeometry(second.id(), core.QgsGeometry.fromWkt(moved))
    feature = core.QgsVectorLayerUtils.createFeature(layer, core.QgsGeometry.fromWkt(drawn))
    feature["final_damage"] = "destroyed"
    layer.addFeature(feature)
layer.saveStyleToDatabase("mine", "", True, "")

points = core.QgsVectorLayer(f"Point?crs={layer.crs().authid()}", "roadblocks", "memory")
feature = core.QgsFeature()
feature.setGeometry(core.QgsGeometry.fromWkt(drawn).centroid())
points.dataProvider().addFeature(feature)
options = core.QgsVectorFileWriter.SaveVectorOptions()
options.layerName = "roadblocks"
options.actionOnExistingFile = core.QgsVectorFileWriter.CreateOrOverwriteLayer
path = f"{folder}/buildings.gpkg"
core.QgsVectorFileWriter.writeAsVectorFormatV3(points, path, project.transformContext(), options)
assert project.write()
del layer, first, second
project.clear()
application.exitQgis()
os._exit(0)
