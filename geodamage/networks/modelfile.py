"""A model is one safetensors file: weights, and a card in its metadata. Nothing in it is code."""

from __future__ import annotations

import hashlib
import json
import os
import re
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from ..errors import ModelError

if TYPE_CHECKING:
    import torch

__all__ = ["FORMAT", "Card", "Model", "bundled_models", "load_model", "serialize"]

FORMAT = 1
_BUNDLED = Path(__file__).parent.parent / "models"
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
    mean: list[float] = field(default_factory=lambda: [0.485, 0.456, 0.406])
    std: list[float] = field(default_factory=lambda: [0.229, 0.224, 0.225])
    temperature: dict[str, float] = field(default_factory=dict)
    familiar: dict[str, list[float]] = field(default_factory=dict)
    """The range of each trait in `geodamage.appearance` over the training scenes."""
    data: str = ""
    terms: str = ""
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

    def as_metadata(self) -> dict[str, str]:
        return {"geodamage": json.dumps({"format": FORMAT, **asdict(self)})}

    @property
    def marks_cores(self) -> bool:
        """Whether this is a footprint model that tells a roof's core from its edge."""
        return self.task == "footprints" and len(self.classes) > 2

    @property
    def building_classes(self) -> list[int]:
        """The classes of a segmentation model that are buildings, told by their names."""
        named = [index for index, name in enumerate(self.classes) if "building" in name.lower()]
        return [index for index in named if index > 0] if self.kind == "segment" else []


@dataclass
class Model:
    """A model file, with its card read and its weights left on disk."""

    path: Path
    card: Card

    @cached_property
    def sha256(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def describe(self) -> dict[str, Any]:
        """Return what a run records of the model."""
        card, bundled = self.card, self.path.parent == _BUNDLED.resolve()
        facts = {
            name: getattr(card, name)
            for name in ("name", "kind", "classes", "colours", "data", "terms", "scores")
        }
        facts["building_classes"] = [card.classes[i] for i in card.building_classes] or card.classes
        return {
            **facts,
            "path": self.path.stem if bundled else str(self.path),
            "sha256": self.sha256,
        }

    def summary(self) -> str:
        """Return the card as `geodamage models` prints it."""
        card = self.card
        facts = {
            "task": f"{card.task} ({card.kind}): {', '.join(card.classes)}",
            "pixels": f"{card.gsd:g} m; valid up to {card.gsd_range[1]:g} m",
            "data": card.data or "not stated",
            "terms": card.terms or "not stated",
            "scores": "on test data that it never saw (not comparable with leaderboards)"
            if card.scores
            else "none measured",
        }
        lines = [f"  {name:<8}{text}" for name, text in facts.items()]
        scores = [f"          {value:.3f}  {name}" for name, value in card.scores.items()]
        return "\n".join(
            [f"{card.name} ({self.path.stat().st_size / 1e6:.1f} MB)", *lines, *scores]
        )

    def export(self, path: str | os.PathLike[str], overwrite: bool = False) -> list[Path]:
        """Write an ONNX graph for each basis, the second with `-pre-post` in its name."""
        from .export import export_model

        return export_model(self, Path(path), overwrite)

    def network(self) -> torch.nn.Module:
        """Build the network with its weights, ready for inference."""
        from safetensors.torch import load_file

        from .architectures import build

        network = build(self.card, pretrained=False)
        try:
            network.load_state_dict(load_file(self.path))
        except RuntimeError:
            raise ModelError(
                f"The weights in {self.path} do not fit its architecture; train or fetch it again."
            ) from None
        return network.eval()


def bundled_models() -> list[str]:
    """Return the names of the models inside the package."""
    return sorted(path.stem for path in _BUNDLED.glob("*.safetensors"))


def load_model(name: str | os.PathLike[str] | Model) -> Model:
    """Open a bundled model by name, or any by path."""
    if isinstance(name, Model):
        return name
    path = _BUNDLED / f"{name}.safetensors" if name in bundled_models() else Path(name)
    if not path.is_file():
        raise ModelError(
            f"No model {name}; give the path of a .safetensors file, or one of: "
            f"{', '.join(bundled_models())}."
        )
    try:
        with safe_open(path, "numpy") as file:
            fields = json.loads((file.metadata() or {})["geodamage"])
        if fields.pop("format") > FORMAT:
            raise ModelError(f"{path} comes from a newer geodamage; upgrade to open it.")
        return Model(path.resolve(), Card(**fields))
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise ModelError(
            f"{path} is not a geodamage model; give a .safetensors file made by geodamage train."
        ) from None


def serialize(card: Card, weights: dict[str, torch.Tensor]) -> bytes:
    """Return a model file's bytes. Kernels are stored in half precision."""
    from safetensors.torch import save

    tensors = {
        key: (value.half() if value.ndim == 4 else value).cpu().contiguous().clone()
        for key, value in weights.items()
    }
    return save(tensors, card.as_metadata())
