"""`run.json`: the typed record of what a run read, how it ran and what it wrote."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, Literal

import msgspec
from affine import Affine

from ..errors import OutputError
from ..files import new_file
from ..footprints import task as footprint_task
from ..formats.folders import recover
from ..geodesy import crs_name
from ..grid import Grid
from ..imagery import Listing, SavedSource, Source
from ..networks import Model
from ..networks.card import meanings_from_names
from ..remote import digest, is_url
from ..versions import require_readable

__all__ = [
    "FORMAT",
    "Derived",
    "InputFile",
    "Inputs",
    "MaskSummary",
    "ModelUsed",
    "Parameters",
    "RunRecord",
    "StoredGrid",
    "portable",
    "short_names",
]

FORMAT = 2


def _is_absolute(name: str) -> bool:
    return PurePosixPath(name).is_absolute() or PureWindowsPath(name).is_absolute()


def short_names(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Return a name of its own for each file. An absolute path is cut to its last parts."""
    used, result = set(taken), []
    for name in names:
        choices = [name]
        if _is_absolute(name):
            parts = PureWindowsPath(name).parts[1:]
            choices = ["/".join(parts[-count:]) for count in range(1, max(len(parts), 2))]
        free = (choice for choice in choices if choice not in used)
        result.append(next(free, f"{choices[0]} ({len(used) + 1})"))
        used.add(result[-1])
    return result


def portable(name: str, folder: Path) -> str:
    """Return a file's path as seen from a folder. Any other name, such as a URL, stays as it is."""
    if is_url(name) or not os.path.exists(name):
        return short_names([name])[0]
    path, folder = Path(name).resolve(), folder.resolve()
    return Path(os.path.relpath(path, folder) if path.anchor == folder.anchor else path).as_posix()


@dataclass
class InputFile:
    """One raster that the run read. A URL's secrets are left out."""

    name: str
    """What the column `source` calls it."""
    saved: SavedSource | None
    """None if it cannot be opened again, as for an array in memory."""
    date: str | None
    gsd_m: float | None
    crs: str | None
    size: tuple[int, int]
    position: tuple[float, float] | None
    """The longitude and latitude at which a photo was taken."""
    run: int = 1
    """The run that brought it in."""
    version: str | None = None
    """Changes when the file does."""

    @classmethod
    def of(cls, source: Source, folder: Path, run: int) -> InputFile:
        grid = source.grid
        return cls(
            name=source.name,
            saved=SavedSource.of(source, folder),
            date=source.date.isoformat() if source.date else None,
            gsd_m=round(grid.gsd, 4) if grid.gsd > 0 else None,
            crs=crs_name(grid.crs),
            size=(grid.width, grid.height),
            position=source.position,
            run=run,
            version=source.version,
        )


@dataclass
class Inputs:
    """What was read. A layer's path is from the assessment's folder."""

    post: list[InputFile]
    """Where these overlap, the first one shows."""
    pre: list[InputFile]
    too_coarse: list[str]
    buildings: str | None
    aoi: str | None
    parcels: str | None = None
    left_out: dict[str, int] = field(default_factory=dict)
    """For `buildings` or `parcels` that were cut to the imagery, how many rows that left out."""
    layer_options: dict[str, str | None] = field(default_factory=dict)

    def post_named(self, source: str) -> InputFile | None:
        """Return the file that a value of the column `source` names, in any format."""
        source = "/" + source.replace("\\", "/")
        fits = [file for file in self.post if source.endswith("/" + file.name.replace("\\", "/"))]
        return max(fits, key=lambda file: len(file.name), default=None)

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
    """A bundled model's name, or a file's path from the assessment's folder."""
    sha256: str
    flooded_classes: list[str] | None = None
    """The classes that mean flooded. A record without them gets them from the classes' names."""
    accuracy: str = ""
    runtime: str | None = None
    """What ran it, such as "onnxruntime cpu". None if that was on other machines."""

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

    def seen_from(self, folder: Path) -> ModelUsed:
        """Return this with a path that holds when the folder and the model move together."""
        return replace(self, path=portable(self.path, folder)) if _is_absolute(self.path) else self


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


