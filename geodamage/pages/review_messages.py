"""The values that travel between the review page and its server, as JSON."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct

__all__ = [
    "Ask",
    "Item",
    "Mark",
    "Missed",
    "NewColumn",
    "Opinion",
    "Progress",
    "Receipt",
    "Save",
    "Search",
    "Status",
    "Undo",
    "Visit",
    "Window",
]

Name = Annotated[str, Meta(pattern=r"\S", max_length=60)]
Key = Annotated[str, Meta(pattern=r"^(building|cell|map)-\d{1,18}-[0-9a-f]+$")]
Share = Annotated[float, Meta(ge=0, le=1)]
Rings = list[list[list[float]]]


# From the page


class Visit(Struct, kw_only=True):
    """What every request says: who asks, from which browser tab, and about which column."""

    tab: Name
    reviewer: Name
    column: str = "damage"


class Ask(Visit):
    queue: Literal["teach", "flagged", "sample", "cells", "second", "sheet"]
    count: Annotated[int, Meta(ge=0, le=100)]
    holding: list[Key] = []
    """What the tab has already, which no other tab is given."""


class Missed(Struct):
    on: Key
    x: Share
    y: Share
    verdict: str


class Save(Visit):
    action: Name
    """Names one key press, so that sending it again after a lost answer saves nothing twice."""
    sample: bool = False
    verdicts: dict[Key, str] = {}
    missed: Missed | None = None
    cell: Key | None = None


class Receipt(Struct):
    """The rows that one action saved. The tab keeps it, to undo that action and no other."""

    verdicts: list[int] = []
    cells: list[int] = []


class Undo(Visit):
    receipt: Receipt


class Search(Visit):
    text: str = ""
    only: Literal["all", "mine", "disputed"] = "all"
    start: Annotated[int, Meta(ge=0)] = 0


class Window(Visit):
    bounds: tuple[float, float, float, float]


class NewColumn(Visit):
    name: str
    classes: list[Annotated[str, Meta(max_length=60)]]


# To the page


class Mark(Struct):
    """A building as the map, or a cell's picture, draws it."""

    rings: Rings
    label: str | None
    judged: bool
    key: str | None = None


class Opinion(Struct):
    reviewer: str | None
    verdict: str
    at: str | None


class Item(Struct):
    """A building or a cell to look at."""

    key: str
    outline: Rings
    building_id: int | None = None
    guess: str | None = None
    """The class that the model now expects. It is left out where it would sway the reviewer."""
    confidence: float | None = None
    marks: list[Mark] = []
    opinions: list[Opinion] = []


class Status(Struct):
    version: str
    """Changes when the page must fetch its buildings again."""
    dates: list[str]
    map: tuple[str, int, int]
    columns: dict[str, list[tuple[str, str]]]
    """Each column's verdicts, with their colours."""
    total: int
    reviewed: int
    reviewers: dict[str, int]
    disputed: int
    sampled: int
    cells: int
    needs_cells: bool
    estimates: dict[str, tuple[float, float, float]]
    method: str


class Progress(Struct):
    """How the learning stands."""

    text: str
    can_prepare: bool = False
    can_keep: bool = False
    can_undo: bool = False
