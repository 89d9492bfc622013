"""Terrain, fuel and canopy on one grid, and the wind over them."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..errors import ImageryError
from ..geodesy import ground_axes
from ..grid import Grid
from .fuel_models import MODELS, NON_BURNABLE, URBAN, WATER

__all__ = ["ASSUMED_BASE_HEIGHT_M", "ASSUMED_HEIGHT_M", "Canopy", "Landscape", "Wind"]

ASSUMED_HEIGHT_M = 20.0
ASSUMED_BASE_HEIGHT_M = 2.0
_THINNEST_CROWNING_KG_M3 = 0.037
_FOREST_COVER_PERCENT = 20
_FOREST_MODEL = 165
_OPEN_MODEL = 122

# An empty, an average and a dense canopy, in two measures and as the automaton's p_den.
_COVER_PERCENT = (0, 35, 70)
_DENSITY_KG_M3 = (0, 0.06, 0.15)
_P_DEN = (-0.4, 0.0, 0.3)
# The automaton's p_veg for each group of fuel models, and whether it lies under trees.
_GROUPS = (
    (range(101, 110), 0.4, False),  # grass
    (range(121, 125), 0.3, False),  # grass and shrub
    (range(141, 150), 0.2, False),  # shrub
    (range(161, 166), 0.0, True),  # timber with an understory
    (range(181, 190), -0.3, True),  # timber litter
    (range(201, 205), 0.2, False),  # slash
)


@dataclass(frozen=True)
class Wind:
    """Speeds in m/s and the directions they blow from, each holding from its hour to the next."""

    hours: tuple[float, ...]
    speeds: tuple[float, ...]
    directions: tuple[float, ...]

    def at(self, hours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the speeds and the directions at some times."""
        index = (np.searchsorted(self.hours, hours + 1e-9, "right") - 1).clip(0)
        return np.array(self.speeds)[index], np.array(self.directions)[index]

    def changed(self, factor: float, degrees: float) -> Wind:
        """Return this wind with every speed multiplied, and every direction turned clockwise."""
        speeds = tuple(speed * factor for speed in self.speeds)
        return Wind(self.hours, speeds, tuple(source + degrees for source in self.directions))


@dataclass(frozen=True)
class Canopy:
    """The trees in each cell: cover in percent, density in kg/m3, and heights in metres."""

    cover: np.ndarray
    density: np.ndarray
    height: np.ndarray
    base_height: np.ndarray

    @classmethod
    def of(
        cls,
        cover: np.ndarray | None,
        density: np.ndarray | None,
        height: np.ndarray | None,
        base_height: np.ndarray | None,
    ) -> Canopy | None:
        """Fill in the layers that are missing. With neither cover nor density there is none."""
        if cover is None:
            if density is None:
                return None
            cover = np.interp(density, _DENSITY_KG_M3, _COVER_PERCENT).astype(np.float32)
        if density is None:
            density = np.zeros_like(cover)
        if height is None:
            height = np.full_like(cover, ASSUMED_HEIGHT_M)
        if base_height is None:
            # Broadleaf woods, which LANDFIRE gives almost no density, do not carry a crown fire.
            base_height = np.full_like(cover, ASSUMED_BASE_HEIGHT_M)
            base_height[density < _THINNEST_CROWNING_KG_M3] = np.inf
        return cls(cover, density, height, base_height)


