"""Models from elsewhere give their own answers after `convert`."""

import json
import pickle

import numpy as np
import onnx
import pytest
import rasterio
import segmentation_models_pytorch as smp
import timm
import torch
import torchvision
from helpers import AFTER, BEFORE, OUTLINES, noise, read, save
from onnx import TensorProto, helper, numpy_helper
from safetensors.torch import save_file

import geodamage
from geodamage.networks.runtime import runtime_for

BUILDINGS = ("--task", "footprints", "--classes", "background,building", "--gsd", 0.5)
PIXELS = noise(64, 96).transpose(1, 2, 0)[None].copy()
IMAGENET = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def graph_file(path, kernel, bias, shape=("n", 3, "h", "w"), after=(), before=(), **metadata):
    """Write a 1 x 1 convolution, between other operators given as (name, attributes)."""
    steps = [*before, ("Conv", {}), *after]
    nodes = [
        helper.make_node(
            name, [f"x{n}", "k", "b"][: 3 if name == "Conv" else 1], [f"x{n + 1}"], **a
        )
        for n, (name, a) in enumerate(steps)
    ]
    weights = {"k": np.float32(kernel)[..., None, None], "b": np.float32(bias)}
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x0", TensorProto.FLOAT, shape)],
        [helper.make_empty_tensor_value_info(f"x{len(steps)}")],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return path


def red_roofs(path, **options):
    """Write a graph that calls a pixel a building where it is clearly more red than blue."""
    return graph_file(path, [[0, 0, 0], [40, 0, -40]], [0, -8.05], **options)


REDDER = PIXELS[0, ..., 0] / 255 - PIXELS[0, ..., 2] / 255 > 8.05 / 40


def classes_of(model, pixels=PIXELS):
    return runtime_for(geodamage.load_model(model), "cpu")(pixels)[0].argmax(0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shape": (1, 3, 48, 48)},
        {"shape": (4, 3, 128, 128), "after": [("Softmax", {"axis": 1})]},
        {"after": [("Sigmoid", {})]},
        {"after": [("ArgMax", {"axis": 1, "keepdims": 0})]},
        {
            "shape": ("n", "h", "w", 3),
            "before": [("Transpose", {"perm": [0, 3, 1, 2]})],
            "after": [("Transpose", {"perm": [0, 2, 3, 1]})],
        },
    ],
)
def test_every_usual_form_of_graph_gives_the_same_mask(tmp_path, run, options):
    run("convert", red_roofs(tmp_path / "a.onnx", **options), *BUILDINGS, "-o", "m")
    assert np.array_equal(classes_of("m"), REDDER)


@pytest.mark.parametrize("after", [[], [("Sigmoid", {})]])
def test_a_single_output_is_the_second_class(tmp_path, after):
    path = graph_file(tmp_path / "a.onnx", [[40, 0, -40]], [-8.05], after=after)
    model = geodamage.convert(path, task="buildings", classes="building", gsd=0.5)
    assert (model.card.task, model.card.classes) == ("footprints", ["background", "building"])
    assert np.array_equal(classes_of(model), REDDER)


def test_scaling_band_order_and_class_order_are_followed(tmp_path, run):
    path = graph_file(tmp_path / "a.onnx", [[-40 / 255, 0, 40 / 255], [0, 0, 0]], [-8.05, 0])
    facts = ("--task", "footprints", "--classes", "Building, ground", "--gsd", 0.5)
    run("convert", path, *facts, "--normalisation", "0-255", "--bgr", "-o", "m")
    assert np.array_equal(classes_of("m"), REDDER)


def test_deepness_metadata_is_read(tmp_path, run):
    metadata = {
        "model_type": "Segmentor",
        "class_names": {"1": "roof", "0": "ground"},
        "resolution": 25,
        "tile_size": 256,
        "standardization_mean": [0.5, 0, 0],
        "standardization_std": [0.5, 1, 1],
    }
    path = graph_file(tmp_path / "a.onnx", [[0, 0, 0], [20, 0, -40]], [0, 11.95], **metadata)
    run("convert", path, "--task", "footprints")
    card = geodamage.load_model("a-converted.safetensors").card
    assert (card.classes, card.gsd, card.tile) == (["ground", "roof"], 0.25, 256)
    assert np.array_equal(classes_of("a-converted.safetensors"), REDDER)


