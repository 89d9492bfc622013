import json
import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import onnxruntime
import pytest
import rasterio
import shapely
import torch
from helpers import AFTER, BEFORE, OUTLINES, POINTS, TINY_TOKENS, at, read, save
from safetensors.numpy import load_file, save_file

import geodamage
from geodamage.datasets.layouts import read_data
from geodamage.datasets.splits import fold_of, with_validation
from geodamage.networks.runtime import runtime_for
from geodamage.pages.heat_maps import Panel, contact_sheet
from geodamage.training import loop
from geodamage.training.recipes import bundled_recipes, load_recipe

SMALL = {"network.pretrained": False, "chip.pixels": 32}


@pytest.fixture(scope="module")
def chips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "chips"
    geodamage.crop(
        AFTER,
        OUTLINES,
        pre=BEFORE,
        size="24m",
        label_field="grade",
        split="70/15/15",
        output=folder,
    )
    return folder


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "tiles"
    geodamage.crop(
        AFTER, OUTLINES, grid=True, size=128, label_field="grade", split="70/15/15", output=folder
    )
    return folder


@pytest.fixture(scope="module")
def burn(chips):
    return geodamage.train(
        "wildfire-cnn",
        chips,
        output=chips.parent / "burn",
        epochs=12,
        batch_size=8,
        settings={**SMALL, "monitor": "last"},
    ).models[0]


def test_a_model_trained_on_crop_output_runs_beside_others(burn, chips, run, visit):
    assert burn.card.scores["Accuracy, post-event image only"] > 0.9 and burn.card.chip[
        "metres"
    ] == pytest.approx(24, abs=0.1)
    run(
        "infer",
        AFTER,
        "--buildings",
        POINTS,
        "--model",
        burn.path,
        "--model",
        "damage",
        "-o",
        "both",
    )
    table = geodamage.Assessment("both").buildings
    assert ((table.burn == "damaged") == (table.grade == "destroyed")).mean() > 0.9
    assert table.damage.notna().all() and table.burn_confidence.between(0.5, 1).all()
    alone = geodamage.infer(AFTER, model=burn.path, output="alone")
    assert alone.buildings.damage.isna().all() and alone.counts["damaged"] > 25
    assert (
        set(np.unique(read("alone/burn.tif"))) == {0, 1, 2}
        and Path("alone/footprints.tif").exists()
    )
    result = geodamage.evaluate(burn.path, chips, output="scores")
    assert result.headline() == burn.card.scores and set(result.sections[0].by_original) <= {
        "destroyed",
        "no-damage",
    }
    assert "Training curves" in visit(Path("scores/evaluation.html")).inner_text("body")
    assert "flatter" in geodamage.evaluate(burn.path, chips, split="all").notes[0]


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in bundled_recipes()
        if load_recipe(name).kind != "spread" and not load_recipe(name).start_from
    ],
)
def test_every_recipe_trains_and_runs(name, chips, tiles, tmp_path, in_torch):
    classify = load_recipe(name).kind == "classify"
    settings = (
        {**SMALL, "frozen_epochs": 0}
        if classify
        else {"network.pretrained": False, "tile": 64, "gsd": 0.5, "max_gsd": 1.0}
    )
    settings |= {
        "samples": 4,
        **({"network.width": 8, "network.encoder": "resnet18"} if "refinenet" in name else {}),
    }
    settings |= (
        {"network.encoder": "tu-resnet10t"} if name.startswith(("flood-unet", "flood-deep")) else {}
    )
    settings |= {"network.encoder": "densenet121"} if "densenet" in name else {}
    if load_recipe(name).network["architecture"] == "token-grader":
        settings |= TINY_TOKENS
    (model,) = geodamage.train(
        name,
        chips if classify else tiles,
        epochs=1,
        batch_size=2,
        limit=12 if classify else 2,
        settings=settings,
    ).models
    assert model.card.scores and len(model.card.training["history"]) == ("knn" not in name)
    small = save(tmp_path / "a.tif", read(AFTER)[:, :128, 400:600], at(400, 0))
    result = geodamage.infer(
        small, pre=BEFORE if classify else None, buildings=OUTLINES, model=model.path, map=False
    )
    seen = result.buildings[result.buildings.status == "assessed"]
    assert (result.folder / f"{model.card.task}.tif").exists() and len(seen)
    assert model.card.task == "footprints" or set(seen[model.card.task]) <= set(model.card.classes)


