"""Store a small example of every format with geodamage 0.1.0, and record what it reads back.

Run it with that release (commit 55ce342) installed, and never with a later one:

    python tests/released/make_format_1.py

It writes format-1.tar.xz beside itself, from a corner of the synthetic sample.
"""

import contextlib
import json
import tarfile
import tempfile
from pathlib import Path

import geopandas as gpd
import rasterio
import shapely
from geodamage.outputs.desk import Desk
from rasterio.windows import Window

import geodamage

HERE = Path(__file__).resolve().parent
DATA = HERE.parent.parent / "data"
CORNER = Window(120, 20, 480, 304)
CHANCES = ["p_no_damage", "p_minor_damage", "p_major_damage", "p_destroyed"]


def cut_sample():
    for name in ("before.tif", "after.tif"):
        with rasterio.open(DATA / name) as whole:
            profile = whole.profile | {
                "width": CORNER.width,
                "height": CORNER.height,
                "transform": whole.window_transform(CORNER),
            }
            with rasterio.open(name, "w", **profile) as corner:
                corner.write(whole.read(window=CORNER))
                corner.update_tags(**whole.tags())
                ground = shapely.box(*corner.bounds)
    homes = gpd.read_file(DATA / "outlines.geojson").to_crs(profile["crs"])
    homes = homes[homes.within(ground)]
    homes.to_file("homes.gpkg")
    return homes


def answers(model):
    """Return a model's probabilities for each home, with the earlier image and without."""
    result = {}
    for basis, pre in (("pre-post", "before.tif"), ("post", None)):
        with tempfile.TemporaryDirectory() as folder:
            found = geodamage.infer(
                "after.tif",
                pre=pre,
                buildings="homes.gpkg",
                model=model,
                align=False,
                map=False,
                output=folder,
            )
            result[basis] = found.buildings[CHANCES].to_numpy(float).round(5).tolist()
    return result


def store_models(homes):
    options = {"pre": "before.tif", "size": "18m", "label_field": "grade", "id_field": "parcel"}
    geodamage.crop("after.tif", "homes.gpkg", split="70/30", output="chips", **options)
    settings = {
        "network.encoder": "test_efficientnet",
        "network.stride": 8,
        "network.pretrained": False,
        "chip.pixels": 48,
        "chip.metres": 24,
        "chip.margin": 3,
        "samples": 96,
        "razed": 0.0,
        "optimizer": "adamw",
        "data": "The synthetic sample",
        "terms": "MIT",
    }
    model = "small.safetensors"
    geodamage.train("damage", "chips", output=model, epochs=4, lr=3e-3, settings=settings)
    geodamage.infer(
        "after.tif",
        pre="before.tif",
        buildings="homes.gpkg",
        model=model,
        map=False,
        output="adapted",
    )
    labels = homes.assign(grade=homes["grade"].replace("destroyed", "major-damage"))
    assert geodamage.adapt("adapted", labels=labels).model
    Desk(geodamage.Assessment("adapted")).judge(2, "minor-damage", "sample")


def store_reviews():
    """Give every kind of verdict, in the review page and by typing in a GIS."""
    result = geodamage.infer("after.tif", pre="before.tif", map=False, output="reviewed")
    desk = Desk(result)
    desk.judge(0, "minor-damage", "doubtful")
    desk.judge(0, "major-damage", "doubtful")
    desk.judge(1, "not-a-building", "doubtful")
    desk.judge(2, "unsure", "doubtful")
    desk.judge(3, "destroyed", "sample")
    result.reviews.add([shapely.Point(540_165, 4_299_940)], verdict="destroyed", added=True)
    desk.finish(0)
    geodamage.report("reviewed", export=["csv"])
    Path("reviewed/report.html").write_text("<p>The report, cut short to save space.</p>")
    with geodamage.outputs.geopackage.database(Path("reviewed/buildings.gpkg")) as connection:
        connection.execute(
            "UPDATE buildings SET final_damage = 'minor-damage' WHERE building_id = 6"
        )


def store_scenario():
    burn = geodamage.spread(
        fuel=DATA / "fuel.tif",
        ignition=(-122.53, 38.852),
        wind_speed=6,
        wind_from=45,
        hours=4,
        interval=2,
        runs=10,
        buildings="homes.gpkg",
        output="scenario",
    )
    Path("scenario/map.html").unlink()  # It is mostly a copy of Leaflet.
    return burn.sum(["y", "x"]).to_numpy().round(2).tolist()


def as_read(folder):
    assessment = geodamage.Assessment(folder)
    table = assessment.buildings[["building_id", "status", "damage", "final_damage"]]
    return {"counts": assessment.counts, "buildings": table.to_dict("list")}


def hide_own_paths():
    """Put made-up paths in the records, as if the folder had come from a colleague."""
    for record in Path().rglob("*.json"):
        text = record.read_text()
        for folder in (Path.cwd(), DATA):
            text = text.replace(str(folder), "/home/analyst/fire")
        record.write_text(text)


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    store_models(cut_sample())
    store_reviews()
    expected = {
        "burnt_cells": store_scenario(),
        "small.safetensors": answers("small.safetensors"),
        "adapted/adapted.safetensors": answers("adapted/adapted.safetensors"),
        "reviewed": as_read("reviewed"),
        "adapted": as_read("adapted"),
    }
    Path("expected.json").write_text(json.dumps(expected))
    hide_own_paths()
    with tarfile.open(HERE / "format-1.tar.xz", "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=without_owner)
