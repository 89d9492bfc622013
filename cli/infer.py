from __future__ import annotations

from typing import Any

import click

import geodamage

from . import options


@click.command("infer")
@options.rasters
@options.pre
@options.event_date
@click.option(
    "--buildings",
    metavar="LAYER",
    help="Your own outlines or points (a file, a folder or a URL), "
    "or the word overture to fetch outlines from Overture Maps.",
)
@click.option(
    "--parcels",
    metavar="LAYER",
    help="Lots or parcels, as polygons. Each building gets its parcel's attributes, "
    "and parcels.gpkg grades each parcel by its main structure.",
)
@options.clip
@click.option(
    "--model",
    metavar="NAME|PATH",
    multiple=True,
    help="The name of a bundled model, or a model file. You can give this option several times.",
)
@click.option(
    "--aoi",
    metavar="LAYER",
    help="The area of interest. Only the buildings inside these polygons are assessed.",
)
@options.output("DIR", "<raster stem>-assessment")
@click.option(
    "--dry-run",
    is_flag=True,
    help="Only show which files would be used, the area, the download and the expected time.",
)
@click.option("--map/--no-map", default=True, help="Write the web map, map.html.  [default: yes]")
@click.option(
    "--align/--no-align",
    default=True,
    help="Correct small shifts between the two dates and the outlines.  [default: yes]",
)
@click.option(
    "--min-area",
    type=float,
    default=10,
    show_default=True,
    metavar="M2",
    help="Drop detected buildings that are smaller than this, in square metres.",
)
@click.option(
    "--max-area",
    type=float,
    metavar="M2",
    help="Drop detected buildings that are larger than this.  [default: no limit]",
)
@options.tta
@click.option(
    "--tile",
    type=int,
    metavar="PIXELS",
    help="The side of the square tiles that the network looks at.  [default: 512]",
)
@click.option(
    "--overlap",
    type=int,
    metavar="PIXELS",
    help="How far neighbouring tiles overlap.  [default: an eighth of a tile]",
)
@click.option(
    "--block",
    type=int,
    metavar="PIXELS",
    help="The side of the squares into which the work is divided. It never changes the result.",
)
@options.imagery
@options.layers
@options.device
@options.workers
@options.scheduler
@options.verbosity
def command(**arguments: Any) -> None:
    """Find buildings in post-event imagery and grade their damage.

    Each RASTER is a file, folder, zip, STAC catalog, URL, or text file of URLs. Give the download
    as it came: the newest true-colour imagery is graded, and the summary names what was left out.

    \b
    geodamage infer after.tif
    geodamage infer flight/ --pre before.tif --buildings outlines.gpkg -o result
    geodamage infer event/catalog.json --event-date 2025-01-07 --aoi town.gpkg --dry-run
    geodamage infer photos/ --model flood
    """
    options.say(geodamage.infer(**arguments).summary())
