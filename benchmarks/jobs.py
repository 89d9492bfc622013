"""Each timed job, run in a process of its own by geodamage's Python or the peers'.

A job imports and prepares, then returns the function that is timed. The process prints `FIGURES`
as its last line: the seconds that this took, and any more that the job measures `AFTERWARDS`.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import rasterio

Timed = Callable[[], object]
FIGURES: dict[str, float] = {}
AFTERWARDS: list[Timed] = []
FIRE_SIDE = 800
FIRE_STEPS = 200


def network(name: str, classes: int = 5):
    """Return a U-Net ResNet34, or one convolution for the memory runs, with seeded weights."""
    import torch

    torch.manual_seed(0)
    if name == "tiny":
        return torch.nn.Conv2d(3, classes, 1).eval()
    import segmentation_models_pytorch as smp

    return smp.Unet("resnet34", encoder_weights=None, classes=classes).eval()


def segment(raster: str, output: str, name: str, device: str = "auto") -> Timed:
    from geodamage import segment

    model = network(name)
    return lambda: segment(raster, model, output, 512, 64, overwrite=True, device=device)


def segment_geoai(raster: str, output: str, name: str) -> Timed:
    from geoai import predict_geotiff

    model = network(name)
    classes = {
        "num_classes": 5,
        "postprocess_fn": lambda scores: scores.argmax(0)[None],
        "output_dtype": "uint8",
        "output_nodata": 255,
    }
    return lambda: predict_geotiff(model, raster, output, 512, 64, verbose=False, **classes)


def segment_geo_inference(raster: str, output: str) -> Timed:
    import torch
    from geo_inference.geo_inference import GeoInference

    class Scaled(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network("unet")

        def forward(self, image):
            return self.network(image.float() / 255).softmax(1)

    folder = Path(output).parent
    device = "gpu" if torch.cuda.is_available() else "cpu"
    torch.jit.trace(Scaled().eval(), torch.zeros(1, 3, 512, 512), check_trace=False).save(
        folder / "unet.pt"
    )
    run = GeoInference(str(folder / "unet.pt"), str(folder), device=device, num_classes=5)
    return lambda: (folder / run(raster, patch_size=512)).replace(output)


def segment_fp32(raster: str, output: str) -> Timed:
    """The same tiles and blending, through the plain network."""
    import torch

    from geodamage.networks import tiling

    model = network("unet")

    def predict(batch: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return (
                model(torch.from_numpy(batch).permute(0, 3, 1, 2).contiguous() / 255)
                .softmax(1)
                .numpy()
            )

    with rasterio.open(raster) as source:
        rgb = source.read().transpose(1, 2, 0)
    plan = tiling.Plan(rgb.shape[1], rgb.shape[0], any_size=False)
    return lambda: np.save(
        output,
        tiling.predict_image(plan, rgb, np.ones(rgb.shape[:2], bool), predict, tiling.most_likely),
    )


def bare_network(raster: str, tiles: int) -> Timed:
    """The runtime that `segment` picks on a CPU, fed tiles from memory."""
    from geodamage.networks.foreign import foreign_runtime
    from geodamage.workers import in_threads, worker_count

    with rasterio.open(raster) as source:
        strip = source.read(window=((0, 512), (0, 4096))).transpose(1, 2, 0)
    samples = np.stack(np.split(strip, 8, axis=1))
    workers = worker_count(None)
    run, _ = foreign_runtime(network("unet"), [0] * 3, [1] * 3, "cpu", workers, tiles, samples[:2])
    return lambda: sum(in_threads(lambda _: len(run(samples[:1])), range(tiles), workers))


def call(function: str, *arguments: object) -> Timed:
    """Any function of geodamage. The last argument holds its keywords."""
    import geodamage

    run = getattr(geodamage, function)
    return lambda: run(*arguments[:-1], **arguments[-1])


def infer_and_its_networks(raster: str, output: str) -> Timed:
    """A default `infer`. Afterwards its networks run alone, on batches of the same shapes."""
    from geodamage import infer
    from geodamage.networks.answers import made_up_pixels
    from geodamage.networks.onnx_runtime import OnnxRuntime
    from geodamage.workers import in_threads, worker_count

    calls, run = [], OnnxRuntime.__call__

    def noting(runtime: OnnxRuntime, batch: np.ndarray) -> np.ndarray:
        calls.append((runtime, batch.shape))
        return run(runtime, batch)

    def replay() -> None:
        batches = {shape: made_up_pixels(shape) for shape in {shape for _, shape in calls}}
        started = time.perf_counter()
        for _ in in_threads(lambda c: run(c[0], batches[c[1]]), calls, worker_count(None)):
            pass
        FIGURES["networks"] = time.perf_counter() - started

    OnnxRuntime.__call__ = noting
    AFTERWARDS.append(replay)
    return lambda: infer(raster, output=output, overwrite=True, device="cpu")


def infer_geoai(raster: str, output: str) -> Timed:
    import torch
    from geoai.train import semantic_segmentation

    torch.save(network("unet", 2).state_dict(), weights := f"{output}.pth")
    return lambda: semantic_segmentation(raster, output, weights, quiet=True)


def crop_rasterio(raster: str, layer: str, output: str) -> Timed:
    import geopandas as gpd
    import shapely
    from rasterio.windows import Window

    def run() -> None:
        Path(output).mkdir(exist_ok=True)
        bounds = shapely.bounds(gpd.read_file(layer).geometry.to_numpy())
        with rasterio.open(raster) as source:
            for number, middle in enumerate((bounds[:, :2] + bounds[:, 2:]) / 2, 1):
                col, row = (round(value - 250) for value in ~source.transform * tuple(middle))
                window = Window(col, row, 500, 500)
                edge = min(col, row) < 0 or max(col, row) + 500 > source.width
                with rasterio.open(
                    f"{output}/{number:06}.tif",
                    "w",
                    "GTiff",
                    500,
                    500,
                    3,
                    source.crs,
                    source.window_transform(window),
                    "uint8",
                    compress="deflate",
                ) as chip:
                    chip.write(source.read(window=window, boundless=edge))

    return run


def shares(mask: str, layer: str, output: str) -> Timed:
    import geopandas as gpd

    from geodamage.grading.findings import by_block
    from geodamage.grading.mask_votes import class_shares
    from geodamage.imagery import Source
    from geodamage.workers import in_threads, worker_count

    frame = gpd.read_file(layer)
    source = Source.open(mask).as_classes()

    def run() -> None:
        shapes = source.grid.to_pixels(frame.geometry.to_numpy(), None)
        found = np.zeros((len(frame), 3))

        def tally(rows: np.ndarray) -> None:
            found[rows] = class_shares(
                shapes[rows],
                lambda box: source.read_on(source.grid.window(box), False)[0][0],
                3,
                0.48,
            )

        list(in_threads(tally, by_block(shapes, np.ones(len(shapes), bool)), worker_count(None)))
        np.save(output, found)

    return run


def shares_exactextract(mask: str, layer: str, output: str) -> Timed:
    import geopandas as gpd
    from exactextract import exact_extract

    frame = gpd.read_file(layer)

    def run() -> None:
        found = np.zeros((len(frame), 3))
        for row, feature in enumerate(exact_extract(mask, frame, ["unique", "frac"])):
            found[row, feature["properties"]["unique"]] = feature["properties"]["frac"]
        np.save(output, found)

    return run


def polygons(mask: str, output: str) -> Timed:
    import shapely

    from geodamage.footprints.detection import SizeFilter, find_buildings
    from geodamage.imagery import Source
    from geodamage.imagery.masks import Mask
    from geodamage.networks import load_model
    from geodamage.workers import worker_count

    source, card = Source.open(mask), load_model("footprints").card
    held = Mask(source.grid, 1792, None)
    for block in (cell.clipped(source.grid.box) for cell in source.grid.box.cells(1792)):
        held.put(block, source.read_tagged(block, block.shape)[0][0])
    return lambda: np.save(
        output,
        shapely.area(find_buildings(held, None, card, SizeFilter(10, None), worker_count(None))[0]),
    )


def polygons_skimage(mask: str, output: str) -> Timed:
    from rasterio.features import shapes
    from scipy import ndimage
    from shapely.geometry import shape
    from skimage.segmentation import watershed

    with rasterio.open(mask) as source:
        classes = source.read(1)

    def run() -> None:
        roofs = ndimage.binary_opening(classes > 0, np.ones((3, 3)))
        markers = ndimage.label(roofs & (classes == 1))[0]
        labels = watershed(-ndimage.distance_transform_edt(roofs), markers, mask=roofs).astype(
            "int32"
        )
        areas = np.array([shape(found).area for found, _ in shapes(labels, labels > 0)])
        np.save(output, areas[areas * 0.48**2 >= 10])

    return run


def fire(output: str) -> Timed:
    from affine import Affine

    from geodamage.fire.automaton import NEVER, Simulator
    from geodamage.fire.landscape import Landscape, Wind
    from geodamage.grid import Grid

    ones, start = np.ones((FIRE_SIDE,) * 2, np.float32), np.zeros((FIRE_SIDE,) * 2, bool)
    start[399:402, 399:402] = True
    land = Landscape(
        Grid(None, Affine(30, 0, 0, 0, -30, 0), FIRE_SIDE, FIRE_SIDE, 1.0), ones > 0, ones, ones
    )
    return lambda: np.save(
        output,
        Simulator(land, Wind((0,), (3,), (270,)), FIRE_STEPS, 0.1).run(
            start, np.random.default_rng(0)
        )
        < NEVER,
    )


def diffusion(steps: int) -> Timed:
    """Eight samples of one step. Speed does not depend on the weights."""
    import torch

    from geodamage.networks.spreaders import Diffusion

    network, frames = Diffusion((64, 64)).eval(), torch.zeros(8, 1, 64, 64)
    run = torch.inference_mode()(network.advance)
    run(frames, torch.Generator(), 1)
    return lambda: run(frames, torch.Generator(), steps)


def fire_pytorchfire(output: str) -> Timed:
    import torch
    from pytorchfire import WildfireModel

    zeros = torch.zeros(FIRE_SIDE, FIRE_SIDE)
    start = torch.zeros(FIRE_SIDE, FIRE_SIDE, dtype=torch.bool)
    start[399:402, 399:402] = True
    constants = {"a": 0.078, "p_h": 0.58, "c_1": 0.045, "c_2": 0.131, "p_continue": 0.0}
    model = WildfireModel(
        {"p_veg": zeros, "wind_velocity": zeros + 3, "initial_ignition": start},
        {k: torch.tensor(v) for k, v in constants.items()},
    ).eval()

    def run() -> None:
        with torch.no_grad():
            for _ in range(FIRE_STEPS):
                model.compute()
        np.save(output, model.state.any(0).numpy())

    return run


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    timed = globals()[name](*arguments)
    started = time.perf_counter()
    timed()
    FIGURES["seconds"] = time.perf_counter() - started
    for step in AFTERWARDS:
        step()
    print(f"\n{json.dumps(FIGURES)}")
