"""What is known of a raster's acquisition, and which of two rasters that makes the better."""

from __future__ import annotations

from dataclasses import dataclass

from .dates import Taken

__all__ = ["Facts"]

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
