import html
import json
import re
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import openpyxl
import pandas as pd
import pytest
import shapely
from helpers import AFTER, BEFORE, OUTLINES, ROOT, UTM, at, layer, read, save
from hypothesis import given as for_all
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape

import geodamage
from geodamage.assessment.verdict_log import VerdictLog
from geodamage.formats.exports import Export
from geodamage.pages.identity import district_name_column

TEXTS = ["<script>alert(1)</script>", "=1+1", "@SUM(A1)", "{=A1}", "Peña\x07", "-12.5"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    outlines = gpd.read_file(OUTLINES)
    outlines["note"] = np.resize(TEXTS, len(outlines))
    outlines["Longitude"] = "theirs"
    outlines["address"] = [f"{number} Oak Road" for number in range(len(outlines), 0, -1)]
    outlines["deed"] = np.arange(len(outlines)) + 9007199254740993
    outlines.loc[7, "geometry"] = None
    result = geodamage.infer(
        AFTER, pre=BEFORE, buildings=outlines, output=folder / "out", map=False
    )
    districts = layer(
        shapely.box([0, 450, 5000], 0, [450, 1350, 6000], 640),
        STATE_NAME=["California"] * 3,
        Name=["West <b>", "East", "Far"],
    ).to_crs(4326)
    header = {"incident": "Oak <i>Fire", "agency": "Lake County", "author": "M. Okafor"}
    geodamage.report(result, by=[districts, "use", "note"], scale="dins", pictures=5, **header)
    return result


def cells(page, name):
    return page.locator(f"tr:has(td:text-is('{name}')) td").all_inner_texts()


def test_the_page_counts_by_district_and_attribute(made, visit):
    page, table = visit(made.folder / "report.html"), made.buildings

    def destroyed(group):
        return int(cells(page, group)[4].split()[0])

    lost = table[table.damage == "destroyed"]
    assert destroyed("East") == (lost.representative_point().x > 540_225).sum()
    assert destroyed("West <b>") + destroyed("East") == len(lost)
    assert destroyed("home") + destroyed("duplex") == len(lost)
    assert [cells(page, name)[-1] for name in ("West <b>", "East")] == ["100%", "50%"]
    assert cells(page, "Far") == ["Far", "No imagery: not assessed", "All", "Unknown", "0%"]
    assert page.locator(".map .label").all_inner_texts() == ["West <b>", "East"]


def test_an_official_can_read_the_page_unaided(made, visit):
    page, table = visit(made.folder / "report.html"), made.buildings
    lost, text = table[table.damage == "destroyed"], page.inner_text("body")
    assessed = (table.status == "assessed").sum()
    for words in (
        "Lake County\n\nOak <i>Fire",
        "M. Okafor",
        f"{len(lost)} buildings destroyed, of {assessed} assessed ({len(lost) / assessed:.0%})",
        f"{lost.area_m2.sum():,.0f} m²",
        f"Needs review\n{table.needs_review.sum()}",
        "Destroyed (>50%)\nMore than half",
        "No position given",
        "after.tif",
        "non-commercial",
        made.record.models["damage"].accuracy,
        TEXTS[0],
    ):
        assert words in text
    assert not re.search(r"--[a-z]|geodamage (review|infer)|[Cc]alibration|[Aa]t least \d", text)
    listed = page.locator(".gallery b, .roll b").all_inner_texts()
    assert listed == lost.address[::-1].tolist() and page.locator(".gallery img").count() == 10


def test_the_page_fits_paper_and_a_phone(made, visit):
    page = visit(made.folder / "report.html", viewport={"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    # Inside its margins, A4 is the narrower paper and Letter the shorter.
    page.set_viewport_size({"width": 688, "height": 942})
    page.emulate_media(media="print")
    figure = page.locator(".overview").bounding_box()
    assert page.evaluate("document.documentElement.scrollWidth") == 688
    assert figure["y"] + figure["height"] < 942 and page.pdf().startswith(b"%PDF")


def test_no_file_holds_a_path_or_rounds_an_id(made):
    for name in ("report.html", "buildings.csv", "buildings.geojson", "buildings.kml"):
        text = (made.folder / name).read_text("utf-8")
        assert str(ROOT) not in text and str(made.folder) not in text
        assert "9007199254740993" in text or name == "report.html"
    assert pd.read_excel(made.folder / "buildings.xlsx", dtype=str).deed[0] == "9007199254740993"


@pytest.mark.parametrize(
    ("columns", "chosen"),
    [
        ({"STATE_NAME": "aab", "NAME": "xyx"}, "NAME"),
        ({"OBJECTID": [1, 2, 3], "STATE_NAME": "aaa", "DISTRICT": [4, 1, 6]}, "DISTRICT"),
        ({"COUNTY_NAME": "aab", "POP": [7, 8, 9], "ward": [4.0, 1.0, 6.0]}, "ward"),
        ({"OBJECTID": [1, 2, 3], "WARD_NO": [4, 1, 6], "WARD_NAME": "xyz"}, "WARD_NAME"),
        ({"Shape_Area": [0.5, 1.5, 2.5], "id": [4, 1, 6]}, "id"),
        ({"Shape_Area": [0.5, 1.5, 2.5]}, None),
    ],
)
def test_districts_keep_their_own_names_or_numbers(columns, chosen):
    table = pd.DataFrame({name: list(values) for name, values in columns.items()})
    assert district_name_column(table) == chosen


def test_numbered_districts_are_exported_by_their_numbers(made):
    wards = layer(shapely.box([0, 300, 600], 0, [300, 600, 900], 640), DISTRICT=[4, 1, 6])
    _, table = geodamage.report(made, by=wards, export="csv", pictures=0, output="new")
    assert set(pd.read_csv(table).district) == {"4", "1", "6", "(no district)"}


def test_a_checked_sample_corrects_the_counts_on_any_scale(given, copy_of, visit):
    result = geodamage.Assessment(copy_of(given))
    table = result.buildings
    VerdictLog(result).save(table.building_id.tolist(), table.grade.tolist(), sample=True)
    page = visit(geodamage.report(result, scale="binary", export="none", pictures=0)[0])
    destroyed = (table.grade == "destroyed").sum()
    assert f"Damaged: destroyed\t{destroyed}\t" in page.inner_text("#corrected")
    assert f"Damaged\n{(table.grade != 'no-damage').sum()}\n" in page.inner_text(".cards")
    assert "random sample of 75" in page.inner_text("body")


def test_the_sources_are_credited_on_both_pages(given, copy_of, visit):
    result = geodamage.Assessment(copy_of(given))
    result.record.inventory.licences.append("CC-BY-NC-4.0 (<b>Maxar)")
    result.record.credits.append("Outlines: Overture Maps Foundation")
    result.record.write(result.folder)
    for path in (geodamage.report(result, export="none", pictures=0)[0], geodamage.web_map(result)):
        text = visit(path).inner_text("body")
        assert "Imagery: CC-BY-NC-4.0 (<b>Maxar)" in text and "Overture Maps Foundation" in text


def test_with_parcels_homes_are_counted_by_address(visit):
    houses = gpd.read_file(OUTLINES).to_crs(UTM).query("grade == 'destroyed'")[:4]
    left, bottom, right, top = houses.geometry.iloc[2].bounds
    middle = (left + right) / 2
    lots = [
        shapely.union_all(houses.geometry[:2]).convex_hull,
        shapely.box(left, bottom, middle, top),
        shapely.box(middle, bottom, right, top),
        *layer([shapely.box(0, 0, 9, 9), shapely.box(5000, 0, 5050, 50)]).geometry,
    ]
    addresses = ["1 Elm", "2 Elm", "3 Elm", "Empty", "Far"]
    parcels = gpd.GeoDataFrame({"SITUS_ADDR": addresses}, geometry=lots, crs=UTM)
    result = geodamage.infer(AFTER, buildings=houses, parcels=parcels, output="out", map=False)
    VerdictLog(result).save([1, 2, 3, 4], ["destroyed"] * 4)
    geodamage.report(result, scale="fema", export=["csv", "xlsx"], pictures=1)
    page = visit(result.folder / "report.html")
    text = page.inner_text("body")
    assert "3 addresses destroyed, of 3 assessed (100%). Another 1 could not" in text
    assert "No structure was found on 1 other parcel" in text
    assert "Destroyed addresses (3)" in text and "Other destroyed buildings (2)" in text
    assert page.locator(".gallery b, .roll b").all_inner_texts()[:3] == addresses[:3]
    for table in (pd.read_csv("out/parcels.csv"), pd.read_excel("out/parcels.xlsx")):
        assert table.SITUS_ADDR.tolist() == addresses
        assert (table.damage_fema == "Destroyed").tolist() == [True] * 3 + [False] * 2


def test_the_report_and_map_show_what_an_update_changed(tmp_path, visit):
    first = save(tmp_path / "2025-01-08.tif", read(BEFORE)[:, :320, 450:], at(450, 0))
    second = save(tmp_path / "2025-01-09.tif", read(AFTER)[:, :, 450:], at(450, 0))
    geodamage.infer(first, output="out")
    result = geodamage.update("out", second)
    changes = pd.read_csv("out/changes.csv")
    new, changed = changes[changes.change == "new"], changes[changes.change != "new"]
    assert len(new) > 1 and len(changed) > 1
    page = visit(geodamage.report(result, export="none")[0])
    text = page.inner_text("body")
    assert f"found {len(new)} new buildings" in text and f"for {len(changed)} buildings" in text
    counts = page.locator("#changes td:last-child").all_inner_texts()
    assert sum(map(int, counts)) == len(changes) and "can be missed" in text
    page = visit(result.folder / "map.html")
    for words, rows in (("New in the last", new), ("Changed in the last", changed)):
        page.get_by_label(words).check()
        counts = page.locator("label:has(.swatch) .count").all_inner_texts()
        assert sum(int(count.split()[0]) for count in counts) == len(rows)


def test_tables_keep_text_as_text(made):
    table = pd.read_csv(made.folder / "buildings.csv", dtype=str, encoding="utf-8-sig")
    assert table.note[:6].tolist() == [TEXTS[0], "'=1+1", "'@SUM(A1)", "{=A1}", "Peña\x07", "-12.5"]
    assert (
        table.parcel[0] == "00001"
        and set(table.Longitude_input) == {"theirs"}
        and len(table) == len(made.buildings)
    )
    assert (
        made.buildings.to_crs(4326)
        .geometry[0]
        .contains(shapely.Point(float(table.longitude[0]), float(table.latitude[0])))
    )
    assert set(table.damage_dins[table.damage == "destroyed"]) == {"Destroyed (>50%)"} and pd.isna(
        table.damage_dins[7]
    )
    sheet = openpyxl.load_workbook(made.folder / "buildings.xlsx").active
    notes = next(column for column in sheet.columns if column[0].value == "note")[1:5]
    assert [(cell.value, cell.data_type) for cell in notes] == [(text, "s") for text in TEXTS[:4]]


def test_geojson_and_kml_hold_every_building(made):
    features = gpd.read_file(made.folder / "buildings.geojson")
    assert (
        features.note[:6].tolist() == TEXTS
        and features.to_crs(UTM).distance(made.buildings).max() == 0
    )
    marks = ElementTree.parse(made.folder / "buildings.kml").findall(".//{*}Placemark")
    first = next(mark for mark in marks if mark.findtext("{*}name") == "1")
    assert (
        len(marks) == len(made.buildings)
        and first.findtext(".//{*}Data[@name='note']/{*}value") == TEXTS[0]
    )
    assert (
        html.escape(TEXTS[0]) in first.findtext("{*}description")
        and re.findall("<[^>]*>", first.findtext("{*}description"))[-1] == "<br>"
    )
    assert (
        len(gpd.read_file(made.folder / "buildings.kml", layer="Destroyed"))
        == made.counts["destroyed"]
    )


def test_refusals(made, refused):
    assert "--overwrite" in refused("report", made.folder)
    assert "not a column" in refused("report", made.folder, "--by", "colour", "-o", "new")
    assert "csv, xlsx" in refused("report", made.folder, "--export", "pdf", "-o", "new")
    assert "not a damage scale" in refused("report", made.folder, "--scale", "richter", "-o", "new")
    layer([(100, 100)], name=["Hall"]).to_file("points.gpkg")
    assert "polygons" in refused("report", made.folder, "--by", "points.gpkg", "-o", "new")


def test_an_input_is_never_replaced(tmp_path, refused):
    (tmp_path / "out").mkdir()
    gpd.read_file(OUTLINES)[:3].to_file("out/buildings.geojson")
    geodamage.infer(AFTER, buildings="out/buildings.geojson", output="out", map=False)
    layer([shapely.box(0, 0, 900, 640)]).to_crs(4326).to_file("buildings.geojson")
    assert "input" in refused("report", "out", "--overwrite")
    assert "input" in refused(
        "report", "out", "--by", "buildings.geojson", "-o", ".", "--overwrite"
    )


def test_one_long_cell_leaves_its_row_whole(tmp_path):
    Export.of(layer([(1, 1)], note=["🔥" * 20_000], after=[7])).write_xlsx(tmp_path / "a.xlsx")
    (row,) = pd.read_excel(tmp_path / "a.xlsx").itertuples()
    assert row.note == "🔥" * 16_383 + "…" and row.after == 7 and row.longitude < 0


@for_all(
    st.lists(
        st.tuples(
            st.none() | st.text(st.characters(codec="utf-8"), min_size=1) | st.just("_x0041_"),
            st.none() | st.integers(-(2**63) + 1, 2**63 - 1),
            st.none() | st.floats(allow_nan=False, allow_infinity=False),
            st.none() | st.booleans(),
        ),
        max_size=4,
    )
)
def test_any_value_comes_back_from_the_exports(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("exports")
    kinds = {"text": "string", "whole": "Int64", "real": "Float64", "flag": "boolean"}
    columns = {
        name: pd.array([row[index] for row in rows], kind)
        for index, (name, kind) in enumerate(kinds.items())
    }
    export = Export.of(layer([(1, 1)] * len(rows), **columns))
    export.write_xlsx(folder / "a.xlsx")
    export.write_geojson(folder / "a.geojson")
    export.write_kml(folder / "a.kml", pd.Series(["destroyed"] * len(rows), dtype="string"), {})
    features = json.loads((folder / "a.geojson").read_bytes())["features"]
    assert [tuple(feature["properties"].values()) for feature in features] == rows
    sheet = list(openpyxl.load_workbook(folder / "a.xlsx").active.values)[1:]
    assert [
        (text and unescape(text), whole and int(whole), real and float(real), flag)
        for text, whole, real, flag, *_ in sheet
    ] == rows
    assert len(ElementTree.parse(folder / "a.kml").findall(".//{*}Point")) == len(rows)


def test_any_shape_comes_back_from_the_exports(tmp_path):
    yard = shapely.box(0, 0, 40, 40).difference(shapely.box(10, 10, 20, 20))
    pair = shapely.MultiPolygon([shapely.box(50, 0, 60, 9), shapely.box(70, 0, 80, 9)])
    frame = layer([yard, pair, (5, 5), None], number=[1, 2, 3, 4])
    export = Export.of(frame)
    export.write_geojson(tmp_path / "a.geojson")
    export.write_kml(tmp_path / "a.kml", pd.Series(["destroyed"] * 4), {})
    for name in ("a.geojson", "a.kml"):
        shapes = gpd.read_file(tmp_path / name).to_crs(UTM).geometry
        assert shapes[:3].hausdorff_distance(frame.geometry[:3]).max() < 0.02 and shapes[3] is None
    assert gpd.read_file(tmp_path / "a.geojson").geometry[0].exterior.is_ccw
