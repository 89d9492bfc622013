"""A model's card: all that must be known to run the model, and to judge it."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass, field
from typing import Any

from ..errors import ModelError

__all__ = ["FORMAT", "Card", "meanings_from_names"]


FORMAT = 2
_FLOODED = re.compile(r"flood|inundat", re.IGNORECASE)
_DRY = re.compile(r"(?<![a-z])(non|not|no|un)[\W_]*(flood|inundat)", re.IGNORECASE)
_RESERVED_TASKS = (
    "buildings",
    "building_id",
    "status",
    "confidence",
    "area_m2",
    "coverage",
    "basis",
    "source",
    "final_damage",
    "needs_review",
    "geometry",
    "geom",
    "fid",
)


@dataclass
class Card:
    """All that must be known to run a model, and to judge it."""

    name: str
    task: str
    kind: str
    """`segment`, `classify` or `spread`."""
    network: dict[str, Any]
    classes: list[str]
    colours: list[str]
    gsd: float
    """The ground pixel size in metres that imagery is resampled to."""
    gsd_range: list[float]
    chip: dict[str, Any] | None = None
    tile: int = 512
    photo_width: int | None = None
    """The width that a photo of unknown scale is resized to, if trained on such photos."""
    bases: list[str] = field(default_factory=lambda: ["post"])
    """What a classifier can work from: `post`, `pre-post` or both."""
    sees_obscured: bool = False
    """Whether a classifier has one more output, after its classes, for a hidden building."""
    features: int = 0
    """How many features a grader gives with its logits. `grading.doubt` reads the last three."""
    rejects_outlines: bool = False
    """Whether the clutter feature was trained: the log odds that an outline is no building."""
    novelty: float | None = None
    """The novelty feature that nearly all training scenes stay under."""
    mean: list[float] = field(default_factory=lambda: [0.485, 0.456, 0.406])
    std: list[float] = field(default_factory=lambda: [0.229, 0.224, 0.225])
    temperature: dict[str, float] = field(default_factory=dict)
    familiar: dict[str, list[float]] = field(default_factory=dict)
    """The range of each trait in `grading.appearance` over the training scenes."""
    meanings: dict[str, list[str]] = field(default_factory=dict)
    """The classes that mean `building` and `flooded`. If not stated, their names decide."""
    data: str = ""
    terms: str = ""
    accuracy: str = ""
    """What error to expect on a new event, in plain sentences for a report's reader."""
    scores: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # The task names an output file and a column, and colours go into pages and styles.
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,30}", self.task) or self.task in _RESERVED_TASKS:
            raise ModelError(
                f"The task {self.task!r} cannot name a column; use a word such as burn."
            )
        if self.kind not in ("segment", "classify", "spread") or not 2 <= len(self.classes) < 255:
            raise ModelError(f"{self.name} must segment or classify into 2 to 254 classes.")
        if len(self.colours) != len(self.classes) or not all(
            re.fullmatch(r"#[0-9a-fA-F]{6}", colour) for colour in self.colours
        ):
            raise ModelError(f"{self.name} needs one colour a class, written as #rrggbb.")
        self.meanings = meanings_from_names(self.kind, self.classes) | self.meanings
        for meaning, names in self.meanings.items():
            if unknown := sorted(set(names) - set(self.classes)):
                raise ModelError(
                    f"{self.name} says that {unknown[0]!r} means {meaning}, but has no such class; "
                    f"use one of: {', '.join(self.classes)}."
                )

    def input_shape(self, basis: str = "post") -> tuple[int, int, int, int]:
        """Return the shape of a batch of one."""
        if self.chip is None:
            return 1, self.tile, self.tile, 3
        return 1, self.chip["pixels"], self.chip["pixels"], 4 if basis == "post" else 7

    def as_metadata(self) -> dict[str, str]:
        return {"geodamage": json.dumps({"format": FORMAT, **asdict(self)})}

    @property
    def building_classes(self) -> list[int]:
        """The numbers of a segmentation model's classes that are buildings."""
        return [self.classes.index(name) for name in self.meanings["building"]]


def meanings_from_names(kind: str, classes: list[str]) -> dict[str, list[str]]:
    """Return the meanings of classes that come with none, going by the words in their names."""
    buildings = [name for name in classes[1:] if "building" in name.lower()]
    flooded = [name for name in classes if _FLOODED.search(name) and not _DRY.search(name)]
    return {"building": buildings if kind == "segment" else [], "flooded": flooded}
