from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rioxarray
import shapely
from affine import Affine
from helpers import AFTER, BEFORE, POINTS, UTM, at, layer, noise, read, save, warped
from hypothesis import given
from hypothesis import strategies as st
from rasterio.control import GroundControlPoint

import geodamage
from geodamage.box import Box
from geodamage.geodesy import area_m2
from geodamage.imagery import ImageryOptions, open_scene


def pixels(rasters, grid=None, **options):
    scene = open_scene(rasters, ImageryOptions(**options))
    grid = grid or scene.grid
    return scene.on(grid).read(grid.box)


def colours(rasters, grid=None, **options):
    return pixels(rasters, grid, **options).rgb.transpose(2, 0, 1)


@pytest.mark.parametrize("kind", ["nodata", "alpha", "mask", "black", "white", "nan", "jpeg"])
def test_a_collar_is_not_imagery(tmp_path, kind):
    data, valid = read(AFTER), np.add(*np.indices((640, 900))) > 300
    data[:, ~valid] = {"white": 255, "alpha": 90, "mask": 90}.get(kind, 0)
    options = {
        "nodata": {"nodata": 0},
        "mask": {"mask": valid},
        "alpha": {"photometric": "rgb", "alpha": "yes"},
        "jpeg": {"compress": "jpeg"},
    }
    if kind == "alpha":
        data = np.concatenate([data, valid[None] * np.uint8(255)])
    if kind == "nan":
        data = np.where(valid, data / 255, np.nan).astype("float32")
    found = pixels(save(tmp_path / "a.tif", data, **options.get(kind, {}))).valid
    assert (found != valid).mean() <= (0.002 if kind == "jpeg" else 0)


def test_a_reduced_jpeg_is_averaged_like_any_other_file(tmp_path):
    """GDAL's own shortcut gives other pixels, and leaks memory for every tile."""
    jpeg = save(tmp_path / "a.tif", read(AFTER), compress="jpeg", tiled=True)
    plain = save(tmp_path / "b.tif", read(jpeg))
    grid = open_scene(jpeg, ImageryOptions()).grid.at_gsd(2.0, 0)
    assert np.array_equal(colours(jpeg, grid), colours(plain, grid))


def test_shadows_and_white_roofs_are_imagery_even_at_the_edge(tmp_path):
    data = read(AFTER)
    data[:, 300:360, 300:360] = data[:, :40, 100:150] = 0
    data[:, 400:600, 500:800] = data[:, 200:260, :50] = 255
    assert pixels(save(tmp_path / "a.tif", data)).valid.all()


def test_near_infrared_flagged_as_alpha_hides_nothing(tmp_path):
    data = noise(bands=4)
    data[3, :50] = 0
    found = pixels(save(tmp_path / "naip.tif", data, photometric="rgb", alpha="yes"))
    assert found.valid.all() and np.array_equal(found.rgb.transpose(2, 0, 1), data[:3])


@pytest.mark.parametrize(
    ("dtype", "gain"), [("uint16", 257), ("uint16", 8), ("int16", 1), ("float32", 1 / 255)]
)
def test_an_8_bit_picture_in_a_wider_type_keeps_its_values(tmp_path, dtype, gain):
    data = read(AFTER)
    assert np.array_equal(
        colours(save(tmp_path / "a.tif", (data.astype(float) * gain).astype(dtype))), data
    )


def test_11_bit_tiles_share_one_stretch(tmp_path):
    data = (read(AFTER) * 7.0 + noise(640, 900) / 30 + 150).astype("uint16")
    data[:, :, 450:] //= 2
    halves = [
        save(tmp_path / f"{col}.tif", data[:, :, col : col + 450], at(col, 0)) for col in (0, 450)
    ]
    found = colours(halves).astype(float)
    assert 60 < found.mean() < 150 and (found == 255).mean() < 0.01
    assert np.corrcoef(found[1].ravel(), data[1].ravel())[0, 1] > 0.999


def test_bands(tmp_path):
    data = noise(bands=8)
    assert np.array_equal(colours(save(tmp_path / "grey.tif", data[:1])), data[[0, 0, 0]])
    assert np.array_equal(
        colours(
            save(
                tmp_path / "bgr.tif",
                data[:3],
                photometric="minisblack",
                roles=["blue", "green", "red"],
            )
        ),
        data[[2, 1, 0]],
    )
    many = save(tmp_path / "many.tif", data)
    assert np.array_equal(colours(many, bands=[5, 3, 2]), data[[4, 2, 1]])
    with pytest.raises(geodamage.ImageryError, match="--bands"):
        colours(many)


