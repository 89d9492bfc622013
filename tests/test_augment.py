"""What the grader's training makes of its examples."""

import shutil

import geopandas as gpd
import numpy as np
from helpers import AFTER, BEFORE, OUTLINES

import geodamage
from geodamage.training.augment import swap_surroundings


def test_a_swap_keeps_each_building_and_exchanges_the_ground():
    post, pre = np.full((64, 64, 3), 200, np.uint8), np.full((64, 64, 3), 50, np.uint8)
    building = np.zeros((64, 64), np.uint8)
    building[24:40, 24:40] = 255
    for seed in range(10):
        later, earlier = swap_surroundings(np.random.default_rng(seed), post, pre, building)
        assert (later[22:42, 22:42] == 200).all() and (earlier[22:42, 22:42] == 50).all()
        assert (later[:8] == 50).all() and (earlier[:8] == 200).all()


def test_outlines_with_no_labels_are_learnt_as_intact_and_said_so(tmp_path, caplog):
    geodamage.crop(AFTER, OUTLINES, pre=BEFORE, size="30m", label_field="grade", output="chips")
    (tmp_path / "site").mkdir()
    shutil.copy(BEFORE, tmp_path / "site/town.tif")
    outlines = gpd.read_file(OUTLINES)
    outlines[["geometry"]].to_file(tmp_path / "site/town.gpkg")
    small = {"network.pretrained": False, "chip.pixels": 32, "samples": 32, "epochs": 1}
    alone, both = (
        geodamage.train("damage", data, output=name, settings=small).models[0].card
        for name, data in (("alone", "chips"), ("both", ["chips", tmp_path / "site"]))
    )
    added = np.subtract(both.training["class_counts"], alone.training["class_counts"])
    assert added[0] >= len(outlines) and not added[1:].any()
    assert both.bases == ["post", "pre-post"]
    assert caplog.text.count("No labels for town.tif") == 1
