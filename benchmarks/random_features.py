"""The baseline for learning from labels: random convolutional features and logistic regression.

It stands in for the labeller of Microsoft's HASTE. As in torchgeo's RCF, 512 Gaussian filters of
3 x 3 pixels with a bias of -1 give 1,024 features: the means of their two rectified halves.
"""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
import rasterio
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from geodamage.datasets.samples import Sample

PIXELS, MARGIN_PIXELS = 32, 10
FILTERS = np.random.default_rng(0).normal(size=(27, 512)).astype(np.float32)


def scene_name(sample: Sample) -> str:
    return sample.image.stem.removesuffix("_post_disaster")


def describe(image: np.ndarray, bounds: Sequence[float]) -> np.ndarray:
    """Return the features of one building's box, with about 5 m around it."""
    left, top = (max(int(edge) - MARGIN_PIXELS, 0) for edge in bounds[:2])
    right, bottom = (int(edge) + MARGIN_PIXELS for edge in bounds[2:])
    chip = cv2.resize(image[top:bottom, left:right], (PIXELS, PIXELS), interpolation=cv2.INTER_AREA)
    patches = sliding_window_view((chip.astype(np.float32) - 110) / 55, (3, 3), (0, 1))
    responses = patches.reshape(-1, 27) @ FILTERS - 1
    positive = np.maximum(responses, 0).mean(axis=0)
    return np.concatenate([positive, positive - responses.mean(axis=0)])


class Baseline:
    """The buildings of one event, each given by its scene's name and its number there."""

    def __init__(
        self, samples: list[Sample], scenes: np.ndarray, numbers: np.ndarray, truth: np.ndarray
    ) -> None:
        features = np.empty((len(truth), 2 * FILTERS.shape[1]))
        for sample in samples:
            rows = np.flatnonzero(scenes == scene_name(sample))
            if len(rows):
                with rasterio.open(sample.image) as raster:
                    image = np.ascontiguousarray(raster.read([1, 2, 3]).transpose(1, 2, 0))
                features[rows] = [describe(image, o.bounds) for o in sample.features[numbers[rows]]]
        self.features, self.truth = scale(features), truth

    def grade(self, labelled: np.ndarray, scored: np.ndarray) -> np.ndarray:
        """Return the grades of some rows after learning from others."""
        taught = self.truth[labelled]
        if len(set(taught)) == 1:
            return np.full(len(scored), taught[0])
        model = LogisticRegression(C=0.1, class_weight="balanced", max_iter=2000)
        return model.fit(self.features[labelled], taught).predict(self.features[scored])
