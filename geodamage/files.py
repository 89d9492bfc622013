"""Outputs that appear whole or not at all, and never replace earlier ones unasked."""

from __future__ import annotations

import os
import re
import shutil
import unicodedata
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import OutputError

__all__ = ["default_output", "new_file", "refuse_existing", "safe_name", "unique_names", "writing"]

_NAME_BYTES = 100
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\..*)?", re.IGNORECASE)


def default_output(inputs: Any, suffix: str) -> Path:
    """Return `<stem of the first input>-<suffix>`, in the working directory."""
    first = inputs[0] if isinstance(inputs, list | tuple) else inputs
    if not isinstance(first, str | os.PathLike):
        return Path(f"array-{suffix}")
    path = Path(os.path.abspath(os.fspath(first).split("?")[0]))
    return Path(f"{safe_name(path.name if path.is_dir() else path.stem)}-{suffix}")


def safe_name(text: str) -> str:
    """Return text as a file name that every system takes, and that cannot leave its folder."""
    name = re.sub(r'[\x00-\x1f\x7f<>:"/\\|?*]', "_", unicodedata.normalize("NFC", text))
    name = name.encode(errors="replace")[:_NAME_BYTES].decode(errors="ignore")
    name = re.sub(r"^[. ]|[. ]$", "_", name)
    return f"_{name}" if not name or _WINDOWS_DEVICE.fullmatch(name) else name


def unique_names(texts: Iterable[str]) -> list[str]:
    """Return a safe name for each text, numbering those that match an earlier one in any case."""
    names = [safe_name(text) for text in texts]
    plain, seen = {name.casefold() for name in names}, Counter[str]()
    for index, name in enumerate(names):
        key = name.casefold()
        seen[key] += 1
        if seen[key] > 1:
            while f"{key}-{seen[key]}" in plain:
                seen[key] += 1
            names[index] = f"{name}-{seen[key]}"
    return names


def refuse_existing(path: Path, overwrite: bool) -> None:
    """Stop if an output is there already and may not be replaced."""
    if path.exists() and not overwrite:
        raise OutputError(f"{path} exists; pass --overwrite to replace it, or choose another -o.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk, a locked file or a missing permission into one line about `path`."""
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"Cannot write {path} ({error.strerror or error}); free some space, close any program "
            "that has it open, or choose another -o."
        ) from None


@contextmanager
def new_file(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yield a draft path, which takes the place of `path` if the block ends well.

    Files written beside the draft, such as sidecars, move with it.
    """
    refuse_existing(path, overwrite)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        # On Windows, files made in a `tempfile` folder stay readable by their owner alone, even
        # after they move. A plain folder passes on the permissions of the place that it is in.
        folder = path.with_name(f".draft-{uuid.uuid4().hex[:12]}")
        folder.mkdir()
        try:
            yield folder / path.name
            for name in sorted(os.listdir(folder)):
                os.replace(folder / name, path.with_name(name))
        finally:
            shutil.rmtree(folder, ignore_errors=True)
