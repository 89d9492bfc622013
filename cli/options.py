"""Options that mean the same in every command, declared once."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]


def together(*decorators: Decorator) -> Decorator:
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
        click.option("--overwrite", is_flag=True, help="Replace earlier output."),
    )


verbosity = together(
    click.option(
        "-v",
        "--verbose",
        is_flag=True,
        expose_value=False,
        callback=_level(logging.DEBUG),
        help="Say more.",
    ),
    click.option(
        "-q",
        "--quiet",
        is_flag=True,
        expose_value=False,
        callback=_level(logging.WARNING),
        help="Print only warnings and errors.",
    ),
)
rasters = click.argument("rasters", metavar="RASTER...", nargs=-1, required=True)
assessment = click.argument("assessment", metavar="DIR")
pre = click.option(
    "--pre",
    metavar="RASTER",
    multiple=True,
    help="Imagery from before the event: a file, folder or URL. Repeatable.",
)
device = click.option(
    "--device",
    default="auto",
    show_default=True,
    metavar="NAME",
    help="auto, cpu, mps, cuda (every card) or cuda:N.",
)
workers = click.option("--workers", type=int, metavar="N", help="Threads.  [default: one a core]")
scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on a Dask cluster, such as tcp://host:8786."
)
tta = click.option(
    "--tta",
    is_flag=True,
    help="Average masks over four flips: better outlines, four times the work.",
)
hold_out = click.option(
    "--hold-out",
    metavar="EVENT",
    multiple=True,
    help="Make every scene of this event the test split. Repeatable.",
)
sampler_steps = click.option(
    "--sampler-steps",
    type=int,
    default=10,
    show_default=True,
    metavar="N",
    help="A diffusion model's denoising steps; 500 is the full DDPM.",
)
raster_crs = click.option(
    "--raster-crs", metavar="CRS", help="CRS of rasters that have none: EPSG code or .prj file."
)
imagery = together(
    raster_crs,
    click.option(
        "--gsd", type=float, metavar="METRES", help="Pixel size of images that have no CRS."
    ),
    click.option(
        "--bands",
        metavar="R,G,B",
        callback=numbers(int),
        help="Band numbers of the colours, such as 3,2,1.",
    ),
)
layers = together(
    click.option(
        "--crs", metavar="CRS", help="CRS of a layer that has none: EPSG code or .prj file."
    ),
    click.option(
        "--layer", metavar="NAME", help="Layer or sheet to read from a file with several."
    ),
    click.option(
        "--encoding", metavar="NAME", help="Encoding of a table that is not UTF-8, such as cp1252."
    ),
)
