"""Where a file's date comes from, and what dates decide."""

import datetime as dt

import numpy as np
import pytest
from deliveries import EVENT, POST, PRE, picture, reasons, shows, sort, write_json
from helpers import at, noise, save, warped
from hypothesis import given
from hypothesis import strategies as st

import geodamage
from geodamage.imagery.dates import date_files, from_text


def dated(*paths, depth=9):
    found = date_files([p.split("/") for p in paths], [depth] * len(paths), [None] * len(paths))
    return [taken and str(taken) for taken in found]


@pytest.mark.parametrize(
    ("path", "date"),
    [
        ("20250128aC1180600w341200n.tif", "2025-01-28"),
        ("20250128b_RGB/C1180600w341200n.tif", "2025-01-28"),
        ("m_3211605_ne_11_060_20200415_20200801.tif", "2020-04-15"),
        ("x_20200415101530.tif", "2020-04-15"),
        ("20200415_101530_0f4e_3B_Visual.tif", "2020-04-15"),
        ("20200415flight.tif", "2020-04-15"),
        ("IMG_PHR1A_PMS_201710111900123_ORT_2503814101-001_R1C1.JP2", "2017-10-11"),
        ("17OCT11190000-S2AS_R1C1-057083452010_01_P001.TIF", "2017-10-11"),
        ("ortho 11 Oct 2017.tif", "2017-10-11"),
        ("October_11_2017.tif", "2017-10-11"),
        ("flight 10-23-2017.tif", "2017-10-23"),
        ("flight 10-11-2017.tif", "2017"),
        ("ard/11/031311102001/2024-12-14/103001010A705C00-visual.tif", "2024-12-14"),
        ("2017/10/11/ortho.tif", "2017-10-11"),
        ("2017-10-11/fire2017.tif", "2017-10-11"),
        ("2017_09.tif", "2017-09"),
        ("naip2016.tif", "2016"),
        ("ortho_NAD83_2011.tif", None),
        ("ortho_2000px.tif", None),
        ("10300100A2016B00.tif", None),
        ("tile_2020041512.tif", None),
        ("fire_00002010_post.tif", None),
    ],
)
def test_dates_in_names_and_folders(path, date):
    assert dated(path) == [date]


@given(st.dates(dt.date(1990, 1, 1), dt.date(2024, 12, 31)), st.sampled_from(["", "-", "_", "."]))
def test_any_day_is_read_back(day, gap):
    assert from_text(f"a_{day:%Y{gap}%m{gap}%d}_b.tif", "name").day == day


def test_tile_numbers_are_not_dates():
    assert dated("t_0_0.tif", "t_2000_0.tif", "t_2000_2000.tif") == [None] * 3
    assert dated("20151230.tif", "20151299.tif") == [None] * 2


def test_a_download_folders_date_is_not_a_flights():
    assert dated("2025-02-01/old.tif", "2025-02-01/a_20250110.tif") == [None, "2025-01-10"]
    assert dated("2019/work/a.tif", "2019-03-01/a/b/c/d.tif", depth=0) == [None, None]


@pytest.mark.parametrize(
    ("raster", "sidecar", "text"),
    [
        ("a.tif", "a.json", '{"acquisition_date": "2024-09-15"}'),
        ("x_3B_Visual.tif", "x_metadata.json", '{"properties": {"acquired": "2024-09-15T10:00Z"}}'),
        ("S2AS_R1C2-05_P001.TIF", "S2AS-05_P001.IMD", "firstLineTime = 2024-09-15T19:00:00.1Z;"),
        ("IMG_PHR_A_R1C1.TIF", "DIM_PHR_A.XML", "<IMAGING_DATE>2024-09-15</IMAGING_DATE>"),
        ("a.tif", "a.tif.xml", "<begdate>20240915</begdate>"),
        ("a_2020.tif", "metadata.txt", "Flight date: 2024-09-15"),
        ("a_20200101.tif", "a_20200101.txt", "Flight date: 2024-09-15"),
        ("a_20240915.tif", "a.txt", "Flight date: 2020-01-01"),
    ],
)
def test_a_sidecar_dates_its_raster(tmp_path, raster, sidecar, text):
    path = save(tmp_path / "in" / raster, noise())
    path.with_name(sidecar).write_text(text)
    for given_as in (path, path.parent):
        assert sort(given_as).scene.sources[0].date == dt.date(2024, 9, 15)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("2024_08.tif", "2024_09.tif"),
        ("naip_2022.tif", "naip_2024.tif"),
        ("2023-06-01/z.tif", "2024-09-15/a.tif"),
        ("20240915aC01.tif", "20240915bC01.tif"),
        ("20240915a_RGB/20240915.tif", "20240915b_RGB/20240915.tif"),
        ("24SEP15090000-S2AS.TIF", "24SEP15190000-S2AS.TIF"),
        ("a_20240910.tif", "b_20240915.tif"),
    ],
)
def test_the_later_image_is_graded_whatever_the_export_date(tmp_path, old, new):
    save(tmp_path / "in" / old, PRE, tags={"TIFFTAG_DATETIME": "2024:12:01 10:00:00"})
    save(tmp_path / "in" / new, POST, tags={"TIFFTAG_DATETIME": "2024:10:01 10:00:00"})
    assert shows(sort("in").scene, POST)