@dataclass
class Derived:
    """A report, export or map in the folder, which holds only while the grades stay the same."""

    path: str
    sha256: str
    """Of the file as it was written, so that a user's changes to it are noticed."""
    grades: str
    """A digest of the grades that it shows."""


@dataclass(kw_only=True)
class RunRecord:
    """The content of `run.json`."""

    format: int = FORMAT
    uid: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    """The assessment's own name, which lasts through every rerun and update."""
    run: int = 1
    """How many times imagery has been graded in this folder."""
    stamp: str = ""
    """Changes whenever the folder is published."""
    next_id: int = 1
    """No building in this folder has ever had this id or a higher one, unless added since."""
    created: str
    updated: str | None = None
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
    inventory: Listing | None = None
    """Every raster that was found, with its role. Format 1 has none."""
    input_columns: list[str] | None = None
    """The columns that came from the layer of buildings. Format 1 did not note them."""
    parcel_columns: dict[str, str] = field(default_factory=dict)
    """For each of the parcels' own columns, its name among the buildings."""
    credits: list[str] = field(default_factory=list)
    """Those whom the layers' licences ask us to name."""
    derived: list[Derived] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the last run did with the files and the imagery that it found."""

    @property
    def is_aligned(self) -> bool:
        """Whether shifts between dates or outlines were measured."""
        return self.parameters.align and (bool(self.inputs.pre) or self.outlines == "given")

    @property
    def tells_flooded(self) -> bool:
        """Whether a flood model has classes for buildings, so that each is flooded or not."""
        model = self.models.get("flood")
        return model is not None and model.building_classes != model.classes

    @property
    def column_tasks(self) -> list[str]:
        """The tasks that give each building a class, in a column of their own."""
        return [task for task in self.models if task != footprint_task.NAME]

    @classmethod
    def read(cls, folder: Path) -> RunRecord:
        recover(folder)
        try:
            values = json.loads((folder / "run.json").read_bytes())
            require_readable(folder, values["format"], FORMAT, OutputError)
            if values["format"] == 1:
                values = _from_format_1(values, folder)
            return msgspec.convert(values, cls)
        except (OSError, ValueError, KeyError, TypeError, msgspec.ValidationError):
            raise OutputError(
                f"{folder} is not an assessment; give a folder that geodamage infer wrote."
            ) from None

    def write(self, folder: Path) -> None:
        text = json.dumps(asdict(self), indent=1, ensure_ascii=False)
        with new_file(folder / "run.json") as draft:
            draft.write_text(text, "utf-8", "backslashreplace")


def _from_format_1(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return a record in the present format. Format 1 had absolute paths, and no lasting ids."""
    uid = digest(json.dumps(values))[:16]
    inputs = values["inputs"]
    files = [*inputs["post"], *inputs["pre"]]
    for file, name in zip(files, short_names(file["name"] for file in files), strict=True):
        file["name"] = name
        path, beside = file["path"], file.get("relative_path")
        if path and not is_url(path):
            is_left_behind = os.path.exists(path) and not (beside and (folder / beside).exists())
            path = portable(path, folder) if is_left_behind or not beside else beside
        file["saved"] = path and {"path": path, "date": file["date"], **values["imagery_options"]}
    inputs["too_coarse"] = short_names(inputs["too_coarse"])
    for layer in ("buildings", "aoi"):
        if typed := inputs[layer]:  # The folder in which it was typed is often the one above.
            above = folder.resolve().parent / typed
            inputs[layer] = portable(str(above) if above.exists() else typed, folder)
    for model in values["models"].values():
        if _is_absolute(model["path"]):
            model["path"] = portable(model["path"], folder)
    return {**values, "format": FORMAT, "uid": uid, "next_id": values["counts"]["buildings"] + 1}
