"""What each reviewer is shown next. No two browser tabs are given the same thing."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely

from ..assessment.columns import our_columns
from ..assessment.own_columns import OwnColumns
from ..assessment.sampling import Sample
from ..assessment.stored import StoredAssessment
from ..errors import OptionError
from ..layers.attributes import as_text
from ..palette import GRADES, NOT_A_BUILDING
from .review_columns import Column
from .review_messages import Ask, Item, Mark, Opinion, Search, Window
from .review_views import Views, drawn

__all__ = ["Claims", "Work"]

_CLAIM_SECONDS = 120
_BUILDINGS_PER_CELL = 2
_PAGE = 24
_MOST_OUTLINES, _MOST_DOTS = 2000, 5000


@dataclass
class _Claim:
    column: str
    keys: set[str]
    renewed: float


class Claims:
    """What each open tab holds. A tab that falls silent loses its claim."""

    def __init__(self) -> None:
        self._claims: dict[str, _Claim] = {}

    def make(self, tab: str, column: str, keys: set[str]) -> None:
        self._claims[tab] = _Claim(column, keys, time.monotonic())

    def renew(self, tab: str) -> None:
        if tab in self._claims:
            self._claims[tab].renewed = time.monotonic()

    def release(self, tab: str, keys: Iterable[str]) -> None:
        if tab in self._claims:
            self._claims[tab].keys.difference_update(keys)

    def of_others(self, tab: str, column: str) -> set[str]:
        oldest = time.monotonic() - _CLAIM_SECONDS
        self._claims = {name: c for name, c in self._claims.items() if c.renewed > oldest}
        others = (c for name, c in self._claims.items() if name != tab and c.column == column)
        return {key for claim in others for key in claim.keys}


def _numbers(keys: set[str], kind: str) -> list[int]:
    return [int(key.split("-")[1]) for key in keys if key.startswith(kind)]


class Work:
    """An assessment as it was when it was opened, with the verdicts saved since then."""

    def __init__(self, assessment: StoredAssessment) -> None:
        self.assessment, self.table = assessment, assessment.buildings
        self.sample = Sample(assessment)
        self.views = Views(assessment, self.sample)
        self.own = OwnColumns(assessment)
        self.columns = {"damage": Column(assessment, "damage", GRADES, assessment.verdicts.history)}
        for name, classes in self.own.classes().items():
            self.columns[name] = Column(assessment, name, classes, self.own.history(name))
        self.checked = assessment.reviews.read("checked_cells")[["reviewer", "geometry"]]
        self.shown = self.table["status"].isin(["assessed", "obscured", "added"]).to_numpy(bool)

    def column(self, name: str) -> Column:
        if name not in self.columns:
            raise OptionError(f"There is no column {name} to review; reload the page.")
        return self.columns[name]

    def next_items(self, ask: Ask, taken: set[str]) -> list[Item]:
        """Return the next things of a queue, leaving out those whose keys are `taken`."""
        column = self.column(ask.column)
        free = self.shown & ~np.isin(self.views.ids, _numbers(taken, "building"))
        history, unjudged = column.history, column.verdicts() == ""
        if ask.queue == "cells":
            return [self._cell(index) for index in self._free_cells(taken)[: ask.count]]
        if ask.queue == "sample":
            return self._sampled(free & ~column.judged(history["sample"]), taken, ask.count)
        if ask.queue == "second":
            theirs = ~unjudged & ~column.judged(history["reviewer"] == ask.reviewer)
            rows = np.flatnonzero(free & theirs)
            rows = rows[np.argsort(pd.util.hash_array(self.views.ids[rows]))]
            return [self._building(row) for row in rows[: ask.count]]
        chances = column.chances()
        least_sure = np.argsort(np.nan_to_num(chances).max(axis=1), kind="stable")
        if ask.queue == "flagged":
            # New imagery can flag a building again after its verdict.
            fresh = column.judged(history.index.to_series() > self._last_at_opening)
            flagged = self.table["needs_review"].to_numpy(bool, na_value=False)
            rows = least_sure[(free & flagged & ~fresh)[least_sure]]
        else:
            rows = least_sure[(free & unjudged)[least_sure]]
            if column.learning:
                learner = column.learning.learner
                asked = np.flatnonzero(learner.graded & ~(free & unjudged))
                telling = learner.most_telling(chances, asked, asked, ask.count)
                rows = pd.unique(np.concatenate([telling, rows[: 2 * ask.count]]))
        return [self._building(row, column, chances[row]) for row in rows[: ask.count]]

    @property
    def _last_at_opening(self) -> int:
        return int(self.assessment.verdicts.history.index.to_numpy().max(initial=0))

    def _free_cells(self, taken: set[str]) -> np.ndarray:
        done = self.sample.searched(self.checked.geometry.to_numpy())
        return np.setdiff1d(np.arange(len(self.sample.cells)), [*done, *_numbers(taken, "cell")])

    def _sampled(self, free: np.ndarray, taken: set[str], count: int) -> list[Item]:
        """Return the sample's next buildings, with cells among them if outlines can be missing."""
        order = self.sample.order
        turns = [(turn, False) for turn in np.flatnonzero(free[order])[:count].tolist()]
        if self.sample.needs_cells:
            cells = self._free_cells(taken)[:count].tolist()
            turns += [((index + 1) * _BUILDINGS_PER_CELL - 1, True) for index in cells]
        return [
            self._cell(turn // _BUILDINGS_PER_CELL) if is_cell else self._building(order[turn])
            for turn, is_cell in sorted(turns)[:count]
        ]

    def _building(
        self, row: int, column: Column | None = None, chances: np.ndarray | None = None
    ) -> Item:
        key = self.views.key(row)
        item = Item(key, self.views.outline(key), int(self.views.ids[row]))
        if column and chances is not None and np.isfinite(chances).all():
            item.guess = column.classes[int(chances.argmax())]
            item.confidence = float(chances.max())
        return item

    def _cell(self, index: int) -> Item:
        key, verdicts = self.views.cell_key(index), self.columns["damage"].verdicts()
        grid = self.views.shots(key)["post"].grid.resized(1000, 1000)
        rows, shapes = self.views.buildings_on(grid, shapely.box(*grid.box.bounds))
        marks = [
            Mark(drawn(shape), None, judged=False)
            for row, shape in zip(rows, shapes, strict=True)
            if verdicts[row] != NOT_A_BUILDING
        ]
        return Item(key, self.views.outline(key), marks=marks)

    def earlier(self, search: Search) -> tuple[int, list[Item]]:
        """Return how many judged buildings match a search, and one page of them, newest first."""
        column = self.column(search.column)
        opinions = column.opinions()
        chosen = opinions
        if search.only == "mine":
            chosen = opinions[opinions["reviewer"].isin([search.reviewer])]
        if search.only == "disputed":
            chosen = opinions[opinions["building_id"].isin(column.disputed())]
        rows = pd.Index(self.views.ids).get_indexer(chosen["building_id"][::-1].unique())
        if text := search.text.strip():
            rows = self._matching(rows, column.verdicts()[rows], text.lower())
        rows = rows[self.table.geometry.notna().to_numpy()[rows]]
        items = [self._building(row) for row in rows[search.start :][:_PAGE]]
        for item in items:
            said = opinions[opinions["building_id"] == item.building_id]
            said = said[["reviewer", "verdict", "reviewed_at"]].to_numpy(object, na_value=None)
            item.opinions = [Opinion(*opinion) for opinion in said]
        return len(rows), items

    def _matching(self, rows: np.ndarray, verdicts: np.ndarray, text: str) -> np.ndarray:
        """Return the rows whose id, verdict or attributes hold a text, with whole values first."""
        ours = [*our_columns(self.assessment.record), self.table.active_geometry_name]
        theirs = self.table.iloc[rows].drop(columns=ours, errors="ignore")
        values = [self.views.ids[rows], verdicts, *(as_text(theirs[name]) for name in theirs)]
        texts = np.strings.lower(pd.DataFrame(values, dtype=object).fillna("").to_numpy(str))
        whole = (texts == text).any(axis=0)
        part = (np.strings.find(texts, text) >= 0).any(axis=0)
        return np.concatenate([rows[whole], rows[part & ~whole]])

    def on_map(self, window: Window) -> list[Mark]:
        """Return the buildings in a part of the map. Too many become dots, which have no key."""
        column, views = self.column(window.column), self.views
        rows, shapes = views.buildings_on(views.map_grid, shapely.box(*window.bounds))
        rows, shapes = rows[self.shown[rows]], shapes[self.shown[rows]]
        crowded = len(rows) > _MOST_OUTLINES
        if crowded:
            step = len(rows) // _MOST_DOTS + 1
            rows, shapes = rows[::step], shapely.centroid(shapes[::step])
        chances, verdicts = column.chances()[rows], column.verdicts()[rows]
        guesses = np.array(column.classes, object)[np.nan_to_num(chances).argmax(axis=1)]
        guesses[np.isnan(chances[:, 0])] = None
        return [
            Mark(drawn(shape), verdict or guess, bool(verdict), None if crowded else views.key(row))
            for row, shape, verdict, guess in zip(rows, shapes, verdicts, guesses, strict=True)
        ]
