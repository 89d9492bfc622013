"""`--parcels`, and layers that are given as buildings but are none."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import UTM
from incident import assert_files_agree, by_id, edit, flight, homes, judge, open_ground, part

import geodamage
from geodamage.assessment.verdict_log import VerdictLog


def lots():
    """A lot around each home, and the lots fill the ground."""
    listed, ground = homes(), part().geometry[0]
    cells = shapely.voronoi_polygons(listed.centroid.union_all(), extend_to=ground).geoms
    shapes = [next(c for c in cells if c.contains(p)).intersection(ground) for p in listed.centroid]
    address = [f"{number} Oak Lane" for number in range(len(shapes))]
    columns = {"address": address, "parcel_id": 9007199254740993, "status": "taxed"}
    return gpd.GeoDataFrame(columns, geometry=shapes, crs=UTM)


def assess(**options):
    image = "a.tif" if Path("a.tif").exists() else flight("a.tif")
    return geodamage.infer(image, output="out", overwrite=True, map=False, **options)


def test_each_parcel_is_graded_by_its_main_structure():
    listed, given = homes(), lots()
    spot = open_ground(listed)[0]
    shed_lot = given.contains(spot).idxmax()
    shed = listed.iloc[:1].set_geometry([spot.buffer(2, cap_style="square")], crs=UTM)
    empty = open_ground(listed, 100)[-1].buffer(5)
    left, bottom, *_ = part().total_bounds
    others = [empty, shapely.box(left - 40, bottom, left + 4, bottom + 9), empty.centroid.buffer(1)]
    others[2] = shapely.affinity.translate(empty, 900)
    given = pd.concat([given, gpd.GeoDataFrame(geometry=[*others, None], crs=UTM)])
    given["parcel_id"] = pd.array([9007199254740993] * len(listed) + [None] * 4, "Int64")
    result = assess(buildings=pd.concat([listed, shed]), parcels=given.to_crs(4326))
    table = result.buildings
    parcels = gpd.read_file("out/parcels.gpkg", layer="parcels")
    assert parcels.address.fillna("").tolist() == given.address.fillna("").tolist()
    assert parcels.status[-4:].tolist() == ["no-structure", "no-data", "outside", "no-geometry"]
    assert parcels.final_damage[:-4].tolist() == table.damage[:-1].tolist()
    assert parcels.structures.sum() == len(table) and parcels.outbuildings[shed_lot] == 1
    assert parcels.destroyed_structures.sum() == result.counts["destroyed"]
    assert table.address.tolist() == [*parcels.address[:-4], parcels.address[shed_lot]]
    assert set(table.parcel_id) == {9007199254740993} and set(table.status_input) == {"taxed"}
    assert table.parcel_role.tolist() == ["main"] * len(listed) + ["outbuilding"]
    assert "Outbuildings, counted apart: 1" in result.summary()

    judge("out", {shed_lot + 1: "not-a-building", len(table): "major-damage"})
    geodamage.report("out")
    parcel = gpd.read_file("out/parcels.gpkg", layer="parcels").loc[shed_lot]
    assert (parcel.final_damage, parcel.structures) == ("major-damage", 1)
    assert_files_agree("out")


def test_parcels_follow_updates_and_keep_the_users_columns():
    geodamage.infer(flight("left.tif", (0, 224)), parcels=lots(), output="out", map=False)
    assert "outside" in set(geodamage.Assessment("out").parcels.status)
    edit("out", "ALTER TABLE parcels ADD COLUMN called TEXT", file="parcels.gpkg")
    edit("out", "UPDATE parcels SET called = 'yes' WHERE fid = 2", file="parcels.gpkg")
    result = geodamage.update("out", flight("right.tif", (224, 448)))
    assert set(result.parcels.status) <= {"assessed", "no-structure"}
    assert result.buildings.address.notna().all()
    _, added = VerdictLog(result).add_building(open_ground(homes())[0], "destroyed")
    result.sync()
    assert by_id(result).address[added].endswith("Oak Lane")
    again = assess(parcels=lots()[::-1])
    assert again.parcels.address[again.parcels.called.notna()].tolist() == ["1 Oak Lane"]
    assert again.user_columns == ["address", "parcel_id", "status_input"]
    assert "set-aside" in assess().summary() and Path("out/set-aside/parcels.gpkg").exists()


def test_one_roof_over_several_lots_grades_them_all():
    roof = homes().geometry[homes().area.idxmax()]
    left, bottom, right, top = roof.buffer(5).bounds
    middle = roof.centroid.x
    halves = [shapely.box(left, bottom, middle, top), shapely.box(middle, bottom, right, top)]
    result = assess(buildings=homes(), parcels=gpd.GeoDataFrame(geometry=halves, crs=UTM))
    assert result.parcels.main_building_id.tolist() == [homes().area.idxmax() + 1] * 2


def test_lots_are_refused_as_buildings(refused):
    flight("a.tif")
    lots().to_file("lots.gpkg")
    assert "--parcels" in refused("infer", "a.tif", "--buildings", "lots.gpkg")
    homes().set_geometry(homes().centroid).to_file("points.gpkg")
    assert "--buildings" in refused("infer", "a.tif", "--parcels", "points.gpkg")


@pytest.mark.parametrize(("width", "depth", "gap"), [(6, 14, 0), (40, 60, 12)])
def test_terraces_and_warehouses_pass(width, depth, gap):
    left, bottom, *_ = part().total_bounds + 5
    lefts = left + np.arange(200 // (width + gap) + 1) * (width + gap)
    shapes = shapely.box(lefts, bottom, lefts + width, bottom + depth)
    assert len(assess(buildings=gpd.GeoSeries(shapes, crs=UTM)).buildings) == len(shapes)


def test_lines_and_vast_polygons_get_a_status_and_no_grade():
    home = homes().geometry[0]
    shapes = gpd.GeoSeries([home, home.exterior.simplify(0), home.buffer(250)], crs=UTM)
    shapes[1] = shapely.LineString(shapes[1])
    result = assess(buildings=shapes)
    assert result.buildings.status.tolist() == ["assessed", "not-an-outline", "too-large"]
    assert result.counts["not-assessed"] == 2 and "far larger than any" in result.summary()
