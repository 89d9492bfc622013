"""The align and grade stages: a model's class for every building."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import numpy as np
import shapely

from ..imagery import Pixels, View, windows
from ..networks import Model, tiling
from ..networks.runtime import runtime_for, tempered
from ..runner import Arrays, Runner
from . import alignment, appearance, doubt, visibility
from .findings import Findings, by_block, gathered

__all__ = ["ClassifyJob", "from_classifier"]

_OBSCURED_ABOVE = 0.7


@dataclass(frozen=True)
class ClassifyJob:
    post: View
    pre: View | None
    model: Model
    device: str
    align: bool
    roof_finder: Model | None
    """The model that shows where the roofs are, to align outlines that came from elsewhere."""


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
    box = visibility.reach(buildings, spec, gsd).grown(
        int(3 * alignment.MAX_SHIFT_M / gsd) if job.align else 0
    )
    post, pre = job.post.read(box), job.pre.read(box) if job.pre and may_pair.any() else None
    found = Findings.blank(len(buildings), len(card.classes))
    if pre is not None:
        found.paired = may_pair & visibility.has_pair(buildings, pre, gsd)
    seen = visibility.sight(buildings, post, gsd)
    if job.align:
        _align(job, buildings, post, pre, found)
    # A shift never carries a building off the imagery.
    if found.shift.any():
        after = visibility.sight(windows.moved(buildings, found.shift), post, gsd)
        found.shift[after.coverage < visibility.MIN_COVERAGE] = 0
    buildings = windows.moved(buildings, found.shift)
    found.coverage, found.origin = seen.coverage, seen.origin
    for basis in card.bases:
        paired = basis == "pre-post"
        group = np.flatnonzero(
            (seen.coverage >= visibility.MIN_COVERAGE) & (found.paired == paired)
        )
        if not len(group):
            continue
        run = runtime_for(job.model, job.device, basis)
        batches = visibility.chips(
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
    found.needs_review = doubt.needs_review(found.probabilities) | found.obscured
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
        job.roof_finder and job.roof_finder.sha256,
        digest.hexdigest(),
    )
    items = [(buildings[group], may_pair[group]) for group in groups]
    results = runner.map(job.model.card.task, classify_block, job, items, key)
    return gathered(Findings.blank(len(buildings), len(job.model.card.classes)), groups, results)
