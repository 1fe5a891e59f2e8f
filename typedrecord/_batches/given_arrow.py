"""An Arrow array as a column for `write_batch`. Imported only once a program gives one."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from typedrecord._base.fault import Fault, each
from typedrecord._base.numbers import all_between
from typedrecord._batches.given import Given, GivenArray, Indices, Lists, Live, Mask, Strings
from typedrecord._batches.ragged import offsets_of, ragged
from typedrecord._schema.tree import Child, Group, Optional, Repeated
from typedrecord._types.elements import Element

# The dtype of each type of number that is laid out as NumPy lays it out.
_NUMBERS = {
    pa.from_numpy_dtype(dtype).id: dtype
    for dtype in map(np.dtype, ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"))
}
_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)
_LISTS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)
# For each kind of string: what it holds, and the type of its offsets.
_STRINGS: dict[int, tuple[type, Any]] = {
    pa.string().id: (str, _INT32),
    pa.large_string().id: (str, _INT64),
    pa.binary().id: (bytes, _INT32),
    pa.large_binary().id: (bytes, _INT64),
}
# Forms that have no buffer of offsets, with the form that does.
_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
_INDIRECT = (pa.ChunkedArray, pa.DictionaryArray, pa.StringViewArray, pa.BinaryViewArray)
_CUT_TIMES = ("time32", "time64", "date64")


class BeyondPython(Fault):
    """An Arrow value that no Python object can stand for. Its `key` is the table's column."""


class GivenArrow(Given):
    def __init__(self, array: Any, name: str, in_struct: bool = False) -> None:
        self.values = _simplified(array) if isinstance(array, _INDIRECT) else array
        self._type_id = self.values.type.id
        self._name = name
        self.in_struct = in_struct
        self._found_nulls: Mask | None = None

    @property
    def _nulls(self) -> Mask:
        if self._found_nulls is None:
            self._found_nulls = _nulls(self.values)
        return self._found_nulls

    def objects(self) -> Sequence[Any]:
        array = self.values
        if isinstance(array, pa.FixedShapeTensorArray):  # As lists, they would lose their shape.
            tensors = iter(_numbers(array.drop_null()) if array.null_count < len(array) else ())
            return [next(tensors) if valid else None for valid in array.is_valid().to_pylist()]
        if (numbers := _numbers(array)) is not None:
            rows: Sequence[Any] = numbers
            return rows
        try:
            return _objects(array)
        except Fault as fault:
            raise BeyondPython(fault.cause, key=str(self._name)).under(fault.index) from None

    def take(self, indices: Indices) -> Given:
        array, is_numbers = self.values, self._type_id in _NUMBERS
        if is_numbers and len(indices) and not np.count_nonzero(self._nulls[indices]):
            # Arrow's own `take` costs many times as much to call.
            numbers = GivenArray(_buffer(array, _NUMBERS[self._type_id])[indices])
            numbers.in_struct = self.in_struct
            return numbers
        if "fixed_size_list" in str(array.type):
            # On a slice of nested fixed-size lists, PyArrow 25's `take` counts the offset twice.
            array = pa.concat_arrays([array])
        try:
            return GivenArrow(array.take(indices), self._name, self.in_struct)
        except pa.ArrowNotImplementedError:  # As for a list of string views.
            return super().take(indices)

    def array(self, element: Element | None) -> Any:
        if element is None or not element.arrow:
            return _numbers(self.values)
        if isinstance(self.values, _LISTS):
            return None
        return _times(self.values, element)

    def strings(self, element: Element) -> Strings | None:
        array = self.values
        holds, offset_type = _STRINGS.get(self._type_id, (None, None))
        if holds is not element.python_type or array.null_count or not len(array):
            return None
        first, last, sizes = _extent(array, offset_type)
        return Strings(np.frombuffer(array.buffers()[2] or b"", np.uint8)[first:last], sizes)

    def distinct(self) -> list[Any]:
        return list(self.values.unique().to_pylist())

    def nulls(self, part: Optional) -> Mask:
        array = self.values
        if self._type_id in _NUMBERS:
            if _NUMBERS[self._type_id].kind == "f" and self.nan_is_none(part):
                return np.asarray(np.isnan(array.to_numpy(zero_copy_only=False)))
            return self._nulls
        if pa.types.is_union(array.type) or pa.types.is_run_end_encoded(array.type):
            return super().nulls(part)  # Their nulls are not in `null_count`.
        return self._nulls

    def first_value(self, among: Mask) -> int | None:
        return super().first_value(among & ~self._nulls)

    def has_blank(self) -> bool:
        if (numbers := _numbers(self.values)) is not None:
            return GivenArray(numbers).has_blank()
        try:
            return super().has_blank()
        except Fault:  # Writing the value will say what is wrong with it.
            return False

    def lists(self, part: Repeated, live: Live, whole: bool) -> Lists:
        array = self.values
        if isinstance(array, pa.MapArray):
            if part.node.container != "dict" or not whole:
                return super().lists(part, live, whole)
            entry = [("keys", array.type.key_type), ("values", array.type.item_type)]
            entries = array.values[array.offsets[0].as_py() : array.offsets[-1].as_py()]
            items = pa.StructArray.from_arrays(entries.flatten(), fields=[*pa.struct(entry)])
            lengths = np.diff(array.offsets.to_numpy()).astype(np.int64)
        elif isinstance(array, _LISTS):
            lengths, items = _lengths_and_items(array)
        else:
            return super().lists(part, live, whole)
        if _has_null_among(array, live):
            return super().lists(part, live, whole)
        return lengths, GivenArrow(items, self._name)

    def fields(self, group: Group, names: Mapping[str, Child], live: Live) -> dict[str, Given]:
        array = self.values
        if isinstance(array, pa.StructArray) and not _has_null_among(array, live):
            found = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
            if len(found) != array.type.num_fields:
                raise Fault(f"a field's name is repeated in {array.type}").under(0)
            if found.keys() <= names.keys():
                return {name: GivenArrow(own, self._name, True) for name, own in found.items()}
        return super().fields(group, names, live)


