"""Builds the zip file from which QGIS installs the plugin: python qgis_plugin/build.py

The zip holds a wheel of geodamage, so that the plugin can install the program that it runs.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

PLUGIN = Path(__file__).resolve().parent
ROOT = PLUGIN.parent
FOLDER = "geodamage_qgis"


def build_wheel(scratch: Path) -> Path:
    """Build from a copy, because setuptools would pack what earlier builds left in the checkout."""
    source = scratch / "source"
    for name in ("geodamage", "cli"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps"]
    if subprocess.run([*pip, "--wheel-dir", str(scratch), str(source)]).returncode:
        sys.exit("Error: pip could not build geodamage; its message above says why.")
    return next(scratch.glob("*.whl"))


def write_zip(path: Path, wheel: Path) -> None:
    version = wheel.name.split("-")[1]
    metadata = (PLUGIN / "metadata.txt").read_text("utf-8")
    modules = [module for module in sorted(PLUGIN.glob("*.py")) if module.name != "build.py"]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(
            f"{FOLDER}/metadata.txt", metadata.replace("\nversion=0\n", f"\nversion={version}\n")
        )
        for file in (*modules, PLUGIN / "icon.svg", ROOT / "LICENSE"):
            archive.write(file, f"{FOLDER}/{file.name}")
        archive.write(wheel, f"{FOLDER}/{wheel.name}", zipfile.ZIP_STORED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "dist" / f"{FOLDER}.zip")
    parser.add_argument("--wheel", type=Path, help="a wheel of geodamage that is built already")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "plugin.zip")
        write_zip(draft, arguments.wheel or build_wheel(Path(scratch)))
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(draft, arguments.output)
    print(f"In QGIS, choose Plugins > Manage and Install > Install from ZIP: {arguments.output}")


if __name__ == "__main__":
    main()
