"""Many rasters as one picture."""

from __future__ import annotations

import heapq
import math
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import shapely

from ..box import Box
from ..errors import ImageryError
from ..geodesy import crs_name
from ..grid import Grid
from . import places
from .locks import KeyLocks
from .radiometry import Stretch
from .source import Source

__all__ = ["Pixels", "Scene", "View", "is_fine"]

CELL = 512
FINE_ENOUGH_M = 1.0
_CELLS_KEPT = 64
_STRETCH_FILES = 16


@dataclass(frozen=True)
class Pixels:
    """8-bit (h, w, 3) colours, black where there is no imagery, and which source gave each."""

    box: Box
    rgb: np.ndarray
    origin: np.ndarray
    """One more than the index of the pixel's source; 0 where there is none."""

    @classmethod
    def empty(cls, box: Box) -> Pixels:
        return cls(box, np.zeros((*box.shape, 3), np.uint8), np.zeros(box.shape, np.int32))

    @cached_property
    def valid(self) -> np.ndarray:
        return self.origin > 0


def is_fine(source: Source) -> bool:
    """Tell whether a source is sharp enough to show single buildings."""
    return not source.grid.is_coarser_than(FINE_ENOUGH_M)


def _by_priority(sources: Sequence[Source]) -> list[Source]:
    """Order sources: fine before coarse, the newest first, and the finest among equals."""

    def fineness(source: Source) -> float:
        gsd = source.grid.gsd
        return round(math.log(gsd), 1) if gsd > 0 else 0.0

    ordered: list[Source] = []
    for fine in (True, False):
        group = [source for source in sources if is_fine(source) == fine]
        group.sort(key=lambda source: (source.facts.rank, fineness(source), source.name))
        dated = [source for source in group if source.facts.taken]
        undated = [source for source in group if not source.facts.taken]
        ordered += heapq.merge(dated, undated, key=fineness)
    return ordered


class Scene:
    """Rasters that act as one. Where they overlap, the earlier in `sources` shows.

    They are put in order of priority, unless they are `ordered` already.
    """

    def __init__(self, sources: Sequence[Source], keep: Any = None, ordered: bool = False) -> None:
        self.sources = list(sources) if ordered else _by_priority(sources)
        self.keep = keep
        """Whatever must live as long as the files are read, such as a temporary folder."""
        placed = {source.grid.crs is not None for source in sources}
        if len(placed) > 1:
            name = next(source.name for source in sources if source.grid.crs is None)
            raise ImageryError(
                f"{name} has no CRS but other rasters do; give --raster-crs or leave it out."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "keep": None}

    @property
    def name(self) -> str:
        more = len(self.sources) - 1
        return self.sources[0].name + (f" and {more:,} more" if more else "")

    @cached_property
    def grid(self) -> Grid:
        """The lattice of the main source, extended over all, in the CRS that covers most ground."""
        fine = list(filter(is_fine, self.sources)) or self.sources
        ground: dict[str | None, float] = defaultdict(float)
        for grid in (source.grid for source in fine):
            ground[crs_name(grid.crs)] += grid.width * grid.height * grid.gsd**2
        crs = max(ground, key=lambda name: ground[name])
        main = next(s.grid for s in fine if crs_name(s.grid.crs) == crs)
        outlines = [main.outline_of(source.grid) for source in self.sources]
        return main.window(Box.around(*shapely.total_bounds(outlines)))

    @cached_property
    def stretches(self) -> dict[str, Stretch]:
        """One stretch for each data type in the scene that is not 8-bit."""
        stretches = {}
        for dtype in {source.dtype for source in self.sources if not source.is_8_bit}:
            group = [source for source in self.sources if source.dtype == dtype]
            spread = group[:: math.ceil(len(group) / _STRETCH_FILES)]
            stretches[dtype] = Stretch.fit(np.hstack([s.survey().samples for s in spread]))
        return stretches

    def to_rgb(self, source: Source, data: np.ndarray) -> np.ndarray:
        """Turn a read of all of a source's bands into 8-bit (h, w, 3) colours."""
        source.require_colours()
        colour = source.colour(data)
        return cv2.merge(list(colour if source.is_8_bit else self.stretches[source.dtype](colour)))

    def finer_than(self, gsd: float) -> Scene | None:
        """Return the scene without its coarser sources, or None if none is left."""
        sources = [s for s in self.sources if not s.grid.is_coarser_than(gsd)]
        if len(sources) == len(self.sources):
            return self
        return Scene(sources, self.keep, ordered=True) if sources else None

    def on(self, grid: Grid) -> View:
        return View(self, grid)


