"""What the grader saw in each building, kept so that it can be adapted without the imagery."""

from __future__ import annotations

import mmap
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
from safetensors import safe_open
from safetensors.numpy import save

from .record import ModelUsed

__all__ = ["Features"]


def _unwritten_zeros(rows: int, width: int) -> np.ndarray:
    """Return zeros that take memory only where they are written.

    `np.zeros` asks for huge pages, which cost 0.6 GB for a million rows of which few are graded.
    """
    memory = mmap.mmap(-1, max(rows * width * np.float16().itemsize, 1), access=mmap.ACCESS_COPY)
    return np.frombuffer(memory, np.float16, rows * width).reshape(rows, width)


@dataclass(frozen=True)
class Features:
    """A row for each building. One that was not graded has NaN probabilities."""

    values: np.ndarray
    """(n, width) half-precision numbers. The width is 0 for a model that gives none."""
    probabilities: np.ndarray
    """(n, 4) probabilities of the grades, as the model gave them before any adaptation."""
    model: ModelUsed

    def placed(self, rows: np.ndarray, count: int) -> Features:
        """Return `count` rows, with these at the positions `rows`. Any given -1 is left out."""
        values = _unwritten_zeros(count, self.values.shape[1])
        probabilities = np.full((count, self.probabilities.shape[1]), np.nan, np.float32)
        kept = rows >= 0
        values[rows[kept]] = self.values[kept]
        probabilities[rows[kept]] = self.probabilities[kept]
        return Features(values, probabilities, self.model)

    def with_rows(self, rows: np.ndarray, newer: Features, count: int) -> Features | None:
        """Return these, lengthened to `count` rows, with newer ones at the positions `rows`.

        Features of two kinds cannot be mixed, and give None.
        """
        same_width = self.values.shape[1] == newer.values.shape[1]
        if not same_width or self.model.sha256 != newer.model.sha256:
            return None
        result = self.placed(np.arange(len(self.values)), count)
        kept = rows >= 0
        result.values[rows[kept]] = newer.values[kept]
        result.probabilities[rows[kept]] = newer.probabilities[kept]
        return result

    def write(self, path: Path, ids: np.ndarray) -> None:
        """Store the rows that were graded, under their buildings' ids."""
        graded = np.isfinite(self.probabilities).all(axis=1)
        arrays = {
            "building_id": np.asarray(ids, np.int64)[graded],
            "values": self.values[graded].astype(np.float16, copy=False),
            "probabilities": self.probabilities[graded].astype(np.float32, copy=False),
        }
        path.write_bytes(save(arrays, {"model": msgspec.json.encode(self.model).decode()}))

    @classmethod
    def read(cls, path: Path, ids: np.ndarray) -> Features:
        """Return a row for each of the `ids`."""
        with safe_open(path, "numpy") as file:
            model = msgspec.json.decode(file.metadata()["model"], type=ModelUsed)
            stored = cls(file.get_tensor("values"), file.get_tensor("probabilities"), model)
            return stored.placed(
                pd.Index(ids).get_indexer(file.get_tensor("building_id")), len(ids)
            )
