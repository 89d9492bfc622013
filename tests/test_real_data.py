"""Tests on real imagery, from the folder in GEODAMAGE_TEST_DATA."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from affine import Affine
from helpers import paired, read, save, warped
from PIL import Image

import geodamage
from geodamage.datasets.xbd import read_xbd
from geodamage.layers import read_layer

SCENE = "xbd/images/santa-rosa-wildfire_00000242_{}_disaster.tif"


@pytest.mark.parametrize(
    ("model", "data", "floors"),
    [
        (
            "footprints",
            "xbd",
            {"Building F1, pre-event images": 0.67, "Building F1, post-event images": 0.53},
        ),
        ("damage", "xbd", {"Macro-F1, both images": 0.65, "Macro-F1, post-event image only": 0.64}),
        ("flood", "floodnet", {"Mean IoU without background, test images": 0.67}),
    ],
)
def test_the_bundled_models_hold_their_floors_and_their_cards_are_true(real, model, data, floors):
    result = geodamage.evaluate(model, real / data)
    scores, card = result.headline(), geodamage.load_model(model).card
    assert not result.notes, "a test place was trained on"
    assert all(scores[name] >= floor for name, floor in floors.items()), scores
    assert scores == pytest.approx({name: card.scores[name] for name in scores}, abs=0.005)


@pytest.mark.parametrize("site", ["austin", "kampala"])
def test_a_dry_town_is_not_called_flooded(real, site):
    mask = geodamage.infer(real / f"footprints/{site}.tif", model="flood", map=False).run["masks"]
    shares = dict(zip(mask["flood"]["classes"], mask["flood"]["shares"], strict=True))
    assert shares["water"] + shares["flooded-road"] + shares["flooded-building"] < 0.02


def test_most_collapsed_homes_in_sharp_photos_are_found_or_flagged(real, tmp_path):
    files = sorted((real / "aerial-quake/destroyed").iterdir())[::5]
    chips = [np.asarray(Image.open(file).resize((88, 88))) for file in files]
    row = np.hstack([np.pad(chip, [(88, 88), (88, 88), (0, 0)], "symmetric") for chip in chips])
    transform = Affine(0.2, 0, 540_000, 0, -0.2, 4_300_000)
    squares = [shapely.box(264 * n + 103, 103, 264 * n + 161, 161) for n in range(len(chips))]
    homes = gpd.GeoSeries(squares, crs=32610).affine_transform(transform.to_shapely())
    raster = save(tmp_path / "a.tif", row.transpose(2, 0, 1), transform)
    result = geodamage.infer(raster, buildings=homes, map=False)
    table = result.buildings
    assert ((table.damage == "no-damage") & ~table.needs_review).mean() < 0.15
    assert result.run["unfamiliar"]


def test_sharp_orchards_are_not_taken_for_roofs(real):
    """Rich texture can drive a network's deep layers far out of range."""
    site = real / "footprints/zanzibar.tif"
    result = geodamage.infer(site, map=False)
    truth = gpd.read_file(site.with_suffix(".geojson")).to_crs(result.crs).make_valid().union_all()
    assert result.buildings.intersection(truth).area.sum() > 0.7 * result.buildings.area.sum()


def test_the_whole_pipeline_holds_the_grade_floor(real):
    """Alignment and the obscured status are on, and a building with no grade counts as wrong."""
    from sklearn.metrics import f1_score

    truth, called = [], []
    for sample in (s for s in read_xbd(real / "xbd") if s.split == "test" and len(s.features)):
        with rasterio.open(sample.image) as raster:
            outlines = gpd.GeoSeries(sample.features, crs=raster.crs).affine_transform(
                raster.transform.to_shapely()
            )
        result = geodamage.infer(sample.image, pre=sample.pre, buildings=outlines, map=False)
        for label, grade in zip(sample.labels, result.labels, strict=True):
            truth, called = truth + [label] * bool(label), called + [grade] * bool(label)
    assert f1_score(truth, called, labels=sorted(set(truth)), average="macro") >= 0.64
    lost = [grade for label, grade in zip(truth, called, strict=True) if label == "destroyed"]
    assert lost.count("no-damage") < 0.06 * len(lost)


@pytest.fixture(scope="module")
def original(real, tmp_path_factory):
    return geodamage.infer(
        real / SCENE.format("post"),
        pre=real / SCENE.format("pre"),
        output=tmp_path_factory.mktemp("real") / "out",
        map=False,
    )