def test_a_converted_segmenter_gets_separation_grading_and_all_outputs(tmp_path, run, detected):
    # A flat drawing would look like cloud to the grader, so this is the sample in grey.
    pixels = read(BEFORE)[[1, 1, 1], :200, :300] // 2 + 40
    roofs = np.zeros((200, 300), bool)
    roofs[40:70, 40:70] = roofs[40:70, 76:106] = roofs[52:58, 70:76] = True
    roofs[120:150, 200:240] = True
    pixels[0, roofs] += 60
    run("convert", red_roofs(tmp_path / "a.onnx", shape=(1, 3, 128, 128)), *BUILDINGS, "-o", "m")
    result = geodamage.infer(save(tmp_path / "in.tif", pixels), model="m", output="out")
    assert len(result.buildings) == 3, "two roofs that touch are told apart"
    assert result.buildings["damage"].notna().all()
    assert {p.name for p in result.folder.iterdir()} == {p.name for p in detected.folder.iterdir()}


def test_a_module_is_converted_and_left_as_it_was():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1, bias=False), torch.nn.BatchNorm2d(3))
    facts = {"task": "cover", "classes": "a,b,c", "gsd": 0.5, "size": 128}
    model = geodamage.convert(network, mean=[0.35] * 3, std=[0.1] * 3, **facts)
    assert network.training
    geodamage.infer(AFTER, model=model, buildings=OUTLINES, output="out", map=False)
    expected = network.eval()((torch.from_numpy(read(AFTER))[None] / 255 - 0.35) / 0.1).argmax(1)
    with rasterio.open("out/cover.tif") as mask:
        assert len(expected.unique()) > 1 and (mask.read() == expected.numpy()).mean() > 0.999


def same_probabilities(model, network, pixels, mean=0.0, std=1.0):
    image = (torch.from_numpy(pixels[..., :3]).permute(0, 3, 1, 2) / 255 - mean) / std
    with torch.no_grad():
        expected = network.eval()(image).softmax(1).numpy()
    found = runtime_for(geodamage.load_model(model), "cpu")(pixels)
    return found == pytest.approx(expected, abs=1e-4)


def test_smp_folders_and_geoai_checkpoints(in_torch, run, refused):
    torch.manual_seed(0)
    narrow = smp.Unet("resnet18", encoder_weights=None, decoder_channels=[8] * 5, classes=2)
    narrow.save_pretrained("folder")
    quick = (*BUILDINGS, "--size", 64, "--overwrite", "-o", "m")
    assert "--normalisation" in refused("convert", "folder", *quick)
    run("convert", "folder", *quick, "--normalisation", "imagenet")
    assert same_probabilities("m", narrow, PIXELS, *IMAGENET)

    network = smp.Linknet("resnet18", encoder_weights=None, classes=2)
    weights = {f"module.{name}": value for name, value in network.state_dict().items()}
    torch.save(weights, "best_model.pth")
    run("convert", "best_model.pth", *quick, "--normalisation", "0-1")
    assert same_probabilities("m", network, PIXELS)
    facts = {"architecture": "linknet", "encoder_name": "resnet18", "num_channels": 3}
    torch.save({"model_state_dict": weights, "best_iou": np.float64(0.5), **facts}, "epoch.pth")
    run("convert", "epoch.pth", *quick)
    assert same_probabilities("m", network, PIXELS)


def test_timm_and_torchvision_classifiers(tmp_path, in_torch, run, refused):
    torch.manual_seed(0)
    chips = noise(64, 64, 4).transpose(1, 2, 0)[None].copy()
    facts = ("--task", "burn", "--classes", "no,yes", "--gsd", 0.5, "--overwrite", "-o", "m")
    network = torchvision.models.get_model("mobilenet_v3_small", num_classes=2)
    torch.save(network.state_dict(), "a.pt")
    run("convert", "a.pt", *facts, "--normalisation", "imagenet", "--size", 64)
    assert same_probabilities("m", network, chips, *IMAGENET)

    network = timm.create_model("lcnet_035", num_classes=2)
    (tmp_path / "hub").mkdir()
    save_file(network.state_dict(), "hub/model.safetensors")
    assert "--size" in refused("convert", "hub", *facts, "--architecture", "lcnet_035")
    assert "do not fit resnet18" in refused("convert", "hub", *facts, "--architecture", "resnet18")
    settings = {"input_size": [3, 64, 64], "mean": [0.5] * 3, "std": [0.25] * 3}
    config = {"architecture": "lcnet_035", "pretrained_cfg": settings}
    (tmp_path / "hub/config.json").write_text(json.dumps(config))
    run("convert", "hub", *facts)
    assert same_probabilities("m", network, chips, 0.5, 0.25)
    result = geodamage.infer(AFTER, model="m", buildings=OUTLINES, align=False, map=False)
    assert set(result.buildings["burn"].dropna()) <= {"no", "yes"} and result.counts