@dataclass(frozen=True)
class Landscape:
    grid: Grid
    known: np.ndarray
    """Where every input has data."""
    fuel: np.ndarray
    """The automaton's (1 + p_veg)(1 + p_den), and 0 where nothing burns."""
    elevation: np.ndarray | None = None
    codes: np.ndarray | None = None
    """FBFM40 fuel models, if a map of them was given."""
    canopy: Canopy | None = None

    @classmethod
    def of(
        cls,
        grid: Grid,
        elevation: np.ndarray | None = None,
        fuel: np.ndarray | None = None,
        canopy: np.ndarray | None = None,
        canopy_density: np.ndarray | None = None,
        canopy_height: np.ndarray | None = None,
        canopy_base_height: np.ndarray | None = None,
    ) -> Landscape:
        """Combine layers that are NaN where they have no data. `canopy` is cover in percent."""
        trees = (canopy, canopy_density, canopy_height, canopy_base_height)
        given = [layer for layer in (elevation, fuel, *trees) if layer is not None]
        known = np.logical_and.reduce([np.isfinite(layer) for layer in given])
        if not known.any():
            raise ImageryError(
                "The rasters have no ground with data in common; give ones of the same place."
            )
        codes = None
        if fuel is not None:
            for code in np.setdiff1d(fuel[known], [*MODELS["code"], *NON_BURNABLE]):
                raise ImageryError(
                    f"--fuel holds {code:g}, which is no FBFM40 code; "
                    "give LANDFIRE's FBFM40 raster, or use --canopy."
                )
            codes = np.where(known, fuel, 0).astype(np.int16)
        factor = _automaton_fuel(known, codes, canopy, canopy_density)
        heights = None if elevation is None else np.nan_to_num(elevation).astype(np.float32)
        filled = [
            None if layer is None else np.where(known, layer, 0).astype(np.float32)
            for layer in trees
        ]
        return cls(grid, known, factor, heights, codes, Canopy.of(*filled))

    @property
    def burnable(self) -> np.ndarray:
        return self.fuel > 0

    @property
    def urban(self) -> np.ndarray:
        return np.zeros_like(self.known) if self.codes is None else np.asarray(self.codes == URBAN)

    @property
    def water(self) -> np.ndarray:
        return np.zeros_like(self.known) if self.codes is None else np.asarray(self.codes == WATER)

    def fuel_models(self) -> np.ndarray:
        """Return each cell's FBFM40 code, or 0 for nodata. With no map, the canopy suggests one."""
        if self.codes is not None:
            return self.codes
        assert self.canopy is not None
        guess = np.where(self.canopy.cover >= _FOREST_COVER_PERCENT, _FOREST_MODEL, _OPEN_MODEL)
        return np.where(self.known, guess, 0)

    def why_unburnable(self, cell: int) -> str:
        """Name the ground of a cell that does not burn, given its flat index."""
        if self.codes is None:
            return "nodata"
        return NON_BURNABLE.get(int(self.codes.flat[cell]), "nodata")

    @cached_property
    def axes(self) -> np.ndarray:
        """The matrix that turns a step of (rows, columns) into metres true east and true north."""
        grid, t = self.grid, self.grid.transform
        axes = ground_axes(grid.crs, grid.centre)[0] if grid.crs else np.eye(2) * (grid.unit or 1)
        return np.asarray(axes @ [[t.b, t.a], [t.e, t.d]])

    def fingerprint(self) -> str:
        """Return a hash by which a stored diffusion model knows the landscape that it learnt."""
        digest = hashlib.sha256(np.round([*self.grid.transform[:6], *self.fuel.shape], 6).tobytes())
        digest.update((self.fuel * 100).round().astype(np.int16).tobytes())
        if self.elevation is not None:
            digest.update(self.elevation.round().astype(np.int32).tobytes())
        return digest.hexdigest()


def _automaton_fuel(
    known: np.ndarray,
    codes: np.ndarray | None,
    cover: np.ndarray | None,
    density: np.ndarray | None,
) -> np.ndarray:
    """Return (1 + p_veg)(1 + p_den), in the terms of Alexandridis and others (2008)."""
    measures = [(cover, _COVER_PERCENT), (density, _DENSITY_KG_M3)]
    estimates = [np.interp(layer, knots, _P_DEN) for layer, knots in measures if layer is not None]
    p_den = np.mean(estimates, axis=0) if estimates else np.zeros(known.shape)
    if codes is None:
        return np.where(known, 1 + p_den, 0).astype(np.float32)
    factor = np.zeros(known.shape, np.float32)
    for group, p_veg, is_wooded in _GROUPS:
        cells = np.isin(codes, group)
        # An open canopy does not slow a grass fire, so density counts under trees only.
        factor[cells] = (1 + p_veg) * (1 + p_den[cells]) if is_wooded else 1 + p_veg
    return factor
