"""Random views of labelled buildings, some of them painted over to show damage or cloud."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import shapely

from ..datasets.labelled_chips import Chips, Example
from ..imagery import windows
from . import augment, occlusion, ruins
from .recipes import Recipe

__all__ = ["ChipViews"]

_CLEARANCE_M = 3.0
_UNLABELLED_SITE_FACTOR = 3
"""How much more often ruins are painted where the data has only intact buildings to offer."""


class ChipViews:
    """Cuts a classifier's training chips, each with the label that fits what it shows."""

    def __init__(self, chips: Chips, recipe: Recipe) -> None:
        self.chips, self.recipe = chips, recipe
        self.paired = "pre-post" in chips.bases
        self.trees = self._find_trees() if recipe.obscured else []
        self.built: dict[int, list[shapely.Geometry]] = defaultdict(list)
        for example in chips.examples:
            self.built[example.post].append(example.geometry)

    def labelled(self, rng: np.random.Generator, example: Example) -> tuple[np.ndarray, int]:
        """Return a view and its label. A painted ruin has the last class, and cloud one more."""
        recipe, classes = self.recipe, len(self.chips.card.classes)
        ground, collapsed, label = None, False, example.label
        if label == 0 and example.geometry.area > 0:
            factor = _UNLABELLED_SITE_FACTOR if example.sample.pre == example.sample.image else 1
            if recipe.razed and rng.random() < recipe.razed * factor:
                ground = self._bare_ground(rng, example)
            collapsed = bool(recipe.rubble) and rng.random() < recipe.rubble * factor
            if ground is not None or collapsed:
                label = classes - 1
        as_point = rng.random() < recipe.as_points
        chip = self.view(rng, example, as_point, ground, collapsed)
        if rng.random() < recipe.obscured:
            chip[..., :3] = self._hidden(rng, chip[..., :3], chip[..., 3])
            label = classes
        return chip, label

    def view(
        self,
        rng: np.random.Generator,
        example: Example,
        as_point: bool = False,
        ground: np.ndarray | None = None,
        collapsed: bool = False,
    ) -> np.ndarray:
        """Return a random view of a building, perhaps as rubble or with `ground` laid over it."""
        settings, pixels, geometry = self.recipe.augment, self.chips.spec.pixels, example.geometry
        if as_point:
            middle = shapely.get_coordinates(geometry.centroid)[0]
            geometry = shapely.Point(middle + rng.normal(0, 0.15 * geometry.area**0.5, 2))
        window = augment.window(settings, rng, *self.chips.place(geometry, example.gsd), pixels)

        def image(key: int, step: np.ndarray) -> np.ndarray:
            return windows.cut(self.chips.cache[key], windows.shifted(window, step), pixels)

        def mask(shape: shapely.Geometry) -> np.ndarray:
            rings = windows.rings_of(np.array([shape]), example.gsd)[0]
            return windows.focus(rings, window, pixels)

        offset = rng.normal(0, settings.shift / example.gsd, 2)
        post = image(example.post, offset + rng.normal(0, settings.misalign / example.gsd, 2))
        if ground is not None:
            post = ruins.razed(rng, post, mask(example.geometry), image(example.post, ground))
        if collapsed:
            post = ruins.rubble(rng, post, mask(example.geometry))
        pre = None
        if self.paired and example.pre is not None:
            pre = augment.recolour(settings, rng, image(example.pre, offset))
        return windows.stack(augment.recolour(settings, rng, post), mask(geometry), pre)

    def _hidden(
        self, rng: np.random.Generator, image: np.ndarray, building: np.ndarray
    ) -> np.ndarray:
        chance = rng.random()
        if self.trees and chance < 0.25:
            trees = self.trees[rng.integers(len(self.trees))]
            trees = augment.recolour(self.recipe.augment, rng, trees)
            return occlusion.under_canopy(rng, image, building, trees)
        if chance > 0.8:
            return occlusion.deep_shadow(rng, image, building)
        return occlusion.cloud(rng, image, building)

    def _find_trees(self) -> list[np.ndarray]:
        """Return chips of unbroken canopy from the images."""
        rng, spec, trees = np.random.default_rng(0), self.chips.spec, []
        images = list({example.post: example.gsd for example in self.chips.examples}.items())
        for index in rng.integers(max(len(images), 1), size=min(60 * len(images), 10_000)):
            key, gsd = images[index]
            image = self.chips.cache[key]
            place = rng.random(2) * image.shape[1::-1]
            window = windows.square(place, spec.metres / gsd, spec.pixels)
            chip = windows.cut(image, window, spec.pixels)
            if occlusion.is_canopy(chip):
                trees.append(chip)
        return trees

    def _bare_ground(self, rng: np.random.Generator, example: Example) -> np.ndarray | None:
        """Return a step, in pixels, from a building to open ground of its size, if any is near."""
        image = self.chips.cache[example.post]
        centre, size = windows.centres(np.array([example.geometry]))
        side = size.max() + _CLEARANCE_M / example.gsd
        for step in rng.normal(0, 2 * side, (12, 2)):
            place = centre[0] + step
            patch = windows.cut(image, windows.square(place, side, 16), 16)
            clear = shapely.box(*(place - side / 2), *(place + side / 2))
            seen = patch.any(axis=2).all() and occlusion.leafy_share(patch) < 0.3
            if seen and not shapely.intersects(self.built[example.post], clear).any():
                return np.asarray(step)
        return None
