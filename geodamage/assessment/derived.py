"""Reports, exports and maps that were made from an assessment, and that a new grade outdates."""

from __future__ import annotations

import hashlib
import itertools
import os
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from .record import Derived

__all__ = [
    "ASIDE",
    "MAP_FILES",
    "Outdated",
    "describe",
    "free_name",
    "grades_digest",
    "outdated",
    "set_aside",
]

ASIDE = "set-aside"
"""The folder for files that are in the way or out of date, and that may hold a user's work."""
MAP_FILES = ("map.html", "map-tiles")
# Format 1 kept no list of these, so they are known by a word that geodamage puts in each.
_MARKS = {
    "report.html": b"geodamage",
    **{f"buildings.{suffix}": b"final_damage" for suffix in ("csv", "xlsx", "geojson", "kml")},
}


def grades_digest(ids: pd.Series, labels: pd.Series, needs_review: pd.Series) -> str:
    """Return a text that changes whenever a count might."""
    rows = pd.DataFrame({"id": ids, "label": labels.astype("category"), "flag": needs_review})
    return f"{int(pd.util.hash_pandas_object(rows, index=False).to_numpy().sum()):016x}"


def _sha256(path: Path) -> str:
    if path.is_dir():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def describe(content: Path, name: str, grades: str) -> Derived:
    """Return the entry for a file that has, or will have, a `name` within the folder."""
    return Derived(name, _sha256(content), grades)


@dataclass
class Outdated:
    """Paths within an assessment's folder."""

    untouched: list[str] = field(default_factory=list)
    """Just as geodamage wrote them, so they can be removed."""
    doubtful: list[str] = field(default_factory=list)
    """A user may have worked in these."""


def _contents(path: Path) -> Iterator[bytes]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            yield from map(archive.read, archive.namelist())
    else:
        yield path.read_bytes()


def outdated(
    folder: Path,
    derived: Iterable[Derived],
    spared: Iterable[str],
    grades: str | None = None,
    changed_at: float = float("inf"),
) -> Outdated:
    """Return the files that do not show the `grades`, which last changed at a POSIX time.

    With no `grades`, all are out of date. The map, and paths that are `spared`, never are.
    """
    result = Outdated()
    listed = {entry.path: entry for entry in derived if entry.path not in MAP_FILES}
    kept = {Path(path).resolve() for path in spared}
    for name in dict.fromkeys([*listed, *_MARKS]):
        path = folder / name
        if not path.exists() or folder.resolve() not in path.resolve().parents:
            continue
        if path.resolve() in kept:
            continue
        entry = listed.get(name)
        if entry and entry.grades == grades:
            continue
        if entry and entry.sha256 == _sha256(path):
            result.untouched.append(name)
        elif entry or (
            path.stat().st_mtime < changed_at and any(_MARKS[name] in x for x in _contents(path))
        ):
            result.doubtful.append(name)
    return result


def free_name(path: Path) -> Path:
    """Return a path itself or, if that is taken, the first free one with a number in its name."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(choice for choice in itertools.chain([path], numbered) if not choice.exists())


def set_aside(folder: Path, names: Iterable[str]) -> None:
    """Move files into the folder `ASIDE`, replacing none that is there."""
    for path in (folder / name for name in names):
        if path.exists():
            (folder / ASIDE).mkdir(exist_ok=True)
            os.rename(path, free_name(folder / ASIDE / path.name))
