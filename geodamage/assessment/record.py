"""`run.json`: the typed record of what a run read, how it ran and what it wrote."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
from affine import Affine

from ..errors import OutputError
from ..footprints import task as footprint_task
from ..geodesy import crs_name
from ..grid import Grid
from ..imagery import Source
from ..networks import Model
from ..networks.card import meanings_from_names
from ..versions import require_readable

__all__ = [
    "FORMAT",
    "InputFile",
    "Inputs",
    "MaskSummary",
    "ModelUsed",
    "Parameters",
    "RunRecord",
    "StoredGrid",
]

FORMAT = 1


@dataclass
class InputFile:
    """One raster that the run read. A URL's secrets are left out."""

    name: str
    path: str | None
    """None if the file cannot be opened again, as for an array in memory."""
    date: str | None
    gsd_m: float | None
    crs: str | None
    size: tuple[int, int]
    position: tuple[float, float] | None
    """The longitude and latitude at which a photo was taken."""
    relative_path: str | None = None
    """The path from the assessment's folder, which still holds when both move together."""

    @classmethod
    def of(cls, source: Source) -> InputFile:
        grid = source.grid
        return cls(
            name=source.name,
            path=source.path if source.lasting else None,
            date=source.date.isoformat() if source.date else None,
            gsd_m=round(grid.gsd, 4) if grid.gsd > 0 else None,
            crs=crs_name(grid.crs),
            size=(grid.width, grid.height),
            position=source.position,
        )


@dataclass
class Inputs:
    post: list[InputFile]
    pre: list[InputFile]
    too_coarse: list[str]
    buildings: str | None
    aoi: str | None

    def of_date(self, date: str) -> list[InputFile]:
        """Return the `post` or the `pre` files."""
        return self.post if date == "post" else self.pre


@dataclass
class ModelUsed:
    """What an assessment must know of a model, even when the model's file is gone."""

    name: str
    kind: str
    classes: list[str]
    colours: list[str]
    data: str
    terms: str
    scores: dict[str, float]
    building_classes: list[str]
    """The classes that a building can be given."""
    path: str
    sha256: str
    flooded_classes: list[str] | None = None
    """The classes that mean flooded. A record without them gets them from the classes' names."""
    accuracy: str = ""

    def __post_init__(self) -> None:
        if self.flooded_classes is None:
            self.flooded_classes = meanings_from_names(self.kind, self.classes)["flooded"]

    @classmethod
    def of(cls, model: Model) -> ModelUsed:
        card = model.card
        return cls(
            name=card.name,
            kind=card.kind,
            classes=card.classes,
            colours=card.colours,
            data=card.data,
            terms=card.terms,
            scores=card.scores,
            building_classes=card.meanings["building"] or card.classes,
            path=model.path.stem if model.is_bundled else str(model.path),
            sha256=model.sha256,
            flooded_classes=card.meanings["flooded"],
            accuracy=card.accuracy,
        )


@dataclass
class Parameters:
    tile: int | None
    overlap: int | None
    block: int | None
    tta: bool
    min_area: float
    max_area: float | None
    align: bool
    device: str
    workers: int


@dataclass
class MaskSummary:
    """A mask's legend, and how much ground each of its classes covers."""

    classes: list[str]
    colours: list[str]
    shares: list[float]
    areas_m2: list[float] | None


@dataclass
class StoredGrid:
    """The lattice of the later imagery. Its CRS is that of `buildings.gpkg`."""

    transform: tuple[float, float, float, float, float, float]
    width: int
    height: int
    unit: float | None

    @classmethod
    def of(cls, grid: Grid) -> StoredGrid:
        return cls(grid.transform[:6], grid.width, grid.height, grid.unit)

    def in_crs(self, crs: str | None) -> Grid:
        return Grid(crs, Affine(*self.transform), self.width, self.height, self.unit)


@dataclass(kw_only=True)
class RunRecord:
    """The content of `run.json`."""

    format: int = FORMAT
    created: str
    crs: str | None
    task: str
    """What buildings are counted and coloured by: damage, unless that did not run."""
    gsd_m: float
    has_scale: bool
    inputs: Inputs
    models: dict[str, ModelUsed]
    parameters: Parameters
    versions: dict[str, str]
    outlines: Literal["given", "pre-post", "post"]
    """Where the buildings came from: the user's layer, both dates, or the later date alone."""
    unfamiliar: list[str]
    masks: dict[str, MaskSummary]
    imagery_options: dict[str, Any]
    grid: StoredGrid
    counts: dict[str, Any] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)

    @property
    def column_tasks(self) -> list[str]:
        """The tasks that give each building a class, in a column of their own."""
        return [task for task in self.models if task != footprint_task.NAME]

    @classmethod
    def read(cls, folder: Path) -> RunRecord:
        try:
            values = json.loads((folder / "run.json").read_bytes())
            require_readable(folder, values["format"], FORMAT, OutputError)
            return msgspec.convert(values, cls)
        except (OSError, ValueError, KeyError, TypeError, msgspec.ValidationError):
            raise OutputError(
                f"{folder} is not an assessment; give a folder that geodamage infer wrote."
            ) from None

    def write(self, folder: Path) -> None:
        text = json.dumps(asdict(self), indent=1, ensure_ascii=False)
        (folder / "run.json").write_text(text, "utf-8", "backslashreplace")
