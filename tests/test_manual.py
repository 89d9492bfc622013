"""The manual stays true: its tutorial runs, its reference is current, and its links hold."""

import re
import runpy
import shutil
import threading

import geopandas as gpd
import pytest
from helpers import OUTLINES, ROOT

import geodamage

DOCS = ROOT / "docs"
KEYS = {"no-damage": "1", "destroyed": "4"}


def give_verdicts(folder, visit, count):
    """Do what the tutorial asks on the review page, as a reader who makes no mistake."""
    truth = gpd.read_file(OUTLINES)["grade"]
    with geodamage.review(folder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = visit(server.url, bypass_csp=True)
        page.wait_for_selector("#task:has-text('The model says')")
        page.get_by_role("button", name="Random sample").click()
        page.wait_for_function(r"/^Building \d+\.$/.test(task.textContent)")
        key = None
        for _ in range(count):
            shown = "(old) => single.dataset.key !== old && !single.hidden && single.dataset.key"
            key = page.wait_for_function(shown, arg=key).json_value()
            page.keyboard.press(KEYS[truth[int(key.split("-")[1]) - 1]])
        page.wait_for_selector("#saved:text('All saved')")
        page.close()
        server.shutdown()


def test_the_tutorial_leads_to_a_reviewed_report(run, visit, tmp_path):
    shutil.copytree(ROOT / "data", "data")
    for arguments in runpy.run_path(DOCS / "make_tutorial_pictures.py")["commands"]():
        if arguments[0] == "review":
            give_verdicts(*arguments[1:], visit, 15)
        else:
            run(*arguments)
    named = re.findall(r"`(?:suburb/)?(\w+\.\w+)`", (DOCS / "tutorial.md").read_text("utf-8"))
    assert set(named) <= {path.name for path in tmp_path.glob("*/*")}
    assert len(gpd.read_file("suburb/reviews.gpkg", layer="reviews")) == 15
    report = visit(tmp_path / "suburb/report.html").inner_text("body")
    assert "Oak Fire" in report and "corrected" in report.lower()


def test_the_reference_is_current():
    built = runpy.run_path(DOCS / "make_api.py")["page"]()
    assert (DOCS / "api.md").read_text("utf-8") == built, "Run: python docs/make_api.py"


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!\w+:)([^#)]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
