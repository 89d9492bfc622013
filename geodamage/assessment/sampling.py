"""The random sample that reviewers work through, and the corrected counts that it gives."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import shapely

from ..box import Box
from ..layers import usable
from ..palette import GRADES, UNSURE
from .stored import StoredAssessment

__all__ = [
    "CELL_M",
    "Correction",
    "Estimate",
    "correction",
    "estimate",
    "sample_buildings",
    "sample_cells",
]

CELL_M = 80
MIN_SAMPLE = 10
_SEED = 0


def sample_buildings(assessment: StoredAssessment) -> np.ndarray:
    """Return, in a fixed random order, the rows of all buildings that the imagery shows."""
    rows = np.flatnonzero(assessment.buildings["status"].isin(["assessed", "obscured"]))
    return np.random.default_rng(_SEED).permutation(rows)


def sample_cells(assessment: StoredAssessment) -> np.ndarray:
    """Return, in a fixed random order, squares in the map's CRS that cover all the imagery."""
    mask = assessment.open_mask("damage")
    source, found = mask.sources[0], []
    side = max(round(CELL_M / source.grid.gsd / 8), 1) * 8
    area = shapely.union_all(source.grid.to_pixels(assessment.coverage(), None))
    pages = {
        page
        for part in shapely.get_parts(area)
        for page in Box.around(*part.bounds).cells(side * 16)
    }
    for page in sorted(pages):
        inside = page.clipped(source.grid.box)
        if not inside.empty:
            valid = source.read_tagged(inside, (-(-inside.height // 8), -(-inside.width // 8)))[1]
            found.append(
                np.unique(np.argwhere(valid)[:, ::-1] * 8 // side, axis=0) * side
                + (page.col, page.row)
            )
    corners = np.random.default_rng(_SEED).permutation(np.concatenate(found))
    return source.grid.to_map(shapely.box(*corners.T, *(corners + side).T))


@dataclass(frozen=True)
class Estimate:
    count: float
    low: float
    high: float


def estimate(counted: float, errors: np.ndarray, population: int, confirmed: float = 0) -> Estimate:
    """Correct a count by the mean error of a simple random sample of its units.

    `counted` already has the sample's corrections. The variance includes two imagined errors,
    one each way, so that a small sample with no errors does not claim certainty.
    """
    from scipy.stats import t

    size = len(errors)
    rest = max(population - size, 0)
    spread = np.var([*errors, 1, -1], ddof=1) * (size + 2) / size
    margin = t.ppf(0.975, size - 1) * math.sqrt(spread * rest * population / size)
    count = counted + rest * float(np.mean(errors))
    return Estimate(*(max(value, confirmed) for value in (count, count - margin, count + margin)))


@dataclass(frozen=True)
class Correction:
    unit: str
    size: int
    population: int
    estimates: dict[str, Estimate]


def correction(assessment: StoredAssessment) -> Correction | None:
    """Return each grade's corrected count, or None if too little of the sample is reviewed."""
    if assessment.task != "damage":
        return None
    verdicts, rows, extra = assessment.verdicts, assessment.rows, len(assessment.verdicts.added)
    final, predicted = (
        rows[name].astype("string").fillna("").to_numpy(str)[:, None] == GRADES
        for name in ("final_damage", "damage")
    )
    judged = np.append(
        (verdicts.verdict.fillna(UNSURE) != UNSURE).to_numpy(bool), np.ones(extra, bool)
    )
    sampled = np.append(verdicts.sampled, verdicts.added["sample"].to_numpy(bool)) & judged
    changes = (final.astype(int) - predicted) * sampled[:, None]
    if assessment.record.outlines == "given":
        frame = sample_buildings(assessment)
        # Buildings known from other reviews have no error left, so they leave the population.
        unit, errors, population = (
            "buildings",
            changes[frame[sampled[frame]]],
            int((sampled | ~judged)[frame].sum()),
        )
    else:
        checked = assessment.reviews.read("checked_cells").geometry.drop_duplicates().to_numpy()
        checked = checked[shapely.intersects(checked, shapely.union_all(assessment.coverage()))]
        cell, row = shapely.STRtree(
            shapely.point_on_surface(usable(rows.geometry.to_numpy()))
        ).query(checked, "contains")
        errors = np.zeros((len(checked), len(GRADES)))
        np.add.at(errors, cell, changes[row])
        unit, population = "ground cells", len(sample_cells(assessment)) if len(checked) else 0
    if not len(errors) or len(errors) < min(MIN_SAMPLE, max(population, 2)):
        return None
    totals, confirmed = final.sum(axis=0), final[judged].sum(axis=0)
    estimates = {
        grade: estimate(totals[i], errors[:, i], population, confirmed[i])
        for i, grade in enumerate(GRADES)
    }
    return Correction(unit, len(errors), population, estimates)
