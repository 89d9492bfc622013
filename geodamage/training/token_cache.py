"""A frozen encoder's tokens for views of each image's buildings, computed once and kept on disk.

An image's file depends on that image alone. So it serves any split, and holding out an event
leaves no trace of it in training.
"""

from __future__ import annotations

import hashlib
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import torch

from ..datasets.labelled_chips import Chips, Example
from ..datasets.samples import Sample
from ..files import new_file
from ..footprints.in_memory import candidates
from ..grading import appearance
from ..networks import Card, load_model
from ..networks.answers import ExportError, made_up_pixels
from ..networks.architectures import Network
from ..networks.descriptors import COLOUR_FEATURES, colour_features
from ..networks.devices import TorchRuntime
from ..networks.onnx_runtime import OnnxRuntime
from ..networks.runtime import Runtime
from ..networks.token_encoder import TOKEN_STEP
from ..networks.tracing import Outputs, to_onnx
from .chip_views import ChipViews
from .recipes import Recipe

__all__ = ["UNKNOWN", "TokenCache"]

log = logging.getLogger(__name__)
UNKNOWN = -1
_BATCH = 36
_PLAIN_VIEWS = 6
"""How many unchanged views of a training image are kept, to learn what is familiar."""
_OUTLINES_PER_DATE = 10
_NEAR_M = 3.0


@dataclass(frozen=True)
class _View:
    chip: np.ndarray
    label: int = UNKNOWN
    clutter: int = UNKNOWN
    """For a detected outline: 1 if it is no building, else 0."""
    date: int = 0
    """The date on which the outline was detected: 0 for the later, 1 for the earlier."""
    true_label: int = UNKNOWN
    """The label before anything was painted over the building."""
    plain: bool = False


class _Tokens(torch.nn.Module):
    """A grader's encoder alone, which gives its tokens as features."""

    def __init__(self, grader: Any) -> None:
        super().__init__()
        self.grader = grader

    def with_features(self, chips: torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(self.grader.tokens(chips).transpose(0, 1))


class TokenCache:
    """Gives a table of views for each sample. Its columns are named in `_row_type`."""

    def __init__(
        self, folder: Path, network: Any, card: Card, recipe: Recipe, device: torch.device
    ) -> None:
        self.folder, self.network, self.card = folder, network, card
        self.recipe, self.device = recipe, device

    def table(self, sample: Sample, training: bool) -> np.ndarray:
        """Return random views of a sample to train on, or else every building as it is."""
        recipe, card = self.recipe, self.card
        files = [
            (p.name, p.stat().st_size, p.stat().st_mtime_ns)
            for p in (sample.image, sample.pre)
            if p
        ]
        shapes = b"" if sample.features is None else b"".join(shapely.to_wkb(sample.features))
        facts = (
            (files, sample.window, sample.labels, shapes, training),
            (card.network["encoder"], card.network.get("taps"), card.chip, card.gsd),
            (card.classes, card.bases, recipe.views, recipe.augment, recipe.false_outlines),
            (recipe.as_points, recipe.obscured, recipe.razed, recipe.rubble),
        )
        digest = hashlib.sha256(repr(facts).encode())
        path = self.folder / f"{digest.hexdigest()[:32]}.npy"
        if not path.exists():
            chips = Chips([sample], card, workers=1)
            rng = np.random.default_rng(list(digest.digest()))
            views = self._training_views(chips, rng) if training else _plain(chips, chips.examples)
            with new_file(path) as draft:
                np.save(draft, self._encoded(list(views), chips.bases))
        table: np.ndarray = np.load(path, mmap_mode="r")
        return table

    def _training_views(self, chips: Chips, rng: np.random.Generator) -> Iterator[_View]:
        """Each label gets views by the root of its count, so rare ones are seen from many sides."""
        views = ChipViews(chips, self.recipe)
        for label in np.unique(chips.labels):
            members = rng.permutation(np.flatnonzero(chips.labels == label))
            for index in np.resize(members, math.ceil(self.recipe.views * len(members) ** 0.5)):
                chip, shown = views.labelled(rng, chips.examples[index])
                yield _View(chip, shown, true_label=label)
        some = rng.permutation(len(chips.examples))[:_PLAIN_VIEWS]
        yield from _plain(chips, [chips.examples[index] for index in some])
        if self.recipe.false_outlines and chips.examples:
            yield from self._detected_views(chips, views, rng)

    def _detected_views(
        self, chips: Chips, views: ChipViews, rng: np.random.Generator
    ) -> Iterator[_View]:
        """Yield outlines that a footprint model finds: some on buildings, and some far from any."""
        first, finder = chips.examples[0], load_model(self.recipe.false_outlines)
        truth = shapely.union_all(shapely.make_valid(chips.outlines))
        for date, key in enumerate(k for k in (first.post, first.pre) if k is not None):
            found = candidates(chips.cache[key], first.gsd, finder, str(self.device))
            real = shapely.area(shapely.intersection(found, truth)) > 0.5 * shapely.area(found)
            clutter = shapely.distance(found, truth) > _NEAR_M / first.gsd
            for is_clutter, chosen in enumerate((real, clutter)):
                for outline in rng.permutation(found[chosen])[:_OUTLINES_PER_DATE]:
                    chip = views.view(rng, replace(first, geometry=outline))
                    yield _View(chip, clutter=is_clutter, date=date)

    def _row_type(self, dates: int) -> np.dtype:
        encoder = self.network.body.encoder
        tokens = math.prod(encoder.grid)
        return np.dtype(
            [
                ("tokens", np.int8, (dates, tokens, encoder.channels)),
                ("cover", np.float32, (tokens,)),
                ("colours", np.float32, (COLOUR_FEATURES,)),
                ("traits", np.float32, (len(appearance.TRAITS),)),
                *((name, np.int16) for name in ("label", "clutter", "date", "true_label")),
                ("plain", bool),
            ],
            align=True,
        )

    @cached_property
    def _encoder(self) -> Runtime:
        """The encoder as `infer` runs it, which on a CPU is also the fastest way."""
        card = self.card
        network = Network(_Tokens(self.network.body), card.mean, card.std)
        if self.device.type == "cpu":
            example = made_up_pixels((2, *card.input_shape(card.bases[-1])[1:]))
            try:
                module = Outputs(network, features=True)
                return OnnxRuntime(to_onnx(module, example, axes=[0], integers=True))
            except ExportError as error:
                log.warning("The encoder cannot run in ONNX Runtime (%s), so torch runs it.", error)
        return TorchRuntime(network, [self.device], features=True)

    def _encoded(self, views: list[_View], bases: list[str]) -> np.ndarray:
        table = np.zeros(len(views), self._row_type(2 if "pre-post" in bases else 1))
        for start in range(0, len(views), _BATCH):
            rows, batch = table[start : start + _BATCH], views[start : start + _BATCH]
            pixels = np.stack([view.chip for view in batch])
            chips = self.network.normalize(torch.from_numpy(pixels).to(self.device))
            rows["tokens"] = np.rint(self._encoder(pixels) / TOKEN_STEP)
            rows["cover"] = self.network.body.cover(chips).cpu()
            rows["colours"] = colour_features(chips).cpu()
            rows["traits"] = appearance.measure(pixels)
            for name in ("label", "clutter", "date", "true_label", "plain"):
                rows[name] = [vars(view)[name] for view in batch]
        return table


def _plain(chips: Chips, examples: list[Example]) -> Iterator[_View]:
    basis = "pre-post" if "pre-post" in chips.bases else "post"
    for example in examples:
        yield _View(chips.chip(example, basis), example.label, true_label=example.label, plain=True)
