from __future__ import annotations

from typing import Any

import click

import geodamage

from . import options


@click.command("explain")
@click.argument("subjects", metavar="DIR|CHIP...", nargs=-1, required=True)
@click.option(
    "--ids",
    metavar="N,N",
    callback=options.numbers(int),
    help="The ids of the buildings to show.  [default: the surest and least sure of each class]",
)
@click.option(
    "--model",
    metavar="NAME|PATH",
    help="The model to explain.  [default: the assessment's, or damage]",
)
@click.option(
    "--pre",
    metavar="CHIP",
    multiple=True,
    help="The chip from before the event. Give one for each CHIP.",
)
@click.option(
    "--target",
    metavar="CLASS",
    help="The class to show evidence for.  [default: the predicted one]",
)
@click.option(
    "--label-field",
    metavar="F",
    help="The assessment's column of true labels, for the captions.  [default: verdicts]",
)
@click.option(
    "--limit",
    type=int,
    default=16,
    show_default=True,
    metavar="N",
    help="The largest number of buildings or chips to pick.",
)
@options.output("DIR", "<subject>-explanation")
@options.device
@options.verbosity
def command(**arguments: Any) -> None:
    """Show which parts of a picture led a model to its answer.

    DIR is an assessment, or a folder from geodamage crop. A CHIP is a small image of one building.
    The result is a sheet of pictures, and a heat map (Grad-CAM) of each one for a GIS.

    \b
    geodamage explain after-assessment --ids 12,40
    geodamage explain after-chips --model burn.safetensors
    """
    options.say(
        f"The contact sheet is {geodamage.explain(**arguments)}, with the heat maps beside it."
    )
