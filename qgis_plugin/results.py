"""Opens a command's results in the project, styled, and in order from top to bottom."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from qgis import core

from .open_layers import file_of, layers_in


@dataclass(frozen=True)
class Result:
    """A file that a command may write."""

    file: str
    title: str

    @property
    def key(self) -> str:
        """Its name among the tool's outputs, such as BUILDINGS_GPKG."""
        return self.file.upper().replace(".", "_").replace("-", "_")

    @property
    def is_layer(self) -> bool:
        return self.file.endswith((".gpkg", ".tif"))

    def output(self) -> core.QgsProcessingOutputDefinition:
        kinds = {
            ".gpkg": core.QgsProcessingOutputVectorLayer,
            ".tif": core.QgsProcessingOutputRasterLayer,
            ".html": core.QgsProcessingOutputHtml,
        }
        return kinds[Path(self.file).suffix](self.key, self.title)

    def source(self, folder: Path) -> str:
        path = folder / self.file
        return f"{path}|layername={path.stem}" if path.suffix == ".gpkg" else str(path)

    def name(self, folder: Path) -> str:
        return f"{self.title} ({folder.name})"

    def layer(self, folder: Path) -> core.QgsMapLayer:
        kind = core.QgsVectorLayer if self.file.endswith(".gpkg") else core.QgsRasterLayer
        return kind(self.source(folder), self.name(folder))


class _Finisher(core.QgsProcessingLayerPostProcessorInterface):
    """Styles the top layer and adds the others, as Processing would add them in no fixed order."""

    # QGIS does not keep the Python object alive until it has used it.
    alive: ClassVar[list[_Finisher]] = []

    def __init__(self, folder: Path, beneath: list[Result]) -> None:
        super().__init__()
        self.folder = folder
        self.beneath = beneath
        self.alive.append(self)

    def postProcessLayer(
        self, top: core.QgsMapLayer, context: core.QgsProcessingContext, _feedback: Any
    ) -> None:
        top.loadDefaultStyle()
        top.triggerRepaint()
        project = context.project()
        node = project.layerTreeRoot().findLayer(top.id())
        group = node.parent() if node else project.layerTreeRoot()
        position = group.children().index(node) + 1 if node else 0
        for result in reversed(self.beneath):
            group.insertLayer(position, project.addMapLayer(result.layer(self.folder), False))


def load_on_completion(
    results: list[Result], folder: Path, context: core.QgsProcessingContext
) -> None:
    """Ask Processing to open those results that are layers, unless they are open already."""
    is_open = {file_of(layer).name for layer in layers_in(context.project(), folder)}
    wanted = [result for result in results if result.is_layer and result.file not in is_open]
    if not wanted or context.project() is None:
        return
    top = wanted[0]
    details = core.QgsProcessingContext.LayerDetails(top.name(folder), context.project(), top.key)
    details.forceName = True
    details.setPostProcessor(_Finisher(folder, wanted[1:]))
    context.addLayerToLoadOnCompletion(top.source(folder), details)
