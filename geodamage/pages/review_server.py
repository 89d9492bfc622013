"""The review page's server. It listens on loopback only, and answers only its own page."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from ..errors import GeodamageError, OptionError, require_range
from ..palette import GRADE_COLOURS, NOT_ASSESSED_COLOUR, VERDICTS
from .rendering import asset, render
from .review_state import Desk

__all__ = ["ReviewServer"]

log = logging.getLogger(__name__)
_LONGEST_BODY = 4096
_POLICY = (
    "default-src 'none'; img-src 'self'; connect-src 'self'; script-src 'self'; "
    "style-src 'unsafe-inline'; frame-ancestors 'none'"
)


class ReviewServer(ThreadingHTTPServer):
    def __init__(self, desk: Desk, port: int = 0) -> None:
        require_range("--port", port, 0, 65535)
        self.desk = desk
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise OptionError(
                f"Cannot listen on port {port} ({error.strerror}); give another --port, or none."
            ) from None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/"


class _Handler(BaseHTTPRequestHandler):
    server: ReviewServer
    timeout = 30

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)

    def _is_own_page(self) -> bool:
        """Refuse other sites, whether they call directly or through a name rebound to loopback."""
        hosts = [f"{name}:{self.server.server_port}" for name in ("127.0.0.1", "localhost")]
        host = self.headers.get("Host")
        same_origin = self.headers.get("Origin", f"http://{host}") == f"http://{host}"
        return (
            host in hosts
            and same_origin
            and self.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
        )

    def _answer(self, make: Callable[[], tuple[str, bytes]]) -> None:
        status, kind, body = HTTPStatus.FORBIDDEN, "text/plain", b"This page only answers itself."
        if self._is_own_page():
            try:
                status, (kind, body) = HTTPStatus.OK, make()
            except GeodamageError as error:
                status, body = HTTPStatus.BAD_REQUEST, str(error).encode()
            except (LookupError, ValueError, TypeError, AttributeError):
                status, body = (
                    HTTPStatus.BAD_REQUEST,
                    b"The request is not one that this page makes.",
                )
        self.send_response(status)
        headers = {
            "Content-Type": kind,
            "Content-Length": len(body),
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            "Content-Security-Policy": _POLICY,
            "Cross-Origin-Resource-Policy": "same-origin",
        }
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def _state(self, mode: str) -> tuple[str, bytes]:
        return "application/json", json.dumps(self.server.desk.state(mode)).encode()

    def _get(self) -> tuple[str, bytes]:
        address, desk = urlsplit(self.path), self.server.desk
        query = dict(parse_qsl(address.query))
        if address.path == "/":
            colours = [*GRADE_COLOURS, "#ffffff", NOT_ASSESSED_COLOUR]
            page = render(
                "review.html",
                verdicts=list(zip(VERDICTS, colours, strict=True)),
                dates=[d for d in ("pre", "post") if d in desk.scenes],
            )
            return "text/html; charset=utf-8", page.encode()
        if address.path == "/review.js":
            return "text/javascript; charset=utf-8", asset("review.js").encode()
        if address.path == "/chip":
            return "image/jpeg", desk.chip(
                query["kind"], int(query["index"]), query["date"], query.get("outlines") != "false"
            )
        return {"/state": self._state}[address.path](query["mode"])

    def _post(self) -> tuple[str, bytes]:
        if self.headers.get_content_type() != "application/json":
            raise ValueError
        desk = self.server.desk
        body = json.loads(
            self.rfile.read(min(abs(int(self.headers["Content-Length"])), _LONGEST_BODY))
        )
        actions: dict[str, Callable[[], None]] = {
            "/judge": lambda: desk.judge(int(body["index"]), body["verdict"], body["mode"]),
            "/add": lambda: desk.add(
                int(body["index"]), float(body["x"]), float(body["y"]), body["verdict"]
            ),
            "/finish": lambda: desk.finish(int(body["index"])),
            "/undo": desk.undo,
        }
        desk.state(body["mode"])
        actions[self.path]()
        return self._state(body["mode"])

    def do_GET(self) -> None:
        self._answer(self._get)

    def do_POST(self) -> None:
        self._answer(self._post)
