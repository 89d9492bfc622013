import json
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray
import shapely
from affine import Affine
from helpers import AFTER, BEFORE, OUTLINES, POINTS, UTM, at, layer, paired, read, save, stored
from rio_cogeo import cog_validate

import geodamage

GRADES = ["no-damage", "minor-damage", "major-damage", "destroyed"]
CHANCES = [f"p_{grade.replace('-', '_')}" for grade in GRADES]
COLUMNS = [
    "building_id",
    "status",
    "damage",
    "confidence",
    *CHANCES,
    "area_m2",
    "coverage",
    "basis",
    "source",
    "final_damage",
    "needs_review",
    "image_date",
]


@pytest.fixture(scope="module")
def truth():
    return gpd.read_file(OUTLINES).to_crs(UTM)


def test_the_bare_command_follows_the_contract(run, tmp_path):
    printed, folder = run("infer", AFTER), tmp_path / "after-assessment"
    assert (
        "at least" in printed
        and "--pre or --buildings" in printed
        and "after-assessment" in printed
    )
    assert {
        "buildings.gpkg",
        "damage.tif",
        "footprints.tif",
        "run.json",
        "project.qgz",
        "map.html",
        "reviews.gpkg",
    } <= {p.name for p in folder.iterdir()}
    assert [path.name for path in tmp_path.iterdir()] == [folder.name]
    table = stored(folder)
    assert (
        list(table.columns) == [*COLUMNS, "geometry"] and table.crs == UTM and table.is_valid.all()
    )
    assert table.area_m2.to_numpy() == pytest.approx(table.area.to_numpy(), rel=0.002)
    assert table.union_all().area == pytest.approx(table.area.sum())
    table = table[table.status == "assessed"]
    assert table[CHANCES].sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-4)
    assert (
        table.damage.tolist()
        == table.final_damage.tolist()
        == [GRADES[i] for i in table[CHANCES].to_numpy().argmax(axis=1)]
    )
    assert set(table.basis) == {"post"} and set(table.source) == {"after.tif"}
    with rasterio.open(folder / "damage.tif") as mask:
        assert (mask.transform, mask.shape, mask.nodata, mask.dtypes) == (
            at(0, 0),
            (640, 900),
            255,
            ("uint8",),
        )
        assert [
            GRADES[v - 1]
            for (v,) in mask.sample(shapely.get_coordinates(table.representative_point()))
        ] == table.damage.tolist()
        assert mask.colormap(1)[4][:3] == (176, 8, 60) and mask.tags(1)["CLASS_4"] == "destroyed"
        assert np.array_equal(mask.read() > 0, read(folder / "footprints.tif") == 1)
    assert cog_validate(folder / "damage.tif", quiet=True)[0]
    record = json.loads((folder / "run.json").read_text())
    assert record["counts"]["damage"]["destroyed"] == (table.damage == "destroyed").sum()
    assert all(
        len(model["sha256"]) == 64 and "NC" in model["terms"] for model in record["models"].values()
    )


def test_the_sample_gives_a_sensible_result(detected, given, truth):
    expected, found = paired(truth, detected.buildings)
    assert len(found) >= 0.95 * len(truth) and len(detected.buildings) <= 1.2 * len(truth)
    assert (expected.grade == found.damage).mean() >= 0.95 and set(found.basis) == {"pre-post"}
    assert (given.buildings.damage == truth.grade).mean() >= 0.95
    assert "Found at least" not in detected.summary() + given.summary()
    assert f"(needs_review): {given.buildings.needs_review.sum()}." in given.summary()


@pytest.mark.parametrize(("block", "workers"), [(64, 3), (900, 1), (4000, 2)])
def test_block_size_and_workers_never_change_the_result(detected, tmp_path, block, workers):
    result = geodamage.infer(
        AFTER, pre=BEFORE, block=block, workers=workers, map=False, device="cpu"
    )
    pd.testing.assert_frame_equal(result.buildings, detected.buildings, check_exact=True)
    for name in ("damage.tif", "footprints.tif"):
        assert (result.folder / name).read_bytes() == (detected.folder / name).read_bytes()


@pytest.mark.parametrize("options", [{"tile": 192, "overlap": 64, "block": 128}, {"tta": True}])
def test_buildings_on_seams_come_out_once_and_whole(truth, options):
    found = geodamage.infer(BEFORE, map=False, **options).buildings
    assert len(paired(truth, found, 0.65)[0]) >= 0.93 * len(truth)