def _simplified(array: Any) -> Any:
    """The same values in one array that holds them itself, as far as that can be had."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else _combined(array)
    if isinstance(array, pa.DictionaryArray):
        array = _decoded(array)
    return array.cast(_VIEWS[array.type.id]) if array.type.id in _VIEWS else array


def _combined(array: pa.ChunkedArray) -> Any:
    try:
        return array.combine_chunks()
    except (pa.ArrowInvalid, pa.ArrowCapacityError):  # More than one array's offsets can count.
        return array


def _decoded(array: pa.DictionaryArray) -> Any:
    values = array.dictionary
    if values.type.id in _VIEWS:
        values = values.cast(_VIEWS[values.type.id])
    return values.take(array.indices)


def _nulls(array: Any) -> Mask:
    if not array.null_count:
        return np.zeros(len(array), bool)
    if not isinstance(array, pa.Array) or (bitmap := array.buffers()[0]) is None:
        return np.asarray(array.is_null().to_numpy(zero_copy_only=False))
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(bitmap, np.uint8, offset=first)
    valid = np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:]
    return ~valid.view(bool)


def _buffer(array: Any, dtype: Any, count: int | None = None) -> Any:
    """An array's numbers, or its offsets, with whatever lies under its nulls."""
    count = len(array) if count is None else count
    if not len(array):  # It need not have a buffer at all.
        return np.zeros(count, dtype)
    return np.frombuffer(array.buffers()[1], dtype, count, array.offset * dtype.itemsize)


def _extent(array: Any, offset_type: Any) -> tuple[int, int, Any]:
    """Where the items of an array of lists or strings start and end, and each row's length."""
    offsets = _buffer(array, offset_type, len(array) + 1).astype(np.int64, copy=False)
    return offsets.item(0), offsets.item(-1), offsets[1:] - offsets[:-1]


def _has_null_among(array: Any, live: Live) -> bool:
    return bool(array.null_count) and (live is None or bool(_nulls(array)[live].any()))


