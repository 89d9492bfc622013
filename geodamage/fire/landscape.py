"""Terrain and fuel on one grid, in the terms of Alexandridis et al. 2008."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import numpy as np

from ..errors import ImageryError
from ..geodesy import ground_axes
from ..grid import Grid

__all__ = ["NEIGHBOURS", "WATER", "Landscape", "Wind"]

NEIGHBOURS = np.array([(r, c) for r in (-1, 0, 1) for c in (-1, 0, 1) if r or c])
"""The row and column steps to a cell's eight neighbours."""

# The paper's p_veg runs from -0.3 to 0.4. Here it is set by FBFM40 group, by how fast each burns.
_GROUPS = (
    (range(101, 110), 0.4, False),  # grass
    (range(121, 125), 0.3, False),  # grass and shrub
    (range(141, 150), 0.2, False),  # shrub
    (range(161, 166), 0.0, True),  # timber with an understory
    (range(181, 190), -0.3, True),  # timber litter
    (range(201, 205), 0.2, False),  # slash
)
_URBAN, WATER = 91, 98
_NON_BURNABLE = {
    _URBAN: "urban ground",
    92: "snow",
    93: "farmland",
    WATER: "water",
    99: "bare ground",
}
_P_DEN = (-0.4, 0.0, 0.3)
_COVER_PERCENT, _DENSITY_KG_M3 = (0, 35, 70), (0, 0.06, 0.15)


@dataclass(frozen=True)
class Wind:
    """Speeds in m/s and the directions they blow from, each holding from its hour to the next."""

    hours: tuple[float, ...]
    speeds: tuple[float, ...]
    directions: tuple[float, ...]

    def at(self, hours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        index = (np.searchsorted(self.hours, hours + 1e-9, "right") - 1).clip(0)
        return np.array(self.speeds)[index], np.array(self.directions)[index]


@dataclass(frozen=True)
class Landscape:
    grid: Grid
    known: np.ndarray
    """Where every input has data."""
    fuel: np.ndarray
    """(1 + p_veg)(1 + p_den), and 0 where nothing burns."""
    elevation: np.ndarray | None = None
    codes: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        grid: Grid,
        elevation: np.ndarray | None = None,
        fuel: np.ndarray | None = None,
        canopy: np.ndarray | None = None,
        canopy_density: np.ndarray | None = None,
    ) -> Landscape:
        """Combine layers that are NaN where they have no data. Canopy is cover in percent."""
        layers = [layer for layer in (elevation, fuel, canopy, canopy_density) if layer is not None]
        known = np.logical_and.reduce([np.isfinite(layer) for layer in layers])
        if not known.any():
            raise ImageryError(
                "The rasters have no ground with data in common; give ones of the same place."
            )
        measures = [(canopy, _COVER_PERCENT), (canopy_density, _DENSITY_KG_M3)]
        densities = [
            np.interp(layer, knots, _P_DEN) for layer, knots in measures if layer is not None
        ]
        p_den = np.mean(densities, axis=0) if densities else np.zeros(known.shape)
        factor, codes = 1 + p_den, None
        if fuel is not None:
            codes, factor = np.where(known, fuel, 0), np.zeros(known.shape)
            listed = [code for group, *_ in _GROUPS for code in group]
            for code in np.setdiff1d(fuel[known], [*listed, *_NON_BURNABLE]):
                raise ImageryError(
                    f"--fuel holds {code:g}, which is no FBFM40 code; "
                    "give LANDFIRE's FBFM40 raster, or use --canopy."
                )
            for group, p_veg, wooded in _GROUPS:
                # An open canopy does not slow a grass fire, so density counts under trees only.
                factor = np.where(np.isin(codes, group), (1 + p_veg) * (1 + p_den * wooded), factor)
        heights = None if elevation is None else np.nan_to_num(elevation).astype(np.float32)
        return cls(grid, known, np.where(known, factor, 0).astype(np.float32), heights, codes)

    @property
    def urban(self) -> np.ndarray:
        return np.zeros_like(self.known) if self.codes is None else np.asarray(self.codes == _URBAN)

    @property
    def water(self) -> np.ndarray:
        return np.zeros_like(self.known) if self.codes is None else np.asarray(self.codes == WATER)

    def why_unburnable(self, row: int, col: int) -> str:
        return (
            "nodata"
            if self.codes is None
            else _NON_BURNABLE.get(int(self.codes[row, col]), "nodata")
        )

    def steps(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each neighbour's distance in metres and its bearing from true north in degrees."""
        grid, t = self.grid, self.grid.transform
        axes = ground_axes(grid.crs, grid.centre)[0] if grid.crs else np.eye(2) * (grid.unit or 1)
        east, north = axes @ [[t.b, t.a], [t.e, t.d]] @ NEIGHBOURS.T
        return np.hypot(east, north), np.degrees(np.arctan2(east, north))

    def fingerprint(self) -> str:
        heights = (
            b"" if self.elevation is None else self.elevation.round().astype(np.int32).tobytes()
        )
        place = np.round([*self.grid.transform[:6], *self.fuel.shape], 6).tobytes()
        return hashlib.sha256(
            place + (self.fuel * 100).round().astype(np.int16).tobytes() + heights
        ).hexdigest()
