import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from helpers import AFTER, ROOT

import geodamage


def test_no_module_shares_a_name_with_a_function():
    modules = {path.stem for path in Path(geodamage.__file__).parent.iterdir()}
    assert not modules & set(geodamage.__all__)
    assert all(callable(getattr(geodamage, name)) for name in geodamage.__all__)


def test_a_wheel_runs_the_main_job_outside_the_checkout(tmp_path):
    for name in ("geodamage", "cli"):
        shutil.copytree(ROOT / name, tmp_path / "source" / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", ".", "source"],
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall("site")
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {
            "geodamage",
            "geodamage_cli",
        }
        assert (
            sum(item.file_size for item in wheel.infolist() if "/models/" in item.filename) < 45e6
        )
    sources = {
        path.relative_to(ROOT)
        for path in (ROOT / "geodamage").rglob("*.*")
        if "__pycache__" not in path.parts
    }
    assert not [path for path in sources if not (tmp_path / "site" / path).exists()]
    code = (
        f"import geodamage, geodamage_cli; geodamage_cli.main(['infer', {str(AFTER)!r}]); "
        "print(geodamage.__file__)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code],
        env={**os.environ, "PYTHONPATH": "site"},
        capture_output=True,
        text=True,
    )
    assert "destroyed" in done.stdout and str(tmp_path / "site") in done.stdout, done.stderr