def test_every_input_row_comes_out_once_in_order(tmp_path, truth):
    data = read(AFTER)
    data[:, :, 700:] = 0
    files = [
        save(tmp_path / "fine.tif", data, nodata=0),
        save(tmp_path / "overview.tif", data[:, :100, :100], at(0, 1000) @ Affine.scale(6)),
    ]
    home = truth.geometry.affine_transform((~at(0, 0)).to_shapely())[0]
    rows = {
        "home": (home, "assessed"),
        "twice": (home, "assessed"),
        "3d": (shapely.force_3d(home, 9), "assessed"),
        "parts": (shapely.MultiPolygon([home, shapely.box(600, 600, 604, 604)]), "assessed"),
        "bow tie": (
            shapely.Polygon(np.array(home.envelope.exterior.coords)[[0, 2, 1, 3]]),
            "assessed",
        ),
        "point": (home.centroid, "assessed"),
        "null": (None, "no-geometry"),
        "empty": (shapely.Polygon(), "no-geometry"),
        "far": (shapely.box(-900, 0, -870, 30), "outside"),
        "in the gap": (shapely.box(750, 100, 780, 130), "no-data"),
        "mostly in the gap": (shapely.box(690, 100, 730, 130), "no-data"),
        "point in the gap": ((701, 100), "no-data"),
        "overview": (shapely.box(100, 1100, 130, 1130), "too-coarse"),
    }
    given = layer(
        [shape for shape, _ in rows.values()], name=list(rows), Damage="theirs", fid=7
    ).set_axis(range(13, 0, -1))
    result = geodamage.infer(files, buildings=given.to_crs(4326), output="out")
    table = stored(result.folder)
    assert dict(zip(table.name, table.status, strict=True)) == {
        name: status for name, (_, status) in rows.items()
    }
    assert (
        table.name.tolist() == list(rows)
        and set(table.Damage_input) == {"theirs"}
        and set(table.fid_input) == {7}
    )
    assert table.damage.isna().equals(
        table.status != "assessed"
    ) and table.confidence.isna().equals(table.damage.isna())
    assert table.coverage[10] == pytest.approx(0.25, abs=0.02) and np.isnan(table.area_m2[5])
    assert (
        table.geometry[0].equals_exact(given.geometry.iloc[0], 1e-4)
        and not table.geometry[4].is_valid
    )
    mask = read(result.folder / "damage.tif")[0]
    assert (mask[115, 765], mask[300, 800], mask[630, 5]) == (5, 255, 0)
    assert result.counts["not-assessed"] == 7 and "overview.tif" in result.summary()


def test_a_point_is_graded_where_it_lies(truth):
    """Some intact homes here stand between destroyed ones. Each point is 3 m off centre."""
    angles = np.random.default_rng(0).uniform(0, 7, len(truth))
    points = gpd.points_from_xy(
        truth.centroid.x + 3 * np.cos(angles), truth.centroid.y + 3 * np.sin(angles), crs=UTM
    )
    found = geodamage.infer(AFTER, buildings=truth.set_geometry(points), map=False).buildings
    assert ((found.damage == "destroyed") == (truth.grade == "destroyed")).mean() >= 0.97
    assert found.area_m2.isna().all()


def test_the_later_image_serves_for_gaps_and_new_houses(tmp_path, truth):
    data = read(BEFORE)
    data[:, :, :180] = 0
    new = truth[(truth.grade == "no-damage") & (truth.centroid.x > 540_130)].geometry.iloc[0]
    left, bottom, right, top = (
        round(v)
        for v in shapely.affinity.affine_transform(new.buffer(4), (~at(0, 0)).to_shapely()).bounds
    )
    data[:, bottom:top, left:right] = np.array([100, 102, 72])[:, None, None]
    expected, found = paired(
        truth,
        geodamage.infer(AFTER, pre=save(tmp_path / "pre.tif", data, nodata=0), map=False).buildings,
    )
    assert len(found) >= 0.93 * len(truth)
    alone = (expected.centroid.x < 540_090) | expected.geom_equals(new)
    assert set(found.basis[alone]) == {"post"} and expected.geom_equals(new).any()
    assert set(found.basis[~alone & (expected.centroid.x > 540_105)]) == {"pre-post"}


def test_a_house_that_the_later_image_lacks_is_listed_not_assessed(tmp_path, truth):
    data = read(AFTER)
    data[:, :, 600:] = 0
    expected, found = paired(
        truth, geodamage.infer(save(tmp_path / "a.tif", data), pre=BEFORE, map=False).buildings
    )
    hidden = found[expected.centroid.x > 540_305]
    assert len(hidden) > 15 and set(hidden.status) == {"no-data"} and hidden.damage.isna().all()


def test_buildings_under_cloud_are_obscured(tmp_path, truth):
    data = read(AFTER).astype(float)
    opacity = np.clip((np.indices((640, 900))[1] - 450) / 60, 0, 0.98)
    cloudy = save(tmp_path / "a.tif", (data * (1 - opacity) + 225 * opacity).astype("uint8"))
    found = geodamage.infer(cloudy, pre=BEFORE, buildings=OUTLINES, map=False).buildings
    assert (
        set(found.status[truth.centroid.x > 540_265]) == {"obscured"}
        and found.damage[found.status == "obscured"].isna().all()
    )
    assert set(found.status[truth.centroid.x < 540_215]) == {"assessed"}


