import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio.features import rasterize
from shapely import affinity

from geodamage import footprints
from geodamage.box import Box
from geodamage.layers.matching import match_outlines

WHOLE = Box(0, 0, 500, 400)


def trace(shapes, block=1000, edges=True, **limits):
    classes = footprints.targets(
        rasterize(zip(shapes, range(1, 999), strict=False), WHOLE.shape, dtype="int32")
    )
    classes = classes if edges else (classes > 0).astype(np.uint8) * 2

    def read(box):
        values = np.full(box.shape, 255, np.uint8)
        box.paste(values, WHOLE, classes)
        return values

    limits = {"min_area": 10, **limits}
    return np.array(
        [o for cell in WHOLE.cells(block) for o in footprints.outlines(read, cell, 0.5, **limits)],
        object,
    )


def turned(x, y, width, height, degrees):
    return affinity.rotate(
        shapely.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2), degrees
    )


@given(st.integers(0, 10**6), st.integers(16, 300))
def test_a_seam_never_cuts_or_doubles_a_building(seed, block):
    rng = np.random.default_rng(seed)
    shapes = [turned(*rng.uniform((0, 0, 8, 8, 0), (500, 400, 70, 40, 180))) for _ in range(25)]
    whole, pieces = trace(shapes), trace(shapes, block)
    assert sorted(shapely.to_wkb(whole)) == sorted(shapely.to_wkb(pieces))
    assert shapely.is_valid(whole).all()


def test_a_building_far_larger_than_a_block_comes_out_once_and_whole():
    hall = shapely.box(20, 30, 480, 370).difference(shapely.box(100, 0, 400, 300))
    (found,) = trace([hall], block=32)
    assert found.symmetric_difference(hall).area < 0.01 * hall.area


def test_a_terrace_is_separated_into_its_houses():
    houses = np.array(
        [
            affinity.rotate(shapely.box(50 + 14 * n, 100, 64 + 14 * n, 124), 20, (50, 100))
            for n in range(12)
        ]
    )
    found = trace(houses, block=64)
    assert len(found) == match_outlines(houses, found, 0.8).shape[1] == 12


def test_without_an_edge_class_blobs_split_at_their_necks():
    shapes = [
        shapely.box(50, 50, 80, 80),
        shapely.box(84, 50, 114, 80),
        shapely.box(80, 62, 84, 67),
    ]
    assert len(trace(shapes, edges=False)) == 2


@given(st.floats(0, 90), st.booleans())
def test_outlines_are_squared_up(degrees, ell):
    shape = shapely.box(100, 100, 150, 130)
    shape = affinity.rotate(shape.union(shapely.box(100, 100, 120, 160)) if ell else shape, degrees)
    (found,) = trace([shape])
    edges = np.diff(np.array(found.exterior.coords), axis=0)
    edges /= np.linalg.norm(edges, axis=1, keepdims=True)
    assert np.abs((edges * np.roll(edges, 1, axis=0)).sum(axis=1)).max() < 1e-6
    assert len(edges) <= (8 if ell else 4)
    assert found.symmetric_difference(shape).area < 0.08 * shape.area


def test_a_courtyard_stays_open():
    (found,) = trace([shapely.box(50, 50, 150, 150).difference(shapely.box(80, 80, 120, 120))])
    assert found.area == pytest.approx(8400, rel=0.03)


def test_size_limits_are_in_square_metres():
    shapes = [
        shapely.box(10, 10, 15, 15),
        shapely.box(50, 50, 70, 70),
        shapely.box(100, 100, 400, 390),
    ]
    assert shapely.area(trace(shapes)) / 4 == pytest.approx([100, 21750], rel=0.02)
    assert len(trace(shapes, min_area=5, max_area=200)) == 2


def test_dates_merge_into_old_new_and_completed_buildings():
    before = shapely.box([0, 100], 0, [30, 110], 30)
    after = shapely.box([2, 100, 200], 1, [20, 130, 230], 30)
    merged, new = footprints.merge_dates(before, np.array([False, True]), after, 0.5)
    assert new.tolist() == [False, False, True]
    assert shapely.bounds(merged)[:, 2].tolist() == [30, 130, 230]


def test_a_porch_is_part_of_its_house_but_a_shed_apart_is_a_building():
    house, porch = shapely.box(50, 50, 90, 84), shapely.box(90, 60, 102, 72)
    shed = shapely.box(120, 60, 132, 72)
    found = trace([house, porch, shed])
    expected = [house.area + porch.area, shed.area]
    assert sorted(shapely.area(found), reverse=True) == pytest.approx(expected, rel=0.1)


def test_debris_beside_an_earlier_building_is_not_a_new_one():
    house, debris = shapely.box(50, 50, 90, 84), shapely.box(95, 60, 107, 72)
    neighbour = shapely.box(50, 89, 90, 123)
    outlines, is_new = footprints.merge_dates(
        np.array([house]), np.array([False]), np.array([debris, neighbour]), 0.5
    )
    assert list(outlines) == [house, neighbour] and is_new.tolist() == [False, True]
