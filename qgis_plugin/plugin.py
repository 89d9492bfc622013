"""What the plugin adds to QGIS: the provider, a menu, and keys for verdicts."""

from __future__ import annotations

import html
from collections.abc import Callable
from functools import partial

from qgis.core import Qgis, QgsApplication, QgsMapLayer, QgsProcessingException
from qgis.gui import QgisInterface
from qgis.PyQt.QtWidgets import QAction, QPushButton

from . import verdicts
from .open_layers import current_assessment
from .provider import Provider
from .review import Review
from .tools import JOBS

_MENU = "&geodamage"
_SECONDS_SHOWN = 8


class Plugin:
    def __init__(self, iface: QgisInterface | None) -> None:
        self.iface = iface
        self.provider: Provider | None = None
        self.actions: list[QAction] = []
        self.verdict_actions: list[QAction] = []
        self.review: Review | None = None

    def initProcessing(self) -> None:
        if self.provider is None:
            self.provider = Provider()
            QgsApplication.processingRegistry().addProvider(self.provider)

    def initGui(self) -> None:
        self.initProcessing()
        for job in JOBS:
            self._add(f"{job.title}…", partial(self.open_tool, job.command))
        self._add("Review in the browser", self.open_review)
        for verdict, key in verdicts.KEYS.items():
            action = self._add(
                f"Verdict: {verdict.replace('-', ' ')}", partial(self.judge, verdict)
            )
            self.iface.registerMainWindowAction(action, key)
            self.verdict_actions.append(action)
        self._add("Set up geodamage…", partial(self.open_tool, "setup"))
        self.iface.currentLayerChanged.connect(self._follow_layer)
        self._follow_layer(self.iface.activeLayer())
        if self.provider.problem:
            self._offer_set_up()

    def unload(self) -> None:
        if self.review:
            self.review.stop()
        if self.actions:
            self.iface.currentLayerChanged.disconnect(self._follow_layer)
        for action in self.verdict_actions:
            self.iface.unregisterMainWindowAction(action)
        for action in self.actions:
            self.iface.removePluginMenu(_MENU, action)
            action.deleteLater()
        QgsApplication.processingRegistry().removeProvider(self.provider)

    def _add(self, text: str, function: Callable[[], None]) -> QAction:
        action = QAction(text, self.iface.mainWindow())
        action.triggered.connect(lambda: function())
        self.iface.addPluginToMenu(_MENU, action)
        self.actions.append(action)
        return action

    def _follow_layer(self, layer: QgsMapLayer | None) -> None:
        """Leave the keys to other uses unless the active layer is an assessment's buildings."""
        for action in self.verdict_actions:
            action.setEnabled(verdicts.takes_verdicts(layer))

    def _say(self, text: str, level: Qgis.MessageLevel, button: QPushButton | None = None) -> None:
        bar = self.iface.messageBar()
        message = bar.createMessage("geodamage", html.escape(text))
        if button:
            message.layout().addWidget(button)
        bar.pushWidget(message, level, 0 if level == Qgis.Critical else _SECONDS_SHOWN)

    def _offer_set_up(self) -> None:
        button = QPushButton("Set up geodamage…", clicked=lambda: self.open_tool("setup"))
        self._say(self.provider.problem, Qgis.Critical, button)

    def open_tool(self, name: str) -> None:
        import processing  # QGIS's own plugin, which may be loaded after this one

        if self.provider.problem and name != "setup":
            self._offer_set_up()
        else:
            processing.execAlgorithmDialog(f"geodamage:{name}")

    def judge(self, verdict: str) -> None:
        try:
            given = verdicts.give(self.iface.activeLayer(), verdict)
        except verdicts.Refusal as refusal:
            self._say(str(refusal), Qgis.Warning)
            return
        undo = QPushButton("Undo")
        undo.clicked.connect(lambda: self._undo(given, undo))
        count = len(given.review_rows)
        buildings = "1 building" if count == 1 else f"{count:,} buildings"
        self._say(f"Saved the verdict {verdict} for {buildings}.", Qgis.Success, undo)

    def _undo(self, given: verdicts.Given, button: QPushButton) -> None:
        try:
            given.undo()
        except verdicts.Refusal as refusal:
            self._say(str(refusal), Qgis.Warning)
            return
        button.setEnabled(False)
        button.setText("Undone")

    def open_review(self) -> None:
        folder = current_assessment(self.iface.activeLayer())
        if self.provider.problem:
            self._offer_set_up()
        elif folder is None:
            self._say("Click the Buildings layer of an assessment first.", Qgis.Warning)
        elif self.review and self.review.is_running and self.review.folder == folder:
            self.review.show()
        else:
            if self.review:
                self.review.stop()
            try:
                self.review = Review(self.provider.installation.program, folder)
            except QgsProcessingException as error:
                self._say(str(error), Qgis.Critical)
                return
            self.review.failed.connect(lambda text: self._say(text, Qgis.Critical))
            self._say("The review page is opening in your browser.", Qgis.Info)
