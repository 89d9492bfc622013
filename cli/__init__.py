"""The `geodamage` command. Each subcommand parses, calls one function and prints."""

from __future__ import annotations

import logging
import sys
from importlib import import_module

import click

from geodamage import GeodamageError, __version__

from . import options

__all__ = ["cli", "main"]


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="geodamage")
@options.verbosity
def cli() -> None:
    """Building-by-building damage maps from post-disaster imagery.

    Start with: geodamage infer after.tif --pre before.tif
    """


_COMMANDS = (
    "adapt",
    "convert",
    "crop",
    "describe",
    "evaluate",
    "explain",
    "infer",
    "map",
    "models",
    "report",
    "review",
    "spread",
    "train",
    "update",
)
for _name in _COMMANDS:
    cli.add_command(import_module(f".{_name}", __name__).command)


def main(arguments: list[str] | None = None) -> None:
    """Run the command line. What a user can put right ends as one line and a non-zero exit."""
    log = logging.getLogger("geodamage")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    # Libraries log what they recover from; the failures that matter reach us as exceptions.
    logging.getLogger().addHandler(logging.NullHandler())
    try:
        cli.main(arguments, "geodamage", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "geodamage"
        _fail(f"{error.format_message()} See {command} --help.", 2)
    except (GeodamageError, OSError) as error:
        log.debug("The error arose here:", exc_info=True)
        _fail(str(error), 1)
    except MemoryError:
        _fail("Out of memory; use fewer --workers or a smaller --tile.", 1)
    except click.Abort:
        _fail(
            "Interrupted. No output is half written. If you run infer, update or train again, it "
            "goes on from where it stopped.",
            130,
        )


def _fail(message: str, code: int) -> None:
    click.echo(f"Error: {' '.join(message.splitlines())}", err=True)
    sys.exit(code)
