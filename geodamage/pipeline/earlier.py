"""What a folder holds before a run writes to it, and how that makes way without loss."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ..assessment import derived, parcels
from ..assessment.derived import MAP_FILES
from ..assessment.ledger import STATE_FILES
from ..assessment.record import FORMAT, RunRecord
from ..assessment.reviews import Reviews
from ..assessment.stored import StoredAssessment
from ..errors import OutputError
from ..formats.folders import Draft, check_folder, recover
from ..formats.geopackage import has_other_layers
from ..versions import require_readable
from .upkeep import tidy_notes

__all__ = ["Earlier"]

_EDITED = ("buildings.gpkg", "parcels.gpkg", "reviews.gpkg", "run.json")


class Earlier:
    """An output folder, which may hold an assessment, a user's own files, both, or nothing."""

    def __init__(self, folder: Path, inputs: Iterable[str] = ()) -> None:
        """`inputs` are the files that the coming run reads."""
        self.folder = folder
        self.inputs = list(inputs)
        self._opened: StoredAssessment | None = None
        self._claimed: list[str] = []
        self._seen: list[tuple[int, int] | None] = []
        if folder.is_dir():
            recover(folder)

    @property
    def record(self) -> RunRecord | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            version = json.loads((self.folder / "run.json").read_bytes())["format"]
            require_readable(self.folder, version, FORMAT, OutputError)
        with suppress(OutputError):
            return RunRecord.read(self.folder)
        return None

    @property
    def files(self) -> list[str]:
        """The names that the earlier run wrote and a new one replaces. Verdicts and models stay."""
        record = self.record
        if record is None:
            return []
        present = {*record.files, *MAP_FILES, *STATE_FILES} & set(os.listdir(self.folder)) - {
            "reviews.gpkg"
        }
        return sorted(name for name in present if not name.endswith(".safetensors"))

    def has(self, name: str) -> bool:
        return name in self.files

    def check(self, names: Iterable[str], overwrite: bool) -> list[str]:
        """Refuse a run that may not, or cannot, write `names` here. Return all that it replaces."""
        names = self._claimed = [*names, *self.files]
        check_folder(self.folder, names, overwrite, self.inputs)
        if self.has("buildings.gpkg"):
            self._opened = self._open()
        else:
            Reviews(self.folder / "reviews.gpkg", None, "").read()
        return names

    def _open(self) -> StoredAssessment:
        assessment = StoredAssessment(self.folder)
        assessment.sync()
        self._seen = self._versions()
        assessment.load()
        return assessment

    @cached_property
    def assessment(self) -> StoredAssessment | None:
        """The earlier assessment, with all that people did to it until this is first asked for."""
        if self._opened and self._versions() != self._seen:
            return self._open()
        return self._opened

    def _versions(self) -> list[tuple[int, int] | None]:
        paths = (self.folder / name for name in _EDITED)
        return [(p.stat().st_mtime_ns, p.stat().st_size) if p.exists() else None for p in paths]

    def _refuse_if_edited(self, draft: Draft) -> None:
        """Stop if an edit came in too late to be carried over. A verdict never does."""
        if self.assessment is None or self._versions() == self._seen:
            return
        present = StoredAssessment(self.folder)
        present.sync()
        draft.afterwards.append(present.sync)
        follow_verdicts = ["parcel_role", *parcels.COLUMNS[1:]]
        for old, new in (
            (self.assessment.buildings, present.buildings),
            (self.assessment.parcels, present.parcels),
        ):
            if old is None or new is None:
                continue
            old, new = (t.drop(columns=follow_verdicts, errors="ignore") for t in (old, new))
            if not old.equals(new):
                raise OutputError(
                    f"The buildings in {self.folder} were edited during this run, and nothing was "
                    "replaced; run the command again."
                )

    def _has_own_parcel_work(self) -> bool:
        lots = self.assessment.parcels if self.assessment else None
        if self.assessment is None or lots is None:
            return False
        known = {*parcels.COLUMNS, *self.assessment.record.parcel_columns, "geometry"}
        return set(lots.columns) > known or has_other_layers(
            self.folder / "parcels.gpkg", ["parcels"]
        )

    def _is_project_saved_by_user(self) -> bool:
        path = self.folder / "project.qgz"
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return any(b"saveDateTime" in archive.read(name) for name in archive.namelist())
        return False

    def _foreign(self, names: Sequence[str]) -> list[str]:
        """Return the files that are in the way of a run, and that no earlier run wrote."""
        others = {*names, *self._claimed} - {*self.files, "reviews.gpkg"}
        present = (name for name in sorted(others) if (self.folder / name).exists())
        return [name for name in present if not name.endswith((".safetensors", ".aux.xml"))]

    def make_way(self, draft: Draft, names: Sequence[str], aside: Sequence[str]) -> list[str]:
        """Arrange what becomes of earlier files when `names` are published, and say so."""
        folder, record, ours = self.folder, self.record, self.files
        stale = derived.Outdated()
        if record:
            stale = derived.outdated(folder, record.derived, self.inputs)
        aside = [*aside, *stale.doubtful, *self._foreign(names)]
        if "parcels.gpkg" not in names and self._has_own_parcel_work():
            aside.append("parcels.gpkg")
        aside = list(dict.fromkeys(aside))
        dropped = [
            name for name in ("map.html", "changes.csv") if name in ours and name not in names
        ]
        removed = [name for name in (*stale.untouched, *dropped) if name not in aside]
        remade = ["map.html"] if "map.html" in ours and "map.html" in names else []
        notes = tidy_notes(remade, removed, aside)
        draft.obsolete.extend(stale.untouched)
        draft.last_checks.append(lambda: self._refuse_if_edited(draft))
        draft.last_checks.append(lambda: derived.set_aside(folder, aside))
        if "project.qgz" in ours and self._is_project_saved_by_user():
            # It stays in this folder, as its paths start from here.
            theirs = derived.free_name(folder / "project.qgz")
            draft.last_checks.append(lambda: os.rename(folder / "project.qgz", theirs))
            notes.append(f"The project that you saved in QGIS is now {theirs.name}.")
        return notes
