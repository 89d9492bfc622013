"""Scores a model of fire spread against ensembles of simulated fires."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from skimage.metrics import structural_similarity

from ..datasets.fire_sequences import read_arrays
from ..errors import DatasetError
from ..fire.learned import roll_out
from ..networks import Model
from . import metrics
from .results import Section, Tally

__all__ = ["score_spread"]


def score_spread(
    model: Model, data: Path, device: torch.device, samples: int, sampler_steps: int
) -> Section:
    """Score on fires (`start`) that each come with many simulated next steps (`outcomes`)."""
    stored, network = read_arrays(data, start=4, outcomes=5), model.network().to(device)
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
