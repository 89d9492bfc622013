"""Follow the tutorial on the synthetic sample, and save its pictures again. It needs Chromium.

python docs/make_tutorial_pictures.py
"""

import contextlib
import io
import re
import shlex
import shutil
import tempfile
import threading
from pathlib import Path

from geodamage_cli import main
from PIL import Image
from playwright.sync_api import sync_playwright

import geodamage

DOCS = Path(__file__).resolve().parent
WINDOW = {"width": 1200, "height": 760}
SHOWN_WIDTH = 900


def commands():
    """Return the arguments of each command that the tutorial tells its reader to run."""
    text = (DOCS / "tutorial.md").read_text("utf-8")
    blocks = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    return [shlex.split(line)[1:] for line in blocks.splitlines()]


def save(page, name):
    page.wait_for_timeout(1500)
    picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    picture.thumbnail((SHOWN_WIDTH, picture.height), Image.Resampling.LANCZOS)
    picture.save(DOCS / f"tutorial-{name}.jpg", quality=75, optimize=True)


def show_map(page, folder):
    page.goto(Path(folder, "map.html").resolve().as_uri())
    save(page, "map")


def show_review(page, folder):
    with geodamage.review(folder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.goto(server.url)
        page.wait_for_function("single.dataset.key")
        save(page, "review")
        page.goto("about:blank")
        server.shutdown()


def show_report(page, folder):
    page.goto(Path(folder, "report.html").resolve().as_uri())
    save(page, "report")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
        sync_playwright() as playwright,
    ):
        shutil.copytree(DOCS.parent / "data", "data")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport=WINDOW, bypass_csp=True)
        for arguments in commands():
            if arguments[0] == "review":
                show_map(page, arguments[1])
                show_review(page, arguments[1])
            else:
                main(arguments)
            if arguments[0] == "report":
                show_report(page, arguments[1])