def test_the_nearest_neighbour_model_equals_scikit_learns(chips):
    from sklearn.neighbors import KNeighborsClassifier

    (model,) = geodamage.train("wildfire-knn", chips, settings=SMALL).models
    network, settings = model.network(), model.card.network
    batch = np.ascontiguousarray(
        np.tile(read(AFTER)[[0, 1, 2, 2], 80:112, 300:620], 1)
        .reshape(4, 32, 10, 32)
        .transpose(2, 1, 3, 0)
    )
    body = network.body
    points = (body.grey(network.normalize(torch.from_numpy(batch))) - body.centre) @ body.axes.T
    reference = KNeighborsClassifier(
        settings["neighbours"], metric=settings["metric"], weights=settings["weights"]
    ).fit(body.points, body.votes.argmax(1))
    assert runtime_for(model)(batch) == pytest.approx(reference.predict_proba(points), abs=2e-3)


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_an_interrupted_training_resumes_to_the_same_weights(
    chips, monkeypatch, optimizer, in_torch
):
    settings = {**SMALL, "monitor": "last", "optimizer": optimizer}
    options = {"epochs": 3, "batch_size": 8, "settings": settings, "device": "cpu"}
    geodamage.train("wildfire-cnn", chips, output="whole", **options)
    save_checkpoint, saved = loop._save, []

    def stop_after_one(*arguments):
        saved.append(save_checkpoint(*arguments))
        if len(saved) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "_save", stop_after_one)
    with pytest.raises(KeyboardInterrupt):
        geodamage.train("wildfire-cnn", chips, output="resumed", **options)
    assert not Path("resumed.safetensors").exists()
    geodamage.train("wildfire-cnn", chips, output="resumed", **options)
    whole, resumed = load_file("whole.safetensors"), load_file("resumed.safetensors")
    assert len(saved) == 3 and all(np.array_equal(whole[name], resumed[name]) for name in whole)


def test_early_stopping_keeps_the_best_epoch(chips, monkeypatch):
    scores, weights = iter([0.1, 0.9, 0.5, 0.4, 1.0]), []

    def validate(self, network, device):
        weights.append(network.state_dict()["body.head.2.3.bias"].clone().numpy())
        return {"loss": 1.0, "score": next(scores)}

    monkeypatch.setattr("geodamage.training.classification.Classification.validate", validate)
    (model,) = geodamage.train("wildfire-cnn", chips, settings={**SMALL, "patience": 2}).models
    assert len(weights) == 4 and np.array_equal(
        load_file(model.path)["body.head.2.3.bias"], weights[1]
    )


def test_a_users_recipe_over_seeds_and_folds(chips, run, in_torch):
    Path("mine.toml").write_text(
        'task = "use"\nkind = "classify"\nepochs = 1\n[chip]\npixels = 32\nmetres = '
        '24\n[network]\narchitecture = "encoder-head"\nencoder = '
        '"torchvision/squeezenet1_1"\npretrained = false\n'
    )
    assert "+-" in run("train", "mine.toml", chips, "--seeds", 2, "--limit", 8)
    assert Path("mine.safetensors").read_bytes() != Path("mine-seed2.safetensors").read_bytes()
    first, second = geodamage.train("mine.toml", chips / "chips/train", folds=2, output="cv").models
    assert first.card.classes == ["destroyed", "no-damage"] and not set(
        first.card.training["places"]
    ) & set(second.card.training["places"])


