"""The one training loop. A task gives it data, a loss and a score."""

from __future__ import annotations

import json
import logging
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save

from ..errors import ModelError
from ..files import new_file
from ..networks.answers import NotNumbersError
from ..networks.transfers import upload
from ..progress import track
from ..workers import in_threads
from .optimizers import make_optimizer
from .precision import loss_scaler, mixed_precision
from .recipes import Recipe

__all__ = ["Task", "best_epoch", "fit"]

log = logging.getLogger(__name__)
_PLATEAU_FACTOR = 0.2
_PLATEAU_PATIENCE = 2
_MIN_LR = 1e-6
_MOST_SKIPPED_IN_A_ROW = 10
_DIVERGED = "Training diverged; lower the learning rate, as in --set lr=1e-4."


class Task(Protocol):
    size: int
    """The number of examples in a natural epoch."""

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Choose the examples of an epoch."""

    def batch(self, rng: np.random.Generator, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return augmented inputs and their targets."""

    def loss(self, network: Any, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor: ...

    def validate(self, network: Any, device: torch.device) -> dict[str, float]:
        """Return validation figures, with at least `loss` and `score` (higher is better)."""


def _rate(recipe: Recipe, done: float, history: list[dict[str, float]]) -> float:
    """Return the learning rate when the share `done` of the training is over."""
    rate = recipe.lr * min((done + 1e-3) / recipe.warmup, 1) if recipe.warmup else recipe.lr
    if recipe.schedule == "cosine":
        return _MIN_LR + (rate - _MIN_LR) * (1 + math.cos(math.pi * done)) / 2
    if recipe.schedule == "plateau":
        best = math.inf
        waited = 0
        for epoch in history:
            waited = 0 if epoch["val_loss"] < best else waited + 1
            best = min(best, epoch["val_loss"])
            if waited >= _PLATEAU_PATIENCE:
                rate *= _PLATEAU_FACTOR
                waited = 0
    return rate


def best_epoch(recipe: Recipe, history: list[dict[str, float]]) -> int:
    """Return the number, from 1, of the epoch whose weights are kept."""
    merit = {
        "score": lambda e: e["val_score"],
        "loss": lambda e: -e["val_loss"],
        "last": lambda e: e["epoch"],
    }
    return int(max(history, key=merit[recipe.monitor])["epoch"])


def _batches(task: Task, recipe: Recipe, epoch: int, steps: int, workers: int) -> Iterator[Any]:
    """Yield an epoch's batches. Each depends on the seed and its position alone."""
    chosen = task.draw(np.random.default_rng([recipe.seed, epoch]), steps * recipe.batch_size)

    def make(step: int) -> tuple[np.ndarray, np.ndarray]:
        return task.batch(
            np.random.default_rng([recipe.seed, epoch, step + 1]), chosen[step::steps]
        )

    return in_threads(make, range(steps), workers)


@dataclass
class _State:
    """All that training needs to go on from the end of an epoch."""

    network: Any
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler
    history: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, torch.Tensor] = field(default_factory=dict)
    """The weights of the best epoch so far."""


def fit(
    network: Any,
    task: Task,
    recipe: Recipe,
    device: torch.device,
    workers: int,
    checkpoint: Path,
    key: str,
) -> list[dict[str, float]]:
    """Train a network, leave it with its best weights, and return the history.

    A `checkpoint` is written after each epoch, and taken up again if it has the same `key`.
    """
    network.to(device, memory_format=torch.channels_last)
    state = _State(network, make_optimizer(network, recipe), loss_scaler(device))
    _resume(checkpoint, key, state)
    history = state.history
    for epoch in range(len(history), recipe.epochs):
        if history and 0 < recipe.patience <= epoch - best_epoch(recipe, history):
            break
        started = time.monotonic()
        loss = _train_epoch(state, task, recipe, epoch, device, workers)
        try:
            figures = task.validate(network.eval(), device)
        except NotNumbersError:
            raise ModelError(_DIVERGED) from None
        history.append(
            {
                "epoch": epoch + 1,
                "loss": loss,
                **{f"val_{name}": value for name, value in figures.items()},
                "lr": state.optimizer.param_groups[0]["lr"],
                "seconds": time.monotonic() - started,
            }
        )
        log.info(", ".join(f"{name} {value:.4g}" for name, value in history[-1].items()))
        if best_epoch(recipe, history) == epoch + 1:
            state.best = {
                name: value.detach().cpu().clone() for name, value in network.state_dict().items()
            }
        _save(checkpoint, key, state)
    network.load_state_dict(state.best)
    return history


