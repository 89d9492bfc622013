"""Buildings as their makers publish them: regional files, deliveries, URLs and Overture Maps."""

import gzip
import json
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pyproj
import pytest
import shapely
from affine import Affine
from helpers import AFTER, BEFORE, ORIGIN, OUTLINES, UTM, layer, stored
from servers import serving

from geodamage import LayerError
from geodamage.grid import Grid
from geodamage.layers import (
    LayerOptions,
    NamedLayer,
    read_aoi,
    read_buildings,
    read_layer,
    without_collisions,
)
from geodamage.layers.scales import read_grades

GRID = Grid(pyproj.CRS(UTM).to_wkt(), ORIGIN, 900, 640)
HOMES = gpd.read_file(OUTLINES).to_crs(4326)[["parcel", "grade", "geometry"]]
# The same homes 4 km and 100 km away stand before and after the real ones.
REGION = pd.concat(
    [HOMES.set_geometry(HOMES.translate(step)) for step in (0.045, 0, 1.1)], ignore_index=True
)


def buildings(source, grid=GRID, options=None, **more):
    return read_buildings(source, options or LayerOptions(), grid, **more)


def assert_the_homes(found, left_out=150):
    assert found.left_out == left_out
    assert found.frame["parcel"].tolist() == HOMES["parcel"].tolist()
    corners = shapely.bounds(found.frame.geometry.to_numpy())
    if found.frame.crs:
        corners = found.frame.to_crs(4326).bounds.to_numpy()
    assert corners == pytest.approx(HOMES.bounds.to_numpy(), abs=1e-7)


def as_lines(frame):
    return "".join(json.dumps(row) + "\n" for row in frame.iterfeatures(drop_id=True)).encode()


def as_table(frame):
    return pd.DataFrame(frame).assign(geometry=frame.geometry.to_wkt(rounding_precision=-1))


def in_parts(path):
    (path / "type=building").mkdir(parents=True)
    (path / "_SUCCESS").touch()
    (path / "._part-0.parquet").write_text("A Mac's note")
    REGION[:100].to_parquet(path / "type=building/part-0.zstd.parquet", row_group_size=30)
    REGION[100:].to_crs(UTM).to_parquet(
        path / "type=building/part-1.zstd.parquet", write_covering_bbox=True, row_group_size=30
    )


def in_quadkeys(path):
    path.mkdir()
    for number, part in enumerate((REGION[:100], REGION[100:])):
        (path / f"0230{number}.csv.gz").write_bytes(gzip.compress(as_lines(part)))


REGIONAL = {
    "microsoft.csv.gz": lambda path: path.write_bytes(gzip.compress(as_lines(REGION))),
    "unpacked.csv": lambda path: path.write_bytes(b"\xef\xbb\xbf" + as_lines(REGION) + b"\n"),
    "unpacked-on-the-way.csv.gz": lambda path: path.write_bytes(as_lines(REGION)),
    "google.csv.gz": lambda path: as_table(REGION).to_csv(path, index=False),
    "semicolons.csv.gz": lambda path: as_table(REGION).to_csv(path, index=False, sep=";"),
    "whole.geojson.gz": lambda path: path.write_bytes(gzip.compress(REGION.to_json().encode())),
    "plain.parquet": lambda path: REGION.to_wkb().to_parquet(path),
    "text.parquet": lambda path: as_table(REGION).to_parquet(path),
    "parts": in_parts,
    "quadkeys": in_quadkeys,
}
ORDINARY = {
    "a.gpkg": lambda path: REGION.to_crs(2226).to_file(path),
    "a.shp": REGION.to_file,
    "a.geojson": REGION.to_file,
    "a.geojsonl": lambda path: path.write_bytes(as_lines(REGION)),
    "a.csv": lambda path: as_table(REGION).to_csv(path, index=False),
    "a.parquet": REGION.to_parquet,
    "arrow.parquet": lambda path: REGION.to_parquet(path, geometry_encoding="geoarrow"),
}


