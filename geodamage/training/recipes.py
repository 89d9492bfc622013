"""Recipes: TOML files that say what to train and how."""

from __future__ import annotations

import dataclasses
import difflib
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from ..errors import ModelError, require_range

__all__ = ["Augment", "Recipe", "bundled_recipes", "load_recipe"]

_BUNDLED = Path(__file__).parent.parent / "recipes"


@dataclass(frozen=True)
class Augment:
    """Random changes to training images. Each is off at 0."""

    flips: bool = True
    quarter_turns: bool = True
    rotate: float = 0.0
    zoom: float = 0.0
    shift: float = 0.0
    misalign: float = 0.0
    brightness: float = 0.0
    colour: float = 0.0
    blur: float = 0.0
    noise: float = 0.0
    haze: float = 0.0
    mosaic: float = 0.0


@dataclass(frozen=True)
class Recipe:
    """Every setting is described in docs/training.md."""

    name: str
    task: str
    kind: Literal["segment", "classify", "spread"]
    network: dict[str, Any]
    description: str = ""
    data: str = ""
    terms: str = ""
    classes: list[str] = field(default_factory=list)
    colours: list[str] = field(default_factory=list)
    meanings: dict[str, list[str]] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)
    label_map: str = ""
    label_field: str = ""
    events: list[str] = field(default_factory=list)
    test_only: list[str] = field(default_factory=list)
    gsd: float = 0.0
    max_gsd: float = 0.0
    tile: int = 256
    chip: dict[str, Any] = field(default_factory=dict)
    bases: list[str] = field(default_factory=lambda: ["post"])
    as_points: float = 0.0
    obscured: float = 0.0
    intact: float = 0.0
    razed: float = 0.0
    rubble: float = 0.0
    cloudy: list[str] = field(default_factory=list)
    false_outlines: str = ""
    caution: float = 0.0
    novel_caution: float = 0.0
    temperature: float = 0.0
    views: int = 20
    cache: str = ""
    augment: Augment = Augment()
    start_from: str = ""
    align_labels: bool = False
    epochs: int = 20
    samples: int = 0
    batch_size: int = 32
    optimizer: Literal["adam", "adamw", "muon"] = "adamw"
    lr: float = 1e-3
    weight_decay: float = 0.0
    head_l2: float = 0.0
    clip: float = 0.0
    schedule: Literal["constant", "cosine", "plateau"] = "constant"
    warmup: float = 0.0
    frozen_epochs: int = 0
    frozen_norm: bool = False
    loss: Literal["ce", "ce+dice", "focal+dice"] = "ce"
    class_weights: float = 0.0
    detail: float = 0.0
    balance: float = 0.0
    validation: float = 0.12
    monitor: Literal["score", "loss", "last"] = "score"
    patience: int = 0
    limit: int = 0
    seed: int = 0

    def __post_init__(self) -> None:
        require_range("epochs", self.epochs, 1, 100_000)
        require_range("batch_size", self.batch_size, 2, 100_000)
        require_range("lr", self.lr, 1e-9, 10)
        require_range("validation", self.validation, 0.01, 0.5)
        require_range("tile", self.tile, 32, 4096)
        for name in ("samples", "limit", "seed", "patience", "gsd", "max_gsd"):
            require_range(name, getattr(self, name), 0, 2**31)
        if self.tile % 32:
            raise ModelError(f"tile is {self.tile}; make it a multiple of 32.")
        keys = set(self.chip)
        if self.kind == "classify" and not {"pixels", "metres"} <= keys <= {
            "pixels",
            "metres",
            "margin",
        }:
            raise ModelError(
                "A classify recipe needs a [chip] table of pixels, metres and, optionally, margin."
            )
        if not self.bases or not set(self.bases) <= {"post", "pre-post"}:
            raise ModelError('bases must list "post", "pre-post" or both.')


def bundled_recipes() -> list[str]:
    """Return the names of the recipes inside the package."""
    return sorted(path.stem for path in _BUNDLED.glob("*.toml"))


def _checked(cls: Any, values: dict[str, Any], where: str) -> Any:
    hints = get_type_hints(cls)
    for key, value in values.items():
        if key not in hints:
            close = difflib.get_close_matches(key, hints, 1)
            remedy = f"did you mean {close[0]}?" if close else "remove it."
            raise ModelError(f"{where} has the unknown setting {key}; {remedy}")
        hint = hints[key]
        if dataclasses.is_dataclass(hint) and isinstance(value, dict):
            values[key] = _checked(hint, value, where)
        elif get_origin(hint) is Literal:
            if value not in get_args(hint):
                raise ModelError(
                    f"{where}: {key} is {value!r}; use one of: {', '.join(get_args(hint))}."
                )
        elif not isinstance(value, (int, float) if hint is float else get_origin(hint) or hint):
            raise ModelError(f"{where}: {key} is {value!r}; give a value of type {hint.__name__}.")
    missing = {"task", "kind", "network"} & set(hints) - set(values)
    if missing:
        raise ModelError(f"{where} lacks {', '.join(sorted(missing))}; add it.")
    return cls(**values)


def load_recipe(name: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read a bundled recipe by name, or any by path. Keys such as `network.encoder` override it."""
    path = _BUNDLED / f"{name}.toml" if name in bundled_recipes() else Path(name)
    if not path.is_file():
        raise ModelError(
            f"No recipe {name}; give a TOML file, or one of: {', '.join(bundled_recipes())}."
        )
    try:
        values = {"name": path.stem, **tomllib.loads(path.read_text("utf-8-sig"))}
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise ModelError(f"{path} is not valid TOML ({error}); correct it.") from None
    if (base := values.pop("extends", None)) is not None:
        if base not in bundled_recipes():
            raise ModelError(
                f"{path} extends {base!r}; name one of: {', '.join(bundled_recipes())}."
            )
        values = {**dataclasses.asdict(load_recipe(base)), **values}
    for key, value in (overrides or {}).items():
        table, _, leaf = key.rpartition(".")
        target = values.setdefault(table, {}) if table else values
        if not isinstance(target, dict):
            raise ModelError(f"{table} is not a table, so {key} cannot be set.")
        target[leaf] = value
    recipe: Recipe = _checked(Recipe, values, f"The recipe {name}")
    return recipe
