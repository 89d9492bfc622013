"""What is known of a raster's acquisition, and which of two rasters that makes the better."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .dates import Taken, from_text

__all__ = ["Facts", "facts_of"]

_CLOUDY_PERCENT = (10, 40)
_STEEP_DEGREES = 30


@dataclass(frozen=True)
class Facts:
    taken: Taken | None = None
    clouds: float | None = None
    """The cloud cover in percent."""
    off_nadir: float | None = None
    """The angle in degrees between the view and straight down."""
    settled: bool = False
    """True if it is surely from before the event, or surely from after it."""

    @property
    def rank(self) -> tuple[int, ...]:
        """A value that is lower for the raster which should show where two overlap.

        The newest wins, and within a day the clearest. A cloudy or slanting view yields to an older
        one only if that is surely on the same side of the event.
        """
        clouds, off_nadir = self.clouds or 0, self.off_nadir or 0
        drawback = sum(2 for limit in _CLOUDY_PERCENT if clouds > limit)
        drawback += 1 if off_nadir > _STEEP_DEGREES else 0
        day = self.taken.first.toordinal() if self.taken else 0
        moment = int(self.taken.moment, 36) if self.taken and self.taken.moment else 0
        return (
            0 if self.settled else 1,
            drawback if self.settled else 0,
            -day,
            drawback,
            round(clouds / 5),
            round(off_nadir / 5),
            -moment,
        )


def _number(properties: Mapping[str, Any], *keys: str) -> float | None:
    values = (properties.get(key) for key in keys)
    return next((float(value) for value in values if value not in (None, "")), None)


def facts_of(properties: Mapping[str, Any]) -> Facts:
    """Return what a STAC item's properties say of its acquisition."""
    moment = properties.get("datetime")
    taken = from_text(str(moment or properties.get("start_datetime")), "catalog")
    end = None if moment else from_text(str(properties.get("end_datetime")), "catalog")
    if taken and end and end.last > taken.last:
        taken = replace(taken, last=end.last, moment="")
    clouds = _number(properties, "tile:clouds_percent", "eo:cloud_cover")
    return Facts(taken, clouds, _number(properties, "view:off_nadir"))
