"""A model's scores on labelled samples."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np

from ..datasets.labelled_chips import Chips
from ..datasets.labelled_images import Picture, Pictures
from ..datasets.samples import Sample, check_labels
from ..errors import DatasetError
from ..footprints import task as footprint_task
from ..networks import Model
from ..networks.runtime import runtime_for, tempered
from ..palette import rgb
from ..workers import in_threads
from . import metrics
from .mask_tallies import predict_mask, tally_mask
from .results import Section, Tally, classified, pooled

__all__ = ["score_model"]

_BASES = {"post": "post-event image only", "pre-post": "both images"}
_GALLERY = 12


def score_model(
    model: Model,
    samples: Sequence[Sample],
    device: str,
    workers: int,
    as_points: bool = False,
    tta: bool = False,
) -> list[Section]:
    if not footprint_task.is_footprints(model.card):
        check_labels(samples, model.card.classes)
    if model.card.kind == "segment":
        return _masks(model, Pictures(samples, model.card, workers), device, workers, tta)
    chips = Chips(samples, model.card, workers)
    if not chips.examples:
        raise DatasetError(f"Nothing around {samples[0].image} has a label; give labelled data.")
    return [_classes(model, chips, basis, device, as_points) for basis in chips.bases]


def _classes(model: Model, chips: Chips, basis: str, device: str, as_points: bool) -> Section:
    classes, truth = model.card.classes, chips.labels
    found = tempered(
        chips.predict(runtime_for(model, device, basis), basis, as_points),
        model.card.temperature.get(basis, 1),
    )
    places = np.array([example.sample.place for example in chips.examples])
    section = Section(
        _BASES[basis],
        classes,
        [classified(truth[places == p], found[places == p]) for p in np.unique(places)],
    )
    section.counts = {"buildings": len(truth)}
    called, sure = found.argmax(axis=1), found.max(axis=1)
    originals = np.array([str(example.original) for example in chips.examples])
    if set(originals) - set(classes):
        section.by_original = {
            str(name): np.bincount(called[originals == name], minlength=len(classes)).tolist()
            for name in np.unique(originals)
        }

    def gallery(chosen: np.ndarray) -> list[tuple[str, np.ndarray]]:
        """Return the surest of each true class."""
        ranked = [i for i in np.argsort(-sure, kind="stable") if chosen[i]]
        picks = [
            i
            for c in range(len(classes))
            for i in [i for i in ranked if truth[i] == c][: max(_GALLERY // len(classes), 1)]
        ]
        images = [chips.chip(chips.examples[i], basis, as_points) for i in picks]
        captions = [
            f"{classes[truth[i]]}, called {classes[called[i]]} ({sure[i]:.0%})" for i in picks
        ]
        return [
            (c, np.hstack([m[..., 4:], m[..., :3]]) if m.shape[2] > 4 else m[..., :3])
            for c, m in zip(captions, images, strict=True)
        ]

    section.galleries = {
        "Confident errors": gallery(called != truth),
        "Confident and right": gallery(called == truth),
    }
    return section


def _footprint_scores(tally: Tally) -> dict[str, float]:
    buildings = metrics.detection_scores(*tally.extra) if tally.extra[1] else {}
    return {**buildings, "pixel_f1": float(metrics.per_class(tally.matrix)["f1"][1])}


def _masks(model: Model, pictures: Pictures, device: str, workers: int, tta: bool) -> list[Section]:
    card, run = model.card, runtime_for(model, device)
    outlines = footprint_task.is_footprints(card)
    colours = np.zeros((256, 3), np.uint8)
    colours[: len(card.colours)] = [rgb(colour) for colour in card.colours]

    def score(picture: Picture) -> tuple[Tally, np.ndarray]:
        found = predict_mask(pictures, picture, run, tta)
        panels = (
            pictures.cache[picture.rgb],
            colours[pictures.cache[picture.target]],
            colours[found],
        )
        small = [
            cv2.resize(
                p, None, fx=(s := 192 / max(found.shape)), fy=s, interpolation=cv2.INTER_AREA
            )
            for p in panels
        ]
        return Tally(*tally_mask(pictures, picture, found)), np.hstack(small)

    groups = defaultdict(list)
    for picture, result in zip(
        pictures.pictures, in_threads(score, pictures.pictures, workers), strict=True
    ):
        dated = outlines and picture.sample.pre
        groups[
            ("pre-event images" if picture.earlier else "post-event images")
            if dated
            else "test images"
        ].append((picture.sample, *result))
    sections = []
    for name, members in groups.items():
        by_place = defaultdict(list)
        for sample, tally, _ in members:
            by_place[sample.place].append(tally)
        classes = ["background", "building"] if outlines else card.classes
        section = Section(
            name,
            classes,
            [pooled(t) for t in by_place.values()],
            True,
            _footprint_scores if outlines else None,
        )
        ranked = sorted(members, key=lambda member: metrics.summary(member[1].matrix)["accuracy"])
        shown = [
            (f"{sample.image.name}: image, truth, prediction", panel) for sample, _, panel in ranked
        ]
        section.galleries, section.counts = (
            {"Most errors": shown[:6], "Fewest errors": shown[6:][-6:]},
            {"images": len(members)},
        )
        sections.append(section)
    return sections
