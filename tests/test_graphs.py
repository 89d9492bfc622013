"""The ONNX graphs that run models on a CPU, from the package or exported on first use."""

import logging
import subprocess
import sys
import zlib

import numpy as np
import pytest
import torch
from helpers import AFTER, BEFORE, ROOT

import geodamage
from geodamage.networks import graphs, runtime, tracing
from geodamage.networks.answers import ExportError, is_close, made_up_pixels
from geodamage.networks.architectures import build
from geodamage.networks.card import Card
from geodamage.networks.devices import CPU, TorchRuntime
from geodamage.networks.modelfile import serialize
from geodamage.networks.onnx_runtime import OnnxRuntime
from geodamage.networks.quantization import packed, rounded
from geodamage.networks.weightless import filled

REMAKE = "run python -m geodamage.networks.graphs"


def test_the_bundled_graphs_are_current():
    folder = ROOT / "geodamage/models"
    kinds = list(graphs.bundled_kinds())
    assert {kind.file_name for _, kind in kinds} == {p.name for p in folder.glob("*.graph")}, REMAKE
    for model, kind in kinds:
        network = graphs.network_of(model, kind)
        graph = zlib.decompress((folder / kind.file_name).read_bytes())
        assert b"site-packages" not in graph
        weights = {name: value.numpy() for name, value in network.state_dict().items()}
        shape = (1, 96, 160, 3) if kind.card.chip is None else kind.card.input_shape(kind.basis)
        pixels = made_up_pixels((3, *shape[1:]))
        expected = TorchRuntime(network, [CPU], kind.features)(pixels)
        found = OnnxRuntime(filled(graph, weights))(pixels)
        assert found == pytest.approx(expected, rel=1e-3, abs=2e-3), REMAKE


def test_a_first_infer_needs_no_export(tmp_path):
    program = (
        "import sys, geodamage, platformdirs; platformdirs.user_cache_dir = lambda name: 'cache'; "
        f"geodamage.infer({str(AFTER)!r}, pre={str(BEFORE)!r}, device='cpu', map=False); "
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    assert not list(tmp_path.glob("cache/**/*.graph"))


def test_8_bit_layers_run_as_integers_and_no_batch_changes_an_answer():
    torch.manual_seed(0)
    layer = torch.nn.Linear(256, 256).requires_grad_(False)
    layer.weight.copy_(torch.from_numpy(rounded(layer.weight.numpy())))
    assert len(packed({"weight": layer.weight.numpy()})) == 2
    rows = np.random.default_rng(0).normal(size=(4, 2, 3, 256)).astype(np.float32)
    rows[0] *= 100
    module = torch.nn.Sequential(torch.nn.Flatten(1, 2), layer)
    graph = tracing.to_onnx(module, rows, axes=[0], integers=True)
    assert b"MatMulIntegerToFloat" in graph
    run = OnnxRuntime(graph)
    assert np.array_equal(run(rows)[1:2], run(rows[1:2]))
    assert is_close(run(rows[1:]), module(torch.from_numpy(rows[1:])).numpy())


def small_model(path, seed):
    torch.manual_seed(seed)
    network = {"architecture": "three-block-cnn", "width": 4}
    chip = {"pixels": 32, "metres": 20}
    card = Card("s", "burn", "classify", network, ["a", "b"], ["#000000"] * 2, 0.5, [0, 1], chip)
    path.write_bytes(serialize(card, build(card, pretrained=False).state_dict()))
    return geodamage.load_model(path)


def test_only_a_successful_export_is_cached_and_it_serves_other_weights(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(graphs, "_cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(logging.getLogger("geodamage"), "propagate", True)
    models = [small_model(tmp_path / f"{seed}.safetensors", seed) for seed in range(3)]

    def failing(*_):
        raise ExportError("no such operator")

    def runs_in(model):
        run, pixels = runtime.runtime_for(model, "cpu"), made_up_pixels((3, 32, 32, 4))
        assert run(pixels) == pytest.approx(TorchRuntime(model.network(), [CPU])(pixels), abs=1e-5)
        return run.name

    with monkeypatch.context() as patch:
        patch.setattr(tracing, "weightless_graph", failing)
        assert runs_in(models[0]) == "torch cpu float32"
    assert "0.safetensors cannot run in ONNX Runtime (no such operator)" in caplog.text
    assert not (tmp_path / "cache").exists()
    assert runs_in(models[1]) == "onnxruntime cpu"
    monkeypatch.setattr(tracing, "weightless_graph", failing)
    assert runs_in(models[2]) == "onnxruntime cpu"
