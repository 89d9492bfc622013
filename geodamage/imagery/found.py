"""One file that the inventory came across, and the role that it is given."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import shapely

from . import places
from .dates import Taken
from .facts import Facts
from .source import Source
from .tile_folders import TileFolder

__all__ = ["NO_RASTER", "RASTER_SUFFIXES", "Found", "Role", "is_raster", "kept", "opened"]

NO_RASTER = "it is not a raster"
Role = Literal["after", "before", "left-out"]
RASTER_SUFFIXES = (".tif", ".tiff", ".jpg", ".jpeg", ".png", ".jp2", ".img", ".vrt", ".webp")


def is_raster(path: str) -> bool:
    """Tell whether a path has the suffix of a raster."""
    return places.shown(path).lower().endswith((*RASTER_SUFFIXES, ".mbtiles", ".ntf", ".nitf"))


@dataclass(eq=False)
class Found:
    """A file on its way through the inventory, whose steps fill it in."""

    path: str
    role: Role = "after"
    reason: str = ""
    """Why it has its role, in words that follow "because"."""
    named: bool = False
    """Whether the user named this very file, and not a folder or catalog that holds it."""
    depth: int = 0
    """How many of the folders above it lie within what the user named."""
    facts: Facts = field(default_factory=Facts)
    band_names: tuple[str | None, ...] = ()
    """The bands' names in a catalog or sidecar."""
    crs: str | None = None
    """The CRS in a sidecar."""
    item: str | None = None
    """The catalog item that describes it."""
    footprint: shapely.Geometry | None = None
    """Its ground according to a catalog, in longitude and latitude."""
    licence: str | None = None
    tiles: TileFolder | None = None
    temporary: bool = False
    is_imagery: bool = True
    """False if it is no picture of the ground, so that its date says nothing of the flights."""
    source: Source | None = None
    joined: list[Found] = field(default_factory=list)
    """The files of its other bands."""

    @classmethod
    def other(cls, path: str, reason: str) -> Found:
        """Return a file that is left out because it is not imagery."""
        return cls(path, "left-out", reason, is_imagery=False)

    @cached_property
    def parts(self) -> list[str]:
        return places.parts(self.path)

    @property
    def name(self) -> str:
        return self.source.name if self.source else places.shown(self.path)

    @cached_property
    def words(self) -> set[str]:
        """The words of the file's own name."""
        return set(re.findall("[a-z]+", self.parts[-1].rpartition(".")[0].lower()))

    @property
    def taken(self) -> Taken | None:
        return self.facts.taken

    @property
    def raster(self) -> Source:
        """The source of a file that has been opened."""
        assert self.source is not None
        return self.source

    def take_over(self, entry: Found) -> None:
        """Adopt what a catalog says of this file. It cannot overrule the user's naming of it."""
        self.facts = entry.facts
        self.band_names = entry.band_names
        self.item = entry.item
        self.footprint = entry.footprint
        self.licence = entry.licence
        if entry.role == "left-out" and not self.named:
            self.leave_out(entry.reason, entry.is_imagery)

    def leave_out(self, reason: str, is_imagery: bool = True) -> None:
        self.role = "left-out"
        self.reason = reason
        self.is_imagery = is_imagery


def kept(files: Iterable[Found]) -> list[Found]:
    """Return the files that have not been left out."""
    return [file for file in files if file.role != "left-out"]


def opened(files: Iterable[Found]) -> list[Found]:
    """Return the files that have been opened and not left out."""
    return [file for file in kept(files) if file.source]
