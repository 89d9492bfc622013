"""The grader on events that it never saw: each is left out of training in turn."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import cv2
import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
import torch
from affine import Affine
from scenes import Grader, Rows, macro_f1, outlines
from sklearn.metrics import roc_auc_score

from geodamage.datasets.layouts import read_data
from geodamage.datasets.samples import Sample
from geodamage.datasets.splits import with_hold_out
from geodamage.evaluation.metrics import calibration_error
from geodamage.palette import CHANCE_COLUMNS, GRADES
from geodamage.training.recipes import load_recipe
from geodamage.training.trainer import train_model
from geodamage.workers import worker_count

EVENTS = ("santa-rosa", "michael", "harvey", "matthew", "joplin", "palu")
_CLOUDY_SCENE = "hurricane-florence_00000009"
_QUAKE_SIDE, _QUAKE_GSD = 88, 0.2


def left_out_model(data: Path, event: str, work: Path) -> Path:
    """Train the `damage` recipe without an event, unless `work` holds that model already."""
    path = work / f"without-{event}.safetensors"
    if not path.exists():
        recipe = load_recipe("damage", {"cache": str(work / "features")})
        samples = read_data([data / "xbd", data / "footprints"], dataclasses.asdict(recipe))[0]
        samples = [s for s in with_hold_out(samples, event) if s.split != "test"]

        def note(model):
            model.card.training["hold_out"] = [event]

        train_model(recipe, samples, path, torch.device("cpu"), worker_count(None), note)
    return path


def _damaged_or_not(table: pd.DataFrame) -> str:
    known = table[table.grade.notna()]
    truth = known.grade != "no-damage"
    right = ((known.damage != "no-damage") == truth) & known.damage.notna()
    auc = roc_auc_score(truth, 1 - known.p_no_damage.fillna(0.5))
    return f"accuracy {right.mean():.3f}, AUC {auc:.3f}"


def _doubt(table: pd.DataFrame) -> str:
    """Describe the calibration, and the grave errors that `needs_review` leaves unflagged."""
    known = table[table.grade.notna()]
    graded = known[known.damage.notna()]
    truth = graded.grade.map(GRADES.index).to_numpy()
    error = calibration_error(truth, graded[list(CHANCE_COLUMNS)].to_numpy(float))
    others = graded[~graded.needs_review]
    ends = ("no-damage", "destroyed")
    grave = others.grade.isin(ends) & others.damage.isin(ends) & (others.grade != others.damage)
    return (
        f"calibration error {error:.3f}; {known.needs_review.mean():.0%} need review; "
        f"{grave.mean():.1%} of the others are grave errors; "
        f"{known.unfamiliar.mean():.0%} are in scenes called unfamiliar"
    )


def _destroyed(table: pd.DataFrame) -> str:
    lost = table.damage[table.grade == "destroyed"].fillna("")
    called = (table.damage[table.grade.notna()] == "destroyed").sum()
    return (
        f"{len(lost):,} are destroyed and {called:,} graded so; of the destroyed, "
        f"{(lost == 'destroyed').sum():,} are found and {(lost == 'no-damage').sum():,} "
        "graded undamaged"
    )


def _counts(grader: Grader, scenes: list[Sample]) -> str:
    found = pd.concat([grader.infer(s.image, pre=s.pre).buildings.damage for s in scenes])
    truth = [label for scene in scenes for label in scene.labels]
    return (
        f"{len(found):,} buildings for {len(truth):,}; "
        f"{(found == 'destroyed').sum():,} destroyed for {truth.count('destroyed'):,}"
    )


def left_out(data: Path, scenes: list[Sample], events: list[str], work: Path) -> Rows:
    """Score every scene of each event with a grader that was trained without that event."""
    tables = []
    for event in events:
        grader = Grader(left_out_model(data, event, work), work / event)
        own = [scene for scene in scenes if event in scene.event]
        table = grader.given(own, lambda s: {"pre": s.pre, "buildings": outlines(s)})
        tables.append(table)
        yield f"{event}, both images", f"macro-F1 {macro_f1(table):.3f}, {_damaged_or_not(table)}"
        yield f"{event}, destroyed buildings", _destroyed(table)
        yield f"{event}, doubt", _doubt(table)
        yield f"{event}, outlines detected on both dates", _counts(grader, own)
        if event == "santa-rosa":
            alone = grader.given(own, lambda s: {"buildings": outlines(s)})
            yield f"{event}, later image alone", _damaged_or_not(alone)
    yield "All these events together", _doubt(pd.concat(tables))


def cloud(data: Path, scenes: list[Sample], work: Path) -> Rows:
    """Score the buildings under real cloud, with a grader that has seen only painted cloud."""
    grader = Grader(left_out_model(data, "florence", work), work / "florence")
    own = [scene for scene in scenes if scene.image.name.startswith(_CLOUDY_SCENE)]
    table = grader.given(own, lambda s: {"pre": s.pre, "buildings": outlines(s)})
    hidden = table[table.grade.isna()]
    counts = hidden.damage.fillna(hidden.status).value_counts().to_dict()
    yield f"Florence left out, {len(hidden)} unclassifiable buildings under cloud", str(counts)


def quake(data: Path, grader: Grader) -> Rows:
    """Score sharp aerial chips. Each is padded with its mirror images and laid on one grid."""
    files = sorted((data / "aerial-quake").glob("*/*.jpg"))
    cell, columns = 3 * _QUAKE_SIDE, 40
    picture = np.zeros((-(-len(files) // columns) * cell, columns * cell, 3), np.uint8)
    squares = []
    for number, path in enumerate(files):
        row, column = (cell * place for place in divmod(number, columns))
        chip = cv2.resize(cv2.imread(str(path))[..., ::-1], (_QUAKE_SIDE, _QUAKE_SIDE))
        padding = [(_QUAKE_SIDE, _QUAKE_SIDE)] * 2 + [(0, 0)]
        picture[row : row + cell, column : column + cell] = np.pad(chip, padding, "symmetric")
        middle = shapely.Point(column + cell / 2, row + cell / 2)
        squares.append(middle.buffer(_QUAKE_SIDE / 3, cap_style="square"))
    transform = Affine(_QUAKE_GSD, 0, 340_000, 0, -_QUAKE_GSD, 2_990_000)
    path = grader.work / "quake.tif"
    height, width = picture.shape[:2]
    with rasterio.open(
        path, "w", "GTiff", width, height, 3, "EPSG:32648", transform, "uint8", tiled=True
    ) as raster:
        raster.write(picture.transpose(2, 0, 1))
    shapes = gpd.GeoSeries(squares, crs="EPSG:32648").affine_transform(transform.to_shapely())
    given = gpd.GeoDataFrame({"grade": [file.parent.name for file in files]}, geometry=shapes)
    result = grader.infer(path, buildings=given)
    table = result.buildings
    lost, intact = (table[table.grade == grade] for grade in ("destroyed", "no-damage"))
    missed = lost.damage.fillna("") == "no-damage"
    yield (
        "aerial-quake, destroyed graded undamaged",
        f"{missed.mean():.1%}; {(missed & ~lost.needs_review).mean():.1%} without needs_review",
    )
    alarms = intact.damage.isin(GRADES[2:]).mean()
    yield "aerial-quake, undamaged graded major or destroyed", f"{alarms:.1%}"
    yield "aerial-quake, destroyed or undamaged", _damaged_or_not(pd.concat([lost, intact]))
    yield "aerial-quake, called unfamiliar", str(result.record.unfamiliar)
