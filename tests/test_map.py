import io
import re

import folium
import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import AFTER, BEFORE, ORIGIN, OUTLINES, UTM, at, layer, read, save, warped
from PIL import Image

import geodamage
from geodamage.assessment.verdict_log import VerdictLog
from geodamage.pages import web_map
from geodamage.pages.identity import Identity

NASTY = "</script><img src=x onerror=alert(1)>{{ 7*7 }}<!--"
PHONE = {"viewport": {"width": 375, "height": 667}, "is_mobile": True, "has_touch": True}
THE_MAP = "Object.values(window).find((value) => value instanceof L.Map)"


def screenshot(page):
    page.wait_for_function("[...document.images].every((image) => image.complete)")
    return np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB")).astype(int)


def position(page, point):
    found = page.evaluate(
        f"([x, y]) => {THE_MAP}.latLngToContainerPoint([y, x])", [point.x, point.y]
    )
    return round(found["x"]), round(found["y"])


def chips(page):
    """Return the popup's pictures, once each is painted from corner to corner."""
    page.wait_for_function(
        "[...document.querySelectorAll('.popup canvas')].every((c) => "
        "[9, 290].every((at) => c.getContext('2d').getImageData(at, at, 1, 1).data[3]))"
    )
    pixels = page.eval_on_selector_all(
        ".popup canvas",
        "(all) => all.map((c) => [...c.getContext('2d').getImageData(100, 100, 100, 100).data])",
    )
    return np.array(pixels, float)


def find(page, text):
    page.fill("input[type=search]", text)
    page.keyboard.press("Enter")
    return page.locator(".results li").all_inner_texts()


def shown_count(page):
    counts = page.locator("label:has(.swatch) .count").all_inner_texts()
    return sum(int(count.split()[0]) for count in counts)


@pytest.fixture(scope="module")
def county(tmp_path_factory):
    """The sample with a county's own columns, and earlier imagery of its east half only."""
    folder = tmp_path_factory.mktemp("county")
    outlines = gpd.read_file(OUTLINES).drop(columns="parcel")
    rows = np.arange(len(outlines))
    outlines["id"] = rows[::-1] + 1
    outlines["SITE_ADDR"] = [f"{100 + row} Calle de la Peña" for row in rows]
    outlines["p_value"] = rows * 1000.123456789
    outlines["deed"] = rows + 9007199254740993
    outlines["tarp"] = rows % 3 == 0
    outlines.loc[7, "geometry"] = None
    east = save(folder / "before.tif", read(BEFORE)[:, :, 450:], at(450, 0))
    return geodamage.infer(AFTER, pre=east, buildings=outlines, output=folder / "out")


@pytest.mark.parametrize("crs", [None, "EPSG:4326"])
def test_clicking_a_building_offline_shows_its_popup(visit, tmp_path, crs):
    outlines = gpd.read_file(OUTLINES).assign(**{NASTY: NASTY})
    result = geodamage.infer(warped(AFTER, tmp_path / "a.tif", crs), pre=BEFORE, buildings=outlines)
    row = result.buildings.to_crs(4326).query("damage == 'destroyed'").iloc[8]
    page = visit(result.folder / "map.html")
    page.mouse.click(*position(page, row.geometry.representative_point()))
    text = page.inner_text(".popup")
    assert text.startswith(f"parcel {row.parcel}") and (
        f"Building {row.building_id}: Destroyed" in text and f"{row.p_destroyed:.0%}" in text
    )
    assert text.count(NASTY) == 2 and "Before" in text and "After" in text
    assert len(chips(page)) == 2
    assert page.inner_text("label:has-text('Destroyed') .count") == str(result.counts["destroyed"])


def test_filters_search_and_swipe(given, visit):
    page, table = visit(given.folder / "map.html"), given.buildings

    def red(picture):
        return (np.abs(picture[:, :950] - (176, 8, 60)).max(axis=2) < 40).sum()

    assert red(screenshot(page)) > 500
    page.uncheck("label:has-text('Destroyed') input")
    assert red(screenshot(page)) == 0
    page.get_by_label("Lowest confidence").fill("0.9")
    sure = ((table.damage == "no-damage") & (table.confidence >= 0.9)).sum()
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


def test_search_lists_every_match_and_puts_the_users_own_id_first(county, visit):
    page, table = visit(county.folder / "map.html"), county.buildings
    theirs = table[table["id"] == 12].iloc[0]
    listed = find(page, "12")
    assert theirs.building_id != 12 and "building_id: 12" in " ".join(listed)
    assert page.inner_text(".popup").split("\n")[0] == theirs.SITE_ADDR
    assert "id 12" in page.inner_text(".popup .own-id")
    assert len(find(page, "1 calle de la pena")) == table.SITE_ADDR.str.contains("1 Calle").sum()
    assert "no position" in find(page, "107 calle")[0]
    assert find(page, "nowhere") == [] and "0 buildings match" in page.inner_text(".panel")
    find(page, "PEÑA")
    page.locator(".results li").last.scroll_into_view_if_needed()
    page.wait_for_function(f"document.querySelectorAll('.results li').length == {len(table)}")


