"""Nothing of the user's is lost, nothing stale is left, and the folder can be shared."""

import shutil
import zipfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
from affine import Affine
from helpers import BEFORE, at, read, save, stored
from incident import (
    assert_files_agree,
    by_id,
    draw,
    earlier_image,
    edit,
    flight,
    homes,
    judge,
    open_ground,
    part,
)

import geodamage
from geodamage.pipeline import gis_files
from geodamage.pipeline.regrade import regrade


def assess(**options):
    image = "a.tif" if Path("a.tif").exists() else flight("a.tif")
    options = {"buildings": homes(), "map": False, "output": "out", **options}
    return geodamage.infer(image, overwrite=True, **options)


def turn_grades_round(folder="out"):
    assessment = geodamage.Assessment(folder)
    chances, model = assessment.features.probabilities[:, ::-1], assessment.features.model
    regrade(assessment, chances, model, {}, 1)
    return assessment


def test_no_input_is_replaced(refused, run):
    assess()
    assert "would be replaced" in refused(
        "infer", "a.tif", "--buildings", "out/buildings.gpkg", "-o", "out", "--overwrite"
    )
    run("report", "out", "--export", "geojson")
    given = Path("out/buildings.geojson").read_bytes()
    assess(buildings="out/buildings.geojson")
    assert "would be replaced" in refused("report", "out", "--overwrite")
    geodamage.update("out", flight("b.tif", picture=BEFORE))
    assert Path("out/buildings.geojson").read_bytes() == given


def test_a_file_of_the_users_with_one_of_our_names_is_set_aside():
    Path("out").mkdir()
    for name in ("history.gpkg", "buildings.csv", "parcels.gpkg"):
        Path("out", name).write_text("mine")
    assert "history.gpkg." in assess().summary()
    assess()
    for name in ("set-aside/history.gpkg", "buildings.csv", "parcels.gpkg"):
        assert Path("out", name).read_text() == "mine"


def test_columns_layers_and_corrections_survive():
    assess().set_columns({"tarp": np.arange(len(homes())) == 2})
    edit("out", "ALTER TABLE buildings ADD COLUMN claim INTEGER")
    edit("out", "UPDATE buildings SET claim = 9007199254740993, use = 'barn' WHERE fid = 1")
    part().to_file("out/buildings.gpkg", layer="cordon")
    columns = geodamage.Assessment("out").buildings.columns.tolist()
    for step in (
        turn_grades_round,
        lambda: geodamage.update("out", flight("b.tif")),
        lambda: assess(buildings=homes()[::-1]),
    ):
        table = by_id(result := step())
        assert result.buildings.columns.tolist() == columns and table.tarp.idxmax() == 3
        assert table.claim.dropna().to_dict() == {1: 9007199254740993} and table.use[1] == "barn"
        assert len(gpd.read_file("out/buildings.gpkg", layer="cordon")) == 1
        assert len(pyogrio.read_dataframe("out/buildings.gpkg", layer="layer_styles")) == 1
    assess(buildings=homes()[1:])
    assert by_id(assess()).claim[1] == 9007199254740993


def test_a_result_given_as_buildings_keeps_its_ids_and_columns():
    assess(buildings=homes().assign(Damage="theirs"))
    first = stored(Path("out"))[::-1][:-2]
    again = assess(buildings=first, output="again").buildings
    assert again.columns.tolist() == first.columns.tolist()
    assert again.building_id.tolist() == first.building_id.tolist()


