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

_PICTURES = 8


def score_spread(
    model: Model, data: Path, device: torch.device, samples: int, sampler_steps: int
) -> Section:
    """Score on fires (`start`) that each come with many simulated next steps (`outcomes`)."""
    stored = read_arrays(data, start=4, outcomes=5)
    start, outcomes = stored["start"], stored["outcomes"]
    fires, steps, *size = start.shape
    if size != model.card.network["size"] or stored["about"] != model.card.network["scenario"]:
        raise DatasetError(
            f"{data} is of another landscape than {model.path.name} was trained on; "
            "give that one's ensembles."
        )
    if model.card.network["architecture"] != "diffusion":
        samples = 1
    network = model.network().to(device)

    def next_frames(step: int) -> np.ndarray:
        histories = start[:, : step + 1].repeat(samples, axis=0)
        frames = roll_out(network, histories, 1, seed=step, sampler_steps=sampler_steps)
        return frames.reshape(fires, samples, *size)

    drawn = np.stack([next_frames(step) for step in range(steps)], axis=1)
    rolled = roll_out(network, start[:, :1], steps, seed=steps, sampler_steps=sampler_steps) >= 0.5
    section = Section(
        "next-step ensembles",
        model.card.classes,
        list(map(_tally, start, outcomes, drawn, rolled)),
        more=_scores,
        counts={"fires": fires, "samples a state": samples},
    )
    pictures = map(_picture, start[:_PICTURES, -1], outcomes[:, -1], drawn[:, -1])
    caption = "Start, the simulator's mean, the model's mean, one sample"
    section.galleries = {"Susceptibility": [(caption, picture) for picture in pictures]}
    return section


def _area_deviation(runs: np.ndarray) -> float:
    """Return how much the burnt area differs between runs, given as (steps, runs, h, w)."""
    if runs.shape[1] < 2:
        return 0
    return float(runs.sum(axis=(2, 3)).std(axis=1, ddof=1).mean())


def _tally(start: np.ndarray, outcomes: np.ndarray, drawn: np.ndarray, rolled: np.ndarray) -> Tally:
    """Count one fire. `drawn` are the model's next steps, and `rolled` is its whole fire."""
    predicted = drawn.mean(axis=1)
    true = outcomes.mean(axis=1)
    later = np.concatenate([start[1:], outcomes[-1:, 0]]).astype(float)
    rolled = rolled.astype(float)
    sums = [
        1,
        np.square(predicted - true).mean(),
        np.square(start - true).mean(),
        _area_deviation(drawn),
        _area_deviation(outcomes),
        *(structural_similarity(*pair, data_range=1) for pair in zip(rolled, later, strict=True)),
        *np.square(rolled - later).mean(axis=(1, 2)),
    ]
    unburnt = ~start
    matrix = metrics.confusion(outcomes[:, 0][unburnt], predicted[unburnt] >= 0.5, 2)
    return Tally(matrix, np.array(sums))


def _scores(tally: Tally) -> dict[str, float]:
    """Turn the sums of `_tally`, over any number of fires, into scores."""
    means = tally.extra[1:] / tally.extra[0]
    error, unchanged_error, own_deviation, true_deviation = means[:4].tolist()
    similarities, squared_errors = np.split(means[4:], 2)
    scores = {
        "probability_rmse": error**0.5,
        "no_change_rmse": unchanged_error**0.5,
        "area_spread": own_deviation / true_deviation if true_deviation else float("nan"),
    }
    for index, similarity in enumerate(similarities):
        scores[f"ssim_after_step_{index + 1}"] = float(similarity)
        scores[f"rmse_after_step_{index + 1}"] = float(squared_errors[index] ** 0.5)
    return scores


def _picture(start: np.ndarray, outcomes: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    panels = np.hstack([start, outcomes.mean(axis=0), drawn.mean(axis=0), drawn[0]])
    return np.dstack([(panels * 255).astype(np.uint8)] * 3)
