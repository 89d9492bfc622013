"""The random sample that reviewers work through, and the corrected counts that it gives.

The sample has two parts. Outlined buildings are drawn in strata, by the model's probabilities.
Cells of ground are drawn plainly at random, and searched for buildings that have no outline.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import shapely

from ..box import Box
from ..formats.geopackage import database
from ..layers import usable
from ..palette import CHANCE_COLUMNS, GRADES, UNSURE
from .columns import ADDED
from .estimates import Estimate, Stratum, cells_total, estimate, sample_order, strata_kinds
from .side_tables import side_table
from .stored import StoredAssessment

__all__ = ["CELL_M", "MIN_SAMPLE", "Correction", "Sample", "correction"]

CELL_M = 80
MIN_SAMPLE = 10
_STRATA = "geodamage_strata"


@dataclass(frozen=True)
class Correction:
    """Each grade's corrected count, and the sample that it rests on."""

    size: int
    population: int
    unsure: int
    cells: int
    """The cells that were searched for missed buildings, or 0 if too few were to count."""
    estimates: dict[str, Estimate]
    unit: str = "buildings"

    @property
    def method(self) -> str:
        """How the counts were made, in sentences for a report's reader."""
        sentences = [
            f"People checked a random sample of {self.size:,} of the {self.population:,} "
            "outlined buildings, without seeing the model's grade."
        ]
        if self.unsure:
            sentences.append(
                f"They were unsure of {self.unsure:,}, and the range allows any grade for those."
            )
        if self.cells:
            sentences.append(
                f"They also searched {self.cells:,} random squares of ground for missed buildings."
            )
        else:
            sentences.append("Buildings that have no outline are counted only where one was added.")
        return " ".join(sentences)


def _lots(values: np.ndarray) -> np.ndarray:
    """Return a random number for each value, which is the same in every run."""
    return np.asarray(pd.util.hash_array(values) / 2.0**64)


