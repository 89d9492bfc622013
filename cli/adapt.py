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
    help="Points or polygons that hold a grade, on any damage scale. Verdicts from geodamage "
    "review are always used too.",
)
@click.option("--label-field", metavar="F", help="The column of --labels to learn.")
@click.option(
    "--column",
    metavar="NAME",
    help="Teach a column of your own, such as blue_tarp, and not the damage.",
)
@click.option("--undo", is_flag=True, help="Bring back the grades from before the last adaptation.")
@options.output("MODEL", "DIR/adapted.safetensors")
@options.layers
@options.workers
@options.verbosity
def command(**arguments: Any) -> None:
    """Learn from this event's labels and, if that helps, grade again.

    The new grades are kept only if they do better on labels that they did not learn from.

    \b
    geodamage adapt after-assessment
    geodamage adapt after-assessment --labels dins.csv
    geodamage adapt after-assessment --labels survey.gpkg --label-field roof --column roof_type
    """
    options.say(geodamage.adapt(**arguments).summary())
