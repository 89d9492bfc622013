"""Table columns as text or JSON values, a whole column at a time, for writers of large files."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

__all__ = [
    "CONTROL_CHARACTERS",
    "batches",
    "escaped",
    "joined",
    "plain_values",
    "texts",
    "write_all",
]

CONTROL_CHARACTERS = "[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
"""The characters that XML cannot hold."""
_BATCH_ROWS = 10_000


def batches(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield row numbers in groups small enough that their text takes little memory."""
    for start in range(0, len(rows), _BATCH_ROWS):
        yield rows[start : start + _BATCH_ROWS]


def texts(values: pd.Series) -> pa.Array:
    """Return values as text, with every digit of a number. Empty values are null."""
    if values.dtype.kind not in "iuf":
        values = values.astype("string")
    return pa.chunked_array(pa.array(values, from_pandas=True)).combine_chunks().cast(pa.string())


def plain_values(values: pd.Series) -> list[Any]:
    """Return exact numbers, booleans or text, as JSON holds them. Empty values are None."""
    if values.dtype.kind not in "biuf":
        return list(texts(values).to_pylist())
    if values.dtype.kind == "f" and values.dtype.itemsize < 8:
        # Through text, a 32-bit 0.1 stays 0.1 and does not become 0.10000000149.
        return list(texts(values).cast(pa.float64()).to_pylist())
    return list(values.to_numpy(object, na_value=None).tolist())


def escaped(values: pa.Array) -> pa.Array:
    """Return text that XML and HTML show as it is. Control characters become spaces."""
    if not pc.any(pc.match_substring_regex(values, f'[&<>"]|{CONTROL_CHARACTERS}')).as_py():
        return values
    for character, entity in (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ('"', "&quot;")):
        values = pc.replace_substring(values, character, entity)
    return pc.replace_substring_regex(values, CONTROL_CHARACTERS, " ")


def joined(*parts: pa.Array | str, skip_nulls: bool = False) -> pa.Array:
    """Join columns and fixed text, row by row. A null makes its row null, unless it is skipped."""
    handling = "replace" if skip_nulls else "emit_null"
    return pc.binary_join_element_wise(*parts, "", null_handling=handling)


def write_all(file: IO[bytes], values: pa.Array) -> None:
    """Write each text of a column, one after the other, as UTF-8."""
    whole = pa.ListArray.from_arrays([0, len(values)], values)
    file.write(pc.binary_join(whole, "")[0].as_buffer())
