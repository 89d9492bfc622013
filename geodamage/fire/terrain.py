"""A fire's rasters, of any grids and bands, read as one landscape."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from ..box import Box
from ..errors import ImageryError, OptionError, require_range
from ..grid import Grid
from ..imagery import ImageryOptions, Scene, open_unsorted
from . import landfire
from .fuel_models import WATER
from .landscape import Landscape

__all__ = ["MAX_CELLS", "Terrain"]

MAX_CELLS = 16_000_000
_BLOCK = 1024
_FUEL_LAYERS = {"fuel", "canopy", "canopy_density"}
_HEIGHT_LAYERS = {"canopy_height", "canopy_base_height"}


def _flag_of(name: str) -> str:
    """Return the option of the command that stands for a parameter of the function."""
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class _Layer:
    """One layer of a landscape: its files, and its zero-based band in each."""

    scene: Scene
    bands: tuple[int, ...]

    @classmethod
    def of(cls, name: str, scene: Scene) -> _Layer:
        bands = []
        for source in scene.sources:
            band = 0 if len(source.roles) == 1 else landfire.bands_of(source).get(name)
            if band is None:
                raise ImageryError(
                    f"{source.name} has several bands, and none is named as the one for "
                    f"{_flag_of(name)}; give a LANDFIRE download that includes "
                    f"{'FBFM40' if name == 'fuel' else 'it'}, or save the band as its own file."
                )
            bands.append(band)
        return cls(scene, tuple(bands))

    def read(self, grid: Grid, smooth: bool) -> np.ndarray:
        """Return the values on a grid, with NaN for nodata."""
        values = np.full(grid.box.shape, np.nan, np.float32)
        for source, band in reversed(list(zip(self.scene.sources, self.bands, strict=True))):
            plain = replace(source, palette=None, colours=(band,) * 3, fills=landfire.FILL_VALUES)
            for block in grid.box.cells(_BLOCK):
                block = block.clipped(grid.box)
                if read := plain.read_on(grid.window(block), smooth):
                    data, valid = read
                    np.copyto(values[block.within(grid.box)], data[band], where=valid)
        return values


@dataclass(frozen=True)
class Terrain:
    """The inputs of a landscape, by the names of `Landscape.of`. No pixel is read until `read`."""

    layers: dict[str, _Layer]
    constants: dict[str, float]
    """Canopy heights that were given as one number of metres."""

    @classmethod
    def open(cls, given: Mapping[str, Any], raster_crs: Any = None) -> Terrain:
        """Open rasters. A `fuel` of several bands also supplies each layer that is not given."""
        layers, constants = {}, {}
        for name, value in given.items():
            if name in _HEIGHT_LAYERS and isinstance(value, Real):
                require_range(_flag_of(name), float(value), 0, 100)
                constants[name] = float(value)
            elif value is not None:
                scene = open_unsorted(value, ImageryOptions(raster_crs))
                if scene.grid.crs is None:
                    raise ImageryError(f"{scene.name} has no CRS; give it with --raster-crs.")
                layers[name] = _Layer.of(name, scene)
        if not layers.keys() & _FUEL_LAYERS:
            raise OptionError(
                "A fire needs fuel; give --fuel (LANDFIRE's FBFM40), --canopy or --canopy-density."
            )
        if "fuel" in layers and len(layers["fuel"].scene.sources[0].roles) > 1:
            download = layers["fuel"].scene
            for name in landfire.bands_of(download.sources[0]):
                if name not in layers and name not in constants:
                    layers[name] = _Layer.of(name, download)
        return cls(layers, constants)

    @property
    def names(self) -> set[str]:
        return {*self.layers, *self.constants}

    def grid(self, cell_size: float | None = None) -> Grid:
        """Return the first raster's grid, in square cells, where all the rasters overlap."""
        first, *others = (layer.scene for layer in self.layers.values())
        box = first.grid.box
        for other in others:
            extent = first.grid.outline_of(other.grid)
            box = Box(0, 0, 0, 0) if extent.is_empty else box.clipped(Box.around(*extent.bounds))
            if box.empty:
                raise ImageryError(
                    f"{other.name} does not overlap {first.name}; give rasters of the same place."
                )
        return first.grid.window(box).at_gsd(cell_size or first.grid.gsd, 0.02)

    def read(self, grid: Grid) -> Landscape:
        if grid.width * grid.height > MAX_CELLS:
            raise OptionError(
                f"The fire could reach {grid.width * grid.height:,} cells, over the limit of "
                f"{MAX_CELLS:,}; give a larger --cell-size or fewer --hours."
            )
        values = {
            name: np.full(grid.box.shape, metres, np.float32)
            for name, metres in self.constants.items()
        }
        for name, layer in self.layers.items():
            stored = layer.read(grid, smooth=name != "fuel")
            values[name] = landfire.in_plain_units(name, stored, layer.scene.sources[0])
        if "fuel" in values:
            _keep_streams(values["fuel"], self.layers["fuel"], grid)
        return Landscape.of(grid, **values)


def _keep_streams(fuel: np.ndarray, layer: _Layer, grid: Grid) -> None:
    """Make a cell water if any finer cell in it is, so that no stream gets a gap."""
    finer = math.ceil(grid.gsd / layer.scene.grid.gsd - 0.02)
    if finer <= 1:
        return
    for block in grid.box.cells(max(_BLOCK // finer, 1)):
        block = block.clipped(grid.box)
        fine_grid = grid.window(block).resized(block.width * finer, block.height * finer)
        is_water = layer.read(fine_grid, smooth=False) == WATER
        has_water = is_water.reshape(block.height, finer, block.width, finer).any(axis=(1, 3))
        fuel[block.within(grid.box)][has_water] = WATER
