import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from affine import Affine
from helpers import AFTER, BEFORE, OUTLINES, POINTS, at, layer, noise, read, save, warped
from hypothesis import given
from hypothesis import strategies as st

import geodamage
from geodamage.chips.splitting import split_apart
from geodamage.imagery import Source


def chip(manifest, row=0, column="chip"):
    return rasterio.open(Path(manifest.attrs["folder"], manifest[column][row]))


@pytest.mark.parametrize(
    ("bands", "dtype"), [(3, "uint8"), (1, "int16"), (4, "uint8"), (8, "uint16"), (3, "float32")]
)
@pytest.mark.parametrize(
    "transform", [at(0, 0), at(0, 0) @ Affine.rotation(25), at(0, 200) @ Affine.scale(1, -1)]
)
def test_chips_equal_a_plain_rasterio_read(tmp_path, bands, dtype, transform):
    source = save(tmp_path / "a.tif", noise(bands=bands, dtype=dtype), transform)
    points = gpd.GeoSeries(
        [shapely.Point(transform @ xy) for xy in [(100.2, 80.3), (200.4, 150.1)]], crs=32610
    )
    manifest = geodamage.crop(source, points, size=64)
    for row, window in enumerate([((48, 112), (68, 132)), ((118, 182), (168, 232))]):
        with chip(manifest, row) as found, rasterio.open(source) as raster:
            assert (
                np.array_equal(found.read(), raster.read(window=window))
                and found.dtypes == raster.dtypes
            )
            assert (
                found.transform.almost_equals(raster.window_transform(window))
                and found.crs == raster.crs
            )
            assert found.dataset_mask().min() == 255


def test_a_chip_keeps_its_date_and_opens_without_a_warning(caplog):
    with chip(geodamage.crop(AFTER, POINTS, size=32)) as found:
        assert found.tags()["ACQUISITION_DATE"] == str(Source.open(str(AFTER)).date)
    assert not [record for record in caplog.records if record.name.startswith("rasterio")]


def test_a_chip_over_the_edge_is_padded_and_masked():
    manifest = geodamage.crop(AFTER, layer([(10, 20)]), size=100)
    with chip(manifest) as found:
        assert found.transform == at(-40, -30) and manifest.coverage[0] == 0.42
        assert np.array_equal(
            found.read(), read(AFTER, window=((-30, 70), (-40, 60)), boundless=True)
        )
        assert (
            np.count_nonzero(found.dataset_mask())
            == np.count_nonzero(found.dataset_mask()[30:, 40:])
            == 4200
        )


def test_a_chip_across_two_files_is_whole(tmp_path):
    data = noise()
    save(tmp_path / "in/a.tif", data[:, :, :160])
    save(tmp_path / "in/b.tif", data[:, :, 140:], at(140, 0))
    with chip(geodamage.crop("in", layer([(155, 100)]), size=100)) as found:
        assert np.array_equal(found.read(), data[:, 50:150, 105:205]) and found.dataset_mask().all()


def test_every_row_is_accounted_for_and_no_file_escapes(tmp_path, run):
    data = read(AFTER)
    data[:, :, 700:] = 0
    box = shapely.box(100, 100, 130, 120)
    shapes = [
        (50, 50),
        None,
        shapely.Point(),
        (5000, 50),
        (800, 50),
        shapely.Polygon([(0, 0), (30, 30), (30, 0), (0, 30)]),
        shapely.MultiPolygon([box, shapely.box(400, 400, 410, 410)]),
        shapely.force_3d(box, 7),
        (60, 60),
    ]
    ids = ["../../x", "b", "c", "d", "e", "same", "SAME", None, "skip"]
    layer(shapes, id=ids, Status=["=1+1"] * 9, kind=["/tmp/a"] * 9).to_file("a.gpkg")
    run(
        "crop",
        save(tmp_path / "a.tif", data, nodata=0),
        "--points",
        "a.gpkg",
        "--id-field",
        "id",
        "--label-field",
        "kind",
        "--where",
        "id IS NOT 'skip'",
        "--size",
        40,
        "-o",
        "out",
    )
    manifest, twin = gpd.read_file("out/manifest.gpkg"), pd.read_csv("out/manifest.csv")
    assert manifest.status.tolist() == [
        "cropped",
        "no-geometry",
        "no-geometry",
        "outside",
        "no-data",
        "cropped",
        "cropped",
        "cropped",
        "filtered",
    ]
    assert manifest.id.fillna("").tolist() == [i or "" for i in ids] and set(
        manifest.Status_input
    ) == {"=1+1"}
    assert twin.status.tolist() == manifest.status.tolist() and set(twin.Status_input) == {"'=1+1"}
    assert {tmp_path / "out" / path for path in manifest.chip.dropna()} == set(
        tmp_path.rglob("*.tif")
    ) - {tmp_path / "a.tif"}
    assert manifest.chip.nunique() == 4


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "EPSG:2226"])
def test_sizes_in_metres_are_true(tmp_path, crs):
    with chip(
        geodamage.crop(warped(AFTER, tmp_path / "a.tif", crs), layer([(400, 300)]), size="40m")
    ) as found:
        corners = shapely.get_coordinates(
            gpd.GeoSeries([shapely.box(*found.bounds)], crs=crs).to_crs(32610)
        )
    assert np.linalg.norm(np.diff(corners, axis=0), axis=1) == pytest.approx(40, abs=0.4)