@pytest.mark.parametrize("name", REGIONAL)
def test_a_regional_source_gives_only_the_rows_near_the_imagery(name, monkeypatch):
    for reader in ("tables", "parquet", "geojson_lines"):
        monkeypatch.setattr(f"geodamage.layers.{reader}.ROWS_AT_A_TIME", 40)
    REGIONAL[name](Path(name))
    assert_the_homes(buildings(name))
    assert len(read_layer(name)) == len(REGION)


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_layer_comes_whole_unless_it_is_clipped(name):
    ORDINARY[name](Path(name))
    whole = buildings(name)
    assert (len(whole.frame), whole.left_out) == (len(REGION), 0)
    assert_the_homes(buildings(name, clip=True))


def test_googles_files_without_a_header():
    rows = (f'38.8,-122.5,90.5,0.8,"{shape.wkt}",84CVRFW6+2X2X\n' for shape in REGION.geometry)
    Path("80854_buildings.csv.gz").write_bytes(gzip.compress("".join(rows).encode()))
    found = buildings("80854_buildings.csv.gz")
    assert found.frame.geometry.geom_equals_exact(
        HOMES.geometry.set_crs(None, allow_override=True), 1e-9
    ).all()
    assert set(found.frame["confidence"]) == {0.8} and found.left_out == 150


def test_infer_grades_a_regional_source_as_it_does_the_clean_layer(given, run):
    REGIONAL["microsoft.csv.gz"](Path("microsoft.csv.gz"))
    options = ("--pre", BEFORE, "--buildings", "microsoft.csv.gz", "--no-map", "-o", "out")
    assert "150 rows of microsoft.csv.gz are not near" in run("infer", AFTER, *options)
    assert stored(Path("out"))["damage"].tolist() == given.buildings["damage"].tolist()


def test_near_means_near_the_files_and_the_aoi():
    west = NamedLayer("west", layer([shapely.box(-9000, 0, 200, 640)]))
    north = np.array([shapely.box(0, 0, 900, 200)])
    found = buildings(REGION, outlines=north, aoi=west, clip=True)
    near = HOMES.to_crs(UTM).distance(layer([shapely.box(0, 0, 200, 200)]).geometry[0]) < 48
    assert found.frame["parcel"].tolist() == HOMES["parcel"][near].tolist()
    assert 5 < len(found.frame) == len(REGION) - found.left_out < 20


def test_clipping_across_the_antimeridian():
    grid = Grid(pyproj.CRS(32760).to_wkt(), Affine(1, 0, 818_000, 0, -1, 8_120_000), 3000, 3000)
    points = gpd.GeoSeries.from_xy([179.995, -179.995, 0, -179], [-16.99] * 4, crs=4326)
    Path("a.csv.gz").write_bytes(gzip.compress(as_lines(points.to_frame("geometry"))))
    assert buildings("a.csv.gz", grid).frame.geometry.x.tolist() == [179.995, -179.995]


def test_a_regional_source_that_misses_says_why():
    table = pd.DataFrame(HOMES.get_coordinates().to_numpy(), columns=["lat", "lon"])
    table.to_csv("swapped.csv.gz", index=False)
    with pytest.raises(LayerError, match="swapping latitude and longitude"):
        buildings("swapped.csv.gz")
    HOMES.to_crs(UTM).to_wkb().to_parquet("metres.parquet")
    with pytest.raises(LayerError, match="give it with --crs"):
        buildings("metres.parquet")
    assert_the_homes(buildings("metres.parquet", options=LayerOptions(UTM)), 0)
    for name in ("microsoft.csv.gz", "a.gpkg", "parts"):
        (REGIONAL | ORDINARY)[name](Path(name))
        with pytest.raises(LayerError, match="the same place"):
            buildings(name, replace(GRID, transform=Affine.translation(0, 9e4) @ ORIGIN), clip=True)


@pytest.mark.parametrize("name", ["microsoft.csv.gz", "google.csv.gz", "a.geojsonl"])
def test_a_download_that_was_cut_short_is_refused(name):
    (REGIONAL | ORDINARY)[name](Path(name))
    Path(name).write_bytes(Path(name).read_bytes()[:-40])
    with pytest.raises(LayerError, match="download"):
        buildings(name)


def test_long_ids_beside_empty_ones_stay_exact():
    table = pa.table({"id": [9007199254740993, None], "geometry": HOMES.to_wkb().geometry[:2]})
    pq.write_table(table, "a.parquet")
    assert buildings("a.parquet").frame["id"][0] == 9007199254740993


