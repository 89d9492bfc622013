"""The corrected count and its interval."""

import geopandas as gpd
import numpy as np
import pytest
import shapely
from helpers import AFTER, BEFORE, OUTLINES, layer
from hypothesis import given as for_any
from hypothesis import strategies as st
from reviewing import Tab, serving

import geodamage
from geodamage.assessment.estimates import (
    Stratum,
    cells_total,
    estimate,
    sample_order,
    strata_kinds,
)
from geodamage.assessment.sampling import correction


def corrected(folder):
    return correction(geodamage.Assessment(folder))


@pytest.mark.parametrize(
    ("share", "skill", "size"), [(0.3, 3, 60), (0.02, 1, 100), (0.4, 0, 100), (0.1, 2, 300)]
)
def test_the_interval_covers_the_true_count(share, skill, size):
    rng = np.random.default_rng(0)
    truth = rng.random(2000) < share
    chance = 1 / (1 + np.exp(-skill * (2 * truth - 1) - 2 * rng.normal(size=2000)))
    kinds = strata_kinds(np.column_stack([1 - chance, 0 * chance, 0 * chance, chance]))
    numbers = np.unique(kinds, return_inverse=True)[1]
    results = []
    for _ in range(300):
        drawn = sample_order(numbers, kinds, rng.random(2000))[:size]
        tallies = (np.bincount(n, minlength=3) for n in (numbers, numbers[drawn]))
        found = np.bincount(numbers[drawn], truth[drawn])
        results.append(estimate([Stratum(*row) for row in zip(*tallies, found, strict=True)]))
    assert np.mean([r.low <= truth.sum() <= r.high for r in results]) >= 0.93
    assert np.mean([r.count for r in results]) == pytest.approx(truth.sum(), abs=15)


def test_the_interval_for_missed_buildings_covers_their_number():
    rng = np.random.default_rng(0)
    missed = rng.poisson(rng.gamma(0.3, 1, 500))
    results = [cells_total(rng.choice(missed, 30, replace=False), 500) for _ in range(400)]
    assert np.mean([r.low <= missed.sum() <= r.high for r in results]) >= 0.93


@for_any(st.lists(st.tuples(*[st.integers(0, 40)] * 4), min_size=1, max_size=5))
def test_an_interval_holds_its_count_and_closes_when_all_is_known(counts):
    strata = [
        Stratum(yes + no + unsure + rest + 1, yes + no + unsure, yes, unsure)
        for yes, no, unsure, rest in counts
    ]
    found = estimate(strata)
    assert -1e-9 <= found.low <= found.count + 1e-9 <= found.high + 2e-9
    whole = estimate([Stratum(s.size, s.size, s.found) for s in strata])
    assert [whole.low, whole.high] == pytest.approx([sum(s.found for s in strata)] * 2)


@pytest.mark.parametrize("outlines", ["given", "detected"])
def test_the_sample_corrects_the_count(request, copy_of, outlines):
    """The reviewer finds that every building is destroyed."""
    folder = copy_of(request.getfixturevalue(outlines))
    assert corrected(folder) is None
    with serving(folder) as server:
        Tab(server.url).sample(45, "destroyed")
    result = geodamage.Assessment(folder)
    found, total = corrected(folder).estimates["destroyed"], len(result.buildings)
    assert result.counts["destroyed"] < found.count
    assert found.low <= total <= found.high < 1.6 * total
    report = geodamage.report(folder, export="none")[0].read_text("utf-8")
    assert corrected(folder).method[:40] in report


def test_only_the_sample_moves_the_count_and_adapting_does_not(given, copy_of):
    folder, damage = copy_of(given), given.buildings.set_index("building_id").damage

    def habit(number):
        return damage[number].replace("destroyed", "major-damage")

    with serving(folder) as server:
        tab = Tab(server.url)
        tab.judge(tab.next("teach", 12), lambda number: damage[number])
        assert corrected(folder) is None
        tab.sample(36, habit)
    before = corrected(folder).estimates["major-damage"]
    model = geodamage.adapt(folder).model
    assert model and corrected(folder).estimates["major-damage"] == before
    options = {"pre": BEFORE, "buildings": OUTLINES, "output": folder, "map": False}
    geodamage.infer(AFTER, model=model, overwrite=True, **options)
    assert corrected(folder).estimates["major-damage"] == before
    assert before.high - before.low > 2


def test_unsure_is_not_agreement(given, copy_of):
    folder, damage = copy_of(given), given.buildings.set_index("building_id").damage
    with serving(folder) as server:
        tab = Tab(server.url)
        items = tab.sample(30, lambda number: damage[number])
        sure = corrected(folder).estimates["destroyed"]
        # A verdict that is changed later stays in the sample.
        tab.judge(items[::2], "unsure")
    doubtful = corrected(folder)
    assert (doubtful.size, doubtful.unsure) == (30, 15)
    assert doubtful.estimates["destroyed"].high > sure.high + 10


def test_cells_outside_the_present_area_leave_the_sample(detected, copy_of):
    folder = copy_of(detected)
    with serving(folder) as server:
        tab = Tab(server.url)
        tab.sample(100, "destroyed")
    before, aoi = corrected(folder), layer([shapely.box(0, 0, 300, 640)])
    geodamage.infer(AFTER, pre=BEFORE, aoi=aoi, output=folder, overwrite=True, map=False)
    cells = gpd.read_file(folder / "reviews.gpkg", layer="checked_cells")
    after = corrected(folder)
    assert after.cells <= cells.intersects(aoi.geometry[0]).sum() < before.cells
    assert after.size < before.size
    assert after.estimates["destroyed"].count == pytest.approx(after.population)