def _set_modes(network: Any, recipe: Recipe, epoch: int) -> None:
    """Put a network in training mode, apart from what the recipe freezes in this epoch."""
    network.train()
    for layer in network.modules():
        if recipe.frozen_norm and isinstance(layer, torch.nn.BatchNorm2d):
            layer.eval()
    if hasattr(network.body, "encoder"):
        network.body.encoder.requires_grad_(epoch >= recipe.frozen_epochs)


def _train_epoch(
    state: _State, task: Task, recipe: Recipe, epoch: int, device: torch.device, workers: int
) -> float:
    """Make one pass over the examples, and return the mean loss.

    A step whose loss overflows is skipped. Only a run of such steps means that training diverged.
    """
    network = state.network
    torch.manual_seed(recipe.seed * 100_003 + epoch)
    _set_modes(network, recipe, epoch)
    sound_buffers = [buffer.clone() for buffer in network.buffers()]
    steps = math.ceil((recipe.samples or task.size) / recipe.batch_size)
    batches = _batches(task, recipe, epoch, steps, workers)
    losses = []
    skipped = 0
    for step, arrays in enumerate(track(batches, f"Epoch {epoch + 1}/{recipe.epochs}", steps)):
        done = (epoch + step / steps) / recipe.epochs
        state.optimizer.param_groups[0]["lr"] = _rate(recipe, done, state.history)
        inputs, targets = (upload(array, device) for array in arrays)
        with mixed_precision(device):
            loss = task.loss(network, inputs, targets)
        state.optimizer.zero_grad()
        state.scaler.scale(loss).backward()
        if math.isfinite(value := loss.item()):
            _step(state, recipe.clip)
            losses.append(value)
            skipped = 0
            continue
        # The overflow has also reached the running statistics of the normalising layers.
        for buffer, sound in zip(network.buffers(), sound_buffers, strict=True):
            buffer.copy_(sound)
        skipped += 1
        if skipped >= min(_MOST_SKIPPED_IN_A_ROW, steps):
            raise ModelError(_DIVERGED)
    return float(np.mean(losses))


def _step(state: _State, clip: float | None) -> None:
    if clip:
        state.scaler.unscale_(state.optimizer)
        torch.nn.utils.clip_grad_norm_(state.network.parameters(), clip)
    state.scaler.step(state.optimizer)
    state.scaler.update()


def _save(path: Path, key: str, state: _State) -> None:
    groups = {
        "now": state.network.state_dict(),
        "best": state.best,
        **state.optimizer.state_dict()["state"],
    }
    tensors = {
        f"{group}/{name}": value.detach().cpu().contiguous().clone()
        for group, values in groups.items()
        for name, value in values.items()
    }
    metadata = {
        "key": key,
        "history": json.dumps(state.history),
        "scaler": json.dumps(state.scaler.state_dict()),
    }
    with new_file(path) as draft:
        draft.write_bytes(save(tensors, metadata))


def _resume(path: Path, key: str, state: _State) -> None:
    if not path.exists():
        return
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    if metadata["key"] != key:
        log.warning("%s is from other data or settings, so training starts afresh.", path)
        return
    groups: dict[str, dict[str, torch.Tensor]] = {}
    for label, value in load_file(path).items():
        group, name = label.split("/", 1)
        groups.setdefault(group, {})[name] = value
    state.network.load_state_dict(groups.pop("now"))
    state.best = groups.pop("best")
    parameters = list(state.network.parameters())
    # A fused optimizer needs its moments in the same memory order as their parameter.
    moments = {
        int(index): {
            name: torch.empty_like(parameters[int(index)]).copy_(value) if value.ndim else value
            for name, value in values.items()
        }
        for index, values in groups.items()
    }
    state.optimizer.load_state_dict({**state.optimizer.state_dict(), "state": moments})
    if scaler := json.loads(metadata.get("scaler", "{}")):
        state.scaler.load_state_dict(scaler)
    state.history += json.loads(metadata["history"])
    log.info("Resuming after epoch %d.", len(state.history))
