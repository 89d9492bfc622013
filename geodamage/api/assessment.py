"""What `geodamage.infer` returns: a stored assessment with its summary and its map."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..assessment.stored import StoredAssessment
from ..assessment.summary import photos_summary, summary

if TYPE_CHECKING:
    import folium

__all__ = ["Assessment", "Photos"]


class Assessment(StoredAssessment):
    """The result of `geodamage.infer`. Open an earlier one with `Assessment(folder)`."""

    @property
    def run(self) -> dict[str, Any]:
        """The content of `run.json`, as plain values."""
        return asdict(self.record)

    def summary(self) -> str:
        """Return the counts and their caveats, as `geodamage infer` prints them."""
        return summary(self)

    def map(self) -> folium.Map:
        """Return the web map, with all its imagery inside it."""
        from ..pages.web_map import build_map  # folium is slow to import

        return build_map(self)

    def _repr_html_(self) -> str:
        return str(self.map()._repr_html_())


class Photos(list[Assessment]):
    """The assessments of several photos. They are never totalled, as photos may overlap."""

    def __init__(self, folder: Path, assessments: Iterable[Assessment]) -> None:
        super().__init__(assessments)
        self.folder = folder

    def summary(self) -> str:
        """Return a line of counts for each photo."""
        return photos_summary(self, self.folder)
