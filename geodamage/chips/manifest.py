"""The layout of a `crop` folder, and the manifest that accounts for every input row."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from .. import __version__
from ..errors import LayerError
from ..files import unique_names
from ..formats.exports import write_csv
from ..formats.geopackage import write_layer
from ..imagery import View
from ..layers import column_named, in_crs, lacks_geometry, matching_rows, usable, without_collisions
from ..layers.attributes import as_text
from ..layers.places import places
from ..layers.scales import convert
from ..networks.tiling import NODATA
from .annotations import ANNOTATIONS, Annotated
from .batches import Cut, Shapes
from .splitting import split_apart

__all__ = ["FILES", "FORMAT", "Export", "Features"]

log = logging.getLogger(__name__)
FORMAT = 1
FILES = (
    "manifest.gpkg",
    "manifest.csv",
    "dataset.json",
    "tiles.gpkg",
    "chips",
    "pre",
    "masks",
    "unlabelled",
    "annotations",
)
_SPLITS = ("train", "val", "test")
_MAX_CLASSES = 254


@dataclass
class Features:
    """A layer's rows, with what `crop` makes of each."""

    frame: gpd.GeoDataFrame
    geometry: np.ndarray
    pixels: np.ndarray
    status: np.ndarray
    names: list[str]
    labels: list[str | None] | None
    originals: list[str | None] | None

    @classmethod
    def of(
        cls,
        frame: gpd.GeoDataFrame,
        name: str,
        view: View,
        label_field: str | None,
        label_map: str | None,
        id_field: str | None,
        where: str | None,
    ) -> Features:
        geometry = in_crs(frame, name, view.grid.crs)
        pixels = view.grid.to_pixels(usable(geometry), None)
        kept = matching_rows(frame, where) if where else np.ones(len(frame), bool)
        reasons = {
            "filtered": ~kept,
            "no-geometry": lacks_geometry(frame),
            "outside": ~view.reaches(pixels),
        }
        ids = (
            as_text(frame[column_named(frame, id_field, "--id-field")])
            if id_field
            else [None] * len(frame)
        )
        names = unique_names(text or f"{row:06}" for row, text in enumerate(ids, 1))
        labels = originals = (
            as_text(frame[column_named(frame, label_field, "--label-field")])
            if label_field
            else None
        )
        if originals and label_map:
            labels = convert(
                [text if keep else None for text, keep in zip(originals, kept, strict=True)],
                label_map,
            )
        features = cls(
            frame,
            geometry,
            pixels,
            np.select(list(reasons.values()), list(reasons), "no-data").astype(object),
            names,
            labels,
            originals if label_map else None,
        )
        if len(features.classes) > _MAX_CLASSES:
            raise LayerError(
                f"--label-field {label_field} has {len(features.classes):,} values, over the limit "
                f"of {_MAX_CLASSES} classes; name another column."
            )
        return features

    @cached_property
    def wanted(self) -> np.ndarray:
        return np.asarray(self.status == "no-data")

    @cached_property
    def classes(self) -> list[str]:
        if self.labels is None:
            return ["building"]
        return sorted(
            {
                label
                for label, wanted in zip(self.labels, self.wanted, strict=True)
                if label and wanted
            }
        )

    @cached_property
    def shapes(self) -> Shapes:
        numbers = {name: value for value, name in enumerate(self.classes, 1)}
        values = [
            numbers.get(label or "", NODATA)
            for label in self.labels or ["building"] * len(self.pixels)
        ]
        polygons = np.where(
            self.wanted & (shapely.area(self.pixels) > 0), self.pixels, np.array(None)
        )
        return Shapes(shapely.STRtree(polygons), np.array(values))