@pytest.mark.parametrize("kind", ["south-up", "gcps", "rotated", "degrees", "feet", "fine"])
def test_any_grid_shows_the_same_ground(tmp_path, kind):
    data, path, grid = read(AFTER), tmp_path / "a.tif", open_scene(AFTER).grid
    if kind == "south-up":
        save(path, data[:, ::-1], at(0, 640) @ Affine.scale(1, -1))
    elif kind == "gcps":
        save(
            path,
            data,
            None,
            gcps=[GroundControlPoint(r, c, *at(0, 0) @ (c, r)) for r in (0, 640) for c in (0, 900)],
        )
    else:
        warped(
            AFTER,
            path,
            **{
                "rotated": {"degrees": 30},
                "degrees": {"crs": "EPSG:4326"},
                "feet": {"crs": "EPSG:2226"},
                "fine": {"scale": 3.3},
            }[kind],
        )
    found = pixels(path, grid)
    assert found.valid.mean() > 0.995
    assert np.abs(found.rgb.transpose(2, 0, 1) - data.astype(int))[:, found.valid].mean() < 2


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "EPSG:3857", "EPSG:2226"])
def test_sizes_and_areas_are_true_metres(tmp_path, crs):
    shapes = layer([shapely.box(0, 0, 40, 20)]).to_crs(crs)
    assert area_m2(shapes.geometry.to_numpy(), shapes.crs.to_wkt()) == pytest.approx(200, rel=0.002)
    grid = open_scene(warped(AFTER, tmp_path / "a.tif", crs)).grid.at_gsd(1.0)
    assert (grid.width, grid.height) == pytest.approx((450, 320), rel=0.02)


def test_tiles_on_both_sides_of_the_antimeridian_are_neighbours(tmp_path):
    data, step = noise(100, 200), 5e-6
    files = [
        save(
            tmp_path / f"{n}.tif",
            data[:, :, 100 * n : 100 * n + 100],
            Affine(step, 0, west, 0, -step, -16),
            "EPSG:4326",
        )
        for n, west in enumerate((180 - 100 * step, -180))
    ]
    assert np.array_equal(colours(files), data)
    point = layer([(0, 0)]).set_geometry(
        [shapely.Point(-180 + step * 5, -16 - step * 50)], crs=4326
    )
    manifest = geodamage.crop(files, point, size=40, output="chips")
    assert np.array_equal(read(f"chips/{manifest.chip[0]}"), data[:, 30:70, 85:125])


@given(
    st.builds(
        Box, st.integers(-50, 700), st.integers(-50, 600), st.integers(1, 600), st.integers(1, 300)
    )
)
def test_a_pixel_never_depends_on_the_window(box):
    scene = open_scene(AFTER)
    grid = scene.grid.at_gsd(0.61)
    expected = np.zeros((*box.shape, 3), np.uint8)
    box.paste(expected, grid.box, scene.on(grid).read(grid.box).rgb)
    assert np.array_equal(scene.on(grid).read(box).rgb, expected)


def flat(path, value, gsd, **options):
    side = round(60 / gsd)
    return save(
        path,
        np.full((3, side, side), value, np.uint8),
        at(0, 0) @ Affine.scale(gsd / 0.5),
        **options,
    )


@pytest.mark.parametrize(
    ("files", "winner"),
    [
        ({"a_20240101.tif": 0.15, "b_20250128.tif": 0.5}, 1),
        ({"a.tif": 0.5, "b.tif": 0.15}, 1),
        ({"20250128aC01.tif": 0.3, "20250129a_overview.tif": 3}, 0),
        ({"a_20250128.tif": 0.6, "b_20250128.tif": 0.3}, 1),
    ],
)
def test_the_newest_fine_enough_pixel_wins(tmp_path, files, winner):
    for index, (name, gsd) in enumerate(files.items()):
        flat(tmp_path / "in" / name, 100 + index, gsd)
    assert np.median(colours(tmp_path / "in")) == 100 + winner
    manifest = geodamage.crop(tmp_path / "in", layer([(60, 60)]), size=10, output="chips")
    assert manifest.source[0].endswith(list(files)[winner])


def test_an_older_file_fills_the_newer_ones_gaps(tmp_path):
    flat(tmp_path / "in/2024-12-25.tif", 50, 0.5)
    flat(tmp_path / "in/2025-01-01.tif", 60, 0.5, mask=np.indices((120, 120))[1] < 70)
    assert colours(tmp_path / "in")[0, 5, 68:72].tolist() == [60, 60, 50, 50]


