"""Scores the whole of `infer`, alignment and doubt included, on real imagery that it never saw.

    python benchmarks/accuracy.py DATA [--model FILE] [--split val] [--only shifts bare ...]

DATA holds `xbd/` and `footprints/`. A building that gets no grade counts as wrong. A model trained
with `--hold-out` is scored on every scene of that event. `adapt` needs one that left Michael out.
"""

from __future__ import annotations

import argparse
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import rioxarray
import shapely
from affine import Affine
from sklearn.metrics import f1_score, roc_auc_score

import geodamage
from geodamage.datasets.samples import Sample
from geodamage.datasets.splits import with_hold_out, with_validation
from geodamage.datasets.xbd import read_xbd
from geodamage.layers.matching import match_buildings
from geodamage.palette import GRADES

Rows = Iterator[tuple[str, str]]
DRAWS = 5


def outlines(scene: Sample) -> gpd.GeoDataFrame:
    """Return a scene's true buildings with their grades, in its own CRS or pixels."""
    with rasterio.open(scene.image) as raster:
        shapes = gpd.GeoSeries(scene.features, crs=raster.crs)
        placed = shapes.affine_transform(raster.transform.to_shapely())
    return gpd.GeoDataFrame({"grade": scene.labels}, geometry=placed)


def step(scene: Sample, metres: float) -> tuple[float, float]:
    """Return an offset in a direction that is random, and the same in each run."""
    angle = np.random.default_rng(list(scene.image.name.encode())).uniform(0, 2 * np.pi)
    return metres * np.cos(angle), metres * np.sin(angle)


def macro_f1(table: pd.DataFrame) -> float:
    known = table[table.grade.notna()]
    return f1_score(known.grade, known.damage.fillna(""), labels=GRADES, average="macro")