class Sample:
    """The order in which an assessment is sampled, and the counts that its verdicts give."""

    def __init__(self, assessment: StoredAssessment) -> None:
        self.assessment = assessment
        self._table = assessment.buildings
        self._ids = self._table["building_id"].to_numpy(np.int64)
        self.needs_cells = assessment.record.outlines != "given"
        """Whether the model found the outlines, so that no count holds without the cells."""

    @cached_property
    def _strata(self) -> pd.DataFrame:
        """By row, the `batch` and `kind` that make the stratum of each building in the imagery.

        A building keeps the stratum that it had when sampling began, whatever grades it gets
        later. Buildings that come afterwards form a new batch, and so strata of their own.
        """
        rows = np.flatnonzero(self._table["status"].isin(["assessed", "obscured"]))
        stored = side_table(self.assessment.reviews, _STRATA, ["building_id", "batch", "kind"])
        strata = stored.set_index("building_id").reindex(self._ids[rows]).set_axis(rows)
        is_new = strata["kind"].isna().to_numpy()
        batch = stored["batch"].max() + 1 if len(stored) else 1
        strata = pd.DataFrame(
            {
                "batch": np.where(is_new, batch, strata["batch"]).astype(int),
                "kind": np.where(is_new, self._kinds(rows, is_new), strata["kind"]),
                "is_new": is_new,
            },
            rows,
        )
        return strata.assign(number=strata.groupby(["batch", "kind"]).ngroup())

    def _kinds(self, rows: np.ndarray, is_new: np.ndarray) -> np.ndarray:
        """Return kinds of stratum, from probabilities that saw no verdict of the sample."""
        features, history = self.assessment.features, self.assessment.verdicts.history
        model = features.model if features else self.assessment.record.models["damage"]
        chances = features.probabilities if features else self._table[list(CHANCE_COLUMNS)]
        chances = np.asarray(chances, float)[rows]
        sampled = history["building_id"][history["sample"]].dropna()
        if model.name.endswith("-adapted") and sampled.isin(self._ids[rows[is_new]]).any():
            chances = np.full_like(chances, np.nan)
        return strata_kinds(chances)

    def fix_strata(self) -> None:
        """Store the strata in reviews.gpkg. Call this before a verdict of the sample is saved."""
        new = self._strata[self._strata["is_new"]]
        if new.empty:
            return
        self.assessment.reviews.create()
        with database(self.assessment.reviews.path) as connection:
            connection.execute(
                f"CREATE TABLE IF NOT EXISTS {_STRATA} "
                "(building_id INTEGER PRIMARY KEY, batch INTEGER, kind TEXT)"
            )
            connection.executemany(
                f"INSERT OR IGNORE INTO {_STRATA} VALUES (?, ?, ?)",
                zip(self._ids[new.index].tolist(), new["batch"].tolist(), new["kind"], strict=True),
            )
        self._strata["is_new"] = False

    @cached_property
    def order(self) -> np.ndarray:
        """The rows of the buildings, in the order in which they are drawn."""
        strata, rows = self._strata, self._strata.index.to_numpy()
        numbers, kinds = strata["number"].to_numpy(), strata["kind"].to_numpy()
        return np.asarray(rows[sample_order(numbers, kinds, _lots(self._ids[rows]))])

    @cached_property
    def cells(self) -> np.ndarray:
        """Squares in the map's CRS that cover all the assessed ground, in the order drawn."""
        source, found = self.assessment.open_mask("damage").sources[0], []
        side = max(round(CELL_M / source.grid.gsd / 8), 1) * 8
        area = shapely.union_all(source.grid.to_pixels(self.assessment.coverage(), None))
        pages = {
            page
            for part in shapely.get_parts(area)
            for page in Box.around(*part.bounds).cells(side * 16)
        }
        for page in sorted(pages):
            inside = page.clipped(source.grid.box)
            if inside.empty:
                continue
            eighth = tuple(np.ceil(np.array(inside.shape) / 8).astype(int).tolist())
            valid = source.read_tagged(inside, (eighth[0], eighth[1]))[1]
            squares = np.unique(np.argwhere(valid)[:, ::-1] * 8 // side, axis=0)
            found.append(squares * side + (page.col, page.row))
        corners = np.concatenate(found)
        cells = source.grid.to_map(shapely.box(*corners.T, *(corners + side).T))
        return np.asarray(cells[np.argsort(_lots(shapely.to_wkb(cells, hex=True)))])

    def searched(self, checked: np.ndarray) -> dict[int, shapely.Polygon]:
        """Return the `checked` squares that lie in the present area, by the cell that each is in.

        A rerun on another area can shift the cells, so a square need not equal its cell.
        """
        if not len(checked):
            return {}
        square, cell = shapely.STRtree(self.cells).query(shapely.centroid(checked), "within")
        return dict(zip(cell.tolist(), checked[square], strict=True))

    def _points(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(shapely.point_on_surface(usable(self._table.geometry.to_numpy()[rows])))

    def _drawn(self, history: pd.DataFrame, checked: np.ndarray) -> pd.DataFrame:
        """Return the sampled buildings with their stratum, latest verdict and `draw`."""
        latest = history.groupby("building_id")["verdict"].last()
        sampled = history[history["sample"]].dropna(subset="building_id")
        drawn = self._strata[np.isin(self._ids[self._strata.index], sampled["building_id"])]
        ids, draw = self._ids[drawn.index], drawn.index.to_numpy().copy()
        if self.needs_cells:
            # Format 1, which named no reviewer, drew all the buildings of a cell together.
            together = np.isin(ids, sampled["building_id"][sampled["reviewer"].isna()])
            point, cell = shapely.STRtree(checked).query(self._points(draw[together]), "within")
            draw[np.flatnonzero(together)[point]] = len(self._table) + cell
        return drawn.assign(verdict=latest[ids].to_numpy(str), draw=draw)

    def correction(self, history: pd.DataFrame, checked: np.ndarray) -> Correction | None:
        """Return the counts that some verdicts and searched cells give, or None if too few."""
        drawn, strata = self._drawn(history, checked), self._strata
        unsure = int((drawn["verdict"] == UNSURE).sum())
        if drawn.empty or len(drawn) < min(MIN_SAMPLE, len(strata)) or unsure == len(drawn):
            return None
        cells = list(self.searched(checked).values())
        has_cells = len(cells) > 0 and len(cells) >= min(MIN_SAMPLE, len(self.cells))
        if self.needs_cells and not has_cells:
            return None

        latest = history.groupby("building_id")["verdict"].last()
        verdict = latest.reindex(self._ids).fillna(UNSURE).to_numpy(str)
        is_added = (self._table["status"] == ADDED).to_numpy(bool)
        outlined = verdict[strata.index]
        damage = self._table["damage"].to_numpy(object, na_value="")[strata.index]
        numbers = strata["number"].to_numpy()
        estimates = {}
        for grade in GRADES:
            guesses = np.bincount(numbers, damage == grade)
            parts = [
                _stratum(size, drawn[drawn["number"] == number], grade, int(guesses[number]))
                for number, size in enumerate(np.bincount(numbers).tolist())
            ]
            # Buildings that people added, or graded where the model had no imagery, are certain.
            certain = int((verdict == grade).sum())
            beside = certain - int((outlined == grade).sum())
            missed, most = Estimate(beside, beside, beside), certain + (outlined == UNSURE).sum()
            if has_cells:
                added = self._points(np.flatnonzero(is_added & (verdict == grade)))
                cell = shapely.STRtree(added).query(cells, "contains")[0]
                found = np.bincount(cell, minlength=len(cells))
                missed = cells_total(found, len(self.cells)).plus(beside - len(added))
                most = np.inf
            estimates[grade] = estimate(parts, missed).within(certain, most)
        return Correction(
            len(drawn), len(strata), unsure, len(cells) if has_cells else 0, estimates
        )


def _stratum(size: int, drawn: pd.DataFrame, grade: str, guess: int) -> Stratum:
    return Stratum(
        size=size,
        drawn=len(drawn),
        found=int((drawn["verdict"] == grade).sum()),
        unsure=int((drawn["verdict"] == UNSURE).sum()),
        guess=guess,
        groups=drawn["draw"].nunique(),
    )


def correction(assessment: StoredAssessment) -> Correction | None:
    """Return each grade's corrected count, or None if too little of the sample is reviewed."""
    if assessment.task != "damage" or not assessment.verdicts.history["sample"].any():
        return None
    checked = assessment.reviews.read("checked_cells").geometry.to_numpy()
    return Sample(assessment).correction(assessment.verdicts.history, checked)
