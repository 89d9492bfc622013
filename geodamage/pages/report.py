"""`report.html`: a printable page of an assessment's counts, gaps, sources and error."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..assessment.sampling import correction
from ..assessment.stored import StoredAssessment
from ..assessment.summary import REASONS, caveats, is_lower_bound, not_assessed
from ..layers import in_crs, usable
from ..layers.attributes import as_text
from ..palette import NOT_A_BUILDING, NOT_ASSESSED, NOT_ASSESSED_COLOUR
from .pictures import OVERVIEW_PIXELS, data_url, overview, upright
from .rendering import render

__all__ = ["districts_of", "render_report"]

_MOST_GROUPS = 200
_OUTSIDE = "(no district)"


def districts_of(
    assessment: StoredAssessment, districts: gpd.GeoDataFrame, name: str, field: str | None
) -> pd.Categorical:
    """Return the name of the district that each building lies in; the first, if in several."""
    texts = [c for c in districts.columns if pd.api.types.is_string_dtype(districts[c])]
    field = field or next((c for c in texts if "name" in c.lower()), next(iter(texts), None))
    given = as_text(districts[field]) if field else [None] * len(districts)
    names = [text or f"District {number}" for number, text in enumerate(given, 1)]
    points = shapely.point_on_surface(usable(assessment.rows.geometry.to_numpy()))
    district, row = shapely.STRtree(points).query(
        usable(in_crs(districts, name, assessment.crs)), "intersects"
    )
    first = np.full(len(points), len(names))
    np.minimum.at(first, row, district)
    found = np.array([*names, _OUTSIDE], object)[first]
    return pd.Categorical(found, list(dict.fromkeys([*names, *found])))


def _breakdown(assessment: StoredAssessment, groups: Any) -> dict[str, Any]:
    """Count buildings, and add up their areas, by group and class."""
    classes, real = list(assessment.counts), (assessment.labels != NOT_A_BUILDING).to_numpy()
    if not isinstance(groups, pd.Categorical):
        names = pd.Series(as_text(groups), dtype="string").fillna("(empty)")
        common = names.value_counts().index[:_MOST_GROUPS].tolist()
        names = names.where(names.isin(common), "(all others)")
        groups = pd.Categorical(names, list(dict.fromkeys([*common, *names])))
    table = pd.DataFrame(
        {
            "group": groups,
            "label": pd.Categorical(assessment.labels.where(real), classes),
            "area": assessment.rows["area_m2"],
        }
    )
    grouped = table[real].groupby(["group", "label"], observed=False)["area"]
    shape = len(groups.categories), len(classes)
    counts, areas = (
        grouped.size().to_numpy().reshape(shape),
        grouped.sum().to_numpy().reshape(shape),
    )
    return {
        "rows": [
            {"name": n, "counts": c.tolist(), "areas": a.tolist()}
            for n, c, a in zip(groups.categories, counts, areas, strict=True)
        ]
    }


def render_report(
    assessment: StoredAssessment, groupings: Mapping[str, Any], districts: np.ndarray | None
) -> str:
    """Return the page. `groupings` gives, under a heading, a group for each building."""
    run, grid = assessment.record, upright(assessment.grid, OVERVIEW_PIXELS)
    width = grid.width * grid.gsd
    step = 10 ** np.floor(np.log10(width / 5))
    bar = step * max(n for n in (1, 2, 5) if n * step <= width / 5)
    whole = _breakdown(assessment, pd.Categorical(["All"] * len(assessment.rows), ["All"]))["rows"][
        0
    ]
    return render(
        "report.html",
        run=run,
        name=assessment.folder.resolve().name,
        colours={**assessment.legend, NOT_ASSESSED: NOT_ASSESSED_COLOUR},
        floor="at least " * is_lower_bound(assessment),
        whole=whole,
        has_areas=assessment.rows["area_m2"].notna().any(),
        caveats=caveats(assessment),
        picture=data_url(overview(assessment, masks=True, borders=districts)),
        bar={"metres": bar, "share": bar / width} if run.has_scale else None,
        correction=correction(assessment),
        breakdowns={
            heading: _breakdown(assessment, groups) for heading, groups in groupings.items()
        },
        gaps=[
            (status, REASONS.get(status, status), count)
            for status, count in not_assessed(assessment).items()
        ],
        pixel_masks={task: run.masks[task] for task in assessment.pixel_masks},
    )