def test_onnx_export(burn, run):
    run("models", burn.path, "--onnx", "burn.onnx")
    batch = np.random.default_rng(0).integers(0, 255, (5, *burn.card.input_shape()[1:]), np.uint8)
    expected = (
        (burn.network()(torch.from_numpy(batch)) / burn.card.temperature["post"])
        .softmax(1)
        .detach()
        .numpy()
    )
    assert onnxruntime.InferenceSession("burn.onnx").run(None, {"pixels": batch})[
        0
    ] == pytest.approx(expected, abs=1e-4)


def fake_xbd(folder):
    """The sample in the official layout: bare PNGs, and label files for both dates."""
    table = gpd.read_file(OUTLINES)
    pixels = table.to_crs(32610).affine_transform((~at(0, 0)).to_shapely())
    for number, event in enumerate(["big-fire", "big-fire", "big-fire", "small-storm"]):
        for date, raster in (("pre", BEFORE), ("post", AFTER)):
            name = f"{event}_{number:08}_{date}_disaster"
            save(folder / f"train/images/{name}.png", read(raster), None, None, driver="PNG")
            grades = ["un-classified", *table.grade[1:]]
            shapes = {"xy": pixels, "lng_lat": table.translate(number * 0.1)}
            features = {
                key: [
                    {"properties": {"subtype": g} if date == "post" else {}, "wkt": s.wkt}
                    for g, s in zip(grades, geometry, strict=True)
                ]
                for key, geometry in shapes.items()
            }
            (folder / "train/labels").mkdir(exist_ok=True)
            (folder / f"train/labels/{name}.json").write_text(json.dumps({"features": features}))
    return folder


def test_xbd_as_downloaded_with_an_event_held_out(tmp_path, refused, in_torch):
    data = fake_xbd(tmp_path / "xbd")
    (model,) = geodamage.train(
        "hurricane-siamese", data, hold_out="storm", epochs=1, settings={**SMALL, "samples": 32}
    ).models
    assert len(model.card.training["places"]) == 3 and all(
        "fire" in place for place in model.card.training["places"]
    )
    assert geodamage.evaluate(model.path, data).sections[0].counts == {
        "buildings": len(gpd.read_file(OUTLINES)) - 1
    }
    assert "big-fire, small-storm" in refused("train", "damage", data, "--hold-out", "flood")
    assert "give --pre" in refused("infer", AFTER, "--model", model.path)


def test_no_place_is_in_two_splits_or_folds(chips):
    samples = read_data(chips / "chips/train", {})[0]
    for groups in (fold_of(samples, 3), [s.split for s in with_validation(samples, 0.2)]):
        assert len(set(groups)) > 1
        assert len({(s.place, g) for s, g in zip(samples, groups, strict=True)}) == len(
            {s.place for s in samples}
        )


def test_one_raster_with_outlines_is_a_data_set(tmp_path):
    for source, name in ((BEFORE, "site.tif"), (OUTLINES, "site.geojson")):
        shutil.copy(source, name)
    (model,) = geodamage.train(
        "footprints",
        "site.tif",
        epochs=1,
        settings={"network.pretrained": False, "samples": 12, "tile": 64},
    ).models
    assert (
        len(model.card.training["places"]) == 9 and min(model.card.training["class_counts"]) > 5000
    )
    settings = {"start_from": "footprints", "samples": 12, "tile": 64}
    (polished,) = geodamage.train(
        "footprints-settle", "site.tif", epochs=1, lr=1e-5, settings=settings, output="next"
    ).models
    first, second = (
        m.network().state_dict() for m in (geodamage.load_model("footprints"), polished)
    )
    changed = {name for name in first if not first[name].equal(second[name])}
    assert changed and not any("running" in name for name in changed)
    scores = [m.card.training["history"][0]["val_score"] for m in (model, polished)]
    assert scores[0] < 0.3 < scores[1]


