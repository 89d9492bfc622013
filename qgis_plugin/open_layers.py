"""The layers of the open project that come from geodamage's folders."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from qgis import core
from qgis.PyQt.QtCore import QObject, pyqtSignal, pyqtSlot


def file_of(layer: core.QgsMapLayer | None) -> Path | None:
    if layer is None or layer.providerType() not in ("ogr", "gdal"):
        return None
    parts = core.QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source())
    return Path(parts["path"]).resolve() if parts.get("path") else None


def layers_in(project: core.QgsProject | None, folder: Path) -> list[core.QgsMapLayer]:
    layers = project.mapLayers().values() if project else ()
    return [each for each in layers if (path := file_of(each)) and path.parent == folder.resolve()]


def assessment_of(layer: core.QgsMapLayer | None) -> Path | None:
    """Return the folder of the assessment that a layer belongs to, if there is one."""
    path = file_of(layer)
    if path and all(path.with_name(name).exists() for name in ("run.json", "reviews.gpkg")):
        return path.parent
    return None


def current_assessment(active: core.QgsMapLayer | None) -> Path | None:
    """Return the assessment of the active layer, or else the only one that is open."""
    folders = set(map(assessment_of, core.QgsProject.instance().mapLayers().values())) - {None}
    return assessment_of(active) or (folders.pop() if len(folders) == 1 else None)


def redraw(folder: Path) -> None:
    """Show what has been written into a folder's files."""
    for layer in layers_in(core.QgsProject.instance(), folder):
        if isinstance(layer, core.QgsVectorLayer) and not layer.isEditable():
            selected = layer.selectedFeatureIds()
            layer.reload()
            layer.selectByIds(selected)
            layer.triggerRepaint()


class MainThread(QObject):
    """Runs functions on the thread that made it. A project's layers may be changed only there."""

    _asked = pyqtSignal(object, object)

    def __init__(self) -> None:
        super().__init__()
        self._asked.connect(self._answer)

    def call(self, function: Callable[[], Any]) -> Any:
        future: Future[Any] = Future()
        self._asked.emit(function, future)
        return future.result()

    @pyqtSlot(object, object)
    def _answer(self, function: Callable[[], Any], future: Future[Any]) -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)


class _Closed:
    """A layer that stays in the project, with its style, while its file is closed."""

    def __init__(self, layer: core.QgsMapLayer, project: core.QgsProject) -> None:
        self.project = project
        self.id = layer.id()
        self.source = layer.source()
        self.style = core.QgsMapLayerStyle()
        self.style.readFromLayer(layer)
        project.writeMapLayer.connect(self._save_true_source)
        self._point(layer, f"{file_of(layer)}.being-written")

    def _save_true_source(self, layer: core.QgsMapLayer, element: Any, _document: Any) -> None:
        if layer.id() == self.id:
            element.firstChildElement("datasource").firstChild().setNodeValue(self.source)

    def _point(self, layer: core.QgsMapLayer, source: str) -> None:
        options = core.QgsDataProvider.ProviderOptions()
        layer.setDataSource(source, layer.name(), layer.providerType(), options)

    def open(self) -> None:
        self.project.writeMapLayer.disconnect(self._save_true_source)
        if layer := self.project.mapLayer(self.id):
            self._point(layer, self.source)
            self.style.writeToLayer(layer)
            layer.triggerRepaint()


@contextmanager
def files_closed(project: core.QgsProject | None, folder: Path, main: MainThread) -> Iterator[None]:
    """Close a folder's files in QGIS while a command replaces them, and then open them again."""

    def close() -> list[_Closed]:
        layers = layers_in(project, folder)
        for layer in layers:
            if layer.isEditable():
                raise core.QgsProcessingException(
                    f"The layer '{layer.name()}' is being edited; save it and stop editing first."
                )
        return [_Closed(layer, project) for layer in layers]

    closed = main.call(close)
    try:
        yield
    finally:
        for layer in closed:
            main.call(layer.open)
