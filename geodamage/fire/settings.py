"""Which engine a user's options ask for, and the settings of that engine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..errors import OptionError, require_choice, require_range
from .rothermel import Moisture

__all__ = ["ENGINES", "Automaton", "Physics", "engine_settings"]

ENGINES = ("physical", "automaton")


@dataclass(frozen=True)
class Physics:
    """The settings of the physical engine."""

    moisture: Moisture = field(default_factory=Moisture)
    variation: float = 1.0
    """How much wind and moisture differ between runs, as a multiple of the usual amount."""
    crown_fire: bool = True
    spotting: bool = True

    def fastest(self, wind: float) -> float:
        """Return the metres an hour that hardly any fire exceeds in a wind of so many m/s."""
        return 3600 * (0.3 + 0.25 * wind)


@dataclass(frozen=True)
class Automaton:
    """The settings of the cellular automaton."""

    step_hours: float = 0.1
    """The length of a step on 30 m cells, so by default a front runs at up to 300 m an hour."""
    p_h: float = 0.58
    """The chance that a cell ignites its neighbour on flat ground in calm air."""

    def fastest(self, wind: float = 0) -> float:
        """Return the metres an hour that no fire exceeds along the grid, whatever the wind."""
        return 30 / self.step_hours

    def step_on(self, cell_size: float) -> float:
        """Return the hours of a step on another cell size, for the same speed over the ground."""
        # Rounding keeps a projection's slight scale error from adding or losing a step.
        return self.step_hours * float(f"{cell_size:.3g}") / 30


def engine_settings(
    engine: str | None,
    *,
    dead_moisture: float | Sequence[float] | None,
    live_moisture: float | Sequence[float] | None,
    variation: float | None,
    crown_fire: bool,
    spotting: bool,
    step_hours: float | None,
    p_h: float | None,
    model: object,
    sequences: int | None,
) -> Physics | Automaton:
    """Return the settings of the engine to use. Any option of the automaton selects it."""
    require_range("--variation", variation, 0, 5)
    require_range("--step-hours", step_hours, 0.001, 100)
    require_range("--p-h", p_h, 0.01, 1)
    physical_options = {
        "--dead-moisture": dead_moisture is not None,
        "--live-moisture": live_moisture is not None,
        "--variation": variation is not None,
        "--no-crown-fire": not crown_fire,
        "--no-spotting": not spotting,
        "--engine physical": engine == "physical",
    }
    automaton_options = {
        "--sequences": sequences is not None,
        "--model": model is not None,
        "--step-hours": step_hours is not None,
        "--p-h": p_h is not None,
        "--engine automaton": engine == "automaton",
    }
    require_choice("--engine", [engine or "physical"], ENGINES)
    for_physics = [flag for flag, is_given in physical_options.items() if is_given]
    for_automaton = [flag for flag, is_given in automaton_options.items() if is_given]
    if for_physics and for_automaton:
        raise OptionError(
            f"{for_physics[0]} is for the physical engine, but {for_automaton[0]} is for the "
            "automaton; leave one of them out."
        )
    if for_automaton:
        return Automaton(step_hours or Automaton.step_hours, p_h or Automaton.p_h)
    dead, live = Moisture.dead, Moisture.live
    if dead_moisture is not None:
        dead = _percentages("--dead-moisture", dead_moisture, (0, 1, 2), 1, 60)
    if live_moisture is not None:
        live = _percentages("--live-moisture", live_moisture, (0, 30), 10, 300)
    variation = Physics.variation if variation is None else variation
    return Physics(Moisture(dead, live), variation, crown_fire, spotting)


def _percentages(
    flag: str, given: float | Sequence[float], gaps: tuple[int, ...], low: int, high: int
) -> tuple[float, ...]:
    """Return a value for each kind of fuel. A single value is the finest's, and sets the rest."""
    values = np.array(given, float, ndmin=1)
    if len(values) not in (1, len(gaps)):
        raise OptionError(f"{flag} has {len(values)} values; give 1 or {len(gaps)}.")
    for value in values:
        require_range(f"{flag}, in percent,", value, low, high)
    return tuple((values + gaps if len(values) == 1 else values).tolist())
