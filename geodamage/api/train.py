"""`geodamage.train`: one run of a recipe, or one for each seed or fold, and their scores."""

from __future__ import annotations

import dataclasses
import html
import os
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from ..datasets.layouts import Data, read_data
from ..datasets.splits import fold_of, limited, with_hold_out
from ..errors import OptionError, require_range
from ..evaluation.model_scores import score_model
from ..evaluation.results import Evaluation
from ..files import new_file, refuse_existing
from ..footprints import task as footprint_task
from ..networks import Model, load_model
from ..networks.devices import resolve_devices
from ..training.fire_spread import train_spread
from ..training.recipes import Recipe, load_recipe
from ..training.trainer import train_model
from ..workers import worker_count

__all__ = ["Training", "train"]


@dataclass
class Training:
    """The models of a `geodamage.train` call. As a path, it is the first model."""

    models: list[Model]

    def __fspath__(self) -> str:
        return str(self.models[0].path)

    @property
    def scores(self) -> dict[str, tuple[float, float]]:
        """The mean and standard deviation of each test score over the models."""
        names = [
            name
            for name in self.models[0].card.scores
            if all(name in m.card.scores for m in self.models)
        ]
        values = {name: [model.card.scores[name] for model in self.models] for name in names}
        return {
            name: (statistics.mean(v), statistics.stdev(v) if len(v) > 1 else 0.0)
            for name, v in values.items()
        }

    def summary(self) -> str:
        """Return the test scores and where the models are, as `geodamage train` prints them."""
        lines = []
        for name, (mean, deviation) in self.scores.items():
            spread = f" +- {deviation:.3f}" if len(self.models) > 1 else ""
            lines.append(f"  {mean:.3f}{spread}  {name}")
        if lines:
            heading = "Test scores:"
        elif self.models[0].card.kind == "spread":
            heading = "No test split, so no score; run geodamage evaluate on ensembles."
        else:
            heading = "No test split, so no score; use --hold-out, --folds or crop --split."
        saved = ", ".join(str(model.path) for model in self.models)
        return "\n".join([heading, *lines, f"Saved {saved}"])

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        table = pd.DataFrame(self.scores, index=["Test score", "Standard deviation"]).T
        if table.empty:
            return f"<pre>{html.escape(self.summary())}</pre>"
        shown = table if len(self.models) > 1 else table[["Test score"]]
        return str(shown.to_html(float_format="{:.3f}".format))


