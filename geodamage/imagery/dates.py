"""When an image was taken, as far as its tags, its name and its folders tell."""

from __future__ import annotations

import calendar
import datetime as dt
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

__all__ = ["EXPORT", "FOLDER", "Taken", "date_files", "from_tags", "from_text"]

EXPORT = "export date"
FOLDER = "folder's name"
_NAME = "name"
_FOLDERS_ABOVE = 3
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_MONTH_NAME = rf"(?P<month>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_TIME = (
    r"(?:[t_ ]?(?P<time>[0-2]\d[-:]?[0-5]\d[-:]?[0-5]\d)\d{0,3}|(?P<flight>[a-z])(?=[^a-z]|c\d|$))?"
)
_DAYS = [
    # 2017-10-11, 20171011T190000, Pléiades's 201710111900123, and NOAA's flight 20171011b.
    rf"(?<!\d){_YEAR}(?P<gap>[-_:/.]?)(?P<month>[01]\d)(?P=gap)(?P<day>[0-3]\d){_TIME}(?!\d)",
    # Maxar's 17OCT11190000.
    rf"(?<![a-z\d])(?P<year>\d\d){_MONTH_NAME}(?P<day>[0-3]\d)(?P<time>\d{{6}})(?!\d)",
    rf"(?<!\d)(?P<day>[0-3]?\d)[-_ ]?{_MONTH_NAME}[-_ ]?{_YEAR}(?!\d)",
    rf"(?<![a-z]){_MONTH_NAME}[-_ ]?(?P<day>[0-3]?\d),?[-_ ]{_YEAR}(?!\d)",
    rf"(?<!\d){_YEAR}[-_ ]?{_MONTH_NAME}[-_ ]?(?P<day>[0-3]\d)(?!\d)",
    # With the year last, only a day above 12 tells the day from the month.
    rf"(?<!\d)(?P<day>1[3-9]|[23]\d)[-_.](?P<month>[01]?\d)[-_.]{_YEAR}(?!\d)",
    rf"(?<!\d)(?P<month>[01]?\d)[-_.](?P<day>1[3-9]|[23]\d)[-_.]{_YEAR}(?!\d)",
]
_PERIODS = [
    rf"(?<!\d){_YEAR}[-_/.](?P<month>[01]\d)(?![a-z]*\d)",
    rf"(?<![a-z]){_MONTH_NAME}[-_ ]?{_YEAR}(?!\d)",
    rf"(?<!\d){_YEAR}[-_ ]?{_MONTH_NAME}(?![a-z\d])",
    rf"(?<![a-z\d])[a-z]*{_YEAR}[a-z]*(?![a-z\d])",
]
_PATTERNS = [re.compile(pattern) for pattern in (*_DAYS, *_PERIODS)]
# Numbers that only look like years: in the name of a datum, and before a unit.
_NO_YEARS = re.compile(
    r"(nad[-_ ]?83|epsg|gda|mga|itrf|etrf|jgd|nzgd|nztm|sirgas|cgcs|egm|geoid)[-_ (]?\d{4}(?!\d)"
    r"|(?<!\d)\d{4}(px|m|ft|dpi)(?![a-z])"
)
_CAPTURE_TAG = re.compile(r"acqui.*(date|time)|capture.*(date|time)|datetimeoriginal|^date(time)?$")


@dataclass(frozen=True)
class Taken:
    """The first and the last day on which an image can have been taken."""

    first: dt.date
    last: dt.date
    origin: str
    """What told the date, such as "catalog" or "name"."""
    moment: str = ""
    """What orders the images of one day: a time as HHMMSS, or the letter of a flight."""

    @property
    def day(self) -> dt.date | None:
        return self.first if self.first == self.last else None

    def precedes(self, other: Taken) -> bool:
        """Tell whether this image is surely older than another."""
        if self.day and self.day == other.day and len(self.moment) == len(other.moment):
            return self.moment < other.moment
        return self.last < other.first

    def __str__(self) -> str:
        if self.origin == EXPORT:
            return f"{self.last} or earlier"
        if self.day:
            return str(self.day)
        return f"{self.first:%Y-%m}" if self.first.month == self.last.month else f"{self.first:%Y}"


def _period(fields: Mapping[str, str | None], origin: str) -> Taken:
    year, month, day = int(fields["year"] or 0), fields.get("month"), fields.get("day")
    year += 2000 if year < 100 else 0
    if month is None:
        return Taken(dt.date(year, 1, 1), dt.date(year, 12, 31), origin)
    number = int(month) if month.isdigit() else _MONTHS.index(month) + 1
    first = dt.date(year, number, int(day or 1))
    if day is None:
        return Taken(first, first.replace(day=calendar.monthrange(year, number)[1]), origin)
    moment = re.sub(r"[-:]", "", fields.get("time") or fields.get("flight") or "")
    return Taken(first, first, origin, moment)


