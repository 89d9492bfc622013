import html
import re
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import openpyxl
import pandas as pd
import pytest
import shapely
from helpers import AFTER, OUTLINES, UTM, layer

import geodamage
from geodamage.assessment.sampling import estimate

TEXTS = ["<script>alert(1)</script>", "=1+1", "@SUM(A1)", "{=A1}", "Peña\x07", "-12.5"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    outlines = gpd.read_file(OUTLINES)
    outlines["note"], outlines["Longitude"] = np.resize(TEXTS, len(outlines)), "theirs"
    outlines.loc[7, "geometry"] = None
    result = geodamage.infer(AFTER, buildings=outlines, output=folder / "out", map=False)
    districts = layer(
        shapely.box([0, 450, 5000], 0, [450, 900, 6000], 640), Name=["West <b>", "East", "Far"]
    ).to_crs(4326)
    geodamage.report(result, by=[districts, "use", "note"], scale="dins")
    return result


def test_the_page_counts_by_district_and_attribute(made, visit):
    page, table = visit(made.folder / "report.html"), made.buildings

    def destroyed(group):
        return int(page.locator(f"tr:has(td:text-is('{group}')) td").nth(4).inner_text().split()[0])

    lost = table[table.damage == "destroyed"]
    assert (
        destroyed("East") == (lost.representative_point().x > 540_225).sum()
        and destroyed("Far") == 0
    )
    assert (
        destroyed("West <b>") + destroyed("East")
        == len(lost)
        == destroyed("home") + destroyed("duplex")
    )
    text = page.inner_text("body")
    assert (
        f"{lost.area_m2.sum():,.0f} m²" in text and TEXTS[0] in text and "no position given" in text
    )
    assert "after.tif" in text and "Macro-F1" in text and "non-commercial" in text
    assert page.pdf().startswith(b"%PDF")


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


@pytest.mark.parametrize(
    ("missed", "invented", "size"),
    [(0.1, 0.02, 60), (0.02, 0, 30), (0.3, 0.3, 100), (0.05, 0, 200)],
)
def test_the_interval_covers_the_true_count(missed, invented, size):
    rng = np.random.default_rng(0)
    errors = rng.choice([1, -1, 0], 2000, p=[missed, invented, 1 - missed - invented])
    samples = (rng.choice(errors, size, replace=False) for _ in range(400))
    results = [estimate(900 + sample.sum(), sample, 2000) for sample in samples]
    assert np.mean([r.low <= 900 + errors.sum() <= r.high for r in results]) >= 0.93
    assert np.mean([r.count for r in results]) == pytest.approx(900 + errors.sum(), abs=20)
    assert estimate(7, errors[:9], 9).low == estimate(7, errors[:9], 9).high == 7
