"""A labelled image, and its pixels at a model's scale."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from ..box import Box
from ..errors import DatasetError
from ..grid import GSD_TOLERANCE, Grid
from ..imagery import ImageryOptions, Scene, Source, open_unsorted

__all__ = ["IGNORE", "Cache", "Loaded", "Sample", "check_labels", "load"]

IGNORE = 255


@dataclass(frozen=True)
class Sample:
    """One image with what is known of it: features with labels, a mask, or a label."""

    image: Path
    place: str
    """Samples of one place stay in one split."""
    event: str = ""
    split: str = "train"
    located: bool = True
    """False where the place is unknown, which keeps the sample out of validation."""
    pre: Path | None = None
    mask: Path | None = None
    features: np.ndarray | None = None
    features_crs: str | None = None
    """With no CRS, features are in the image's pixel coordinates."""
    labels: list[str | None] = field(default_factory=list)
    originals: list[str | None] = field(default_factory=list)
    is_chip: bool = False
    source: str = ""
    """The name of the raster that a chip was cut from, if known."""
    window: Box | None = None
    """The part of the image that is this sample, if not all."""
    gsd: float | None = None
    ground_width: float | None = None
    """The width in metres of an image that does not state its scale."""

    def scene(self, path: Path) -> Scene:
        scene = open_unsorted(path, ImageryOptions(gsd=self.gsd))
        if scene.grid.gsd > 0:
            return scene
        if self.ground_width is None:
            raise DatasetError(f"{path} has no scale; georeference it, or pass --set gsd=METRES.")
        return open_unsorted(path, ImageryOptions(gsd=self.ground_width / scene.grid.width))

    def read_mask(self) -> np.ndarray:
        source = Source.open(str(self.mask))
        if len(source.roles) > 1 or source.dtype != "uint8":
            raise DatasetError(
                f"{self.mask} is not one 8-bit band of class numbers; save the mask so."
            )
        mask: np.ndarray = source.read_tagged(source.grid.box, source.grid.box.shape)[0][0]
        return mask


class Cache:
    """Keeps decoded images in one temporary file, so a data set need not fit in memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._places: list[tuple[int, tuple[int, ...]]] = []
        self._bytes: np.ndarray | None = None

    def put(self, array: np.ndarray) -> int:
        self._places.append((self._file.seek(0, 2), array.shape))
        self._file.write(np.ascontiguousarray(array, np.uint8).data)
        self._file.flush()
        self._bytes = None
        return len(self._places) - 1

    def __getitem__(self, key: int) -> np.ndarray:
        if self._bytes is None:
            self._bytes = np.asarray(np.memmap(self._file, np.uint8, "r"))
        start, shape = self._places[key]
        return self._bytes[start : start + int(np.prod(shape))].reshape(shape)


@dataclass
class Loaded:
    """A sample's pixels on one grid, with its features in that grid's pixel coordinates."""

    grid: Grid
    rgb: np.ndarray
    valid: np.ndarray
    features: np.ndarray | None
    mask: np.ndarray | None


def load(sample: Sample, gsd: float, earlier: bool = False) -> Loaded:
    """Read a sample's later or earlier image at a ground pixel size, as inference would."""
    scene = sample.scene(sample.image)
    own = scene.grid
    grid = own.window(sample.window or own.box).at_gsd(gsd, GSD_TOLERANCE)
    if earlier and sample.pre:
        scene = sample.scene(sample.pre)
    pixels = scene.on(grid).read(grid.box)
    features = sample.features
    if features is not None:
        features = features if sample.features_crs else own.to_map(features)
        features = grid.to_pixels(features, sample.features_crs)
    mask = None
    if sample.mask:
        mask = sample.read_mask()
        if mask.shape != own.box.shape:
            raise DatasetError(f"{sample.mask} is not the size of {sample.image}; export it again.")
        mask = cv2.resize(mask, (grid.width, grid.height), interpolation=cv2.INTER_NEAREST_EXACT)
    return Loaded(grid, pixels.rgb, pixels.valid, features, mask)


def check_labels(samples: Sequence[Sample], classes: Sequence[str]) -> None:
    """Refuse a label that is none of the classes."""
    for sample in samples:
        for label in set(sample.labels) - {None, *classes}:
            raise DatasetError(
                f"{sample.image} has the label {label!r}, which is none of {', '.join(classes)}; "
                "correct it, or map it with crop --label-map."
            )
