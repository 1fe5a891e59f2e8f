"""Mappings, Arrow tables and data frames as named columns, without importing their libraries."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Protocol

import numpy as np

from typedrecord._base.errors import EncodeError
from typedrecord._base.extras import needs_extra
from typedrecord._base.fault import Fault, brief, each
from typedrecord._base.numbers import to_numbers
from typedrecord._batches.given import Given, GivenArray, Indices, Mask
from typedrecord._batches.ragged import Ragged
from typedrecord._schema import nodes
from typedrecord._schema.tree import Column, Optional
from typedrecord._types.elements import Convert, Element


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class DataFrame(Protocol):
    @property
    def columns(self) -> Any: ...


Columns = Mapping[str, Any] | ArrowStream | DataFrame  # What `write_batch` takes.
# For each path, the columns that are at it or inside it.
ColumnsUnder = Mapping[str, Sequence[Column]]

_PANDAS_INDEX = "__index_level_"  # What Arrow calls a frame's unnamed index.
# An Arrow table is taken this many rows at a time, to keep its converted columns small.
_PIECE_ROWS = 1 << 14


class GivenColumns(dict[str, Given]):
    """The columns of an Arrow table. They need no `given_of`, and none is a batch's with gaps."""


def pieces_of(batch: Any, fields: Collection[str]) -> Iterator[Mapping[Any, Any]]:
    """The rows in order, as one or more mappings of names to columns."""
    if isinstance(batch, Mapping):
        yield batch
    elif hasattr(batch, "iloc") and hasattr(batch, "columns"):  # pandas.
        levels = [n for n in batch.index.names if n in fields and n not in batch.columns]
        yield _named(list((batch.reset_index(levels) if levels else batch).items()), len(batch))
    elif hasattr(batch, "to_arrow") and hasattr(batch, "to_dict"):  # Polars.
        yield _named(list(batch.to_dict().items()), len(batch))
    elif _is_arrow_table(batch):
        yield from _arrow_pieces(batch, fields)
    elif hasattr(batch, "__arrow_c_stream__"):
        yield from _stream_pieces(batch, fields)
    else:
        raise EncodeError(
            "expected a Batch, a mapping of columns, an Arrow table or a data frame, got "
            f"{type(batch).__name__}; write_many takes a list of records"
        )


def _is_arrow_table(table: Any) -> bool:
    """Whether it is PyArrow's table or a wrapper of one.

    This looks for the attributes on the classes, because getting their values is slow.
    """
    schema = getattr(table, "schema", None) if hasattr(type(table), "column_names") else None
    return hasattr(type(schema), "pandas_metadata")


def _arrow_pieces(table: Any, fields: Collection[str]) -> Iterator[Mapping[Any, Any]]:
    schema = table.schema
    if schema.metadata and (unstored := [n for n in range_indexes(schema) if n in fields]):
        raise EncodeError(
            "the table has this pandas index only as a range in its metadata, which may no "
            "longer fit its rows: call reset_index() on the frame first, or write the frame",
            field=min(unstored),
        )
    names = schema.names
    for first in range(0, len(table) or 1, _PIECE_ROWS):
        piece = table if len(table) <= _PIECE_ROWS else table.slice(first, _PIECE_ROWS)
        if hasattr(piece, "to_batches") and len(whole := piece.to_batches()) == 1:
            piece = whole[0]  # Its columns are plain arrays, which cost less to take.
        named, given = zip(names, piece.columns, strict=True), _arrow_class()
        kept = [(n, given(array, n)) for n, array in named if not n.startswith(_PANDAS_INDEX)]
        yield GivenColumns(_named(kept, len(table)))


def _stream_pieces(stream: Any, fields: Collection[str]) -> Iterator[Mapping[Any, Any]]:
    with needs_extra("arrow", "writing an Arrow stream"):
        import pyarrow as pa
    try:
        reader = pa.RecordBatchReader.from_stream(stream)
    except pa.ArrowInvalid as error:
        raise EncodeError(f"the Arrow stream is not of a table: {error}") from None
    with reader:
        for rows in reader:
            yield from _arrow_pieces(rows, fields)


def _named(entries: list[tuple[Any, Any]], rows: int) -> dict[Any, Any]:
    if not entries and rows:
        raise EncodeError(f"the table has {rows:,} rows and no columns")
    columns = dict(entries)
    if len(columns) != len(entries):
        raise EncodeError(f"a column's name is repeated in {brief([name for name, _ in entries])}")
    return columns


