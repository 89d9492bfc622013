from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import geodamage

from . import options


@click.command("spread")
@click.option(
    "--elevation", metavar="RASTER", help="Height in metres. Without it the ground is flat."
)
@click.option("--fuel", metavar="RASTER", help="LANDFIRE's FBFM40 fuel models.")
@click.option("--canopy", metavar="RASTER", help="Canopy cover in percent.")
@click.option(
    "--canopy-density", metavar="RASTER", help="Canopy bulk density in kg/m3, or LANDFIRE's x 100."
)
@click.option(
    "--ignition", metavar="LON,LAT|LAYER", help="A point, or a layer of points or perimeters."
)
@click.option("--wind-speed", type=float, metavar="M_S", help="Wind speed in m/s.  [default: calm]")
@click.option(
    "--wind-from",
    type=float,
    metavar="DEG",
    help="Where the wind blows from, clockwise from true north.",
)
@click.option(
    "--wind", metavar="TABLE", help="Wind through time, with columns hour, speed and from."
)
@click.option("--hours", type=float, required=True, metavar="H", help="How long the fire runs.")
@click.option(
    "--interval",
    type=float,
    metavar="H",
    help="Hours between bands.  [default: 1 for each day of fire]",
)
@click.option(
    "--buildings", metavar="LAYER", help="Buildings to give a probability of being reached."
)
@click.option(
    "--reach",
    type=float,
    default=100,
    show_default=True,
    metavar="METRES",
    help="How near fire must come to reach a building.",
)
@click.option(
    "--runs", type=int, default=100, show_default=True, metavar="N", help="Fires in the ensemble."
)
@click.option("--seed", type=int, default=0, show_default=True, metavar="N", help="Random seed.")
@click.option(
    "--cell-size",
    type=float,
    metavar="METRES",
    help="Side of a cell.  [default: the fuel raster's]",
)
@click.option(
    "--step-hours",
    type=float,
    default=0.1,
    show_default=True,
    metavar="H",
    help="Hours that a running front takes to cross 30 m.",
)
@click.option(
    "--p-h",
    type=float,
    default=0.58,
    show_default=True,
    metavar="P",
    help="Chance of spread on flat ground in calm air.",
)
@click.option("--model", metavar="PATH", help="Use a diffusion model trained on this landscape.")
@options.sampler_steps
@click.option(
    "--sequences",
    type=int,
    metavar="N",
    help="Instead of a scenario, simulate N fires to train a model on.",
)
@options.output("DIR", "spread-scenario")
@options.raster_crs
@options.layers
@options.device
@options.workers
@options.verbosity
def command(**arguments: Any) -> None:
    """Make wildfire spread scenarios. They are not forecasts.

    \b
    geodamage spread --elevation dem.tif --fuel fbfm40.tif --ignition -122.525,38.855 \\
        --wind-speed 6 --wind-from 45 --hours 6 --buildings homes.gpkg
    """
    result = geodamage.spread(**arguments)
    if isinstance(result, Path):
        options.say(f"Train on {result}, and evaluate on ensembles.npz beside it.")
    else:
        options.say(
            f"{result.attrs['summary']}\nThe files, with map.html, are in {result.attrs['folder']}"
        )
