"""The survey stage: chooses the models of a run, and the scale at which they see a photo."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..errors import ModelError
from ..footprints import task as footprint_task
from ..imagery import Scene
from ..networks import Model, load_model

__all__ = ["Models", "choose_models", "with_scale"]

ModelName = str | os.PathLike[str] | Model


@dataclass(frozen=True)
class Models:
    """The models of a run, by task."""

    by_task: dict[str, Model]
    outliner: Model | None
    """The segmentation model whose mask gives the buildings, unless the user brought them."""

    @property
    def lead(self) -> Model:
        """The model that decides whether a building counts as assessed."""
        return self.by_task.get("damage") or [*self.by_task.values()][-1]

    def of_kind(self, kind: str) -> list[Model]:
        return [model for model in self.by_task.values() if model.card.kind == kind]


def choose_models(names: ModelName | Sequence[ModelName] | None, has_buildings: bool) -> Models:
    """Load the named models, and the bundled ones that they leave a place for."""
    named: dict[str, Model] = {}
    if isinstance(names, str | os.PathLike | Model):
        names = [names]
    for model in map(load_model, names or []):
        task = model.card.task
        if task in named:
            raise ModelError(
                f"{named[task].path.name} and {model.path.name} both do the task {task}; "
                "name only one."
            )
        if model.card.kind not in ("segment", "classify"):
            raise ModelError(f"{model.path.name} models fire spread; give it to geodamage spread.")
        named[task] = model
    if "damage" not in named and (not named or footprint_task.NAME in named):
        named["damage"] = load_model("damage")
    outliner = named.get(footprint_task.NAME)
    if outliner is None and "damage" not in named:
        # A model that labels buildings itself knows its imagery better than the general one does.
        outliner = next((model for model in named.values() if model.card.building_classes), None)
    if has_buildings:
        return Models(named, None)
    outliner = outliner or load_model(footprint_task.NAME)
    return Models({outliner.card.task: outliner, **named}, outliner)


def with_scale(scene: Scene, models: Models) -> Scene:
    """Return the scene itself if its scale is true, and else a copy with a scale to work at.

    An oblique photo gets the scale at its centre. A photo of unknown scale gets the one that a
    model trained on such photos expects.
    """
    source = scene.sources[0]
    grid, cards = source.grid, [model.card for model in models.by_task.values()]
    if not source.is_photo or (grid.gsd > 0 and not source.camera.oblique):
        return scene
    unit = grid.unit or source.camera.gsd
    if unit is None and all(card.photo_width for card in cards):
        unit = cards[0].gsd * (cards[0].photo_width or 0) / max(grid.width, grid.height)
    return Scene([replace(source, grid=replace(grid, unit=unit))], scene.keep)
