"""Converts the values in a user's column, whatever their types, to an array of plain values.

No conversion may change a value, except by rounding it to a float dtype that the model asks for. A
whole array is converted at once where possible. Otherwise the values are taken one by one, which
also finds the one at fault: each function here raises a Fault with its index.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json, to_json

from typedrecord._batches.nullable import Nullable
from typedrecord._batches.ragged import (
    COMPLEX_PARTS,
    Ragged,
    depth_of,
    innermost,
    lengths_of,
    object_array,
    ragged,
    shapes_of,
)
from typedrecord._batches.splitting import objects_of, split_lists, without_none
from typedrecord._faults import Fault, brief, each, unexpected
from typedrecord._records.extras import is_json_object
from typedrecord._schema import nodes
from typedrecord._schema.tree import Column, Group
from typedrecord._types.elements.texts import store_text
from typedrecord._types.encodings.encoding import flatten_arrays
from typedrecord._types.markers import fit_shape
from typedrecord._wire.examples.companions import UTC_ZONE, ZONE_TEXT, Zoned, zone_in
from typedrecord._wire.numbers import all_between, plain_integers, to_array, to_float32

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class ScalarCoercion:
    """For a scalar, or a tuple of them."""

    def __init__(self, column: Column) -> None:
        assert column.scalar is not None
        self._element = element = column.scalar.stored_as
        self._tuple_size = column.shape[0] if column.shape else None
        self._dtype = np.dtype(column.dtype)
        self._plain_number = self._dtype if self._dtype.kind in "biuf" else None
        self._has_float32_range = element.kind == "float" and self._dtype != np.float32
        self._string_type: type | None = None  # Its objects are plain values as they are.
        if element.text and element.notation != "json":
            self._string_type = str
        elif not element.text and element.dtype == "object":
            self._string_type = bytes

    def plain(self, given: Any, may_be_rounded: bool, are_items: bool = False) -> Any:
        """Return all the values end to end, as objects if any is a time that is not in UTC.

        `may_be_rounded` says that pandas may have made floats of the integers.
        """
        if self._tuple_size is not None and not are_items:
            convert = functools.partial(self.plain, may_be_rounded=may_be_rounded, are_items=True)
            return _of_tuples(convert, given, self._tuple_size)
        is_plain = type(given) is np.ndarray and given.dtype is self._plain_number
        values = given if is_plain and given.ndim == 1 else self._scalars(given, may_be_rounded)
        if self._has_float32_range and not all_between(values, -_FLOAT32_MAX, _FLOAT32_MAX):
            try:
                to_array(values, np.dtype(np.float32))
            except ValueError:
                each(self._element.store, values.tolist())
        return values

    def _scalars(self, given: Any, may_be_rounded: bool) -> NDArray[Any]:
        given = without_none(given, self._element.python_type.__name__)
        if not len(given):
            return np.zeros(0, self._element.plain_dtype)
        if may_be_rounded:
            _require_every_digit(given)
        if hasattr(given, "times") and (times := given.times(self._element)) is not None:
            given = times
        is_flat = type(given) is np.ndarray and given.ndim == 1
        if is_flat and (quick := self._array(given)) is not None:
            return quick
        values = objects_of(given)
        if (quick := self._list(values)) is not None:
            return quick
        is_one_object = len(set(map(id, values))) == 1  # As a default is.
        plain = each(self._scalar, values[:1] if is_one_object else values)
        dtype = object if Zoned in map(type, plain) else self._element.plain_dtype
        return np.array(plain * len(values) if is_one_object else plain, dtype)

    def _array(self, values: NDArray[Any]) -> NDArray[Any] | None:
        kind, wanted = values.dtype.kind, self._dtype.kind
        if kind in "biuf" and wanted in "biuf":
            return values if values.dtype == self._dtype else self._numbers(values)
        return self._counts(values) if kind in "mM" and kind == wanted else None

    def _list(self, values: list[Any]) -> NDArray[Any] | None:
        if type(values[0]) is int and (integers := plain_integers(values)) is not None:
            return self._array(integers)
        if len(types := set(map(type, values))) != 1:
            return None
        if (only := types.pop()) is self._string_type:
            return object_array(values) if only is bytes or _is_unicode("".join(values)) else None
        return self._array(np.array(values, only)) if only in (float, bool) else None

    def _numbers(self, values: NDArray[Any]) -> NDArray[Any] | None:
        if self._dtype.kind == "f":  # By way of float64, as a Python number goes.
            if values.dtype.kind == "f" and values.dtype.itemsize > 8:
                return None
            is_whole, values = values.dtype.kind in "iu", values.astype(np.float64, copy=False)
            if is_whole and (abs(values) >= 2**53).any():
                return None
        try:
            return to_array(values, self._dtype)
        except ValueError:
            return None

    def _counts(self, values: NDArray[Any]) -> NDArray[Any] | None:
        if values.dtype == self._dtype:
            return None if np.count_nonzero(np.isnat(values)) else values.view(np.int64)
        if _is_in_months(values):
            return None
        try:
            cast = values.astype(self._dtype, copy=False)
            exact = cast.astype(values.dtype, copy=False) == values  # Never so for NaT.
        except OverflowError:
            return None
        return cast.view(np.int64) if exact.all() else None

    def _scalar(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            value = value.value
        if isinstance(value, np.datetime64 | np.timedelta64):
            return self._count(value)
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, str) and self._element.text:
            if self._element.notation == "json":
                _check_json(value)
            return store_text(value)
        if type(value) is self._string_type:
            return value
        if isinstance(value, np.longdouble):
            value = self._from_longdouble(value)
        if self._dtype.kind in "iub" and isinstance(value, float) and value.is_integer():
            value = int(value)
        if self._dtype.kind == "b" and isinstance(value, int) and value in (0, 1):
            value = bool(value)
        if self._dtype == np.float32 and isinstance(value, int | float):
            value = to_float32(value)  # No model was built, which would have rounded it.
        return self._element.store(value)

    def _from_longdouble(self, value: np.longdouble) -> float | int:
        if self._dtype.kind != "f" and value.is_integer():
            return int(value)
        double = float(value)
        if double != value and value == value and (self._dtype != np.float32 or np.isinf(double)):
            raise Fault(f"{brief(value)} does not fit in {self._dtype}")
        return double

    def _count(self, value: Any) -> int:
        if value.dtype.kind != self._dtype.kind or np.isnat(value):
            raise unexpected(self._element.name, value)
        if _is_in_months(value):
            raise Fault(f"{value} is not a fixed number of microseconds")
        if (counts := self._counts(np.array([value]))) is None:
            raise Fault(f"{value} does not fit in {self._dtype}")
        return int(counts[0])


def _of_tuples(convert: Callable[[Any], Any], column: Any, size: int) -> Any:
    """Convert the items of a column of tuples, end to end."""
    lengths, items = split_lists(column, "tuple")
    if (wrong := lengths != size).any():
        row = int(wrong.argmax())
        raise Fault(f"expected {size} items, got {lengths[row]}").under(row)
    try:
        return convert(items)
    except Fault as fault:
        fault.path[0] = fault.index // size
        raise


def _require_every_digit(values: Any) -> None:
    """pandas makes floats of the integers beside a gap, and so rounds the large ones."""
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "fO" or values.ndim != 1:
        return
    if values.dtype == object:
        values = np.array([v if isinstance(v, float | np.floating) else 0.0 for v in values])
    with np.errstate(invalid="ignore"):
        too_large = np.abs(np.spacing(values)) > 1
    if too_large.any():
        raise Fault(
            f"{values[too_large][0]} is a float, which may have lost digits: "
            "keep integers in a nullable column, such as Int64 or an Arrow type"
        ).under(int(too_large.argmax()))


class ArrayCoercion:
    def __init__(self, column: Column) -> None:
        self._dims = column.shape
        self._dtype = np.dtype(column.dtype)

    def plain(self, given: Any) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Return all the values end to end, and each array's shape."""
        given = without_none(given, "an array")
        arrays = _only_numbers(given)
        if arrays is not None and (shapes := self._shapes(arrays)) is not None:
            try:
                return to_array(innermost(arrays), self._dtype).ravel(), shapes
            except ValueError:
                pass
        rows = objects_of(given) if arrays is None else arrays
        return flatten_arrays(each(self._array, rows), self._dtype, len(self._dims))

    def _shapes(self, arrays: Any) -> NDArray[np.int64] | None:
        """None unless each row is a rectangular array of numbers that has the declared shape."""
        dims, depth, values = self._dims, depth_of(arrays), innermost(arrays)
        if depth + values.ndim - 1 != len(dims):
            return None
        if not depth:
            fits = all(d in (None, n) for d, n in zip(dims, values.shape[1:], strict=True))
            shapes = np.empty((len(values), len(dims)), np.int64)
            shapes[:] = values.shape[1:]
            return shapes if fits else None
        shapes = shapes_of(arrays, len(dims))
        level = arrays
        for axis, dim in enumerate(dims):
            if 0 < axis < depth:
                level, rows = level.values, shapes[:, :axis].prod(axis=1)
                if dim is not None:
                    shapes[rows == 0, axis] = dim
                if not np.array_equal(lengths_of(level), np.repeat(shapes[:, axis], rows)):
                    return None
            if dim is not None and (shapes[:, axis] != dim).any():
                return None
        return shapes

    def _array(self, row: Any) -> NDArray[Any]:
        if self._dtype.kind == "c":
            row = _with_complex_joined(row)
        if isinstance(row, Ragged) or getattr(row, "dtype", None) == np.dtype(object):
            row = _stacked(row, self._dtype, self._dims)
        return fit_shape(to_array(row, self._dtype), self._dims)


