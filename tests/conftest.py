import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from geodamage_cli import main
from helpers import AFTER, BEFORE, OUTLINES
from hypothesis import settings

import geodamage
from geodamage.networks import graphs
from geodamage.networks.answers import ExportError

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GEODAMAGE_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real():
    """The folder of real data."""
    folder = os.environ.get("GEODAMAGE_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("GEODAMAGE_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture
def run(capsys):
    """Run a command, which must succeed, and return what it printed."""

    def run(*arguments):
        main([str(argument) for argument in arguments])
        return capsys.readouterr().out

    return run


@pytest.fixture
def refused(capsys, tmp_path):
    """Run a command, which must fail in one line and leave nothing behind, and return the line."""

    def refused(*arguments):
        before = set(tmp_path.rglob("*"))
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        message = capsys.readouterr().err
        assert stop.value.code != 0
        assert message.startswith("Error: ") and message.count("\n") == 1, message
        assert set(tmp_path.rglob("*")) == before
        return message

    return refused


@pytest.fixture(scope="session")
def spawn():
    """Start a command in a process of its own."""

    def spawn(*arguments, **options):
        command = [sys.executable, "-m", "geodamage_cli", *map(str, arguments)]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
        )

    return spawn


@pytest.fixture(scope="session")
def detected(tmp_path_factory):
    """The sample assessed from both dates. Do not change it."""
    folder = tmp_path_factory.mktemp("run") / "detected"
    return geodamage.infer(AFTER, pre=BEFORE, output=folder, device="cpu")


@pytest.fixture(scope="session")
def given(tmp_path_factory):
    """The sample assessed with its true outlines. Do not change it."""
    return geodamage.infer(
        AFTER, pre=BEFORE, buildings=OUTLINES, output=tmp_path_factory.mktemp("run") / "given"
    )


@pytest.fixture
def copy_of(tmp_path):
    return lambda assessment: Path(
        shutil.copytree(assessment.folder, tmp_path / assessment.folder.name)
    )


@pytest.fixture
def in_torch(monkeypatch):
    """Spare the seconds that an export to ONNX takes."""

    def refuse(*_):
        raise ExportError("not in this test")

    monkeypatch.setattr(graphs, "graph_for", refuse)


@pytest.fixture(scope="session")
def qgis_python():
    """A Python that can import QGIS."""
    for folder in os.get_exec_path():
        python = shutil.which("python3", path=folder)
        probe = [python, "-c", "import qgis.core"]
        if python and not subprocess.run(probe, capture_output=True).returncode:
            return python
    pytest.skip("No Python on PATH has QGIS")


@pytest.fixture(scope="session")
def browser():
    program = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not program:
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Open a page. It must raise no error, and ask for nothing but its own files."""
    problems, contexts = [], []

    def visit(address, **options):
        address = address if isinstance(address, str) else address.resolve().as_uri()
        contexts.append(browser.new_context(offline=address.startswith("file:"), **options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on(
            "request",
            lambda r: r.url.startswith(("file:", "data:", address)) or problems.append(r.url),
        )
        page.goto(address)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not problems
