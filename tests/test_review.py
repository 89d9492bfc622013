import http.client
import json
import re
import threading
from contextlib import contextmanager

import geopandas as gpd
import pytest
import shapely
from helpers import AFTER, BEFORE, OUTLINES, POINTS, stored, warped

import geodamage
from geodamage.assessment.sampling import correction
from geodamage.formats.geopackage import database
from geodamage.pages.review_state import Desk


@contextmanager
def serving(folder):
    with geodamage.review(folder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def request(port, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    headers = {
        "Content-Type": "application/json",
        **{name.replace("_", "-"): value for name, value in headers.items()},
    }
    connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
    return connection.getresponse().status


def press(page, action):
    """Press a key or click a button, and wait for the next thing to be shown."""
    before = page.wait_for_function("document.body.dataset.ready").json_value()
    page.click(f"text={action}") if " " in action else page.keyboard.press(action)
    page.wait_for_function("(before) => document.body.dataset.ready !== before", arg=before)


def test_one_key_a_grade_with_undo(given, copy_of, visit):
    folder = copy_of(given)
    first, second = given.buildings.sort_values("confidence").building_id[:2]
    with serving(folder) as server:
        page = visit(server.url, bypass_csp=True)
        for key in "32u":
            press(page, key)
        assert f"Building {second}." in page.inner_text("#task")
        assert page.evaluate("[...document.images].map((image) => image.naturalWidth)") == [
            640,
            640,
        ]
        table = stored(folder).set_index("building_id")
    assert (
        table.final_damage[first] == "major-damage"
        and table.damage.tolist() == given.buildings.damage.tolist()
    )
    assert (table.final_damage != table.damage).sum() <= 1 and table.final_damage[
        second
    ] == table.damage[second]
    assert gpd.read_file(folder / "reviews.gpkg", layer="reviews").verdict.tolist() == [
        "major-damage"
    ]


def test_a_missed_building_can_be_added_in_a_sample_cell(detected, copy_of, visit):
    folder = copy_of(detected)
    with serving(folder) as server:
        page = visit(server.url, bypass_csp=True)
        press(page, "Random sample")
        while "Building" in page.inner_text("#task"):
            assert "model says" not in page.inner_text("#task")
            press(page, "n")
        grid, cell = server.desk._view("cell", 0)
        spot = (
            cell.buffer(-3)
            .difference(detected.buildings.buffer(2).union_all())
            .representative_point()
        )
        box = page.locator("img[data-date=post]").bounding_box()
        x, y = ~grid.transform @ spot.coords[0]
        page.mouse.click(box["x"] + x / 640 * box["width"], box["y"] + y / 640 * box["height"])
        page.wait_for_selector("[data-key='3']:enabled")
        press(page, "3")
        press(page, "Enter")
    result = geodamage.Assessment(folder)
    assert (
        result.rows.iloc[-1].status == "added"
        and result.rows.geometry.iloc[-1].distance(spot) < 0.5
    )
    assert (
        result.counts["major-damage"] == (result.buildings.final_damage == "major-damage").sum() + 1
    )
    assert len(result.reviews.read("checked_cells")) == 1


def test_other_origins_are_refused(given, copy_of):
    verdict = {"index": 0, "verdict": "destroyed", "mode": "sample"}
    with serving(folder := copy_of(given)) as server:
        address, port = server.server_address
        assert address == "127.0.0.1" and request(port, "/state?mode=sample") == 200
        assert request(port, "/", Host=f"example.org:{port}") == 403
        assert (
            request(port, "/chip?kind=building&index=0&date=post", Sec_Fetch_Site="cross-site")
            == 403
        )
        assert request(port, "/judge", verdict, Origin="http://example.org") == 403
        assert request(port, "/judge", verdict, Content_Type="text/plain") == 400
        assert (
            request(port, "/judge", {**verdict, "verdict": "'; --"})
            == request(port, "/../run.json")
            == 400
        )
    assert geodamage.Assessment(folder).reviews.read().empty


def test_verdicts_survive_a_crash_and_reruns_with_other_outlines_and_crs(
    given, copy_of, spawn, tmp_path
):
    folder = copy_of(given)
    process = spawn("review", folder, "--no-browser")
    port = int(re.search(r":(\d+)/", process.stdout.readline())[1])
    assert (
        request(port, "/judge", {"index": 10, "verdict": "major-damage", "mode": "doubtful"}) == 200
    )
    process.kill()
    process.communicate()
    saved, place = (folder / "reviews.gpkg").read_bytes(), given.buildings.geometry[10].buffer(1)
    for raster, options in (
        (AFTER, {"pre": BEFORE}),
        (warped(AFTER, tmp_path / "a.tif", "EPSG:4326"), {"buildings": POINTS}),
    ):
        geodamage.infer(raster, output=folder, overwrite=True, map=False, **options)
        table = stored(folder).to_crs(32610)
        changed = table[table.final_damage.fillna("") != table.damage.fillna("")]
        assert changed.final_damage.tolist() == ["major-damage"] and changed.intersects(place).all()
    assert (folder / "reviews.gpkg").read_bytes() == saved


def test_verdicts_typed_in_a_gis_count_and_survive(given, copy_of, refused):
    folder = copy_of(given)
    with database(folder / "buildings.gpkg") as connection:
        connection.execute(
            "UPDATE buildings SET final_damage = 'Major Damage' WHERE building_id = 2"
        )
    point = gpd.GeoDataFrame(
        {"verdict": ["minor-damage"]},
        geometry=[shapely.point_on_surface(given.buildings.geometry[4])],
        crs=32610,
    )
    point.to_file(folder / "reviews.gpkg", layer="reviews", mode="a")
    expected = ["major-damage", "minor-damage"]
    assert geodamage.Assessment(folder).buildings.final_damage[[1, 4]].tolist() == expected
    geodamage.infer(
        AFTER, buildings=gpd.read_file(OUTLINES)[::-1], output=folder, overwrite=True, map=False
    )
    assert stored(folder).set_index("parcel").final_damage[["00002", "00005"]].tolist() == expected
    with database(folder / "buildings.gpkg") as connection:
        connection.execute("UPDATE buildings SET final_damage = 'gone??' WHERE building_id = 2")
    assert "'gone??'" in refused("infer", AFTER, "-o", folder, "--overwrite")


@pytest.mark.parametrize("outlines", ["given", "detected"])
def test_the_sample_corrects_the_count(request, copy_of, outlines):
    """The reviewer finds that every building is destroyed."""
    folder = copy_of(request.getfixturevalue(outlines))
    desk = Desk(geodamage.Assessment(folder))
    assert correction(desk.assessment) is None
    for _ in range(60):
        state = desk.state("sample")
        desk.finish(state["index"]) if state["kind"] == "cell" else desk.judge(
            state["index"], "destroyed", "sample"
        )
    result = geodamage.Assessment(folder)
    found = correction(result).estimates["destroyed"]
    assert result.counts["destroyed"] < found.count and found.low <= len(
        result.buildings
    ) <= found.high < 1.6 * len(result.buildings)
    assert f"<td>{found.count:.0f}</td>" in geodamage.report(folder, export="none")[0].read_text(
        "utf-8"
    )
