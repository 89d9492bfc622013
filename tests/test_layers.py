import zipfile

import geopandas as gpd
import numpy as np
import openpyxl
import pandas as pd
import pytest
import shapely
from helpers import AFTER, OUTLINES, POINTS, UTM, layer
from hypothesis import given
from hypothesis import strategies as st

import geodamage
from geodamage.files import unique_names
from geodamage.layers import LayerOptions, matching_rows, read_layer, without_collisions
from geodamage.layers.places import clusters
from geodamage.layers.scales import convert, read_grades

XY = [[-122.5, 38.25], [-122.75, 38.5]]
TABLES = {
    "plain": "id,longitude,latitude\n00123,-122.5,38.25\n7,-122.75,38.5\n",
    "semicolons": "id;Lon;Lat\r\n00123;-122,5;38,25\r\n7;-122,75;38,5\r\n",
    "mark and tabs": "\ufeffid\tLAT\tLONG\n00123\t38.25\t-122.5\n7\t38.5\t-122.75",
    "title": (
        "Inspections, January\n\nid,POINT_X,POINT_Y\n\n00123,-122.5,38.25\n,,\n7,-122.75,38.5\n\n"
    ),
    "quoted commas": "sep=,\nid, Longitude (deg), Latitude (deg),\n"
    '00123, "-122,5", "38,25",\n7, "\u2212122,75", "38,5",\n',
    "units and totals": "id,lon,lat\n,deg,deg\n00123,-122.5,38.25\n7,-122.75,38.5\nTotal,-245,77",
    "wkt": 'id,WKT\n00123,"POINT (-122.5 38.25)"\n7,POINT Z (-122.75 38.5 9)\n',
    "hemispheres": "id,lng,lat\n00123,122.5 W,38.25°N\n7,122°45'W,38°30'00\"N\n",
    "both pairs": "id,X,Y,Latitude,Longitude\n"
    "00123,-13e6,4e6,38.25,-122.5\n7,-13e6,4e6,38.5,-122.75\n",
}


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_a_table_gives_the_clean_result_however_it_was_saved(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    frame = read_layer(tmp_path / "a.csv")
    assert frame["id"].tolist() == ["00123", "7"]
    assert shapely.get_coordinates(frame.geometry).tolist() == XY


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"id,name\n1,a\n", "no coordinate columns"),
        (b"lon,lat\n", "no rows"),
        (b"lon,lat\n1,2\n3,north\n", "line 3: 'north'"),
        (b"id,lon,lat\n1,-122,5,38,25\n", "line 2 has 5 values"),
        (b'id,lon,lat\n"a,1,2\nb,3,4\n', "never closed"),
        ("name,lon,lat\nPeña,1,2\n".encode("cp1252"), "--encoding"),
        (b"lon,lat,latitude\n1,2,3\n", "both lat and latitude"),
        (b"x,y\n540100,4299900\n", "--crs"),
        (b"lon,lat\n38.847,-122.537\n", "swapping latitude and longitude"),
        (b"lon,lat\n122.537,38.847\n", "sign of longitude"),
        (b"lon,lat\n10,50\n", "the layer spans x 10 to 10, y 50 to 50 and the imagery x -122.5"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, refused, text, cause):
    (tmp_path / "a.csv").write_bytes(text)
    assert cause in refused("crop", AFTER, "--points", "a.csv")


def test_projected_tables(tmp_path, refused):
    path = tmp_path / "a.csv"
    for row in ("540100.5,4299900", '"540,100.5","4,299,900"', '"540.100,5","4 299 900,0"'):
        path.write_text(f"Easting,Northing\n{row}\n")
        assert read_layer(path, LayerOptions(crs=UTM)).geometry[0] == shapely.Point(
            540100.5, 4299900
        )
    assert "--crs EPSG:32610 would fit" in refused(
        "crop", AFTER, "--points", path, "--crs", "EPSG:32611"
    )
    path.write_text('x,y\n"540,100",4299900\n')
    assert "thousands or decimals" in refused("crop", AFTER, "--points", path, "--crs", UTM)


def test_values_stay_as_typed(tmp_path):
    (tmp_path / "a.csv").write_bytes(
        "a,b,c,d,e,lon,lat\n1e5,NA,1.10,9007199254740993,Peña,1,2\n2,,1.1,,x,,\n".encode("cp1252")
    )
    frame = read_layer(tmp_path / "a.csv", LayerOptions(encoding="cp1252"))
    assert frame.iloc[0, :5].tolist() == ["1e5", "NA", "1.10", 9007199254740993, "Peña"]
    assert frame.geometry[1] is None


def test_a_spreadsheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Sites")
    for row in (["Title"], [], ["id", "Longitude", "Latitude"], [123, *XY[0]], [], ["7", *XY[1]]):
        sheet.append(row)
    sheet["A4"].number_format = "00000"
    book.save(tmp_path / "a.xlsx")
    frame = read_layer(tmp_path / "a.xlsx")
    assert (
        frame["id"].tolist() == ["00123", "7"]
        and shapely.get_coordinates(frame.geometry).tolist() == XY
    )


