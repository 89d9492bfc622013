"""A segmentation model's mask of a labelled image, and its counts against the truth."""

from __future__ import annotations

import cv2
import numpy as np
from rasterio.features import rasterize

from ..datasets.labelled_images import Picture, Pictures
from ..datasets.samples import IGNORE
from ..footprints import task as footprint_task
from ..footprints.in_memory import outlines_in
from ..layers.matching import match_outlines
from ..networks import tiling
from . import metrics

__all__ = ["predict_mask", "tally_mask"]


def predict_mask(
    pictures: Pictures, picture: Picture, run: tiling.Predict, tta: bool = False
) -> np.ndarray:
    card, rgb = pictures.card, pictures.cache[picture.rgb]
    valid = pictures.cache[picture.target] != IGNORE
    height, width = valid.shape
    plan = tiling.Plan(width, height, card.tile, tiling.default_overlap(card.tile), tta=tta)
    return tiling.predict_image(plan, rgb, valid, run, footprint_task.decider(card))


def tally_mask(
    pictures: Pictures, picture: Picture, found: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixel confusion, and the counts of matched, true and found buildings."""
    card, truth = pictures.card, pictures.cache[picture.target]
    if footprint_task.is_footprints(card):
        return _tally_outlines(picture, truth, found, footprint_task.marks_cores(card))
    if picture.sample.mask:
        # A mask is scored at its own size, so that a coarse model pays for what it loses.
        truth = picture.sample.read_mask()
        found = cv2.resize(found, truth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return metrics.confusion(truth, found, len(card.classes)), np.zeros(3, int)


def _tally_outlines(
    picture: Picture, truth: np.ndarray, found: np.ndarray, marks_cores: bool
) -> tuple[np.ndarray, np.ndarray]:
    outlines = outlines_in(found, picture.gsd, marks_cores)
    covered = np.zeros_like(found)
    if len(outlines):
        rasterize(outlines, out=covered)
    matrix = metrics.confusion(np.where(truth == IGNORE, IGNORE, truth > 0), covered, 2)
    if picture.outlines is None:
        return matrix, np.zeros(3, int)
    matched = match_outlines(picture.outlines, outlines).shape[1]
    return matrix, np.array([matched, len(picture.outlines), len(outlines)])
