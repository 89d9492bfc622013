"""Drives the review server as its page does."""

import http.client
import itertools
import json
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import geodamage

_actions = itertools.count()


@contextmanager
def serving(folder, **options):
    with geodamage.review(folder, **options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def request(url, body=None, **headers):
    """Return the status and the content of an answer."""
    address = urlsplit(url)
    assert address.hostname == "127.0.0.1"
    connection = http.client.HTTPConnection(address.hostname, address.port)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers = {"Content-Type": "application/json", **headers}
    connection.request("POST" if body else "GET", address.path, body and json.dumps(body), headers)
    response = connection.getresponse()
    content = response.read()
    connection.close()
    return response.status, content


class Tab:
    """One reviewer's browser tab."""

    def __init__(self, url, reviewer="Ann", column="damage"):
        self.url = url
        self.visit = {"tab": f"tab of {reviewer}", "reviewer": reviewer, "column": column}

    def send(self, path, **values):
        return request(self.url + path, {**self.visit, "action": str(next(_actions)), **values})

    def ask(self, path, **values):
        status, content = self.send(path, **values)
        assert status == 200, content
        return json.loads(content)

    def next(self, queue, count=1):
        return self.ask("next", queue=queue, count=count)

    def judge(self, items, verdict_of, sample=False):
        """Give buildings a verdict, or the one that a function gives for their id."""
        pick = verdict_of if callable(verdict_of) else lambda _: verdict_of
        verdicts = {item["key"]: pick(item["building_id"]) for item in items}
        return self.ask("save", verdicts=verdicts, sample=sample)

    def sample(self, count, verdict_of):
        """Work through the random sample, and find no missed building."""
        items = self.next("sample", count)
        for item in items:
            if item["building_id"] is None:
                self.ask("save", cell=item["key"], sample=True)
        self.judge([item for item in items if item["building_id"]], verdict_of, sample=True)
        return items
