"""HTTP over a poor connection: time-outs, a few retries, true messages and a cache on disk.

No message of this module holds a URL's password or query, which is where tokens are.
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote, urlsplit

import platformdirs

from .errors import GeodamageError, OptionError
from .files import safe_name

if TYPE_CHECKING:
    import requests

__all__ = [
    "RemoteError",
    "cache_folder",
    "digest",
    "display_name",
    "download",
    "fetch",
    "forget_outages",
    "is_down",
    "is_url",
    "pieces",
    "store",
    "timeout",
    "without_secrets",
]

T = TypeVar("T")
log = logging.getLogger(__name__)

PAUSES = (0.5, 2.0)
"""Seconds to wait before each further attempt."""
_TIMEOUT = 15.0
_LONGEST_PAUSE = 30.0
_SLOWEST_BYTES_A_SECOND = 500
_OUTAGE_SECONDS = 60
_PASSING_FAULTS = (408, 425, 429, 500, 502, 503, 504)
_SECRETS = re.compile(r"(\b[a-z][a-z0-9]+://)(?:[^/?\s]*@)?([^?\s]*)(?:\?[^\s}]*)?", re.IGNORECASE)
_local = threading.local()
_outages: dict[str, float] = {}


class RemoteError(Exception):
    """A request failed. `passing` is true if the same request may well succeed later."""

    def __init__(self, url: str, problem: str, passing: bool = False) -> None:
        super().__init__(f"Cannot fetch {display_name(url)}: {problem}.")
        self.passing = passing


def is_url(path: str) -> bool:
    return path.lower().startswith(("http://", "https://"))


def without_secrets(text: str) -> str:
    """Return text in which no URL has a password or a query."""
    return _SECRETS.sub(r"\1\2", text)


def display_name(path: str) -> str:
    """Return a path fit for outputs and messages: a URL loses its password and its query."""
    return without_secrets(path.split("?")[0]) if "://" in path else path


def digest(*parts: object) -> str:
    """Return a name for the cache, from which its parts cannot be read back."""
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:32]


def cache_folder() -> Path:
    """Return the folder that keeps what was fetched."""
    chosen = os.environ.get("GEODAMAGE_CACHE")
    return Path(chosen or platformdirs.user_cache_dir("geodamage"), "downloads")


def store(path: Path, content: Iterable[bytes]) -> None:
    """Write a file of the cache, which appears whole or not at all."""
    cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            file.writelines(content)
        os.replace(draft, path)
    except PermissionError:
        # Windows will not replace a file that another thread has stored and is now reading.
        if not path.exists():
            raise
    finally:
        draft.unlink(missing_ok=True)


def timeout() -> float:
    """Return the seconds for which a server may stay silent."""
    text = os.environ.get("GEODAMAGE_TIMEOUT") or str(_TIMEOUT)
    if not re.fullmatch(r"\d*\.?\d+", text) or not float(text):
        raise OptionError(f"GEODAMAGE_TIMEOUT is {text!r}; set it to a number of seconds.")
    return float(text)


def is_down(url: str) -> bool:
    """Tell whether a URL's server failed just now, so that the cache should serve at once."""
    return time.monotonic() < _outages.get(urlsplit(display_name(url)).netloc, 0)


def forget_outages() -> None:
    """Let the next request try every server again."""
    _outages.clear()


def _note_outage(url: str) -> None:
    _outages[urlsplit(display_name(url)).netloc] = time.monotonic() + _OUTAGE_SECONDS


def _refusal(url: str, status: int) -> RemoteError:
    phrase = {known.value: known.phrase for known in HTTPStatus}.get(status, "")
    answer = f"the server answered {status} {phrase}".rstrip()
    if status in _PASSING_FAULTS:
        return RemoteError(url, f"{answer}; try again later", passing=True)
    if status in (401, 403):
        return RemoteError(url, f"{answer}; access is denied, so ask for a new link or token")
    return RemoteError(url, f"{answer}; check the address")