def test_a_layers_own_fid_is_kept():
    HOMES.assign(fid=np.arange(75) + 5001).to_file("own.gpkg")
    kept = without_collisions(buildings("own.gpkg").frame, [])
    assert kept["fid_input"].tolist() == list(range(5001, 5076))
    HOMES.to_file("plain.gpkg")
    assert "fid" not in buildings("plain.gpkg").frame


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        ("name,lon,lat\nTotal,-122.5,38.2\nB,-122.6,38.3\nTotal,-245.1,76.5", ["Total", "B"]),
        ("name,lon,lat\nA,1,2\nB,3,4\nSum,2,3\nTotal,3,", ["A", "B", "Sum"]),
        ("name,lon,lat\nA,1,2\nB,3,4\nTotal,4,6", ["A", "B"]),
        ("name,x,y\nTotal,540100,4299900\nB,540200,4299800\nTotal,1080300,8599700", ["Total", "B"]),
    ],
)
def test_a_place_named_total_is_kept_and_a_row_of_totals_is_not(rows, names):
    Path("a.csv").write_text(rows)
    assert read_layer("a.csv")["name"].tolist() == names


def test_a_copernicus_delivery_gives_the_layer_that_the_option_needs(tmp_path):
    layers = {"builtUpP": HOMES, "areaOfInterestA": HOMES[:1], "facilitiesA": HOMES[:2]}
    with zipfile.ZipFile("a.zip", "w") as archive:
        for name, frame in layers.items():
            for suffix in ("shp", "geojson"):
                frame.to_file(f"EMSR1_AOI01_GRA_{name}_r1_v1.{suffix}")
        for path in tmp_path.glob("EMSR*"):
            archive.write(path, path.name)
    assert_the_homes(buildings("a.zip"), 0)
    assert len(read_aoi("a.zip", LayerOptions()).frame) == 1
    assert len(read_layer("a.zip", LayerOptions(layer="facilitiesA"))) == 2
    with pytest.raises(LayerError, match=r"\(areaOfInterestA_r1_v1, builtUpP_r1_v1, fac"):
        read_layer("a.zip")


@pytest.mark.parametrize(
    ("name", "centre", "grades"),
    [
        ("EMSR648*.zip", (36.926, 37.577), [3692, 456, 185, 286]),
        ("dins-tcu-2025.geojson", (-120.427, 37.865), [133, 5, 1, 93]),
        ("overture-buildings.parquet", (7.390, 50.346), None),
    ],
)
def test_real_deliveries(real, name, centre, grades):
    (path,) = (real / "deliveries").glob(name)
    corner = (
        Affine.translation(*centre) @ Affine.scale(1e-5, -1e-5) @ Affine.translation(-500, -500)
    )
    grid = Grid(pyproj.CRS(4326).to_wkt(), corner, 1000, 1000)
    whole, near = buildings(path, grid).frame, buildings(path, grid, clip=True)
    assert 0 < len(near.frame) == len(whole) - near.left_out < len(whole)
    if grades:
        assert np.bincount(read_grades(whole, name, None)[0]).tolist() == grades


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serve `server.pages` on loopback: by path, bytes or a function of the query."""

    def answer(request):
        page = server.pages.get(f"/{request.file}")
        if callable(page):
            page = json.dumps(page(request.query)).encode()
        request.answer(200 if page else 404, page or b"")
        return True

    monkeypatch.setenv("GEODAMAGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(tmp_path) as server:
        server.pages, server.interfere = {}, answer
        yield server


@pytest.mark.parametrize("name", ["microsoft.csv.gz", "a.gpkg", "a.geojson", "a.parquet"])
def test_a_layers_url(server, name):
    (REGIONAL | ORDINARY)[name](Path(name))
    server.pages[f"/{name}"] = Path(name).read_bytes()
    found = buildings(f"{server.url}/{name}?token=secret")
    assert_the_homes(found)
    assert found.name == f"{server.url}/{name}"
    with pytest.raises(LayerError, match="404") as refusal:
        buildings(f"{server.url}/other.gpkg?token=secret")
    assert "secret" not in str(refusal.value)
    server.pages[f"/{name}"] = b"<html>Please sign in</html>"
    with pytest.raises(LayerError, match=f"{server.url}/{name}"):
        buildings(f"{server.url}/{name}")


def one_page(box, start, size=40):
    """Return a page of the region's features in a box, and whether more follow."""
    rows = REGION[REGION.intersects(shapely.box(*map(float, box.split(","))))] if box else REGION
    return json.loads(rows[start : start + size].to_json()), start + size < len(rows)


