"""`adapted.npz`: the labels that a folder's grades have learned from, one adaptation at a time."""

from __future__ import annotations

import io
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from ..errors import OutputError
from ..grading.adaptation import Correction
from ..grading.labels import Labels
from ..versions import require_readable
from .record import ModelUsed

__all__ = ["ADAPTATION_FILE", "FirstGrades", "Lesson", "Lessons"]

ADAPTATION_FILE = "adapted.npz"
FORMAT = 1


@dataclass(frozen=True)
class Lesson:
    """The labels of one adaptation, by building id."""

    ids: np.ndarray
    allowed: np.ndarray
    from_layer: np.ndarray
    """Which labels came from a layer. The others were verdicts."""
    neighbours: bool = False
    """Whether the grades that were kept used the neighbours."""

    def labels(self, ids: np.ndarray, layer_only: bool = False) -> Labels:
        """Return the labels on those of the buildings `ids` that have one."""
        rows = pd.Index(ids).get_indexer(self.ids)
        chosen = (rows >= 0) & self.from_layer if layer_only else rows >= 0
        return Labels(rows, self.allowed).only(chosen)


@dataclass(frozen=True)
class FirstGrades:
    """The grades before the first adaptation, which undoing it brings back."""

    ids: np.ndarray
    probabilities: np.ndarray
    model: ModelUsed
    run: int
    """The run that they belong to. Imagery added since then makes them out of date."""


@dataclass(frozen=True)
class Lessons:
    first: FirstGrades
    steps: list[Lesson]

    def as_bytes(self, correction: Correction) -> bytes:
        """Return the file. It also holds the last step's correction, for imagery added later."""
        arrays = {
            f"{name}_{number}": values
            for number, step in enumerate(self.steps)
            for name, values in vars(step).items()
        }
        file = io.BytesIO()
        np.savez(
            file,
            format=FORMAT,
            steps=len(self.steps),
            first_ids=self.first.ids,
            first_probabilities=self.first.probabilities,
            first_model=msgspec.json.encode(self.first.model).decode(),
            first_run=self.first.run,
            **vars(correction),
            **arrays,
        )
        return file.getvalue()

    @classmethod
    def read(cls, folder: Path) -> Lessons | None:
        """Return a folder's lessons, or None if its grades are the model's own."""
        if not (folder / ADAPTATION_FILE).exists():
            return None
        with np.load(folder / ADAPTATION_FILE) as stored:
            require_readable(folder / ADAPTATION_FILE, int(stored["format"]), FORMAT, OutputError)
            first = FirstGrades(
                ids=stored["first_ids"],
                probabilities=stored["first_probabilities"],
                model=msgspec.json.decode(str(stored["first_model"]), type=ModelUsed),
                run=int(stored["first_run"]),
            )
            steps = [
                Lesson(
                    ids=stored[f"ids_{n}"],
                    allowed=stored[f"allowed_{n}"],
                    from_layer=stored[f"from_layer_{n}"],
                    neighbours=bool(stored[f"neighbours_{n}"]),
                )
                for n in range(int(stored["steps"]))
            ]
        return cls(first, steps)
