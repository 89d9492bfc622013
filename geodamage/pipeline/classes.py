"""The align and grade stages: a model's class for every building."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from .. import alignment, appearance, grading, tiling, windows
from ..grid import Box
from ..imagery import Pixels, View
from ..networks import Model
from ..networks.runtime import runtime_for, tempered
from ..workers import in_threads
from .masks import Mask
from .stages import Arrays, Runner

__all__ = ["BLOCK", "ClassifyJob", "Findings", "by_block", "from_classifier", "from_mask"]

BLOCK = 1024
"""Buildings are graded in squares of this fixed size, so that no setting can change a grade."""
_OBSCURED_ABOVE = 0.7


@dataclass
class Findings:
    """One model's result for every building. Probabilities are NaN where it gave none."""

    probabilities: np.ndarray
    coverage: np.ndarray
    origin: np.ndarray
    paired: np.ndarray
    obscured: np.ndarray
    shift: np.ndarray
    """Pixels from the building's geometry to where the later image shows it."""
    drift: np.ndarray
    """Pixels from there to where the earlier image shows it."""
    traits: np.ndarray

    @classmethod
    def blank(cls, count: int, classes: int) -> Findings:
        return cls(
            probabilities=np.full((count, classes), np.nan),
            coverage=np.zeros(count),
            origin=np.zeros(count, np.int32),
            paired=np.zeros(count, bool),
            obscured=np.zeros(count, bool),
            shift=np.zeros((count, 2)),
            drift=np.zeros((count, 2)),
            traits=np.full((count, len(appearance.TRAITS)), np.nan, np.float32),
        )

    @property
    def classes(self) -> np.ndarray:
        """Each building's most likely class, or -1."""
        known = np.isfinite(self.probabilities).any(axis=1)
        return np.where(known, np.nan_to_num(self.probabilities).argmax(axis=1), -1)


@dataclass(frozen=True)
class ClassifyJob:
    post: View
    pre: View | None
    model: Model
    device: str
    align: bool
    roof_finder: Model | None
    """The model that shows where the roofs are, to align outlines that came from elsewhere."""


