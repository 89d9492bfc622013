"""Where `crop` cuts: around each feature, or in tiles on a grid."""

from __future__ import annotations

import itertools
import math

import numpy as np
import shapely

from ..box import Box
from ..errors import LayerError, OptionError
from ..imagery import View, windows
from .batches import Place
from .cutting import Size
from .features import Features

__all__ = ["around_features", "tiles"]

MAX_CHIPS = 5_000_000


def around_features(view: View, features: Features, size: Size) -> dict[int, Place]:
    """Return each chip's place by its row, neighbours together so that reads repeat little."""
    rows = np.flatnonzero(features.wanted)
    if not len(rows):
        raise LayerError("No row that satisfies --where lies on the imagery; loosen the condition.")
    _require_count(len(rows))
    parts = windows.main_parts(features.pixels[rows])
    centres, extents = windows.centres(parts)
    size.pixels(view.grid, extents.max(axis=0))  # Refuses a chip that would be too large.
    order = np.lexsort((centres[:, 0], centres[:, 1] // 1024))
    return dict(zip(rows[order].tolist(), parts[order], strict=True))


def tiles(view: View, size: Size, stride: Size) -> dict[int, Place]:
    """Return the tiles that meet the imagery's files, numbered row by row."""
    width, height = size.pixels(view.grid)
    across, down = stride.pixels(view.grid)
    _require_count(round(shapely.union_all(view.outlines).area / across / down))
    starts: set[tuple[int, int]] = set()
    for outline in view.outlines:
        left, top, right, bottom = Box.around(*outline.bounds).bounds
        rows = _starts(top, bottom, view.grid.height, height, down)
        columns = _starts(left, right, view.grid.width, width, across)
        starts.update(itertools.product(rows, columns))
    return dict(enumerate(Box(col, row, width, height) for row, col in sorted(starts)))


def _starts(low: int, high: int, whole: int, side: int, step: int) -> range:
    """Return where, along one axis, the tiles start that meet the pixels from `low` to `high`."""
    first = max((low - side) // step + 1, 0)
    # A tile is left out if the one before it already reaches the far edge.
    last = min((high - 1) // step, max(math.ceil((whole - side) / step), 0))
    return range(first * step, last * step + 1, step)


def _require_count(count: int) -> None:
    if count > MAX_CHIPS:
        raise OptionError(
            f"This would cut {count:,} chips, over the limit of {MAX_CHIPS:,}; "
            "use --where, a longer --stride or less imagery."
        )
