"""Arrow arrays as columns for `write_batch`. Imported only once a program gives one.

Buffers are read directly, since `to_numpy` imports pandas, and makes floats of integers with nulls.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from typedrecord._batches.arrow_arrays import arrow_type
from typedrecord._batches.columns import Mask, nullable, object_array, offsets_of, ragged, spread
from typedrecord._batches.splitting import Structs
from typedrecord._errors import EncodeError
from typedrecord._types.elements import Element
from typedrecord._wire.numbers import all_between

# The dtype of each type of number that is laid out as NumPy lays it out.
_NUMBERS = {
    pa.from_numpy_dtype(dtype).id: dtype
    for dtype in map(np.dtype, ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"))
}
_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)
# For each kind of string: what it holds, and the type of its offsets.
_STRINGS: dict[int, tuple[type, Any]] = {
    pa.string().id: (str, _INT32),
    pa.large_string().id: (str, _INT64),
    pa.binary().id: (bytes, _INT32),
    pa.large_binary().id: (bytes, _INT64),
}
_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
_LARGE = {pa.string().id: pa.large_string(), pa.binary().id: pa.large_binary(), **_VIEWS}
_CUT_TIMES = ("time32", "time64", "date64")  # Python's objects may hold less than these do.
_NAMES_OF_UTC = ("UTC", "Etc/UTC", "+00:00", "utc")
_PIECE_ROWS = 1 << 14  # So that what is made of a table stays small.
_MOST_BYTES_JOINED = 64 << 20


def pieces_of(table: Any) -> Iterator[tuple[list[Any], int]]:
    """Yield the converted columns of each run of a table's rows, and its number of rows."""
    size, names = len(table), table.schema.names
    if not size:
        yield [object_array([])] * len(names), 0
    for start in range(0, size, _PIECE_ROWS):
        rows = table if size <= _PIECE_ROWS else table.slice(start, _PIECE_ROWS)
        parts = [rows] if isinstance(rows, pa.RecordBatch) else rows.to_batches()
        if len(parts) > 1:  # Each part has its cost, so join them unless too large or too unlike.
            with suppress(pa.ArrowException):
                if rows.nbytes <= _MOST_BYTES_JOINED:
                    parts = rows.combine_chunks().to_batches()
        for part in filter(len, parts):
            yield [*map(from_arrow, part.columns, names)], part.num_rows


def from_arrow(array: Any, name: str) -> Any:
    """An array as values, offsets and masks, which share its memory where they can."""
    if isinstance(array, pa.DictionaryArray):
        few = array.dictionary  # Repeated, its strings may need more than 32-bit offsets.
        few = few.cast(_LARGE[few.type.id]) if few.type.id in _LARGE else few
        return from_arrow(few.take(array.indices), name)
    values = _values(array, name)
    return nullable(values, _present(array)) if array.null_count else values


def _values(array: Any, name: str) -> Any:
    """A row for each of the array's, with anything at its nulls."""
    kind, size = array.type, len(array)
    if (dtype := _NUMBERS.get(kind.id)) is not None:
        return _buffer(array, dtype, size)
    if kind.id in _STRINGS:
        return ArrowValues(array)
    if not size:
        return object_array([])
    if isinstance(array, pa.BooleanArray):
        return _bits(array, 1)
    if isinstance(array, pa.ListArray | pa.LargeListArray):
        offsets = _offsets(array, _INT64 if isinstance(array, pa.LargeListArray) else _INT32)
        items, first, last = array.values, offsets.item(0), offsets.item(-1)
        items = from_arrow(items if last - first == len(items) else items[first:last], name)
        if isinstance(array, pa.MapArray) and last > first:
            items.columns = dict(zip(("keys", "values"), items.columns.values(), strict=True))
        return ragged(items, offsets - first if first else offsets)
    if isinstance(array, pa.FixedSizeListArray | pa.ListViewArray | pa.LargeListViewArray):
        items = from_arrow(array.flatten(), name)
        if hasattr(kind, "list_size") and not array.null_count and type(items) is np.ndarray:
            return items.reshape(size, kind.list_size, *items.shape[1:])
        return ragged(items, offsets_of(array.value_lengths().fill_null(0).to_numpy()))
    if isinstance(array, pa.StructArray):
        # `flatten` would put the struct's mask on each field, which ruins a type that has none.
        columns = {field.name: from_arrow(array.field(at), name) for at, field in enumerate(kind)}
        if len(columns) != kind.num_fields:
            raise EncodeError(f"a field's name is repeated in {kind}", field=name)
        return Structs(columns, size)
    if isinstance(array, pa.FixedShapeTensorArray):
        return _tensors(array, name)
    values = ArrowValues(array.cast(_VIEWS[kind.id]) if kind.id in _VIEWS else array)
    if not isinstance(array, pa.UnionArray | pa.RunEndEncodedArray):
        return values
    try:  # Only its values show its nulls.
        return object_array(values.tolist())
    except ValueError as error:
        raise EncodeError(str(error), field=name) from None


