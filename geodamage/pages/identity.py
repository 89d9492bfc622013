"""Which of a user's columns say what a building or a district is called."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from ..formats.cells import texts

__all__ = ["Identity", "as_words", "district_name_column"]

# Patterns match a column's name in lower case, without its spaces and marks. The best is first.
_WHOLE_ADDRESS = (
    r"(site|situs|prop|property|full|street|physical|phys)(full)?(address|addr|add)(ess|1|full)?",
    r"address|addr|addr(ess)?(full|1|line1)|situs|adresse|direcci[oó]n|endere[cç]o|adres",
    r"(?!.*(mail|own|num|no$|id$|city|zip|post|state|street|unit|type|count)).*addr.*",
)
_STREET = r"(addr|site|situs)?(street(name)?|stname|strname|road(name)?)"
_ADDRESS_PARTS = (
    r"(addr|site|situs)?(house|street|st|add|addr|address)(number|num|no)",
    r"(site|situs)?(street|st)?predir",
    _STREET,
    r"(site|situs)?(street|st|str)(postyp|type|suffix).*",
)
_IDS = (
    r"id|buildingidinput|(building|bldg|structure)(id|no|number)",
    r"(assessor)?(apn|pin|ain|uprn|parcel|lot)(id|no|num|number|ref|code)?",
    r"(?!(object|global|gr|va?l)id).+(id|ref)|ref",
    r"objectid|fidinput",
)
_DISTRICT_WORDS = r"name|nom|label|title|dist|ward|zone|precinct|tract|sector|division|hood"
_BOOKKEEPING = r"objectid.*|fid|ogcfid|globalid|shape.*"


def _plain(column: str) -> str:
    """Return a column's name without its case, its marks, and any remark in brackets."""
    return re.sub(r"\(.*\)|[\W_]", "", column).lower()


def _first(columns: Sequence[str], patterns: Iterable[str]) -> str | None:
    matches = (c for pattern in patterns for c in columns if re.fullmatch(pattern, _plain(c)))
    return next(matches, None)


def as_words(values: pd.Series) -> pd.Series:
    """Return values as people would write them, with null for blank ones."""
    if values.dtype.kind == "f" and (values.dropna() % 1 == 0).all() and values.abs().max() < 2**63:
        values = values.astype("Int64")
    words = pd.Series(texts(values).to_pandas().array, values.index, "string").str.strip()
    return words.mask(words == "")


@dataclass(frozen=True)
class Identity:
    """The columns that hold the user's own id and address, as far as their names tell."""

    id_column: str | None
    address_columns: tuple[str, ...]
    """One column, or the parts of an address in their order."""

    @classmethod
    def of(cls, attributes: pd.DataFrame, address_column: str | None = None) -> Identity:
        filled = [str(name) for name, values in attributes.items() if values.notna().any()]
        whole = address_column or _first(filled, _WHOLE_ADDRESS)
        parts: Iterable[str | None] = [whole]
        if not whole and _first(filled, [_STREET]):
            parts = [_first(filled, [pattern]) for pattern in _ADDRESS_PARTS]
        return cls(_first(filled, _IDS), tuple(filter(None, parts)))

    def ids(self, table: pd.DataFrame) -> pd.Series:
        if self.id_column is None:
            return pd.Series(None, table.index, "string")
        return as_words(table[self.id_column])

    def addresses(self, table: pd.DataFrame) -> pd.Series:
        addresses = pd.Series("", table.index, "string")
        for column in self.address_columns:
            addresses += (" " + as_words(table[column])).fillna("")
        return as_words(addresses)


def district_name_column(attributes: pd.DataFrame) -> str | None:
    """Return the column that tells districts apart best: their names, or else their numbers."""

    def merit(column: str) -> tuple[int, ...]:
        values, name = attributes[column], _plain(column)
        kinds = values.nunique()
        is_text = values.dtype.kind not in "iuf"
        return (
            kinds > 1 or kinds == len(values),
            name == "name",
            not re.fullmatch(_BOOKKEEPING, name),
            kinds if re.search(_DISTRICT_WORDS, name) else 0,
            kinds if is_text or re.search("id|no|num|code", name) else 0,
            "name" in name,
            is_text,
        )

    columns = [str(name) for name, values in attributes.items() if _can_name(values)]
    return max(columns, key=merit, default=None)


def _can_name(values: pd.Series) -> bool:
    known = values.dropna()
    if values.dtype.kind == "f":
        return bool(len(known) and (known % 1 == 0).all())
    return bool(len(known)) and values.dtype.kind not in "bM"
