from __future__ import annotations

from typing import Any

import click

import geodamage

from . import options


@click.command("evaluate")
@click.argument("subject")
@click.argument("truth", required=False)
@click.option(
    "--split",
    default="test",
    show_default=True,
    metavar="NAME",
    help="Split of a data set: test, val, train or all.",
)
@options.hold_out
@click.option("--points", "as_points", is_flag=True, help="Give a classifier points, not outlines.")
@options.tta
@click.option(
    "--samples",
    type=int,
    default=20,
    show_default=True,
    metavar="N",
    help="Samples that a diffusion model draws of each state.",
)
@options.sampler_steps
@click.option(
    "--label-field", metavar="F", help="Column of field truth with the damage, on any scale."
)
@options.output("DIR", "<subject>-evaluation")
@options.layers
@options.device
@options.workers
@options.verbosity
def command(**arguments: Any) -> None:
    """Score a model, an assessment, a mask or a confusion matrix.

    \b
    geodamage evaluate damage xbd                   a model on a data set
    geodamage evaluate after-assessment dins.csv    an assessment against field truth
    geodamage evaluate flood.tif truth.tif          a mask against a mask
    geodamage evaluate confusion.csv                a saved matrix: .npy, .csv or .json
    """
    options.say(geodamage.evaluate(**arguments).summary())
