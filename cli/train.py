from __future__ import annotations

import tomllib
from typing import Any

import click

import geodamage

from . import options


def _settings(
    _context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    settings = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE.")
        try:
            settings[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            settings[key] = text
    return settings


@click.command("train")
@click.argument("recipe")
@click.argument("data", metavar="DATA...", nargs=-1, required=True)
@options.output("MODEL", "<recipe>.safetensors")
@click.option("--epochs", type=int, metavar="N", help="Most passes over the data.")
@click.option("--batch-size", type=int, metavar="N", help="Examples a step.")
@click.option("--lr", type=float, metavar="RATE", help="Learning rate.")
@click.option(
    "--limit", type=int, metavar="N", help="Use at most N images of each split, for a trial."
)
@click.option("--seed", type=int, metavar="N", help="Random seed.")
@click.option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_settings,
    help="Override any recipe setting. Repeatable.",
)
@click.option(
    "--seeds",
    type=int,
    default=1,
    metavar="N",
    help="Train N times, for the scores' mean and spread.",
)
@click.option("--folds", type=int, metavar="N", help="Cross-validate in N folds of whole places.")
@options.hold_out
@options.device
@options.workers
@options.verbosity
def command(**arguments: Any) -> None:
    """Train a model from a recipe, and score it on the test split.

    RECIPE is a TOML file, or a name from geodamage models --recipes. DATA is crop output, class
    folders, xBD, FloodNet, or rasters with outlines of the same name. An interrupted run resumes.
    On a machine with several GPUs, training uses one of them.

    \b
    geodamage train wildfire-resnet18 after-chips -o burn.safetensors
    geodamage train hurricane-siamese xbd --hold-out michael --epochs 3
    """
    options.say(geodamage.train(**arguments).summary())