def test_margin_blanking_and_resizing():
    shape = layer([shapely.box(100, 100, 140, 120)])
    with chip(geodamage.crop(AFTER, shape, margin="5m", blank_outside=True)) as found:
        assert found.shape == pytest.approx((40, 60), abs=1)
        assert (
            np.count_nonzero(found.dataset_mask())
            == np.count_nonzero(found.read().any(axis=0))
            == 800
        )
    with chip(geodamage.crop(AFTER, shape, size=100, resize=50, output="small")) as found:
        assert found.transform == at(70, 60) @ Affine.scale(2)
        assert (
            np.abs(
                found.read()
                - read(AFTER)[:, 60:160, 70:170].reshape(3, 50, 2, 50, 2).mean(axis=(2, 4))
            ).max()
            <= 0.5
        )


def test_pairs_cover_the_same_ground(tmp_path):
    manifest = geodamage.crop(
        AFTER, layer([(400, 300)]), pre=warped(BEFORE, tmp_path / "b.tif", "EPSG:4326", 2), size=100
    )
    with chip(manifest) as after, chip(manifest, column="pre_chip") as before:
        assert (before.transform, before.crs, before.shape) == (
            after.transform,
            after.crs,
            after.shape,
        )
        assert np.abs(before.read()[:3] - read(BEFORE)[:, 250:350, 350:450].astype(int)).mean() < 2


@pytest.mark.parametrize(("kind", "error"), [("png", 0), ("jpeg", 2)])
def test_pictures_come_with_world_files(kind, error):
    with chip(geodamage.crop(AFTER, layer([(400, 300)]), size=100, format=kind)) as found:
        assert found.transform.almost_equals(at(350, 250)) and found.crs.to_epsg() == 32610
        assert np.abs(found.read() - read(AFTER)[:, 250:350, 350:450].astype(int)).mean() <= error


def test_label_maps_sort_chips_and_keep_the_original():
    points = layer(
        [(100, 100), (200, 100), (300, 100)],
        **{"* Damage": ["Affected (1-9%)", "No Damage", "Inaccessible"]},
    )
    manifest = geodamage.crop(AFTER, points, size=20, label_field="damage", label_map="binary")
    assert manifest.chip.tolist() == [
        "chips/damaged/000001.tif",
        "chips/undamaged/000002.tif",
        "unlabelled/chips/000003.tif",
    ]
    assert manifest.original_label.tolist() == points["* Damage"].tolist() and pd.isna(
        manifest.label[2]
    )


@given(st.integers(0, 10**6), st.integers(1, 300), st.floats(1, 60))
def test_splits_never_touch(seed, count, size):
    corners = np.random.default_rng(seed).random((count, 2)) * 1000
    areas = shapely.box(*corners.T, *(corners + size).T)
    splits = split_apart(areas, [80, 10, 10])
    first, second = splits[shapely.STRtree(areas).query(areas, "intersects")]
    assert ((first == second) | (first < 0) | (second < 0)).all()
    assert (
        count < 50 or (np.bincount(splits + 1, minlength=4)[1:] / count > (0.6, 0.02, 0.02)).all()
    )


@given(st.integers(0, 10**6), st.floats(5, 45))
def test_splits_share_out_a_class_that_lies_on_one_side(seed, size):
    corners = np.random.default_rng(seed).random((400, 2)) * 1000
    burnt = corners[:, 0] > 750
    splits = split_apart(shapely.box(*corners.T, *(corners + size).T), [70, 15, 15], burnt)
    for members in (splits[burnt], splits[~burnt]):
        kept = members[members >= 0]
        assert len(kept) > 0.85 * len(members)
        assert np.bincount(kept) / len(kept) == pytest.approx([0.7, 0.15, 0.15], abs=0.06)


