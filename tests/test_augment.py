"""What training makes of its examples."""

import itertools
import shutil
from dataclasses import replace

import geopandas as gpd
import numpy as np
import pytest
import shapely
import torch
from helpers import AFTER, BEFORE, OUTLINES, TINY_TOKENS, save

import geodamage
from geodamage.datasets.labelled_chips import Chips
from geodamage.datasets.labelled_images import Pictures
from geodamage.datasets.samples import Sample
from geodamage.networks import load_model
from geodamage.networks.architectures import build
from geodamage.training.classification import Classification
from geodamage.training.recipes import load_recipe
from geodamage.training.segmentation import Segmentation, _local_share

PLAIN = {"augment": {}, "as_points": 0, "obscured": 0}


def town(folder, pitch):
    """Return a sample of 16 px bright roofs, `pitch` pixels apart on dim ground."""
    image, corners = np.full((3, 384, 384), 90, np.uint8), range(4, 368, pitch)
    for row, col in itertools.product(corners, corners):
        image[:, row : row + 16, col : col + 16] = 220
    roofs = np.array([shapely.box(x, y, x + 16, y + 16) for x in corners for y in corners])
    path = save(folder / "town.tif", image)
    return Sample(path, "town", pre=path, features=roofs, labels=["no-damage"] * len(roofs))


@pytest.mark.parametrize(("pitch", "has_room"), [(70, True), (20, False)])
def test_a_razed_building_is_open_ground_now_and_a_roof_before(tmp_path, pitch, has_room):
    chips = Chips([town(tmp_path, pitch)], load_model("damage").card, 1)
    task = Classification(chips, chips, load_recipe("damage-convnext", {**PLAIN, "razed": 0.17}))
    inputs, labels = task.batch(np.random.default_rng(0), np.arange(len(chips.labels)))
    assert set(labels) == ({0, 3} if has_room else {0})
    for chip, label in zip(inputs, labels, strict=True):
        under = np.median(chip[chip[..., 3] > 0], axis=0)
        assert (under[0], under[4]) == (90 if label else 220, 220)


def test_a_mosaic_keeps_each_piece_with_its_own_target(tmp_path):
    pictures = Pictures([town(tmp_path, 40)], load_model("footprints").card, 1)
    recipe = load_recipe("footprints", {"augment": {"mosaic": 1}, "tile": 128})
    images, targets = Segmentation(pictures, pictures, recipe).batch(
        np.random.default_rng(0), np.zeros(8, int)
    )
    known = targets != 255
    assert images.shape == (8, 128, 128, 3) and (targets[known] > 0).mean() > 0.1
    assert np.array_equal(images[..., 0][known] > 150, targets[known] > 0)


def test_sheds_and_alleys_count_as_detail():
    roofs = torch.zeros(1, 1, 128, 256, dtype=torch.bool)
    roofs[..., 32:96, 16:64] = roofs[..., 32:96, 68:116] = roofs[..., 60:68, 200:208] = True
    middle, alley, field, shed = _local_share(roofs)[0, 64, [40, 66, 160, 204]]
    assert middle == field == 1 and alley < 0.2 and shed < 0.2


def test_caution_lowers_the_odds_of_no_damage_alone_on_both_bases(tmp_path):
    settings = {"architecture": "grader", "encoder": "test_convnext"}
    card = replace(load_model("damage").card, network=settings)
    chips, network = Chips([town(tmp_path, 120)], card, 1), build(card, pretrained=False).eval()
    pair = torch.from_numpy(chips.chip(chips.examples[0], "pre-post")[None])
    before = torch.cat([network(pair), network(pair[..., :4])])
    recipe = load_recipe("damage-convnext", {**PLAIN, "caution": 2})
    Classification(chips, chips, recipe).make_cautious(network)
    change = torch.cat([network(pair), network(pair[..., :4])]) - before
    assert torch.allclose(change, torch.tensor([-2.0, 0, 0, 0, 0]), atol=1e-4)


def test_outlines_with_no_labels_are_learnt_as_intact_and_said_so(tmp_path, caplog, in_torch):
    geodamage.crop(AFTER, OUTLINES, pre=BEFORE, size="30m", label_field="grade", output="chips")
    (tmp_path / "site").mkdir()
    shutil.copy(BEFORE, tmp_path / "site/town.tif")
    outlines = gpd.read_file(OUTLINES)
    outlines[["geometry"]].to_file(tmp_path / "site/town.gpkg")
    small = {**TINY_TOKENS, "samples": 32, "epochs": 1}
    alone, both = (
        geodamage.train("damage", data, output=name, settings=small).models[0].card
        for name, data in (("alone", "chips"), ("both", ["chips", tmp_path / "site"]))
    )
    added = np.subtract(both.training["class_counts"], alone.training["class_counts"])
    assert added[0] >= len(outlines) and not added[1:].any()
    assert both.bases == ["post", "pre-post"]
    assert caplog.text.count("No labels for town.tif") == 1
