"""What is known of a raster's acquisition, and which of two rasters that makes the better."""

from __future__ import annotations

import datetime as dt
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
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


def _number(text: str) -> float | None:
    found = re.match(r"\d+([.,]\d+)?", text)
    return float(found[0].replace(",", ".")) if found else None


def _taken(text: str) -> Taken | None:
    """Read a time as UTC, so that items which state different zones keep their order."""
    with suppress(ValueError):
        moment = dt.datetime.fromisoformat(text)
        if moment.tzinfo:
            text = moment.astimezone(dt.UTC).isoformat()
    return from_text(text, "catalog")


def facts_of(properties: Mapping[str, Any]) -> Facts:
    """Return what a STAC item's properties, or a row of an index table, say of an acquisition."""
    said = defaultdict(str)
    for key, value in properties.items():
        if value is not None:
            said[re.sub("[^a-z]", "", key.lower())] = str(value)
    taken = _taken(said["datetime"] or said["startdatetime"])
    end = None if said["datetime"] else _taken(said["enddatetime"])
    if taken and end and end.last > taken.last:
        taken = replace(taken, last=end.last, moment="")
    clouds = _number(said["tilecloudspercent"] or said["eocloudcover"])
    return Facts(taken, clouds, _number(said["viewoffnadir"]))
