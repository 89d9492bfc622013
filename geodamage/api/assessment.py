"""What `geodamage.infer` returns: a stored assessment with its summary and its map."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..assessment.stored import StoredAssessment
from ..assessment.summary import photos_summary, summary
from ..pages.web_map import build_map

if TYPE_CHECKING:
    import folium

__all__ = ["Assessment", "Photos"]


class Assessment(StoredAssessment):
    """The folder that `infer` wrote, opened. Its files are read when they are first needed.

    `buildings` is a GeoDataFrame with a row for each building, and `counts` has the number with
    each grade. Both follow people's verdicts, and any edits that were made in a GIS. `parcels` has
    a row for each parcel, `history` each date's grades, and `changes` what the last update changed.
    Call `reload()` to see what has happened to the folder since you read them.

    Args:
        folder: The assessment's folder.

    Raises:
        OutputError: The folder holds no assessment, or one from a newer geodamage.

    Example:
        >>> suburb = geodamage.Assessment("suburb")
        >>> sum(suburb.counts.values()) == len(suburb.buildings)
        True
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        super().__init__(folder)

    @property
    def run(self) -> dict[str, Any]:
        """The content of `run.json`, as plain values."""
        return asdict(self.record)

    def summary(self) -> str:
        """Return the counts and their caveats, as `geodamage infer` prints them."""
        return summary(self)

    def map(self) -> folium.Map:
        """Return the web map, with all its imagery inside it."""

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
