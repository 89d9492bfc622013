"""Scores the whole of `infer`, alignment and doubt included, on real imagery that it never saw.

    python benchmarks/accuracy.py DATA [--model FILE] [--split val] [--only unseen bare ...]

DATA holds `xbd/`, `footprints/` and `aerial-quake/`. A building that gets no grade counts as wrong.
`unseen` trains the grader again without each event. With `--work DIR`, those models and their
features (9 GB) are kept for another run.
"""

from __future__ import annotations

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import rioxarray
import shapely
import unseen
from affine import Affine
from scenes import Grader, Rows, macro_f1, outlines
from sklearn.metrics import roc_auc_score

import geodamage
from geodamage.datasets.samples import Sample
from geodamage.datasets.splits import with_hold_out, with_validation
from geodamage.datasets.xbd import read_xbd
from geodamage.layers.matching import match_buildings
from geodamage.palette import GRADES


def step(scene: Sample, metres: float) -> tuple[float, float]:
    """Return an offset in a direction that is random, and the same in each run."""
    angle = np.random.default_rng(list(scene.image.name.encode())).uniform(0, 2 * np.pi)
    return metres * np.cos(angle), metres * np.sin(angle)


@dataclass
class Accuracy:
    """Each public method yields rows of a measure and its value."""

    data: Path
    grader: Grader
    split: str
    scenes: list[Sample]
    work: Path
    events: list[str]

    def _scored(self, event: str = "") -> list[Sample]:
        return [s for s in self.scenes if s.split == self.split and event in s.event]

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
            table = self.grader.given(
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
            table = self.grader.given(self._scored("santa-rosa"), lambda s, m=metres: points(s, m))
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
            truth, found = outlines(scene), self.grader.infer(scene.image).buildings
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
            grades = pd.concat([self.grader.infer(image).buildings.damage for image in images])
            alarms = grades.isin(GRADES[1:]).mean()
            yield f"Graded as damaged by bare `infer`, {name}", f"{alarms:.1%} of {len(grades):,}"

    def dry(self) -> Rows:
        for site in ("austin", "kampala"):
            result = self.grader.infer(self.data / f"footprints/{site}.tif", model="flood")
            mask = result.record.masks["flood"]
            shares = dict(zip(mask.classes, mask.shares, strict=True))
            wet = sum(shares[name] for name in ("flooded-building", "flooded-road", "water"))
            yield f"Water or flood by the flood model, {site}", f"{wet:.1%}"

    def quake(self) -> Rows:
        yield from unseen.quake(self.data, self.grader)

    def unseen(self) -> Rows:
        scenes = read_xbd(self.data / "xbd")
        yield from unseen.left_out(self.data, scenes, self.events, self.work)
        yield from unseen.cloud(self.data, scenes, self.work)
        yield from self.quake()


def main() -> None:
    groups = [name for name in vars(Accuracy) if not name.startswith("_")]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="damage")
    parser.add_argument("--split", choices=("test", "val"), default="test")
    parser.add_argument("--only", nargs="+", choices=groups, default=groups[:-1])
    parser.add_argument("--events", nargs="+", choices=unseen.EVENTS, default=unseen.EVENTS)
    parser.add_argument("--work", type=Path)
    options = parser.parse_args()
    training = geodamage.load_model(options.model).card.training
    scenes = with_validation(
        with_hold_out(read_xbd(options.data / "xbd"), training.get("hold_out", ())),
        training["recipe"]["validation"],
    )
    with tempfile.TemporaryDirectory() as scratch:
        grader = Grader(options.model, Path(scratch))
        work = options.work or Path(scratch)
        accuracy = Accuracy(options.data, grader, options.split, scenes, work, options.events)
        for group in options.only:
            for measure, value in getattr(accuracy, group)():
                print(f"| {measure} | {value} |", flush=True)


if __name__ == "__main__":
    main()
