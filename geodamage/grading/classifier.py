"""The align and grade stages: a model's class for every building."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from ..imagery import Pixels, View, windows
from ..networks import Model, tiling
from ..networks.runtime import features_runtime, runtime_for, tempered
from ..palette import GRADES
from ..runner import Arrays, Runner
from . import alignment, appearance, doubt, visibility
from .findings import Findings, by_block, gathered

__all__ = ["ClassifyJob", "from_classifier"]


@dataclass(frozen=True)
class ClassifyJob:
    post: View
    pre: View | None
    model: Model
    device: str
    align: bool
    roof_finder: Model | None
    """The model that shows where the roofs are, to align outlines that came from elsewhere."""
    checks_outlines: bool = False
    """Whether the bundled footprint model found the outlines. A grader knows only its mistakes."""

    @property
    def rejects_outlines(self) -> bool:
        return self.checks_outlines and self.model.card.rejects_outlines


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


def _roof_percent(scores: tiling.Scores, total: float) -> Any:
    percent = tiling.blank_classes(scores)
    percent[:] = 100 - scores[0] // int(total / 100)
    return percent


def _outputs(job: ClassifyJob, basis: str, chips: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities, before calibration, and the features of some chips."""
    card = job.model.card
    if not card.features:
        return runtime_for(job.model, job.device, basis)(chips), np.zeros((len(chips), 0))
    outputs = features_runtime(job.model, basis, job.device)(chips)
    logits = outputs[:, : -card.features]
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True), outputs[:, -card.features :]


@dataclass(frozen=True)
class _Block:
    """Some buildings, placed where the later image shows them, with the pixels around them."""

    job: ClassifyJob
    buildings: np.ndarray
    post: Pixels
    pre: Pixels | None
    found: Findings

    def _chips(self, rows: np.ndarray, basis: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield some rows and their chips, a batch at a time."""
        spec = windows.ChipSpec(**self.job.model.card.chip or {})
        pre = self.pre if basis == "pre-post" else None
        drift, gsd = self.found.drift[rows], self.job.post.grid.gsd
        start = 0
        for chips in visibility.chips(self.buildings[rows], self.post, pre, drift, spec, gsd):
            yield rows[start : start + len(chips)], chips
            start += len(chips)

    def grade(self, chosen: np.ndarray, basis: str) -> None:
        card, found = self.job.model.card, self.found
        classes = len(card.classes)
        for rows, chips in self._chips(np.flatnonzero(chosen), basis):
            chances, features = _outputs(self.job, basis, chips)
            found.probabilities[rows] = tempered(
                chances[:, :classes], card.temperature.get(basis, 1)
            )
            found.features[rows] = features
            found.traits[rows] = appearance.measure(chips)
            if card.sees_obscured:
                found.obscured[rows] = doubt.is_obscured(chances[:, classes], card)
            if self.job.rejects_outlines:
                found.not_building[rows] = doubt.is_clutter(features)

    def reject_new_ruins(self, later_only: np.ndarray) -> None:
        """Reject ruins that only the later image showed, if no building stood there before."""
        found, gsd = self.found, self.job.post.grid.gsd
        ruined = np.flatnonzero(later_only & (found.classes >= GRADES.index("major-damage")))
        if self.pre is None or not len(ruined):
            return
        ruined = ruined[visibility.has_pair(self.buildings[ruined], self.pre, gsd)]
        for rows, chips in self._chips(ruined, "pre-post"):
            features = _outputs(self.job, "pre-post", chips)[1]
            found.not_building[rows] = doubt.may_be_clutter(features)


def classify_block(job: ClassifyJob, item: tuple[np.ndarray, np.ndarray]) -> Arrays:
    """Grade some buildings near each other. `item` also says which may use the earlier image."""
    buildings, may_pair = item
    card, gsd = job.model.card, job.post.grid.gsd
    box = visibility.reach(buildings, windows.ChipSpec(**card.chip or {}), gsd)
    if job.align:
        box = box.grown(int(3 * alignment.MAX_SHIFT_M / gsd))
    post = job.post.read(box)
    pre = job.pre.read(box) if job.pre else None
    found = Findings.blank(len(buildings), len(card.classes), card.features)
    if pre is not None:
        found.paired = may_pair & visibility.has_pair(buildings, pre, gsd)
    seen = visibility.sight(buildings, post, gsd)
    found.coverage, found.origin = seen.coverage, seen.origin
    if job.align:
        _align(job, buildings, post, pre, found)
    # A shift never carries a building off the imagery.
    if found.shift.any():
        after = visibility.sight(windows.moved(buildings, found.shift), post, gsd)
        found.shift[after.coverage < visibility.MIN_COVERAGE] = 0
    block = _Block(job, windows.moved(buildings, found.shift), post, pre, found)
    visible = seen.coverage >= visibility.MIN_COVERAGE
    for basis in card.bases:
        block.grade(visible & (found.paired == (basis == "pre-post")), basis)
    found.probabilities[found.obscured] = np.nan
    # A building that cloud hides now is still a building.
    found.not_building[found.obscured & found.paired] = False
    if card.task == "damage":
        found.needs_review = doubt.needs_review(found.probabilities)
        if card.features:
            found.needs_review |= (found.classes > 0) & doubt.is_misread(found.features)
        if job.rejects_outlines:
            block.reject_new_ruins(~may_pair)
            # A detected ruin that may be a rock or a pond stays in the count, for a person to see.
            found.needs_review |= (found.classes > 0) & doubt.may_be_clutter(found.features)
    found.needs_review |= found.obscured
    return vars(found)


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
        job.rejects_outlines,
        job.roof_finder and job.roof_finder.sha256,
        digest.hexdigest(),
    )
    items = [(buildings[group], may_pair[group]) for group in groups]
    results = runner.map(job.model.card.task, classify_block, job, items, key)
    card = job.model.card
    return gathered(
        Findings.blank(len(buildings), len(card.classes), card.features), groups, results
    )
