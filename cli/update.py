from __future__ import annotations

from typing import Any

import click

import geodamage

from . import options


@click.command("update")
@options.assessment
@options.rasters
@options.pre
@options.raster_crs
@click.option(
    "--bands",
    metavar="R,G,B",
    callback=options.numbers(int),
    help="The numbers of the red, green and blue bands, if they differ from the first run's.",
)
@options.device
@options.workers
@options.scheduler
@options.verbosity
def command(**arguments: Any) -> None:
    """Add a new flight or satellite pass to an assessment.

    DIR is the folder that infer wrote. Its own models and settings are used. Each building keeps
    its id and its verdicts, and its newest clear view gives its grade. The file changes.csv lists
    what is new and what changed.

    \b
    geodamage update suburb flight-2025-01-10/
    """
    options.say(geodamage.update(**arguments).summary())
