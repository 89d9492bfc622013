"""The one training loop. A task gives it data, a loss and a score."""

from __future__ import annotations

import json
import logging
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save

from ..errors import ModelError
from ..files import new_file
from ..progress import track
from ..workers import in_threads
from .optimizers import make_optimizer
from .precision import mixed_precision
from .recipes import Recipe

__all__ = ["Task", "fit"]

log = logging.getLogger(__name__)
_PLATEAU_FACTOR, _PLATEAU_PATIENCE, _MIN_LR = 0.2, 2, 1e-6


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
        best, waited = math.inf, 0
        for epoch in history:
            best, waited = (
                (epoch["val_loss"], 0) if epoch["val_loss"] < best else (best, waited + 1)
            )
            if waited >= _PLATEAU_PATIENCE:
                rate, waited = rate * _PLATEAU_FACTOR, 0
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
    optimizer = make_optimizer(network, recipe)
    scaler = torch.amp.GradScaler("cuda", enabled=device.type == "cuda")
    history, best = _resume(checkpoint, key, network, optimizer)
    steps = math.ceil((recipe.samples or task.size) / recipe.batch_size)
    encoder = getattr(network.body, "encoder", torch.nn.Identity())
    for epoch in range(len(history), recipe.epochs):
        if history and 0 < recipe.patience <= epoch - best_epoch(recipe, history):
            break
        started, total = time.monotonic(), torch.zeros((), device=device)
        torch.manual_seed(recipe.seed * 100_003 + epoch)
        network.train()
        for layer in network.modules():
            if recipe.frozen_norm and isinstance(layer, torch.nn.BatchNorm2d):
                layer.eval()
        encoder.requires_grad_(epoch >= recipe.frozen_epochs)
        batches = _batches(task, recipe, epoch, steps, workers)
        for step, arrays in enumerate(track(batches, f"Epoch {epoch + 1}/{recipe.epochs}", steps)):
            rate = _rate(recipe, (epoch + step / steps) / recipe.epochs, history)
            optimizer.param_groups[0]["lr"] = rate
            inputs, targets = (torch.from_numpy(a).to(device, non_blocking=True) for a in arrays)
            with mixed_precision(device):
                loss = task.loss(network, inputs, targets)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            if recipe.clip:
                scaler.unscale_(optimizer)
                torch.nn.utils.clip_grad_norm_(network.parameters(), recipe.clip)
            scaler.step(optimizer)
            scaler.update()
            total += loss.detach()
        if not total.isfinite():
            raise ModelError("Training diverged; lower the learning rate, as in --set lr=1e-4.")
        figures = {
            f"val_{name}": value for name, value in task.validate(network.eval(), device).items()
        }
        seconds = time.monotonic() - started
        history.append(
            {
                "epoch": epoch + 1,
                "loss": total.item() / steps,
                **figures,
                "lr": rate,
                "seconds": seconds,
            }
        )
        log.info(", ".join(f"{name} {value:.4g}" for name, value in history[-1].items()))
        if best_epoch(recipe, history) == epoch + 1:
            best = {
                name: value.detach().cpu().clone() for name, value in network.state_dict().items()
            }
        _save(checkpoint, key, network, optimizer, best, history)
    network.load_state_dict(best)
    return history


def _save(
    path: Path,
    key: str,
    network: Any,
    optimizer: Any,
    best: dict[str, torch.Tensor],
    history: list[Any],
) -> None:
    groups = {"now": network.state_dict(), "best": best, **optimizer.state_dict()["state"]}
    tensors = {
        f"{group}/{name}": value.detach().cpu().contiguous().clone()
        for group, values in groups.items()
        for name, value in values.items()
    }
    with new_file(path) as draft:
        draft.write_bytes(save(tensors, {"key": key, "history": json.dumps(history)}))


def _resume(
    path: Path, key: str, network: Any, optimizer: Any
) -> tuple[list[dict[str, float]], dict[str, torch.Tensor]]:
    if not path.exists():
        return [], {}
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    if metadata["key"] != key:
        log.warning("%s is from other data or settings, so training starts afresh.", path)
        return [], {}
    groups: dict[str, dict[str, torch.Tensor]] = {}
    for label, value in load_file(path).items():
        group, name = label.split("/", 1)
        groups.setdefault(group, {})[name] = value
    network.load_state_dict(groups.pop("now"))
    best, parameters = groups.pop("best"), list(network.parameters())
    # A fused optimizer needs its moments in the same memory order as their parameter.
    state = {
        int(index): {
            name: torch.empty_like(parameters[int(index)]).copy_(value) if value.ndim else value
            for name, value in values.items()
        }
        for index, values in groups.items()
    }
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    history = json.loads(metadata["history"])
    log.info("Resuming after epoch %d.", len(history))
    return history, best