def test_a_torchvision_segmenter_in_a_lightning_checkpoint(in_torch):
    torch.manual_seed(0)
    network = torchvision.models.get_model(
        "lraspp_mobilenet_v3_large", weights_backbone=None, num_classes=3
    )
    weights = {f"model.{name}": value for name, value in network.state_dict().items()}
    torch.save({"state_dict": {**weights, "mean": IMAGENET[0], "std": IMAGENET[1]}}, "a.ckpt")
    model = geodamage.convert("a.ckpt", task="cover", classes="a,b,c", gsd=0.5, size=64)
    network.register_forward_hook(lambda module, inputs, outputs: outputs["out"])
    assert same_probabilities(model, network, PIXELS, *IMAGENET)


def test_grades_in_alphabetical_order_are_put_in_ours(tmp_path):
    pooled = [("GlobalAveragePool", {}), ("Flatten", {})]
    path = graph_file(tmp_path / "a.onnx", [[0] * 3] * 4, [9, 0, 0, 0], (1, 3, 32, 32), pooled)
    names = "destroyed,major_damage,Minor damage,no-damage"
    model = geodamage.convert(path, task="damage", classes=names, gsd=0.5)
    result = geodamage.infer(AFTER, model=model, buildings=OUTLINES, align=False, map=False)
    assert set(result.buildings["damage"].dropna()) == {"destroyed"}


class Intruder:
    def __reduce__(self):
        return open, ("intruded", "w")


def test_code_in_a_file_is_never_run(tmp_path, refused):
    torch.save({"state_dict": {"weight": torch.zeros(1)}, "extra": Intruder()}, "a.pth")
    (tmp_path / "b.pkl").write_bytes(pickle.dumps(Intruder()))
    torch.save(torch.nn.Conv2d(3, 2, 1), "whole.pt")
    for name in ("a.pth", "b.pkl", "whole.pt"):
        assert "code is never run" in refused("convert", name, *BUILDINGS)


def test_what_is_missing_or_wrong_is_named(tmp_path, refused):
    path = red_roofs(tmp_path / "a.onnx")
    assert "geodamage convert" in refused("infer", AFTER, "--model", path)
    message = refused("convert", path, "--task", "footprints")
    assert "--classes" in message and "--gsd" in message and "--task" not in message
    assert "has 2 classes, but 3" in refused("convert", path, *BUILDINGS, "--classes", "a,b,c")
    assert "--gsd" in refused("convert", path, *BUILDINGS, "--gsd", 0)
    assert "another --task" in refused("convert", path, *BUILDINGS, "--task", "damage")
    assert "by 255" in refused("convert", path, *BUILDINGS, "--mean", "9,9,9", "--std", "9,9,9")
    assert "another -o" in refused("convert", path, *BUILDINGS, "-o", path, "--overwrite")
    assert "No file" in refused("convert", "b.onnx", *BUILDINGS)
    graph_file(path, [[1] * 4], [0], (1, 4, 32, 32))
    assert "takes 4 bands" in refused("convert", path, *BUILDINGS)
    red_roofs(path, model_type="Detector")
    assert "is a detector" in refused("convert", path, *BUILDINGS)
    path.write_bytes(path.read_bytes()[:60])
    assert "cannot be read as ONNX" in refused("convert", path, *BUILDINGS)


def test_a_model_that_answers_differently_is_not_written(tmp_path, monkeypatch, refused):
    def inverted(model, device):
        return lambda pixels: 1 - runtime_for(model, device)(pixels)

    monkeypatch.setattr("geodamage.api.convert.runtime_for", inverted)
    path = red_roofs(tmp_path / "a.onnx")
    assert "does not give the answers" in refused("convert", path, *BUILDINGS)