def test_users_numbers_keep_every_digit(county, visit):
    page = visit(county.folder / "map.html")
    assert len(find(page, "9007199254740995")) == 1
    assert "p_value\t2000.246913578" in page.inner_text(".popup")


def test_filters_equal_the_same_query_on_the_geopackage(county, visit):
    page = visit(county.folder / "map.html")

    def matches(where):
        return len(gpd.read_file(county.folder / "buildings.gpkg", layer="buildings", where=where))

    for low in ("0.01", "0.9", "0.99"):
        page.get_by_label("Lowest confidence").fill(low)
        assert shown_count(page) == matches(f"confidence >= {low}") < len(county.buildings)
    page.get_by_label("Lowest confidence").fill("0")
    page.get_by_label("Needs review").check()
    assert shown_count(page) == matches("needs_review")
    page.get_by_label("All buildings").check()
    page.get_by_label("Filter by a column").select_option("tarp")
    page.get_by_label("Value", exact=True).select_option(index=2)
    assert shown_count(page) == matches("tarp") == 25
    page.get_by_label("Filter by a column").select_option("p_value")
    page.get_by_label("From", exact=True).fill("2000.2469")
    page.get_by_label("To", exact=True).fill("9001.1111")
    assert shown_count(page) == matches("p_value BETWEEN 2000.2469 AND 9001.1111") == 7


def test_the_before_side_never_shows_the_later_image(county, visit):
    page = visit(county.folder / "map.html")
    page.get_by_label("Buildings", exact=True).uncheck()
    x, y = position(page, layer([(150, 300)]).to_crs(4326).geometry[0])
    assert screenshot(page)[y - 30 : y + 30, x - 30 : x + 30].std(axis=(0, 1)).max() == 0
    page.get_by_label("Before/after swipe").uncheck()
    assert screenshot(page)[y - 30 : y + 30, x - 30 : x + 30].std(axis=(0, 1)).min() > 5


def test_chips_follow_the_measured_shift(given, tmp_path, visit):
    outlines = gpd.read_file(OUTLINES).to_crs(given.crs)
    moved = geodamage.infer(
        AFTER,
        pre=save(tmp_path / "before.tif", read(BEFORE), at(-10, 8)),
        buildings=outlines.set_geometry(outlines.translate(4, 0)),
    )
    pictures = []
    for result in (given, moved):
        page = visit(result.folder / "map.html")
        find(page, "00026")
        pictures.append(chips(page))
    for clean, shifted in zip(*pictures, strict=True):
        colours = np.arange(len(clean)) % 4 < 3
        assert np.corrcoef(clean[colours], shifted[colours])[0, 1] > 0.8


def test_the_after_picture_is_the_flight_that_graded_the_building(tmp_path, visit):
    pixels = read(AFTER)[:, :200, :300]
    geodamage.infer(save(tmp_path / "2025-01-08.tif", pixels), buildings=OUTLINES, output="out")
    page = visit(tmp_path / "out/map.html")
    find(page, "00002")
    clear = chips(page)
    # The newer flight shows too little of the building to grade it, but covers its middle.
    middle = gpd.read_file(OUTLINES).to_crs(UTM).geometry[1].centroid
    col = round((~ORIGIN @ (middle.x, middle.y))[0])
    strip = 255 - pixels[:, :, col - 4 : col + 4]
    result = geodamage.update("out", save(tmp_path / "2025-01-09.tif", strip, at(col - 4, 0)))
    assert result.buildings.image_date[1] == "2025-01-08"
    page = visit(tmp_path / "out/map.html")
    find(page, "00002")
    assert np.abs(chips(page) - clear).mean() < 2 and "2025-01-08" in page.inner_text(".chips")


def test_unsure_is_no_verdict_and_no_confidence(given, copy_of, run, visit):
    result = geodamage.Assessment(copy_of(given))
    row = result.buildings.sort_values("confidence").iloc[0]
    VerdictLog(result).save([int(row.building_id)], ["unsure"])
    run("map", result.folder)
    page = visit(result.folder / "map.html")
    page.get_by_label("Lowest confidence").fill("0.99")
    assert shown_count(page) == (result.buildings.confidence >= 0.99).sum()
    find(page, row.parcel)
    assert "was unsure" in page.inner_text(".popup")
    assert "A person gave" not in page.inner_text(".popup")