def resave(source, folder, kind):
    with rasterio.open(source) as raster:
        data, transform, crs = raster.read(), raster.transform, raster.crs
    if kind == "16-bit":
        return save(folder / "a.tif", data.astype("uint16") * 257, transform, crs)
    if kind == "11-bit":
        return save(
            folder / "a.tif",
            (data * 7.3 + 90 + np.random.default_rng(0).uniform(0, 7, data.shape)).astype("uint16"),
            transform,
            crs,
        )
    if kind == "tiles":
        for row, col in np.ndindex(3, 3):
            save(
                folder / f"{row}{col}.tif",
                data[:, row * 330 : row * 330 + 370, col * 330 : col * 330 + 370],
                transform @ Affine.translation(col * 330, row * 330),
                crs,
            )
        return folder
    options = {
        "degrees": {"crs": "EPSG:4326"},
        "feet": {"crs": "EPSG:2226"},
        "mercator": {"crs": "EPSG:3857"},
        "rotated": {"degrees": 30},
        "15 cm": {"scale": 3},
    }
    return warped(source, folder / "a.tif", **options[kind])


@pytest.mark.parametrize(
    "kind", ["16-bit", "tiles", "11-bit", "degrees", "feet", "mercator", "rotated", "15 cm"]
)
def test_a_scene_saved_another_way_gives_the_same_buildings(real, original, tmp_path, kind):
    """The tolerances are those that docs/inputs.md states."""
    post, pre = (
        resave(real / SCENE.format(date), tmp_path / date, kind) for date in ("post", "pre")
    )
    found, expected = geodamage.infer(post, pre=pre, map=False).buildings, original.buildings
    if kind in ("16-bit", "tiles"):
        pd.testing.assert_frame_equal(found.drop(columns="source"), expected.drop(columns="source"))
    homes = expected[expected.area_m2 > 60]
    first, second = paired(homes, found)
    assert len(first) >= 0.85 * len(homes)
    assert second.area_m2.sum() == pytest.approx(first.area_m2.sum(), rel=0.05)
    assert (first.damage == second.damage).mean() >= 0.9
    assert (found.damage == "destroyed").sum() == pytest.approx(
        (expected.damage == "destroyed").sum(), rel=0.15
    )


GRADED = [
    "cog_rgb.tif",
    "cog_rgba.tif",
    "cogeo.tif",
    "m_3211605_ne_11_060_20200415.tif",
]
REFUSED = {
    **dict.fromkeys(
        [
            "RGB.byte.gcp.vrt",
            "RGB.byte.tif",
            "RGBA.uint16.tif",
            "all-nodata.tif",
            "cog_dateline.tif",
            "geomatrix.tif",
            "image_nodata.tif",
            "inverted_lat.tif",
            "lc.tif",
            "pcs_32064.tif",
            "rgb.tif",
            "world.rgb.tif",
        ],
        "too coarse",
    ),
    **dict.fromkeys(["autzen.jpg", "float_nan.tif", "rotated.tif"], "no CRS"),
    "image_rgb.tif": "too coarse",
}


