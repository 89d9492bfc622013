from __future__ import annotations

import click

from . import options


@click.command("models")
@click.argument("names", metavar="[NAME|PATH]...", nargs=-1)
@click.option("--recipes", is_flag=True, help="List the training recipes instead.")
@click.option("--onnx", metavar="PATH", help="Export the one named model to ONNX.")
@click.option("--overwrite", is_flag=True, help="Replace earlier output.")
@options.verbosity
def command(names: tuple[str, ...], recipes: bool, onnx: str | None, overwrite: bool) -> None:
    """List models with their data, scores and terms.

    \b
    geodamage models
    geodamage models burn.safetensors --onnx burn.onnx
    """
    from geodamage.networks import bundled_models, load_model
    from geodamage.training.recipes import bundled_recipes, load_recipe

    if recipes:
        click.echo(
            "\n".join(f"{name:<22}{load_recipe(name).description}" for name in bundled_recipes())
        )
    elif onnx:
        if len(names) != 1:
            raise click.UsageError("--onnx exports one model; name it.")
        options.say("\n".join(map(str, load_model(names[0]).export(onnx, overwrite))))
    else:
        click.echo("\n\n".join(load_model(name).summary() for name in names or bundled_models()))
