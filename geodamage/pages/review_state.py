"""A review in progress: it saves verdicts, and follows the folder when that changes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

import geopandas as gpd
import pandas as pd

from ..assessment.learning import Learning, Trial
from ..assessment.lessons import Lesson
from ..assessment.stored import StoredAssessment
from ..assessment.verdict_log import VerdictLog
from ..errors import GeodamageError, OptionError, OutputError, require_choice
from ..palette import (
    GRADE_COLOURS,
    GRADES,
    NOT_A_BUILDING,
    NOT_ASSESSED_COLOUR,
    UNSURE,
    class_colours,
)
from .review_columns import Column
from .review_messages import (
    Ask,
    Item,
    Mark,
    Missed,
    NewColumn,
    Progress,
    Receipt,
    Save,
    Search,
    Status,
    Undo,
    Visit,
    Window,
)
from .review_queues import Claims, Work
from .review_views import Views

__all__ = ["Desk", "FolderSteps"]

_WATCHED = ("run.json", "buildings.gpkg", "reviews.gpkg")


@dataclass(frozen=True)
class FolderSteps:
    """The steps of the pipeline that the page can start."""

    store_features: Callable[[StoredAssessment], None]
    keep: Callable[[Learning, Lesson, Trial], Path]
    keep_column: Callable[[Learning, Trial], None]
    undo: Callable[[Learning], None]
    refresh: Callable[[StoredAssessment], list[str]]


def _choices(column: Column) -> list[tuple[str, str]]:
    """Return the verdicts that a column takes, with their colours."""
    if column.name == "damage":
        choices = [*zip(GRADES, GRADE_COLOURS, strict=True), (NOT_A_BUILDING, "#ffffff")]
    else:
        choices = list(zip(column.classes, class_colours(len(column.classes)), strict=True))
    return [*choices, (UNSURE, NOT_ASSESSED_COLOUR)]


class Desk:
    """The state behind the review page. Its public methods may be called from several threads."""

    def __init__(self, folder: Path, steps: FolderSteps) -> None:
        self._folder, self._steps = folder, steps
        self._lock = threading.RLock()
        self._claims = Claims()
        self._receipts: dict[str, Receipt] = {}
        self._open()

    def _open(self) -> None:
        assessment = StoredAssessment(self._folder)
        self._log = VerdictLog(assessment)
        self._opened_at = self._file_times()
        self._work, self._version = Work(assessment), assessment.stamp()

    def _file_times(self) -> list[int]:
        paths = [self._folder / name for name in _WATCHED]
        return [path.stat().st_mtime_ns for path in paths if path.exists()]

    def _current(self) -> Work:
        """Return the assessment, opened again if a rerun, a GIS or another server changed it."""
        with self._lock:
            if self._file_times() != self._opened_at:
                self._opened_at = []
                try:
                    self._open()
                except GeodamageError as error:
                    # It is no fault of the request, so the page keeps its verdict and tries again.
                    raise OutputError(str(error)) from None
            return self._work

    @contextmanager
    def _changing(self, reopen: bool = False) -> Iterator[Work]:
        """Yield the assessment for one change. The files that it writes are not read back."""
        with self._lock:
            work = self._current()
            yield work
            self._opened_at = [] if reopen else self._file_times()

    # Looking

    @property
    def views(self) -> Views:
        return self._current().views

    def next_items(self, ask: Ask) -> list[Item]:
        """Return the next things for a tab to show, and keep them from the other tabs."""
        if ask.count:
            self._current().column(ask.column).chances()  # Refit now, so that no save waits for it.
        with self._lock:
            taken = self._claims.of_others(ask.tab, ask.column) | set(ask.holding)
            items = self._current().next_items(ask, taken) if ask.count else []
            self._claims.make(ask.tab, ask.column, {*ask.holding, *(item.key for item in items)})
        return items

    def earlier(self, search: Search) -> tuple[int, list[Item]]:
        return self._current().earlier(search)

    def on_map(self, window: Window) -> list[Mark]:
        return self._current().on_map(window)

    def progress(self, visit: Visit) -> Progress:
        return self._current().column(visit.column).progress()

    def status(self, visit: Visit) -> Status:
        """Return the counts beside the pictures. Asking for them shows that the tab is open."""
        with self._lock:
            work, version = self._current(), self._version
            self._claims.renew(visit.tab)
        column = work.columns.get(visit.column, work.columns["damage"])
        graded, checked = work.columns["damage"].history, work.checked.geometry.to_numpy()
        correction = work.sample.correction(graded, checked) if graded["sample"].any() else None
        estimates = correction.estimates if correction else {}
        grid = work.views.map_grid
        return Status(
            version=version,
            dates=[date for date in ("pre", "post") if date in work.views.scenes],
            map=(work.views.map_key, grid.width, grid.height),
            columns={name: _choices(each) for name, each in work.columns.items()},
            total=int(work.shown.sum()),
            reviewed=column.history["building_id"].nunique(),
            reviewers=column.opinions()["reviewer"].value_counts().to_dict(),
            disputed=len(column.disputed()),
            sampled=graded["building_id"][graded["sample"]].nunique(),
            cells=len(work.sample.searched(checked)),
            needs_cells=work.sample.needs_cells,
            estimates={grade: astuple(found) for grade, found in estimates.items()},
            method=correction.method if correction else "",
        )

    # Verdicts

    def save(self, save: Save) -> Receipt:
        """Save what one key press says, whole or not at all."""
        with self._lock:
            if save.action not in self._receipts:
                if save.missed:
                    receipt = self._add_building(save, save.missed)
                elif save.cell:
                    receipt = self._finish_cell(save, save.cell)
                else:
                    receipt = self._judge(save)
                self._receipts[save.action] = receipt
                self._claims.release(save.tab, save.verdicts)
            return self._receipts[save.action]

    def _judge(self, save: Save) -> Receipt:
        with self._changing() as work:
            column, verdicts = work.column(save.column), list(save.verdicts.values())
            require_choice("The verdict", verdicts, dict(_choices(column)))
            ids = [int(work.views.ids[work.views.row(key)]) for key in save.verdicts]
            if column.name != "damage":
                fids = work.own.save(column.name, ids, verdicts, save.reviewer)
            else:
                if save.sample:
                    work.sample.fix_strata()
                fids = self._log.save(ids, verdicts, save.reviewer, save.sample)
            column.add(fids, ids, verdicts, save.reviewer, save.sample)
        return Receipt(verdicts=fids)

    def _add_building(self, save: Save, missed: Missed) -> Receipt:
        with self._changing(reopen=True) as work:
            gone = work.columns["damage"].verdicts() == NOT_A_BUILDING
            place = work.views.missed_at(missed.on, missed.x, missed.y, gone)
            fid, _ = self._log.add_building(place, missed.verdict, save.reviewer, save.sample)
        return Receipt(verdicts=[fid])

    def _finish_cell(self, save: Save, key: str) -> Receipt:
        with self._changing() as work:
            cell = work.views.cell(key)
            fid = self._log.add_cell(cell, save.reviewer)
            new = {"reviewer": save.reviewer, "geometry": cell}
            row = gpd.GeoDataFrame(new, [fid], crs=work.checked.crs)
            work.checked = pd.concat([work.checked, row]) if len(work.checked) else row
        return Receipt(cells=[fid])

    def undo(self, undo: Undo) -> None:
        """Take back the rows of a receipt, as far as they are this reviewer's own."""

        def own(table: pd.DataFrame, fids: list[int]) -> list[int]:
            chosen = table.index.isin(fids) & table["reviewer"].isin([undo.reviewer])
            return list(map(int, table.index[chosen]))

        with self._changing() as work:
            column = work.column(undo.column)
            fids, cells = (
                own(column.history, undo.receipt.verdicts),
                own(work.checked, undo.receipt.cells),
            )
            if len(fids) + len(cells) < len(undo.receipt.verdicts) + len(undo.receipt.cells):
                raise OptionError("That verdict is gone or is not yours, so nothing was undone.")
            if cells:
                self._log.remove_cells(cells)
                work.checked = work.checked.drop(cells)
            if fids:
                (self._log if column.name == "damage" else work.own).remove(fids)
                column.history = column.history.drop(fids)
            was_added = work.assessment.verdicts.history["added"].reindex(fids).any()
        if was_added:
            self._opened_at = []

    # Learning

    def define(self, new: NewColumn) -> None:
        """Make a column of the user's own."""
        with self._changing(reopen=True) as work:
            work.own.define(new.name, new.classes)

    def prepare(self, _: Visit) -> None:
        """Store the features of a folder that has none."""
        with self._changing(reopen=True) as work:
            self._steps.store_features(work.assessment)

    def keep(self, visit: Visit) -> None:
        """Write what the verdicts have taught into the folder."""
        with self._lock:
            self.prepare(visit)
            with self._changing(reopen=True) as work:
                learning, lesson, trial = work.column(visit.column).lesson()
                if visit.column == "damage":
                    self._steps.keep(learning, lesson, trial)
                else:
                    self._steps.keep_column(learning, trial)

    def restore(self, _: Visit) -> None:
        """Bring back the grades from before the last `keep`."""
        with self._changing(reopen=True):
            self._steps.undo(Learning(StoredAssessment(self._folder)))

    def close(self) -> None:
        """Bring the folder's map and exports up to date."""
        with self._lock:
            self._steps.refresh(StoredAssessment(self._folder))
