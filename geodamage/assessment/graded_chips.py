"""The chips that a classifier saw in a finished assessment, cut again."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..errors import ModelError
from ..grading import alignment, visibility
from ..grading.findings import by_block
from ..grid import Grid
from ..imagery import windows
from ..imagery.model_view import view_for
from ..layers import usable
from ..networks import Model, load_model
from .record import ModelUsed
from .stored import StoredAssessment

__all__ = ["Batch", "Revisit", "load_used", "model_of"]


def model_of(assessment: StoredAssessment, task: str) -> Model:
    """Return the model that an assessment used for a task, or today's bundled one of its name."""
    return load_used(assessment, assessment.record.models[task])


def load_used(assessment: StoredAssessment, used: ModelUsed) -> Model:
    path = assessment.locate(used.path)
    model = load_model(path if os.path.isfile(path) else used.path)
    if model.sha256 != used.sha256 and not model.is_bundled:
        raise ModelError(
            f"{used.path} has changed since {assessment.folder} was made; run infer again."
        )
    return model


@dataclass(frozen=True)
class Batch:
    rows: np.ndarray
    basis: str
    chips: np.ndarray


class Revisit:
    """An assessment's buildings on a model's grid, shifted as they were when graded."""

    def __init__(self, assessment: StoredAssessment, model: Model) -> None:
        card = model.card
        post = assessment.open_imagery("post")
        pre = assessment.open_imagery("pre")
        assert post is not None
        if card.chip is None:
            raise ModelError(
                f"{card.name} segments pixels; name a model that classifies buildings."
            )
        self.spec = windows.ChipSpec(**card.chip)
        self.grid = view_for(post, model).grid
        self.pre = view_for(pre, model, self.grid) if pre and "pre-post" in card.bases else None
        rows = assessment.buildings
        # Each building is seen again on the flight that graded it.
        files = rows["source"].astype("string").fillna("").reset_index(drop=True)
        scenes = {name: assessment.imagery_of(row) for row, name in files.drop_duplicates().items()}
        flights = list(dict.fromkeys(scenes.values()))
        self.flight = files.map({name: flights.index(s) for name, s in scenes.items()}).to_numpy()
        self.posts = [view_for(scene or post, model, self.grid) for scene in flights]
        self.paired = (rows["basis"] == "pre-post").fillna(False).to_numpy(bool) & bool(self.pre)
        self.usable = (rows["status"] == "assessed").to_numpy(bool) & (
            self.paired | ("post" in card.bases)
        )
        shifts = assessment.shifts() * assessment.record.gsd_m / self.grid.gsd
        shapes = windows.main_parts(
            self.grid.to_pixels(usable(rows.geometry.to_numpy()), assessment.crs)
        )
        self.buildings = windows.moved(shapes, shifts[:, :2])
        self.drift = shifts[:, 2:]

    def groups(self, chosen: np.ndarray) -> list[np.ndarray]:
        """Group chosen rows into neighbours of one basis and one flight."""
        groups = []
        for flight, paired in itertools.product(range(len(self.posts)), (False, True)):
            alike = (self.flight == flight) & (self.paired == paired)
            groups += by_block(self.buildings, chosen & self.usable & alike)
        return groups

    def batches(self, rows: np.ndarray) -> Iterator[Batch]:
        """Yield the chips of one group."""
        gsd = self.grid.gsd
        paired = self.paired[rows[0]]
        box = visibility.reach(self.buildings[rows], self.spec, gsd).grown(
            int(2 * alignment.MAX_SHIFT_M / gsd)
        )
        pre = self.pre.read(box) if self.pre and paired else None
        post = self.posts[self.flight[rows[0]]].read(box)
        start = 0
        for chips in visibility.chips(
            self.buildings[rows], post, pre, self.drift[rows], self.spec, gsd
        ):
            yield Batch(rows[start : start + len(chips)], "pre-post" if paired else "post", chips)
            start += len(chips)

    def grids(self, row: int) -> list[Grid]:
        """Return where a building's later and earlier chips lie."""
        (window,) = self.spec.windows(self.buildings[row : row + 1], self.grid.gsd)
        return [
            windows.placed(w, self.grid, self.spec.pixels)
            for w in (window, windows.shifted(window, self.drift[row]))
        ]
