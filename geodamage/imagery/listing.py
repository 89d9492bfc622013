"""The inventory's result in plain values and in words, for `run.json` and the summary."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from .found import NO_RASTER, Found, Role

__all__ = ["Entry", "Listing"]

_NAMES_SHOWN = 3


@dataclass
class Entry:
    """One file, its role, and the reason for that role."""

    name: str
    role: Role
    reason: str
    date: str | None = None


def _names(entries: Sequence[Entry]) -> str:
    names = ", ".join(entry.name for entry in entries[:_NAMES_SHOWN])
    more = len(entries) - _NAMES_SHOWN
    return f"{names} and {more:,} more" if more > 0 else names


def _dates(entries: Sequence[Entry]) -> str:
    days = sorted({entry.date for entry in entries if entry.date})
    if not days:
        return "date unknown"
    span = days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}"
    return span if all(entry.date for entry in entries) else f"{span}, and some of unknown date"


@dataclass
class Listing:
    """Every file that was found, and what the user should know of the choice among them."""

    event_date: str | None = None
    files: list[Entry] = field(default_factory=list)
    licences: list[str] = field(default_factory=list)
    """The licences of the imagery that is used, as far as its catalogs state them."""
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, found: Sequence[Found], event_date: str | None, notes: list[str]) -> Listing:
        leaders = {band: file for file in found for band in file.joined}
        entries = []
        for file in found:
            lead = leaders.get(file, file)
            date = str(lead.taken) if lead.taken and lead.is_imagery else None
            entries.append(Entry(file.name, lead.role, lead.reason, date))
        licences = {file.licence for file in found if file.licence and file.role != "left-out"}
        return cls(event_date, entries, sorted(licences), notes)

    def of_role(self, role: Role) -> list[Entry]:
        return [entry for entry in self.files if entry.role == role]

    def imagery_left_out(self) -> list[Entry]:
        """Return the files that are left out although they are, or may hold, rasters."""
        return [entry for entry in self.of_role("left-out") if entry.reason != NO_RASTER]

    def lines(self) -> list[str]:
        """Say in a few lines which files are used, which are left out, and why."""
        lines = [
            f"Imagery from {role} the event ({_dates(entries)}): {_names(entries)}."
            for role in ("after", "before")
            if (entries := self.of_role(role))
        ]
        by_reason = defaultdict(list)
        for entry in self.imagery_left_out():
            by_reason[entry.reason].append(entry)
        for reason, entries in by_reason.items():
            lines.append(f"Left out because {reason}: {_names(entries)}.")
        if others := sum(entry.reason == NO_RASTER for entry in self.files):
            lines.append(f"Files that are not rasters, such as metadata: {others:,}.")
        return [*lines, *self.remarks()]

    def remarks(self) -> list[str]:
        if not self.licences:
            return self.notes
        return [f"Licence of the imagery: {'; '.join(self.licences)}.", *self.notes]

    def table(self) -> list[str]:
        """Give each file a line of its own."""
        return [
            f"{entry.role:<9}{entry.date or '':<11} {entry.name}: {entry.reason}"
            for role in ("after", "before", "left-out")
            for entry in self.of_role(role)
        ]
