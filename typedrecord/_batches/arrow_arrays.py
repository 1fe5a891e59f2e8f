"""One column as an Arrow array. It needs pyarrow, so it is imported only once one is asked for.

`Nullable` exports itself with this, so a column is known here by its attributes, and not its class.
"""

import functools
from typing import Any

import numpy as np
import pyarrow as pa

from typedrecord._types.elements import Element
from typedrecord._wire.numbers import widened

_MAX_OFFSET = 2**31 - 2  # Arrow's ordinary lists and strings have 32-bit offsets.
_STRINGS: dict[type, pa.DataType] = {str: pa.string(), bytes: pa.binary()}


@functools.cache
def arrow_type(element: Element) -> pa.DataType | None:
    """The type of an element's values, if their dtype does not say it."""
    if element.dtype == "object":
        return pa.string() if element.text else pa.binary()
    return getattr(pa, element.arrow[0])(*element.arrow[1:]) if element.arrow else None


def of_column(column: Any, nulls: Any = None, kind: pa.DataType | None = None) -> pa.Array:
    """`kind` is the type of the innermost values, where a schema gives one."""
    if hasattr(column, "present"):
        return pa.array(column)
    if hasattr(column, "offsets") or column.ndim > 1:
        return lists(column, of_column(items_of(column), kind=kind), nulls)
    if column.dtype.kind == "c":
        parts = [pa.array(column.real), pa.array(column.imag)]
        return pa.StructArray.from_arrays(parts, ["real", "imag"], mask=mask(nulls))
    if column.dtype == object:
        if kind is None and len(column):  # Arrow would not see the type of a column of gaps.
            kind = _STRINGS.get(type(column[0]))
        if isinstance(array := pa.array(column, kind, mask=nulls), pa.ChunkedArray):
            raise OverflowError("one field has more bytes than an Arrow array holds")
        return array
    if kind is not None:
        return pa.array(column.astype(f"int{kind.bit_width}"), kind, mask=nulls)
    return pa.array(widened(column), mask=nulls)


def items_of(rows: Any) -> Any:
    """A column without its outermost level of rows."""
    return rows.reshape(-1, *rows.shape[2:]) if isinstance(rows, np.ndarray) else rows.values


def mask(nulls: Any) -> pa.Array | None:
    return None if nulls is None else pa.array(nulls, pa.bool_())


def lists(rows: Any, items: pa.Array, nulls: Any, container: str = "list") -> pa.Array:
    """Items are always declared nullable, as those of `pa.list_` and of other libraries are."""
    if isinstance(rows, np.ndarray):
        return pa.FixedSizeListArray.from_arrays(items, rows.shape[1], mask=mask(nulls))
    if container == "dict":  # In pyarrow 16, only its offset can say that a map is null.
        offsets = _narrowed(rows.offsets, None if nulls is None else np.append(nulls, False))
        return pa.MapArray.from_arrays(offsets, items.field(0), items.field(1))
    return pa.ListArray.from_arrays(_narrowed(rows.offsets), items, mask=mask(nulls))


def relisted(array: pa.Array, items: pa.Array) -> pa.ListArray:
    """Ordinary lists of these items, with the lengths and nulls of any kind of lists."""
    ends = array.value_lengths().fill_null(0).to_numpy().cumsum(dtype=np.int64)
    return pa.ListArray.from_arrays(_narrowed(np.append(0, ends)), items, mask=array.is_null())


def _narrowed(offsets: Any, nulls: Any = None) -> pa.Array:
    if offsets[-1] > _MAX_OFFSET:
        raise OverflowError("one field has more items than an Arrow list holds")
    return pa.array(offsets, pa.int32(), mask=nulls)


def unfixed(array: pa.Array) -> pa.Array:
    """Make a fixed list an ordinary one, since PyArrow cannot read a null one from Parquet."""
    return relisted(array, array.flatten()) if pa.types.is_fixed_size_list(array.type) else array
