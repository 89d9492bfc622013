"""A review in progress: what to show next, and what a key press saves."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import shapely

from ..assessment.sampling import CELL_M, sample_buildings, sample_cells
from ..assessment.stored import StoredAssessment
from ..errors import OptionError, require_choice
from ..grid import Grid
from ..imagery import windows
from ..layers import usable
from ..palette import GRADE_COLOURS, GRADES, UNSURE, VERDICTS
from .pictures import close_up, draw, jpeg, picture

__all__ = ["Desk"]

_PIXELS = 640
_COLOURS = dict(zip(GRADES, GRADE_COLOURS, strict=True))


class Desk:
    """The state behind the review page. Its public methods may be called from several threads."""

    def __init__(self, assessment: StoredAssessment) -> None:
        if assessment.task != "damage":
            raise OptionError(
                f"{assessment.folder} has no damage grades to review; "
                "run infer with the damage model."
            )
        assessment.sync()
        self.assessment, self.grid = assessment, assessment.grid
        self.scenes = {"post": assessment.open_imagery("post"), **assessment.scenes}
        self.rows = assessment.buildings
        self.shapes = usable(self.rows.geometry.to_numpy())
        self.verdicts: list[str | None] = [
            None if pd.isna(v) else v for v in assessment.verdicts.verdict
        ]
        self.added = list(
            zip(
                assessment.verdicts.added.geometry,
                assessment.verdicts.added["verdict"],
                strict=True,
            )
        )
        self.random = sample_buildings(assessment)
        self.doubtful = self.random[
            np.argsort(self.rows["confidence"].fillna(0).to_numpy()[self.random], kind="stable")
        ]
        self.by_cell = assessment.record.outlines != "given"
        self.checked = list(assessment.reviews.read("checked_cells").geometry)
        self._undo: list[Callable[[], None]] = []
        self._lock = threading.Lock()

    @cached_property
    def cells(self) -> np.ndarray:
        return sample_cells(self.assessment)

    @cached_property
    def _points(self) -> shapely.STRtree:
        return shapely.STRtree(shapely.point_on_surface(self.shapes))

    def _next(self, mode: str) -> tuple[str, int] | None:
        order = self.doubtful if mode == "doubtful" else self.random
        if mode == "sample" and self.by_cell:
            done = shapely.STRtree(self.checked)
            cell = next(
                (
                    i
                    for i, cell in enumerate(self.cells)
                    if not len(done.query(cell.centroid, "within"))
                ),
                None,
            )
            if cell is None:
                return None
            order = np.sort(self._points.query(self.cells[cell], "contains"))
            if all(self.verdicts[row] for row in order):
                return "cell", cell
        return next((("building", int(row)) for row in order if not self.verdicts[row]), None)

    def state(self, mode: str) -> dict[str, Any]:
        """Return what the page shows next in the `doubtful` or the `sample` queue."""
        require_choice("mode", [mode], ("doubtful", "sample"))
        with self._lock:
            kind, index = self._next(mode) or (None, 0)
            state = {
                "kind": kind,
                "index": index,
                "reviewed": sum(map(bool, self.verdicts)) + len(self.added),
                "total": len(self.random) + len(self.added),
                "cells": len(self.checked),
                "undo": len(self._undo),
            }
        if kind == "building":
            row = self.rows.iloc[index]
            # Seeing the model's grade would sway a verdict that is meant to measure it.
            told = mode == "doubtful" and row["status"] == "assessed"
            state |= {
                "id": int(row["building_id"]),
                "model": f"{row['damage']}, {row['confidence']:.0%} sure" if told else None,
            }
        return state

    def _view(self, kind: str, index: int) -> tuple[Grid, shapely.Geometry]:
        require_choice("kind", [kind], ("building", "cell"))
        shape = (self.cells if kind == "cell" else self.shapes)[index]
        (centre,), (size,) = windows.centres(
            windows.main_parts(self.grid.to_pixels(np.array([shape]), None))
        )
        metres = (
            CELL_M * 1.25
            if kind == "cell"
            else min(max(2 * float((size * self.grid.pixel_size).max()), 48), 1000)
        )
        return close_up(self.grid, centre, metres, _PIXELS), shape

    def chip(self, kind: str, index: int, date: str, outlines: bool = True) -> bytes:
        """Return a JPEG of a building or cell on the `pre` or `post` date."""
        grid, shape = self._view(kind, index)
        image = picture(self.scenes[date], grid)
        marks = [(shape, "#ffffff")]
        if kind == "cell":
            rows = self._points.query(grid.to_map(np.array([shapely.box(*grid.box.bounds)]))[0])
            marks += [
                (self.shapes[row], _COLOURS.get(self.verdicts[row] or "", "#bbbbbb"))
                for row in rows
            ]
            marks += [(point, _COLOURS[grade]) for point, grade in self.added]
        for geometry, colour in marks if outlines else ():
            draw(image, grid.to_pixels(np.array([geometry]), None), colour)
        return jpeg(image, 90)

    def _set(self, row: int, verdict: str | None) -> None:
        self.verdicts[row] = verdict
        final = self.rows["damage"].iloc[row] if verdict in (None, UNSURE) else verdict
        self.assessment.store_final([(int(self.rows["building_id"].iloc[row]), final)])

    def judge(self, index: int, verdict: str, mode: str) -> None:
        """Save a verdict on a building."""
        require_choice("verdict", [verdict], VERDICTS)
        with self._lock:
            before, reviews = self.verdicts[index], self.assessment.reviews
            number = int(self.rows["building_id"].iloc[index])
            saved = reviews.add(
                [self.shapes[index]],
                verdict=verdict,
                building_id=number,
                sample=mode == "sample",
                added=False,
            )

            def undo() -> None:
                reviews.remove("reviews", saved)
                self._set(index, before)

            self._undo.append(undo)
            self._set(index, verdict)

    def add(self, index: int, x: float, y: float, verdict: str) -> None:
        """Save a missed building, at a position from 0 to 1 across and down a cell's chip."""
        require_choice("verdict", [verdict], GRADES)
        grid, cell = self._view("cell", index)
        point = grid.to_map(np.array([shapely.Point(x * _PIXELS, y * _PIXELS)]))[0]
        if not cell.contains(point):
            raise OptionError(
                "That is outside the white square; add only buildings whose middle is inside it."
            )
        with self._lock:
            self._append(
                self.added,
                (point, verdict),
                "reviews",
                self.assessment.reviews.add([point], verdict=verdict, sample=True, added=True),
            )

    def finish(self, index: int) -> None:
        """Save that a cell holds no more missed buildings."""
        with self._lock:
            self._append(
                self.checked,
                self.cells[index],
                "checked_cells",
                self.assessment.reviews.add_cell(self.cells[index]),
            )

    def _append(self, items: list[Any], item: Any, layer: str, saved: int) -> None:
        def undo() -> None:
            self.assessment.reviews.remove(layer, saved)
            items.pop()

        items.append(item)
        self._undo.append(undo)

    def undo(self) -> None:
        """Take back the last thing saved in this sitting."""
        with self._lock:
            if self._undo:
                self._undo[-1]()
                self._undo.pop()
