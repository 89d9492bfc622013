"""The chips that a classifier saw in a finished assessment, cut again."""

from __future__ import annotations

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
from .stored import StoredAssessment

__all__ = ["Batch", "Revisit", "model_of"]


def model_of(assessment: StoredAssessment, task: str) -> Model:
    """Return the very model that an assessment used for a task."""
    used = assessment.record.models[task]
    beside = assessment.folder / used.path
    model = load_model(beside if beside.is_file() else used.path)
    if model.sha256 != used.sha256:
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
        card, post, pre = (
            model.card,
            assessment.open_imagery("post"),
            assessment.open_imagery("pre"),
        )
        assert post is not None
        if card.chip is None:
            raise ModelError(
                f"{card.name} segments pixels; name a model that classifies buildings."
            )
        self.post, self.spec = view_for(post, model), windows.ChipSpec(**card.chip)
        self.grid = self.post.grid
        self.pre = view_for(pre, model, self.grid) if pre and "pre-post" in card.bases else None
        rows = assessment.buildings
        self.paired = (rows["basis"] == "pre-post").fillna(False).to_numpy(bool) & bool(self.pre)
        self.usable = (rows["status"] == "assessed").to_numpy(bool) & (
            self.paired | ("post" in card.bases)
        )
        shifts = assessment.shifts() * assessment.record.gsd_m / self.grid.gsd
        shapes = windows.main_parts(
            self.grid.to_pixels(usable(rows.geometry.to_numpy()), assessment.crs)
        )
        self.buildings, self.drift = windows.moved(shapes, shifts[:, :2]), shifts[:, 2:]

    def groups(self, chosen: np.ndarray) -> list[np.ndarray]:
        """Group chosen rows into neighbours of one basis."""
        return [
            group
            for paired in (False, True)
            for group in by_block(self.buildings, chosen & self.usable & (self.paired == paired))
        ]

    def batches(self, rows: np.ndarray) -> Iterator[Batch]:
        """Yield the chips of one group."""
        gsd, paired, start = self.grid.gsd, self.paired[rows[0]], 0
        box = visibility.reach(self.buildings[rows], self.spec, gsd).grown(
            int(2 * alignment.MAX_SHIFT_M / gsd)
        )
        pre = self.pre.read(box) if self.pre and paired else None
        for chips in visibility.chips(
            self.buildings[rows], self.post.read(box), pre, self.drift[rows], self.spec, gsd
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
