import io

import folium
import geopandas as gpd
import numpy as np
import pytest
import shapely
from helpers import AFTER, BEFORE, OUTLINES, at, layer, read, save, warped
from PIL import Image

import geodamage
from geodamage.pages import web_map

NASTY = "</script><img src=x onerror=alert(1)>{{ 7*7 }}<!--"
THE_MAP = "Object.values(window).find((value) => value instanceof L.Map)"


def screenshot(page):
    page.wait_for_function("[...document.images].every((image) => image.complete)")
    return np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB")).astype(int)


def position(page, point):
    found = page.evaluate(
        f"([x, y]) => {THE_MAP}.latLngToContainerPoint([y, x])", [point.x, point.y]
    )
    return round(found["x"]), round(found["y"])


@pytest.mark.parametrize("crs", [None, "EPSG:4326"])
def test_clicking_a_building_offline_shows_its_popup(visit, tmp_path, crs):
    outlines = gpd.read_file(OUTLINES).assign(**{NASTY: NASTY})
    result = geodamage.infer(warped(AFTER, tmp_path / "a.tif", crs), pre=BEFORE, buildings=outlines)
    row = result.buildings.to_crs(4326).query("damage == 'destroyed'").iloc[3]
    page = visit(result.folder / "map.html")
    page.mouse.click(*position(page, row.geometry.representative_point()))
    text = page.inner_text(".popup")
    assert (
        f"Building {row.building_id}: Destroyed" in text
        and f"{row.p_destroyed:.0%}" in text
        and row.parcel in text
    )
    assert text.count(NASTY) == 2 and "Before" in text and "After" in text
    page.wait_for_function(
        "[...document.querySelectorAll('.popup canvas')].every((c) => "
        "c.getContext('2d').getImageData(9, 9, 1, 1).data[3])"
    )
    assert page.inner_text("label:has-text('Destroyed') .count") == str(result.counts["destroyed"])


def test_filters_search_and_swipe(given, visit):
    page, table = visit(given.folder / "map.html"), given.buildings

    def red(picture):
        return (np.abs(picture[:, :950] - (176, 8, 60)).max(axis=2) < 40).sum()

    assert red(screenshot(page)) > 500
    page.uncheck("label:has-text('Destroyed') input")
    assert red(screenshot(page)) == 0
    page.get_by_label("Lowest confidence").fill("0.9")
    sure = ((table.damage == "no-damage") & (table.confidence.round(3) >= 0.9)).sum()
    assert page.inner_text("label:has-text('No damage') .count").split()[0] == str(sure)
    x, y = position(page, layer([(700, 180)]).to_crs(4326).geometry[0])
    burnt = screenshot(page)[y - 9 : y + 9, x - 9 : x + 9].mean(axis=(0, 1))
    page.hover(".swipe button")
    page.mouse.down()
    page.mouse.move(1200, 650)
    page.mouse.up()
    green = screenshot(page)[y - 9 : y + 9, x - 9 : x + 9].mean(axis=(0, 1))
    assert green[1] - green[0] > burnt[1] - burnt[0] + 8
    page.fill("input[type=search]", "00012")
    page.keyboard.press("Enter")
    assert "Building 12:" in page.inner_text(".popup")


def test_on_a_phone_the_map_fills_the_screen(given, visit):
    page = visit(
        given.folder / "map.html",
        viewport={"width": 375, "height": 667},
        is_mobile=True,
        has_touch=True,
    )
    assert (
        page.evaluate("document.documentElement.scrollWidth") <= 375
        and page.locator(".panel").bounding_box()["height"] < 60
    )
    page.touchscreen.tap(*position(page, given.buildings.to_crs(4326).representative_point()[30]))
    assert page.locator(".popup").bounding_box()["width"] < 340


def test_large_imagery_goes_into_tiles_beside_the_page(given, copy_of, visit, run, monkeypatch):
    monkeypatch.setattr(web_map, "_INLINE_TILES", 2)
    folder = copy_of(given)
    run("map", folder)
    assert (
        list((folder / "map-tiles/post").iterdir())
        and (folder / "map.html").stat().st_size < 300_000
    )
    difference = screenshot(visit(folder / "map.html")) - screenshot(
        visit(given.folder / "map.html")
    )
    assert np.abs(difference).mean() < 0.1


def test_100_000_buildings_are_drawn_without_a_node_each(tmp_path, visit):
    cols, rows = np.indices((400, 250)).reshape(2, -1) * 30.0 - 3000
    shapes = shapely.box(cols, rows, cols + 20, rows + 16)
    page = visit(
        geodamage.infer(
            save(tmp_path / "a.tif", read(AFTER)[:, :99, :99], at(0, 0)), buildings=layer(shapes)
        ).folder
        / "map.html"
    )
    page.evaluate(f"void {THE_MAP}.setZoom(14, {{animate: false}})")
    page.fill("input[type=search]", "100000")
    page.keyboard.press("Enter")
    assert "Building 100000: Not assessed" in page.inner_text(".popup")
    assert page.locator("*").count() < 500


def test_the_result_shows_itself_in_a_notebook(given):
    assert isinstance(given.map(), folium.Map) and "<iframe" in given._repr_html_()


def test_a_map_whose_imagery_is_gone_is_kept(tmp_path, refused):
    geodamage.infer(save(tmp_path / "a.tif", read(AFTER)), buildings=OUTLINES, output="out")
    (tmp_path / "a.tif").unlink()
    assert "a.tif does not exist" in refused("map", "out")
    assert "not an assessment" in refused("map", tmp_path)
