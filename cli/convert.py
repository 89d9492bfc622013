from __future__ import annotations

from typing import Any

import click

import geodamage

from . import options


@click.command("convert")
@click.argument("source", metavar="FILE")
@click.option(
    "--task",
    metavar="TASK",
    help="footprints for a model that finds buildings, damage for one that gives the four "
    "grades, or a word of your own, such as burn.",
)
@click.option("--classes", metavar="A,B", help="The names of the classes, in the model's order.")
@click.option(
    "--gsd", type=float, metavar="METRES", help="The size of the pixels that the model expects."
)
@options.output("MODEL", "<FILE>-converted.safetensors")
@click.option(
    "--normalisation",
    "--normalization",
    metavar="NAME",
    help="How the model's input is scaled: 0-1, 0-255 or imagenet.  [default for ONNX: 0-1]",
)
@click.option(
    "--mean",
    metavar="R,G,B",
    callback=options.numbers(float),
    help="For any other scaling: what to subtract from each band, on a scale from 0 to 1.",
)
@click.option(
    "--std",
    metavar="R,G,B",
    callback=options.numbers(float),
    help="What to divide each band by after that.",
)
@click.option("--bgr", is_flag=True, help="The model takes blue first, as OpenCV reads images.")
@click.option(
    "--size",
    type=int,
    metavar="PIXELS",
    help="The side of the model's tiles or chips.  [default for a segmenter: 512]",
)
@click.option(
    "--architecture",
    metavar="NAME",
    help="The network's name in its library, if it cannot be told from the weights.",
)
@click.option(
    "--encoder",
    metavar="NAME",
    help="The name of a segmentation-models-pytorch encoder, if it cannot be told either.",
)
@options.verbosity
def command(**arguments: Any) -> None:
    """Make a model file from a network that was made elsewhere.

    FILE is an ONNX graph, or a checkpoint or saved folder of segmentation-models-pytorch, geoai,
    timm or torchvision. You are asked only for what the file does not state. No code in it is run.

    \b
    geodamage convert roofs.onnx --task footprints --classes background,building --gsd 0.3
    geodamage infer after.tif --model roofs-converted.safetensors
    """
    model = geodamage.convert(**arguments)
    options.say(
        f"{model.summary()}\nIt gives the original's answers. Use it with --model {model.path}"
    )
