from __future__ import annotations

import webbrowser
from contextlib import suppress

import click

import geodamage

from . import options


@click.command("review")
@options.assessment
@click.option(
    "--share",
    is_flag=True,
    help="Let colleagues on the local network review too. Anyone who has the link can see the "
    "imagery and change verdicts.",
)
@click.option(
    "--port", type=int, default=0, metavar="N", help="The port to use.  [default: any free one]"
)
@click.option("--browser/--no-browser", default=True, help="Open the page.  [default: yes]")
@options.verbosity
def command(assessment: str, share: bool, port: int, browser: bool) -> None:
    """Check grades by eye in a web page, which learns from your verdicts.

    \b
    geodamage review after-assessment
    geodamage review after-assessment --share
    """
    with geodamage.review(assessment, port=port, share=share) as server:
        click.echo(f"Review at {server.url} and stop with Ctrl-C. Each verdict is saved at once.")
        for url in server.shared_urls:
            click.echo(f"Colleagues on this network can open {url}")
        if browser:
            webbrowser.open(server.url)
        with suppress(KeyboardInterrupt):
            server.serve_forever()
    options.say(geodamage.Assessment(assessment).summary())
