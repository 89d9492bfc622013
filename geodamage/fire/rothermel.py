"""Rothermel's model of surface fire, for all 40 fuel models at once.

The equations are those collected by Andrews (2018, RMRS-GTR-371). They are worked in feet, pounds,
minutes and Btu, as published, and the results are metric.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .fuel_models import MODELS

__all__ = ["FOOT", "Moisture", "surface_fires"]

FOOT = 0.3048
_LB_FT2_IN_TON_ACRE = 2000 / 43_560
_KJ_M2_IN_BTU_FT2 = 11.3565
_RATIO_10H = 109.0
_RATIO_100H = 30.0
_SIZE_CLASSES = (16, 48, 96, 192, 1200)
_PARTICLE_DENSITY = 32.0
_MINERAL_SHARE = 0.0555
_MINERAL_DAMPING = 0.174 * 0.01**-0.19

_SURFACE_FIRE = np.dtype(
    [
        ("rate", float),  # In calm air on flat ground, in m/min.
        ("heat", float),  # Released by the flaming front, in kJ/m2.
        # A midflame wind of U m/min adds wind_scale * U ** wind_power times the calm rate.
        ("wind_scale", float),
        ("wind_power", float),
        ("wind_limit", float),  # Beyond this many m/min, more wind adds nothing.
        ("slope_scale", float),  # A slope adds this times its tangent squared times the calm rate.
    ]
)


@dataclass(frozen=True)
class Moisture:
    """Water in the fuel, in percent of its dry weight. The default is a dry summer's day."""

    dead: tuple[float, ...] = (6.0, 7.0, 8.0)
    """Of 1-hour, 10-hour and 100-hour fuel: litter and twigs, sticks, and branches."""
    live: tuple[float, ...] = (60.0, 90.0)
    """Of herbs, which are fully cured at 30%, and of shrubs' leaves."""

    def scaled(self, dead: float, live: float) -> Moisture:
        return Moisture(
            tuple(value * dead for value in self.dead), tuple(value * live for value in self.live)
        )


class _Category:
    """The dead or the live fuel. Arrays have a row for each model and a column for each size."""

    def __init__(
        self, loads: list[np.ndarray], ratios: list[np.ndarray], percent: list[float]
    ) -> None:
        self.loads = np.column_stack(loads) * _LB_FT2_IN_TON_ACRE
        # A size with no load has no weight, so any ratio that can be divided by will do for it.
        self.ratios = np.column_stack(ratios).clip(1)
        self.moistures = np.array(percent) / 100
        areas = self.loads * self.ratios / _PARTICLE_DENSITY
        self.area = areas.sum(axis=1)
        self.shares = _divided(areas, self.area[:, None])

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Average over the sizes, weighted by surface area."""
        return np.asarray((self.shares * values).sum(axis=1))

    def heat_sink(self) -> np.ndarray:
        """Return the Btu that bring a pound of this fuel to ignition."""
        return self.mean(np.exp(-138 / self.ratios) * (250 + 1116 * self.moistures))

    def burning_load(self, extinction: np.ndarray) -> np.ndarray:
        """Return the net load, damped by how near its moisture is to that of `extinction`."""
        size = np.digitize(self.ratios, _SIZE_CLASSES)
        same_size = size[:, :, None] == size[:, None, :]
        weights = (same_size * self.shares[:, None, :]).sum(axis=2)
        net_load = (weights * self.loads).sum(axis=1) * (1 - _MINERAL_SHARE)
        wet = self.mean(self.moistures) / extinction
        damping = np.where(wet < 1, 1 - 2.59 * wet + 5.11 * wet**2 - 3.52 * wet**3, 0)
        return np.asarray(net_load * damping)


def _divided(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Divide, giving 0 for the models that have no live fuel."""
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)


def _categories(moisture: Moisture) -> tuple[_Category, _Category]:
    """Return the dead and live fuel. Herbs cure, and so count as dead, from 120% down to 30%."""
    cured = np.interp(moisture.live[0], (30, 120), (1, 0)) * MODELS["load_herb"]
    ones = np.ones(len(MODELS))
    dead = _Category(
        [MODELS["load_1h"], MODELS["load_10h"], MODELS["load_100h"], cured],
        [MODELS["ratio_1h"], _RATIO_10H * ones, _RATIO_100H * ones, MODELS["ratio_herb"]],
        [*moisture.dead, moisture.dead[0]],
    )
    live = _Category(
        [MODELS["load_herb"] - cured, MODELS["load_woody"]],
        [MODELS["ratio_herb"], MODELS["ratio_woody"]],
        list(moisture.live),
    )
    return dead, live


def _live_extinction(dead: _Category, live: _Category, dead_extinction: np.ndarray) -> np.ndarray:
    """Return the moisture at which live fuel stops burning. Dry dead fuel raises it."""
    fine_dead = dead.loads * np.exp(-138 / dead.ratios)
    fine_live = live.loads * np.exp(-500 / live.ratios)
    dead_to_live = _divided(fine_dead.sum(axis=1), fine_live.sum(axis=1))
    fine_moisture = fine_dead @ dead.moistures / fine_dead.sum(axis=1)
    extinction = 2.9 * dead_to_live * (1 - fine_moisture / dead_extinction) - 0.226
    return np.asarray(np.maximum(extinction, dead_extinction))


def surface_fires(moisture: Moisture) -> np.ndarray:
    """Return a record of how fire behaves for each row of `MODELS`."""
    dead, live = _categories(moisture)
    dead_share = dead.area / (dead.area + live.area)
    live_share = 1 - dead_share
    ratio = dead_share * dead.mean(dead.ratios) + live_share * live.mean(live.ratios)
    bulk_density = (dead.loads.sum(axis=1) + live.loads.sum(axis=1)) / MODELS["depth_ft"]
    packing = bulk_density / _PARTICLE_DENSITY
    relative_packing = packing / (3.348 * ratio**-0.8189)

    best_velocity = ratio**1.5 / (495 + 0.0594 * ratio**1.5)
    power = 133 * ratio**-0.7913
    velocity = best_velocity * (relative_packing * np.exp(1 - relative_packing)) ** power
    extinction = MODELS["extinction_percent"] / 100
    load = dead.burning_load(extinction)
    load += live.burning_load(_live_extinction(dead, live, extinction))
    reaction_intensity = velocity * load * MODELS["heat_btu_lb"] * _MINERAL_DAMPING

    flux = np.exp((0.792 + 0.681 * np.sqrt(ratio)) * (packing + 0.1)) / (192 + 0.2595 * ratio)
    heat_sink = bulk_density * (dead_share * dead.heat_sink() + live_share * live.heat_sink())
    residence_minutes = 384 / ratio
    wind_scale = 7.47 * np.exp(-0.133 * ratio**0.55)
    wind_scale *= relative_packing ** (-0.715 * np.exp(-3.59e-4 * ratio))

    fires = np.zeros(len(MODELS), _SURFACE_FIRE)
    fires["rate"] = reaction_intensity * flux / heat_sink * FOOT
    fires["heat"] = reaction_intensity * residence_minutes * _KJ_M2_IN_BTU_FT2
    fires["wind_power"] = 0.02526 * ratio**0.54
    fires["wind_scale"] = wind_scale / FOOT ** fires["wind_power"]
    fires["wind_limit"] = 0.9 * reaction_intensity * FOOT
    fires["slope_scale"] = 5.275 * packing**-0.3
    return fires
