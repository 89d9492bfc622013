"""The review page, in a real browser."""

import geopandas as gpd
import pytest
import shapely
from helpers import AFTER, OUTLINES, stored
from reviewing import Tab, serving

import geodamage
from geodamage.pages import review_server


@pytest.fixture
def folder(given, copy_of):
    return copy_of(given)


@pytest.fixture
def server(folder):
    with serving(folder) as server:
        yield server


@pytest.fixture
def open_page(visit):
    # The page's policy forbids the scripts with which the test looks at it.
    return lambda server, **options: visit(server.url, bypass_csp=True, **options)


def shown(page, other_than=None):
    """Wait for a picture, and return its key."""
    found = page.wait_for_function(
        "(old) => single.dataset.key !== old && !single.hidden && single.dataset.key",
        arg=other_than,
    )
    return found.json_value()


def number(key):
    return int(key.split("-")[1])


def verdicts(page, folder):
    """Wait until all is saved, and return the latest verdicts by building id."""
    page.wait_for_selector("#saved:text('All saved')")
    history = geodamage.Assessment(folder).verdicts.history
    return dict(zip(history.building_id, history.verdict, strict=True))


def mode(page, name):
    page.wait_for_selector("#verdicts button")
    page.click(f"[data-mode={name}]")


def test_quick_keys_all_land_on_what_was_shown_and_undo_shows_it_again(server, folder, open_page):
    page = open_page(server)
    shown(page)
    page.wait_for_load_state("networkidle")
    # Ten keys with no pause at all: each must show the next building before it returns.
    seen = page.evaluate(
        """[..."1234123412"].map((key) => {
          const before = single.dataset.key;
          document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
          return before;
        })"""
    )
    grades = ["no-damage", "minor-damage", "major-damage", "destroyed"] * 3
    expected = dict(zip(map(number, seen), grades, strict=False))
    assert len(expected) == 10 and verdicts(page, folder) == expected
    following = shown(page)
    page.keyboard.press("u")
    assert shown(page, following) == seen[-1]
    del expected[number(seen[-1])]
    assert verdicts(page, folder) == expected
    final = stored(folder).set_index("building_id").final_damage
    assert final[list(expected)].to_dict() == expected


def test_a_picture_that_fails_is_never_graded_and_costs_no_verdict(server, folder, open_page):
    page = open_page(server)
    shown(page)
    tab = Tab(server.url)
    first, second = tab.next("sample", 2)
    tab.next("sample", 0)
    page.route(f"**/chip/{second['key']}/post", lambda route: route.abort())
    page.evaluate("location.hash = 'mode=map'")
    page.reload()
    mode(page, "sample")
    assert shown(page) == first["key"]
    page.keyboard.press("4")
    page.wait_for_selector("text=Try again")
    assert "not saved" not in page.inner_text("body")
    page.keyboard.press("1")
    assert "not used" in page.inner_text("#error")
    assert verdicts(page, folder) == {first["building_id"]: "destroyed"}
    page.unroute_all()
    page.click("text=Try again")
    assert shown(page) == second["key"]


def test_a_verdict_waits_for_a_server_that_does_not_answer(server, folder, open_page):
    page = open_page(server)
    key = shown(page)
    page.route("**/save", lambda route: route.abort())
    page.keyboard.press("2")
    page.wait_for_selector("text=not saved yet")
    page.keyboard.press("3")
    page.unroute_all()
    assert verdicts(page, folder) == {number(key): "minor-damage"}


def test_a_reload_stays_in_the_sample_and_the_interval_appears(server, folder, open_page):
    page = open_page(server)
    mode(page, "sample")
    key = shown(page)
    page.keyboard.press("1")
    verdicts(page, folder)
    page.reload()
    for _ in range(9):
        key = shown(page, key)
        assert "model says" not in page.inner_text("#task")
        page.keyboard.press("1")
    assert " to " in page.inner_text("[data-grade=destroyed]")
    assert geodamage.Assessment(folder).verdicts.history["sample"].tolist() == [True] * 10


def test_enter_keeps_a_marked_building_and_presses_a_focused_button(
    server, given, folder, open_page
):
    page = open_page(server)
    mode(page, "cells")
    key = shown(page)
    views = server.desk.views
    free = views.cell(key).intersection(shapely.union_all(given.coverage())).buffer(-3)
    spot = free.difference(given.buildings.buffer(6).union_all()).representative_point()
    x, y = ~views.shots(key)["post"].grid.resized(1, 1).transform @ spot.coords[0]
    box = page.locator("#single [data-date=post]").bounding_box()
    page.mouse.click(box["x"] + x * box["width"], box["y"] + y * box["height"])
    page.keyboard.press("Enter")
    assert "grade first" in page.inner_text("#error") and shown(page) == key
    page.keyboard.press("3")
    page.focus("#outlines")
    page.keyboard.press("Enter")
    assert page.get_attribute("#outlines", "aria-pressed") == "false" and shown(page) == key
    page.click("#outlines")
    page.keyboard.press("Enter")
    shown(page, key)
    assert list(verdicts(page, folder).values()) == ["major-damage"]
    result = geodamage.Assessment(folder)
    added = result.buildings.query("status == 'added'")
    assert len(added) == 1 and added.centroid.iloc[0].distance(spot) < 0.5
    assert len(result.reviews.read("checked_cells")) == 1


