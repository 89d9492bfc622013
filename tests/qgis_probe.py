"""Run by QGIS's Python: opens a project or a file, renders it, and prints what its layers are."""

import json
import os
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

from qgis import core
from qgis.PyQt.QtCore import QSize

path, picture = Path(sys.argv[1]), sys.argv[2]
application = core.QgsApplication([], False)
application.initQgis()
project, settings = core.QgsProject.instance(), core.QgsMapSettings()
if path.suffix == ".qgz":
    assert project.read(str(path))
    extent = ElementTree.fromstring(zipfile.ZipFile(path).read("project.qgs")).find(
        "mapcanvas/extent"
    )
    settings.setDestinationCrs(project.crs())
    settings.setExtent(core.QgsRectangle(*(float(side.text) for side in extent)))
else:
    kind = core.QgsVectorLayer if path.suffix == ".gpkg" else core.QgsRasterLayer
    layer = project.addMapLayer(kind(str(path), path.stem))
    settings.setDestinationCrs(layer.crs())
    settings.setExtent(layer.extent())
settings.setLayers(project.layerTreeRoot().checkedLayers())
settings.setOutputSize(QSize(900, 640))
job = core.QgsMapRendererSequentialJob(settings)
job.start()
job.waitForFinished()
job.renderedImage().save(picture)


def legend(layer):
    if isinstance(layer, core.QgsVectorLayer):
        return [item.label() for item in layer.renderer().legendSymbolItems()]
    return [label for label, _ in layer.renderer().legendSymbologyItems()]


layers = project.layerTreeRoot().layerOrder()
facts = {
    x.name(): {"valid": x.isValid(), "crs": x.crs().authid(), "legend": x.isValid() and legend(x)}
    for x in layers
}
for layout in project.layoutManager().printLayouts():
    exporter = core.QgsLayoutExporter(layout)
    page = core.QgsLayoutExporter.ImageExportSettings()
    page.dpi = 100
    exporter.exportToImage("layout.png", page)
    labels = [item for item in layout.items() if isinstance(item, core.QgsLayoutItemLabel)]
    bar = layout.itemById("scale")
    shown = {
        "labels": {label.id(): label.currentText() for label in labels},
        "legend": [
            node.name() for node in layout.itemById("legend").model().rootGroup().children()
        ],
        "metres_on_bar": bar and bar.unitsPerSegment() * bar.numberOfSegments(),
    }
    Path("layout.json").write_text(json.dumps(shown))
print(json.dumps(facts), flush=True)
os._exit(0)
