"""The inventory: gives every file that a user points at a role, and a reason for that role."""

from __future__ import annotations

import datetime as dt
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from .. import remote
from ..errors import ImageryError
from . import products, timeline
from .area import Area
from .band_files import join_bands
from .found import Found, Role, kept, opened
from .inputs import Finder, Rasters, identity, is_absent
from .listing import Listing
from .opening import ImageryOptions, open_and_date, open_needed
from .overlaps import overlaps
from .scene import Scene, is_fine
from .source import Source

__all__ = ["Inventory", "open_scene", "open_unsorted", "take_inventory"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inventory:
    """The imagery of a job, sorted, and the account of how it was sorted."""

    after: list[Scene]
    """One scene, or one for each photo if there is no georeferencing."""
    before: Scene | None
    listing: Listing

    @property
    def scene(self) -> Scene:
        """The one scene from after the event."""
        return _only(self.after)


def _only(scenes: Sequence[Scene]) -> Scene:
    if len(scenes) > 1:
        raise ImageryError(
            f"{scenes[0].name} has no georeferencing, so it cannot join other images; "
            "give it alone."
        )
    return scenes[0]


def _scenes(sources: Sequence[Source], finder: Finder) -> list[Scene]:
    if all(source.is_photo for source in sources):
        return [Scene([photo], finder) for photo in sources]
    return [Scene(sources, finder)]


def _sources(files: Sequence[Found]) -> list[Source]:
    return [replace(file.raster, facts=file.facts) for file in opened(files)]


def _with_role(files: Sequence[Found], role: Role) -> list[Found]:
    return [file for file in files if file.role == role]


def _choose_pictures(files: Sequence[Found], options: ImageryOptions, required: bool) -> None:
    products.leave_out_vrt_repeats(files)
    join_bands(files, options.bands)
    says_grey = options.bands is not None and len(options.bands) == 1
    products.leave_out_non_pictures(files, says_grey, required)


def _refuse_if_none_is(role: Role, files: Sequence[Found], event: dt.date | None) -> None:
    if _with_role(files, role):
        return
    dated = [file for file in _with_role(files, "before") if file.taken]
    if dated:
        newest = max(dated, key=lambda file: str(file.taken))
        assert newest.taken is not None
        raise ImageryError(
            f"No imagery is from {event} or later: the newest, {newest.name}, is dated "
            f"{newest.taken} by its {newest.taken.origin}; check --event-date, --aoi and the "
            "download."
        )
    by_reason = {file.reason: file for file in reversed(files) if file.is_imagery or file.source}
    reasons = [f"{file.name} is left out because {file.reason}" for file in by_reason.values()]
    remedy = "give true-colour imagery of the area"
    if any("days older" in reason for reason in reasons):
        remedy = "give --event-date YYYY-MM-DD if the older imagery is from after the event"
    elif any("not a picture" in reason for reason in reasons):
        remedy += ", or --bands 1 if its one band is a grey picture"
    found = ", and ".join(reasons[:3]) or "it names no raster"
    raise ImageryError(f"No imagery from {role} the event can be used: {found}; {remedy}.")


def _leave_out_useless_before(files: Sequence[Found], after: Sequence[Found]) -> None:
    """Leave out earlier imagery that the user did not ask for, and that would be refused."""
    placed = [file for file in opened(files) if not file.raster.is_photo]
    paired = {pair.first for pair in overlaps(placed, opened(after))}
    for file in opened(files):
        if file not in paired:
            file.leave_out("it is from before the event, and no later imagery overlaps it")
        elif not is_fine(file.raster):
            file.leave_out("it is from before the event, and too coarse to compare")


def _spare_true_colour(files: Sequence[Found]) -> None:
    """If --bands is needed for some files, do not let it reorder those that are plainly RGB."""
    if any(not file.raster.with_bands(None).colours for file in files):
        for file in files:
            if file.raster.is_true_colour:
                file.source = file.raster.with_bands(None)


def take_inventory(
    rasters: Rasters,
    options: ImageryOptions | None = None,
    *,
    pre: Rasters | None = None,
    event_date: str | dt.date | None = None,
    aoi: Any = None,
    pictures_only: bool = True,
) -> Inventory:
    """Sort imagery into after the event, before it, and left out, or refuse what is ambiguous.

    `aoi` is a GeoDataFrame, which spares opening a catalog's rasters elsewhere. Without
    `pictures_only`, an elevation model may be the scene, and its colours may be unknown.
    """
    options, event = (options or ImageryOptions()).checked(), timeline.parse_day(event_date)
    remote.forget_outages()
    finder = Finder(Area(aoi))
    found = finder.find(rasters)
    given = [] if is_absent(pre) else finder.find(pre)
    for files in (found, given):
        open_and_date(files, options)
        _choose_pictures(files, options, pictures_only)
    timeline.check_given_before(given, event)
    if given:
        _refuse_if_none_is("before", given, event)
        # A folder may hold both dates, with --pre picking the earlier out of it.
        earlier = {identity(band) for file in kept(given) for band in (file, *file.joined)}
        rest = [file for file in found if identity(file) not in earlier]
        found = rest if kept(rest) else found
    notes = timeline.sort_by_date(found, event)
    after, before = _with_role(found, "after"), _with_role([*given, *found], "before")
    for files in (after, before):
        if any(file.source is None for file in files):
            open_needed(files, options, finder.area)
            _choose_pictures(files, options, pictures_only)
        products.leave_out_twins(files)
        _refuse_if_none_is("after", found, event)
    _leave_out_useless_before(_with_role(found, "before"), after)
    if options.bands:
        _spare_true_colour(opened([*after, *before]))
    for file in opened([*after, *before]):
        if pictures_only or options.bands:
            file.raster.require_colours()
        file.source = file.raster.upright()
    scenes = _scenes(_sources(after), finder)
    timeline.refuse_unknown_order(after)
    return Inventory(
        after=scenes,
        before=_only(_scenes(_sources(before), finder)) if opened(before) else None,
        listing=Listing.of([*found, *given], event.isoformat() if event else None, notes),
    )


def open_scene(rasters: Rasters, options: ImageryOptions | None = None) -> Scene:
    """Return the newest imagery among some rasters, and log what was left out."""
    inventory = take_inventory(rasters, options, pictures_only=False)
    if inventory.listing.imagery_left_out():
        log.info("\n".join(inventory.listing.lines()))
    return inventory.scene


def open_unsorted(rasters: Rasters, options: ImageryOptions | None = None) -> Scene:
    """Return all the rasters as one scene, whatever they show: for terrain and training data."""
    options, finder = (options or ImageryOptions()).checked(), Finder()
    found = finder.find(rasters)
    open_and_date(found, options)
    open_needed(found, options, finder.area)
    products.leave_out_vrt_repeats(found)
    _refuse_if_none_is("after", found, None)
    return _only(_scenes([source.with_first_bands() for source in _sources(found)], finder))
