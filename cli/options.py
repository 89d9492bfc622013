"""Options that mean the same in every command, declared once."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

import click

from geodamage import progress

Decorator = Callable[[Any], Any]


def together(*decorators: Decorator) -> Decorator:
    """Return several options as one decorator."""

    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def say(text: str) -> None:
    """Print a result, unless -q was given."""
    if logging.getLogger("geodamage").isEnabledFor(logging.INFO):
        click.echo(text)


def _level(level: int) -> Callable[..., None]:
    def callback(_context: click.Context, _option: click.Parameter, given: bool) -> None:
        if given:
            logging.getLogger("geodamage").setLevel(level)

    return callback


def _progress(context: click.Context, _option: click.Parameter, style: str | None) -> None:
    if style == "json":
        context.with_resource(progress.as_json())


def numbers(kind: type) -> Callable[..., Any]:
    """Return a callback that reads a comma-separated list."""

    def callback(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
        try:
            return text and [kind(part) for part in text.split(",")]
        except ValueError:
            raise click.BadParameter(f"{text!r} is not numbers with commas between them.") from None

    return callback


def words(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    """Read an option that may be repeated, or hold a comma-separated list."""
    return [word.strip().lower() for text in texts for word in text.split(",")]


def output(metavar: str, default: str) -> Decorator:
    return together(
        click.option(
            "-o", "--output", metavar=metavar, help=f"Where to write.  [default: {default}]"
        ),
        click.option("--overwrite", is_flag=True, help="Replace the output of an earlier run."),
    )


verbosity = together(
    click.option(
        "-v",
        "--verbose",
        is_flag=True,
        expose_value=False,
        callback=_level(logging.DEBUG),
        help="Print details of the work, and where an error arose.",
    ),
    click.option(
        "-q",
        "--quiet",
        is_flag=True,
        expose_value=False,
        callback=_level(logging.WARNING),
        help="Print only warnings and errors.",
    ),
    click.option(
        "--progress",
        type=click.Choice(["bar", "json"]),
        expose_value=False,
        callback=_progress,
        help="How to show progress: a bar, or JSON lines on standard error for other programs.  "
        "[default: bar]",
    ),
)
rasters = click.argument("rasters", metavar="RASTER...", nargs=-1, required=True)
assessment = click.argument("assessment", metavar="DIR")
pre = click.option(
    "--pre",
    metavar="RASTER",
    multiple=True,
    help="Imagery from before the event: a file, folder, zip, catalog or URL. "
    "You can give this option several times.",
)
event_date = click.option(
    "--event-date",
    metavar="YYYY-MM-DD",
    help="The day on which the event began. Imagery with an earlier date is used as --pre.",
)
clip = click.option(
    "--clip", is_flag=True, help="Leave out the rows of the layer that are not near the imagery."
)
device = click.option(
    "--device",
    default="auto",
    show_default=True,
    metavar="NAME",
    help="Where the networks run: auto, cpu, mps (Apple), cuda or cuda:N. With cuda, infer shares "
    "its work among all usable cards; train, explain and spread use the first.",
)
workers = click.option(
    "--workers",
    type=int,
    metavar="N",
    help="How many threads do the work.  [default: one for each core]",
)
scheduler = click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Run the work on the Dask cluster at this address, such as tcp://host:8786.",
)
tta = click.option(
    "--tta",
    is_flag=True,
    help="Look at the image in four mirrored forms and average the results. "
    "The outlines are better, and finding them takes four times as long.",
)
hold_out = click.option(
    "--hold-out",
    metavar="EVENT",
    multiple=True,
    help="Keep every scene of this event for testing. You can give this option several times.",
)
sampler_steps = click.option(
    "--sampler-steps",
    type=int,
    default=10,
    show_default=True,
    metavar="N",
    help="How many steps a diffusion model takes for each prediction. "
    "More steps are slower, and 500 is the full method.",
)
raster_crs = click.option(
    "--raster-crs",
    metavar="CRS",
    help="The coordinate reference system (CRS) of rasters that name none. "
    "Give a code such as EPSG:32610, or a .prj file.",
)
imagery = together(
    raster_crs,
    click.option(
        "--gsd",
        type=float,
        metavar="METRES",
        help="The size of one pixel on the ground, for images that have no CRS.",
    ),
    click.option(
        "--bands",
        metavar="R,G,B",
        callback=numbers(int),
        help="The numbers of the red, green and blue bands, such as 3,2,1.",
    ),
)
layers = together(
    click.option(
        "--crs",
        metavar="CRS",
        help="The coordinate reference system (CRS) of a layer that names none. "
        "Give a code such as EPSG:4326, or a .prj file.",
    ),
    click.option(
        "--layer", metavar="NAME", help="The layer or sheet to read, if the file holds several."
    ),
    click.option(
        "--encoding",
        metavar="NAME",
        help="The text encoding of a table that is not UTF-8, such as cp1252.",
    ),
)
