"""Keeps `geodamage review` running beside QGIS, and shows its verdicts as they are saved."""

from __future__ import annotations

import re
from pathlib import Path

from qgis.PyQt.QtCore import QObject, QTimer, QUrl, pyqtSignal
from qgis.PyQt.QtGui import QDesktopServices

from .child import Child
from .open_layers import redraw

_POLL_MILLISECONDS = 500


class Review(QObject):
    failed = pyqtSignal(str)

    def __init__(self, program: str, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.url = ""
        self._child = Child([program, "review", "--no-browser", "--", str(folder)])
        self._printed: list[str] = []
        self._changed = self._last_change()
        self._timer = QTimer(self, interval=_POLL_MILLISECONDS, timeout=self._poll)
        self._timer.start()

    @property
    def is_running(self) -> bool:
        return self._timer.isActive()

    def show(self) -> None:
        if self.url:
            QDesktopServices.openUrl(QUrl(self.url))

    def stop(self) -> None:
        """End the server. It has saved every verdict already."""
        self._timer.stop()
        self._child.stop()

    def _last_change(self) -> list[int]:
        """Return when the buildings were written. SQLite may write into a file beside them."""
        paths = (self.folder / name for name in ("buildings.gpkg", "buildings.gpkg-wal"))
        return [path.stat().st_mtime_ns for path in paths if path.exists()]

    def _poll(self) -> None:
        while not self._child.lines.empty():
            line = self._child.lines.get()
            if line is None:
                self._timer.stop()
                if failure := self._child.failure(self._printed):
                    self.failed.emit(failure)
                return
            self._printed.append(line)
            if not self.url and (address := re.search(r"http://\S+", line)):
                self.url = address.group().rstrip(".,")
                self.show()
        if self._last_change() != self._changed:
            redraw(self.folder)
            self._changed = self._last_change()