def _only_numbers(column: Any) -> Any:
    """The column as an array of numbers or a Ragged of one, if it is that and has no None."""
    if isinstance(column, Ragged):
        if (values := _only_numbers(column.values)) is column.values:
            return column
        return None if values is None else ragged(values, column.offsets, column._shapes)
    if isinstance(column, Nullable):
        return _only_numbers(column.values) if column._held().all() else None
    return column if type(column) is np.ndarray and column.dtype != object else None


def _is_unicode(text: str) -> bool:
    try:
        store_text(text)
    except Fault:
        return False
    return True


def _is_in_months(times: Any) -> bool:
    """NumPy would take a month or a year for its average length."""
    return bool(times.dtype.kind == "m" and np.datetime_data(times.dtype)[0] in ("Y", "M"))


def _check_json(text: str) -> None:
    try:
        from_json(text)
    except ValueError:
        raise Fault(f"an AsJson column holds JSON text, and {brief(text)} is not") from None


def _with_complex_joined(value: Any) -> Any:
    if isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
        return [*map(_with_complex_joined, value)]
    if not isinstance(value, Mapping) or len(value) != len(COMPLEX_PARTS):
        return value
    parts: list[Any] = [value.get(part) for part in COMPLEX_PARTS]
    return complex(*parts) if all(isinstance(p, float | np.floating) for p in parts) else value


