"""The Processing provider, which gives the toolbox, batch mode, the modeller and `qgis_process`."""

from __future__ import annotations

from pathlib import Path

from qgis.core import QgsProcessingException, QgsProcessingProvider
from qgis.PyQt.QtCore import Qt, pyqtSignal
from qgis.PyQt.QtGui import QIcon

from .installation import Installation, find
from .open_layers import MainThread
from .set_up import SetUp
from .tools import JOBS, Tool


class Provider(QgsProcessingProvider):
    was_set_up = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self.installation: Installation | None = None
        self.problem = ""
        """Why there is no installation to use."""
        self.main_thread = MainThread()
        self.was_set_up.connect(self.refreshAlgorithms, Qt.ConnectionType.QueuedConnection)

    def id(self) -> str:
        return "geodamage"

    def name(self) -> str:
        return "geodamage"

    def icon(self) -> QIcon:
        return QIcon(str(Path(__file__).with_name("icon.svg")))

    def versionInfo(self) -> str:
        return self.installation.version if self.installation else ""

    def loadAlgorithms(self) -> None:
        try:
            self.installation = find()
            self.problem = ""
        except QgsProcessingException as error:
            self.installation = None
            self.problem = str(error)
        self.addAlgorithm(SetUp())
        for job in JOBS:
            self.addAlgorithm(Tool(job, self))
