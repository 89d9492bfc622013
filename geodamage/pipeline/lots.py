"""Tells a layer of lots from a layer of buildings. A lot that is graded as a roof looks intact."""

from __future__ import annotations

import numpy as np
import shapely

from ..errors import LayerError
from ..geodesy import to_metres
from ..grading import visibility
from ..imagery import windows
from ..imagery.masks import inside
from ..imagery.model_view import view_for
from ..networks import tiling
from ..networks.runtime import runtime_for
from .job import Job
from .table import Buildings

__all__ = ["refuse_lots"]

_FEWEST = 4
_SAMPLE = 500
_LOOKED_AT = 16
_LARGER_THAN_A_TERRACE_M2 = 250
_LARGER_THAN_A_HOUSE_M2 = 400
_LARGER_THAN_A_TOWN_BLOCK_M2 = 600
_A_HOME_M2 = 30
_GAP_M = 0.5
_SHARED_EDGE = 0.2
_MOSTLY_ROOF = 0.5
_MOSTLY_YARD = 0.35
_BARE_BORDER = 0.6


def _adjoin(shapes: np.ndarray) -> bool:
    """Tell whether most of some polygons, in metres, share a side with another."""
    sample = shapes[:: len(shapes) // _SAMPLE + 1]
    one, other = shapely.STRtree(shapes).query(sample, "dwithin", _GAP_M)
    apart = ~shapely.equals(sample[one], shapes[other])
    one, other = one[apart], other[apart]
    shared = shapely.intersection(
        shapely.boundary(sample[one]), shapely.buffer(shapes[other], _GAP_M)
    )
    lengths = np.bincount(one, shapely.length(shared), len(sample))
    return bool(np.mean(lengths >= _SHARED_EDGE * shapely.length(sample)) > 0.5)


def _roof_shares(job: Job, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the share of roof in some polygons, and along their borders. NaN is for no imagery.

    The earlier image is preferred, as there the roofs are still on.
    """
    finder = job.roof_finder()
    run = runtime_for(finder, "cpu")
    whole, border = np.full((2, len(shapes)), np.nan)
    for scene in filter(None, (job.pre, job.post)):
        view = view_for(scene, finder)
        pixels = windows.main_parts(view.grid.to_pixels(shapes, job.grid.crs))
        for index in np.flatnonzero(view.reaches(pixels) & np.isnan(whole)):
            box = visibility.reach(pixels[index : index + 1], None, view.grid.gsd).grown(32)
            image = view.read(box)
            lot = inside(pixels[index], box) & image.valid
            edge = lot & ~inside(pixels[index].buffer(-2), box)
            if edge.any():
                plan = tiling.Plan(box.width, box.height, tile=1280, overlap=0, per_block=2)
                roofs = tiling.predict_image(plan, image.rgb, image.valid, run, tiling.most_likely)
                whole[index] = np.mean(roofs[lot] > 0)
                border[index] = np.mean(roofs[edge] > 0)
    return whole, border


def _are_lots(job: Job, shapes: np.ndarray, areas: np.ndarray) -> bool:
    """Terraces adjoin too, but they are small. Warehouses are large too, but they are all roof."""
    if len(shapes) < _FEWEST or np.median(areas) < _LARGER_THAN_A_TERRACE_M2:
        return False
    typical = np.median(areas)
    adjoin = _adjoin(to_metres([shapes], job.grid.crs, job.grid.unit)[0])
    if not adjoin and (typical < _LARGER_THAN_A_HOUSE_M2 or len(shapes) < _LOOKED_AT // 2):
        return False
    rows = np.unique(np.linspace(0, len(shapes) - 1, _LOOKED_AT).astype(int))
    whole, border = _roof_shares(job, shapes[rows])
    seen = np.isfinite(whole)
    whole, border, areas = whole[seen], border[seen], areas[rows][seen]
    if not seen.any() or np.quantile(whole, 0.75) >= _MOSTLY_ROOF:
        return False
    if adjoin and typical >= _LARGER_THAN_A_TOWN_BLOCK_M2:
        return True
    # Ruins have little roof either. But only a lot has a house in it, with a yard around that.
    holds_a_home = (whole * areas >= _A_HOME_M2) & (border < _BARE_BORDER * whole)
    if adjoin:
        return bool(holds_a_home.mean() >= 0.4)
    return bool(np.mean(holds_a_home & (whole < _MOSTLY_YARD)) >= 0.6)


def refuse_lots(job: Job, buildings: Buildings, name: str) -> None:
    """Stop if the user's buildings are lots."""
    chosen = buildings.wanted & (buildings.area_m2 > 0)
    areas = buildings.area_m2[chosen]
    if _are_lots(job, buildings.shapes[chosen], areas):
        raise LayerError(
            f"The polygons in {name} are lots and not buildings: they are about "
            f"{np.median(areas):,.0f} m2 each, and mostly not roof; give that layer as --parcels "
            "instead of --buildings."
        )