@pytest.mark.parametrize(
    "name", ["a.gpkg", "a.geojson", "a.shp", "a.zip", "a.fgb", "a.parquet", "a.kml", "a.gdb"]
)
def test_every_format_in_any_crs_lands_on_the_same_pixels(tmp_path, name):
    frame = layer(
        [(100.5, 200.5), (300.5, 50.5)], Name=["00123", "7"], floors=pd.array([2, None], "Int32")
    ).to_crs(2226)
    if name == "a.parquet":
        frame.to_parquet(name)
    elif name == "a.zip":
        frame.to_file("a.shp")
        with zipfile.ZipFile(name, "w") as archive:
            for part in set(tmp_path.iterdir()) - {tmp_path / name}:
                archive.write(part, f"inner/{part.name}")
    else:
        frame.to_file(
            name,
            **{"a.gdb": {"driver": "OpenFileGDB"}, "a.fgb": {"SPATIAL_INDEX": "NO"}}.get(name, {}),
        )
    manifest = geodamage.crop(AFTER, name, size=11, id_field="name", output="out")
    assert manifest.chip.tolist() == ["chips/00123.tif", "chips/7.tif"]
    assert manifest.distance(frame.to_crs(UTM)).max() < 0.01
    assert name == "a.kml" or str(manifest.floors[0]) == "2"


def test_a_file_of_several_layers_needs_one_named(refused, run):
    for name in ("homes", "roads"):
        gpd.read_file(OUTLINES).head(2).to_file("a.gpkg", layer=name)
    assert "homes, roads" in refused("crop", AFTER, "--points", "a.gpkg")
    assert "2 cropped" in run("crop", AFTER, "--points", "a.gpkg", "--layer", "homes")


def test_colliding_columns_are_kept():
    frame = layer(
        [(0, 0)], Damage=["a"], damage_input=["b"], FID=[1], name=["c"], NAME=["d"], tags=[["x", 1]]
    )
    table = without_collisions(frame, ["damage"])
    assert table.iloc[0].to_dict() == {
        "Damage_input_input": "a",
        "damage_input": "b",
        "FID_input": 1,
        "name": "c",
        "NAME_input": "d",
        "tags": '["x", 1]',
    }


def test_where():
    frame = read_layer(POINTS)
    assert np.flatnonzero(
        matching_rows(frame, "parcel IN ('00002', '00004') AND \"use\" <> ''")
    ).tolist() == [1, 3]
    for where, cause in (
        ("\"usse\" <> 'x'", "not a column"),
        ("use ==== 1", "not valid SQL"),
        ("use = 'castle'", "No row"),
    ):
        with pytest.raises(geodamage.LayerError, match=cause):
            matching_rows(frame, where)


def test_scales():
    dins = [
        "No Damage",
        "Affected (>0-10%)",
        "Minor (10-25%)",
        "MAJOR",
        "Destroyed (>50%)",
        "Inaccessible",
        None,
    ]
    assert convert(dins, "joint") == [
        "no-damage",
        "minor-damage",
        "minor-damage",
        "major-damage",
        "destroyed",
        None,
        None,
    ]
    assert convert(dins, "dins:fema")[:5] == [
        "No Damage",
        "Affected",
        "Minor",
        "Major",
        "Destroyed",
    ]
    assert convert(dins, "binary") == ["undamaged", *["damaged"] * 4, None, None]
    assert convert(["Possibly damaged", "Damaged"], "dins") == ["Minor (10-25%)", "Major (26-50%)"]
    for labels, cause in (
        (["Destroyed", "Wrecked"], "Wrecked"),
        (["damaged", "undamaged"], "how badly"),
    ):
        with pytest.raises(geodamage.LayerError, match=cause):
            convert(labels, "joint")


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        ("DMG_LEVEL", ["NOD", "AFF", "MIN", "MAJ", "DES", "UNK"]),
        (
            "damage_gra",
            [
                "No visible damage",
                *["Possibly damaged"] * 2,
                "Damaged",
                "Destroyed",
                "Not Analysed",
            ],
        ),
        (
            "Main_Damage_Site_Class",
            [
                "No Visible Damage",
                "Possible Damage",
                "Moderate Damage",
                "Severe Damage",
                "Destroyed",
                "Impact Crater (Damage to Road)",
            ],
        ),
    ],
)
def test_the_agencies_own_spellings(column, labels):
    grades, _ = read_grades(pd.DataFrame({column: labels}), "a.gpkg", None)
    assert grades.tolist() == [0, 1, 1, 2, 3, -1]


@given(
    st.lists(
        st.text(max_size=300)
        | st.sampled_from(["a", "A", "a-2", "..", "../a", "CON", "nul.txt", "C:\\x", ""])
    )
)
def test_any_text_gives_distinct_plain_file_names(texts):
    names = unique_names(texts)
    assert len({name.casefold() for name in names}) == len(texts)
    for name in names:
        assert (
            name and not set(name) & set("/\\:\0") and name[0] != "." and len(name.encode()) < 120
        )
        assert name.split(".")[0].upper() not in ("CON", "NUL")


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=80))
def test_clusters_are_the_connected_components(positions):
    from scipy.sparse.csgraph import connected_components

    xy = np.array(positions, float).reshape(-1, 2)
    near = np.linalg.norm(xy[:, None] - xy, axis=2) <= 3.5
    assert clusters(shapely.points(xy), 3.5).tolist() == connected_components(near)[1].tolist()
