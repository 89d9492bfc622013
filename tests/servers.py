"""A web server on loopback that serves a folder, records what is asked of it, and can misbehave."""

import hashlib
import http.server
import json
import re
import threading
from contextlib import contextmanager, suppress
from urllib.parse import parse_qsl, unquote, urlsplit


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.server.sent += len(body)
            self.wfile.write(body)

    def do_GET(self):
        server, address = self.server, urlsplit(self.path)
        self.file = unquote(address.path).lstrip("/")
        self.query = dict(parse_qsl(address.query))
        if self.command == "POST":
            self.query |= json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        self.start, self.end = map(int, wanted.groups()) if wanted else (0, 0)
        server.asked.append(self.file)
        with suppress(ConnectionError):
            if server.interfere(self):
                return
            if not (server.folder / self.file).is_file():
                return self.answer(404)
            data = (server.folder / self.file).read_bytes()
            tag = f'"{hashlib.sha256(data).hexdigest()}"'
            if self.headers.get("If-None-Match") == tag:
                return self.answer(304)
            if not (wanted and server.ranges):
                return self.answer(200, data, ETag=tag)
            part = data[self.start : self.end + 1]
            span = f"bytes {self.start}-{self.start + len(part) - 1}/{len(data)}"
            self.answer(206, part, Content_Range=span, ETag=tag)

    do_HEAD = do_POST = do_GET


class Server(http.server.ThreadingHTTPServer):
    """`interfere` sees each request first, and returns true if it has dealt with it."""

    request_queue_size = 64

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder = folder
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ranges = True
        self.interfere = lambda request: False
        self.asked = []
        self.sent = 0
        self.stopped = threading.Event()

    def stop(self):
        if not self.stopped.is_set():
            self.stopped.set()
            self.shutdown()
            self.server_close()


@contextmanager
def serving(folder):
    server = Server(folder)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    try:
        yield server
    finally:
        server.stop()