def _candidates(text: str, origin: str) -> Iterator[Taken]:
    for pattern in _PATTERNS:
        for found in pattern.finditer(text):
            try:
                yield _period(found.groupdict(), origin)
            except ValueError:
                continue


def from_text(text: str, origin: str) -> Taken | None:
    """Return the first day that a text names or, failing that, the first month or year."""
    # Tile numbers and coordinates can look like dates, but seldom like recent ones.
    tomorrow = dt.date.today() + dt.timedelta(days=1)
    recent = (
        taken
        for taken in _candidates(_NO_YEARS.sub("", text.lower()), origin)
        if dt.date(1990, 1, 1) <= taken.first <= tomorrow
    )
    return next(recent, None)


def from_tags(tags: Mapping[str, str]) -> Taken | None:
    """Return the date in an acquisition tag, or else the limit that the TIFF date tag sets.

    Software sets the TIFF date to the day of export, so the image may be any amount older.
    """
    for key, value in tags.items():
        if _CAPTURE_TAG.search(key.lower()) and (taken := from_text(value, "tags")):
            return taken
    exported = "TIFFTAG_DATETIME" in tags and from_text(tags["TIFFTAG_DATETIME"], EXPORT)
    return replace(exported, first=dt.date.min, moment="") if exported else None


def _from_names(names: Sequence[str], origin: str) -> list[Taken | None]:
    """Date some names, except those of a numbered series that only passes through a year."""
    dates = {name: from_text(name, origin) for name in set(names)}
    undated = [name for name, taken in dates.items() if taken is None]
    # A day has digits enough to stand out, so only names with as many of them cast doubt on it.
    series = {re.sub(digits, "#", name) for name in undated for digits in (r"\d", r"\d+")}
    for name, taken in dates.items():
        if taken and re.sub(r"\d" if taken.day else r"\d+", "#", name) in series:
            dates[name] = None
    return [dates[name] for name in names]


def _from_folders(folders: Sequence[tuple[str, ...]], depths: Sequence[int]) -> list[Taken | None]:
    """Date files by the nearest folder that has a date, such as `2017-10-11` or `2017/10/11`."""
    dates: list[Taken | None] = [None] * len(folders)
    for level in range(1, max(*depths, _FOLDERS_ABOVE) + 1):
        names = []
        for above in folders:
            nested = "/".join(above[max(len(above) - level - 2, 0) :][:3])
            name = above[-level] if level <= len(above) else ""
            names.append(nested if re.fullmatch(r"\d{4}/\d\d/\d\d", nested) else name)
        for index, taken in enumerate(_from_names(names, FOLDER)):
            # Above what the user named, a mere year or month more often dates the project.
            reach = _FOLDERS_ABOVE if taken and taken.day else 1
            if taken and dates[index] is None and level <= max(depths[index], reach):
                dates[index] = taken
    return dates


def date_files(
    paths: Sequence[Sequence[str]], depths: Sequence[int], stated: Sequence[Taken | None]
) -> list[Taken | None]:
    """Return the best date of each file.

    `paths` holds the names of each file's folders and then its own, of which the user named the
    last `depths` folders. `stated` is what its catalog, sidecar or tags say.
    """
    if not paths:
        return []
    named = _from_names([path[-1] for path in paths], _NAME)
    in_folder = _from_folders([tuple(path[:-1]) for path in paths], depths)
    own = [
        said if said and said.origin != EXPORT else name
        for said, name in zip(stated, named, strict=True)
    ]
    # A folder whose files have other dates is named for a download or an event, not for a flight.
    disproved = {
        folder
        for folder, taken in zip(in_folder, own, strict=True)
        if folder and taken and (taken.last < folder.first or folder.last < taken.first)
    }
    believed = [None if folder in disproved else folder for folder in in_folder]
    return [_best(*dates) for dates in zip(own, named, believed, stated, strict=True)]


def _best(*dates: Taken | None) -> Taken | None:
    """Return the first exact day, with the time or flight that any gives, or else the first."""
    known = [taken for taken in dates if taken]
    exact = [taken for taken in known if taken.day]
    if not exact:
        return next(iter(known), None)
    moments = (taken.moment for taken in exact if taken.day == exact[0].day and taken.moment)
    return replace(exact[0], moment=next(moments, ""))