@pytest.mark.parametrize("size", ["24m", "40m", "60m"])
def test_every_split_of_the_sample_has_both_classes(size):
    manifest = geodamage.crop(AFTER, POINTS, size=size, split="70/15/15", label_field="grade")
    shares = pd.crosstab(manifest.split, manifest.label, normalize="columns")
    assert shares.loc[["val", "test"]].to_numpy() == pytest.approx(0.15, abs=0.05)
    assert manifest.groupby("place").split.nunique().max() == 1


def test_split_chips_share_no_pixel_even_in_one_dense_town():
    manifest = geodamage.crop(AFTER, POINTS, size=120, split="60/20/20", label_field="grade")
    cut = manifest[manifest.chip.notna()]
    assert set(cut.split) == {"train", "val", "test"} and set(manifest.status) == {
        "cropped",
        "between-splits",
    }
    ground = gpd.GeoSeries(
        [shapely.box(*chip(manifest, row).bounds) for row in cut.index], cut.index
    )
    parts = [ground[cut.split == split].union_all() for split in ("train", "val", "test")]
    assert sum(part.area for part in parts) == pytest.approx(shapely.union_all(parts).area)


def test_grid_tiles_with_masks_and_annotations(run):
    layer([shapely.box(10, 20, 50, 40), shapely.box(240, 0, 280, 30)], kind=["shed", "<b>"]).to_crs(
        4326
    ).to_file("a.gpkg")
    said = run(
        "crop",
        AFTER,
        "--points",
        "a.gpkg",
        "--grid",
        "--size",
        256,
        "--stride",
        200,
        "--label-field",
        "kind",
        "--annotations",
        "coco,voc",
        "-o",
        "out",
    )
    assert "2 cropped, on 15 tiles" in said
    tiles = gpd.read_file("out/tiles.gpkg")
    assert (
        len(tiles) == 5 * 3
        and gpd.read_file("out/manifest.gpkg").chip.tolist() == tiles.chip[:2].tolist()
    )
    assert json.loads(Path("out/dataset.json").read_text())["classes"] == [
        "background",
        "<b>",
        "shed",
    ]
    expected = np.zeros((256, 256))
    expected[20:40, 10:50], expected[:30, 240:] = 2, 1
    assert np.array_equal(read(f"out/{tiles['mask'][0]}")[0], expected)
    assert (read(f"out/{tiles['mask'][4]}")[0, :, 100:] == 255).all()
    coco = json.loads(Path("out/annotations/coco.json").read_text())["annotations"]
    assert sorted((a["image_id"], a["category_id"], a["bbox"]) for a in coco) == [
        (1, 1, [240, 0, 16, 30]),
        (1, 2, [10, 20, 40, 20]),
        (2, 1, [40, 0, 40, 30]),
    ]
    (thing,) = ElementTree.parse("out/annotations/000002.xml").findall("object")
    assert [thing.findtext("name"), *(int(e.text) for e in thing.find("bndbox"))] == [
        "<b>",
        41,
        1,
        80,
        30,
    ]


def test_overwriting_replaces_only_our_own_files(tmp_path, run, refused):
    run("crop", AFTER, "--points", POINTS, "--size", 8, "--label-field", "grade", "-o", "out")
    (tmp_path / "out/notes.txt").write_text("mine")
    assert "--overwrite" in refused("crop", AFTER, "--points", POINTS, "-o", "out")
    run(
        "crop",
        AFTER,
        "--points",
        POINTS,
        "--size",
        8,
        "--where",
        "parcel = '00001'",
        "-o",
        "out",
        "--overwrite",
    )
    assert sorted(p.name for p in (tmp_path / "out").rglob("*")) == [
        "000001.tif",
        "chips",
        "dataset.json",
        "manifest.csv",
        "manifest.gpkg",
        "notes.txt",
    ]


@pytest.mark.parametrize("theirs", ["pre/old.tif", "masks/a/1.png", "annotations/coco.json"])
def test_a_folder_that_crop_did_not_write_is_left_alone(run, theirs):
    command = ("crop", AFTER, "--points", OUTLINES, "--size", 8, "-o", "out", "--overwrite")
    run(*command)
    Path("out", theirs).parent.mkdir(parents=True)
    Path("out", theirs).write_text("mine")
    run(*command)
    assert Path("out", theirs).read_text() == "mine"


