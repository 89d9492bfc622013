from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import geodamage

from . import options


def _metres_or_raster(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    try:
        return text and float(text)
    except ValueError:
        return text


@click.command("spread")
@click.option(
    "--fuel",
    metavar="RASTER",
    help="LANDFIRE's FBFM40 fuel models. A LANDFIRE download with several bands also supplies "
    "the elevation and the canopy.",
)
@click.option(
    "--elevation", metavar="RASTER", help="Height in metres. Without it the ground is flat."
)
@click.option(
    "--canopy", metavar="RASTER", help="Canopy cover in percent. Trees shelter fire from the wind."
)
@click.option(
    "--canopy-density",
    metavar="RASTER",
    help="Canopy bulk density in kg/m3, or LANDFIRE's kg/m3 x 100. Crown fire needs it.",
)
@click.option(
    "--canopy-height",
    metavar="RASTER",
    callback=_metres_or_raster,
    help="Height of the trees in metres, or LANDFIRE's metres x 10. One number of metres also "
    "serves.  [default: 20]",
)
@click.option(
    "--canopy-base-height",
    metavar="RASTER",
    callback=_metres_or_raster,
    help="Height at which the crowns start, given in the same way.  [default: 2]",
)
@click.option(
    "--ignition",
    metavar="LON,LAT|LAYER",
    help="Where the fire starts: a point, or a layer of points or perimeters.",
)
@click.option(
    "--wind-speed",
    type=float,
    metavar="M_S",
    help="Sustained wind in m/s, 10 m above the vegetation.  [default: calm]",
)
@click.option(
    "--wind-from",
    type=float,
    metavar="DEG",
    help="Where the wind blows from, in degrees clockwise from true north.",
)
@click.option(
    "--wind", metavar="TABLE", help="A wind that changes: a table of hour, speed and from."
)
@click.option("--hours", type=float, required=True, metavar="H", help="How long the fire runs.")
@click.option(
    "--interval",
    type=float,
    metavar="H",
    help="Hours between the times in the output.  [default: 1 for each day of fire]",
)
@click.option(
    "--buildings",
    metavar="LAYER",
    help="Buildings that get a probability of being reached. An assessment also serves.",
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
    "--runs",
    type=int,
    default=100,
    show_default=True,
    metavar="N",
    help="How many fires the probabilities are counted from.",
)
@click.option(
    "--seed",
    type=int,
    default=0,
    show_default=True,
    metavar="N",
    help="The same seed gives the same result.",
)
@click.option(
    "--cell-size",
    type=float,
    metavar="METRES",
    help="The side of a cell.  [default: the fuel raster's]",
)
@click.option(
    "--engine",
    type=click.Choice(["physical", "automaton"]),
    help="The model of spread. The automaton does not run faster in wind.  [default: physical, "
    "unless an option of the automaton is given]",
)
@click.option(
    "--dead-moisture",
    metavar="PERCENT",
    callback=options.numbers(float),
    help="Water in fine dead fuel, or three values for 1-, 10- and 100-hour fuel.  "
    "[default: 6,7,8]",
)
@click.option(
    "--live-moisture",
    metavar="PERCENT",
    callback=options.numbers(float),
    help="Water in live herbs, or two values for herbs and shrubs. Give 30 where grass is brown.  "
    "[default: 60,90]",
)
@click.option(
    "--variation",
    type=float,
    metavar="N",
    help="How much wind and moisture differ between runs. 0 is not at all.  [default: 1]",
)
@click.option(
    "--crown-fire/--no-crown-fire",
    default=True,
    help="Let fire climb into the crowns of trees.  [default: on]",
)
@click.option(
    "--spotting/--no-spotting",
    default=True,
    help="Let embers start new fires downwind.  [default: on]",
)
@click.option(
    "--step-hours",
    type=float,
    metavar="H",
    help="For the automaton: the hours that its front takes to cross 30 m.  [default: 0.1]",
)
@click.option(
    "--p-h",
    type=float,
    metavar="P",
    help="For the automaton: the chance of spread on flat ground in calm air.  [default: 0.58]",
)
@click.option(
    "--sequences",
    type=int,
    metavar="N",
    help="Write N fires of the automaton to train a model on, and no scenario.",
)
@click.option("--model", metavar="PATH", help="Run a diffusion model trained on such fires.")
@options.sampler_steps
@options.output("DIR", "spread-scenario")
@options.raster_crs
@options.layers
@options.device
@options.workers
@options.verbosity
def command(**arguments: Any) -> None:
    """Map where a wildfire may spread. It is no forecast.

    The fire is run many times, with slightly different wind and fuel moisture. The share of runs
    in which a place burns is its probability.

    \b
    geodamage spread --fuel landfire.tif --ignition -122.525,38.855 \\
        --wind-speed 6 --wind-from 45 --hours 6 --buildings homes.gpkg
    """
    result = geodamage.spread(**arguments)
    if isinstance(result, Path):
        options.say(f"Train on {result}, and evaluate on ensembles.npz beside it.")
    else:
        options.say(result.attrs["summary"])
        options.say(f"The files are in {result.attrs['folder']}. Open map.html there to see them.")