def test_a_tab_left_open_over_a_rerun_grades_nothing_else(server, given, folder, open_page):
    page = open_page(server)
    key = shown(page)
    others = gpd.read_file(OUTLINES).drop(index=number(key) - 1)
    geodamage.infer(AFTER, buildings=others, output=folder, overwrite=True, map=False)
    page.keyboard.press("n")
    page.wait_for_selector("text=has changed since this was shown")
    assert verdicts(page, folder) == {} and shown(page, key)


def test_a_sheet_on_a_tablet_and_finding_a_verdict_after_a_restart(folder, open_page):
    with serving(folder) as server:
        page = open_page(server, viewport={"width": 820, "height": 1180}, has_touch=True)
        mode(page, "sheet")
        page.wait_for_function("sheet.querySelectorAll('[data-state=ready]').length === 24")
        labels = page.locator("#sheet .tile").all_inner_texts()
        order = ["No", "Minor", "Major", "Destroyed"]
        ranks = [order.index(label.split()[0]) for label in labels]
        assert ranks == sorted(ranks)
        assert page.evaluate("document.documentElement.scrollWidth") == 820
        odd = page.locator("#sheet .tile").first
        odd_id = number(odd.get_attribute("data-key"))
        odd.tap()
        page.tap("[data-key=n]")
        page.wait_for_timeout(700)
        page.evaluate("sheet.scrollTop = sheet.scrollHeight")
        page.tap("#accept")
        saved = verdicts(page, folder)
        assert len(saved) == 24 and saved.pop(odd_id) == "not-a-building"
        assert saved == stored(folder).set_index("building_id").damage[list(saved)].to_dict()
        page.close()
    with serving(folder) as server:
        page = open_page(server)
        mode(page, "history")
        page.fill("#search", "not-a")
        page.wait_for_selector("text=Buildings found: 1.")
        page.click("#found [data-state=ready]")
        page.keyboard.press("2")
        assert verdicts(page, folder)[odd_id] == "minor-damage"
        page.close()


def test_a_box_on_the_map_grades_the_buildings_in_it(server, given, folder, open_page):
    page = open_page(server)
    mode(page, "map")
    page.wait_for_selector(f"#map[data-buildings='{len(given.buildings)}']")
    page.wait_for_function("[...ground.querySelectorAll('img')].every((tile) => tile.complete)")
    page.click("[data-tool=box]")
    box = page.locator("#ground").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 2, box["y"] + box["height"] - 2, steps=3)
    page.mouse.up()
    page.keyboard.press("3")
    middle = shapely.union_all(given.coverage()).centroid.x
    east = given.buildings.set_index("building_id").envelope.centroid.x - middle
    saved = verdicts(page, folder)
    assert set(east.index[east > 3]) <= set(saved) <= set(east.index[east > -3])
    assert set(saved.values()) == {"major-damage"}


def test_new_grades_are_kept_with_one_click_and_brought_back(server, given, folder, open_page):
    damage = given.buildings.set_index("building_id").damage
    tab = Tab(server.url)
    tab.judge(tab.next("sample", 40), lambda n: damage[n].replace("destroyed", "major-damage"))
    page = open_page(server)
    page.click("#keep")
    page.wait_for_selector("text=The folder has the new result")
    assert (stored(folder).damage == "destroyed").sum() < (damage == "destroyed").sum() / 4
    page.click("#restore")
    page.wait_for_selector("text=The earlier grades are back")
    assert stored(folder).confidence.equals(given.buildings.confidence)


def test_a_colleague_gives_a_name_and_teaches_a_column(given, folder, open_page, monkeypatch):
    monkeypatch.setattr(review_server, "EVERY_ADDRESS", "127.0.0.1")
    name, truth = "<img src=x onerror=alert(1)>", given.buildings.set_index("building_id").grade
    with serving(folder, share=True) as server:
        page = open_page(server)
        page.fill("[name=reviewer]", name)
        page.keyboard.press("Enter")
        shown(page)
        page.click("#new-column")
        page.fill("[name=column]", "ash")
        page.fill("[name=classes]", "<b>no, yes")
        page.keyboard.press("Enter")
        page.wait_for_selector("#verdicts >> text=<b>no")
        key = None
        for _ in range(24):
            key = shown(page, key)
            page.keyboard.press("2" if truth[number(key)] == "destroyed" else "1")
        page.wait_for_selector(f"#team:text('{name}: 24')")
        page.click("#keep")
        page.wait_for_selector("text=The folder has the new result")
        assert verdicts(page, folder) == {}
        page.close()
    table = stored(folder)
    assert ((table.ash == "yes") == (table.grade == "destroyed")).mean() > 0.9