def _tensors(array: pa.FixedShapeTensorArray, name: str) -> Any:
    kind, items = array.type, array.storage.flatten()
    if items.null_count or type(numbers := from_arrow(items, name)) is not np.ndarray:
        return _values(array.storage, name)
    tensors = spread(numbers.reshape(len(array) - array.null_count, *kind.shape), _present(array))
    return tensors.transpose(0, *(1 + axis for axis in kind.permutation or range(len(kind.shape))))


def _present(array: Any) -> Mask:
    if array.buffers()[0] is None:
        return np.asarray(array.is_valid().to_numpy(zero_copy_only=False))
    return _bits(array, 0)


def _bits(array: Any, buffer: int) -> Mask:
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8, offset=first)
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].view(bool)


def _buffer(array: Any, dtype: Any, count: int) -> Any:
    if not len(array):  # It need not have a buffer at all.
        return np.zeros(count, dtype)
    return np.frombuffer(array.buffers()[1], dtype, count, array.offset * dtype.itemsize)


def _offsets(array: Any, dtype: Any) -> Any:
    return _buffer(array, dtype, len(array) + 1).astype(np.int64, copy=False)


@dataclass
class ArrowValues:
    """Scalars that NumPy has no exact type for, left in Arrow until their field is known."""

    array: Any

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: Any) -> "ArrowValues":
        return ArrowValues(self.array[rows] if isinstance(rows, slice) else self.array.take(rows))

    def strings(self, element: Element) -> tuple[Any, Any] | None:
        """The values of a `str` or `bytes` element as one run of bytes and their sizes."""
        array = self.array
        holds, offset_type = _STRINGS.get(array.type.id, (None, None))
        if holds is not element.python_type:
            return None
        offsets, data = _offsets(array, offset_type), array.buffers()[2] or b""
        run = np.frombuffer(data, np.uint8)[offsets.item(0) : offsets.item(-1)]
        return run, offsets[1:] - offsets[:-1]

    def times(self, element: Element) -> Any:
        """The times in the element's dtype, if they are of its kind and it holds them all."""
        array, wanted = self.array, arrow_type(element)
        if wanted is None or element.span is None or array.type.id != wanted.id:
            return None
        zone = getattr(array.type, "tz", None)
        if zone not in (_NAMES_OF_UTC if element.has_zone else [None]):
            return None  # Only objects keep their zone.
        try:
            array = array if array.type == wanted else array.cast(wanted)
        except ValueError:
            return None
        stored = _INT64 if wanted.bit_width == 64 else _INT32
        counts = _buffer(array, stored, len(array)).astype(_INT64, copy=False)
        return counts.view(element.dtype) if all_between(counts, *element.span) else None

    def tolist(self) -> list[Any]:
        """Raises ValueError if no Python object can stand for one of the values."""
        array, kind = self.array, str(self.array.type)
        if kind.startswith(_CUT_TIMES):  # Arrow would cut off the rest in silence.
            array.validate(full=True)
            array = array.cast("time64[us]") if kind == "time64[ns]" else array
        elif array.type.num_fields and any(name in kind for name in _CUT_TIMES):
            raise ValueError(f"the times in a {kind} cannot be checked: cast it to one type")
        try:
            values: list[Any] = array.to_pylist()
        except (OverflowError, KeyError) as error:  # The second is for an unknown zone.
            raise ValueError(f"a {kind} is beyond Python's range: {error}") from None
        return [*map(_as_timedelta, values)] if kind.endswith("_interval") else values


def _as_timedelta(value: Any) -> Any:
    """DuckDB gives a duration back as months, days and nanoseconds."""
    if not hasattr(value, "months"):
        return value
    if value.months or value.nanoseconds % 1000:
        raise ValueError(f"{value} is not a fixed number of microseconds")
    return timedelta(days=value.days, microseconds=value.nanoseconds // 1000)
