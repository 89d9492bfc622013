from __future__ import annotations

from typing import Any

import click

import geodamage

from . import options


@click.command("report")
@options.assessment
@click.option("--incident", metavar="TEXT", help="The name of the event, for the report's title.")
@click.option("--agency", metavar="TEXT", help="The organisation that issues the report.")
@click.option("--author", metavar="TEXT", help="The person who prepared the report.")
@click.option(
    "--by",
    metavar="LAYER|COLUMN",
    multiple=True,
    help="Count by a layer of district polygons, or by a column of the buildings. You can give "
    "this option several times.",
)
@click.option(
    "--name-field",
    metavar="F",
    help="The column that holds the districts' names, if the wrong one is chosen.",
)
@click.option(
    "--address-field",
    metavar="F",
    help="The column that holds the buildings' addresses, if the wrong one is chosen.",
)
@click.option(
    "--scale",
    metavar="NAME",
    help="Give the grades on another scale: dins (CAL FIRE), fema, ems (Copernicus) or unosat.",
)
@click.option(
    "--pictures",
    type=int,
    default=300,
    show_default=True,
    metavar="N",
    help="Show pictures of at most this many destroyed buildings. The rest are listed.",
)
@click.option(
    "--export",
    metavar="FORMATS",
    multiple=True,
    callback=options.words,
    help="The tables to write: any of csv, xlsx, geojson and kml, or none.  [default: all]",
)
@options.output("DIR", "the assessment's folder")
@options.layers
@options.verbosity
def command(export: list[str], **arguments: Any) -> None:
    """Write a report for officials, and tables for people without GIS.

    DIR is a folder that infer wrote. The report is one web page, which prints on A4 or Letter
    paper and reads on a phone.

    \b
    geodamage report suburb --incident "Oak Fire" --by districts.gpkg --scale fema
    """
    options.say("\n".join(map(str, geodamage.report(export=export or None, **arguments))))
