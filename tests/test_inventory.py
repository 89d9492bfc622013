"""Downloads as they come: each must give the clean image, or a refusal that names the cause."""

import json
import math
import shutil
import zipfile

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from deliveries import EVENT, GRID, POST, PRE, maxar, picture, reasons, shows, sort, write_json
from helpers import AFTER, OUTLINES, UTM, at, noise, save
from PIL import Image, ImageOps
from rasterio.warp import Resampling, reproject, transform_bounds

import geodamage
from geodamage.imagery import SavedSource, open_unsorted, reopen_scene

DEEP = POST.astype("uint16") * 8
SLOPE = np.linspace(100, 130, POST[0].size, dtype="float32").reshape(POST[:1].shape)
NORTH, SOUTH = POST[:, :320], POST[:, 320:]


def plain_image(path, data, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(data.transpose(1, 2, 0)).save(path, **options)
    return path


def named_bands(path, data, names):
    with rasterio.open(save(path, data, photometric="minisblack"), "r+") as raster:
        raster.descriptions = names
    return path


def zipped(archive, folder):
    archive.parent.mkdir(exist_ok=True)
    shutil.make_archive(archive.with_suffix(""), "zip", folder)
    return archive


def maxar_tree(folder):
    maxar(folder)


def maxar_rasters_only(folder):
    maxar(folder)
    for path in list(folder.rglob("*.json")):
        path.unlink()


def maxar_zipped(folder):
    zipped(folder / "order.zip", maxar(folder.with_name("unpacked")).parent)


def drone_project(folder):
    save(folder / "odm_orthophoto/odm_orthophoto.tif", POST)
    save(folder / "odm_dem/dsm.tif", SLOPE)
    save(folder / "odm_dem/coloured.tif", noise(*POST.shape[1:]))
    plain_image(folder / "images/DJI_0001.JPG", noise())


def unnamed_extras(folder):
    save(folder / "ortho_20240915.tif", POST)
    save(folder / "heights_20241201.tif", SLOPE)
    save(folder / "roofs_20241201.tif", (POST[:1] > 150).astype("uint8"))
    save(folder / "grey.tif", POST.mean(0, keepdims=True).astype("uint8"))


def with_browse(folder):
    save(folder / "24SEP15190000-S2AS.TIF", POST)
    plain_image(folder / "24SEP15190000-S2AS-BROWSE.JPG", POST[:, ::8, ::8])
    save(folder / "quicklook.tif", POST[:, ::2, ::2], at(0, 0) @ Affine.scale(2))


def chance_words(folder):
    save(folder / "disaster_relief_preview_20240915.tif", POST)
    save(folder / "county_20230601.tif", PRE)


def false_colour_twin(folder):
    save(folder / "a_cir.tif", POST[[1, 0, 1]])
    save(folder / "a_rgb.tif", POST)


def world_file(folder):
    plain_image(folder / "tile.tif", POST)
    x, y = at(0.5, 0.5) @ (0, 0)
    (folder / "tile.tfw").write_text(f"0.5\n0\n0\n-0.5\n{x}\n{y}\n")
    (folder / "tile.prj").write_text(rasterio.CRS.from_string(UTM).to_wkt(version="WKT1_ESRI"))


def world_file_in_zips(folder):
    world_file(folder.with_name("loose"))
    inner = zipped(folder.with_name("inner") / "tile.zip", folder.with_name("loose"))
    zipped(folder / "order.zip", inner.parent)


def half_zipped(folder):
    save(folder / "north.tif", NORTH)
    south = save(folder.with_name("elsewhere") / "süd 1.tif", SOUTH, at(0, 320))
    zipped(folder / "south.zip", south.parent)


def half_linked(folder):
    save(folder / "north.tif", NORTH)
    south = save(folder.with_name("elsewhere") / "south.tif", SOUTH, at(0, 320))
    try:
        (folder / "south").symlink_to(south.parent, target_is_directory=True)
    except OSError:
        pytest.skip("This account cannot make links")
    (south.parent / "loop").symlink_to(folder, target_is_directory=True)


def half_beside_json(folder):
    save(folder / "north.tif", NORTH)
    save(folder / "south/south.tif", SOUTH, at(0, 320))
    write_json(folder / "south/run.json", {"flight": 2})
    write_json(folder / "south/scenario.json", {"name": "flood"})


def half_behind_vrt(folder):
    rasterio.shutil.copy(save(folder / "north.tif", NORTH), folder / "north.vrt", driver="VRT")
    south = save(folder.with_name("elsewhere") / "south.tif", SOUTH, at(0, 320))
    rasterio.shutil.copy(south, folder / "south.vrt", driver="VRT")


def band_files(folder):
    for band, colour in zip((0, 1, 2, 1), ("red", "green", "blue", "nir"), strict=True):
        save(folder / f"ortho_{colour}.tif", DEEP[band : band + 1])


def band_folders(folder):
    for band, colour in enumerate("RGB"):
        save(folder / colour / "north.tif", NORTH[band : band + 1] / np.float32(255))
        save(folder / colour / "south.tif", SOUTH[band : band + 1] / np.float32(255), at(0, 320))


def bands_named_in_file(folder):
    named_bands(folder / "a.tif", DEEP[[2, 1, 0, 1]], ["B1 Blue", "B2 Green", "B3 Red", "Red edge"])


def bands_named_beside(folder):
    save(folder / "a.tif", DEEP[[2, 1, 0, 1]])
    (folder / "a.IMD").write_text("".join(f"BEGIN_GROUP = BAND_{band}\n" for band in "BGRN"))


def mbtiles(folder):
    folder.mkdir()
    rasterio.shutil.copy(AFTER, folder / "flight.mbtiles", driver="MBTiles")


def xyz(folder, from_south=False, zoom=18):
    half = math.pi * 6378137
    step = 2 * half / 2**zoom
    west, south, east, north = transform_bounds(
        UTM, 3857, *at(0, 640) @ (0, 0), *at(900, 0) @ (0, 0)
    )
    for x in range(math.floor((west + half) / step), math.ceil((east + half) / step)):
        for y in range(math.floor((half - north) / step), math.ceil((half - south) / step)):
            place = Affine(step / 256, 0, x * step - half, 0, -step / 256, half - y * step)
            tile = np.zeros((4, 256, 256), "uint8")
            where = {"src_transform": at(0, 0), "src_crs": UTM, "dst_crs": "EPSG:3857"}
            solid = np.concatenate([POST, np.full_like(POST[:1], 255)])
            reproject(solid, tile, dst_transform=place, resampling=Resampling.cubic, **where)
            row = 2**zoom - 1 - y if from_south else y
            plain_image(folder / f"{zoom}/{x}/{row}.png", tile if tile[3].min() < 255 else tile[:3])
            plain_image(folder / f"{zoom - 1}/{x // 2}/{row // 2}.png", noise(256, 256))


def tms(folder):
    xyz(folder, from_south=True)


# Each form, how far its pixels may be from the sample's, and what must be named as left out.
FORMS = [
    (maxar_tree, 0, {"1030010055AA0100-visual.tif": "older", "1030010071BB0200-pan.tif": "visual"}),
    (maxar_rasters_only, 0, {"1030010071BB0200-pan.tif": "panchromatic"}),
    (maxar_zipped, 0, {"1030010071BB0200-ms.tif": "visual"}),
    (drone_project, 0, {"dsm.tif": "elevation", "DJI_0001.JPG": "no georeferencing"}),
    (unnamed_extras, 0, {"roofs_20241201.tif": "mask", "grey.tif": "grey"}),
    (with_browse, 0, {"24SEP15190000-S2AS-BROWSE.JPG": "thumbnail", "quicklook.tif": "thumbnail"}),
    (chance_words, 0, {"county_20230601.tif": "older"}),
    (false_colour_twin, 0, {"a_cir.tif": "twin"}),
    (world_file, 0, {}),
    (world_file_in_zips, 0, {}),
    (half_zipped, 0, {}),
    (half_linked, 0, {}),
    (half_beside_json, 0, {}),
    (half_behind_vrt, 0, {"north.vrt": "repeats"}),
    (band_files, 0, {"ortho_nir.tif": "red, green and blue"}),
    (band_folders, 0, {}),
    (bands_named_in_file, 0, {}),
    (bands_named_beside, 0, {}),
    (mbtiles, 3, {}),
    (xyz, 3, {}),
    (tms, 3, {}),
]


@pytest.mark.parametrize(("form", "tolerance", "left_out"), FORMS)
def test_each_form_shows_the_clean_image_and_opens_again(tmp_path, form, tolerance, left_out):
    form(tmp_path / "in")
    inventory = sort("in")
    assert shows(inventory.scene, POST, tolerance)
    assert all(entry.reason for entry in inventory.listing.files)
    for name, word in left_out.items():
        assert word in reasons(inventory)[name]
        assert any(word in line for line in inventory.listing.lines())
    saved = [SavedSource.of(source, tmp_path / "out") for source in inventory.scene.sources]
    assert str(tmp_path) not in str(saved)
    assert np.array_equal(picture(reopen_scene(saved, tmp_path / "out")), picture(inventory.scene))


@pytest.mark.parametrize("form", [maxar_tree, maxar_rasters_only])
def test_the_earlier_visual_product_serves_as_pre(tmp_path, form):
    form(tmp_path / "in")
    inventory = sort("in", event_date=EVENT)
    assert shows(inventory.scene, POST) and shows(inventory.before, PRE)
    assert len(inventory.scene.sources) == len(inventory.before.sources) == 1


def test_a_whole_catalog_gives_the_clean_result(tmp_path, run, given):
    options = ["--event-date", EVENT, "--buildings", OUTLINES, "--no-map", "-o", "out"]
    summary = run("infer", maxar(tmp_path / "in"), *options)
    result = geodamage.Assessment("out")
    assert result.buildings.confidence.equals(given.buildings.confidence)
    assert "Left out because" in summary and "CC-BY-NC-4.0 (Maxar)" in summary
    roles = [
        file["role"]
        for file in json.loads((tmp_path / "out/run.json").read_text())["inventory"]["files"]
    ]
    assert sorted(roles) == ["after", "before", *["left-out"] * 4]


def test_our_own_outputs_are_never_graded(tmp_path, given):
    shutil.copytree(given.folder, tmp_path / "flight")
    shutil.copytree(given.folder, tmp_path / "flight/earlier")
    shutil.copy(AFTER, tmp_path / "flight/ortho.tif")
    inventory = sort("flight")
    assert [entry.name[-9:] for entry in inventory.listing.of_role("after")] == ["ortho.tif"]
    assert reasons(inventory)["damage.tif"] == "geodamage wrote it"


def test_what_cannot_be_opened_is_named(tmp_path, refused):
    save(tmp_path / "in/north.tif", NORTH)
    for name in ("south.tif.part", "east.7z", "west.sid"):
        (tmp_path / "in" / name).write_bytes(b"x")
    lines = "\n".join(sort("in").listing.lines())
    assert "south.tif.part" in lines and "east.7z" in lines and "west.sid" in lines
    with zipfile.ZipFile("in/south.zip", "w") as archive:
        archive.write(AFTER, "south.tif")
    (tmp_path / "in/south.zip").write_bytes((tmp_path / "in/south.zip").read_bytes()[:5000])
    assert "south.zip" in refused("infer", "in")


def test_elevation_alone_is_refused_but_serves_as_terrain(tmp_path, refused):
    save(tmp_path / "in/n38w123.tif", SLOPE)
    assert "elevation" in refused("infer", "in")
    assert "elevation" in refused("infer", save(tmp_path / "dsm.tif", SLOPE))
    assert sort("in", bands=[1]).scene.grid == open_unsorted("in").grid == GRID


def test_ambiguous_bands_are_refused(tmp_path, refused):
    names = ["Green", "Red", "RedEdge", "NIR"]
    message = refused("infer", named_bands(tmp_path / "no-blue.tif", DEEP[[1, 0, 0, 1]], names))
    assert ", ".join(names) in message and "--bands" in message
    blue_first = save(tmp_path / "blue-first.tif", DEEP[[2, 1, 0, 1]])
    message = refused("infer", blue_first)
    assert "--bands 3,2,1" in message and "1,2,3" in message
    inventory = sort(blue_first, bands=[3, 2, 1], pre=save(tmp_path / "old.tif", PRE))
    assert shows(inventory.scene, POST) and shows(inventory.before, PRE)
    assert shows(open_unsorted(blue_first), POST[::-1])


def test_band_files_need_all_three_colours_or_their_numbers(tmp_path, refused):
    for band in range(3):
        save(tmp_path / f"numbered/scene_B0{4 - band}.tif", DEEP[band : band + 1])
    assert "--bands 4,3,2" in refused("infer", "numbered")
    assert shows(sort("numbered", bands=[4, 3, 2]).scene, POST)
    band_files(tmp_path / "in")
    (tmp_path / "in/ortho_blue.tif").unlink()
    assert "green, nir, red" in refused("infer", "in")


def test_a_dry_run_describes_the_job_and_writes_nothing(tmp_path, run):
    catalog = maxar(tmp_path / "in")
    before = set(tmp_path.rglob("*"))
    text = run("infer", catalog, "--event-date", EVENT, "--dry-run", "--buildings", "overture")
    assert set(tmp_path.rglob("*")) == before
    assert [line.split()[0] for line in text.splitlines()[:6]] == [
        "after",
        "before",
        *["left-out"] * 4,
    ]
    assert "0.144 km2" in text and "To download: nothing" in text and "Expected time" in text


def drone_photo(path, data, pitch=-90, zoom=1, orientation=1):
    exif = Image.Exif()
    exif[0x0112] = orientation
    exif.get_ifd(0x8769).update({0xA405: 24, 0xA404: float(zoom)})
    exif.get_ifd(0x8825).update({1: "N", 2: (29.0, 30.0, 0.0), 3: "W", 4: (95.0, 45.0, 0.0)})
    xmp = f'<x drone-dji:RelativeAltitude="+120.00" drone-dji:GimbalPitchDegree="{pitch:+.2f}"/>'
    return plain_image(path, data, exif=exif, xmp=xmp.encode(), quality=95)


@pytest.mark.parametrize(
    ("pitch", "zoom", "factor"),
    [(-90, 0, 1), (-90, 2, 0.5), (-80, 1, np.cos(np.radians(10)) ** -1.5)],
)
def test_a_drone_photo_gives_its_scale_and_position(tmp_path, pitch, zoom, factor):
    (source,) = sort(drone_photo(tmp_path / "a.jpg", noise(300, 400), pitch, zoom)).scene.sources
    assert source.position == (-95.75, 29.5)
    assert source.grid.gsd == pytest.approx(factor * 120 * 43.27 / 24 / 500)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_read_as_a_viewer_shows_it(tmp_path, orientation):
    path = drone_photo(tmp_path / "a.jpg", POST[:, :600, :800], orientation=orientation)
    scene = sort(path).scene
    viewed = np.asarray(ImageOps.exif_transpose(Image.open(path))).transpose(2, 0, 1)
    assert np.abs(picture(scene, scene.grid) - viewed.astype(int)).mean() < 1
    assert scene.grid.gsd == pytest.approx(120 * 43.27 / 24 / 1000)


def test_an_oblique_photo_gets_no_areas(tmp_path):
    path = drone_photo(tmp_path / "a.jpg", POST[:, :300, :400], pitch=-60)
    buildings = geodamage.infer(path, map=False).buildings
    assert len(buildings) and buildings.area_m2.isna().all()
