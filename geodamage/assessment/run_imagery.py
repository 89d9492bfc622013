"""The imagery that an assessment was made from, found and opened again."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..errors import ImageryError
from ..imagery import Source, places
from ..remote import cache_folder, is_url
from .record import InputFile

__all__ = ["locate", "open_file", "remember_place"]


def _places_file(uid: str) -> Path:
    return cache_folder() / "assessments" / uid


def _earlier_places(uid: str) -> list[Path]:
    with suppress(OSError):
        return [Path(line) for line in _places_file(uid).read_text("utf-8").splitlines()]
    return []


def remember_place(folder: Path, uid: str) -> None:
    """Note, in the user's own cache, where an assessment lies.

    The folder is shared, so it holds only relative paths. With this note it still finds its
    inputs after it is moved without them.
    """
    places = dict.fromkeys([folder.resolve(), *_earlier_places(uid)])
    with suppress(OSError, UnicodeError):
        _places_file(uid).parent.mkdir(parents=True, exist_ok=True)
        _places_file(uid).write_text("\n".join(map(str, places)), "utf-8")


def _home_of(path: str, folder: Path, uid: str) -> Path | None:
    """Return the folder, or the place where it once was, from which a path leads to something."""
    homes = (folder.resolve(), *_earlier_places(uid))
    return next((home for home in homes if os.path.exists(os.path.normpath(home / path))), None)


def locate(path: str, folder: Path, uid: str) -> str:
    """Return where a path in the record leads. One that leads to nothing is returned as it is."""
    home = None if is_url(path) else _home_of(path, folder, uid)
    return os.path.normpath(home / path) if home else path


def open_file(file: InputFile, folder: Path, uid: str, for_display: bool = False) -> Source:
    """Open one of a run's rasters, under its recorded name.

    `for_display`, the parts of a URL that cannot be fetched are left blank.
    """
    if file.saved is None:
        raise ImageryError(f"{folder} came from an array in memory; run infer on a saved raster.")
    holder = places.outermost(file.saved.path)
    home = _home_of(holder, folder, uid) if places.is_local(holder) else folder
    if home is None:
        raise ImageryError(
            f"{os.path.normpath(folder / holder)} does not exist; put the imagery back there."
        )
    return replace(file.saved.open(home), name=file.name, gaps_allowed=for_display)