def range_indexes(arrow_schema: Any) -> dict[str, range]:
    """Arrow stores no column for a named pandas index whose values are evenly spaced."""
    return {
        index["name"]: range(index["start"], index["stop"], index["step"])
        for index in (arrow_schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index.get("kind") == "range"
        if index["name"] is not None and index["name"] not in arrow_schema.names
    }


def given_of(name: Any, column: Any, under: ColumnsUnder) -> Given:
    """Wrap one column, from any library, as a `Given`. Raises EncodeError if it is no column."""
    if type(column) is Ragged or (type(column) is np.ndarray and column.ndim):
        return GivenArray(column)
    if hasattr(kind := type(column), "null_count"):
        if not hasattr(kind, "to_arrow"):
            return _from_arrow(column, name)
        # Polars. Arrow has no 128-bit integers, and would be given the addresses of objects.
        if column.dtype.is_object() or "Int128" in str(column.dtype):
            return Given(column.to_list())
        return _from_arrow(column.to_arrow(), name)
    if hasattr(column, "isna") and hasattr(column, "dtype") and column.ndim == 1:
        return _from_pandas(name, column, under.get(name, ()))
    try:
        if hasattr(column, "detach"):
            column = to_numbers(column, np.dtype(float))
        elif hasattr(column, "__array__") and not isinstance(column, np.ma.MaskedArray):
            column = np.asarray(column)
    except ValueError as error:
        raise EncodeError(str(error), field=str(name)) from None
    sized = hasattr(column, "__len__") and getattr(column, "ndim", 1) > 0
    if not sized or isinstance(column, str | bytes | Mapping | set):
        raise EncodeError(f"a column has one value a record, got {brief(column)}", field=str(name))
    return GivenArray(column) if isinstance(column, np.ndarray | Ragged) else Given(column)


def _from_arrow(array: Any, name: Any) -> Given:
    given: Given = _arrow_class()(array, name)
    return given


@functools.cache
def _arrow_class() -> Any:
    from typedrecord._batches.given_arrow import GivenArrow

    return GivenArrow


class GivenSeries(Given):
    """The array behind a pandas Series of times, or of a dtype that NumPy lacks."""

    def objects(self) -> Sequence[Any]:
        pairs = zip(self.values.tolist(), self.values.isna(), strict=True)
        return [None if gap else value for value, gap in pairs]

    def take(self, indices: Indices) -> Given:
        return GivenSeries(self.values.take(indices))

    def nulls(self, part: Optional) -> Mask:
        return np.asarray(self.values.isna())

    def array(self, element: Element | None) -> Any:
        array = self.values
        if element is None or array.isna().any():
            return None
        if hasattr(array.dtype, "numpy_dtype"):  # Nullable numbers.
            return array.to_numpy(array.dtype.numpy_dtype)
        python_type = {"M": datetime, "m": timedelta}.get(array.dtype.kind)
        is_aware = getattr(array, "tz", None) is not None
        if element.python_type is not python_type or is_aware != ("UTC" in element.arrow):
            return None
        times = array.asi8.view(f"{array.dtype.kind}8[{array.unit}]")
        exact = (times.astype(element.dtype) == times).all()
        return times if exact else None


def _from_pandas(name: Any, series: Any, columns: Sequence[Column]) -> Given:
    """A Series, an Index, or the array behind one."""
    array, dtype = getattr(series, "array", series), series.dtype
    if hasattr(dtype, "pyarrow_dtype") or getattr(dtype, "storage", None) == "pyarrow":
        return _from_arrow(array.__arrow_array__(), name)
    by_numpy = isinstance(dtype, np.dtype) or type(series).__name__ == "NumpyExtensionArray"
    if not by_numpy or dtype.kind in "mM":
        return GivenSeries(array)
    gappy = [column for column in columns if _may_have_gaps(column)]
    nan_is_gap = any(column.path == name for column in gappy)
    if dtype.kind in "biuf":
        numbers = series.to_numpy()
        if nan_is_gap and dtype.kind == "f" and "int" in gappy[0].dtype:
            with np.errstate(invalid="ignore"):
                if (np.abs(np.spacing(numbers)) > 1).any():
                    _with_gaps_restored(name, numbers, gappy[0])
        return GivenArray(numbers, nan_is_gap)
    values = GivenSeries(array).objects()
    for column in gappy:
        values = _with_gaps_restored(name, values, column)
    given = Given(values)
    given.nan_is_gap = nan_is_gap
    return given


def _may_have_gaps(column: Column) -> bool:
    return column.optional and column.scalar is not None and np.dtype(column.dtype).kind in "iufmM"


def _with_gaps_restored(name: str, values: Any, column: Column) -> list[Any]:
    """The values of the frame's column `name`, with None where pandas put NaN in `column`."""
    restore = partial(_converted, partial(_restored_gaps, column), column.path[len(name) + 1 :])
    try:
        return each(restore, values)
    except Fault as fault:
        raise EncodeError(fault.cause, record=fault.index, field=column.path) from None


def _below(name: Any, path: str) -> str | None:
    """What is left of a dotted path after `name`, or None if it does not start so."""
    return path[len(name) + 1 :] if f"{path}.".startswith(f"{name}.") else None


def _converted(convert: Convert, path: str, value: Any) -> Any:
    if isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
        return [_converted(convert, path, item) for item in value]
    if not path:
        return convert(value)
    if not isinstance(value, Mapping):
        return value
    return {
        name: item if (rest := _below(name, path)) is None else _converted(convert, rest, item)
        for name, item in value.items()
    }


def _restored_gaps(field: Column, value: Any) -> Any:
    """Turn pandas's NaN or NaT back into None, and refuse an integer that it may have rounded."""
    if isinstance(value, np.ndarray) and value.ndim:
        return [_restored_gaps(field, item) for item in value]
    is_float = isinstance(value, float | np.floating)
    if not is_float and not isinstance(value, np.datetime64 | np.timedelta64):
        return value
    if is_float and "int" in field.dtype and abs(np.spacing(value)) > 1:
        raise Fault(
            f"{value} is a float, which may have lost digits: "
            "keep integers in a nullable column, such as Int64 or an Arrow type"
        )
    can_be_none = isinstance(field.leaf, nodes.Scalar) and isinstance(field.levels[-1], Optional)
    return None if can_be_none and value != value else value
