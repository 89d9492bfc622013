"""The spread task: simulated fires to learn from, and ensembles to be scored on."""

from __future__ import annotations

import hashlib
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from skimage.metrics import structural_similarity

from ..errors import DatasetError
from ..fire.learned import roll_out
from ..networks import Card, Model
from ..networks.architectures import build
from . import metrics
from .loop import fit
from .recipes import Recipe
from .results import Section, Tally
from .trainer import checkpoint_of, save_trained

__all__ = ["score_spread", "train_spread"]

FORMAT = 1
_MULTIPLE = 8


def _arrays(path: Path, **dimensions: int) -> dict[str, Any]:
    """Read named boolean arrays from an .npz file, and what it says of its landscape."""
    try:
        with np.load(path, allow_pickle=False) as file:
            found: dict[str, Any] = {name: file[name] > 0 for name in dimensions}
            about = json.loads(str(file["about"])) if "about" in file else {}
        if any(
            found[name].ndim != count or not found[name].size for name, count in dimensions.items()
        ):
            raise ValueError
    except (OSError, KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile):
        wanted = " and ".join(
            f"`{name}` of {count} dimensions" for name, count in dimensions.items()
        )
        raise DatasetError(
            f"{path} is not an .npz file with {wanted}; see docs/fire.md for how to make one."
        ) from None
    if about.get("format", FORMAT) > FORMAT:
        raise DatasetError(f"{path} comes from a newer geodamage; upgrade to read it.")
    return {**found, "about": about}


class Spreading:
    """Gives the loop its data, loss and score. Whole fires are kept aside for validation."""

    def __init__(self, frames: np.ndarray, share: float) -> None:
        kept = min(max(round(share * len(frames)), 1), 256)
        self.training, self.validation = frames[:-kept], frames[-kept:]
        self.size = len(self.training) * (frames.shape[1] - 1)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.integers(len(self.training), size=count)

    def batch(self, rng: np.random.Generator, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.training[chosen], chosen

    def loss(self, network: Any, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(network.body.loss(inputs.float()))

    def validate(self, network: Any, device: torch.device) -> dict[str, float]:
        torch.manual_seed(0)
        with torch.no_grad():
            loss = float(
                network.body.loss(torch.tensor(self.validation, dtype=torch.float32, device=device))
            )
        return {"loss": loss, "score": -loss}


def train_spread(
    recipe: Recipe, data: Path, path: Path, device: torch.device, workers: int
) -> Model:
    stored = _arrays(data, frames=4)
    frames = stored["frames"][: recipe.limit or None]
    if min(frames.shape[:2]) < 2 or frames.shape[2] % _MULTIPLE or frames.shape[3] % _MULTIPLE:
        raise DatasetError(
            f"{data} needs two fires or more, of two frames or more, with sides that are multiples "
            f"of {_MULTIPLE}; make it again."
        )
    network = {**recipe.network, "size": list(frames.shape[2:]), "scenario": stored["about"]}
    card = Card(
        recipe.name,
        recipe.task,
        "spread",
        network,
        ["unburnt", "burnt"],
        ["#000000", "#b0083c"],
        0,
        [0, 0],
        data=recipe.data or data.name,
        terms=recipe.terms,
    )
    torch.manual_seed(recipe.seed)
    module = build(card, pretrained=False)
    key = hashlib.sha256(repr(recipe).encode() + frames.tobytes()).hexdigest()
    history = fit(
        module,
        Spreading(frames, recipe.validation),
        recipe,
        device,
        workers,
        checkpoint_of(path),
        key,
    )
    return save_trained(card, module, recipe, history, path, lambda model: None)


def score_spread(
    model: Model, data: Path, device: torch.device, samples: int, sampler_steps: int
) -> Section:
    """Score on fires (`start`) that each come with many simulated next steps (`outcomes`)."""
    stored, network = _arrays(data, start=4, outcomes=5), model.network().to(device)
    start, outcomes = stored["start"], stored["outcomes"]
    if (
        list(start.shape[2:]) != model.card.network["size"]
        or stored["about"] != model.card.network["scenario"]
    ):
        raise DatasetError(
            f"{data} is of another landscape than {model.path.name} was trained on; "
            "give that one's ensembles."
        )
    fires, steps = start.shape[:2]
    samples = samples if model.card.network["architecture"] == "diffusion" else 1
    drawn = np.stack(
        [
            roll_out(
                network, start[:, : step + 1].repeat(samples, 0), 1, step, sampler_steps
            ).reshape(fires, samples, *start.shape[2:])
            for step in range(steps)
        ],
        axis=1,
    )
    maps, means = drawn.mean(axis=2), outcomes.mean(axis=2)
    rolled = roll_out(network, start[:, :1], steps, steps, sampler_steps) >= 0.5
    truths = np.concatenate([start[:, 1:], outcomes[:, -1:, 0]], axis=1)
    tallies = []
    for fire in range(fires):
        spreads = [
            runs[fire].sum(axis=(2, 3)).std(axis=1, ddof=1).mean() if runs.shape[2] > 1 else 0
            for runs in (drawn, outcomes)
        ]
        errors = [np.square(guess[fire] - means[fire]).mean() for guess in (maps, start)]
        pairs = list(zip(rolled[fire] * 1.0, truths[fire] * 1.0, strict=True))
        horizons = [
            (structural_similarity(a, b, data_range=1), np.square(a - b).mean()) for a, b in pairs
        ]
        unburnt = ~start[fire]
        matrix = metrics.confusion(outcomes[fire, :, 0][unburnt], (maps[fire] >= 0.5)[unburnt], 2)
        tallies.append(Tally(matrix, np.array([1, *errors, *spreads, *np.ravel(horizons)])))

    def more(tally: Tally) -> dict[str, float]:
        error, still, own, true, *horizons = (tally.extra[1:] / tally.extra[0]).tolist()
        scores = {
            "probability_rmse": error**0.5,
            "no_change_rmse": still**0.5,
            "area_spread": own / true if true else float("nan"),
        }
        for step, (similarity, squares) in enumerate(
            zip(horizons[::2], horizons[1::2], strict=True), 1
        ):
            scores |= {
                f"ssim_after_step_{step}": similarity,
                f"rmse_after_step_{step}": squares**0.5,
            }
        return scores

    section = Section(
        "next-step ensembles",
        model.card.classes,
        tallies,
        more=more,
        counts={"fires": fires, "samples a state": samples},
    )
    panels = [
        np.hstack([start[f, -1], means[f, -1], maps[f, -1], drawn[f, -1, 0]])
        for f in range(min(fires, 8))
    ]
    caption = "Start, the simulator's mean, the model's mean, one sample"
    section.galleries = {
        "Susceptibility": [
            (caption, np.dstack([(panel * 255).astype(np.uint8)] * 3)) for panel in panels
        ]
    }
    return section
