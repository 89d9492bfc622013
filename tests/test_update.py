"""`update`: one more flight over an assessment."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from helpers import AFTER, BEFORE, at, paired, read, save
from incident import (
    GRADES,
    WIDTH,
    assert_files_agree,
    by_id,
    earlier_image,
    flight,
    homes,
    judge,
    part,
)

import geodamage
from geodamage.imagery import Source


def first_run(columns=(0, WIDTH), picture=AFTER, **options):
    image = flight("2024-09-15.tif", columns, picture)
    return geodamage.infer(image, output="out", **{"map": False, **options})


def test_smoke_does_not_undo_a_finding_and_each_date_is_kept(run):
    first = first_run(pre=earlier_image())
    before = first.buildings
    printed = run("update", "out", flight("2024-09-16.tif", smoke=True))
    result = geodamage.Assessment("out")
    pd.testing.assert_frame_equal(result.buildings, before)
    assert set(before.image_date) == {"2024-09-15"} and first.counts["destroyed"] > 3
    assert result.changes.empty and "new buildings: 0" in printed
    assert Path("out/changes.csv").read_text().split() == ["building_id,change,before,after"]
    looks = result.history.groupby("image_date")
    assert looks.get_group("2024-09-16").status.mode()[0] == "obscured"
    assert looks.current.sum().tolist() == [len(before), 0]
    assert result.imagery_of(0).sources[0].name == "2024-09-15.tif"
    assert result.scenes["post"].sources[0].name == "2024-09-16.tif"


def test_one_run_on_both_flights_also_looks_under_the_smoke():
    clear = first_run(buildings=homes()).buildings
    files = ["2024-09-15.tif", flight("2024-09-16.tif", smoke=True)]
    both = geodamage.infer(files, buildings=homes(), output="both", map=False).buildings
    pd.testing.assert_frame_equal(both.drop(columns="shift_m"), clear.drop(columns="shift_m"))


def test_new_damage_is_listed_and_challenges_a_verdict():
    first = first_run(picture=BEFORE, buildings=homes()).buildings
    clean = geodamage.infer(flight("2024-09-17.tif"), buildings=homes(), map=False)
    burnt = clean.buildings.building_id[clean.buildings.damage == "destroyed"].tolist()
    judge("out", {burnt[0]: "no-damage", burnt[1]: "destroyed"})
    result = geodamage.update("out", "2024-09-17.tif")
    assert result.buildings.damage.equals(clean.buildings.damage)
    table = by_id(result)
    assert table.loc[burnt[0], ["final_damage", "needs_review"]].tolist() == ["no-damage", True]
    assert not table.needs_review[burnt[1]]
    changes = pd.read_csv("out/changes.csv", index_col="building_id")
    changed = first.building_id[first.damage != clean.buildings.damage]
    assert changes.index.tolist() == changed.tolist() and set(changes.change) == {"grade"}
    assert changes.after.equals(table.damage[changes.index].rename("after"))
    assert np.array_equal(read("out/damage.tif"), read(clean.folder / "damage.tif"))
    assert np.allclose(result.features.probabilities, clean.features.probabilities)
    judge("out", {burnt[0]: "no-damage"})
    assert not by_id(geodamage.Assessment("out")).needs_review[burnt[0]]


def test_a_destroyed_building_that_looks_intact_needs_review():
    burnt = first_run(buildings=homes()).buildings.damage == "destroyed"
    for name in ("2024-09-17.tif", "2024-09-18.tif"):
        table = geodamage.update("out", flight(name, picture=BEFORE)).buildings
        assert table.needs_review[burnt].all() and not (table.damage == "destroyed").any()


def test_a_late_delivery_only_fills_gaps():
    before = first_run((0, 230), buildings=homes()).buildings
    result = geodamage.update("out", flight("2024-09-14.tif", picture=BEFORE))
    seen = before.status == "assessed"
    assert result.buildings.damage[seen].equals(before.damage[seen]) and not seen.all()
    assert set(result.buildings.image_date[~seen]) == {"2024-09-14"}
    assert result.changes.building_id.tolist() == before.building_id[~seen].tolist()
    assert set(result.changes.change) == {"status"}


@pytest.mark.parametrize("dates", ["both", "later"])
def test_new_ground_gives_what_one_run_gives(dates):
    """The flights meet in the middle of a house, and the second lies left of the first."""
    pre = earlier_image() if dates == "both" else None
    whole = geodamage.infer(flight("whole.tif"), pre=pre, map=False)
    intact = whole.buildings[whole.buildings.damage == "no-damage"].centroid
    columns = (intact.x - part().total_bounds[0]) * 2
    seam = int(min(columns, key=lambda column: abs(column - WIDTH / 2)))
    before = first_run((seam, WIDTH), pre=pre).buildings
    result = geodamage.update("out", flight("2024-09-16.tif", (0, seam)))
    expected, found = paired(whole.buildings, result.buildings)
    assert len(result.buildings) == pytest.approx(len(whole.buildings), abs=1)
    assert len(found) >= len(whole.buildings) - 1 and (expected.damage != found.damage).sum() <= 1
    assert result.buildings.building_id[: len(before)].equals(before.building_id)
    new = result.changes[result.changes.change == "new"]
    assert new.building_id.tolist() == result.buildings.building_id[len(before) :].tolist()
    with rasterio.open("out/damage.tif") as mask:
        assert mask.bounds == tuple(part().total_bounds) and (mask.read() != 255).all()
        points = shapely.get_coordinates(found.representative_point())
        assert [GRADES[value - 1] for (value,) in mask.sample(points)] == found.damage.tolist()
    assert_files_agree("out")


def test_a_flight_that_lies_some_metres_off_has_the_same_buildings():
    before = first_run(picture=BEFORE).buildings
    shifted = flight("2024-09-16.tif", picture=BEFORE, shift=(16, -10))
    updated = geodamage.update("out", shifted)
    old, kept = paired(before, updated.buildings)
    assert old.building_id.equals(kept.building_id) and len(old) == len(before)
    new = updated.buildings[len(before) :].translate(-8, -5)
    assert len(new) <= 1 and not new.intersects(before.union_all()).any()
    assert np.median(updated.shifts()[:, :2], axis=0) == pytest.approx([16, -10], abs=1.5)
    again = geodamage.infer(shifted, output="out", overwrite=True, map=False).buildings
    old, new = paired(before, again.set_geometry(again.translate(-8, -5)))
    assert len(old) >= len(before) - 1 and old.building_id.equals(new.building_id)


def test_only_the_new_ground_is_read(monkeypatch):
    first_run(picture=BEFORE)
    far = save(Path("2024-09-16.tif"), read(AFTER)[:, :200, :300], at(5000, 3000))
    touched, original = set(), Source.read_tagged
    monkeypatch.setattr(
        Source, "read_tagged", lambda self, *a: touched.add(self.name) or original(self, *a)
    )
    assert len(geodamage.update("out", far).changes) > 3
    assert "2024-09-16.tif" in touched and "2024-09-15.tif" not in touched


def test_the_same_folder_can_be_given_every_day():
    geodamage.infer(flight("in/2024-09-15.tif", (0, 200)), aoi=part(0, 330), output="out")
    flight("in/2024-09-16.tif", (200, 300))
    flight("in/2024-09-17.tif", (300, WIDTH))
    result = geodamage.update("out", "in")
    assert set(result.buildings.image_date) == {"2024-09-15", "2024-09-16", "2024-09-17"}
    assert result.buildings.representative_point().within(part(0, 330).geometry[0]).all()
    assert "Made again with the present grades: map.html" in result.summary()
    files = {path: path.read_bytes() for path in Path("out").glob("*.*")}
    assert "nothing was changed" in geodamage.update("out", "in").summary()
    assert {path: path.read_bytes() for path in files} == files


def test_undated_imagery_is_the_newest_and_old_flights_may_be_archived():
    geodamage.infer(flight("b.tif", picture=BEFORE), buildings=homes(), output="out", map=False)
    Path("b.tif").unlink()
    result = geodamage.update("out", flight("z.tif"))
    assert result.counts["destroyed"] > 3 and result.buildings.image_date.isna().all()
    overwritten = geodamage.update("out", flight("z.tif", picture=BEFORE))
    assert overwritten.counts["destroyed"] == 0


def test_a_layer_that_was_cut_to_the_imagery_is_read_again():
    listed = homes()
    far = listed.set_geometry(listed.translate(3000, 0))
    pd.concat([listed, far]).to_file("homes.gpkg")
    assert len(first_run(buildings="homes.gpkg", clip=True).buildings) == len(listed)
    image = save(Path("2024-09-16.tif"), read("2024-09-15.tif"), at(256 + 6000, 0))
    table = geodamage.update("out", image).buildings
    assert table.parcel.tolist() == 2 * listed.parcel.tolist() and set(table.status) == {"assessed"}


def test_imagery_that_does_not_belong_is_refused(refused):
    first_run(pre=earlier_image(), buildings=homes())
    data = read("2024-09-15.tif")
    old = flight("2023-01-01.tif")
    assert "before the event" in refused("update", "out", old)
    far = save(Path("far.tif"), data, at(0, 2_000_000))
    assert "500 km" in refused("update", "out", far)
    photo = save(Path("photo.png"), data, None, None, driver="PNG")
    assert "no CRS" in refused("update", "out", photo)
    assert "not an assessment" in refused("update", ".", old)
    copy = shutil.copy("before-2024-06-01.tif", "copy.tif")
    assert "same image" in refused("update", "out", copy)
    Path("before-2024-06-01.tif").unlink()
    assert "put the imagery back" in refused("update", "out", copy)