def by_block(buildings: np.ndarray, chosen: np.ndarray) -> list[np.ndarray]:
    """Group the indices of chosen buildings, in pixel coordinates, by the block of their middle."""
    indices = np.flatnonzero(chosen)
    cols, rows = (windows.centres(buildings[indices])[0] // BLOCK).T
    order = np.lexsort((cols, rows))
    breaks = np.flatnonzero((np.diff(cols[order]) != 0) | (np.diff(rows[order]) != 0)) + 1
    return np.split(indices[order], breaks) if len(indices) else []


def _align(
    job: ClassifyJob, buildings: np.ndarray, post: Pixels, pre: Pixels | None, found: Findings
) -> None:
    """Fill in shifts. Detected outlines lie right on the image that they came from."""
    gsd = job.post.grid.gsd
    local = shapely.transform(buildings, lambda xy: xy - (post.box.col, post.box.row))
    if pre is not None and found.paired.any():
        both = post.valid & pre.valid
        found.drift[:] = alignment.between_images(
            post.rgb, pre.rgb, both, windows.centres(local)[0], gsd
        )
        found.drift[~found.paired] = 0
    found.shift[:] = -found.drift
    if job.roof_finder is None or abs(gsd / job.roof_finder.card.gsd - 1) > 0.3:
        return
    run = runtime_for(job.roof_finder, job.device)
    plan = tiling.Plan(post.box.width, post.box.height, tile=1280, overlap=0, per_block=2)
    for pixels, group in ((post, ~found.paired), (pre, found.paired)):
        if pixels is not None and group.any():
            roofs = (
                tiling.predict_image(plan, pixels.rgb, pixels.valid, run, _roof_percent)
                * pixels.valid
            )
            found.shift[group] += alignment.outlines_to_roofs(
                local, roofs.astype(np.float32) / 100, gsd
            )[group]


def _roof_percent(scores: np.ndarray, total: float) -> np.ndarray:
    return np.asarray(100 - scores[0] // int(total / 100)).astype(np.uint8)


def classify_block(job: ClassifyJob, item: tuple[np.ndarray, np.ndarray]) -> Arrays:
    """Grade some buildings near each other. `item` also says which may use the earlier image."""
    (buildings, may_pair), card, gsd = item, job.model.card, job.post.grid.gsd
    spec = windows.ChipSpec(**card.chip or {})
    box = grading.reach(buildings, spec, gsd).grown(
        int(3 * alignment.MAX_SHIFT_M / gsd) if job.align else 0
    )
    post, pre = job.post.read(box), job.pre.read(box) if job.pre and may_pair.any() else None
    found = Findings.blank(len(buildings), len(card.classes))
    if pre is not None:
        found.paired = may_pair & grading.has_pair(buildings, pre, gsd)
    seen = grading.sight(buildings, post, gsd)
    if job.align:
        _align(job, buildings, post, pre, found)
    # A shift never carries a building off the imagery.
    if found.shift.any():
        after = grading.sight(grading.moved(buildings, found.shift), post, gsd)
        found.shift[after.coverage < grading.MIN_COVERAGE] = 0
    buildings = grading.moved(buildings, found.shift)
    found.coverage, found.origin = seen.coverage, seen.origin
    for basis in card.bases:
        paired = basis == "pre-post"
        group = np.flatnonzero((seen.coverage >= grading.MIN_COVERAGE) & (found.paired == paired))
        if not len(group):
            continue
        run = runtime_for(job.model, job.device, basis)
        batches = grading.chips(
            buildings[group], post, pre if paired else None, found.drift[group], spec, gsd
        )
        outputs, traits = map(
            np.concatenate, zip(*((run(b), appearance.measure(b)) for b in batches), strict=True)
        )
        found.traits[group] = traits
        found.obscured[group] = card.sees_obscured & (
            outputs[:, len(card.classes) - 1 + card.sees_obscured] > _OBSCURED_ABOVE
        )
        found.probabilities[group] = tempered(
            outputs[:, : len(card.classes)], card.temperature.get(basis, 1)
        )
    found.probabilities[found.obscured] = np.nan
    return vars(found)


def _gathered(count: int, classes: int, groups: list[np.ndarray], results: Any) -> Findings:
    found = Findings.blank(count, classes)
    for group, result in zip(groups, results, strict=True):
        for name, values in result.items():
            getattr(found, name)[group] = values
    return found


def from_classifier(
    runner: Runner,
    job: ClassifyJob,
    buildings: np.ndarray,
    chosen: np.ndarray,
    may_pair: np.ndarray,
) -> Findings:
    """Classify the chosen buildings, given in the pixel coordinates of the job's grid."""
    groups = by_block(buildings, chosen)
    digest = hashlib.sha256(shapely.get_coordinates(buildings).tobytes())
    for array in (shapely.get_num_coordinates(buildings), chosen, may_pair):
        digest.update(array.tobytes())
    views = [view.identity for view in (job.post, job.pre) if view]
    key = (
        views,
        job.model.sha256,
        job.device,
        job.align,
        job.roof_finder and job.roof_finder.sha256,
        digest.hexdigest(),
    )
    items = [(buildings[group], may_pair[group]) for group in groups]
    results = runner.map(job.model.card.task, classify_block, job, items, key)
    return _gathered(len(buildings), len(job.model.card.classes), groups, results)


def from_mask(
    mask: Mask, view: View, model: Model, buildings: np.ndarray, chosen: np.ndarray, workers: int
) -> Findings:
    """Give each building the class of most of its pixels, counting only building classes if any."""
    card, groups = model.card, by_block(buildings, chosen)
    counted = np.isin(range(len(card.classes)), card.building_classes or range(len(card.classes)))
    read: Callable[[Box], np.ndarray] = mask.read

    def tally(group: np.ndarray) -> Arrays:
        shares = grading.class_shares(buildings[group], read, len(card.classes), mask.grid.gsd)
        coverage, votes = shares.sum(axis=1), shares * counted
        total = np.where(
            (coverage >= grading.MIN_COVERAGE) & votes.any(axis=1), votes.sum(axis=1), np.nan
        )
        origin = np.ones(len(group), np.int32) * (coverage > 0)
        if len(view.scene.sources) > 1:
            pixels = view.read(grading.reach(buildings[group], None, mask.grid.gsd))
            origin = grading.sight(buildings[group], pixels, mask.grid.gsd).origin
        return {"probabilities": votes / total[:, None], "coverage": coverage, "origin": origin}

    return _gathered(len(buildings), len(card.classes), groups, in_threads(tally, groups, workers))
