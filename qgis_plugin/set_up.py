"""The tool that installs geodamage for QGIS, or records where it is installed already."""

from __future__ import annotations

import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingOutputFile,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterFile,
    QgsSettings,
)

from .child import run
from .installation import SETTING, ask, describe, own_environment, program_in

_CPU_TORCH = "https://download.pytorch.org/whl/cpu"
_PYTHONS = ("python3.13", "python3.12", "python3.11", "python3", "python", "py")
# A desktop does not always put these on QGIS's PATH.
_PYTHON_FOLDERS = (None, "/opt/homebrew/bin", "/usr/local/bin", sys.exec_prefix)
_IS_FIT = "import ensurepip, sys; sys.exit(sys.version_info < (3, 11))"


class SetUp(QgsProcessingAlgorithm):
    def name(self) -> str:
        return "setup"

    def displayName(self) -> str:
        return "Set up geodamage"

    def shortHelpString(self) -> str:
        return (
            "If geodamage is installed already, choose its program: the file named geodamage in "
            "the bin or Scripts folder of its Python environment.\n"
            f"Otherwise, leave that empty and press Run. This installs it into {own_environment()}"
            ", and changes nothing in QGIS's own Python. It needs Python 3.11 or later, a network "
            "connection and about 2.5 GB of disk, or 7 GB with support for a graphics card."
        )

    def createInstance(self) -> SetUp:
        return SetUp()

    def initAlgorithm(self, _configuration: Any = None) -> None:
        for name, label in (
            ("PROGRAM", "The geodamage program, if you have it already"),
            ("PYTHON", "The Python to install with, if none is found"),
        ):
            # The default filter refuses a file whose name has no dot.
            self.addParameter(
                QgsProcessingParameterFile(name, label, optional=True, fileFilter="All files (*)")
            )
        label = "Install support for an NVIDIA graphics card (Linux)"
        self.addParameter(QgsProcessingParameterBoolean("GPU", label, False))
        self.addOutput(QgsProcessingOutputFile("PROGRAM", "The geodamage program"))

    def processAlgorithm(
        self, values: dict[str, Any], context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, str]:
        program = self.parameterAsFile(values, "PROGRAM", context)
        if not program:
            python = _python(self.parameterAsFile(values, "PYTHON", context))
            program = _install(python, self.parameterAsBoolean(values, "GPU", context), feedback)
        installation = describe(program)
        QgsSettings().setValue(SETTING, program)
        feedback.pushInfo(f"geodamage {installation.version} is ready, in the Processing Toolbox.")
        self.provider().was_set_up.emit()
        return {"PROGRAM": program}


def _python(chosen: str) -> str:
    """Return a Python that is new enough and can make environments."""
    found = (shutil.which(name, path=folder) for folder in _PYTHON_FOLDERS for name in _PYTHONS)
    for python in [chosen] if chosen else filter(None, found):
        with suppress(QgsProcessingException):
            ask([python, "-c", _IS_FIT])
            return python
    problem = f"{chosen} is not" if chosen else "This computer has no"
    raise QgsProcessingException(
        f"{problem} Python 3.11 or later with venv. Install one from python.org, or on Debian "
        "and Ubuntu the package python3-venv, and run this again."
    )


def _install(python: str, gpu: bool, feedback: QgsProcessingFeedback) -> str:
    wheel = next(Path(__file__).parent.glob("geodamage-*.whl"), None)
    if wheel is None:
        raise QgsProcessingException(
            "This copy of the plugin has no geodamage inside it. Install the plugin from its zip "
            "file, or choose a geodamage program that is installed already."
        )
    environment = own_environment()
    pip = [str(program_in(environment, "python")), "-m", "pip", "install", "--no-input"]
    steps = {"Making a Python environment": [python, "-m", "venv", str(environment)]}
    if sys.platform == "linux" and not gpu:
        steps["Downloading PyTorch"] = [*pip, "torch", "torchvision", "--index-url", _CPU_TORCH]
    steps["Downloading the other libraries"] = [*pip, str(wheel)]
    # pip keeps what is installed if it has the same version number.
    steps["Installing geodamage"] = [*pip, "--force-reinstall", "--no-deps", str(wheel)]
    for number, (text, command) in enumerate(steps.items()):
        feedback.setProgressText(text)
        feedback.setProgress(100 * number / len(steps))
        try:
            run(command, feedback)
        except QgsProcessingException as error:
            if feedback.isCanceled():
                raise
            raise QgsProcessingException(
                f"{text} failed; check the connection and the disk, and run this again. {error}"
            ) from None
    return str(program_in(environment, "geodamage"))
