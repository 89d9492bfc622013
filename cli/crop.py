from __future__ import annotations

from typing import Any

import click

import geodamage

from . import options


@click.command("crop")
@options.rasters
@click.option(
    "--points", metavar="LAYER", help="Points or polygons to cut around, or to label tiles with."
)
@options.pre
@click.option(
    "--size",
    default="500",
    show_default=True,
    metavar="N|Nm",
    help="Side in pixels, or in metres as in 40m.",
)
@click.option("--margin", metavar="METRES", help="Cut a polygon's box plus this much on each side.")
@click.option("--resize", type=int, metavar="PIXELS", help="Resample each chip to this side.")
@click.option("--blank-outside", is_flag=True, help="Blank and mask all outside a polygon.")
@click.option(
    "--format", default="tif", show_default=True, metavar="NAME", help="tif, png or jpeg."
)
@click.option("--label-field", metavar="F", help="Column that sorts chips into class folders.")
@click.option(
    "--label-map",
    metavar="[FROM:]TO",
    help="Convert labels between joint, dins, fema, ems and binary.",
)
@click.option(
    "--id-field", metavar="F", help="Column that names the files.  [default: the row number]"
)
@click.option(
    "--where", metavar="SQL", help="Keep rows that satisfy this, such as \"kind = 'house'\"."
)
@click.option(
    "--split", metavar="80/10/10", help="Train, val and test shares. No two splits share a pixel."
)
@click.option("--grid", is_flag=True, help="Cut tiles on a grid, with label masks.")
@click.option("--stride", metavar="N|Nm", help="Step between tiles.  [default: --size]")
@click.option(
    "--annotations",
    metavar="coco,voc",
    multiple=True,
    callback=options.words,
    help="Also write COCO or Pascal VOC.",
)
@options.output("DIR", "<raster stem>-chips")
@options.imagery
@options.layers
@options.workers
@options.scheduler
@options.verbosity
def command(**arguments: Any) -> None:
    """Cut a chip around each point or polygon, or tiles on a grid.

    \b
    geodamage crop flight/ --points dins.csv --size 40m --label-field Damage --label-map binary
    geodamage crop after.tif --points outlines.gpkg --grid --size 256 --stride 128
    """
    manifest = geodamage.crop(**arguments)
    counts = ", ".join(
        f"{count:,} {status}" for status, count in manifest["status"].value_counts().items()
    )
    tiles = f", on {manifest.attrs['cut']:,} tiles" * arguments["grid"]
    options.say(
        f"{len(manifest):,} rows: {counts}{tiles}.\nChips and manifest.gpkg are in "
        f"{manifest.attrs['folder']}"
    )
