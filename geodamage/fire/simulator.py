"""The stochastic cellular automaton of Alexandridis et al. 2008, worked on the fire's front alone.

A cell burns for one step, in which it may ignite each neighbour with the probability
p_h (1 + p_veg)(1 + p_den) exp(c1 V) exp(c2 V (cos t - 1)) exp(a s), capped at 1.
"""

from __future__ import annotations

import numpy as np

from .landscape import NEIGHBOURS, Landscape, Wind

__all__ = ["NEVER", "P_H", "STEP_HOURS", "Simulator", "step_length"]

P_H, _C1, _C2, _A = 0.58, 0.045, 0.131, 0.078
STEP_HOURS = 0.1
"""The length of a step on 30 m cells, so a front runs at up to 300 m an hour."""
NEVER = 2**16 - 1


def step_length(step_hours: float, cell_size: float) -> float:
    """Return the hours of a step on another cell size, for the same speed over the ground."""
    # Rounding keeps a projection's slight scale error from adding or losing a step.
    return step_hours * float(f"{cell_size:.3g}") / 30


class Simulator:
    """Runs fires on one landscape for a number of steps, each `hours` long."""

    def __init__(
        self, landscape: Landscape, wind: Wind, steps: int, hours: float, p_h: float = P_H
    ) -> None:
        # A border that cannot burn spares every step a check of bounds.
        fuel = np.pad(landscape.fuel, 1)
        self._shape, self._fuel = fuel.shape, fuel.ravel()
        self._heights = (
            None if landscape.elevation is None else np.pad(landscape.elevation, 1).ravel()
        )
        self._down, self._across = NEIGHBOURS[:, 0] * fuel.shape[1], NEIGHBOURS[:, 1]
        distances, bearings = landscape.steps()
        self._distances = distances.astype(np.float32)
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
        fuel, offsets = self._fuel, self._down + self._across
        front = np.flatnonzero(np.pad(ignition, 1))
        arrival, unburnt = np.full(len(fuel), NEVER, np.uint16), fuel > 0
        gone = front if spent is None else np.flatnonzero(np.pad(spent, 1))
        arrival[gone], unburnt[gone] = 0, False
        for step, chances in enumerate(self._chances, 1):
            tries = np.flatnonzero(unburnt[front[:, None] + offsets])
            source, direction = front[tries >> 3], tries & 7
            target = source + offsets[direction]
            chance = chances[direction] * fuel[target]
            if self._heights is not None:
                rise = (self._heights[target] - self._heights[source]) / self._distances[direction]
                chance *= np.exp(_A * np.degrees(np.arctan(rise)))
            if self._has_barriers:
                # Fire does not slip between two cells of a stream that meet at a corner.
                flanks = [fuel[source + side[direction]] for side in (self._down, self._across)]
                chance *= flanks[0] + flanks[1] > 0
            front = np.sort(target[rng.random(len(target), np.float32) < chance])
            if not len(front):
                break
            front = front[np.append(True, front[1:] != front[:-1])]
            arrival[front], unburnt[front] = step, False
        return arrival.reshape(self._shape)[1:-1, 1:-1]