@pytest.mark.parametrize("theirs", ["pre/old.tif", "chips/notes.txt", "annotations/mine.xml"])
def test_a_run_that_would_delete_a_users_file_is_refused(run, refused, theirs):
    command = ("crop", AFTER, "--points", OUTLINES, "--size", 8, "-o", "out", "--overwrite")
    everything = ("--pre", BEFORE, "--format", "png", "--annotations", "coco,voc")
    run(*command, *everything)
    Path("out", theirs).write_text("mine")
    assert Path(theirs).name in refused(*command, *everything)
    assert "not made by" in refused(*command)
    Path("out", theirs).unlink()
    run(*command)
    assert not Path("out/pre").exists() and not Path("out/annotations").exists()


def test_an_input_is_never_replaced(run, refused):
    Path("out").mkdir()
    Path("out/manifest.csv").write_bytes(POINTS.read_bytes())
    again = ("--size", 8, "-o", "out", "--overwrite")
    assert "The input" in refused("crop", AFTER, "--points", "out/manifest.csv", *again)
    assert "not made by" in refused("crop", AFTER, "--points", POINTS, *again)
    Path("out/manifest.csv").unlink()
    run("crop", AFTER, "--points", POINTS, *again)
    assert "The input" in refused("crop", AFTER, "--points", "out/manifest.gpkg", *again)


def test_a_download_is_sorted_by_date_and_kind(tmp_path, run):
    save(tmp_path / "event/2024-06-01/ortho.tif", noise(seed=1))
    save(tmp_path / "event/2025-01-09/ortho.tif", noise(seed=2))
    save(tmp_path / "event/2025-01-09/dsm.tif", noise(bands=1, dtype="float32"))
    layer([(100, 100)]).to_file("a.gpkg")
    options = ("--points", "a.gpkg", "--size", 20, "--event-date", "2025-01-07", "--overwrite")
    for _ in range(2):  # The second run must not take the first one's chips for imagery.
        assert "dsm.tif" in run("crop", "event", *options, "-o", "event")
        assert np.array_equal(read("event/pre/000001.tif"), noise(seed=1)[:, 90:110, 90:110])
        assert np.array_equal(read("event/chips/000001.tif"), noise(seed=2)[:, 90:110, 90:110])


def test_a_catalog_is_opened_only_as_far_as_the_chips_reach(tmp_path):
    items = []
    for name, col in (("near", 0), ("beside", 300), ("missing", 9000)):
        if name != "missing":
            save(tmp_path / f"{name}.tif", noise(), at(col, 0))
        area = layer([shapely.box(col, 0, col + 300, 200)]).to_crs(4326).geometry[0]
        item = {"type": "Feature", "stac_version": "1.0.0", "id": name, "links": []}
        item |= {"bbox": area.bounds, "geometry": area.__geo_interface__}
        item["properties"] = {"datetime": "2025-01-09T19:00:00Z"}
        item["assets"] = {"visual": {"href": f"./{name}.tif", "type": "image/tiff"}}
        items.append(item)
    Path("items.json").write_text(json.dumps({"type": "FeatureCollection", "features": items}))
    assert geodamage.crop("items.json", layer([(220, 100)]), size=200).coverage[0] == 1


def test_pictures_need_known_colours_and_geotiffs_do_not(tmp_path, run, refused):
    image = save(tmp_path / "a.tif", noise(bands=4, dtype="uint16") * 8, photometric="minisblack")
    assert "--bands" in refused("crop", image, "--grid", "--size", 300, "--format", "png")
    assert "1 cropped" in run("crop", image, "--grid", "--size", 300)


def test_rows_far_from_the_imagery_can_be_left_out(run):
    layer([(50, 50), (5000, 50), (-9000, 50)]).to_file("a.gpkg")
    said = run("crop", AFTER, "--points", "a.gpkg", "--size", 8, "--clip")
    assert "1 cropped" in said and "2 rows of a.gpkg are not near the imagery" in said


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--size", "100000"], "8,192"),
        (["--size", "9000m"], "8,192"),
        (["--size", "0"], "--size"),
        (["--size", "40ft"], "40m"),
        (["--split", "80/30"], "add up to 100"),
        (["--label-field", "nope"], "parcel, use, grade"),
        (["--label-field", "use", "--label-map", "joint"], "duplex"),
        (["--format", "bmp"], "tif, png, jpeg"),
        (["--grid"], "no polygons"),
        (["--crs", "nonsense"], "not a known CRS"),
        (["--workers", "0"], "--workers"),
    ],
)
def test_bad_options(refused, options, cause):
    assert cause in refused("crop", AFTER, "--points", POINTS, *options)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["train", "--help"],
        ["models"],
        ["crop", str(AFTER), "--points", str(OUTLINES), "--size", "8"],
    ],
)
def test_torch_is_never_imported(arguments):
    code = (
        f"import sys, geodamage_cli; geodamage_cli.main({arguments!r}); "
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0
