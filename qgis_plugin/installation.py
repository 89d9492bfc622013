"""Finds the `geodamage` command, and asks it which commands and parameters it has."""

from __future__ import annotations

import json
import os
import shutil
import threading
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from qgis.core import QgsProcessingException, QgsProcessingFeedback, QgsSettings
from qgis.PyQt.QtCore import QStandardPaths

from .child import run

SETTING = "geodamage/command"
_FORMAT = 1
_PATIENCE_SECONDS = 30
_REMEDY = "Run the tool 'Set up geodamage' to install it, or to say where it is."


@dataclass(frozen=True)
class Declaration:
    """One parameter of a command, as `geodamage describe` prints it."""

    name: str
    flag: str | None
    """None for an argument, which is known by its position."""
    opposite_flag: str | None
    type: str
    choices: list[str]
    metavar: str
    help: str
    default: str | float | None
    required: bool
    multiple: bool


@dataclass(frozen=True)
class Command:
    help: str
    parameters: list[Declaration]


@dataclass(frozen=True)
class Installation:
    program: str
    version: str
    commands: dict[str, Command]


def own_environment() -> Path:
    """Return the folder of the Python environment that the plugin makes, if it is asked to."""
    data = QStandardPaths.writableLocation(QStandardPaths.StandardLocation.GenericDataLocation)
    return Path(data, "geodamage", "qgis")


def program_in(environment: Path, name: str) -> Path:
    if os.name == "nt":
        return environment / "Scripts" / f"{name}.exe"
    return environment / "bin" / name


def ask(command: Sequence[str]) -> list[str]:
    """Run a program that should answer quickly, and return what it printed."""
    feedback = QgsProcessingFeedback()
    timer = threading.Timer(_PATIENCE_SECONDS, feedback.cancel)
    timer.start()
    try:
        return run(command, feedback)
    except QgsProcessingException:
        if feedback.isCanceled():
            raise QgsProcessingException(f"No answer in {_PATIENCE_SECONDS} seconds.") from None
        raise
    finally:
        timer.cancel()


def find() -> Installation:
    """Return the installation that was set up, or else one that a terminal would find."""
    chosen = QgsSettings().value(SETTING, "")
    # A desktop does not always give QGIS the folder into which pipx and uv put commands.
    folders = [os.environ.get("PATH", ""), str(Path.home() / ".local" / "bin")]
    program = chosen or shutil.which("geodamage", path=os.pathsep.join(folders))
    if not program:
        raise QgsProcessingException(f"The geodamage program was not found. {_REMEDY}")
    return describe(program)


def describe(program: str) -> Installation:
    try:
        description = json.loads(ask([program, "describe"])[-1])
        version = description["version"]
    except (QgsProcessingException, ValueError, LookupError, TypeError) as error:
        problem = f"{program} is not a working geodamage. {error}"
        if "No such command" in str(error):
            problem = f"The geodamage at {program} is older than this plugin."
        raise QgsProcessingException(f"{problem} {_REMEDY}") from None
    if description["format"] > _FORMAT:
        raise QgsProcessingException(
            f"geodamage {version} is newer than this plugin; install the plugin of that version."
        )
    known = [field.name for field in fields(Declaration)]
    commands = {
        name: Command(
            command["help"],
            [Declaration(**{key: each[key] for key in known}) for each in command["parameters"]],
        )
        for name, command in description["commands"].items()
    }
    return Installation(program, version, commands)
