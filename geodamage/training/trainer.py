"""From a recipe and samples to a trained model file."""

from __future__ import annotations

import dataclasses
import hashlib
import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .. import __version__
from ..datasets.labelled_chips import Chips
from ..datasets.labelled_images import Pictures
from ..datasets.samples import Sample, check_labels
from ..datasets.splits import limited, with_validation
from ..errors import DatasetError, ModelError
from ..files import new_file
from ..footprints import task as footprint_task
from ..networks import Card, Model, load_model
from ..networks.architectures import build
from ..networks.devices import TorchRuntime
from ..networks.modelfile import serialize
from ..palette import GRADE_COLOURS, GRADES, class_colours
from .classification import Classification
from .loop import best_epoch, fit
from .recipes import Recipe
from .segmentation import Segmentation

__all__ = ["checkpoint_of", "save_trained", "train_model"]

log = logging.getLogger(__name__)


def _card(recipe: Recipe, samples: Sequence[Sample]) -> Card:
    if recipe.kind == "classify" and not any(sample.labels for sample in samples):
        raise DatasetError(
            f"{samples[0].image} has no label to classify by; "
            "give chips cut with crop --label-field."
        )
    labels = sorted({label for sample in samples for label in sample.labels if label})
    classes = recipe.classes or (
        labels if recipe.kind == "classify" else ["background", *(labels or ["building"])]
    )
    if len(classes) < 2:
        raise DatasetError(
            f"The data around {samples[0].image} has one class only; add examples of another."
        )
    if recipe.task == "damage" and (recipe.kind != "classify" or tuple(classes) != GRADES):
        raise DatasetError(
            f"A damage model classifies into {', '.join(GRADES)}; give this recipe another task."
        )
    if recipe.task != footprint_task.NAME:
        check_labels(samples, classes)
    grids = [sample.scene(sample.image).grid for sample in samples[:: math.ceil(len(samples) / 20)]]
    data_gsd = float(np.median([grid.gsd for grid in grids]))
    chip, network, gsd = dict(recipe.chip), dict(recipe.network), recipe.gsd or data_gsd
    if recipe.kind == "classify":
        if "margin" not in chip and all(sample.is_chip for sample in samples):
            chip["metres"] = round(
                float(np.median([min(g.width, g.height) * g.gsd for g in grids])), 2
            )
        gsd = recipe.gsd or max(chip["metres"] / chip["pixels"], data_gsd)
        network["pixels"] = chip["pixels"]
        if network.get("architecture") == "encoder-head":
            network["dates"] = 2 if recipe.bases == ["pre-post"] else 1
    ground_width = (
        samples[0].ground_width if recipe.kind == "segment" and grids[0].crs is None else None
    )
    return Card(
        name=recipe.name,
        task=recipe.task,
        kind=recipe.kind,
        network=network,
        classes=classes,
        colours=recipe.colours
        or list(GRADE_COLOURS if recipe.task == "damage" else class_colours(len(classes))),
        gsd=round(gsd, 4),
        gsd_range=[0.0, recipe.max_gsd or round(2 * max(gsd, data_gsd), 2)],
        chip=chip or None,
        photo_width=round(ground_width / gsd) if ground_width else None,
        bases=list(recipe.bases),
        sees_obscured=recipe.obscured > 0,
        meanings=dict(recipe.meanings),
        data=recipe.data,
        terms=recipe.terms,
    )


def _start(recipe: Recipe, card: Card) -> torch.nn.Module:
    """Return a new network, or the one that the recipe goes on from."""
    if not recipe.start_from:
        return build(card, pretrained=True)
    earlier = load_model(recipe.start_from)
    if (earlier.card.network, earlier.card.classes) != (card.network, card.classes):
        raise ModelError(
            f"{earlier.path} has another network or classes than the recipe; "
            "start from one that matches."
        )
    card.training["places"] = earlier.card.training.get("places", [])
    return earlier.network()


def _with_intact(samples: Sequence[Sample], intact: str) -> list[Sample]:
    """Call a raster's buildings intact if it has outlines but no labels. These never validate."""

    def bare(sample: Sample) -> bool:
        return sample.features is not None and not sample.labels and not sample.pre

    if names := sorted({sample.image.name for sample in samples if bare(sample)}):
        log.warning("No labels for %s, so the buildings count as %s.", ", ".join(names), intact)
    return [
        dataclasses.replace(s, labels=[intact] * np.size(s.features), pre=s.image, located=False)  # type: ignore[arg-type]
        if bare(s)
        else s
        for s in samples
    ]


