"""The images of a data set with their target masks, at a segmentation model's scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from rasterio.features import rasterize

from .. import footprints
from ..errors import DatasetError
from ..footprints import task as footprint_task
from ..grading import alignment
from ..imagery import windows
from ..networks import Card
from ..workers import in_threads
from .samples import IGNORE, Cache, Loaded, Sample, load

__all__ = ["PARTIAL", "Picture", "Pictures"]

PARTIAL = 254
"""The target of a pixel that may have any class but those that the recipe calls absent."""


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
        if footprint_task.is_footprints(card):
            numbers = list(range(1, len(numbers) + 1))
        elif any(sample.labels):
            numbers = [card.classes.index(label) if label else IGNORE for label in sample.labels]
        drawn = [(g, n) for g, n in zip(loaded.features, numbers, strict=True) if g.area > 0]
        target = (
            rasterize(drawn, loaded.valid.shape, dtype="int32")
            if drawn
            else np.zeros(loaded.valid.shape, int)
        )
        if footprint_task.is_footprints(card):
            target = footprints.targets(target).clip(0, len(card.classes) - 1)
    elif loaded.mask is not None:
        target = loaded.mask
        if footprint_task.is_footprints(card):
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


def _partial_target(loaded: Loaded, card: Card, absent: Sequence[str]) -> np.ndarray:
    """Return what bare outlines say: where the buildings are, and that some classes are absent."""
    target = np.full(loaded.valid.shape, PARTIAL, np.uint8)
    present = [name for name in card.meanings["building"] if name not in absent]
    outlines = [] if loaded.features is None else [g for g in loaded.features if g.area > 0]
    if present and outlines:
        rasterize(outlines, out=target, default_value=card.classes.index(present[0]))
    target[~loaded.valid] = IGNORE
    return target


class Pictures:
    """The images of some samples at a model's scale. Footprints are learnt from both dates."""

    def __init__(
        self,
        samples: Sequence[Sample],
        card: Card,
        workers: int,
        align: bool = False,
        absent: Sequence[str] = (),
    ) -> None:
        self.card, self.cache = card, Cache()
        both = footprint_task.is_footprints(card)
        jobs = [
            (s, earlier) for s in samples for earlier in (False, True)[: 1 + (both and bool(s.pre))]
        ]

        def read(job: tuple[Sample, bool]) -> tuple[Loaded, np.ndarray]:
            loaded = load(job[0], card.gsd, job[1])
            if align and job[0].pre and not job[1]:
                _align_outlines(loaded, load(job[0], card.gsd, earlier=True))
            if absent and job[0].mask is None:
                return loaded, _partial_target(loaded, card, absent)
            return loaded, _target(job[0], loaded, card)

        self.pictures = []
        for job, (loaded, target) in zip(jobs, in_threads(read, jobs, workers), strict=True):
            counts = np.bincount(target.ravel(), minlength=256)[: len(card.classes)]
            keys = self.cache.put(loaded.rgb), self.cache.put(target)
            outlines = _seen(loaded) if both and loaded.features is not None else None
            self.pictures.append(Picture(*job, *keys, loaded.grid.gsd, outlines, counts))


def _align_outlines(later: Loaded, earlier: Loaded) -> None:
    """Move outlines that were drawn on the earlier image to where the later one shows them."""
    if later.features is not None and len(later.features):
        places, both = (
            np.nan_to_num(windows.centres(later.features)[0]),
            earlier.valid & later.valid,
        )
        shifts = alignment.between_images(earlier.rgb, later.rgb, both, places, later.grid.gsd)
        later.features = windows.moved(later.features, shifts)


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
