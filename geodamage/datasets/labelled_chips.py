"""The labelled buildings of a data set, as a classifier's chips."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from ..errors import DatasetError
from ..grading import appearance
from ..imagery import windows
from ..networks import Card
from ..networks.runtime import tempered
from ..networks.tiling import Predict
from ..workers import in_threads
from .samples import Cache, Sample, load

__all__ = ["OBSCURED", "Chips", "Example"]

OBSCURED = "obscured"
"""The label of a building that cannot be seen. Its number follows the model's classes."""


@dataclass(frozen=True)
class Example:
    """One labelled building, with the keys of its images in a cache."""

    sample: Sample
    label: int
    original: str | None
    geometry: shapely.Geometry
    gsd: float
    post: int
    pre: int | None


class Chips:
    """The labelled buildings of some samples, cut out as a model's card asks."""

    def __init__(self, samples: Sequence[Sample], card: Card, workers: int) -> None:
        self.card, self.spec, self.cache = card, windows.ChipSpec(**card.chip or {}), Cache()
        self.examples: list[Example] = []
        outlines: list[shapely.Geometry] = []
        classes = [*card.classes, OBSCURED]
        paired = "pre-post" in card.bases

        def read(sample: Sample) -> Any:
            if not sample.pre and "post" not in card.bases:
                raise DatasetError(
                    f"{sample.image} has no pre-event image, which {card.name} needs; "
                    "crop with --pre."
                )
            earlier = load(sample, card.gsd, earlier=True) if paired and sample.pre else None
            return load(sample, card.gsd), earlier

        samples = [sample for sample in samples if any(sample.labels)]
        for sample, (post, pre) in zip(samples, in_threads(read, samples, workers), strict=True):
            keys = self.cache.put(post.rgb), self.cache.put(pre.rgb) if pre else None
            middle = np.array([shapely.Point(post.grid.width / 2, post.grid.height / 2)])
            features = middle if post.features is None else windows.main_parts(post.features)
            outlines += list(features)
            originals = sample.originals or sample.labels
            self.examples += [
                Example(sample, classes.index(label), original, geometry, post.grid.gsd, *keys)
                for geometry, label, original in zip(
                    features, sample.labels, originals, strict=True
                )
                if label is not None and not geometry.is_empty
            ]
        self.outlines = np.array(outlines, object)
        """Every building in the samples, with a label or without."""
        self.labels = np.array([example.label for example in self.examples], np.int64)

    @property
    def bases(self) -> list[str]:
        """The model's bases that these chips allow."""
        paired = all(example.pre is not None for example in self.examples)
        return [basis for basis in self.card.bases if paired or basis == "post"]

    def place(self, geometry: shapely.Geometry, gsd: float) -> tuple[np.ndarray, float]:
        centre, size = windows.centres(np.array([geometry]))
        return centre[0], float(self.spec.sides(size, gsd)[0])

    def chip(self, example: Example, basis: str, as_point: bool = False) -> np.ndarray:
        geometry = example.geometry.centroid if as_point else example.geometry
        pre = self.cache[example.pre] if basis == "pre-post" and example.pre is not None else None
        return np.asarray(
            windows.chips(
                self.cache[example.post], pre, np.array([geometry]), self.spec, example.gsd
            )[0]
        )

    def apply(self, function: Predict, basis: str, as_points: bool = False) -> np.ndarray:
        """Return what a function of batches gives for every example."""
        groups = (self.examples[start : start + 64] for start in range(0, len(self.examples), 64))
        return np.concatenate(
            [function(np.stack([self.chip(e, basis, as_points) for e in g])) for g in groups]
        )

    def predict(self, run: Predict, basis: str, as_points: bool = False) -> np.ndarray:
        """Return every example's class probabilities, before any calibration."""
        return tempered(self.apply(run, basis, as_points)[:, : len(self.card.classes)], 1)

    def familiar(self) -> dict[str, list[float]]:
        places = np.array([example.sample.place for example in self.examples])
        return appearance.familiar_ranges(self.apply(appearance.measure, "post"), places)
