"""The grader on frozen features: its training, its doubt, and the outlines that it rejects."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import pytest
import shapely
import torch
from helpers import AFTER, BEFORE, OUTLINES, TINY_TOKENS, at, read, save
from hypothesis import given
from hypothesis import strategies as st

import geodamage
from geodamage.grading import doubt
from geodamage.networks.card import meanings_from_names
from geodamage.networks.quantization import packed, rounded, unpacked
from geodamage.networks.runtime import features_runtime
from geodamage.training import occlusion, ruins, token_cache


@given(st.integers(0, 1000))
def test_rounded_weights_are_stored_in_bytes_and_come_back_the_same(seed):
    weight = np.random.default_rng(seed).standard_t(3, (256, 256)).astype(np.float32)
    weights = {"rounded": rounded(weight), "plain": weight}
    stored = packed(weights)
    assert (stored["rounded"].dtype, stored["plain"].dtype) == (np.int8, np.float32)
    assert unpacked(stored).keys() == weights.keys()
    assert np.allclose(unpacked(stored)["rounded"], weights["rounded"], rtol=1e-6)


def test_a_chip_gets_the_same_answer_in_any_batch_and_nearly_so_in_torch():
    model = geodamage.load_model("damage")
    image, side = read(AFTER).transpose(1, 2, 0), model.card.chip["pixels"]
    building = np.pad(np.full((side // 2,) * 2, 255, np.uint8), side // 4)
    chips = np.stack([np.dstack([image[:side, x : x + side], building]) for x in range(0, 500, 90)])
    run = features_runtime(model, "post")
    together = run(chips)
    assert together.shape == (len(chips), 5 + model.card.features)
    assert np.allclose(together[2], run(chips[2:3])[0], atol=1e-4)
    with torch.no_grad():
        logits = model.network()(torch.from_numpy(chips)).numpy()
    assert np.abs(together[:, :5] - logits).mean() < 0.1


def test_features_are_computed_once_for_any_number_of_runs(tmp_path, monkeypatch):
    geodamage.crop(AFTER, OUTLINES, pre=BEFORE, size="30m", label_field="grade", output="chips")
    settings = {**TINY_TOKENS, "cache": "features"}
    options = {"settings": settings, "epochs": 1, "batch_size": 8, "limit": 8, "device": "cpu"}
    (first,) = geodamage.train("damage", "chips", output="first", **options).models
    monkeypatch.setattr(token_cache.TokenCache, "_encoded", None)
    (second,) = geodamage.train("damage", "chips", output="second", **options).models
    weights = [model.network().state_dict() for model in (first, second)]
    assert all(torch.equal(weights[0][name], weights[1][name]) for name in weights[0])


@pytest.mark.parametrize("paint", [ruins.rubble, occlusion.cloud, occlusion.deep_shadow])
def test_what_is_painted_hides_the_roof(paint):
    image, building = np.full((84, 84, 3), 90, np.uint8), np.zeros((84, 84), np.uint8)
    image[30:54, 30:54], building[30:54, 30:54] = (250, 20, 20), 255
    for seed in range(10):
        painted = paint(np.random.default_rng(seed), image, building)
        assert (painted[building > 0] == (250, 20, 20)).all(axis=1).mean() < 0.05


def test_a_grade_that_may_be_gravely_wrong_needs_review():
    chances = [
        [0.97, 0.01, 0.01, 0.01],
        [0.01, 0.01, 0.01, 0.97],
        [0.70, 0.02, 0.03, 0.25],
        [0.25, 0.02, 0.03, 0.70],
        [0.35, 0.34, 0.30, 0.01],
        [np.nan] * 4,
    ]
    assert doubt.needs_review(np.array(chances)).tolist() == [False, False, True, True, True, False]


@pytest.mark.parametrize("colour", [(225, 228, 230), (120, 130, 115), (14, 16, 20)])
def test_a_building_under_cloud_or_in_deep_shadow_gets_no_grade(tmp_path, colour):
    image = read(AFTER)[:, :256, :400]
    grain = np.random.default_rng(0).integers(0, 3, (256, 250))
    image[:, :, :250] = np.array(colour)[:, None, None] + grain
    outlines = gpd.read_file(OUTLINES).to_crs(32610)
    covered = outlines[outlines.within(shapely.box(*at(0, 0) @ (0, 256), *at(0, 0) @ (220, 0)))]
    table = geodamage.infer(save(tmp_path / "a.tif", image), buildings=covered, map=False).buildings
    assert len(table) > 3 and (table.status == "obscured").all() and table.needs_review.all()


def test_given_outlines_are_never_rejected_but_detected_ones_are(tmp_path, monkeypatch):
    small = save(tmp_path / "a.tif", read(AFTER)[:, :256, :256])
    found = geodamage.infer(small, map=False, output="found").buildings
    monkeypatch.setattr(doubt, "_CLUTTER_ABOVE", -np.inf)
    none = geodamage.infer(small, map=False, output="none")
    assert len(found) and none.buildings.empty
    assert f"left out: {len(found)}." in none.summary()
    given = geodamage.infer(small, buildings=found.geometry, map=False, output="given")
    assert (given.buildings.status == "assessed").sum() == len(found)


@pytest.mark.parametrize(
    ("classes", "flooded"),
    [
        (["background", "flooded-building", "building"], ["flooded-building"]),
        (["background", "building-flooded", "building-non-flooded"], ["building-flooded"]),
        (["ground", "Building Not Flooded", "Flooded Building"], ["Flooded Building"]),
    ],
)
def test_a_card_that_states_no_meanings_gets_them_from_its_classes(classes, flooded):
    assert meanings_from_names("segment", classes) == {"building": classes[1:], "flooded": flooded}


def test_a_card_may_state_its_meanings_in_any_words():
    card = geodamage.load_model("flood").card
    words = {"classes": ["sol", "maison", "maison inondée"], "colours": ["#000000"] * 3}
    meanings = {"building": ["maison", "maison inondée"], "flooded": ["maison inondée"]}
    assert replace(card, **words, meanings=meanings).building_classes == [1, 2]
    with pytest.raises(geodamage.ModelError, match="no such class"):
        replace(card, **words, meanings={"flooded": ["wet"]})
