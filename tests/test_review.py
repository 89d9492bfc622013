"""The review server: its guards, its team, and verdicts that stay on what was shown."""

import json
import re

import cv2
import geopandas as gpd
import numpy as np
import pytest
import shapely
from helpers import AFTER, BEFORE, OUTLINES, POINTS, at, layer, noise, read, save, stored, warped
from reviewing import Tab, request, serving

import geodamage
from geodamage.formats.geopackage import database
from geodamage.pages import review_server


def history(folder):
    return geodamage.Assessment(folder).verdicts.history


def test_other_origins_are_refused(given, copy_of):
    with serving(folder := copy_of(given)) as server:
        url, tab = server.url, Tab(server.url)
        (item,) = tab.next("teach")
        verdict = {**tab.visit, "action": "a", "verdicts": {item["key"]: "destroyed"}}
        assert server.server_address[0] == "127.0.0.1" and server.shared_urls == []
        assert request(url)[0] == 200
        assert request(url, Host=f"example.org:{server.server_port}")[0] == 403
        assert request(f"{url}chip/{item['key']}/post", Sec_Fetch_Site="cross-site")[0] == 403
        assert request(url + "save", verdict, Origin="http://example.org")[0] == 403
        assert request(url + "save", verdict, Content_Type="text/plain")[0] == 400
        assert tab.send("save", verdicts={item["key"]: "'; --"})[0] == 400
        assert tab.send("save", verdicts={"7": "destroyed"})[0] == 400
        assert request(url + "../run.json")[0] == request(url + "run.json")[0] == 404
    assert history(folder).empty


def test_a_shared_page_needs_its_whole_link(given, copy_of, monkeypatch):
    monkeypatch.setattr(review_server, "EVERY_ADDRESS", "127.0.0.1")
    with serving(folder := copy_of(given), share=True) as server:
        root, token = re.fullmatch(r"(http://127\.0\.0\.1:\d+/)(.{32})/", server.url).groups()
        tab = Tab(server.url)
        (item,) = tab.next("teach")
        verdict = {**tab.visit, "action": "a", "verdicts": {item["key"]: "destroyed"}}
        for start in (root, f"{root}{token[::-1]}/", f"{root}{token[:-1]}/", f"{root}%C3%A9/"):
            for path in ("", "review.js", f"chip/{item['key']}/post"):
                status, content = request(start + path)
                assert status == 403 and token.encode() not in content
            assert request(start + "save", verdict)[0] == 403
        assert request(server.url + "save", verdict, Origin="http://example.org")[0] == 403
        assert (
            request(f"{server.url}chip/{item['key']}/post", Sec_Fetch_Site="cross-site")[0] == 403
        )
        assert history(folder).empty
        # A colleague clicks the link in a chat, and calls this computer by its name.
        assert request(server.url, Sec_Fetch_Site="cross-site", Host="laptop:80")[0] == 200
        assert request(server.url + "save", verdict)[0] == 200
        assert all(url.endswith(f"/{token}/") for url in server.shared_urls)
    assert len(history(folder)) == 1


def test_a_port_in_use_is_refused(given, copy_of, refused):
    with serving(folder := copy_of(given)) as server:
        assert "another --port" in refused("review", folder, "--port", server.server_port)


def test_reviewers_have_their_own_work_and_their_own_undo(given, copy_of):
    with serving(folder := copy_of(given)) as server:
        ann, bo = Tab(server.url, "Ann"), Tab(server.url, "Bo")
        for queue in ("sample", "cells", "sheet", "teach"):
            hers, his = ann.next(queue, 10), bo.next(queue, 10)
            assert len({item["key"] for item in hers + his}) == 20
        her_receipt = ann.judge(hers[:1], "destroyed")
        (second,) = bo.next("second", 5)
        assert second["key"] == hers[0]["key"] and second["guess"] is None
        his_receipt = bo.judge([second], "minor-damage")
        status = ann.ask("status")
        assert status["disputed"] == 1 and status["reviewers"] == {"Ann": 1, "Bo": 1}
        _, (disputed,) = ann.ask("earlier", only="disputed")
        said = [(opinion["reviewer"], opinion["verdict"]) for opinion in disputed["opinions"]]
        assert said == [("Ann", "destroyed"), ("Bo", "minor-damage")]
        assert ann.send("undo", receipt=his_receipt)[0] == 400
        ann.ask("undo", receipt=her_receipt)
    assert history(folder)[["reviewer", "verdict"]].to_numpy().tolist() == [["Bo", "minor-damage"]]
    assert stored(folder).set_index("building_id").final_damage[second["building_id"]] == said[1][1]


def test_a_request_that_is_sent_again_is_saved_once(given, copy_of):
    with serving(folder := copy_of(given)) as server:
        tab = Tab(server.url)
        verdicts = {tab.next("teach")[0]["key"]: "destroyed"}
        receipts = [tab.ask("save", action="one press", verdicts=verdicts) for _ in range(2)]
    assert receipts[0] == receipts[1] and len(history(folder)) == 1