def test_arrays_and_vrts_read_like_files(tmp_path):
    rasterio.shutil.copy(AFTER, tmp_path / "a.vrt", driver="VRT")
    array = rioxarray.open_rasterio(AFTER)
    for source in (array, array.transpose("y", "x", "band"), tmp_path / "a.vrt"):
        assert np.array_equal(colours(source), read(AFTER))
        assert open_scene(source).grid.transform == at(0, 0)


@pytest.mark.parametrize("name", ["cut.tif", "cut.jpg", "cut.png"])
@pytest.mark.parametrize("command", ["infer", "crop"])
def test_a_truncated_tile_is_named(tmp_path, refused, command, name):
    path = save(
        tmp_path / "in" / name,
        read(AFTER),
        driver={"tif": "GTiff", "jpg": "JPEG", "png": "PNG"}[name[-3:]],
    )
    save(tmp_path / "in/good.tif", read(AFTER), at(900, 0))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert name in refused(
        command, "in", "--buildings" if command == "infer" else "--points", POINTS
    )


def test_a_vrt_with_a_missing_file_is_refused(tmp_path, refused):
    rasterio.shutil.copy(save(tmp_path / "gone.tif", read(AFTER)), tmp_path / "a.vrt", driver="VRT")
    (tmp_path / "gone.tif").unlink()
    assert "gone.tif" in refused("infer", "a.vrt", "--buildings", POINTS)


def test_imagery_that_cannot_be_graded_is_refused(tmp_path, refused):
    data = read(AFTER)
    save(tmp_path / "coarse.tif", data, at(0, 0) @ Affine.scale(6))
    save(tmp_path / "no-crs.tif", data, crs=None)
    save(tmp_path / "photo.png", data, None, None, driver="PNG")
    save(tmp_path / "empty.tif", data * 0)
    save(tmp_path / "copy.tif", data)
    save(tmp_path / "far.tif", data, at(5000, 0))
    (tmp_path / "text.tif").write_text("not a raster")
    assert "3.00 m" in refused("infer", "coarse.tif")
    assert "--raster-crs" in refused("infer", "no-crs.tif")
    assert "--gsd" in refused("infer", "photo.png")
    assert "nodata" in refused("infer", "empty.tif")
    assert "text.tif" in refused("infer", "text.tif")
    assert "does not exist" in refused("infer", "missing.tif")
    assert "photo.png" in refused("infer", AFTER, "photo.png")
    assert "same image" in refused("infer", AFTER, "--pre", AFTER)
    assert "same image" in refused("infer", AFTER, "--pre", "copy.tif")
    assert "later than" in refused("infer", BEFORE, "--pre", AFTER)
    assert "does not overlap" in refused("infer", AFTER, "--pre", "far.tif")
    assert "too coarse" in refused("infer", AFTER, "--pre", "coarse.tif")


@pytest.fixture
def decoded(monkeypatch):
    """The number of pixels that have been read from each file, by its name."""
    counts, real = Counter(), rasterio.io.DatasetReader.read

    def counting(raster, **options):
        if window := options.get("window"):
            counts[Path(raster.name).name] += window.width * window.height
        return real(raster, **options)

    monkeypatch.setattr(rasterio.io.DatasetReader, "read", counting)
    return counts


def test_a_drone_mosaic_is_decoded_once_for_every_scale(tmp_path, decoded):
    expected = read(AFTER)[:, :150, :150]
    data = expected.repeat(16, 1).repeat(16, 2)
    alpha = np.add(*np.indices((2400, 2400))) > 500
    rgba = np.concatenate([data * alpha, alpha[None] * np.uint8(255)])
    layout = {"photometric": "rgb", "alpha": "yes", "tiled": True}
    path = save(tmp_path / "a.tif", rgba, at(0, 0) @ Affine.scale(1 / 16), **layout)
    grid = open_scene(AFTER).grid.window(Box(0, 0, 150, 150))
    found = pixels(path, grid)
    assert (found.valid != alpha[8::16, 8::16]).mean() < 0.003
    assert np.abs(found.rgb.transpose(2, 0, 1) - expected.astype(int))[:, found.valid].mean() < 0.5
    for gsd in (0.3, 0.45, 2):
        assert pixels(path, grid.at_gsd(gsd)).valid.mean() > 0.95
    assert decoded["a.tif"] < 1.05 * alpha.size


def test_a_wide_striped_file_is_not_decoded_again_for_each_window(tmp_path, decoded):
    data = np.tile(noise(100, 300), (1, 1, 200))
    mask = np.ones(data.shape[1:], bool)
    mask[:, 59_000:] = False
    found = pixels(save(tmp_path / "wide.tif", data, mask=mask, compress="deflate"))
    assert np.array_equal(found.rgb.transpose(2, 0, 1), data * mask)
    assert decoded["wide.tif"] <= 2 * 512 * 100
