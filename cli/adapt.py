from __future__ import annotations

from typing import Any

import click

import geodamage

from . import options


@click.command("adapt")
@options.assessment
@click.option(
    "--labels",
    metavar="LAYER",
    help="Points or polygons with damage, on any scale.  [default: the reviews]",
)
@click.option("--label-field", metavar="F", help="Column with the damage.")
@options.output("MODEL", "DIR/adapted.safetensors")
@options.layers
@options.workers
@options.verbosity
def command(**arguments: Any) -> None:
    """Fit the damage model to this event's labels and, if that helps, grade again.

    \b
    geodamage adapt after-assessment
    geodamage adapt after-assessment --labels dins.csv
    """
    options.say(geodamage.adapt(**arguments).summary())