def test_a_server_left_open_over_a_rerun_grades_only_what_it_showed(given, copy_of):
    folder, outlines = copy_of(given), gpd.read_file(OUTLINES)
    with serving(folder) as server:
        tab = Tab(server.url)
        stays, leaves, moves = tab.next("teach", 3)
        parcel = given.buildings.set_index("building_id").parcel
        moved = outlines.parcel == parcel[moves["building_id"]]
        outlines.loc[moved, "geometry"] = outlines.geometry[moved].translate(0.00002)
        others = outlines[outlines.parcel != parcel[leaves["building_id"]]][::-1]
        geodamage.infer(AFTER, buildings=others, output=folder, overwrite=True, map=False)
        for item in (leaves, moves):
            both = {stays["key"]: "destroyed", item["key"]: "destroyed"}
            assert tab.send("save", verdicts=both)[0] == 409
        tab.judge([stays], "not-a-building")
    table = stored(folder)
    assert len(history(folder)) == 1
    assert table.parcel[table.final_damage == "not-a-building"].tolist() == [
        parcel[stays["building_id"]]
    ]


def test_a_missed_building_is_not_added_on_an_outline(given, copy_of):
    with serving(folder := copy_of(given)) as server:
        tab = Tab(server.url)
        key, width, height = tab.ask("status")["map"]
        mark = tab.ask("map", bounds=[0, 0, width, height])[0]
        tab.ask("save", verdicts={mark["key"]: "minor-damage"})
        x, y = shapely.Polygon(mark["rings"][0]).point_on_surface().coords[0]
        missed = {"on": key, "x": x / width, "y": y / height, "verdict": "destroyed"}
        status, message = tab.send("save", missed=missed)
        assert status == 400 and b"is there already" in message
        receipt = tab.ask("save", missed={**missed, "x": 0.002, "y": 0.002})
        assert tab.ask("status")["total"] == len(given.buildings) + 1
        tab.ask("undo", receipt=receipt)
        assert tab.ask("status")["total"] == len(given.buildings)
    assert history(folder).verdict.tolist() == ["minor-damage"]


def test_chips_keep_the_sharpness_of_the_imagery(tmp_path):
    fine = at(0, 0) * at(0, 0).scale(0.1)
    image = save(tmp_path / "fine.tif", noise(1000, 1000), fine)
    geodamage.infer(image, buildings=layer([shapely.box(40, 40, 60, 60)]), output="out", map=False)
    with serving("out") as server:
        (item,) = Tab(server.url).next("teach")
        content = request(f"{server.url}chip/{item['key']}/post")[1]
    chip = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_GRAYSCALE)
    # 40 m at 5 cm, and noise that no resampling has averaged away.
    assert chip.shape[0] == pytest.approx(800, abs=2) and chip.std() > 20


def test_verdicts_survive_a_crash_and_reruns_with_other_outlines_and_crs(
    given, copy_of, spawn, tmp_path
):
    folder = copy_of(given)
    process = spawn("review", folder, "--no-browser")
    tab = Tab(re.search(r"http://\S+", process.stdout.readline())[0])
    items = tab.next("teach", 100)
    tab.judge([item for item in items if item["building_id"] == 11], "major-damage")
    process.kill()
    process.communicate()
    place = given.buildings.geometry[10].buffer(1)
    for raster, options in (
        (AFTER, {"pre": BEFORE}),
        (warped(AFTER, tmp_path / "a.tif", "EPSG:4326"), {"buildings": POINTS}),
    ):
        geodamage.infer(raster, output=folder, overwrite=True, map=False, **options)
        table = stored(folder).to_crs(32610)
        changed = table[table.final_damage.fillna("") != table.damage.fillna("")]
        assert changed.final_damage.tolist() == ["major-damage"] and changed.intersects(place).all()


def test_verdicts_from_a_gis_reach_an_open_page(given, copy_of):
    with serving(folder := copy_of(given)) as server:
        with database(folder / "buildings.gpkg") as connection:
            connection.execute(
                "UPDATE buildings SET final_damage = 'Major Damage' WHERE building_id = 2"
            )
        status, content = Tab(server.url).send("earlier", text="00002")
    count, (item,) = json.loads(content)
    assert (status, count, item["building_id"]) == (200, 1, 2)
    assert item["opinions"][0]["verdict"] == "major-damage"


@pytest.mark.parametrize("kind", ["degrees and points", "rotated", "no georeferencing", "empty"])
def test_every_view_works_on_any_assessment(tmp_path, kind):
    corner = read(AFTER)[:, :300, :300]
    small = save(tmp_path / "small.tif", corner)
    image, options = {
        "degrees and points": (warped(small, tmp_path / "a.tif", 4326), {"buildings": POINTS}),
        "rotated": (warped(small, tmp_path / "b.tif", degrees=30), {"buildings": OUTLINES}),
        "no georeferencing": (
            save(tmp_path / "c.png", corner, None, None, driver="PNG"),
            {"gsd": 0.5},
        ),
        "empty": (save(tmp_path / "d.tif", corner // 64 + 100), {}),
    }[kind]
    result = geodamage.infer(image, output="out", map=False, **options)
    with serving("out") as server:
        tab = Tab(server.url)
        status = tab.ask("status")
        assert status["total"] == result.buildings.status.isin(["assessed", "obscured"]).sum()
        assert tab.ask("progress")["text"] and tab.ask("earlier", text="1") == [0, []]
        key, width, height = status["map"]
        assert len(tab.ask("map", bounds=[0, 0, width, height])) == status["total"]
        assert request(f"{server.url}tile/{key}/post/-1/0/0")[0] == 200
        for queue in ("teach", "flagged", "cells", "sample"):
            for item in tab.next(queue):
                assert request(f"{server.url}chip/{item['key']}/post")[0] == 200
                assert np.mean(item["outline"][0], axis=0) == pytest.approx([500, 500], abs=150)
        tab.sample(100, "destroyed")
        estimates = tab.ask("status")["estimates"]
    if status["total"]:
        assert estimates["destroyed"] == pytest.approx([status["total"]] * 3)
