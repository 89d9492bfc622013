"""Probabilities to separated, regular polygons that are whole across blocks."""

from .labels import decide, targets
from .merge import merge_dates, remove_overlaps
from .separate import MIN_AREA_M2, outlines

__all__ = ["MIN_AREA_M2", "decide", "merge_dates", "outlines", "remove_overlaps", "targets"]
