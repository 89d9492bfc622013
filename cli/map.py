from __future__ import annotations

from typing import Any

import click

import geodamage

from . import options


@click.command("map")
@options.assessment
@options.output("PAGE", "DIR/map.html, which is always replaced")
@options.workers
@options.verbosity
def command(**arguments: Any) -> None:
    """Make the web map again, at full sharpness and with the latest verdicts.

    DIR is a folder that infer wrote. Its imagery must still be where it was: a map is never
    replaced by one that shows less.

    \b
    geodamage map suburb
    """
    options.say(f"The map is {geodamage.web_map(**arguments)}")
