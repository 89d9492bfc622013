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
_SAMPLE, _LOOKED_AT = 500, 16
_LARGER_THAN_A_TERRACE_M2, _LARGER_THAN_A_HOUSE_M2 = 250, 400
_GAP_M, _SHARED_EDGE = 1.5, 0.2
_MOSTLY_ROOF, _MOSTLY_YARD, _A_HOME_M2 = 0.5, 0.35, 40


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


def _roof_shares(job: Job, shapes: np.ndarray) -> np.ndarray:
    """Return the share of each of some polygons that is roof on either date, or NaN if unseen."""
    finder = job.roof_finder()
    run = runtime_for(finder, "cpu" if job.settings.device == "auto" else job.settings.device)
    shares = np.full(len(shapes), np.nan)
    for scene in filter(None, (job.pre, job.post)):
        view = view_for(scene, finder)
        pixels = windows.main_parts(view.grid.to_pixels(shapes, job.grid.crs))
        for index in np.flatnonzero(view.reaches(pixels)):
            box = visibility.reach(pixels[index : index + 1], None, view.grid.gsd).grown(32)
            image = view.read(box)
            lot = inside(pixels[index], box) & image.valid
            if lot.any():
                plan = tiling.Plan(box.width, box.height, tile=1280, overlap=0, per_block=2)
                classes = tiling.predict_image(
                    plan, image.rgb, image.valid, run, tiling.most_likely
                )
                shares[index] = np.fmax(shares[index], np.mean(classes[lot] > 0))
    return shares


def refuse_lots(job: Job, buildings: Buildings, name: str) -> None:
    """Stop if the user's buildings are lots.

    Terraces adjoin too, but they are small. Warehouses are large too, but they are all roof.
    """
    chosen = buildings.wanted & (buildings.area_m2 > 0)
    shapes, areas = buildings.shapes[chosen], buildings.area_m2[chosen]
    if len(shapes) < _FEWEST or np.median(areas) < _LARGER_THAN_A_TERRACE_M2:
        return
    adjoin = _adjoin(to_metres([shapes], job.grid.crs, job.grid.unit)[0])
    if not adjoin and (np.median(areas) < _LARGER_THAN_A_HOUSE_M2 or len(shapes) < _LOOKED_AT):
        return
    rows = np.unique(np.linspace(0, len(shapes) - 1, _LOOKED_AT).astype(int))
    shares = _roof_shares(job, shapes[rows])
    seen = np.isfinite(shares)
    if adjoin:
        are_lots = seen.any() and np.quantile(shares[seen], 0.75) < _MOSTLY_ROOF
    else:
        holds_a_home = (shares * areas[rows] >= _A_HOME_M2) & (shares < _MOSTLY_YARD)
        are_lots = holds_a_home.mean() >= 0.75
    if are_lots:
        raise LayerError(
            f"The polygons in {name} are lots and not buildings: they are about "
            f"{np.median(areas):,.0f} m2 each, and mostly not roof; give that layer as --parcels "
            "instead of --buildings."
        )
