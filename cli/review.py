from __future__ import annotations

import webbrowser
from contextlib import suppress

import click

import geodamage

from . import options


@click.command("review")
@options.assessment
@click.option(
    "--port", type=int, default=0, metavar="N", help="Port on 127.0.0.1.  [default: any free one]"
)
@click.option("--browser/--no-browser", default=True, help="Open the page.  [default: yes]")
@options.verbosity
def command(assessment: str, port: int, browser: bool) -> None:
    """Check grades by eye in a local page, one key a grade.

    \b
    geodamage review after-assessment
    """
    with geodamage.review(assessment, port=port) as server:
        click.echo(f"Review at {server.url} and stop with Ctrl-C. Each verdict is saved at once.")
        if browser:
            webbrowser.open(server.url)
        with suppress(KeyboardInterrupt):
            server.serve_forever()
    options.say(
        f"{geodamage.Assessment(assessment).summary()}\nRun geodamage map and geodamage report to "
        "show the verdicts there."
    )
