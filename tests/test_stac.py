"""STAC items, catalogs and search APIs, and lists of URLs."""

import json

import numpy as np
import pytest
import shapely
from deliveries import (  # noqa: F401
    EVENT,
    POST,
    PRE,
    catalog,
    item,
    maxar,
    reasons,
    server_fixture,
    shows,
    sort,
    write_json,
)
from helpers import at, layer, save

import geodamage

pytestmark = pytest.mark.filterwarnings("error::UserWarning:pystac_client")
TOWN = layer([shapely.box(50, 50, 150, 150)])


def rasters_asked(server):
    return {name for name in server.asked if name.endswith(".tif")}


def test_an_item_or_a_catalog_gives_the_visual_product(server):
    root = maxar(server.folder)
    newest = max(server.folder.rglob("10*.json"), key=str)
    for source in (root, newest, f"{server.url}/catalog.json"):
        assert shows(sort(source).scene, POST)
    assert [name[-27:] for name in rasters_asked(server)] == ["1030010071BB0200-visual.tif"]
    assert sort(root).listing.licences == ["CC-BY-NC-4.0 (Maxar)"]


def many_items(folder, count=500):
    """Return items in a row, of which only the first has its raster."""
    save(folder / "0.tif", POST)
    return [
        item(str(n), "2024-09-15", {"visual": f"{n}.tif"}, (900 * n, 0, 900 * n + 900, 640))
        for n in range(count)
    ]


def test_a_small_area_opens_only_the_rasters_that_it_needs(server):
    write_json(
        server.folder / "all.json",
        {"type": "FeatureCollection", "features": many_items(server.folder)},
    )
    far = {"spatial": {"bbox": [[170, 0, -170, 10]]}, "temporal": {"interval": [[None, None]]}}
    write_json(server.folder / "far.json", catalog(["never.json"], type="Collection", extent=far))
    write_json(server.folder / "catalog.json", catalog(["all.json", "far.json"], "child"))
    inventory = sort(f"{server.url}/catalog.json", aoi=TOWN)
    assert shows(inventory.scene, POST)
    assert rasters_asked(server) == {"0.tif"} and "never.json" not in server.asked
    assert list(reasons(inventory).values()) == ["it lies outside --aoi"] * 500


@pytest.mark.parametrize("entry", ["", "collections/event", "search?collections=event"])
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_search_api_is_filtered_and_paged(server, entry, method):
    save(server.folder / "old.tif", PRE)
    save(server.folder / "new.tif", POST)
    items = [
        item(name, day, {"visual": f"{server.url}/{name}.tif"})
        for name, day in (("old", "2023-06-01"), ("new", "2024-09-15"))
    ]
    for one in items:
        one["links"] = [{"rel": "collection", "href": f"{server.url}/collections/event"}]
    search = {"rel": "search", "href": f"{server.url}/search", "method": method}
    pages = {
        "": catalog([], links=[search], conformsTo=["https://api.stacspec.org/v1.0.0/item-search"]),
        "collections/event": catalog(["../search"], "items", license="CC0-1.0"),
    }
    boxes = []

    def api(request):
        page = pages.get(request.file)
        if request.file == "search":
            boxes.append(request.query.get("bbox"))
            number = int(request.query.get("page", 0))
            link = {"rel": "next", "href": f"{server.url}/search?page=1"}
            if request.command == "POST":
                link = {**search, "rel": "next", "body": {"page": 1}, "merge": True}
            page = {"features": [items[number]], "links": [] if number else [link]}
        return page and not request.answer(200, json.dumps(page).encode())

    server.interfere = api
    for _ in ("online", "offline"):
        inventory = sort(f"{server.url}/{entry}", aoi=TOWN, event_date=EVENT)
        assert shows(inventory.scene, POST) and shows(inventory.before, PRE)
        assert inventory.listing.licences == ["CC0-1.0"]
        server.stop()
    assert any(boxes)


def two_passes(folder, good_day, **worse):
    save(folder / "good.tif", POST)
    items = [
        item("a", "2024-09-16", {"visual": "worse.tif"}, **worse),
        item("b", good_day, {"visual": "good.tif"}, **{"eo:cloud_cover": 1, "view:off_nadir": 8}),
    ]
    save(folder / "worse.tif", np.full_like(POST, 240))
    return write_json(folder / "items.json", {"features": items})


@pytest.mark.parametrize("worse", [{"eo:cloud_cover": 70}, {"view:off_nadir": 41}])
def test_the_clearer_and_more_vertical_view_wins(tmp_path, worse):
    assert shows(sort(two_passes(tmp_path, "2024-09-16", **worse)).scene, POST)
    inventory = sort(two_passes(tmp_path, "2024-09-12", **worse), event_date=EVENT)
    assert shows(inventory.scene, POST) and "covers its ground" in reasons(inventory)["worse.tif"]
    # With no event date, the older image may be from before the event.
    assert sort(tmp_path / "items.json").scene.sources[0].name.endswith("worse.tif")


