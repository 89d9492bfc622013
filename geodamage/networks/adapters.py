"""Runs a graph from elsewhere as one of ours: uint8 pixels in, and probabilities out. No torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from scipy.special import expit, logit, softmax

from ..box import Box
from .answers import require_numbers
from .card import Card
from .onnx_runtime import open_session

__all__ = ["Adapted", "FixedSize", "ForeignGraph", "Scorer", "with_class_axis"]

Scorer = Callable[[np.ndarray], np.ndarray]
"""From one normalised float32 image, (3, h, w), to its scores, (classes,) or (classes, h, w)."""
_TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}


class ForeignGraph:
    """An ONNX graph with one image as its input, in either order of axes. It is a `Scorer`."""

    def __init__(self, graph: bytes) -> None:
        self.session = open_session(graph)
        self._input = self.session.get_inputs()[0]
        self._output = self.session.get_outputs()[0].name
        self.dtype = _TYPES.get(self._input.type, np.float32)
        self.shape = [side if isinstance(side, int) else None for side in self._input.shape]
        """The input as (batch, bands, height, width), with None for any length."""
        self._bands_last = (
            len(self.shape) == 4 and self.shape[1] != 3 and self.shape[3] in (1, 3, 4)
        )
        if self._bands_last:
            self.shape = [self.shape[axis] for axis in (0, 3, 1, 2)]

    def __call__(self, image: np.ndarray) -> np.ndarray:
        if self._bands_last:
            image = image.transpose(1, 2, 0)
        if self.dtype == np.uint8:
            image = image.round()
        batch = np.stack([image] * (self.shape[0] or 1)).astype(self.dtype, order="C")
        scores = np.asarray(self.session.run([self._output], {self._input.name: batch})[0][0])
        if self._bands_last and scores.ndim == 3 and scores.shape[2] < scores.shape[0]:
            return scores.transpose(2, 0, 1)
        return scores


def with_class_axis(scores: np.ndarray) -> np.ndarray:
    """Return one image's scores as (classes,) or (classes, h, w), however they were squeezed."""
    if scores.ndim in (0, 2):
        return scores[None]
    return scores[:, 0, 0] if scores.shape[1:] == (1, 1) else scores


class Adapted:
    """A runtime for a `Scorer`, by the conventions that a converted model's card records.

    In `card.network`, `gives` is `logits`, `probabilities` or `labels`; `order` names the output
    that stands for each class; `bgr` reverses the bands; and `threshold` is where a single
    probability turns to the second class.
    """

    name = "onnxruntime cpu"

    def __init__(self, scorer: Scorer, card: Card) -> None:
        self._scorer = scorer
        self._conventions: dict[str, Any] = card.network
        self._mean = np.array(card.mean, np.float32)[:, None, None]
        self._std = np.array(card.std, np.float32)[:, None, None]

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return require_numbers(np.stack([self._one(pixels) for pixels in batch]))

    def _one(self, pixels: np.ndarray) -> np.ndarray:
        image = (pixels[..., :3].transpose(2, 0, 1) / np.float32(255) - self._mean) / self._std
        if self._conventions["bgr"]:
            image = image[::-1]
        scores = with_class_axis(self._scorer(np.ascontiguousarray(image))).astype(np.float32)
        if self._conventions.get("gives") == "labels":
            labels = range(len(self._conventions["order"]))
            scores = np.stack([scores[0] == label for label in labels]).astype(np.float32)
        if scores.ndim == 3 and scores.shape[1:] != pixels.shape[:2]:
            scores = np.stack([cv2.resize(plane, pixels.shape[1::-1]) for plane in scores])
        return np.asarray(self._probabilities(scores)[self._conventions["order"]], np.float32)

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        are_logits = self._conventions.get("gives", "logits") == "logits"
        if len(scores) == 1:
            logits = scores[0] if are_logits else logit(scores[0].clip(0, 1))
            positive = expit(logits - logit(self._conventions.get("threshold", 0.5)))
            return np.stack([1 - positive, positive])
        if are_logits:
            return np.asarray(softmax(scores, axis=0))
        shares = scores.clip(1e-12)
        return np.asarray(shares / shares.sum(axis=0))


class FixedSize:
    """Lets a segmenter that takes one size of tile take any: by padding, and by cutting up."""

    def __init__(self, runtime: Any, side: int) -> None:
        self.name = runtime.name
        self._runtime = runtime
        self._side = side

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        count, height, width, _ = batch.shape
        if height == width == self._side:
            return np.asarray(self._runtime(batch))
        padding = [(0, 0), (0, -height % self._side), (0, -width % self._side), (0, 0)]
        padded = np.pad(batch, padding)
        whole = Box(0, 0, width, height)
        result = None
        for cell in whole.cells(self._side):
            found = self._runtime(np.ascontiguousarray(padded[:, *cell.within(whole)]))
            if result is None:
                result = np.empty((count, found.shape[1], *padded.shape[1:3]), np.float32)
            result[:, :, *cell.within(whole)] = found
        return np.asarray(result)[:, :, :height, :width]