@pytest.mark.parametrize(
    "fault",
    [
        "missing mask",
        "unknown value",
        "corrupt image",
        "corrupt test image",
        "unknown label",
        "one class",
    ],
)
def test_bad_data_is_refused_before_training(chips, tiles, refused, monkeypatch, fault):
    monkeypatch.setattr("geodamage.training.trainer.build", None)
    folder = Path(
        shutil.copytree(
            chips / "chips/train" if fault in ("unknown label", "one class") else tiles, "data"
        )
    )
    recipe, named = (
        "flood",
        next(
            folder.glob(
                {"corrupt image": "chips/train/*", "corrupt test image": "chips/test/*"}.get(
                    fault, "masks/train/*"
                )
            ),
            None,
        ),
    )
    if fault == "missing mask":
        named.unlink()
    elif fault == "unknown value":
        save(named, np.full((1, 128, 128), 77, np.uint8))
    elif "corrupt" in fault:
        named.write_bytes(named.read_bytes()[:2000])
    elif fault == "unknown label":
        recipe, named = "damage", (folder / "destroyed").rename(folder / "wrecked")
    else:
        recipe, named = "type-densenet201", folder / "destroyed"
        shutil.rmtree(folder / "no-damage")
    assert str(named) in refused("train", recipe, folder)


def test_bad_recipes_and_model_files(chips, burn, refused):
    assert "did you mean epochs" in refused("train", "wildfire-cnn", chips, "--set", "epocs=2")
    assert "use one of: adam" in refused("train", "wildfire-cnn", chips, "--set", "optimizer=magic")
    assert "cannot name a column" in refused("train", "wildfire-cnn", chips, "--set", "task=../x")
    assert "--overwrite" in refused("train", "wildfire-cnn", chips, "-o", burn.path)
    card = {**vars(burn.card), "format": 1}
    for change, cause in (
        ({"format": 99}, "newer geodamage"),
        (
            {"network": {"architecture": "encoder-head", "encoder": "local-dir:/x"}},
            "not a network's name",
        ),
    ):
        save_file(load_file(burn.path), "odd.safetensors", {"geodamage": json.dumps(card | change)})
        assert cause in refused("infer", AFTER, "--buildings", POINTS, "--model", "odd.safetensors")


def test_the_contact_sheet_outlines_the_building_that_was_graded():
    chip = np.zeros((80, 80, 4), np.uint8)
    chip[20:60, 30:50, 3] = 255
    sheet = np.array(contact_sheet([Panel([], chip, np.zeros((1, 80, 80)), ["a.tif"])], []))
    rows, cols = np.nonzero(sheet[-172:-12, 12:172, 0])
    assert (rows.min(), rows.max(), cols.min(), cols.max()) == (40, 119, 60, 99)
    assert len(rows) < 250


def test_explain_marks_the_building_on_both_dates(given, run, refused):
    row = given.buildings.query("damage == 'destroyed'").iloc[2]
    run("explain", given.folder, "--ids", row.building_id, "-o", "out")
    assert sorted(p.name for p in Path("out").rglob("*.*")) == [
        f"building-{row.building_id}-after.tif",
        f"building-{row.building_id}-before.tif",
        "contact-sheet.png",
    ]
    with rasterio.open(f"out/heat-maps/building-{row.building_id}-after.tif") as heat:
        values = heat.read(1)
        assert (
            heat.crs == given.buildings.crs
            and shapely.box(*heat.bounds).contains(row.geometry)
            and values.max() == 1
        )
        assert (
            row.geometry.distance(
                shapely.Point(heat.xy(*np.unravel_index(values.argmax(), values.shape)))
            )
            < 2
        )
    assert "9999" in refused("explain", given.folder, "--ids", 9999)


def test_explain_chips(burn, chips):
    sheet = geodamage.explain(chips, model=burn.path, limit=3)
    assert sheet.exists() and len(list(sheet.parent.glob("heat-maps/*-after.tif"))) == 3
    assert (
        len(list(geodamage.explain(next(chips.glob("chips/*/*/*.tif"))).parent.glob("heat-maps/*")))
        == 1
    )
