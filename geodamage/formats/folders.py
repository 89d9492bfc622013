"""An output folder that one run at a time fills, and whose files appear together.

A run drafts its files in a hidden work folder, and then swaps them in. Two notes there make that
safe against a kill. `swapping` lists the new files while they move, so that the next command can
undo a swap that was cut short. `swapped` lists them until the run has tidied up, so that the same
command may replace them.
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import GeodamageError, OutputError
from ..files import refuse_existing, writing
from ..imagery import ReadError
from ..imagery.handles import close_datasets

__all__ = ["Draft", "check_folder", "draft_folder", "recover"]

_SIDECARS = (".aux.xml", ".ovr")
_SWAP_SECONDS = 10


@dataclass(frozen=True)
class Draft:
    """`files` becomes the output. `scratch` outlives an interruption, for a rerun to resume."""

    files: Path
    scratch: Path
    obsolete: list[str] = field(default_factory=list)
    """More paths within the output that go away when the draft is published."""
    last_checks: list[Callable[[], None]] = field(default_factory=list)
    """Called just before the swap. An error from one leaves the output as it was."""
    afterwards: list[Callable[[], None]] = field(default_factory=list)
    """Called when the files are in place."""


def _work_folder(output: Path) -> Path:
    output = output.resolve()
    beside = output.parent / f".{output.name}.geodamage"
    return output / ".geodamage" if output.exists() and not beside.exists() else beside


def _noted(note: Path) -> list[str]:
    try:
        return list(json.loads(note.read_bytes()))
    except (OSError, ValueError):
        return []


def recover(output: Path) -> None:
    """Undo a swap that a kill cut short, or wait for one that another run is making."""
    work = _work_folder(output)
    if (work / "swapping").exists():
        with writing(output), _locked(work, output, _SWAP_SECONDS):
            _undo_swap(work, output)


def check_folder(
    output: Path, names: Iterable[str], overwrite: bool, inputs: Iterable[str] = ()
) -> None:
    """Refuse an output folder in which writing `names` would replace earlier work or an input."""
    if output.exists() and not output.is_dir():
        raise OutputError(f"{output} is a file; give -o a folder.")
    recover(output)
    present = [output / name for name in names if (output / name).exists()]
    replaced = {path.resolve() for path in present}
    for name in inputs if replaced else ():
        path = Path(name).resolve()
        if replaced & {path, *path.parents}:
            raise OutputError(
                f"The input {name} would be replaced by this run's output; choose another -o, "
                "or copy the input out of that folder and give the copy."
            )
    unfinished = {output / name for name in _noted(_work_folder(output) / "swapped")}
    for path in present:
        refuse_existing(path, overwrite or path in unfinished)
        if _is_open_elsewhere(path):
            raise OutputError(
                f"{path} is open in another program, such as QGIS; close it there and run again."
            )


def _is_open_elsewhere(path: Path) -> bool:
    return path.suffix == ".gpkg" and path.with_name(f"{path.name}-wal").exists()


@contextmanager
def _locked(work: Path, output: Path, seconds: float) -> Iterator[None]:
    lock = FileLock(work / "lock")
    try:
        lock.acquire(timeout=seconds)
    except Timeout:
        raise OutputError(
            f"Another run is writing to {output}; wait for it or choose another -o."
        ) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def draft_folder(output: Path, names: Iterable[str], overwrite: bool) -> Iterator[Draft]:
    """Yield a draft whose files take the place of `names` in `output` if the block ends well.

    Any other file in `output` is left alone.
    """
    output = output.resolve()
    names = list(names)
    work = _work_folder(output)
    draft = Draft(work / "new", work / "scratch")
    with writing(output):
        work.mkdir(parents=True, exist_ok=True)
        resumable = True
        try:
            with _locked(work, output, 0):
                try:
                    _start(work, draft, output)
                    check_folder(output, names, overwrite)
                    try:
                        yield draft
                    finally:
                        close_datasets()
                    check_folder(output, names, overwrite)
                    for check in draft.last_checks:
                        check()
                    _swap(work, output, [*names, *draft.obsolete])
                    for step in draft.afterwards:
                        step()
                    resumable = False
                except GeodamageError as error:
                    # After a failed read or write the same job goes on. Any other bad input is put
                    # right by changing the job, which leaves nothing to resume.
                    has_blocks = any(path.is_file() for path in draft.scratch.rglob("*"))
                    resumable = has_blocks and isinstance(error, ReadError | OutputError)
                    raise
                finally:
                    if not (work / "swapping").exists():
                        shutil.rmtree(draft.files, ignore_errors=True)
        finally:
            if not resumable and not (work / "swapping").exists():
                for part in (draft.scratch, work / "old", work):
                    shutil.rmtree(part, ignore_errors=True)


def _start(work: Path, draft: Draft, output: Path) -> None:
    _undo_swap(work, output)
    for leftover in (draft.files, work / "old"):
        shutil.rmtree(leftover, ignore_errors=True)
    draft.files.mkdir()
    draft.scratch.mkdir(exist_ok=True)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    os.rename(source, target)


def _swap(work: Path, output: Path, names: list[str]) -> None:
    new = work / "new"
    fresh = sorted(os.listdir(new))
    if not output.exists():
        (work / "swapped").write_text(json.dumps(fresh))
        os.rename(new, output)
        return
    (work / "swapping").write_text(json.dumps(fresh))
    try:
        # Moving every old file aside first finds a locked one before any new file shows.
        for name in sorted({name + end for name in (*names, *fresh) for end in ("", *_SIDECARS)}):
            if (output / name).exists():
                _move(output / name, work / "old" / name)
        for name in fresh:
            os.rename(new / name, output / name)
        os.replace(work / "swapping", work / "swapped")
    except BaseException:
        _undo_swap(work, output)
        raise


def _undo_swap(work: Path, output: Path) -> None:
    """Put the output back as it was. This too may be killed and started again."""
    if not (work / "swapping").exists():
        return
    for name in _noted(work / "swapping"):
        if (output / name).exists() and not (work / "new" / name).exists():
            _move(output / name, work / "new" / name)
    _put_back(work / "old", output)
    (work / "swapping").unlink()


def _put_back(old: Path, output: Path) -> None:
    for path in sorted(old.iterdir()) if old.exists() else ():
        if path.is_dir() and (output / path.name).is_dir():
            _put_back(path, output / path.name)
        else:
            os.replace(path, output / path.name)