def train(
    recipe: str | os.PathLike[str],
    data: Data,
    *,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    limit: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    seeds: int = 1,
    folds: int | None = None,
    hold_out: str | Sequence[str] = (),
    device: str = "auto",
    workers: int | None = None,
) -> Training:
    """Train a recipe on some data, score it on the test split, and save the model.

    An interrupted call resumes when it is made again with the same arguments.

    Args:
        recipe: The name of a bundled recipe, or the path of a TOML file.
        data: One or more folders of labelled data, such as the output of `crop`.
        output: The model file to write. By default it is named after the recipe.
        overwrite: Whether to replace a model file that exists.
        epochs: The most passes over the data, instead of the recipe's.
        batch_size: The number of examples in each step, instead of the recipe's.
        lr: The learning rate, instead of the recipe's.
        limit: Use at most this many images of each split, for a trial.
        seed: The random seed, instead of the recipe's.
        settings: Any other recipe settings to replace, such as `{"network.encoder": "resnet50"}`.
        seeds: Train this many models with different seeds, to see how much the scores vary.
        folds: Cross-validate in this many folds of whole places, with one model for each.
        hold_out: Events whose scenes are all left out of training and used as the test split.
        device: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`. Training uses one card.
        workers: The number of threads. By default there is one for each core.

    Returns:
        The models and their test scores. It can be given as the `model` of `infer`.

    Raises:
        DatasetError: The data is incomplete, or its labels do not fit the recipe.
        ModelError: The recipe is unknown or wrong, or training diverged.
        OptionError: An argument has a value that cannot be used.
        OutputError: The model file exists, or cannot be written.

    Example:
        >>> chips = geodamage.crop("data/after.tif", "data/points.csv", size="24m",
        ...     label_field="grade", split="70/15/15", output="training-chips")
        >>> burn = geodamage.train("wildfire-cnn", "training-chips", output="burn", epochs=1,
        ...     settings={"chip.pixels": 32})
        >>> burn.models[0].card.classes
        ['undamaged', 'damaged']
    """
    require_range("--seeds", seeds, 1, 100)
    require_range("--folds", folds, 2, 100)
    if folds and (seeds > 1 or hold_out):
        raise OptionError("--folds makes its own test splits; leave out --seeds and --hold-out.")
    flags = {"epochs": epochs, "batch_size": batch_size, "lr": lr, "limit": limit, "seed": seed}
    plan = load_recipe(
        recipe,
        {**(settings or {}), **{name: value for name, value in flags.items() if value is not None}},
    )
    first = Path(output or plan.name)
    first = (
        first if first.suffix == ".safetensors" else first.with_name(f"{first.name}.safetensors")
    )
    label = "fold" if folds else "seed"
    paths = [
        first.with_stem(f"{first.stem}-{label}{run + 1}") if run else first
        for run in range(folds or seeds)
    ]
    target, threads = resolve_devices(device)[0], worker_count(workers)
    if workers:
        torch.set_num_threads(workers)
    files = [data] if isinstance(data, str | os.PathLike) else list(data)
    events = [hold_out] if isinstance(hold_out, str) else list(hold_out)
    if plan.kind == "spread" and (folds or events or len(files) > 1):
        raise OptionError(
            "A fire model trains on one file of sequences; leave out --folds and --hold-out."
        )
    # This marks a series as unfinished, so that the same command takes it up after its last model.
    marker, series = (
        first.with_name(f"{first.name}.series"),
        repr((plan, files, paths, hold_out)),
    )
    resuming = marker.exists() and marker.read_text("utf-8").startswith(series)
    done = marker.read_text("utf-8").count("\n") if resuming else 0
    for path in paths[done:]:
        refuse_existing(path, overwrite)
    models = [load_model(path) for path in paths[:done]]
    for run in range(done, len(paths)):
        own = plan if folds else replace(plan, seed=plan.seed + run)
        if plan.kind == "spread":
            models.append(train_spread(own, Path(files[0]), paths[run], target, threads))
        else:
            fold = (run, folds) if folds else None
            models.append(_on_images(own, files, events, fold, paths[run], target, threads))
        if run + 1 < len(paths):
            with new_file(marker) as draft:
                draft.write_text(series + "\n" * (run + 1), "utf-8")
    marker.unlink(missing_ok=True)
    return Training(models)


def _on_images(
    recipe: Recipe,
    data: Data,
    hold_out: list[str],
    fold: tuple[int, int] | None,
    path: Path,
    device: torch.device,
    workers: int,
) -> Model:
    samples, classes = read_data(data, dataclasses.asdict(recipe))
    if classes and recipe.task != footprint_task.NAME:
        recipe = replace(
            recipe, classes=classes, colours=recipe.colours if classes == recipe.classes else []
        )
    samples = with_hold_out(samples, hold_out)
    if fold:
        numbers = fold_of(samples, fold[1])
        samples = [
            replace(s, split="test" if n == fold[0] else "train")
            for s, n in zip(samples, numbers, strict=True)
        ]
    tests = [
        s
        for s in (limited(samples, recipe.limit) if recipe.limit else samples)
        if s.split == "test"
    ]

    def finish(model: Model) -> None:
        model.card.training["hold_out"] = hold_out
        if tests:
            model.card.scores = Evaluation(
                "", score_model(model, tests, str(device), workers)
            ).headline()

    return train_model(recipe, samples, path, device, workers, finish)