@dataclass
class Export:
    """Chips that were cut, by row: the features' rows, or the tiles' if `tiled`."""

    folder: Path
    view: View
    features: Features | None
    cuts: dict[int, Cut]
    tiled: bool
    paired: bool

    def write(self, shares: Sequence[float], annotations: Sequence[str]) -> gpd.GeoDataFrame:
        """Move the chips to their places, write the files about them, and return the manifest."""
        grid, features = self.view.grid, self.features
        extents = np.array([grid.outline_of(cut.grid) for cut in self.cuts.values()])
        chips = pd.DataFrame(
            {
                "chip": None,
                "status": "cropped",
                "coverage": [round(c.coverage, 4) for c in self.cuts.values()],
            },
            index=list(self.cuts),
        )
        chips["source"] = [cut.source.name for cut in self.cuts.values()]
        # Chips that only share an edge share no pixel.
        ground = shapely.buffer(extents, -0.01, join_style="mitre")
        chips["place"] = places(ground)
        if shares:
            splits = split_apart(ground, shares)
            chips["split"] = np.array([*_SPLITS, None])[splits]
            chips.loc[splits < 0, "status"] = "between-splits"
            for index in set(np.flatnonzero(shares)) - set(splits):
                log.warning(
                    (
                        "The %s split is empty, as the chips cover too few places; "
                        "use smaller chips or more ground."
                    ),
                    _SPLITS[index],
                )
        self._move(chips)
        kept = chips["chip"].notna().to_numpy()
        if features and annotations:
            (self.folder / "annotations").mkdir()
            annotated = self._annotated(features, chips[kept])
            for kind in annotations:
                ANNOTATIONS[kind](self.folder / "annotations", annotated, features.classes)
        if self.tiled:
            manifest = gpd.GeoDataFrame(
                chips.reset_index(drop=True), geometry=grid.to_map(extents), crs=grid.crs
            )
            write_layer(self.folder / "tiles.gpkg", "tiles", manifest)
        if features:
            manifest = self._rows(
                features,
                self._tile_of_each(features, chips[kept], extents[kept]) if self.tiled else chips,
            )
        write_layer(self.folder / "manifest.gpkg", "manifest", manifest)
        write_csv(self.folder / "manifest.csv", manifest)
        gsd = next(iter(self.cuts.values())).grid.gsd
        facts: dict[str, object] = {
            "format": FORMAT,
            "geodamage": __version__,
            "kind": "tiles" if self.tiled else "chips",
            "gsd": gsd if gsd > 0 else None,
        }
        labels = (
            {"label": features.labels, "original_label": features.originals}
            if features and not self.tiled
            else {}
        )
        facts["columns"] = [*chips.columns, *(name for name, values in labels.items() if values)]
        facts["classes"] = ["background"] * self.tiled + (
            features.classes if features and (self.tiled or features.labels) else []
        )
        (self.folder / "dataset.json").write_text(json.dumps(facts, indent=1))
        return manifest

    def _move(self, chips: pd.DataFrame) -> None:
        features = None if self.tiled else self.features
        folders = (
            dict(zip(features.classes, unique_names(features.classes), strict=True))
            if features
            else {}
        )
        columns = {
            "chips": "chip",
            **({"pre": "pre_chip"} if self.paired else {}),
            **({"masks": "mask"} if self.tiled and self.features else {}),
        }
        paths: dict[str, dict[int, str]] = {kind: {} for kind in columns}
        splits = chips.get("split", pd.Series("", chips.index)).to_dict()
        for row in chips.index[chips["status"] == "cropped"]:
            label = features.labels[row] if features and features.labels else ""
            name = features.names[row] if features else f"{row + 1:06}"
            for kind, files in self.cuts[row].files.items():
                place = (
                    PurePosixPath("unlabelled", kind)
                    if label is None
                    else PurePosixPath(kind, splits[row], folders.get(label, ""))
                )
                (self.folder / place).mkdir(parents=True, exist_ok=True)
                for file in files:
                    target = place / f"{name}.{file.name.partition('.')[2]}"
                    os.rename(file, self.folder / target)
                    if target.suffix in (".tif", ".png", ".jpg"):
                        paths[kind][row] = str(target)
        for kind, column in columns.items():
            chips[column] = pd.Series(paths[kind], dtype="string")

    def _annotated(self, features: Features, chips: pd.DataFrame) -> list[Annotated]:
        result = []
        for row, path in chips["chip"].items():
            grid = self.cuts[row].grid
            objects = [
                (shape, value - 1)
                for shape, value in features.shapes.on(self.view.grid, grid)
                if value != NODATA
            ]
            result.append(
                Annotated(path, chips["split"][row] if "split" in chips else None, grid, objects)
            )
        return result

    @staticmethod
    def _tile_of_each(features: Features, tiles: pd.DataFrame, extents: np.ndarray) -> pd.DataFrame:
        """Return, by feature row, the tile that holds most of it."""
        polygons = features.shapes.tree.geometries
        rows, found = shapely.STRtree(extents).query(polygons, "intersects")
        order = np.argsort(
            -shapely.area(shapely.intersection(polygons[rows], extents[found])), kind="stable"
        )
        best = tiles.iloc[found[order]].set_axis(rows[order])
        return best[~best.index.duplicated()]

    def _rows(self, features: Features, chips: pd.DataFrame) -> gpd.GeoDataFrame:
        table = chips.astype({"place": "Int64"}).reindex(range(len(features.frame)))
        table["status"] = table["status"].fillna(pd.Series(features.status))
        table["coverage"] = table["coverage"].astype(float).fillna(0)
        for name, values in (("label", features.labels), ("original_label", features.originals)):
            if values is not None:
                table[name] = pd.Series(values, dtype="string")
        table = pd.concat([table, without_collisions(features.frame, table.columns)], axis=1)
        return gpd.GeoDataFrame(
            table, geometry=gpd.GeoSeries(features.geometry, crs=self.view.grid.crs)
        )
