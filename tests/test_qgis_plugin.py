"""Installs the plugin from its zip into real QGIS, and uses it as an analyst would."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import geopandas as gpd
import platformdirs
import pytest
from helpers import AFTER, BEFORE, OUTLINES, ROOT, at, read, save

import geodamage
from geodamage import progress
from geodamage.palette import UNSURE, VERDICTS

# Each setting has had two names. With these, QGIS asks nothing of the network.
OFFLINE = """\
[core]
NewsFeed\\httpsfeedqgisorg\\disabled=true
httpsfeedqgisorg\\disabled=true
[qgis]
checkVersion=false
[plugins]
automatically-check-for-updates=false
[fonts]
downloadMissingFonts=false
[PythonPlugins]
processing=true
"""
SCREEN = ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1400x1000x24"]
STEPS = [
    "it_offers_to_set_up_and_installs",
    "forms_have_the_commands_own_parameters",
    "the_dialog_assesses_the_selection_and_loads_it_styled",
    "a_key_gives_a_verdict_that_can_be_undone",
    "review_opens_its_page",
    "update_replaces_files_that_are_open",
    "a_cancelled_run_resumes_on_the_canvas_extent",
    "chips_report_and_spread_run",
    "errors_are_one_clear_line",
    "it_unloads_and_used_no_network",
]


def launcher_wheel(folder):
    """Return a wheel whose command runs the geodamage under test, and which needs no download."""
    code = (
        "import os, sys\n"
        "def main():\n"
        f"    os.environ['PYTHONPATH'] = {os.environ.get('PYTHONPATH', '')!r}\n"
        f"    python = {sys.executable!r}\n"
        "    os.execv(python, [python, '-m', 'geodamage_cli', *sys.argv[1:]])\n"
    )
    info = "geodamage-1.0.dist-info"
    path = folder / "geodamage-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("launcher.py", code)
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: geodamage\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/entry_points.txt", "[console_scripts]\ngeodamage = launcher:main\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A home folder in which QGIS has taken every step of `qgis_plugin_steps.py`."""
    command = shlex.split(os.environ.get("GEODAMAGE_TEST_QGIS", "qgis"))
    if not (shutil.which(command[0]) and shutil.which("xvfb-run")):
        pytest.skip("QGIS and xvfb-run are not both on PATH")
    home = tmp_path_factory.mktemp("desk")
    settings = home / "config/profiles/default/QGIS/QGIS3.ini"
    settings.parent.mkdir(parents=True)
    settings.write_text(OFFLINE)
    build = [sys.executable, ROOT / "qgis_plugin/build.py", "--wheel", launcher_wheel(home)]
    subprocess.run([*build, "-o", home / "plugin.zip"], check=True)
    for name, raster, date in (
        ("before", BEFORE, "2024-06-01"),
        ("after", AFTER, "2024-09-15"),
        ("later", AFTER, "2024-09-17"),
    ):
        save(home / f"{name}-{date}.tif", read(raster)[:, :320, 300:620], at(300, 0))
    folders = os.environ["PATH"].split(os.pathsep)
    environment = {
        **os.environ,
        "PATH": os.pathsep.join(f for f in folders if not shutil.which("geodamage", path=f)),
        "HOME": str(home),
        "XDG_RUNTIME_DIR": str(home),
        "XDG_CACHE_HOME": platformdirs.user_cache_dir(),
        "XDG_DATA_HOME": str(home / "data"),
        "QGIS_CUSTOM_CONFIG_PATH": str(home / "config"),
        "QT_QPA_PLATFORM": "xcb",
        "PIP_NO_INDEX": "1",
        "PYTHONPATH": "",
        "STEPS": json.dumps(
            {"steps": STEPS, "data": str(OUTLINES.parent), "python": sys.executable}
        ),
    }
    steps = Path(__file__).with_name("qgis_plugin_steps.py")
    done = subprocess.run(
        [*SCREEN, *command, "--nologo", "--noversioncheck", "--code", steps],
        cwd=home,
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert (home / "steps.json").exists(), done.stderr
    return home, environment


@pytest.mark.xdist_group("qgis")
class TestInQgis:
    @pytest.mark.parametrize("step", STEPS)
    def test_step(self, desk, step):
        outcome = json.loads((desk[0] / "steps.json").read_text()).get(step, "QGIS stopped early")
        assert outcome == "passed", outcome

    def test_geodamage_counts_the_verdict_that_a_key_gave(self, desk):
        folder = desk[0] / "Río result"
        assessment = geodamage.Assessment(folder)
        assert assessment.verdicts.verdict.dropna().tolist() == ["major-damage"] * 2
        assert len(gpd.read_file(folder / "reviews.gpkg", layer="reviews")) == 2

    def test_every_verdict_but_unsure_has_a_key(self, desk):
        keys = json.loads((desk[0] / "keys.json").read_text())
        assert set(keys) == set(VERDICTS) - {UNSURE}

    def test_qgis_process_runs_a_tool(self, desk):
        home, environment = desk
        *prefix, qgis = shlex.split(os.environ.get("GEODAMAGE_TEST_QGIS", "qgis"))
        # Debian's script of that name adds an option that the program itself refuses.
        program = shutil.which(f"{qgis}_process.bin") or f"{qgis}_process"
        command = [*SCREEN, *prefix, program, "run", "geodamage:crop", "--"]
        values = [f"RASTERS={AFTER}", f"POINTS={OUTLINES}", "SIZE=16", f"OUTPUT={home / 'batch'}"]
        done = subprocess.run([*command, *values], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert len(list((home / "batch").rglob("*.tif"))) == len(gpd.read_file(OUTLINES))


def test_progress_as_json_lines(capsys):
    with progress.as_json():
        assert list(progress.track(range(250), "tiles", 250)) == list(range(250))
    lines = [json.loads(line) for line in capsys.readouterr().err.splitlines()]
    assert lines[0] == {"stage": "tiles", "done": 0, "total": 250}
    assert lines[-1]["done"] == 250 and len(lines) < 130
    list(progress.track(range(3), "tiles", 3))
    assert not capsys.readouterr().err
