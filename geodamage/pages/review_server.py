"""The review page's server. It answers only its own page, and on loopback only unless shared."""

from __future__ import annotations

import logging
import secrets
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from http import HTTPStatus
from importlib.resources import files
from typing import Any, Self

import flask
import msgspec
import psutil
from cheroot import wsgi

from ..errors import GeodamageError, OptionError, OutputError, require_range
from . import review_messages as messages
from .rendering import asset, render
from .review_state import Desk
from .review_views import OutOfDateError

__all__ = ["ReviewServer"]

log = logging.getLogger(__name__)
LOOPBACK, EVERY_ADDRESS = "127.0.0.1", "0.0.0.0"
_THREADS, _CONNECTIONS = 12, 128
_LONGEST_BODY = 1_000_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; connect-src 'self'; "
    "script-src 'self'; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_KINDS = {".js": "text/javascript", ".css": "text/css"}


def _may_answer(request: flask.Request, token: str) -> bool:
    """Refuse other sites, whether they call directly or through a name rebound to loopback."""
    own_origin = f"http://{request.host}"
    from_here = request.headers.get("Origin", own_origin) == own_origin
    not_embedded = request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
    if not token:
        return from_here and not_embedded and request.host.split(":")[0] in (LOOPBACK, "localhost")
    has_token = secrets.compare_digest(request.path.split("/")[1].encode(), token.encode())
    # A shared link is usually clicked in a mail or a chat, which is another site.
    follows_link = request.method == "GET" and request.path == f"/{token}/"
    return has_token and from_here and (not_embedded or follows_link)


def _text(message: str, status: HTTPStatus) -> flask.Response:
    return flask.Response(message, status, mimetype="text/plain")


def _refusal(error: Exception) -> flask.Response:
    if isinstance(error, OutOfDateError):
        return _text(str(error), HTTPStatus.CONFLICT)
    if isinstance(error, OutputError):  # Such as a locked file. The page keeps trying.
        return _text(str(error), HTTPStatus.SERVICE_UNAVAILABLE)
    return _text(str(error), HTTPStatus.BAD_REQUEST)


def _picture(content: bytes) -> flask.Response:
    headers = {"Cache-Control": "private, max-age=600"}
    return flask.Response(content, mimetype="image/jpeg", headers=headers)


def _routes(desk: Desk, shared: bool) -> flask.Blueprint:
    routes = flask.Blueprint("review", __name__)
    actions: dict[str, tuple[type, Callable[[Any], object]]] = {
        "status": (messages.Visit, desk.status),
        "progress": (messages.Visit, desk.progress),
        "next": (messages.Ask, desk.next_items),
        "earlier": (messages.Search, desk.earlier),
        "map": (messages.Window, desk.on_map),
        "save": (messages.Save, desk.save),
        "undo": (messages.Undo, desk.undo),
        "define": (messages.NewColumn, desk.define),
        "prepare": (messages.Visit, desk.prepare),
        "keep": (messages.Visit, desk.keep),
        "restore": (messages.Visit, desk.restore),
    }
    leaflet = files("xstatic.pkg.leaflet") / "data"
    sources = {f"leaflet{end}": (leaflet / f"leaflet{end}").read_text("utf-8") for end in _KINDS}
    for file in (files(__package__) / "web").iterdir():
        if file.name.startswith("review") and file.name.endswith(tuple(_KINDS)):
            sources[file.name] = asset(file.name)

    @routes.get("/")
    def page() -> str:
        return render("review.html", shared=shared)

    @routes.get("/<name>.<any(js, css):ending>")
    def source(name: str, ending: str) -> flask.Response:
        text = sources.get(f"{name}.{ending}") or flask.abort(HTTPStatus.NOT_FOUND)
        return flask.Response(text, mimetype=_KINDS[f".{ending}"])

    @routes.get("/chip/<key>/<any(pre, post):date>")
    def chip(key: str, date: str) -> flask.Response:
        shots = desk.views.shots(msgspec.convert(key, messages.Key))
        return _picture((shots.get(date) or flask.abort(HTTPStatus.NOT_FOUND)).jpeg())

    @routes.get("/tile/<key>/<date>/<int(signed=True):zoom>/<int:x>/<int:y>")
    def tile(key: str, date: str, zoom: int, x: int, y: int) -> flask.Response:
        require_range("The zoom", zoom, -24, 8)
        views = desk.views
        if key != views.map_key or date not in views.scenes:
            raise OutOfDateError
        return _picture(views.tile(date, zoom, x, y))

    @routes.post(f"/<any({', '.join(actions)}):name>")
    def act(name: str) -> flask.Response:
        if not flask.request.is_json:
            flask.abort(HTTPStatus.BAD_REQUEST)
        kind, action = actions[name]
        answer = action(msgspec.json.decode(flask.request.data, type=kind))
        return flask.Response(msgspec.json.encode(answer), mimetype="application/json")

    return routes


