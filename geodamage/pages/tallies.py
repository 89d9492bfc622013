"""Buildings or addresses counted by grade: in all, by district, or by the values of a column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..assessment.stored import StoredAssessment
from ..errors import LayerError
from ..layers import in_crs, usable
from ..palette import NOT_A_BUILDING, NOT_ASSESSED
from .grade_words import Grade
from .identity import as_words, district_name_column

__all__ = ["Districts", "Tally", "Units", "groups_of"]

_MOST_GROUPS = 200
_NO_DISTRICT = "(no district)"
_NO_STRUCTURE = "no-structure"


@dataclass(frozen=True)
class Districts:
    """Named areas in the assessment's CRS. Rows of a layer that share a name are one district."""

    names: list[str]
    shapes: np.ndarray

    @classmethod
    def of(
        cls, layer: gpd.GeoDataFrame, name: str, field: str | None, crs: str | None
    ) -> Districts:
        shapes = usable(in_crs(layer, name, crs))
        others = shapes[~shapely.is_missing(shapes) & ~(shapely.area(shapes) > 0)]
        if len(others):
            raise LayerError(
                f"{name} holds a {others[0].geom_type}, which has no area to count buildings in; "
                "give --by a layer of polygons."
            )
        attributes = pd.DataFrame(layer.drop(columns=layer.active_geometry_name))
        field = field or district_name_column(attributes)
        given = as_words(attributes[field]).fillna("") if field else [""] * len(layer)
        parts: dict[str, list[shapely.Geometry]] = {}
        for row, (text, shape) in enumerate(zip(given, shapes, strict=True), 1):
            parts.setdefault(text or f"Unnamed (row {row})", []).append(shape)
        return cls(list(parts), np.array([shapely.union_all(some) for some in parts.values()]))

    def holding(self, shapes: np.ndarray) -> pd.Categorical:
        """Return the district that each shape lies in; the first, if it lies in several."""
        points = shapely.point_on_surface(usable(shapes))
        district, row = shapely.STRtree(points).query(self.shapes, "intersects")
        first = np.full(len(points), len(self.names))
        np.minimum.at(first, row, district)
        found = np.array([*self.names, _NO_DISTRICT], object)[first]
        return pd.Categorical(found, list(dict.fromkeys([*self.names, *found])))

    def shares_in(self, ground: shapely.Geometry) -> dict[str, float]:
        """Return the share of each district's area that lies on some ground."""
        inside = shapely.area(shapely.intersection(self.shapes, ground))
        shares = inside / np.maximum(shapely.area(self.shapes), np.finfo(float).tiny)
        return dict(zip(self.names, np.nan_to_num(shares).tolist(), strict=True))


def groups_of(values: pd.Series) -> pd.Categorical:
    """Return a column's values as groups, the commonest first."""
    names = as_words(values).fillna("(empty)")
    common = names.value_counts().index[:_MOST_GROUPS]
    names = names.where(names.isin(common), "(all others)")
    return pd.Categorical(names, list(dict.fromkeys([*common, *names.unique()])))


@dataclass(frozen=True)
class Tally:
    """The counts of one group."""

    name: str
    counts: list[int]
    """One for each grade."""
    areas: list[float]
    """Square metres of roof, for each grade."""
    not_assessed: int

    @property
    def assessed(self) -> int:
        return sum(self.counts)

    @property
    def total(self) -> int:
        return self.assessed + self.not_assessed


@dataclass(frozen=True)
class Units:
    """What is counted: buildings, or addresses by their main structure."""

    one: str
    many: str
    table: gpd.GeoDataFrame
    labels: pd.Series
    """The class of each row. Rows that are not counted have null."""
    areas: np.ndarray
    places: np.ndarray
    """The geometry that decides a row's district."""
    building_rows: np.ndarray
    """For each row, the row of the building that grades it, or -1."""

    @classmethod
    def buildings(cls, assessment: StoredAssessment) -> Units:
        table = assessment.buildings
        labels = assessment.labels.mask(assessment.labels == NOT_A_BUILDING)
        areas = table["area_m2"].to_numpy(float, na_value=np.nan)
        places = table.geometry.to_numpy()
        return cls("building", "buildings", table, labels, areas, places, np.arange(len(table)))

    @classmethod
    def addresses(cls, assessment: StoredAssessment) -> Units | None:
        """Return the parcels, each with its main structure's class and place, if there are any."""
        if (parcels := assessment.parcels) is None:
            return None
        buildings = assessment.buildings
        main = pd.Index(buildings["building_id"]).get_indexer(parcels["main_building_id"])
        built = main >= 0
        labels = pd.Series(NOT_ASSESSED, parcels.index, "string")
        labels[built] = assessment.labels.to_numpy()[main[built]]
        places = parcels.geometry.to_numpy().copy()
        places[built] = buildings.geometry.to_numpy()[main[built]]
        labels = labels.mask(parcels["status"] == _NO_STRUCTURE)
        return cls("address", "addresses", parcels, labels, np.zeros(len(parcels)), places, main)

    @property
    def are_parcels(self) -> bool:
        return self.one == "address"

    @property
    def without_structure(self) -> int:
        return int((self.table["status"] == _NO_STRUCTURE).sum())

    def tallies(self, grades: Sequence[Grade], groups: pd.Categorical | None = None) -> list[Tally]:
        """Count the rows of each group, or of all as one group."""
        if groups is None:
            groups = pd.Categorical.from_codes(np.zeros(len(self.labels), int), ["All"])
        columns = {name: index for index, grade in enumerate(grades) for name in grade.classes}
        counted = self.labels.notna().to_numpy()
        column = self.labels[counted].map(columns).fillna(len(grades)).to_numpy(int)
        cells = groups.codes[counted], column
        counts = np.zeros((len(groups.categories), len(grades) + 1), int)
        areas = np.zeros(counts.shape)
        np.add.at(counts, cells, 1)
        np.add.at(areas, cells, np.nan_to_num(self.areas[counted]))
        return [
            Tally(name, count[:-1].tolist(), area[:-1].tolist(), int(count[-1]))
            for name, count, area in zip(groups.categories, counts, areas, strict=True)
        ]
