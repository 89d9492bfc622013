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
    help="Building ids.  [default: the surest and least sure of each class]",
)
@click.option(
    "--model", metavar="NAME|PATH", help="The classifier.  [default: the assessment's, or damage]"
)
@click.option("--pre", metavar="CHIP", multiple=True, help="The earlier chip for each CHIP.")
@click.option("--target", metavar="CLASS", help="Class to explain.  [default: the predicted one]")
@click.option(
    "--limit",
    type=int,
    default=16,
    show_default=True,
    metavar="N",
    help="Most buildings or chips to pick.",
)
@options.output("DIR", "<subject>-explanation")
@options.device
@options.verbosity
def command(**arguments: Any) -> None:
    """Show with Grad-CAM what a classifier looked at.

    DIR is an assessment, or a folder from geodamage crop.

    \b
    geodamage explain after-assessment --ids 12,40
    geodamage explain after-chips --model burn.safetensors
    """
    options.say(
        f"The contact sheet is {geodamage.explain(**arguments)}, with the heat maps beside it."
    )