def _stacked(rows: Any, dtype: np.dtype[Any], dims: nodes.Shape) -> Any:
    """Nested rows as one array, which they make only if each level's lengths agree."""
    if not isinstance(rows, Ragged):
        nested = getattr(rows, "dtype", None) == np.dtype(object)
        return [_stacked(row, dtype, dims[1:]) for row in rows] if nested else rows
    if rows._empty_shape is not None:
        return np.zeros(rows._empty_shape, dtype)
    values = _stacked(rows.values, dtype, dims[1:])
    lengths = set(np.diff(rows.offsets).tolist()) or {dims[1] or 0 if len(dims) > 1 else 0}
    if len(lengths) > 1:
        raise Fault(f"not a rectangular array: its rows have the lengths {brief(sorted(lengths))}")
    array = to_array(values, dtype)
    return array.reshape(len(rows), lengths.pop(), *array.shape[1:])


def counts_and_zones(column: Column, plain: NDArray[Any], given: Any) -> tuple[Any, Any]:
    """Plain times as int64, and their zones, which are None if all are UTC.

    `given` is the user's column of zones, if any. The times are then instants, as a batch has them.
    """
    own = [*map(zone_in, plain.tolist())] if plain.dtype == object else None
    if given is None:
        return plain.astype(np.int64, copy=False), own and object_array(own)

    def checked(column: Any) -> list[str]:
        zones = objects_of(column)
        if set(map(type, zones)) - {str} or not all(map(ZONE_TEXT.fullmatch, set(zones))):
            zones = each(_zone, zones)
        each(_require_same_zone, zip(own or (), zones, strict=False))
        return zones

    zones = _of_tuples(checked, given, column.shape[0] or 1) if column.shape else checked(given)
    is_utc = zones.count(UTC_ZONE) == len(zones)
    return plain.astype(np.int64, copy=False), None if is_utc else object_array(zones)


def _zone(given: Any) -> str:
    if given is not None and not (isinstance(given, str) and ZONE_TEXT.fullmatch(given)):
        raise unexpected("a zone such as '+02:00', '+02:00[Europe/Berlin]' or ''", given)
    return UTC_ZONE if given is None else str(given)


def _require_same_zone(pair: tuple[str, str]) -> None:
    own, given = pair
    if own not in ("", UTC_ZONE, given):
        raise Fault(f"it is {brief(given)}, and the time is in {own!r}: leave this column out")


def extra_texts(group: Group, given: Any, tags: Any) -> NDArray[Any]:
    """The JSON of each instance's extra fields. `tags` is None unless the group is a union."""

    def checked(entry: tuple[int, Any]) -> str:
        place, text = entry
        if text is None or (isinstance(text, str) and text == nodes.NO_EXTRAS):
            return nodes.NO_EXTRAS
        member = group if tags is None else group.members.get(tags[place])
        if member is None or not isinstance(struct := member.node, nodes.Struct):
            return nodes.NO_EXTRAS  # Its tag is refused.
        if not isinstance(text, str) or not is_json_object(text := store_text(text)):
            raise unexpected("the text of a JSON object", text)
        names = (extras := from_json(text)).keys()
        declared = {field.name for field in struct.fields if field.key == field.name}
        if lost := sorted(names & declared if struct.keeps_extras else names):
            cause = f"{brief(lost)} would be lost: they are no extra fields of {struct.name}"
            raise Fault(cause, input=text)
        return to_json(extras).decode()

    texts = objects_of(given)
    if set(map(type, texts)) == {str} and texts.count(nodes.NO_EXTRAS) == len(texts):
        return object_array(texts)
    return object_array(each(checked, enumerate(texts)))
