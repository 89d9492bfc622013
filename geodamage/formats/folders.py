"""An output folder that one run at a time fills, and whose files appear together."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import GeodamageError, OutputError
from ..files import refuse_existing, writing
from ..imagery.handles import close_datasets

__all__ = ["Draft", "check_folder", "draft_folder"]

_SIDECARS = (".aux.xml", ".ovr")


@dataclass(frozen=True)
class Draft:
    """`files` becomes the output. `scratch` outlives an interruption, for a rerun to resume."""

    files: Path
    scratch: Path


def check_folder(
    output: Path, names: Iterable[str], overwrite: bool, inputs: Iterable[str] = ()
) -> None:
    """Refuse an output folder in which writing `names` would replace earlier work or an input."""
    if output.exists() and not output.is_dir():
        raise OutputError(f"{output} is a file; give -o a folder.")
    present = [output / name for name in names if (output / name).exists()]
    for path in present:
        refuse_existing(path, overwrite)
        if path.suffix == ".gpkg" and path.with_name(f"{path.name}-wal").exists():
            raise OutputError(
                f"{path} is open in another program, such as QGIS; close it there and run again."
            )
    replaced = {path.resolve() for path in present}
    for name in inputs if replaced else ():
        path = Path(name).resolve()
        if replaced & {path, *path.parents}:
            raise OutputError(
                f"The input {name} would be replaced by this run's output; choose another -o."
            )


@contextmanager
def draft_folder(output: Path, names: Iterable[str], overwrite: bool) -> Iterator[Draft]:
    """Yield a draft whose files take the place of `names` in `output` if the block ends well.

    Any other file in `output` is left alone.
    """
    output, names = output.resolve(), list(names)
    beside = output.parent / f".{output.name}.geodamage"
    work = output / ".geodamage" if output.exists() and not beside.exists() else beside
    with writing(output):
        work.mkdir(parents=True, exist_ok=True)
        lock = FileLock(work / "lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise OutputError(
                f"Another run is writing to {output}; wait for it or choose another -o."
            ) from None
        draft, finished = Draft(work / "new", work / "scratch"), False
        try:
            _put_back(work / "old", output)
            check_folder(output, names, overwrite)
            shutil.rmtree(draft.files, ignore_errors=True)
            draft.files.mkdir()
            draft.scratch.mkdir(exist_ok=True)
            try:
                yield draft
            finally:
                close_datasets()
            check_folder(output, names, overwrite)
            _publish(draft.files, output, work / "old", names)
            finished = True
        except GeodamageError as error:
            # Putting bad input right changes the job, so there will be nothing to resume.
            finished = not isinstance(error, OutputError)
            raise
        finally:
            shutil.rmtree(draft.files, ignore_errors=True)
            lock.release()
            if finished:
                shutil.rmtree(work, ignore_errors=True)


def _put_back(old: Path, output: Path) -> None:
    """Undo a swap that failed, or that was killed part-way."""
    for name in os.listdir(old) if old.exists() else ():
        if (output / name).is_dir():
            shutil.rmtree(output / name)
        os.replace(old / name, output / name)


def _publish(new: Path, output: Path, old: Path, names: list[str]) -> None:
    if not output.exists():
        os.rename(new, output)
        return
    fresh = sorted(os.listdir(new))
    old.mkdir(exist_ok=True)
    try:
        # Moving every old file aside first finds a locked one before any new file shows.
        for name in {name + suffix for name in (*names, *fresh) for suffix in ("", *_SIDECARS)}:
            if (output / name).exists():
                os.rename(output / name, old / name)
        for name in fresh:
            os.rename(new / name, output / name)
    except BaseException:
        _put_back(old, output)
        raise
    os.rename(old, old.with_name("replaced"))
