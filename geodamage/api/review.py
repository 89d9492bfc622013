"""`geodamage.review`: serves the page on which people check grades."""

from __future__ import annotations

import os

from ..pages.review_server import ReviewServer
from ..pages.review_state import Desk
from .assessment import Assessment

__all__ = ["review"]


def review(assessment: str | os.PathLike[str], *, port: int = 0) -> ReviewServer:
    """Return the review page's server, listening at its `url`. Run it with `serve_forever()`."""
    return ReviewServer(Desk(Assessment(assessment)), port)
