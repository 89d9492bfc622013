"""`geodamage.web_map`: makes an assessment's web map again."""

from __future__ import annotations

import os
from pathlib import Path

from ..errors import ImageryError, OptionError
from ..formats.folders import check_folder, draft_folder
from ..pages.web_map import tile_folder, write_map
from ..pipeline.upkeep import refresh
from ..workers import worker_count
from .assessment import Assessment

__all__ = ["web_map"]


def web_map(
    assessment: str | os.PathLike[str],
    *,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
) -> Path:
    """Make an assessment's web map again, at full sharpness and with the latest verdicts.

    Args:
        assessment: The folder that `infer` wrote, or the `Assessment` that it returned.
        output: The page to write. By default it is `map.html` in the assessment's folder, which is
            replaced without `overwrite`.
        overwrite: Whether to replace the page that `output` names.
        workers: The number of threads. By default, one for each core.

    Returns:
        The path of the page. Large imagery goes into a folder of tiles beside it.

    Raises:
        ImageryError: A page would be replaced, but imagery of either date can no longer be opened.
        OptionError: `output` does not end in `.html`.
        OutputError: The folder is not an assessment, or `output` exists already.

    Example:
        >>> geodamage.web_map("suburb").name
        'map.html'
    """
    result = Assessment(assessment)
    threads = worker_count(workers)
    page = Path(output) if output else result.folder / "map.html"
    if page.suffix.lower() not in (".html", ".htm"):
        raise OptionError(f"-o {page} is not a web page; end it in .html.")
    names = [page.name, tile_folder(page).name]
    overwrite = overwrite or not output
    check_folder(page.parent, names, overwrite, result.input_paths())
    if page.exists():
        _require_imagery(result, page)
    in_folder = page.parent.resolve() == result.folder.resolve()
    refresh(result, threads, remaking=names if in_folder else [])
    with draft_folder(page.parent, names, overwrite) as draft:
        write_map(result, draft.files / page.name, threads)
        written = [page.with_name(path.name) for path in draft.files.iterdir()]
        result.register(written, draft=draft.files)
    return page


def _require_imagery(result: Assessment, page: Path) -> None:
    """Stop if the new page would lack imagery, of which the present one may be the only copy."""
    for date, when in (("post", "after"), ("pre", "before")):
        try:
            result.open_imagery(date)
        except ImageryError as error:
            raise ImageryError(
                f"{page} was kept, because a new map would lack the imagery from {when} the event "
                f"({str(error).partition(';')[0]}); put the imagery back, or choose another -o."
            ) from None
