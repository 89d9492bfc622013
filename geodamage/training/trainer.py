"""From a recipe and samples to a trained model file."""

from __future__ import annotations

import dataclasses
import hashlib
import logging
import math
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from .. import __version__
from ..datasets.labelled_chips import OBSCURED, Chips
from ..datasets.labelled_images import Pictures
from ..datasets.samples import Sample, check_labels
from ..datasets.splits import limited, with_validation
from ..errors import DatasetError, ModelError
from ..files import new_file
from ..footprints import task as footprint_task
from ..networks import Card, Model, load_model
from ..networks.architectures import build
from ..networks.modelfile import serialize
from ..palette import GRADE_COLOURS, GRADES, class_colours
from .classification import Classification
from .loop import Task, best_epoch, fit
from .recipes import Recipe
from .segmentation import Segmentation
from .token_cache import TokenCache
from .token_classification import TokenClassification

__all__ = ["checkpoint_of", "save_trained", "train_model"]

log = logging.getLogger(__name__)
History = list[dict[str, float]]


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
    # How a network is run, as against how it is built, may differ.
    designs = [{**settings, "both_ways": None} for settings in (earlier.card.network, card.network)]
    if designs[0] != designs[1] or earlier.card.classes != card.classes:
        raise ModelError(
            f"{earlier.path} has another network or classes than the recipe; "
            "start from one that matches."
        )
    card.training["places"] = earlier.card.training.get("places", [])
    start = build(card, pretrained=False)
    start.load_state_dict(earlier.network().state_dict())
    return start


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


def _with_cloud(samples: Sequence[Sample], recipe: Recipe) -> list[Sample]:
    """Call the unlabelled buildings of the recipe's `cloudy` images obscured."""
    return [
        dataclasses.replace(sample, labels=[label or OBSCURED for label in sample.labels])
        if recipe.obscured and sample.image.name.startswith(tuple(recipe.cloudy))
        else sample
        for sample in samples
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
    if not footprint_task.is_footprints(card):
        check_labels([*samples, *tests], card.classes)
    if recipe.intact:
        samples = _with_intact(samples, card.classes[0])
    samples = with_validation(samples, recipe.validation)
    if recipe.limit:
        samples, tests = limited(samples, recipe.limit), limited(tests, recipe.limit)
    # Bad test data is refused now, not after hours of training.
    if recipe.kind == "classify":
        Chips(tests, card, workers)
    else:
        Pictures(tests, card, workers)
    training = _with_cloud([sample for sample in samples if sample.split == "train"], recipe)
    validation = [sample for sample in samples if sample.split == "val"]
    if recipe.kind == "classify" and not any(any(sample.labels) for sample in validation):
        raise DatasetError(
            "The validation places have no labels; label more, or pass --set validation=0.3."
        )
    torch.manual_seed(recipe.seed)
    run = _Run(recipe, card, training, validation, path, device, workers)
    architecture = card.network.get("architecture")
    if architecture == "token-grader":
        network, history = run.frozen_classifier()
    elif recipe.kind == "classify":
        network, history = run.classifier()
    else:
        network, history = run.segmenter()
    places = {*card.training.get("places", ()), *(sample.place for sample in samples)}
    card.training["places"] = sorted(places)
    return save_trained(card, network, recipe, history, path, finish)


@dataclasses.dataclass
class _Run:
    """Trains one network. Each public method returns the network and its history."""

    recipe: Recipe
    card: Card
    training: list[Sample]
    validation: list[Sample]
    path: Path
    device: torch.device
    workers: int

    def _count_classes(self, counts: np.ndarray) -> None:
        if np.count_nonzero(counts) < 2:
            raise DatasetError(
                f"The training data around {self.training[0].image} has one class only; "
                "add examples of another."
            )
        self.card.training["class_counts"] = [int(count) for count in counts]

    def _fit(self, network: torch.nn.Module, task: Task) -> History:
        counts = len(self.training), len(self.validation)
        log.info("Training on %d images, validating on %d, on %s.", *counts, self.device)
        key = _fingerprint(self.recipe, [*self.training, *self.validation])
        checkpoint = checkpoint_of(self.path)
        return fit(network, task, self.recipe, self.device, self.workers, checkpoint, key)

    def segmenter(self) -> tuple[torch.nn.Module, History]:
        card, recipe = self.card, self.recipe
        training = Pictures(self.training, card, self.workers, recipe.align_labels, recipe.absent)
        task = Segmentation(training, Pictures(self.validation, card, self.workers), recipe)
        self._count_classes(task.counts)
        network = _start(recipe, card)
        return network, self._fit(network, task)

    def classifier(self) -> tuple[torch.nn.Module, History]:
        card = self.card
        training = Chips(self.training, card, self.workers)
        task = Classification(training, Chips(self.validation, card, self.workers), self.recipe)
        card.bases = training.bases
        self._count_classes(task.counts)
        network: torch.nn.Module
        if card.network.get("architecture") == "pca-knn":
            from .neighbours import fit_neighbours  # scikit-learn is slow to import

            network, history = fit_neighbours(training, card), []
        else:
            network = _start(self.recipe, card)
            history = self._fit(network, task)
        task.finish(network, self.device)
        return network, history

    def frozen_classifier(self) -> tuple[torch.nn.Module, History]:
        card, recipe = self.card, self.recipe
        labelled = [s for s in (*self.training, *self.validation) if any(s.labels)]
        if not all(sample.pre for sample in labelled) and "post" in card.bases:
            card.bases = ["post"]
        labels = [label for sample in self.training for label in sample.labels]
        self._count_classes(np.array([labels.count(name) for name in card.classes]))
        network = _start(recipe, card).to(self.device).eval()
        own_folder = self.path.with_name(f"{self.path.name}.features")
        cache = TokenCache(Path(recipe.cache or own_folder), network, card, recipe, self.device)
        task = TokenClassification(self.training, self.validation, cache)
        if not recipe.start_from:
            task.prepare(network)
        history = self._fit(network, task)
        task.finish(network.eval(), self.device)
        del task  # Windows cannot remove a file that is mapped into memory.
        shutil.rmtree(own_folder, ignore_errors=True)
        return network, history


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
        "recipe": dataclasses.asdict(dataclasses.replace(recipe, cache="")),
        "history": history,
        "best_epoch": best_epoch(recipe, history) if history else None,
    }
    with new_file(path) as draft:
        draft.write_bytes(serialize(card, network.state_dict()))
        finish(Model(draft, card))
        draft.write_bytes(serialize(card, network.state_dict()))
    checkpoint_of(path).unlink(missing_ok=True)
    return load_model(path)