def test_shifts_are_corrected_and_recorded_without_moving_the_geometry(tmp_path, given, truth):
    moved = truth.set_geometry(truth.translate(6, -4))
    pre = save(tmp_path / "pre.tif", read(BEFORE), at(-8, 6))
    for options, metres in (({"buildings": moved}, 7.2), ({"buildings": truth, "pre": pre}, 5)):
        found = geodamage.infer(AFTER, overwrite=True, map=False, **options).buildings
        assert found.shift_m.median() == pytest.approx(metres, abs=1)
        assert (found.damage == truth.grade).mean() >= 0.95 and found.geom_equals(
            options["buildings"]
        ).all()
    assert given.buildings.shift_m.max() == 0


def test_strange_imagery_is_flagged(tmp_path, given):
    odd = save(
        tmp_path / "a.tif",
        (read(AFTER) * np.array([1.9, 0.6, 0.6])[:, None, None]).clip(0, 255).astype("uint8"),
    )
    summary = geodamage.infer(odd, buildings=OUTLINES, map=False).summary()
    assert "redder" in summary and "geodamage review" in summary
    assert not given.run["unfamiliar"]


def test_aoi(detected):
    aoi = layer([shapely.box(0, 0, 450, 320)]).to_crs(4326)
    result = geodamage.infer(AFTER, pre=BEFORE, aoi=aoi, map=False)
    inside = detected.buildings[
        detected.buildings.representative_point().within(aoi.to_crs(UTM).geometry[0])
    ]
    assert result.buildings.area_m2.tolist() == inside.area_m2.tolist()
    assert (read(result.folder / "damage.tif")[0, 360:] == 255).all()
    listed = geodamage.infer(AFTER, buildings=POINTS, aoi=aoi, map=False, overwrite=True).buildings
    assert (listed.status != "outside").tolist() == listed.within(
        aoi.to_crs(UTM).geometry[0]
    ).tolist()


def test_an_image_with_no_buildings_gives_an_empty_assessment(tmp_path, run):
    assert "0 buildings" in run(
        "infer", save(tmp_path / "a.tif", read(AFTER)[:, 390:430, 600:700]), "-o", "out"
    )
    assert (
        list(stored(tmp_path / "out").columns) == [*COLUMNS, "geometry"]
        and not read("out/damage.tif").any()
    )
    assert "report.html" in run("report", "out")


def test_photos_are_separate_jobs_in_pixel_coordinates(tmp_path, run, truth):
    for name in ("in/a.png", "in/more/a.png"):
        save(tmp_path / name, read(BEFORE), None, None, driver="PNG")
    assert "not totalled" in run("infer", "in", "--gsd", 0.5)
    for name in ("a", "a-2"):
        table = stored(tmp_path / "in-assessment" / name)
        assert table.crs is None and table.area_m2.to_numpy() == pytest.approx(
            table.area.to_numpy() / 4, abs=0.01
        )
        assert len(
            paired(
                truth, table.set_geometry(table.affine_transform(at(0, 0).to_shapely()), crs=UTM)
            )[0]
        ) >= 0.95 * len(truth)


def test_arrays_and_frames_give_the_files_result(given):
    arrays = [rioxarray.open_rasterio(path) for path in (AFTER, BEFORE)]
    result = geodamage.infer(arrays[0], pre=arrays[1], buildings=gpd.read_file(OUTLINES))
    assert result.buildings.confidence.equals(given.buildings.confidence)


def test_earlier_outputs_are_replaced_only_when_asked(detected, copy_of, run, refused):
    folder = copy_of(detected)
    (folder / "notes.txt").write_text("mine")
    assert "--overwrite" in refused("infer", AFTER, "-o", folder)
    assert "would be replaced" in refused(
        "infer", folder / "damage.tif", "--bands", 1, "-o", folder, "--overwrite"
    )
    run("infer", AFTER, "--buildings", POINTS, "-o", folder, "--overwrite", "--no-map")
    assert (
        (folder / "notes.txt").exists()
        and not (folder / "footprints.tif").exists()
        and not (folder / "map.html").exists()
    )


def test_only_the_ground_near_given_buildings_is_read(tmp_path, monkeypatch):
    from geodamage.imagery import Source

    files = [save(tmp_path / f"{n}.tif", read(AFTER), at(3000 * n, 0)) for n in range(3)]
    touched, original = set(), Source.read_tagged
    monkeypatch.setattr(
        Source,
        "read_tagged",
        lambda self, *a: touched.add(Path(self.path).name) or original(self, *a),
    )
    geodamage.infer(files, buildings=POINTS, map=False)
    assert touched == {"0.tif"}


def test_bad_models_and_options(tmp_path, refused):
    (tmp_path / "a.pt").write_bytes(b"\x80\x04cos\nsystem\n.")
    assert "not a geodamage model" in refused("infer", AFTER, "--model", "a.pt")
    assert "damage, flood, footprints" in refused("infer", AFTER, "--model", "nope")
    assert "both do the task damage" in refused(
        "infer", AFTER, "--model", "damage", "--model", "damage"
    )
    assert "--device tpu" in refused("infer", AFTER, "--device", "tpu")
    assert "--overlap" in refused("infer", AFTER, "--overlap", 400)
    assert "polygons" in refused("infer", AFTER, "--aoi", POINTS)
    assert "--frobnicate" in refused("infer", AFTER, "--frobnicate")
