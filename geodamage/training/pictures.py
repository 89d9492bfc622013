"""The images of a data set with their target masks, at a segmentation model's scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from rasterio.features import rasterize

from .. import alignment, footprints, grading, tiling, windows
from ..errors import DatasetError
from ..grid import Box
from ..networks import Card
from ..workers import in_threads
from . import metrics
from .samples import IGNORE, Cache, Loaded, Sample, load

__all__ = ["Picture", "Pictures"]


@dataclass(frozen=True)
class Picture:
    """One image with its target, as keys in a cache."""

    sample: Sample
    earlier: bool
    rgb: int
    target: int
    gsd: float
    outlines: np.ndarray | None
    counts: np.ndarray


def _target(sample: Sample, loaded: Loaded, card: Card) -> np.ndarray:
    if loaded.features is not None and not sample.is_chip:
        numbers = [1] * len(loaded.features)
        if card.task == "footprints":
            numbers = list(range(1, len(numbers) + 1))
        elif any(sample.labels):
            numbers = [card.classes.index(label) if label else IGNORE for label in sample.labels]
        drawn = [(g, n) for g, n in zip(loaded.features, numbers, strict=True) if g.area > 0]
        target = (
            rasterize(drawn, loaded.valid.shape, dtype="int32")
            if drawn
            else np.zeros(loaded.valid.shape, int)
        )
        if card.task == "footprints":
            target = footprints.targets(target).clip(0, len(card.classes) - 1)
    elif loaded.mask is not None:
        target = loaded.mask
        if card.task == "footprints":
            roofs = ((target > 0) & (target != IGNORE)).view(np.uint8)
            shapes = footprints.targets(cv2.connectedComponents(roofs, connectivity=4)[1])
            target = np.where(target == IGNORE, IGNORE, shapes.clip(0, len(card.classes) - 1))
        unknown = np.setdiff1d(np.unique(target), [*range(len(card.classes)), IGNORE])
        if len(unknown):
            raise DatasetError(
                f"{sample.mask} holds the value {unknown[0]}, but {card.name} has classes 0 to "
                f"{len(card.classes) - 1} and {IGNORE} to ignore; "
                "correct the mask or the recipe's classes."
            )
    else:
        raise DatasetError(
            f"{sample.image} has no mask or outlines; export tiles with crop --grid."
        )
    return np.where(loaded.valid, target, IGNORE).astype(np.uint8)


class Pictures:
    """The images of some samples at a model's scale. Footprints are learnt from both dates."""

    def __init__(
        self, samples: Sequence[Sample], card: Card, workers: int, align: bool = False
    ) -> None:
        self.card, self.cache = card, Cache()
        both = card.task == "footprints"
        jobs = [
            (s, earlier) for s in samples for earlier in (False, True)[: 1 + (both and bool(s.pre))]
        ]

        def read(job: tuple[Sample, bool]) -> tuple[Loaded, np.ndarray]:
            loaded = load(job[0], card.gsd, job[1])
            if align and job[0].pre and not job[1]:
                _align_outlines(loaded, load(job[0], card.gsd, earlier=True))
            return loaded, _target(job[0], loaded, card)

        self.pictures = []
        for job, (loaded, target) in zip(jobs, in_threads(read, jobs, workers), strict=True):
            counts = np.bincount(target.ravel(), minlength=256)[: len(card.classes)]
            keys = self.cache.put(loaded.rgb), self.cache.put(target)
            outlines = _seen(loaded) if both and loaded.features is not None else None
            self.pictures.append(Picture(*job, *keys, loaded.grid.gsd, outlines, counts))

    def predict(self, picture: Picture, run: tiling.Predict, tta: bool = False) -> np.ndarray:
        rgb, valid = self.cache[picture.rgb], self.cache[picture.target] != IGNORE
        plan = tiling.Plan(rgb.shape[1], rgb.shape[0], self.card.tile, self.card.tile // 8, tta=tta)
        decide = footprints.decide if self.card.task == "footprints" else tiling.most_likely
        return tiling.predict_image(plan, rgb, valid, run, decide)

    def tally(self, picture: Picture, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixel confusion, and the counts of matched, true and found buildings."""
        truth = self.cache[picture.target]
        if self.card.task != "footprints":
            if picture.sample.mask:
                # A mask is scored at its own size, so that a coarse model pays for what it loses.
                truth = picture.sample.read_mask()
                found = cv2.resize(found, truth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            return metrics.confusion(truth, found, len(self.card.classes)), np.zeros(3, int)
        whole = Box(0, 0, found.shape[1], found.shape[0])

        def read(box: Box) -> np.ndarray:
            classes = np.zeros(box.shape, np.uint8)
            box.paste(classes, whole, found)
            return classes

        outlines = np.array(
            footprints.outlines(
                read, whole, picture.gsd, footprints.MIN_AREA_M2, None, self.card.marks_cores
            ),
            object,
        )
        covered = (
            rasterize(outlines, whole.shape, dtype="uint8")
            if len(outlines)
            else np.zeros_like(found)
        )
        matrix = metrics.confusion(np.where(truth == IGNORE, IGNORE, truth > 0), covered, 2)
        if picture.outlines is None:
            return matrix, np.zeros(3, int)
        matched = metrics.match_outlines(picture.outlines, outlines).shape[1]
        return matrix, np.array([matched, len(picture.outlines), len(outlines)])


def _align_outlines(later: Loaded, earlier: Loaded) -> None:
    """Move outlines that were drawn on the earlier image to where the later one shows them."""
    if later.features is not None and len(later.features):
        places, both = (
            np.nan_to_num(windows.centres(later.features)[0]),
            earlier.valid & later.valid,
        )
        shifts = alignment.between_images(earlier.rgb, later.rgb, both, places, later.grid.gsd)
        later.features = grading.moved(later.features, shifts)


def _seen(loaded: Loaded) -> np.ndarray:
    """Return the outlines that lie on imagery, cut at the image's edge."""
    inside = shapely.intersection(
        shapely.make_valid(loaded.features), shapely.box(*loaded.grid.box.bounds)
    )
    inside = inside[shapely.area(inside) > 0]
    cols, rows = shapely.get_coordinates(shapely.point_on_surface(inside)).astype(int).T
    return np.asarray(
        inside[
            loaded.valid[rows.clip(0, loaded.grid.height - 1), cols.clip(0, loaded.grid.width - 1)]
        ]
    )
