from __future__ import annotations

from typing import Any

import click

import geodamage

from . import options


@click.command("infer")
@options.rasters
@options.pre
@click.option(
    "--buildings", metavar="LAYER", help="Your own outlines or points, instead of detected ones."
)
@click.option(
    "--model", metavar="NAME|PATH", multiple=True, help="A bundled or trained model. Repeatable."
)
@click.option("--aoi", metavar="LAYER", help="Assess only inside these polygons.")
@options.output("DIR", "<raster stem>-assessment")
@click.option("--map/--no-map", default=True, help="Write map.html.  [default: yes]")
@click.option(
    "--align/--no-align",
    default=True,
    help="Correct shifts between dates and outlines.  [default: yes]",
)
@click.option(
    "--min-area",
    type=float,
    default=10,
    show_default=True,
    metavar="M2",
    help="Smallest detected building.",
)
@click.option(
    "--max-area", type=float, metavar="M2", help="Largest detected building.  [default: no limit]"
)
@options.tta
@click.option(
    "--tile", type=int, metavar="PIXELS", help="Side of the network's input.  [default: 512]"
)
@click.option(
    "--overlap",
    type=int,
    metavar="PIXELS",
    help="Overlap of tiles.  [default: an eighth of a tile]",
)
@click.option(
    "--block", type=int, metavar="PIXELS", help="Side of a unit of work. Never changes the result."
)
@options.imagery
@options.layers
@options.device
@options.workers
@options.scheduler
@options.verbosity
def command(**arguments: Any) -> None:
    """Find buildings in post-event imagery and grade their damage.

    Each RASTER is a file, folder or URL. Together they are one scene.

    \b
    geodamage infer after.tif
    geodamage infer flight/ --pre before.tif --buildings outlines.gpkg -o result
    geodamage infer photos/ --model flood
    """
    options.say(geodamage.infer(**arguments).summary())