class View:
    """A scene resampled to one grid.

    Reads are put together from fixed cells, so a pixel's value never depends on the window
    that asked for it, and overlapping reads decode the imagery once.
    """

    def __init__(self, scene: Scene, grid: Grid) -> None:
        self.scene, self.grid = scene, grid
        self.outlines = np.array([grid.outline_of(source.grid) for source in scene.sources])
        self._indices = {id(source): index for index, source in enumerate(scene.sources)}
        self._tree = shapely.STRtree(self.outlines)
        self._cells: OrderedDict[Box, Pixels] = OrderedDict()
        self._lock = threading.Lock()
        self._composing = KeyLocks()

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self.scene, self.grid)

    def sources_at(self, area: shapely.Geometry) -> list[int]:
        """Return the indices of the sources whose extent meets an area, in priority order."""
        return sorted(self._tree.query(area, "intersects").tolist())

    def index_of(self, source: Source) -> int:
        return self._indices[id(source)]

    def reaches(self, geometries: np.ndarray) -> np.ndarray:
        """Tell which geometries, in pixel coordinates, meet the extent of any source."""
        met = np.zeros(len(geometries), bool)
        met[self._tree.query(geometries, "intersects")[0]] = True
        return met

    @property
    def identity(self) -> Any:
        """A value that changes whenever the pixels might."""
        return self.grid, [
            (places.shown(s.path), s.version, s.grid, s.colours, s.nodata, s.date)
            for s in self.scene.sources
        ]

    def blocks(self, size: int, margin: int = 0) -> list[Box]:
        """Return the squares of a lattice within `margin` pixels of any source, row by row."""
        found = {
            block
            for outline in self.outlines
            if not outline.is_empty
            for block in Box.around(*outline.bounds)
            .grown(margin)
            .clipped(self.grid.box)
            .cells(size)
        }
        return sorted(found, key=lambda block: (block.row, block.col))

    def read(self, box: Box) -> Pixels:
        """Return any box of pixels. Those beyond the grid have no imagery."""
        pixels = Pixels.empty(box)
        for place in box.clipped(self.grid.box).cells(CELL):
            cell = self._cell(place.clipped(self.grid.box))
            box.paste(pixels.rgb, cell.box, cell.rgb)
            box.paste(pixels.origin, cell.box, cell.origin)
        return pixels

    def _cell(self, box: Box) -> Pixels:
        with self._composing[box]:
            with self._lock:
                cell = self._cells.pop(box, None)
            cell = cell or self._compose(box)
            with self._lock:
                self._cells[box] = cell
                if len(self._cells) > _CELLS_KEPT:
                    self._cells.popitem(last=False)
        return cell

    def _compose(self, box: Box) -> Pixels:
        indices = self.sources_at(shapely.box(*box.bounds))
        pixels = Pixels.empty(box if indices else Box(box.col, box.row, 0, 0))
        for index in indices:
            source = self.scene.sources[index]
            # An outline in another CRS cuts the corners of its curved sides.
            reach = Box.around(*self.outlines[index].bounds)
            part = reach.grown(2 + max(reach.shape) // 50).clipped(box)
            origin = pixels.origin[part.within(box)]
            read = None if origin.all() else source.read_on(self.grid.window(part), smooth=True)
            if read is None:
                continue
            rgb, fresh = self.scene.to_rgb(source, read[0]), read[1] & (origin == 0)
            if part == box and fresh.all():
                return Pixels(box, rgb, np.broadcast_to(np.int32(index + 1), box.shape))
            cv2.copyTo(rgb, fresh.view(np.uint8), pixels.rgb[part.within(box)])
            origin[fresh] = index + 1
        return pixels
