import numpy as np
import pytest
import rasterio
import torch
from helpers import AFTER, at, noise, read, save
from hypothesis import given
from hypothesis import strategies as st
from rio_cogeo import cog_validate

import geodamage
from geodamage.box import Box
from geodamage.networks import tiling
from geodamage.networks.onnx_runtime import OnnxRuntime

plans = st.builds(
    lambda width, height, tile, share, per_block, any_size: tiling.Plan(
        width, height, tile, int(tile * share), per_block, any_size=any_size
    ),
    st.integers(1, 300),
    st.integers(1, 300),
    st.sampled_from([32, 64, 96, 128]),
    st.floats(0, 0.5),
    st.integers(1, 4),
    st.booleans(),
)
boxes = st.builds(
    Box, st.integers(-99, 99), st.integers(-99, 99), st.integers(0, 99), st.integers(0, 99)
)


@given(boxes, st.integers(7, 64))
def test_cells_cover_a_box_exactly_once(box, size):
    parts = [cell.clipped(box) for cell in box.cells(size)]
    assert sum(part.width * part.height for part in parts) == box.width * box.height
    assert not any(part.empty for part in parts)


@given(plans)
def test_tile_weights_add_up_to_the_same_everywhere(plan):
    total = np.zeros((plan.height + 200, plan.width + 200))
    for block in plan.box.cells(plan.block):
        for tile in plan.tiles(block):
            total[tile.within(plan.box)] += plan.fading(tile).weights()
    inside = total[: plan.height, : plan.width]
    assert inside.min() > 0.9999 * inside.max() > 0


@given(plans)
def test_block_size_never_changes_a_pixel(plan):
    def moody(batch):
        """Each tile's answer depends on all of the tile, so neighbours disagree."""
        values = (
            np.sin(batch.transpose(0, 3, 1, 2) + batch.sum(axis=(1, 2, 3), keepdims=True)) + 1.1
        )
        return (values / values.sum(axis=1, keepdims=True)).astype(np.float32)

    rgb = noise(plan.height, plan.width).transpose(1, 2, 0)
    valid = np.add(*np.indices(plan.box.shape)) % 220 > 90
    one_block = tiling.Plan(**{**vars(plan), "per_block": 20})
    results = [
        tiling.predict_image(p, rgb, valid, moody, tiling.most_likely) for p in (plan, one_block)
    ]
    assert np.array_equal(*results)
    assert np.array_equal(results[0] == 255, ~valid)


class Brightest(torch.nn.Module):
    def forward(self, image):
        return image * 200


def clear_winner(height, width):
    classes = np.random.default_rng(0).integers(3, size=(height, width))
    return classes, np.where(np.arange(3)[:, None, None] == classes, 200, 50).astype(np.uint8)


@pytest.mark.parametrize("shape", [(1, 1), (40, 70), (513, 449), (1100, 600)])
def test_segment_reaches_every_edge_of_any_size(tmp_path, shape):
    classes, data = clear_winner(*shape)
    path = geodamage.segment(save(tmp_path / "in.tif", data), Brightest(), "out.tif")
    assert np.array_equal(read(path)[0], classes)


@pytest.mark.parametrize("tta", [False, True])
def test_segment_through_onnx_equals_the_plain_network(monkeypatch, tta):
    monkeypatch.setattr("geodamage.networks.devices.has_bfloat16", lambda: False)
    tiles, run = [], OnnxRuntime.__call__
    monkeypatch.setattr(
        OnnxRuntime, "__call__", lambda self, batch: tiles.extend(batch) or run(self, batch)
    )
    torch.manual_seed(0)
    network = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 1), torch.nn.BatchNorm2d(8), torch.nn.Conv2d(8, 4, 1, bias=False)
    )
    path = geodamage.segment(
        AFTER, network, "out.tif", 40, 8, mean=[0.35] * 3, std=[0.02] * 3, tta=tta, device="cpu"
    )
    assert len(tiles) >= 20 * 28 * (4 if tta else 1), "ONNX Runtime ran every tile"
    assert network.training, "the caller's module must be left as it was"
    expected = (
        network.eval()((torch.from_numpy(read(AFTER))[None] / 255 - 0.35) / 0.02).argmax(1).numpy()
    )
    assert len(np.unique(expected)) > 1
    assert (read(path) == expected).mean() > 0.999


def test_segment_drops_bfloat16_where_it_would_change_the_answer(monkeypatch):
    monkeypatch.setattr("geodamage.networks.devices.has_bfloat16", lambda: True)
    network = torch.nn.Conv2d(3, 2, 1)
    with torch.no_grad():
        network.weight[:] = torch.eye(2, 3)[..., None, None]
        network.bias[:] = torch.tensor([100.0, 100.002])
    red, green, _ = read(AFTER)
    mask = read(geodamage.segment(AFTER, network, "out.tif", 128, 16, device="cpu"))[0]
    assert np.array_equal(mask, green >= red)


def test_mask_keeps_class_0_and_the_grid_but_not_the_inputs_profile(tmp_path):
    classes, data = clear_winner(600, 700)
    data[:, :100] = 0
    geodamage.segment(save(tmp_path / "in.tif", data, nodata=0), Brightest(), "out.tif")
    geodamage.segment(AFTER, Brightest(), "ycbcr.tif")
    with rasterio.open("out.tif") as mask, rasterio.open("ycbcr.tif") as other:
        assert (mask.nodata, mask.transform, mask.crs.to_epsg()) == (255, at(0, 0), 32610)
        assert (
            np.array_equal(mask.read(1)[100:], classes[100:]) and (mask.read(1)[:100] == 255).all()
        )
        assert np.array_equal(mask.read(1, out_shape=(300, 350)), mask.read(1)[::2, ::2])
        assert (
            other.compression.name == "deflate"
            and other.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        )
    assert cog_validate("out.tif", strict=True, quiet=True) == (True, [], [])


def test_far_apart_tiles_cost_nothing_for_the_ground_between(tmp_path):
    seen = []

    class Counting(Brightest):
        def forward(self, image):
            seen.append(len(image))
            return super().forward(image)

    classes, data = clear_winner(100, 100)
    files = [save(tmp_path / f"{n}.tif", data, at(n * 179_200, n * 179_200)) for n in range(2)]
    path = geodamage.segment(files, Counting(), "out.tif")
    assert sum(seen) < 10 and path.stat().st_size < 3e6
    assert np.array_equal(read(path, window=((179_200, 179_300),) * 2)[0], classes)


def test_segment_refuses_to_replace_its_output_or_input(tmp_path):
    source = save(tmp_path / "in.tif", noise())
    geodamage.segment(source, Brightest(), "out.tif")
    with pytest.raises(geodamage.OutputError, match="--overwrite"):
        geodamage.segment(source, Brightest(), "out.tif")
    with pytest.raises(geodamage.OutputError, match="input"):
        geodamage.segment(source, Brightest(), source, overwrite=True)
