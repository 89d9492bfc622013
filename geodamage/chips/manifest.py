"""The layout of a `crop` folder, and the manifest that accounts for every input row."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from .. import __version__
from ..files import unique_names
from ..formats.exports import write_csv
from ..formats.geopackage import write_layer
from ..imagery import Listing, View
from ..layers import without_collisions
from ..layers.places import places
from ..networks.tiling import NODATA
from .annotations import ANNOTATIONS, Annotated
from .batches import Cut
from .features import Features
from .splitting import BETWEEN, split_apart

__all__ = ["FORMAT", "Export"]

log = logging.getLogger(__name__)
FORMAT = 1
_SPLITS = ("train", "val", "test")


@dataclass
class Export:
    """Chips that were cut, by row: the features' rows, or the tiles' if `tiled`."""

    folder: Path
    view: View
    features: Features | None
    cuts: dict[int, Cut]
    tiled: bool
    paired: bool

    @cached_property
    def _extents(self) -> np.ndarray:
        return np.array([self.view.grid.outline_of(cut.grid) for cut in self.cuts.values()])

    def write(
        self,
        shares: Sequence[float],
        annotations: Sequence[str],
        imagery: Listing,
        credit: str | None,
    ) -> gpd.GeoDataFrame:
        """Move the chips to their places, write the files about them, and return the manifest."""
        grid, features = self.view.grid, self.features
        chips = self._chip_table(shares)
        self._move(chips)
        kept = chips["chip"].notna().to_numpy()
        if features and annotations:
            (self.folder / "annotations").mkdir()
            annotated = self._annotated(features, chips[kept])
            for kind in annotations:
                ANNOTATIONS[kind](self.folder / "annotations", annotated, features.classes)
        by_row = chips
        if self.tiled:
            manifest = gpd.GeoDataFrame(
                chips.reset_index(drop=True), geometry=grid.to_map(self._extents), crs=grid.crs
            )
            write_layer(self.folder / "tiles.gpkg", "tiles", manifest)
            if features:
                by_row = self._tile_of_each(features, chips[kept], self._extents[kept])
        if features:
            manifest = self._rows(features, by_row)
        write_layer(self.folder / "manifest.gpkg", "manifest", manifest)
        write_csv(self.folder / "manifest.csv", manifest)
        self._write_facts(list(chips.columns), annotations, imagery, credit)
        return manifest

    def _chip_table(self, shares: Sequence[float]) -> pd.DataFrame:
        cuts = self.cuts.values()
        # Chips that only share an edge share no pixel.
        ground = shapely.buffer(self._extents, -0.01, join_style="mitre")
        columns = {
            "chip": None,
            "status": "cropped",
            "coverage": [round(cut.coverage, 4) for cut in cuts],
            "source": [cut.source.name for cut in cuts],
            "place": places(ground),
        }
        chips = pd.DataFrame(columns, index=list(self.cuts))
        if shares:
            classes = self._class_values()
            splits = split_apart(ground, shares, classes)
            chips["split"] = [None if split == BETWEEN else _SPLITS[split] for split in splits]
            chips.loc[splits == BETWEEN, "status"] = "between-splits"
            # A place must not lie in two splits, or a model would seem to have seen its test data.
            chips["place"] = chips.groupby([chips["place"], splits]).ngroup() + 1
            self._warn_of_gaps(shares, splits, classes)
        return chips

    def _class_values(self) -> np.ndarray:
        """Return the class that each chip counts as when the splits are balanced."""
        if self.features is None:
            return np.zeros(len(self.cuts), int)
        if self.tiled:
            return self.features.rarest_on(self._extents)
        return self.features.values[list(self.cuts)]

    def _warn_of_gaps(
        self, shares: Sequence[float], splits: np.ndarray, values: np.ndarray
    ) -> None:
        labelled = self.features.classes if self.features and self.features.labels else []
        for split in np.flatnonzero(shares):
            absent = set(values) - set(values[splits == split])
            missing = [name for value, name in enumerate(labelled, 1) if value in absent]
            if split not in splits:
                problem = "is empty"
            elif missing and not self.tiled:
                problem = f"has no chip of {', '.join(missing)}"
            else:
                continue
            log.warning(
                "The %s split %s, because the chips cover too few separate places; "
                "use smaller chips or more ground.",
                _SPLITS[split],
                problem,
            )

    def _write_facts(
        self, columns: list[str], annotations: Sequence[str], imagery: Listing, credit: str | None
    ) -> None:
        features = self.features
        classes = []
        if self.tiled:
            classes = ["background", *features.classes] if features else ["background"]
        elif features and features.labels:
            classes = features.classes
            columns = [*columns, *_label_columns(features)]
        gsd = next(iter(self.cuts.values())).grid.gsd
        facts = {
            "format": FORMAT,
            "geodamage": __version__,
            "kind": "tiles" if self.tiled else "chips",
            "gsd": gsd if gsd > 0 else None,
            "columns": columns,
            "classes": classes,
            "annotations": list(annotations),
            "credit": credit,
            "imagery": asdict(imagery),
        }
        (self.folder / "dataset.json").write_text(json.dumps(facts, indent=1))

    def _move(self, chips: pd.DataFrame) -> None:
        """Move each chip's files to their folders, and note their paths in `chips`."""
        features = None if self.tiled else self.features
        classes = features.classes if features else []
        folders = dict(zip(classes, unique_names(classes), strict=True))
        columns = {"chips": "chip"}
        if self.paired:
            columns["pre"] = "pre_chip"
        if self.tiled and self.features:
            columns["masks"] = "mask"
        paths: dict[str, dict[int, str]] = {kind: {} for kind in columns}
        splits = chips.get("split", pd.Series("", chips.index)).to_dict()
        for row in chips.index[chips["status"] == "cropped"]:
            label = features.labels[row] if features and features.labels else ""
            name = features.names[row] if features else f"{row + 1:06}"
            for kind, files in self.cuts[row].files.items():
                if label is None:
                    place = PurePosixPath("unlabelled", kind)
                else:
                    place = PurePosixPath(kind, splits[row], folders.get(label, ""))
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
        for name, values in _label_columns(features).items():
            table[name] = pd.Series(values, dtype="string")
        table = pd.concat([table, without_collisions(features.frame, table.columns)], axis=1)
        return gpd.GeoDataFrame(
            table, geometry=gpd.GeoSeries(features.geometry, crs=self.view.grid.crs)
        )


def _label_columns(features: Features) -> dict[str, list[str | None]]:
    columns = {"label": features.labels, "original_label": features.originals}
    return {name: values for name, values in columns.items() if values}
