"""Runs a program outside QGIS's own Python, and follows what it prints."""

from __future__ import annotations

import json
import os
import queue
import subprocess
import threading
from collections.abc import Sequence

from qgis.core import QgsProcessingException, QgsProcessingFeedback

# QGIS points these at its own Python, GDAL and PROJ, which are not the program's.
_OF_QGIS = (
    "PYTHONHOME",
    "PYTHONPATH",
    "PYTHONSTARTUP",
    "GDAL_DATA",
    "GDAL_DRIVER_PATH",
    "GEOTIFF_CSV",
    "PROJ_DATA",
    "PROJ_LIB",
)
_NO_WINDOW = subprocess.CREATE_NO_WINDOW if os.name == "nt" else 0
_POLL_SECONDS = 0.1


class Child:
    """A running program. The lines that it prints arrive in `lines`, and then None."""

    def __init__(self, command: Sequence[str]) -> None:
        environment = {name: value for name, value in os.environ.items() if name not in _OF_QGIS}
        environment.update(PYTHONIOENCODING="utf-8", PYTHONUNBUFFERED="1")
        try:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                env=environment,
                creationflags=_NO_WINDOW,
            )
        except OSError as error:
            raise QgsProcessingException(f"{command[0]} cannot start ({error.strerror}).") from None
        self.lines: queue.Queue[str | None] = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        with self.process.stdout as output:
            for line in output:
                self.lines.put(line.rstrip())
        self.lines.put(None)

    def stop(self) -> None:
        """End the program at once. geodamage leaves nothing half written, however it is ended."""
        self.process.kill()
        self.process.wait()

    def failure(self, printed: Sequence[str]) -> str | None:
        """Wait for the program to end, and return what went wrong if it failed."""
        code = self.process.wait()
        if code == 0:
            return None
        if code < 0 or not printed:
            return f"The program ended with code {code}; it may have run out of memory."
        return printed[-1].removeprefix("Error: ")


def run(command: Sequence[str], feedback: QgsProcessingFeedback) -> list[str]:
    """Run a program to its end and return what it printed. Raise if it fails or is cancelled."""
    child = Child(command)
    printed = []
    while not feedback.isCanceled():
        try:
            line = child.lines.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            continue
        if line is None:
            if failure := child.failure(printed):
                raise QgsProcessingException(failure)
            return printed
        if line.startswith('{"stage":'):
            _show_progress(line, feedback)
        elif line:
            printed.append(line)
            if not line.startswith("Error: "):
                feedback.pushConsoleInfo(line)
    child.stop()
    raise QgsProcessingException("Cancelled. Run it again with the same settings to go on.")


def _show_progress(line: str, feedback: QgsProcessingFeedback) -> None:
    progress, _ = json.JSONDecoder().raw_decode(line)
    if progress["done"] == 0:
        feedback.setProgressText(f"Working on: {progress['stage']}")
    feedback.setProgress(100 * progress["done"] / max(progress["total"], 1))
