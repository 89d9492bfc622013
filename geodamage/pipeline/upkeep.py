"""Keeps the map, the counts and the reports in a folder true to its grades."""

from __future__ import annotations

import logging
import os
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from ..assessment import derived
from ..assessment.derived import MAP_FILES
from ..assessment.stored import StoredAssessment
from ..formats.folders import draft_folder
from ..pages.web_map import write_map
from .photo_index import refresh_photo_index

__all__ = ["count", "draft_map", "refresh", "tidy_notes"]

log = logging.getLogger(__name__)


def count(assessment: StoredAssessment) -> None:
    """Put the present counts in an assessment's record."""
    statuses = assessment.buildings["status"].value_counts()
    assessment.record.counts = {
        "buildings": len(assessment.buildings),
        "status": {str(name): int(number) for name, number in statuses.items()},
        assessment.task: assessment.counts,
    }


def draft_map(assessment: StoredAssessment, folder: Path, draft: Path, workers: int) -> list[str]:
    """Write the map that will replace the one in `folder`.

    If some of the imagery is gone, only the earlier map shows it. Return its files in that case.
    """
    record, scenes = assessment.record, assessment.scenes
    record.derived = [entry for entry in record.derived if entry.path not in MAP_FILES]
    if "post" in scenes:
        write_map(
            assessment, draft / "map.html", workers, thrifty=True, earlier=folder / "map.html"
        )
        record.derived.append(derived.Derived("map.html", "", assessment.grades_digest))
    shown = sum(len(scene.sources) for scene in scenes.values())
    is_whole = shown == len(record.inputs.post) + len(record.inputs.pre)
    return [] if is_whole else [name for name in MAP_FILES if (folder / name).exists()]


def tidy_notes(remade: Sequence[str], removed: Sequence[str], aside: Sequence[str]) -> list[str]:
    """Say what became of the files that showed earlier grades."""
    notes = []
    if remade:
        notes.append(f"Made again with the present grades: {', '.join(remade)}.")
    if removed:
        notes.append(
            f"Removed because they showed earlier grades: {', '.join(removed)}. "
            "Run the command that made them, such as geodamage report, to get new ones."
        )
    if aside:
        notes.append(
            f"Moved to the folder {derived.ASIDE}, because they are out of date or in the way and "
            f"may hold your work: {', '.join(aside)}."
        )
    return notes


def refresh(
    assessment: StoredAssessment, workers: int, remaking: Collection[str] = ()
) -> list[str]:
    """Save people's edits, and remake or remove each file that a verdict has outdated.

    Files named in `remaking` are left to the caller. What was done is logged, and returned.
    """
    if not os.access(assessment.folder, os.W_OK):
        return []
    assessment.sync()
    folder, record, grades = assessment.folder, assessment.record, assessment.grades_digest
    times = assessment.verdicts.history["reviewed_at"]
    times = pd.to_datetime(times, errors="coerce", utc=True, format="ISO8601").dropna()
    changed_at = times.max().timestamp() + 1 if len(times) else 0.0
    spared = [*assessment.input_paths(), *(str(folder / name) for name in remaking)]
    stale = derived.outdated(folder, record.derived, spared, grades, changed_at)
    page = folder / "map.html"
    shown = next((entry.grades for entry in record.derived if entry.path == page.name), None)
    remake = page.name not in remaking and page.exists()
    remake = remake and (shown != grades if shown else page.stat().st_mtime < changed_at)
    stated = record.counts
    count(assessment)
    if not (remake or stale.untouched or stale.doubtful or stated != record.counts):
        return []
    with draft_folder(folder, stale.untouched, overwrite=True) as draft:
        aside = stale.doubtful
        if remake:
            aside += draft_map(assessment, folder, draft.files, workers)
            draft.obsolete.extend(MAP_FILES)
        remade = [page.name] if (draft.files / page.name).exists() else []
        gone = {*stale.untouched, *stale.doubtful} - set(remade)
        record.derived = [entry for entry in record.derived if entry.path not in gone]
        record.notes = []
        record.write(draft.files)
        draft.last_checks.append(lambda: derived.set_aside(folder, aside))
        draft.afterwards.append(lambda: refresh_photo_index(folder))
    notes = tidy_notes(remade, stale.untouched, aside)
    for note in notes:
        log.info(note)
    return notes
