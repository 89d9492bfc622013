"""The stochastic cellular automaton of Alexandridis et al. 2008, worked on the fire's front alone.

A cell burns for one step, in which it may ignite each neighbour with the probability
p_h (1 + p_veg)(1 + p_den) exp(c1 V) exp(c2 V (cos t - 1)) exp(a s), capped at 1.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from ..errors import OptionError
from ..workers import in_threads
from .ensemble import Run
from .landscape import Landscape, Wind
from .settings import Automaton

__all__ = ["NEIGHBOURS", "NEVER", "Conditions", "Simulator", "in_hours"]

NEIGHBOURS = np.array([(r, c) for r in (-1, 0, 1) for c in (-1, 0, 1) if r or c])
"""The row and column steps to a cell's eight neighbours."""
NEVER = 2**16 - 1
_C1 = 0.045
_C2 = 0.131
_A = 0.078


def in_hours(steps: np.ndarray, step_hours: float) -> np.ndarray:
    """Turn steps of arrival into hours, and `NEVER` into infinity."""
    return np.where(steps == NEVER, np.inf, steps * step_hours).astype(np.float32)


class Simulator:
    """Runs fires on one landscape for a number of steps, each `hours` long."""

    def __init__(
        self, landscape: Landscape, wind: Wind, steps: int, hours: float, p_h: float = Automaton.p_h
    ) -> None:
        # A border that cannot burn spares every step a check of bounds.
        fuel = np.pad(landscape.fuel, 1)
        self._shape = fuel.shape
        self._fuel = fuel.ravel()
        self._heights = (
            None if landscape.elevation is None else np.pad(landscape.elevation, 1).ravel()
        )
        self._down = NEIGHBOURS[:, 0] * fuel.shape[1]
        self._across = NEIGHBOURS[:, 1]
        east, north = landscape.axes @ NEIGHBOURS.T
        bearings = np.degrees(np.arctan2(east, north))
        self._distances = np.hypot(east, north).astype(np.float32)
        speed, source = (values[:, None] for values in wind.at(np.arange(steps) * hours))
        along = np.cos(np.radians(bearings - source - 180))
        self._chances = (p_h * np.exp(_C1 * speed + _C2 * speed * (along - 1))).astype(np.float32)
        self._has_barriers = not landscape.fuel.all()

    def run(
        self, ignition: np.ndarray, rng: np.random.Generator, spent: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the step at which each cell caught fire, or `NEVER`.

        The `ignition` mask burns at the start, and any `spent` one has burnt already.
        """
        fuel = self._fuel
        offsets = self._down + self._across
        front = np.flatnonzero(np.pad(ignition, 1))
        arrival = np.full(len(fuel), NEVER, np.uint16)
        unburnt = fuel > 0
        gone = front if spent is None else np.flatnonzero(np.pad(spent, 1))
        arrival[gone] = 0
        unburnt[gone] = False
        for step, chances in enumerate(self._chances, 1):
            burning, direction = np.nonzero(unburnt[front[:, None] + offsets])
            source = front[burning]
            target = source + offsets[direction]
            chance = chances[direction] * fuel[target]
            if self._heights is not None:
                rise = (self._heights[target] - self._heights[source]) / self._distances[direction]
                chance *= np.exp(_A * np.degrees(np.arctan(rise)))
            if self._has_barriers:
                # Fire does not slip between two cells of a stream that meet at a corner.
                flanks = [fuel[source + side[direction]] for side in (self._down, self._across)]
                chance[flanks[0] + flanks[1] == 0] = 0
            front = np.sort(target[rng.random(len(target), np.float32) < chance])
            if not len(front):
                break
            front = front[np.append(True, front[1:] != front[:-1])]
            arrival[front] = step
            unburnt[front] = False
        return arrival.reshape(self._shape)[1:-1, 1:-1]


@dataclass(frozen=True)
class Conditions:
    """All that the automaton's fires depend on, apart from where they start."""

    landscape: Landscape
    wind: Wind
    hours: np.ndarray
    """The times of the output's bands."""
    settings: Automaton
    seed: int

    @property
    def step(self) -> float:
        return self.settings.step_on(self.landscape.grid.gsd)

    def steps_in(self, hours: float) -> int:
        return math.floor(hours / self.step + 1e-6)

    def simulator(self, hours: float) -> Simulator:
        steps = self.steps_in(hours)
        if not 0 < steps < NEVER:
            raise OptionError(
                f"{hours:g} hours are {steps:,} steps of {self.step:.3g} hours, but the automaton "
                f"can take only 1 to {NEVER - 1:,} steps; change --hours or --cell-size."
            )
        return Simulator(self.landscape, self.wind, steps, self.step, self.settings.p_h)

    def ensemble(self, ignition: np.ndarray, runs: int, workers: int) -> Iterator[Run]:
        """Yield runs from a mask of cells."""
        simulator = self.simulator(self.hours[-1])
        last_step = self.steps_in(self.hours[-1])

        def run(number: int) -> Run:
            steps = simulator.run(ignition, np.random.default_rng([self.seed, number]))
            return Run(in_hours(steps, self.step), went_out=not (steps == last_step).any())

        return in_threads(run, range(runs), workers)

    def about(self) -> dict[str, Any]:
        """Return all that a learned model takes for granted, as sequences and models store it."""
        return {
            "format": 1,
            "landscape": self.landscape.fingerprint(),
            "wind": [list(values) for values in astuple(self.wind)],
            "step_hours": self.settings.step_hours,
            "p_h": self.settings.p_h,
            "interval": float(self.hours[0]),
        }
