"""Which imagery is from after the event, which from before it, and which is too old to tell."""

from __future__ import annotations

import datetime as dt
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..errors import ImageryError, OptionError
from .dates import EXPORT, FOLDER, Taken
from .found import Found, kept, opened
from .overlaps import differ, overlaps
from .products import named_as
from .scene import is_fine

__all__ = ["check_given_before", "parse_day", "refuse_unknown_order", "sort_by_date"]

SAME_EVENT = dt.timedelta(days=14)
_EDGE_SHARE = 0.2
_SLIVER_SHARE = 0.02
_PAIRS_OF_A_KIND = 6
_MOST_PAIRS = 120
_EARLIER_WORDS = {"pre", "before", "old"}
_MAXAR_ACQUISITION = re.compile(r"10[0-9A-F]{14}")


def parse_day(value: str | dt.date | None) -> dt.date | None:
    """Return the day that --event-date names."""
    if value is None:
        return None
    try:
        return dt.datetime.fromisoformat(str(value).strip()).date()
    except ValueError:
        raise OptionError(
            f"--event-date is {value!r}; give the year, month and day, such as 2025-01-07."
        ) from None


def _settle(file: Found) -> None:
    file.facts = replace(file.facts, settled=True)


def _by_event(files: Sequence[Found], event: dt.date) -> list[str]:
    undated, same_day = [], []
    for file in kept(files):
        taken = file.taken
        if taken and taken.last < event:
            file.role = "before"
            file.reason = f"its date, from its {taken.origin}, is before the event"
            _settle(file)
        elif taken and taken.first > event:
            file.reason = f"its date, from its {taken.origin}, is after the event"
            _settle(file)
        elif taken and taken.day == event:
            file.reason = f"its date, from its {taken.origin}, is the day of the event"
            same_day.append(file)
        else:
            file.reason = "no date shows that it is from before the event"
            undated.append(file)
    notes = []
    if same_day:
        notes.append(
            f"Imagery from {event} itself is graded where there is no later imagery. If it was "
            "taken before the damage was done, give the next day as --event-date."
        )
    if undated:
        notes.append("Imagery with no exact date is taken to be from after the event.")
    return notes


def _is_old(taken: Taken, newest: dt.date) -> bool:
    """Tell whether imagery is too old to grade. A month or a year counts from its middle."""
    middle = taken.last if taken.origin == EXPORT else taken.first + (taken.last - taken.first) / 2
    return taken.last < newest and newest - middle > SAME_EVENT


def _by_age(files: Sequence[Found]) -> list[str]:
    # Imagery outside --aoi counts too, since it shows that the event is later than the rest.
    pictures = [file for file in files if file.is_imagery and (file.source or not named_as(file))]
    days = [file.taken.first for file in pictures if file.taken]
    newest = max(days, default=dt.date.min)
    old = [f for f in kept(files) if f.taken and _is_old(f.taken, newest)]
    for file in old:
        file.leave_out(f"it is over {SAME_EVENT.days} days older than the newest imagery")
    for file in kept(files):
        file.reason = "it is not known to be older than the other imagery"
        if file.taken and _has_date(file):
            file.reason = f"its date, from its {file.taken.origin}, is among the newest"
    if old:
        return [
            "Give --event-date YYYY-MM-DD to use the older imagery: it is then graded if it is "
            "from after that day, and serves as --pre if it is from before."
        ]
    oldest = min((f.taken.first for f in kept(files) if f.taken and f.taken.day), default=newest)
    if oldest < newest:
        return [
            f"All imagery from {oldest} to {newest} is graded. If some of it is from before the "
            "event, give --event-date YYYY-MM-DD."
        ]
    return []


def sort_by_date(files: Sequence[Found], event: dt.date | None) -> list[str]:
    """Give each file its role by its date, and return what the user should know of that."""
    if event:
        return _by_event(files, event)
    if all(file.source and file.source.is_photo for file in kept(files)):
        for file in kept(files):
            file.reason = "it is a photo, which is assessed on its own"
        return []
    return _by_age(files)


def check_given_before(files: Sequence[Found], event: dt.date | None) -> None:
    """Give the files of --pre their role. Those from after the event cannot have it."""
    for file in kept(files):
        taken = file.taken
        is_sure = taken and not (taken.origin == FOLDER and file.named)
        if event and taken and is_sure and taken.first > event:
            file.leave_out("it was given as --pre, but its date is after the event")
        else:
            file.role = "before"
            file.reason = "it was given as --pre"
            _settle(file)


def _is_order_open(first: Found, second: Found) -> bool:
    """Tell whether one of two files may be from before the event, with no way to say which."""
    mine, theirs = first.taken, second.taken
    if not (mine and theirs):
        return True
    if mine.precedes(theirs) or theirs.precedes(mine):
        return False
    if first.words & _EARLIER_WORDS != second.words & _EARLIER_WORDS:
        return True
    # A folder that both share may be named for the day of the download.
    if first.facts.settled and second.facts.settled and FOLDER not in (mine.origin, theirs.origin):
        return False
    # The strips of one flight or satellite pass overlap widely, each from its own angle.
    is_one_flight = mine.moment and mine.moment == theirs.moment
    is_satellite = all(f.item or _MAXAR_ACQUISITION.match(f.parts[-1]) for f in (first, second))
    return not (mine.day and mine.day == theirs.day and (is_one_flight or is_satellite))


def _has_date(file: Found) -> bool:
    return file.taken is not None and file.taken.origin != EXPORT


def _kind(file: Found) -> object:
    """Return what the tiles of one flight are likely to have in common."""
    return file.parts[-2], re.sub(r"\d+", "#", file.parts[-1]), str(file.taken)


def refuse_unknown_order(files: Sequence[Found]) -> None:
    """Stop if two files show the same ground differently, and nothing tells which is later."""
    rasters = [f for f in opened(files) if is_fine(f.raster) and not f.raster.is_photo]
    compared: set[frozenset[Found]] = set()
    kinds: Counter[object] = Counter()
    for first, second, share in sorted(overlaps(rasters, rasters), key=lambda pair: -pair.share):
        if share < _SLIVER_SHARE or len(compared) >= _MOST_PAIRS:
            return
        if share < _EDGE_SHARE and _has_date(first) == _has_date(second):
            continue
        pair, kind = frozenset((first, second)), frozenset((_kind(first), _kind(second)))
        if pair in compared or kinds[kind] >= _PAIRS_OF_A_KIND or not _is_order_open(first, second):
            continue
        compared.add(pair)
        kinds[kind] += 1
        if differ(first.raster, second.raster):
            raise ImageryError(
                f"{first.name} and {second.name} show the same ground differently, and their dates "
                "do not tell which is later; give the earlier one as --pre, put each one's date "
                "(YYYY-MM-DD) in its name, or give --event-date if one is dated."
            )