@dataclass
class Accuracy:
    """Each public method yields rows of a measure and its value."""

    data: Path
    model: str
    split: str
    scenes: list[Sample]
    work: Path

    def _scored(self, event: str = "") -> list[Sample]:
        return [s for s in self.scenes if s.split == self.split and event in s.event]

    def _infer(self, raster: object, **options: object) -> geodamage.Assessment:
        options = {"model": self.model, "output": self.work / "assessment", **options}
        return geodamage.infer(raster, overwrite=True, map=False, gsd=0.48, **options)

    def _given(self, scenes: list[Sample], options: object) -> pd.DataFrame:
        results = (self._infer(s.image, **options(s)).buildings for s in scenes if len(s.features))
        return pd.concat([pd.DataFrame(table).drop(columns="geometry") for table in results])

    def shifts(self) -> Rows:
        def moved_outlines(scene: Sample) -> dict:
            given = outlines(scene)
            return {"buildings": given.set_geometry(given.translate(*step(scene, 5)))}

        def moved_image(scene: Sample) -> dict:
            image = rioxarray.open_rasterio(scene.pre)
            east, north = step(scene, 5)
            place = Affine.translation(east, north) @ image.rio.transform()
            image = image.assign_coords(x=image.x + east, y=image.y + north)
            return {"pre": image.rio.write_transform(place)}

        changes = {
            "as labelled": lambda _: {},
            "outlines 5 m off": moved_outlines,
            "earlier image 5 m off": moved_image,
        }
        for name, change in changes.items():
            table = self._given(
                [scene for scene in self._scored() if scene.located],
                lambda s, change=change: {"pre": s.pre, "buildings": outlines(s), **change(s)},
            )
            hidden = (table.status == "obscured").mean()
            yield f"Macro-F1, both images, {name}", f"{macro_f1(table):.3f}; {hidden:.1%} obscured"

    def points(self) -> Rows:
        def points(scene: Sample, metres: float) -> dict:
            given, rng = outlines(scene), np.random.default_rng(len(scene.features))
            angles = rng.uniform(0, 2 * np.pi, len(given))
            units = metres / (1 if given.crs else 0.48)
            xy = shapely.get_coordinates(given.centroid)
            xy += units * np.column_stack([np.cos(angles), np.sin(angles)])
            return {"buildings": given.set_geometry(shapely.points(xy), crs=given.crs)}

        for metres in (0, 3):
            table = self._given(self._scored("santa-rosa"), lambda s, m=metres: points(s, m))
            table = table[table.grade.notna()]
            truth, chance = table.grade != "no-damage", 1 - table.p_no_damage
            right = ((table.damage != "no-damage") == truth) & table.damage.notna()
            yield (
                f"Santa Rosa, damaged or not, post only, points {metres} m off",
                f"accuracy {right.mean():.3f}, AUC {roc_auc_score(truth, chance.fillna(0.5)):.3f}",
            )

    def bare(self) -> Rows:
        tallies = {"IoU 0.5": np.zeros(3), "position": np.zeros(3)}
        for scene in self._scored("santa-rosa"):
            truth, found = outlines(scene), self._infer(scene.image).buildings
            burnt = (truth.grade == "destroyed").to_numpy()
            called = (found.damage == "destroyed").to_numpy(bool, na_value=False)
            for name, shapes in zip(tallies, (truth.geometry, truth.centroid), strict=True):
                true, own = match_buildings(shapes.to_numpy(), found.geometry.to_numpy())
                tallies[name] += (burnt[true] & called[own]).sum(), burnt.sum(), called.sum()
        for name, (right, true, called) in tallies.items():
            yield (
                f"Santa Rosa's destroyed buildings by bare `infer`, matched by {name}",
                f"recall {right / true:.3f}, precision {right / called:.3f}",
            )

    def undamaged(self) -> Rows:
        groups = {"pre-event images": [scene.pre for scene in self._scored()]}
        if self.split == "test":
            groups |= {n: [self.data / f"footprints/{n}.tif"] for n in ("austin", "kampala")}
        for name, images in groups.items():
            grades = pd.concat([self._infer(image).buildings.damage for image in images])
            alarms = grades.isin(GRADES[1:]).mean()
            yield f"Graded as damaged by bare `infer`, {name}", f"{alarms:.1%} of {len(grades):,}"

    def adapt(self) -> Rows:
        """Labels come from Michael's training places, and scores from its test places."""
        scenes = [s for s in read_xbd(self.data / "xbd") if "michael" in s.event and s.located]
        scenes = [s for s in scenes if s.split == "test"] + [
            s for s in scenes if s.split == "train"
        ][::3]
        parts = [outlines(s).assign(split=s.split).to_crs(4326) for s in scenes if len(s.features)]
        given, images = pd.concat(parts, ignore_index=True), [s.image for s in scenes]
        options = {"pre": [s.pre for s in scenes], "buildings": given}

        def score(result: geodamage.Assessment) -> float:
            return macro_f1(result.buildings.query("split == 'test'"))

        bundled = self._infer(images, **options, model="damage")
        yield "Michael, the bundled model", f"macro-F1 {score(bundled):.3f}"
        started, first = time.perf_counter(), self._infer(images, **options)
        seconds = time.perf_counter() - started
        yield "Michael, no labels", f"macro-F1 {score(first):.3f} in {seconds:.0f} s"
        pool = given[(given.split == "train") & given.grade.notna()]
        for count in (25, 100, 400):
            scores, seconds = [], 0.0
            for seed in range(DRAWS):
                folder = shutil.copytree(first.folder, self.work / f"{count}-{seed}")
                started, labels = time.perf_counter(), pool.sample(count, random_state=seed)
                result = geodamage.adapt(folder, labels=labels, label_field="grade")
                seconds = max(seconds, time.perf_counter() - started)
                scores.append(score(result.assessment))
            yield (
                f"Michael, {count} labels, {DRAWS} draws",
                f"macro-F1 {np.mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f}) "
                f"in at most {seconds:.0f} s",
            )


def main() -> None:
    groups = [name for name in vars(Accuracy) if not name.startswith("_")]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="damage")
    parser.add_argument("--split", choices=("test", "val"), default="test")
    parser.add_argument("--only", nargs="+", choices=groups, default=groups[:-1])
    options = parser.parse_args()
    training = geodamage.load_model(options.model).card.training
    scenes = with_validation(
        with_hold_out(read_xbd(options.data / "xbd"), training.get("hold_out", ())),
        training["recipe"]["validation"],
    )
    with tempfile.TemporaryDirectory() as work:
        accuracy = Accuracy(options.data, options.model, options.split, scenes, Path(work))
        for group in options.only:
            for measure, value in getattr(accuracy, group)():
                print(f"| {measure} | {value} |", flush=True)


if __name__ == "__main__":
    main()
