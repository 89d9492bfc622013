"""`geodamage describe`: the commands' declarations as JSON, from which a program builds forms."""

from __future__ import annotations

import inspect
import json
from typing import Any

import click

from geodamage import __version__

FORMAT = 1


def _parameter(parameter: click.Parameter) -> dict[str, Any]:
    info = parameter.to_info_dict()
    is_option = isinstance(parameter, click.Option)
    return {
        "name": parameter.name,
        "flag": max(parameter.opts, key=len) if is_option else None,
        "opposite_flag": next(iter(parameter.secondary_opts), None),
        "type": info["type"]["param_type"].removesuffix("Range").lower(),
        "choices": list(info["type"].get("choices", ())),
        "metavar": parameter.metavar or "",
        "help": info.get("help") or "",
        "default": info["default"] if isinstance(info["default"], str | int | float) else None,
        "required": parameter.required,
        "multiple": parameter.multiple or parameter.nargs == -1,
    }


def _command(described: click.Command) -> dict[str, Any]:
    # A help text's examples follow the mark \b, and are for the command line alone.
    prose = inspect.cleandoc(described.help or "").partition("\b")[0]
    return {
        "help": prose.strip(),
        "parameters": [_parameter(each) for each in described.params if each.expose_value],
    }


@click.command("describe", hidden=True)
@click.pass_context
def command(context: click.Context) -> None:
    """Print every command and its parameters as JSON."""
    group = context.find_root().command
    assert isinstance(group, click.Group)
    commands = {name: _command(each) for name, each in group.commands.items() if not each.hidden}
    click.echo(json.dumps({"format": FORMAT, "version": __version__, "commands": commands}))