@pytest.mark.parametrize("online", [True, False])
def test_an_arcgis_layer_is_read_page_by_page(server, online):
    def answer(query):
        if query.get("token") != "secret":
            return {"error": {"code": 499, "message": "Token Required"}}
        if query.get("returnCountOnly"):
            return {"count": len(REGION)}
        page, more = one_page(query["geometry"], int(query.get("resultOffset", 0)))
        flag = {"exceededTransferLimit": more}
        return page | ({"properties": flag} if online else flag)

    server.pages["/rest/services/Homes/FeatureServer/0/query"] = answer
    url = f"{server.url}/rest/services/Homes/FeatureServer/0"
    assert_the_homes(buildings(f"{url}?token=secret"))
    with pytest.raises(LayerError, match="error 499"):
        buildings(url)


def test_an_ogc_collection_is_read_page_by_page(server):
    def answer(query):
        start = int(query.get("offset", 0))
        page, more = one_page(query.get("bbox"), start)
        link = {"rel": "next", "href": f"items?offset={start + 40}&bbox={query.get('bbox')}"}
        return page | {"links": [link] if more else [], "numberMatched": len(REGION)}

    server.pages["/collections/homes/items"] = answer
    assert_the_homes(buildings(f"{server.url}/collections/homes/items"))


@pytest.fixture
def overture(server, tmp_path, monkeypatch):
    """Point the real package at a catalog on loopback, and at a folder in place of its bucket."""
    core = pytest.importorskip("overturemaps.core")
    bucket = pyarrow.fs.SubTreeFileSystem(str(tmp_path), pyarrow.fs.LocalFileSystem())
    monkeypatch.setattr(pyarrow.fs, "S3FileSystem", lambda **_: bucket)
    monkeypatch.setattr(core, "STAC_CATALOG_URL", f"{server.url}/catalog.json")
    monkeypatch.setattr(core, "STAC_INDEX_URL_TEMPLATE", f"{server.url}/{{release}}.parquet")
    monkeypatch.setattr(core, "_cached_stac_catalog", None)
    monkeypatch.setattr(core, "_cached_stac_indexes", {})
    rows = pd.concat([REGION, HOMES[:1]], ignore_index=True)
    rows = rows.assign(id=rows.index.astype(str), is_underground=rows.index == len(REGION))
    rows.to_parquet("part-0.parquet", write_covering_bbox=True)
    item = {
        "collection": "building",
        "type": "Feature",
        "bbox": dict(zip(("xmin", "ymin", "xmax", "ymax"), rows.total_bounds, strict=True)),
        "assets": {"aws": {"alternate": {"s3": {"href": "s3://part-0.parquet"}}}},
    }
    pq.write_table(pa.Table.from_pylist([item]), "index.parquet")
    server.pages["/catalog.json"] = b'{"latest": "2025-01-22.0"}'
    server.pages["/2025-01-22.0.parquet"] = Path("index.parquet").read_bytes()
    return core


def test_overture_is_fetched_credited_and_kept_for_offline_use(overture, server):
    found = buildings("overture")
    assert_the_homes(found, 0)
    assert "OpenStreetMap contributors, Overture Maps Foundation" in found.credit
    elsewhere = replace(GRID, transform=Affine.translation(0, 9e4) @ ORIGIN)
    with pytest.raises(LayerError, match="no buildings there"):
        buildings("overture", elsewhere)
    server.pages.clear()
    overture._cached_stac_catalog = None
    assert_the_homes(buildings("overture"), 0)
    with pytest.raises(LayerError, match="check the connection"):
        buildings("overture", replace(GRID, width=500))


def test_overtures_credit_reaches_the_summary_the_report_and_the_map(overture, run):
    assert "Overture Maps Foundation" in run("infer", AFTER, "--buildings", "overture", "-o", "out")
    run("report", "out")
    for name in ("run.json", "report.html", "map.html"):
        assert "Overture Maps Foundation" in Path("out", name).read_text("utf-8")


def test_overture_without_its_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "overturemaps", None)
    with pytest.raises(LayerError, match="pip install overturemaps"):
        buildings("overture")
