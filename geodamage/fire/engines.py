"""The two engines of `spread`, and the simulated fires that the learned one is trained on."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..errors import ImageryError, ModelError, OptionError
from ..networks import Model
from ..progress import track
from ..workers import in_threads
from .landscape import Landscape, Wind
from .simulator import NEVER, Simulator, step_length

__all__ = ["Conditions", "Runs", "interval_of", "learned", "save_sequences", "simulated"]

_LEARNED_SIDE = 64
_TEST_FIRES, _TEST_OUTCOMES = 12, 30


@dataclass(frozen=True)
class Conditions:
    landscape: Landscape
    wind: Wind
    hours: np.ndarray
    """The times of the output's bands."""
    step_hours: float
    p_h: float
    seed: int

    @property
    def step(self) -> float:
        return step_length(self.step_hours, self.landscape.grid.gsd)

    def simulator(self, hours: float) -> Simulator:
        steps = math.floor(hours / self.step + 1e-6)
        if not 0 < steps < NEVER:
            raise OptionError(
                f"{hours:g} hours are {steps:,} steps of {self.step:.3g} hours, and 1 to "
                f"{NEVER - 1:,} fit; change --hours or --cell-size."
            )
        return Simulator(self.landscape, self.wind, steps, self.step, self.p_h)

    def about(self, interval: float) -> dict[str, Any]:
        """Return all that a learned model takes for granted."""
        wind = [list(values) for values in dataclasses.astuple(self.wind)]
        settings = {
            "wind": wind,
            "step_hours": self.step_hours,
            "p_h": self.p_h,
            "interval": float(interval),
        }
        return {"format": 1, "landscape": self.landscape.fingerprint(), **settings}


@dataclass(frozen=True)
class Runs:
    """Each run's step of arrival at every cell."""

    arrivals: Iterable[np.ndarray]
    step_hours: float


def simulated(conditions: Conditions, ignition: np.ndarray, runs: int, workers: int) -> Runs:
    simulator = conditions.simulator(conditions.hours[-1])

    def run(number: int) -> np.ndarray:
        return simulator.run(ignition, np.random.default_rng([conditions.seed, number]))

    return Runs(track(in_threads(run, range(runs), workers), "runs", runs), conditions.step)


def _reduced(burnt: np.ndarray, ignition: np.ndarray) -> np.ndarray:
    """Return a fire on a learned model's coarse grid, where its ignition always shows."""
    size = [
        max(round(side * min(_LEARNED_SIDE / max(burnt.shape), 1) / 8), 1) * 8
        for side in burnt.shape[::-1]
    ]
    shares = [
        cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA)
        for mask in (burnt, ignition)
    ]
    return np.asarray((shares[0] >= 0.5) | (shares[1] >= min(shares[1].max(), 0.5)))


def save_sequences(conditions: Conditions, count: int, folder: Path, workers: int) -> None:
    """Write fires from random ignitions to train on, and ensembles of others to score on."""
    interval, fuel = conditions.hours[0], conditions.landscape.fuel
    if len(conditions.wind.hours) > 1 or not np.allclose(np.diff(conditions.hours), interval):
        raise OptionError(
            "--sequences needs one steady wind, and --hours that are a multiple of --interval."
        )
    if not fuel.any():
        raise ImageryError("Nothing on this landscape burns; check --fuel.")
    whole, burnable = conditions.simulator(conditions.hours[-1]), np.flatnonzero(fuel)
    last_steps = np.floor(np.append(0, conditions.hours) / conditions.step + 1e-6)

    def fire(number: int) -> tuple[np.ndarray, np.ndarray, np.random.Generator]:
        rng, ignition = np.random.default_rng([conditions.seed, number]), np.zeros(fuel.shape, bool)
        ignition.flat[rng.choice(burnable)] = True
        return whole.run(ignition, rng), ignition, rng

    def frames(number: int) -> np.ndarray:
        arrival, ignition, _ = fire(number)
        return np.array([_reduced(arrival <= step, ignition) for step in last_steps])

    def outcomes(number: int) -> np.ndarray:
        (arrival, ignition, rng), one = fire(number), conditions.simulator(interval)
        starts = [(arrival == step, arrival <= step) for step in last_steps[:-1]]
        return np.array(
            [
                [
                    _reduced(one.run(front, rng, burnt) < NEVER, ignition)
                    for _ in range(_TEST_OUTCOMES)
                ]
                for front, burnt in starts
            ]
        )

    about, tests = json.dumps(conditions.about(interval)), range(count, count + _TEST_FIRES)
    training = np.array(list(track(in_threads(frames, range(count), workers), "fires", count)))
    np.savez_compressed(folder / "sequences.npz", frames=training, about=about)
    start = np.array([frames(number)[:-1] for number in tests])
    np.savez_compressed(
        folder / "ensembles.npz",
        start=start,
        outcomes=np.array(list(in_threads(outcomes, tests, workers))),
        about=about,
    )


def interval_of(model: Model) -> float:
    """Return the hours of a learned model's step, if it can make scenarios at all."""
    network = model.card.network
    if model.card.kind != "spread" or network["architecture"] != "diffusion":
        raise ModelError(
            f"{model.path.name} is not a diffusion model of fire; "
            "train one with the fire-diffusion recipe."
        )
    if not network["scenario"]:
        raise ModelError(
            f"{model.path.name} learnt fires that have no place on a map, so it only serves "
            "evaluate; train on spread --sequences."
        )
    return float(network["scenario"]["interval"])


def learned(
    conditions: Conditions,
    model: Model,
    ignition: np.ndarray,
    runs: int,
    sampler_steps: int,
    device: str,
) -> Runs:
    from ..networks.devices import resolve_devices
    from .learned import roll_out

    interval = interval_of(model)
    for name, value in conditions.about(interval).items():
        if value != model.card.network["scenario"][name]:
            raise ModelError(
                f"{model.path.name} was trained with another {name}; "
                "give the inputs that made its sequences, or train again."
            )
    start = _reduced(ignition, ignition)
    network = model.network().to(resolve_devices(device)[0])
    frames = roll_out(
        network,
        np.broadcast_to(start, (runs, 1, *start.shape)),
        len(conditions.hours),
        conditions.seed,
        sampler_steps,
    )
    coarse = np.where(frames[:, -1] > 0, (frames > 0).argmax(axis=1) + 1, NEVER).astype(np.uint16)

    def on_landscape(arrival: np.ndarray) -> np.ndarray:
        fine = cv2.resize(arrival, ignition.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        fine[conditions.landscape.fuel == 0], fine[ignition] = NEVER, 0
        return fine

    return Runs(map(on_landscape, coarse), interval)
