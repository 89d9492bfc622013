"""Checks that imagery given as the earlier date is earlier, and of the same ground."""

from __future__ import annotations

import os

import numpy as np
import shapely

from ..box import Box
from ..errors import ImageryError
from .dates import FOLDER
from .scene import Scene
from .source import Source

__all__ = ["check_pre"]


def _same_picture(first: Source, second: Source) -> bool:
    if first.path == second.path:
        return True
    if first.grid.offset_in(second.grid) != second.grid.box or first.dtype != second.dtype:
        return False
    middle = Box(first.grid.width // 2, first.grid.height // 2, 64, 64).clipped(first.grid.box)
    if not np.array_equal(
        first.colour(first.read(middle)[0]), second.colour(second.read(middle)[0])
    ):
        return False
    return (
        np.array_equal(first.survey().samples, second.survey().samples)
        and first.survey().samples.size > 0
    )


def _is_later(before: Source, after: Source) -> bool:
    """Tell whether dates prove that `before` is the later. A download folder's name does not."""
    first, second = before.facts.taken, after.facts.taken
    if not (first and second) or (first.origin == FOLDER and second.origin != FOLDER):
        return False
    return second.last < first.first


def check_pre(post: Scene, pre: Scene) -> None:
    """Refuse earlier imagery that is not earlier, or not of the same ground."""
    if (post.grid.crs is None) != (pre.grid.crs is None):
        bare = post if post.grid.crs is None else pre
        raise ImageryError(
            f"{bare.name} has no CRS, unlike the other date; georeference it or give --raster-crs."
        )
    if post.sources[0].is_photo and post.grid.box != pre.grid.box:
        raise ImageryError(
            f"--pre {pre.name} has no georeferencing and another size than {post.name}; "
            "georeference both."
        )
    later, earlier = post.on(post.grid), pre.on(post.grid)
    pairs = shapely.STRtree(earlier.outlines).query(later.outlines, "intersects")
    shared = shapely.intersection(later.outlines[pairs[0]], earlier.outlines[pairs[1]])
    pairs = pairs[:, shapely.area(shared) > 1]
    if not pairs.size:
        raise ImageryError(
            f"--pre {pre.name} does not overlap {post.name}; "
            "give earlier imagery of the same place."
        )
    dated = [source for source in post.sources if source.date]
    newest = max(dated, key=lambda source: str(source.date), default=None)
    for after, before in ((post.sources[a], pre.sources[b]) for a, b in pairs.T):
        if _same_picture(after, before):
            raise ImageryError(
                f"--pre {before.name} is the same image as {after.name}; "
                "give one from before the event."
            )
        if newest and _is_later(before, newest):
            raise ImageryError(
                f"--pre {before.name} is dated {before.facts.taken}, later than {newest.name} "
                f"({newest.date}); swap them, or put the true date (YYYY-MM-DD) in the file's name."
            )
        is_named_later = "post_disaster" in os.path.basename(before.name)
        if is_named_later and "pre_disaster" in os.path.basename(after.name):
            raise ImageryError(
                f"--pre {before.name} is named as later than {after.name}; swap them."
            )
