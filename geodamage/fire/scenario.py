"""A finished scenario, and what it says in words."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import geopandas as gpd
import numpy as np

from .ensemble import Ensemble
from .landscape import ASSUMED_BASE_HEIGHT_M, ASSUMED_HEIGHT_M, Landscape, Wind
from .settings import Automaton, Physics

__all__ = ["Scenario"]


@dataclass(frozen=True)
class Scenario:
    engine: str
    """`physical`, `automaton` or `diffusion`."""
    settings: Physics | Automaton
    landscape: Landscape
    layers: Collection[str]
    """The names of the layers that the user gave."""
    wind: Wind
    ignition: np.ndarray
    """Shapes in the landscape's CRS."""
    reach_m: float
    ensemble: Ensemble
    buildings: gpd.GeoDataFrame | None

    def summary(self) -> list[str]:
        """Return sentences: the result, then what limits it, then what it rests on."""
        last = np.nan_to_num(self.ensemble.probability[-1])
        hectares = self.landscape.grid.gsd**2 / 1e4
        likely = np.count_nonzero(last >= 0.1) * hectares
        return [
            f"This is a scenario, not a forecast: {_counted(self.ensemble.runs, 'run')} of the "
            f"{self.engine} engine on {self.landscape.grid.gsd:.0f} m cells.",
            f"After {_counted(self.ensemble.hours[-1], 'hour')}, {_area(last.sum() * hectares)} "
            f"burn on average, and {_area(likely)} in at least one run in ten.",
            *self._about_buildings(),
            *self.endings(),
            *self._about_assumptions(),
        ]

    def _about_buildings(self) -> list[str]:
        if self.buildings is None:
            return []
        chance, status = self.buildings["p_reached"], self.buildings["status"]
        lines = [
            f"Of {_counted(len(chance), 'building')}, fire reaches {(chance >= 0.5).sum():,} in at "
            f"least half of the runs, and {(chance > 0).sum():,} in any. A building is reached "
            f"when fire comes within {self.reach_m:.0f} m of it, whether or not it burns."
        ]
        if count := (status == "urban").sum():
            lines.append(
                f"Built-up areas that the fire touches hold {count:,} more. Spread from house to "
                "house is not modelled, so they are not known to be safe."
            )
        if count := status.isin(["outside", "no-geometry"]).sum():
            lines.append(
                f"There is no probability for {_counted(count, 'building')} off the rasters or "
                "without a position."
            )
        return lines

    def endings(self) -> list[str]:
        """Return a sentence if runs went out early, and one if runs left the rasters."""
        lines = []
        runs = self.ensemble.runs
        if hours := self.ensemble.out_hours:
            cause = "by chance or for lack of fuel"
            if isinstance(self.settings, Physics):
                cause = "because all the fuel around it was too moist or does not burn"
            lines.append(
                f"The fire went out early in {len(hours):,} of {_counted(runs, 'run')}, "
                f"after {np.mean(hours):.1f} hours on average, {cause}."
            )
        if hours := self.ensemble.edge_hours:
            lines.append(
                f"The fire left the rasters in {len(hours):,} of {_counted(runs, 'run')}, first "
                f"after {min(hours):.1f} hours. It would go on beyond their edge, so the areas "
                "are too small; give larger rasters."
            )
        return lines

    def _about_assumptions(self) -> list[str]:
        if isinstance(self.settings, Automaton):
            return [
                "This scenario rests on the automaton, whose fire never runs faster than "
                f"{self.settings.fastest():,.0f} m an hour along the grid, whatever the wind. "
                "The physical engine has no such limit."
            ]
        moisture = self.settings.moisture
        lines = [
            f"Fuel moisture is {moisture.dead[0]:g}% in fine dead fuel, {moisture.live[0]:g}% in "
            f"live herbs and {moisture.live[1]:g}% in live shrubs."
        ]
        if not any(self.wind.speeds):
            lines.append("The air is calm. A wind would drive the fire much farther.")
        if "elevation" not in self.layers:
            lines.append("No elevation was given, so the ground is flat.")
        if "fuel" not in self.layers:
            lines.append("No fuel map was given, so the fuel is a guess from the canopy.")
        if self.landscape.canopy is None:
            return [*lines, "No canopy was given, so no tree slows the wind or carries crown fire."]
        if "canopy_height" not in self.layers:
            lines.append(f"Trees are assumed to be {ASSUMED_HEIGHT_M:g} m tall.")
        if self.settings.crown_fire and "canopy_density" not in self.layers:
            lines.append("No canopy density was given, so crown fire is not modelled.")
        elif self.settings.crown_fire and "canopy_base_height" not in self.layers:
            lines.append(f"Dense crowns are assumed to start {ASSUMED_BASE_HEIGHT_M:g} m up.")
        return lines


def _counted(number: float, thing: str) -> str:
    return f"1 {thing}" if number == 1 else f"{number:,.10g} {thing}s"


def _area(hectares: float) -> str:
    return f"{hectares:,.0f} ha" if hectares >= 10 else f"{hectares:.1f} ha"
