from __future__ import annotations

from typing import Any

import click

import geodamage

from . import options


@click.command("report")
@options.assessment
@click.option(
    "--by",
    metavar="LAYER|COLUMN",
    multiple=True,
    help="Count by a layer of districts, or by a column. Repeatable.",
)
@click.option("--name-field", metavar="F", help="Column with the districts' names.")
@click.option(
    "--export",
    metavar="FORMATS",
    multiple=True,
    callback=options.words,
    help="Any of csv, xlsx, geojson, kml; or none.  [default: all]",
)
@click.option(
    "--scale", metavar="NAME", help="Add the grades on the dins, fema or ems (Copernicus) scale."
)
@options.output("DIR", "the assessment's folder")
@options.layers
@options.verbosity
def command(export: list[str], **arguments: Any) -> None:
    """Write a printable report, and tables for people without GIS.

    \b
    geodamage report after-assessment --by districts.gpkg --by use --scale fema
    """
    options.say("\n".join(map(str, geodamage.report(export=export or None, **arguments))))