def _breakdown(url: str, error: Exception) -> RemoteError:
    """Describe a failure in our own words, because the library's words quote the whole URL."""
    import requests
    from urllib3 import exceptions

    again = "check your connection and run the command again"
    if isinstance(error, requests.exceptions.SSLError):
        return RemoteError(url, "the secure connection failed; check the address and your proxy")
    if isinstance(error, requests.Timeout | exceptions.TimeoutError | TimeoutError):
        problem = f"the request timed out after {timeout():g} seconds without data; {again}"
    elif isinstance(error, requests.ConnectionError):
        problem = f"the server cannot be reached; {again}"
    elif isinstance(error, exceptions.ProtocolError | ConnectionError):
        problem = f"the connection broke before the answer was complete; {again}"
    else:
        return RemoteError(url, f"the request failed ({type(error).__name__}); check the address")
    return RemoteError(url, problem, passing=True)


def pieces(response: requests.Response) -> Iterator[bytes]:
    """Yield an answer's bytes as they arrive. A mere trickle counts as silence."""
    allowed = timeout()
    deadline = time.monotonic() + allowed
    while piece := response.raw.read1(2**16, decode_content=True):
        now = time.monotonic()
        deadline = min(deadline + len(piece) / _SLOWEST_BYTES_A_SECOND, now + allowed)
        if now > deadline:
            raise TimeoutError
        yield piece


def fetch(
    url: str,
    consume: Callable[[requests.Response], T],
    headers: Mapping[str, str] | None = None,
    body: Any = None,
) -> T:
    """Make a request, and return what `consume` makes of the answer, or raise `RemoteError`.

    With a `body`, which is sent as JSON, the request is a POST. A passing fault is tried again,
    even one that arises while `consume` reads.
    """
    import requests
    from urllib3.exceptions import HTTPError

    if not hasattr(_local, "session"):
        _local.session = requests.Session()
    method = "GET" if body is None else "POST"
    pauses = list(PAUSES)
    while True:
        asked_to_wait = ""
        try:
            with _local.session.request(
                method, url, headers=headers, json=body, timeout=timeout(), stream=True
            ) as response:
                if response.ok:
                    return consume(response)
                asked_to_wait = response.headers.get("Retry-After", "")
                failure = _refusal(url, response.status_code)
        except (requests.RequestException, HTTPError, TimeoutError, ConnectionError) as error:
            failure = _breakdown(url, error)
        if not failure.passing:
            raise failure
        if not pauses:
            _note_outage(url)
            raise failure
        pause = pauses.pop(0)
        time.sleep(min(int(asked_to_wait), _LONGEST_PAUSE) if asked_to_wait.isdigit() else pause)


def download(
    url: str,
    error: type[GeodamageError] = GeodamageError,
    headers: Mapping[str, str] | None = None,
    body: Any = None,
) -> Path:
    """Return a whole file from the cache, under its own name, fetched anew if it has changed.

    If the server cannot be reached, an earlier copy serves. Failures are raised as `error`.
    """
    folder = cache_folder() / "files" / digest(url, headers, body)
    path = folder / safe_name(unquote(urlsplit(url).path.rstrip("/").rpartition("/")[2]))
    conditions = folder / ".conditions"

    def save(response: requests.Response) -> None:
        if response.status_code == HTTPStatus.NOT_MODIFIED:
            return
        store(path, pieces(response))
        tag = response.headers.get("ETag")
        store(conditions, [json.dumps({"If-None-Match": tag} if tag else {}).encode()])

    is_cached = path.exists() and conditions.exists()
    if is_cached and is_down(url):
        return path
    sent = json.loads(conditions.read_bytes()) if is_cached and body is None else {}
    try:
        fetch(url, save, {**sent, **(headers or {})}, body)
    except RemoteError as failure:
        if not (is_cached and failure.passing):
            raise error(str(failure)) from None
        log.warning("%s cannot be reached, so the copy fetched earlier is used.", display_name(url))
    return path