def _application(desk: Desk, token: str) -> flask.Flask:
    application = flask.Flask(__name__, static_folder=None)
    application.config["MAX_CONTENT_LENGTH"] = _LONGEST_BODY
    application.register_blueprint(_routes(desk, bool(token)), url_prefix=f"/{token}")
    application.register_error_handler(GeodamageError, _refusal)
    application.register_error_handler(msgspec.DecodeError, _refusal)

    @application.before_request
    def guard() -> flask.Response | None:
        if _may_answer(flask.request, token):
            return None
        return _text("Open the whole link that geodamage review printed.", HTTPStatus.FORBIDDEN)

    @application.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    return application


class _Server(wsgi.Server):
    def error_log(self, msg: str = "", level: int = 20, traceback: bool = False) -> None:
        log.debug(msg, exc_info=traceback)

    def prepare_in_background(self) -> None:
        """Listen. Threads that a daemon starts are daemons, so they never keep Python running."""
        prepared: Future[None] = Future()

        def prepare() -> None:
            try:
                self.prepare()
                prepared.set_result(None)
            except Exception as error:
                prepared.set_exception(error)

        threading.Thread(target=prepare, daemon=True).start()
        prepared.result()


class ReviewServer:
    """Listens from the moment that it is made. Use it in a `with` block, or call `server_close`."""

    def __init__(self, desk: Desk, port: int = 0, share: bool = False) -> None:
        require_range("--port", port, 0, 65535)
        self.desk = desk
        self._token = secrets.token_urlsafe(24) if share else ""
        address = (EVERY_ADDRESS if share else LOOPBACK, port)
        application = _application(desk, self._token)
        self._server = _Server(address, application, _THREADS, request_queue_size=_CONNECTIONS)
        self._server.keep_alive_conn_limit = _CONNECTIONS
        self._server.expiration_interval = 0.1
        try:
            self._server.prepare_in_background()
        except OSError:
            raise OptionError(
                f"Cannot listen on port {port}, which is in use or reserved; "
                "give another --port, or none."
            ) from None
        self.server_address: tuple[str, int] = self._server.bind_addr
        self.server_port = self.server_address[1]

    def _link(self, host: str) -> str:
        path = f"{self._token}/" if self._token else ""
        return f"http://{host}:{self.server_port}/{path}"

    @property
    def url(self) -> str:
        """The page's address on this computer."""
        return self._link(LOOPBACK)

    @property
    def shared_urls(self) -> list[str]:
        """The page's address on each network that this computer is on, if it is shared."""
        if not self._token:
            return []
        addresses = [each for card in psutil.net_if_addrs().values() for each in card]
        hosts = [each.address for each in addresses if each.family == socket.AF_INET]
        return [self._link(host) for host in hosts if not host.startswith(("127.", "169.254."))]

    def serve_forever(self) -> None:
        """Answer the page until `shutdown` is called or Ctrl-C is pressed."""
        self._server.serve()

    def shutdown(self) -> None:
        """Stop answering."""
        self._server.stop()

    def server_close(self) -> None:
        """Stop answering, and bring the folder's map and exports up to date."""
        self.shutdown()
        self.desk.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.server_close()
