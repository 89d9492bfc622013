from __future__ import annotations

from typing import Any

import click

import geodamage

from . import options


@click.command("crop")
@options.rasters
@click.option(
    "--points",
    metavar="LAYER",
    help="The points or polygons to cut around. With --grid, the polygons to draw in the masks.",
)
@options.pre
@options.event_date
@click.option(
    "--size",
    default="500",
    show_default=True,
    metavar="N|Nm",
    help="The side of a chip in pixels, or in metres as in 40m.",
)
@click.option(
    "--margin",
    metavar="METRES",
    help="Cut each polygon's own box, with this many metres more on each side.",
)
@click.option(
    "--resize",
    type=int,
    metavar="PIXELS",
    help="Resample each chip to a square of this many pixels.",
)
@click.option("--blank-outside", is_flag=True, help="Hide all that lies outside a chip's polygon.")
@click.option(
    "--format",
    default="tif",
    show_default=True,
    metavar="NAME",
    help="The chips' format: tif, png or jpeg.",
)
@click.option(
    "--label-field", metavar="F", help="The column whose values sort the chips into class folders."
)
@click.option(
    "--label-map",
    metavar="[FROM:]TO",
    help="Convert the labels to another damage scale: joint, dins, fema, ems, unosat or binary.",
)
@click.option(
    "--id-field", metavar="F", help="The column that names the files.  [default: the row number]"
)
@click.option(
    "--where",
    metavar="SQL",
    help="Cut only the rows that satisfy this condition, such as \"kind = 'house'\".",
)
@options.clip
@click.option(
    "--split",
    metavar="80/10/10",
    help="The shares for training, validation and testing. Each split gets its share of every "
    "class, and no two splits share a pixel.",
)
@click.option(
    "--grid", is_flag=True, help="Cut tiles on a regular grid, not chips around features."
)
@click.option(
    "--stride", metavar="N|Nm", help="The step from one tile to the next.  [default: --size]"
)
@click.option(
    "--annotations",
    metavar="coco,voc",
    multiple=True,
    callback=options.words,
    help="Also write the polygons on each chip as COCO or Pascal VOC.",
)
@options.output("DIR", "<raster stem>-chips")
@options.imagery
@options.layers
@options.workers
@options.scheduler
@options.verbosity
def command(**arguments: Any) -> None:
    """Cut a small image around each point or polygon.

    These images, called chips, are for training a model or for looking through by eye. With
    --grid, the whole imagery is cut into tiles instead.

    \b
    geodamage crop flight/ --points dins.csv --size 40m --label-field Damage --label-map binary
    geodamage crop after.tif --points outlines.gpkg --grid --size 256 --stride 128
    """
    options.say(geodamage.crop(**arguments).attrs["summary"])
