"""Installs the oldest version that pyproject.toml allows of every library, and runs the tests.

Run it with Python 3.11, the oldest that geodamage supports. Other arguments go to pytest.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_FOR_DEVELOPERS = ("test", "dev")


def oldest(requirement: str) -> str:
    """Turn `name>=1.2,<2` into `name==1.2`."""
    match = re.match(r"([\w.-]+)(\[.*\])?>=([\w.]+)", requirement)
    if not match:
        sys.exit(f"Error: {requirement} has no lower bound; give it one in pyproject.toml.")
    return f"{match[1]}=={match[3]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--environment",
        type=Path,
        default=ROOT / ".venv-oldest",
        help="the virtual environment to install into, which is made if it is missing",
    )
    arguments, for_pytest = parser.parse_known_args()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = list(project["dependencies"])
    for extra, more in project["optional-dependencies"].items():
        if extra not in _FOR_DEVELOPERS:
            requirements += more
    pins = [oldest(requirement) for requirement in requirements]
    if not arguments.environment.exists():
        venv.create(arguments.environment, with_pip=True)
    python = arguments.environment.absolute() / ("Scripts" if os.name == "nt" else "bin") / "python"
    # Users have no compiler, so a version counts only if it comes as a wheel.
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary", ":all:"]
    for command in ([*install, *pins, "-e", ".[test]"], [python, "-m", "pytest", *for_pytest]):
        if code := subprocess.run(command, cwd=ROOT).returncode:
            sys.exit(code)


if __name__ == "__main__":
    main()