def test_files_with_earlier_grades_are_remade_or_removed():
    assess(map=True)
    geodamage.report("out", export=["csv", "kml"])
    geodamage.web_map("out")
    assert Path("out/report.html").exists()
    judge("out", {1: "minor-damage"})
    geodamage.web_map("out")
    assert not list(Path("out").glob("*.csv")) and not Path("out/report.html").exists()
    geodamage.report("out", export=["csv", "kml"], output="out/monday")
    geodamage.report("out", export=["csv"])
    with open("out/buildings.csv", "a") as export:
        export.write("my note")
    page = Path("out/map.html").read_bytes()
    summary = turn_grades_round().summary()
    assert "present grades: map.html" in summary and Path("out/map.html").read_bytes() != page
    assert "earlier grades: monday/report.html" in summary and not list(
        Path("out/monday").iterdir()
    )
    assert Path("out/set-aside/buildings.csv").read_text().endswith("my note")
    assert_files_agree("out")


def test_an_edit_made_during_a_run_is_never_lost(monkeypatch):
    assess()
    write = gis_files.write_project

    def meanwhile(change):
        monkeypatch.setattr(gis_files, "write_project", lambda *a: (change(), write(*a)))

    meanwhile(lambda: judge("out", {1: "minor-damage"}))
    assert assess().buildings.final_damage[0] == "minor-damage"
    assert_files_agree("out", derived=False)
    meanwhile(lambda: draw("out", open_ground(homes())[0].buffer(4)))
    with pytest.raises(geodamage.OutputError, match="edited during this run"):
        assess()
    assert len(stored(Path("out"))) == len(homes()) + 1


def test_a_folder_holds_no_absolute_path_and_can_be_moved(tmp_path, monkeypatch):
    job = tmp_path / "private" / "job"
    job.mkdir(parents=True)
    homes().to_file(job / "homes.gpkg")
    part().to_file(job / "area.gpkg")
    model = shutil.copy(geodamage.load_model("damage").path, job / "mine.safetensors")
    geodamage.infer(
        flight(job / "a.tif"),
        pre=earlier_image(job / "b.tif"),
        buildings=job / "homes.gpkg",
        aoi=job / "area.gpkg",
        model=model,
        output=job / "out",
    )
    geodamage.update(job / "out", flight(job / "next" / "a.tif", smoke=True))
    geodamage.report(job / "out")
    for path in filter(Path.is_file, (job / "out").rglob("*")):
        contents = [path.read_bytes()]
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                contents = list(map(archive.read, archive.namelist()))
        assert not any(b"private/" in content for content in contents), path
    alone = geodamage.Assessment(shutil.copytree(job / "out", "alone"))
    assert len(alone.open_imagery("post").sources) == 2
    monkeypatch.setenv("GEODAMAGE_CACHE", "another-computer")
    job.rename("moved")
    result = geodamage.update("moved/out", flight("c.tif"))
    assert set(result.buildings.basis) == {"pre-post"} and len(result.scenes["post"].sources) == 3


def test_a_flood_has_polygons_of_its_water():
    data, fine = read(flight("whole.tif")), at(0, 0) @ Affine.scale(0.25)
    left = save(Path("a.tif"), data[:, :, :200], fine)
    right = save(Path("b.tif"), data[:, :, 200:], fine @ Affine.translation(200, 0))
    geodamage.infer(left, model="flood", output="out", map=False)
    result = geodamage.update("out", right)
    mask = result.record.masks["flood"]
    with rasterio.open("out/flood.tif") as raster:
        assert raster.bounds == pytest.approx((540_000, 4_299_960, 540_056, 4_300_000), abs=0.3)
    areas = pd.Series(mask.areas_m2, mask.classes)
    for layer, name in (("water", "water"), ("flooded_roads", "flooded-road")):
        polygons = gpd.read_file("out/flood.gpkg", layer=layer)
        assert polygons.is_valid.all()
        assert polygons.area_m2.sum() == pytest.approx(areas[name], rel=0.05, abs=20)
    commonest = mask.classes.index(areas.idxmax())
    source = result.open_mask("flood").sources[0]
    extents = source.grid.to_pixels(result.coverage(), None)
    traced = gis_files.traced(source, extents, [commonest])
    assert sum(p.area for p in traced) * source.grid.gsd**2 == pytest.approx(areas.max(), rel=1e-3)