@pytest.mark.parametrize("name", [*GRADED, *REFUSED])
def test_awkward_rasters_are_graded_or_refused_and_always_cropped(real, refused, name):
    path = real / "rasters" / name
    if name in REFUSED:
        assert REFUSED[name] in refused("infer", path)
    else:
        with rasterio.open(path) as raster:
            shown = 1 if name.startswith("m_") else (raster.dataset_mask() > 0).mean()
        assert (read(geodamage.infer(path).folder / "damage.tif") != 255).mean() == pytest.approx(
            shown, abs=0.02
        )
    if name in ("all-nodata.tif", "inverted_lat.tif"):
        assert "nodata" in refused("crop", path, "--grid")
        return
    source = geodamage.imagery.open_scene(path).sources[0]
    rows, cols = np.nonzero(source.read(source.grid.box)[1])
    row, col = rows[len(rows) // 2], cols[len(rows) // 2]
    point = gpd.GeoSeries(
        [shapely.Point(source.grid.transform @ (col + 0.5, row + 0.5))], crs=source.grid.crs
    )
    manifest = geodamage.crop(path, point, size=5, output="chips")
    with rasterio.open(f"chips/{manifest.chip[0]}") as chip, rasterio.open(path) as raster:
        assert chip.xy(2, 2) == pytest.approx(point[0].coords[0])
        assert "gcp" in name or np.array_equal(chip.read()[:, 2, 2], raster.read()[:, row, col])


def test_an_aerial_photo_in_feet_with_a_world_file(real):
    result = geodamage.infer(
        real / "rasters/autzen.jpg", raster_crs=real / "rasters/autzen-srs.wkt", map=False
    )
    table = result.buildings
    assert len(table) > 30 and table.area_m2.to_numpy() == pytest.approx(
        table.area.to_numpy() * 0.3048**2, rel=0.005
    )


def test_the_dins_file_works_as_it_is(real, tmp_path):
    path = real / "points/eaton-dins.csv"
    x, y = read_layer(path).geometry[0].coords[0]
    raster = save(
        tmp_path / "a.tif",
        read(real / SCENE.format("post")),
        Affine(3e-6, 0, x - 0.001, 0, -3e-6, y + 0.001),
        "EPSG:4326",
    )
    manifest = geodamage.crop(
        raster, path, size=32, label_field="* Damage", label_map="joint", id_field="OBJECTID"
    )
    assert len(manifest) == 10_533 and manifest.chip[0] == "chips/minor-damage/3.tif"
    assert manifest.label.isna().tolist() == (manifest.original_label == "Inaccessible").tolist()


def test_drone_photos_get_a_flood_mask_and_a_row_a_building(real, tmp_path, run, visit):
    masks = {
        path: np.asarray(Image.open(path))
        for path in sorted((real / "floodnet/test/test-label-img").iterdir())
    }
    (tmp_path / "frames").mkdir()
    for name, value in (("wet", 1), ("dry", 2)):
        mask = max(masks, key=lambda path: (masks[path] == value).sum())
        exif = Image.Exif()
        exif.get_ifd(0x8825).update(
            {1: "N", 2: (29.0, 30.0, float(value)), 3: "W", 4: (95.0, 45.0, 0.0)}
        )
        Image.open(
            real / "floodnet/test/test-org-img" / mask.name.replace("_lab.png", ".jpg")
        ).save(f"frames/{name}.jpg", exif=exif, quality=95)
    assert "not totalled" in run("infer", "frames", "--model", "flood", "-o", "out")
    wet, dry = (geodamage.Assessment(f"out/{name}") for name in ("wet", "dry"))
    assert wet.buildings.flooded.mean() > 0.7 > 0.3 > dry.buildings.flooded.mean()
    assert (
        wet.buildings.damage.isna().all()
        and wet.buildings.area_m2.isna().all()
        and (wet.folder / "overlay.jpg").exists()
    )
    assert wet.run["masks"]["flood"]["shares"] == pytest.approx(
        np.bincount(read(wet.folder / "flood.tif").ravel(), minlength=10)
        / read(wet.folder / "flood.tif").size,
        abs=1e-4,
    )
    assert gpd.read_file("out/photos.gpkg").geometry.x.tolist() == [-95.75] * 2
    assert visit(tmp_path / "out/map.html").locator("path.leaflet-interactive").count() == 2
    scaled = geodamage.infer("frames/wet.jpg", model="flood", gsd=0.08)
    assert sum(scaled.run["masks"]["flood"]["areas_m2"]) == pytest.approx(
        768 * 576 * 0.08**2, rel=0.01
    )


def test_fire_on_landfire_rasters_as_downloaded(real):
    folder = real / "fire/vermont"
    fuel = read(folder / "fbfm40.tif")[0]
    with rasterio.open(folder / "fbfm40.tif") as raster:
        ignition = gpd.GeoSeries([shapely.Point(raster.xy(306, 274)).buffer(200)], crs=raster.crs)
    layers = {
        "fuel": "fbfm40",
        "elevation": "elevation",
        "canopy": "canopy-cover",
        "canopy_density": "canopy-density",
    }
    found = geodamage.spread(
        **{k: folder / f"{v}.tif" for k, v in layers.items()},
        ignition=ignition,
        engine="automaton",
        wind_speed=5,
        wind_from=200,
        hours=12,
        runs=20,
    )[-1].values
    assert np.array_equal(np.isnan(found), fuel == 32767)
    assert found[fuel < 100].max() == 0 and np.nansum(found) > 1000
