"""The automaton's fires as sequences of small frames, for a model to learn from."""

from __future__ import annotations

import json
from pathlib import Path

import cv2
import numpy as np

from ..errors import ImageryError, OptionError
from ..progress import track
from ..workers import in_threads
from .automaton import NEVER, Conditions

__all__ = ["FILES", "reduced", "save_sequences"]

FILES = ("sequences.npz", "ensembles.npz")
_LONGEST_SIDE = 64
_SIDE_MULTIPLE = 8
_TEST_FIRES = 12
_TEST_OUTCOMES = 30


def reduced(burnt: np.ndarray, ignition: np.ndarray) -> np.ndarray:
    """Return a fire on a learned model's coarse grid, where its ignition always shows."""
    scale = min(_LONGEST_SIDE / max(burnt.shape), 1)
    size = [
        max(round(side * scale / _SIDE_MULTIPLE), 1) * _SIDE_MULTIPLE for side in burnt.shape[::-1]
    ]
    burnt_share = cv2.resize(burnt.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    lit_share = cv2.resize(ignition.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    return np.asarray((burnt_share >= 0.5) | (lit_share >= min(lit_share.max(), 0.5)))


def save_sequences(conditions: Conditions, count: int, folder: Path, workers: int) -> None:
    """Write fires from random ignitions to train on, and ensembles of others to score on."""
    interval = conditions.hours[0]
    burnable = conditions.landscape.burnable
    if len(conditions.wind.hours) > 1 or not np.allclose(np.diff(conditions.hours), interval):
        raise OptionError(
            "--sequences needs one steady wind, and --hours that are a multiple of --interval."
        )
    if not burnable.any():
        raise ImageryError("Nothing on this landscape burns; check --fuel.")
    whole_fire = conditions.simulator(conditions.hours[-1])
    one_interval = conditions.simulator(interval)
    places = np.flatnonzero(burnable)
    frame_steps = [conditions.steps_in(hours) for hours in (0, *conditions.hours)]

    def fire(number: int) -> tuple[np.ndarray, np.ndarray, np.random.Generator]:
        rng = np.random.default_rng([conditions.seed, number])
        ignition = np.zeros_like(burnable)
        ignition.flat[rng.choice(places)] = True
        return whole_fire.run(ignition, rng), ignition, rng

    def frames(number: int) -> np.ndarray:
        arrival, ignition, _ = fire(number)
        return np.array([reduced(arrival <= step, ignition) for step in frame_steps])

    def outcomes(number: int) -> np.ndarray:
        """Return many next frames for each frame of a fire."""
        arrival, ignition, rng = fire(number)

        def next_frame(step: int) -> np.ndarray:
            later = one_interval.run(arrival == step, rng, spent=arrival <= step)
            return reduced(later < NEVER, ignition)

        return np.array(
            [[next_frame(step) for _ in range(_TEST_OUTCOMES)] for step in frame_steps[:-1]]
        )

    about = json.dumps(conditions.about())
    training = np.array(list(track(in_threads(frames, range(count), workers), "fires", count)))
    np.savez_compressed(folder / "sequences.npz", frames=training, about=about)
    tests = range(count, count + _TEST_FIRES)
    np.savez_compressed(
        folder / "ensembles.npz",
        start=np.array([frames(number)[:-1] for number in tests]),
        outcomes=np.array(list(in_threads(outcomes, tests, workers))),
        about=about,
    )