def test_a_newer_metre_image_beats_a_sharper_older_one(tmp_path):
    metre = save(tmp_path / "in/20240915.tif", POST[:, ::2, ::2], at(0, 0) @ at(0, 0).scale(2))
    save(tmp_path / "in/20240910.tif", PRE)
    assert np.array_equal(picture(sort("in").scene), picture(sort(metre).scene))


def test_old_imagery_is_not_graded_even_where_it_is_alone(tmp_path):
    save(tmp_path / "in/20240831.tif", PRE[:, :, 450:], at(450, 0))
    save(tmp_path / "in/20240915.tif", POST[:, :, :450])
    inventory = sort("in")
    assert not picture(inventory.scene)[:, :, 450:].any()
    assert "over 14 days older" in reasons(inventory)["20240831.tif"]
    assert "--event-date" in inventory.listing.lines()[-1]
    assert picture(sort("in", event_date="2024-08-30").scene)[:, :, 450:].any()
    assert "no later imagery overlaps" in reasons(sort("in", event_date=EVENT))["20240831.tif"]


def test_an_event_date_makes_older_imagery_the_pre(tmp_path, refused):
    save(tmp_path / "in/20240908.tif", PRE)
    save(tmp_path / "in/20240915.tif", POST)
    inventory = sort("in", event_date=dt.date(2024, 9, 10))
    assert shows(inventory.scene, POST) and shows(inventory.before, PRE)
    assert "2024-09-15 by its name" in refused("infer", "in", "--event-date", "2024-10-01")
    assert "2025-01-07" in refused("infer", "in", "--event-date", "10/09/2024")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("naip_20230601.tif", "post.tif"),
        ("b.tif", "a.tif"),
        ("fire_20240910_1.tif", "fire_20240910_2.tif"),
        ("2024-09-20/before.tif", "2024-09-20/after.tif"),
    ],
)
def test_different_pictures_of_unknown_order_are_refused(tmp_path, refused, old, new):
    earlier = save(tmp_path / "in" / old, PRE, tags={"TIFFTAG_DATETIME": "2024:12:01 10:00:00"})
    later = save(tmp_path / "in" / new, POST, tags={"TIFFTAG_DATETIME": "2024:10:01 10:00:00"})
    message = refused("infer", "in")
    assert earlier.name in message and later.name in message and "--pre" in message
    inventory = sort("in", pre=earlier)
    assert shows(inventory.scene, POST) and shows(inventory.before, PRE)


def test_an_event_date_settles_only_dates_that_are_the_files_own(tmp_path):
    for old, new in [
        ("2024-09-20/b.tif", "2024-09-20/a.tif"),
        ("20240920_pre.tif", "20240920.tif"),
    ]:
        files = [save(tmp_path / old, PRE), save(tmp_path / new, POST)]
        with pytest.raises(geodamage.ImageryError, match="which is later"):
            sort(files, event_date=EVENT)
    strips = [save(tmp_path / "1_20240920.tif", PRE), save(tmp_path / "2_20240920.tif", POST)]
    assert len(sort(strips, event_date=EVENT).scene.sources) == 2


def test_one_burnt_street_is_a_difference(tmp_path):
    changed = PRE.copy()
    changed[:, 280:380, 400:560] = POST[:, 280:380, 400:560] // 2
    with pytest.raises(geodamage.ImageryError, match="which is later"):
        sort([save(tmp_path / "a.tif", PRE), save(tmp_path / "b.tif", changed)])


def test_one_picture_saved_twice_is_no_conflict(tmp_path):
    original = save(tmp_path / "in/a.tif", POST)
    save(tmp_path / "in/b.tif", (POST * 0.8 + 30).astype("uint8"), compress="jpeg")
    warped(original, tmp_path / "in/c.tif", "EPSG:3857")
    save(tmp_path / "in/d.tif", POST[:, :, 300:], at(301, 0))
    assert len(sort("in").scene.sources) == 4


def test_tiles_may_differ_where_their_edges_overlap(tmp_path):
    save(tmp_path / "in/west.tif", POST[:, :, :470])
    save(tmp_path / "in/east.tif", POST[:, :, 430:], at(436, 4))
    assert len(sort("in").scene.sources) == 2


def test_only_a_true_date_refuses_a_pre(tmp_path, refused):
    after = save(tmp_path / "20240915.tif", POST)
    exported = save(tmp_path / "old.tif", PRE, tags={"TIFFTAG_DATETIME": "2024:12:01 10:00:00"})
    for earlier in (exported, save(tmp_path / "2024-12-01/old.tif", PRE)):
        assert geodamage.infer(after, pre=earlier, dry_run=True).listing.of_role("before")
    write_json(tmp_path / "old.json", {"datetime": "2024-12-01T10:00:00Z"})
    assert "later than" in refused("infer", after, "--pre", exported)
