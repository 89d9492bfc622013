"""`geodamage.review`: serves the page on which people check grades."""

from __future__ import annotations

import os
from functools import partial

from ..errors import OptionError
from ..pages.review_server import ReviewServer
from ..pages.review_state import Desk, FolderSteps
from ..pipeline import adapting
from ..pipeline.upkeep import refresh
from ..workers import worker_count
from .assessment import Assessment

__all__ = ["review"]


def review(
    assessment: str | os.PathLike[str], *, port: int = 0, share: bool = False
) -> ReviewServer:
    """Return the server of the page on which people check an assessment's grades.

    Args:
        assessment: A folder that `infer` wrote. Its imagery must still be where it was.
        port: The port to listen on. By default it is any free one.
        share: Serve the local network too, behind a link that cannot be guessed. By default only
            this computer can open the page.

    Returns:
        A server that listens at its `url`. Run it with `serve_forever()`, and stop it from another
        thread with `shutdown()`. With `share`, its `shared_urls` are the links for colleagues.
        Closing it, as a `with` block does, brings the folder's map and exports up to date.

    Raises:
        ImageryError: The imagery cannot be opened.
        OptionError: The folder has no damage grades, or the port is taken.
        OutputError: The folder is not an assessment.

    Example:
        >>> with geodamage.review("suburb") as server:
        ...     print(server.url)
        http://127.0.0.1:.../
    """
    stored, workers = Assessment(assessment), worker_count(None)
    if stored.task != "damage":
        raise OptionError(
            f"{stored.folder} has no damage grades to review; run infer with the damage model."
        )
    steps = FolderSteps(
        store_features=partial(adapting.store_features, workers=workers),
        keep=partial(adapting.keep, workers=workers),
        keep_column=adapting.keep_column,
        undo=partial(adapting.undo, workers=workers),
        refresh=partial(refresh, workers=workers),
    )
    return ReviewServer(Desk(stored.folder, steps), port, share)
