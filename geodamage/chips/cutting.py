"""A chip of a scene in one source's own pixels, bands and data type."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely

from ..errors import OptionError
from ..grid import Grid
from ..imagery import Source, View, windows
from ..imagery.scene import FINE_ENOUGH_M

__all__ = ["MAX_SIDE", "Chip", "Size", "around", "on_grid"]

MAX_SIDE = 8192


@dataclass(frozen=True)
class Size:
    """A chip's side in pixels or metres, or for a polygon its box plus `margin` metres."""

    side: float
    in_metres: bool = False
    margin: float | None = None

    @property
    def reach_m(self) -> float:
        """How far a chip may reach past its feature, before the pixel size is known."""
        side = self.side if self.in_metres else self.side * FINE_ENOUGH_M
        return max(side, self.margin or 0)

    def pixels(self, grid: Grid, extent: np.ndarray | None = None) -> tuple[int, int]:
        """Return the width and height on a grid, for a feature's `extent` in its pixels."""
        metre = 1 / np.array(grid.pixel_size)
        if self.margin is not None and extent is not None and extent.all():
            sides = np.ceil(extent + 2 * self.margin * metre) + 1
        else:
            sides = np.round(self.side * metre) if self.in_metres else np.full(2, self.side)
        if not np.isfinite(sides).all():
            raise OptionError(
                "A size in metres needs the imagery's scale; "
                "give --raster-crs or --gsd, or a size in pixels."
            )
        if sides.max() > MAX_SIDE:
            raise OptionError(
                f"A chip would be {sides.max():,.0f} pixels wide, over the limit of {MAX_SIDE:,}; "
                "give a smaller --size or --margin."
            )
        return max(int(sides[0]), 1), max(int(sides[1]), 1)


@dataclass(frozen=True)
class Chip:
    source: Source
    grid: Grid
    data: np.ndarray
    valid: np.ndarray

    def resized(self, pixels: int) -> Chip:
        def resize(band: np.ndarray, nearest: bool) -> np.ndarray:
            if nearest:
                rows, cols = (
                    ((np.arange(pixels) + 0.5) * side / pixels).astype(int) for side in band.shape
                )
                return band[rows][:, cols]
            method = cv2.INTER_AREA if pixels < min(band.shape) else cv2.INTER_LINEAR
            return cv2.resize(band, (pixels, pixels), interpolation=method)

        if self.source.palette:
            data = np.stack([resize(band, True) for band in self.data])
        else:
            weight = np.maximum(resize(self.valid.astype(np.float32), False), 1e-6)
            data = np.stack(
                [
                    resize(np.where(self.valid, b, 0).astype(np.float32), False) / weight
                    for b in self.data
                ]
            )
            data = (data if self.data.dtype.kind == "f" else data.round()).astype(self.data.dtype)
        valid = resize(self.valid, True)
        return Chip(self.source, self.grid.resized(pixels, pixels), data, valid).hiding(~valid)

    def hiding(self, hidden: np.ndarray) -> Chip:
        """Return the chip with some pixels blanked and masked."""
        data = self.data.copy()
        data[:, hidden] = self.source.fill
        return replace(self, data=data, valid=self.valid & ~hidden)


def _sources_at(view: View, shape: shapely.Geometry) -> list[Source]:
    return [view.scene.sources[index] for index in view.sources_at(shape)]


def _filled(view: View, chip: Chip) -> Chip:
    """Lay the other sources over and under a chip, in the scene's order."""
    if len(view.scene.sources) == 1:
        return chip
    main = chip.source
    done = np.zeros_like(chip.valid)
    for source in _sources_at(view, view.grid.outline_of(chip.grid)):
        if source is main:
            done |= chip.valid
        elif _can_fill(main, source) and (read := source.read_on(chip.grid, smooth=False)):
            data, valid = read
            fresh = valid & ~done
            bands = min(len(chip.data), len(data))
            np.copyto(chip.data[:bands], data[:bands], where=fresh)
            # Any further band is an alpha band that the other source lacks.
            chip.data[bands:, fresh] = 255 if main.dtype == "uint8" else 65535
            done |= fresh
        if done.all():
            break
    return replace(chip, valid=done)


def _can_fill(main: Source, other: Source) -> bool:
    def layout(source: Source) -> object:
        return (
            source.dtype,
            source.colours,
            source.palette,
            len(source.roles) - source.roles.count("alpha"),
        )

    return layout(main) == layout(other) and not other.grid.gsd > max(
        2 * main.grid.gsd, FINE_ENOUGH_M
    )


def around(view: View, feature: shapely.Geometry, size: Size) -> Chip | None:
    """Return the chip centred on a feature, in the view's pixels, or None if unseen."""
    best, most = None, 0.0
    for source in _sources_at(view, feature):
        own = shapely.transform(feature, lambda xy, grid=source.grid: grid.from_grid(view.grid, xy))
        (centre,), (extent,) = windows.centres(np.array([own]))
        box = windows.pixel_box(centre, *size.pixels(source.grid, extent))
        read = source.read_on(source.grid.window(box), smooth=False)
        if read is None:
            continue
        chip = Chip(source, source.grid.window(box), *read)
        col = min(max(math.floor(centre[0] - box.col), 0), box.width - 1)
        row = min(max(math.floor(centre[1] - box.row), 0), box.height - 1)
        if chip.valid[row, col]:
            return _filled(view, chip)
        if own.area > 0:
            under, weights = next(windows.covers(np.array([own]), box, 1.0))
            if (seen := float((weights * chip.valid[under]).sum() / weights.sum())) > most:
                best, most = chip, seen
    return _filled(view, best) if best else None


def on_grid(view: View, grid: Grid) -> Chip | None:
    """Return a scene's pixels on another chip's grid, or None if it has none there."""
    for source in _sources_at(view, view.grid.outline_of(grid)):
        read = source.read_on(grid, smooth=True)
        if read and read[1].any():
            return _filled(view, Chip(source, grid, *read))
    return None