def test_a_hole_in_a_footprint_is_filled_by_the_next_best(tmp_path):
    items = two_passes(tmp_path, "2024-09-12")
    save(tmp_path / "worse.tif", POST, mask=np.indices(POST.shape[1:])[1] < 600)
    assert shows(sort(items).scene, POST)


def test_old_imagery_is_not_graded_for_being_all_that_an_area_has(tmp_path, refused):
    save(tmp_path / "old.tif", PRE)
    items = [
        item("old", "2023-06-01", {"visual": "old.tif"}),
        item("new", "2024-09-15", {"visual": "new.tif"}, (5000, 0, 5900, 640)),
    ]
    TOWN.to_file("town.gpkg")
    path = write_json(tmp_path / "items.json", {"features": items})
    assert "--event-date" in refused("infer", path, "--aoi", "town.gpkg")
    assert "not downloaded" in refused("infer", path)


def test_a_catalog_names_the_bands(tmp_path):
    deep = POST.astype("uint16") * 8
    bands = [{"name": "x", "common_name": name} for name in ("blue", "green", "red", "nir")]
    stack = save(tmp_path / "stack.tif", deep[[2, 1, 0, 1]])
    assets = {"analytic": {"href": "stack.tif", "eo:bands": bands}, "thumbnail": "gone.png"}
    assert shows(sort(write_json(tmp_path / "stack.json", item("a", EVENT, assets))).scene, POST)
    assert shows(sort(stack).scene, POST)
    files = {colour: f"{band}.tif" for band, colour in enumerate(("red", "green", "blue"))}
    for band in range(3):
        save(tmp_path / f"{band}.tif", deep[band : band + 1])
    assert shows(sort(write_json(tmp_path / "b.json", item("b", EVENT, files))).scene, POST)


def test_a_list_of_urls_is_sorted_before_any_is_opened(server, tmp_path):
    maxar(server.folder)
    urls = [
        f"{server.url}/{p.relative_to(server.folder).as_posix()}"
        for p in server.folder.rglob("*.tif")
    ]
    (tmp_path / "urls.txt").write_text("# Flights\r\n\r\n" + "\r\n".join(urls), "utf-8-sig")
    assert shows(sort("urls.txt").scene, POST)
    assert not [name for name in server.asked if "2023" in name]


def test_an_index_table_is_filtered_by_area(server, tmp_path):
    save(server.folder / "0.tif", POST)
    lines = ["datetime\tproj:epsg\tproj:bbox\ttile:clouds_percent\tvisual"]
    for n in range(3):
        box = ",".join(map(str, (*at(900 * n, 640) @ (0, 0), *at(900 * n, 0) @ (900, 0))))
        lines.append(f"2024-09-15 19:00:00+00:00\t32610\t{box}\t0\t{server.url}/{n}.tif")
    (tmp_path / "index.tsv").write_text("\n".join(lines))
    inventory = sort("index.tsv", aoi=TOWN)
    assert shows(inventory.scene, POST) and rasters_asked(server) == {"0.tif"}


def test_an_index_saved_by_a_spreadsheet_keeps_its_facts(server, tmp_path):
    save(server.folder / "0.tif", POST)
    row = f'2024-09-16 02:30:00+05:30;"two\nlines";27,5 deg;{server.url}/0.tif'
    (tmp_path / "index.csv").write_text(f"Flights\nDatetime;Note;View off nadir;Visual\n{row}")
    facts = sort("index.csv").scene.sources[0].facts
    assert (str(facts.taken), facts.off_nadir) == ("2024-09-15", 27.5)


def test_json_that_is_not_stac_is_refused_in_those_words(tmp_path, refused):
    for document in ({"flight": 2}, {"type": "Feature"}, [1], {"features": [{"type": "Feature"}]}):
        assert "STAC" in refused("infer", write_json(tmp_path / "a.json", document))


def test_maxars_own_item_is_understood(real, server):
    """Its addresses lead to Maxar's server, so only its assets, which are relative, are kept."""
    document = json.loads((real / "deliveries/maxar-item.json").read_text())
    write_json(server.folder / "item.json", {**document, "links": []})
    save(server.folder / "103001010A705C00-visual.tif", POST)
    plan = geodamage.infer(f"{server.url}/item.json", dry_run=True)
    assert [entry.date for entry in plan.listing.of_role("after")] == ["2024-12-14"]
    assert rasters_asked(server) == {"103001010A705C00-visual.tif"}