def _fingerprint(recipe: Recipe, samples: Sequence[Sample]) -> str:
    files = [
        (path.name, path.stat().st_size, path.stat().st_mtime_ns, sample.split, sample.labels)
        for sample in samples
        for path in (sample.image, sample.pre, sample.mask)
        if path
    ]
    return hashlib.sha256(repr((recipe, files)).encode()).hexdigest()


def train_model(
    recipe: Recipe,
    samples: Sequence[Sample],
    path: Path,
    device: torch.device,
    workers: int,
    finish: Callable[[Model], None],
) -> Model:
    """Train on the samples that are not for testing, and write the model to `path`.

    `finish` may add to the card, such as scores, before the file appears.
    """
    tests = [sample for sample in samples if sample.split == "test"]
    samples = [sample for sample in samples if sample.split != "test"]
    if not samples:
        raise DatasetError(
            "All the data is in the test split, so nothing is left to train on; hold out less."
        )
    card = _card(recipe, samples)
    if recipe.intact:
        samples = _with_intact(samples, card.classes[0])
    samples = with_validation(samples, recipe.validation)
    if recipe.limit:
        samples, tests = limited(samples, recipe.limit), limited(tests, recipe.limit)
    # Bad test data is refused now, not after hours of training.
    if recipe.task != footprint_task.NAME:
        check_labels(tests, card.classes)
    (Chips if recipe.kind == "classify" else Pictures)(tests, card, workers)
    parts = [[sample for sample in samples if sample.split == split] for split in ("train", "val")]
    task: Classification | Segmentation
    if recipe.kind == "classify":
        task = Classification(
            Chips(parts[0], card, workers), Chips(parts[1], card, workers), recipe
        )
        card.bases = task.training.bases
        if not task.validation.examples:
            raise DatasetError(
                "The validation places have no labels; label more, or pass --set validation=0.3."
            )
    else:
        task = Segmentation(
            Pictures(parts[0], card, workers, recipe.align_labels),
            Pictures(parts[1], card, workers),
            recipe,
        )
    if np.count_nonzero(task.counts) < 2:
        raise DatasetError(
            f"The training data around {parts[0][0].image} has one class only; "
            "add examples of another."
        )
    log.info("Training on %d images, validating on %d, on %s.", *map(len, parts), device)
    torch.manual_seed(recipe.seed)
    checkpoint = checkpoint_of(path)
    history: list[dict[str, Any]] = []
    network: torch.nn.Module
    if isinstance(task, Classification) and card.network.get("architecture") == "pca-knn":
        from .neighbours import fit_neighbours

        network = fit_neighbours(task.training, card)
    else:
        network = _start(recipe, card)
        history = fit(
            network, task, recipe, device, workers, checkpoint, _fingerprint(recipe, samples)
        )
        if isinstance(task, Classification):
            task.make_cautious(network)
    if isinstance(task, Classification):
        card.temperature = task.temperatures(TorchRuntime(network, [device]))
        card.familiar = task.training.familiar()
    card.training["places"] = sorted(
        {*card.training.get("places", ()), *(s.place for s in samples)}
    )
    card.training["class_counts"] = [int(count) for count in task.counts]
    return save_trained(card, network, recipe, history, path, finish)


def checkpoint_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.checkpoint")


def save_trained(
    card: Card,
    network: torch.nn.Module,
    recipe: Recipe,
    history: list[dict[str, float]],
    path: Path,
    finish: Callable[[Model], None],
) -> Model:
    card.training |= {
        "version": __version__,
        "recipe": dataclasses.asdict(recipe),
        "history": history,
        "best_epoch": best_epoch(recipe, history) if history else None,
    }
    with new_file(path) as draft:
        draft.write_bytes(serialize(card, network.state_dict()))
        finish(Model(draft, card))
        draft.write_bytes(serialize(card, network.state_dict()))
    checkpoint_of(path).unlink(missing_ok=True)
    return load_model(path)
