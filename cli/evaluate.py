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
    help="The part of a data set to score: test, val, train or all.",
)
@options.hold_out
@click.option(
    "--points",
    "as_points",
    is_flag=True,
    help="Give a classifier a point on each building, instead of its outline.",
)
@options.tta
@click.option(
    "--samples",
    type=int,
    default=20,
    show_default=True,
    metavar="N",
    help="How many samples a fire diffusion model draws of each state.",
)
@options.sampler_steps
@click.option(
    "--label-field",
    metavar="F",
    help="The column of the truth that holds the labels. Damage may be on any known scale.",
)
@click.option(
    "--task",
    metavar="NAME",
    help="The assessment's column to score, such as burn.  [default: the first that fits]",
)
@click.option(
    "--census/--sample",
    default=None,
    help="Whether the truth lists every building or only some.  [default: by its size]",
)
@options.output("DIR", "<subject>-evaluation")
@options.layers
@options.device
@options.workers
@options.verbosity
def command(**arguments: Any) -> None:
    """Score a model, an assessment, a mask or a confusion matrix.

    SUBJECT is the thing to score, and TRUTH holds the right answers. Field truth is a layer
    of points or outlines with the labels that people found on the ground.

    \b
    geodamage evaluate damage xbd                   a model on a data set
    geodamage evaluate after-assessment dins.csv    an assessment against field truth
    geodamage evaluate flood.tif truth.tif          a mask against a mask
    geodamage evaluate confusion.csv                a saved matrix: .npy, .csv or .json
    """
    options.say(geodamage.evaluate(**arguments).summary())