def _lengths_and_items(array: Any) -> tuple[Any, Any]:
    """Return the length of each list in an array, and all their items. A null has none."""
    if array.null_count:
        return array.value_lengths().fill_null(0).to_numpy().astype(np.int64), array.flatten()
    if isinstance(array, pa.FixedSizeListArray):
        return np.full(len(array), array.type.list_size, np.int64), array.flatten()
    first, last, lengths = _extent(
        array, _INT64 if isinstance(array, pa.LargeListArray) else _INT32
    )
    items = array.values
    return lengths, items if last - first == len(items) else items.slice(first, last - first)


def _numbers(array: Any) -> Any:
    """An array or a Ragged, for numbers and lists of numbers that have no null."""
    if array.null_count:
        return None
    if array.type.id in _NUMBERS or isinstance(array, pa.BooleanArray):
        return array.to_numpy(zero_copy_only=False)
    if isinstance(array, pa.FixedShapeTensorArray):
        return array.to_numpy_ndarray() if len(array) else None
    if not isinstance(array, _LISTS) or isinstance(array, pa.MapArray):
        return None
    lengths, flat = _lengths_and_items(array)
    if (items := _numbers(flat)) is None:
        return None
    if isinstance(array, pa.FixedSizeListArray) and isinstance(items, np.ndarray):
        return items.reshape(len(array), array.type.list_size, *items.shape[1:])
    return ragged(items, offsets_of(lengths))


def _times(array: Any, element: Element) -> Any:
    """The times in the element's dtype, if they are of its kind and it holds them all."""
    wanted, found = _arrow_type(element), array.type
    if array.null_count or not isinstance(array, pa.Array) or element.span is None:
        return None
    if found != wanted:
        if found.id != wanted.id or _is_aware(found) != _is_aware(wanted):
            return None
        try:
            array = array.cast(wanted)
        except ValueError:
            return None
    counts = _buffer(array, _INT64 if wanted.bit_width == 64 else _INT32).astype(_INT64, copy=False)
    return counts.view(element.dtype) if all_between(counts, *element.span) else None


@functools.cache
def _arrow_type(element: Element) -> Any:
    return getattr(pa, element.arrow[0])(*element.arrow[1:])


def _is_aware(kind: Any) -> bool:
    return getattr(kind, "tz", None) is not None


def _objects(array: Any) -> Sequence[Any]:
    with suppress(ValueError):
        return _exact_objects(array)
    # Again by rows, to say which one fails.
    return each(lambda row: _exact_objects(array.slice(row, 1))[0], range(len(array)))


def _exact_objects(array: Any) -> Sequence[Any]:
    try:
        for chunk in getattr(array, "chunks", [array]):
            _check_times(chunk)
        values: list[Any] = array.to_pylist()
        return [*map(_with_timedeltas, values)] if "_interval" in str(array.type) else values
    except OverflowError as error:
        raise ValueError(f"a {array.type} is beyond Python's range: {error}") from None


def _with_timedeltas(value: Any) -> Any:
    """DuckDB gives a duration back as months, days and nanoseconds."""
    if hasattr(value, "months"):
        if value.months or value.nanoseconds % 1000:
            raise ValueError(f"{value} is not a fixed number of microseconds")
        return timedelta(days=value.days, microseconds=value.nanoseconds // 1000)
    if isinstance(value, dict):
        return {name: _with_timedeltas(item) for name, item in value.items()}
    return type(value)(map(_with_timedeltas, value)) if isinstance(value, list | tuple) else value


def _check_times(array: Any) -> None:
    """On the way to Python, Arrow silently cuts off what a `time` or a `date` cannot hold."""
    kind = str(array.type)
    if not any(name in kind for name in _CUT_TIMES):
        return
    if kind.startswith(_CUT_TIMES):
        array.validate(full=True)
        if kind == "time64[ns]":
            array.cast("time64[us]")
    elif kind.startswith("struct<"):
        for child in array.flatten():
            _check_times(child)
    elif kind.startswith("map<"):
        _check_times(array.values[array.offsets[0].as_py() : array.offsets[-1].as_py()])
    elif kind.startswith("dictionary<"):
        _check_times(array.dictionary_decode())
    elif hasattr(array, "flatten"):
        _check_times(array.flatten())
