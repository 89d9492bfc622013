"""A model's scores on labelled samples."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ..datasets.labelled_chips import Chips
from ..datasets.labelled_images import Picture, Pictures
from ..datasets.samples import IGNORE, Sample, check_labels
from ..errors import DatasetError
from ..footprints import task as footprint_task
from ..networks import Model
from ..networks.runtime import runtime_for, tempered
from ..palette import rgb
from ..workers import in_threads
from . import metrics
from .mask_tallies import predict_mask, tally_mask
from .results import Gallery, Section, Tally, classified, pooled

__all__ = ["image_names", "score_model"]

_BASES = {"post": "post-event image only", "pre-post": "both images"}
_CHIPS_SHOWN = 12
_MASKS_SHOWN = 6
_PANEL_PIXELS = 384
_UNLABELLED_COLOUR = "#ffb3e6"


def score_model(
    model: Model,
    samples: Sequence[Sample],
    device: str,
    workers: int,
    as_points: bool = False,
    tta: bool = False,
) -> list[Section]:
    """Return a section for each way in which the model can be run on the samples."""
    if not footprint_task.is_footprints(model.card):
        check_labels(samples, model.card.classes)
    if model.card.kind == "segment":
        return _masks(model, Pictures(samples, model.card, workers), device, workers, tta)
    chips = Chips(samples, model.card, workers)
    if not chips.examples:
        raise DatasetError(f"Nothing around {samples[0].image} has a label; give labelled data.")
    return [_classes(model, chips, basis, device, as_points) for basis in chips.bases]


def image_names(sample: Sample) -> list[str]:
    """Name a sample's later image, with the scene that it was cut from, then any earlier one."""
    later = sample.image.name
    if sample.source:
        later += f" from {Path(sample.source).name}"
    return [later, sample.pre.name] if sample.pre else [later]


def _classes(model: Model, chips: Chips, basis: str, device: str, as_points: bool) -> Section:
    classes = model.card.classes
    truth = chips.labels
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
    called = found.argmax(axis=1)
    sure = found.max(axis=1)
    originals = np.array([str(example.original) for example in chips.examples])
    if set(originals) - set(classes):
        section.by_original = {
            str(name): np.bincount(called[originals == name], minlength=len(classes)).tolist()
            for name in np.unique(originals)
        }

    def entry(index: int) -> tuple[str, np.ndarray]:
        example = chips.examples[index]
        chip = chips.chip(example, basis, as_points)
        lines = [
            f"True label: {classes[truth[index]]}",
            f"Model: {classes[called[index]]} ({sure[index]:.0%})",
        ]
        images = [chip[..., :3]]
        names = image_names(example.sample)
        if basis == "pre-post":
            lines.append(f"Before: {names[1]}")
            images.insert(0, chip[..., 4:])
        lines.append(f"After: {names[0]}")
        return "\n".join(lines), np.hstack(images)

    def gallery(chosen: np.ndarray) -> Gallery:
        """Return the surest of each true class."""
        ranked = np.argsort(-sure, kind="stable")
        ranked = ranked[chosen[ranked]]
        each = max(_CHIPS_SHOWN // len(classes), 1)
        return [
            entry(index)
            for label in range(len(classes))
            for index in ranked[truth[ranked] == label][:each]
        ]

    section.galleries = {
        "Confident errors": gallery(called != truth),
        "Confident and right": gallery(called == truth),
    }
    return section


def _footprint_scores(tally: Tally) -> dict[str, float]:
    buildings = metrics.detection_scores(*tally.extra) if tally.extra[1] else {}
    return {**buildings, "pixel_f1": float(metrics.per_class(tally.matrix)["f1"][1])}


@dataclass(frozen=True)
class _Scored:
    picture: Picture
    tally: Tally
    preview: np.ndarray
    """The predicted classes, at the size of a gallery's panel."""

    @property
    def accuracy(self) -> float:
        return metrics.summary(self.tally.matrix)["accuracy"]


def _as_panel(image: np.ndarray, interpolation: int = cv2.INTER_NEAREST_EXACT) -> np.ndarray:
    scale = _PANEL_PIXELS / max(image.shape[:2])
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=interpolation)


def _mask_gallery(pictures: Pictures, shown: Sequence[_Scored]) -> Gallery:
    """Return each image beside its true mask and its predicted one."""
    colours = np.full((IGNORE + 1, 3), rgb(_UNLABELLED_COLOUR), np.uint8)
    colours[: len(pictures.card.colours)] = [rgb(colour) for colour in pictures.card.colours]
    gallery = []
    for scored in shown:
        picture = scored.picture
        image = _as_panel(pictures.cache[picture.rgb], cv2.INTER_AREA)
        truth = colours[_as_panel(pictures.cache[picture.target])]
        gap = np.full((len(image), 6, 3), 255, np.uint8)
        names = image_names(picture.sample)
        caption = f"Before: {names[1]}" if picture.earlier else f"After: {names[0]}"
        caption += f". Image, truth and prediction. {scored.accuracy:.1%} of the pixels are right."
        gallery.append((caption, np.hstack([image, gap, truth, gap, colours[scored.preview]])))
    return gallery


def _masks(model: Model, pictures: Pictures, device: str, workers: int, tta: bool) -> list[Section]:
    run = runtime_for(model, device)

    def score(picture: Picture) -> _Scored:
        found = predict_mask(pictures, picture, run, tta)
        return _Scored(picture, Tally(*tally_mask(pictures, picture, found)), _as_panel(found))

    groups = defaultdict(list)
    for scored in in_threads(score, pictures.pictures, workers):
        name = "test images"
        if footprint_task.is_footprints(model.card) and scored.picture.sample.pre:
            name = "pre-event images" if scored.picture.earlier else "post-event images"
        groups[name].append(scored)
    return [_mask_section(name, members, pictures) for name, members in groups.items()]


def _mask_section(name: str, members: list[_Scored], pictures: Pictures) -> Section:
    card = pictures.card
    outlines = footprint_task.is_footprints(card)
    by_place = defaultdict(list)
    for scored in members:
        by_place[scored.picture.sample.place].append(scored.tally)
    ranked = sorted(members, key=lambda scored: scored.accuracy)
    return Section(
        name,
        ["background", "building"] if outlines else card.classes,
        [pooled(tallies) for tallies in by_place.values()],
        background=True,
        more=_footprint_scores if outlines else None,
        counts={"images": len(members)},
        galleries={
            "Most errors": _mask_gallery(pictures, ranked[:_MASKS_SHOWN]),
            "Fewest errors": _mask_gallery(pictures, ranked[_MASKS_SHOWN:][-_MASKS_SHOWN:]),
        },
        key={
            **dict(zip(card.classes, card.colours, strict=True)),
            "no label or no imagery": _UNLABELLED_COLOUR,
        },
    )
