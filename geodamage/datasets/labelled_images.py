"""The images of a data set with their target masks, at a segmentation model's scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from rasterio.features import rasterize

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


def _drawn(sample: Sample, features: np.ndarray, shape: tuple[int, ...], card: Card) -> np.ndarray:
    """Return outlines painted in their classes. Outlines with no labels at all are class 1."""
    if footprint_task.is_footprints(card):
        return footprint_task.target_of_outlines(features, shape, card)
    numbers = [1] * len(features)
    if any(sample.labels):
        numbers = [card.classes.index(label) if label else IGNORE for label in sample.labels]
    target = np.zeros(shape, np.uint8)
    if drawn := [pair for pair in zip(features, numbers, strict=True) if pair[0].area > 0]:
        rasterize(drawn, out=target)
    return target


def _target(sample: Sample, loaded: Loaded, card: Card) -> np.ndarray:
    if loaded.features is not None and not sample.is_chip:
        target = _drawn(sample, loaded.features, loaded.valid.shape, card)
    elif loaded.mask is not None:
        target = loaded.mask
        if footprint_task.is_footprints(card):
            known = target != IGNORE
            target = np.where(
                known, footprint_task.target_of_mask(known & (target > 0), card), IGNORE
            )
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
        jobs = []
        for sample in samples:
            jobs.append((sample, False))
            if both and sample.pre:
                jobs.append((sample, True))

        def read(job: tuple[Sample, bool]) -> tuple[Loaded, np.ndarray]:
            sample, earlier = job
            loaded = load(sample, card.gsd, earlier)
            if align and sample.pre and not earlier:
                _align_outlines(loaded, load(sample, card.gsd, earlier=True))
            if absent and sample.mask is None:
                return loaded, _partial_target(loaded, card, absent)
            return loaded, _target(sample, loaded, card)

        self.pictures = []
        for job, (loaded, target) in zip(jobs, in_threads(read, jobs, workers), strict=True):
            counts = np.bincount(target.ravel(), minlength=256)[: len(card.classes)]
            keys = self.cache.put(loaded.rgb), self.cache.put(target)
            outlines = _seen(loaded) if both and loaded.features is not None else None
            self.pictures.append(Picture(*job, *keys, loaded.grid.gsd, outlines, counts))


def _align_outlines(later: Loaded, earlier: Loaded) -> None:
    """Move outlines that were drawn on the earlier image to where the later one shows them."""
    if later.features is not None and len(later.features):
        places = np.nan_to_num(windows.centres(later.features)[0])
        both = earlier.valid & later.valid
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