def test_on_a_phone_nothing_covers_the_popup(given, visit):
    page = visit(given.folder / "map.html", **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.locator(".panel").bounding_box()["height"] < 60
    page.tap(".panel summary")
    find(page, "00030")
    page.wait_for_function(
        """() => {
          const popup = document.querySelector('.leaflet-popup-content-wrapper');
          const { left, top, width, height } = popup.getBoundingClientRect();
          const steps = [0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97];
          return steps.every((x) => steps.every((y) => document
            .elementFromPoint(left + x * width, top + y * height)?.closest('.leaflet-popup')));
        }"""
    )
    page.tap(".leaflet-popup-close-button")
    assert page.is_visible(".results li")


def test_the_base_map_asks_no_server_that_needs_a_referer(given, browser):
    context = browser.new_context(offline=True)
    page = context.new_page()
    asked = []
    page.route(
        re.compile("^https:"), lambda route: (asked.append(route.request.url), route.abort())
    )
    page.goto((given.folder / "map.html").as_uri())
    assert not asked
    page.get_by_label("Base map").click()
    assert "needs an internet connection" in page.inner_text(".message") and len(asked) == 1
    assert "tile.openstreetmap" not in page.content()
    context.close()


@pytest.mark.parametrize(
    ("columns", "own_id", "address"),
    [
        ("OBJECTID MAIL_ADDRESS APN SitusAddress", "APN", "SitusAddress"),
        ("osm_id addr:street addr:housenumber", "osm_id", "addr:housenumber addr:street"),
        ("STREETNAME STREETTYPE STREETNUMBER", None, "STREETNUMBER STREETNAME STREETTYPE"),
        ("owner_addr use valid", None, ""),
    ],
)
def test_the_users_id_and_address_are_found_by_name(columns, own_id, address):
    table = pd.DataFrame("text", [0], columns.split())
    assert Identity.of(table) == Identity(own_id, tuple(address.split()))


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
    (folder / "map-tiles").rename(folder / "elsewhere")
    assert "folder map-tiles" in visit(folder / "map.html").inner_text(".message")


def test_tiles_are_used_again_only_while_their_imagery_is_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(web_map, "_INLINE_TILES", 2)
    pixels = np.tile(read(AFTER), (1, 2, 2))[:, :1200, :1200]
    west = save(tmp_path / "2025-01-08.tif", pixels)
    geodamage.infer(west, buildings=layer([(100, 100), (1100, 100), (1500, 100)]), output="out")
    folder = tmp_path / "out/map-tiles/post"
    for path in folder.glob("*.jpeg"):
        path.write_bytes(path.read_bytes() + b"kept")
    east = save(tmp_path / "2025-01-09.tif", pixels[:, :200, :400], at(1200, 0))
    result = geodamage.update("out", east)
    web_map.write_map(result, tmp_path / "fresh.html", 1, thrifty=True)
    tiles = sorted(folder.glob("*.jpeg"))
    assert 0 < sum(path.read_bytes().endswith(b"kept") for path in tiles) < len(tiles)
    fresh = sorted((tmp_path / "fresh-tiles/post").glob("*.jpeg"))
    assert [path.name for path in tiles] == [path.name for path in fresh]
    for pair in zip(tiles, fresh, strict=True):
        first, second = (np.asarray(Image.open(path), float) for path in pair)
        assert np.abs(first - second).mean() < 2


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


def test_the_result_shows_itself_in_a_notebook(given, tmp_path, visit):
    assert isinstance(given.map(), folium.Map) and "<iframe" in given._repr_html_()
    given.map().save(tmp_path / "saved.html")
    assert shown_count(visit(tmp_path / "saved.html")) == len(given.buildings)


@pytest.mark.parametrize("gone", ["after", "before"])
def test_a_map_whose_imagery_is_gone_is_kept(tmp_path, refused, run, visit, gone):
    after, before = (
        save(tmp_path / p.name, read(p)[:, :200, 600:], at(600, 0)) for p in (AFTER, BEFORE)
    )
    geodamage.infer(after, pre=before, buildings=OUTLINES, output="out")
    page = (tmp_path / "out/map.html").read_text("utf-8")
    assert str(tmp_path) not in page
    (tmp_path / f"{gone}.tif").unlink()
    assert re.search(f"from {gone} the event.*{gone}.tif", refused("map", "out"))
    assert (tmp_path / "out/map.html").read_text("utf-8") == page
    assert "not an assessment" in refused("map", tmp_path)
    run("map", "out", "-o", "new.html")
    assert f"from {gone} the event" in visit(tmp_path / "new.html").inner_text(".message")


@pytest.mark.parametrize("placed", [0, 1])
def test_the_overview_lists_photos_with_or_without_gps(given, detected, tmp_path, visit, placed):
    photos = [geodamage.Assessment(result.folder) for result in (given, detected)]
    for photo in photos[:placed]:
        photo.record.inputs.post[0].position = (-122.5, 38.8)
    web_map.photos_map(photos).save(tmp_path / "photos.html")
    page = visit(tmp_path / "photos.html")
    assert page.locator(".photos a").all_inner_texts() == ["given", "detected"]
    assert page.locator(".leaflet-interactive").count() == placed
