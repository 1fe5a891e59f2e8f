"""Converts the values in a user's column, whatever their types, to an array of plain values.

No conversion may change a value, except by rounding it to a float dtype that the model asks for. A
whole array is converted at once where possible. Otherwise the values are taken one by one, which
also finds the one at fault: each function here raises a Fault with its index.
"""

import enum
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json, to_json

from typedrecord._batches.columns import (
    COMPLEX_PARTS,
    Counts,
    Nullable,
    Ragged,
    innermost,
    lengths_of,
    object_array,
    ragged,
    shapes_of,
)
from typedrecord._batches.splitting import objects_of, split_lists, without_none
from typedrecord._faults import Fault, brief, each, unexpected
from typedrecord._records.assembly import is_json_object
from typedrecord._schema import nodes
from typedrecord._schema.tree import Column, Group
from typedrecord._types.elements.texts import store_text
from typedrecord._types.encodings import flatten_arrays
from typedrecord._types.markers import fit_shape
from typedrecord._wire.examples.companions import UTC_ZONE, ZONE_TEXT, Zoned, zone_in
from typedrecord._wire.numbers import all_between, plain_integers, to_array, to_float32

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class ScalarCoercion:
    """For a scalar, or a tuple of them."""

    def __init__(self, column: Column) -> None:
        assert column.scalar is not None
        self.column, self._dtype = column, np.dtype(column.dtype)
        self._element = element = column.scalar.stored_as
        self._plain_number = self._dtype if self._dtype.kind in "biuf" else None
        self._has_float32_range = element.kind == "float" and self._dtype != np.float32
        self._string_type: type | None = None  # Its objects are plain values as they are.
        if element.dtype == "object" and element.notation != "json":
            self._string_type = str if element.text else bytes

    def plain(self, given: Any, is_from_pandas: bool, are_items: bool = False) -> Any:
        """Return all the values end to end, as objects if any is a time that is not in UTC."""
        if self.column.shape and not are_items:
            return self._of_tuples(lambda items: self.plain(items, is_from_pandas, True), given)
        is_plain = type(given) is np.ndarray and given.dtype is self._plain_number
        values = given if is_plain and given.ndim == 1 else self._converted(given, is_from_pandas)
        if self._has_float32_range and not all_between(values, -_FLOAT32_MAX, _FLOAT32_MAX):
            try:
                to_array(values, np.dtype(np.float32))
            except ValueError:
                each(self._element.store, values.tolist())
        return values

    def zones(self, plain: NDArray[Any], given: Any) -> NDArray[Any] | None:
        """The zone of each of these plain times, or None if all are UTC.

        With a `given` column of zones, the times are instants, as a batch has them.
        """
        zones = own = [*map(zone_in, plain.tolist())] if plain.dtype == object else []
        if given is not None:
            checked = partial(_checked_zones, own)
            zones = self._of_tuples(checked, given) if self.column.shape else checked(given)
        return None if zones.count(UTC_ZONE) == len(zones) else object_array(zones)

    def _of_tuples(self, convert: Callable[[Any], Any], given: Any) -> Any:
        """Convert the items of a column of tuples, end to end."""
        (lengths, items), size = split_lists(given, "tuple"), self.column.shape[0] or 1
        if (wrong := lengths != size).any():
            row = int(wrong.argmax())
            raise Fault(f"expected {size} items, got {lengths[row]}").under(row)
        try:
            return convert(items)
        except Fault as fault:
            fault.path[0] = fault.index // size
            raise

    def _converted(self, given: Any, is_from_pandas: bool) -> NDArray[Any]:
        given = without_none(given, self._element.python_type.__name__)
        if not len(given):
            return np.zeros(0, self._element.plain_dtype)
        if is_from_pandas and self.column.optional and self._dtype.kind in "iu":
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
        """All the values at once, or None if any needs a closer look."""
        kind, wanted = values.dtype.kind, self._dtype.kind
        with suppress(ValueError, OverflowError):
            if kind in "mM" and kind == wanted and not _is_in_months(values):
                cast = values.astype(self._dtype, copy=False)
                is_exact = cast.astype(values.dtype, copy=False) == values  # Never so for NaT.
                return cast.view(np.int64) if is_exact.all() else None
            if kind in "biuf" and wanted in "biu":
                return to_array(values, self._dtype)
            if kind in "biuf" and wanted == "f" and values.itemsize <= 8:
                if kind != "f":  # By way of float64, as a Python number goes.
                    values = values.astype(np.float64)
                if kind == "f" or (abs(values) < 2**53).all():
                    return to_array(values, self._dtype)
        return None

    def _list(self, values: list[Any]) -> NDArray[Any] | None:
        if type(values[0]) is int and (integers := plain_integers(values)) is not None:
            return self._array(integers)
        only = types.pop() if len(types := set(map(type, values))) == 1 else object
        if only is float or only is bool:
            return self._array(np.array(values, only))
        if only is self._string_type:
            with suppress(Fault):
                if only is str:
                    store_text("".join(values))
                return object_array(values)
        return None

    def _scalar(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            value = value.value
        if isinstance(value, np.datetime64 | np.timedelta64):
            return self._count(value)
        if isinstance(value, np.generic):
            value = value.item()  # A long double stays one.
        if isinstance(value, str) and self._element.text:
            return _json_text(value) if self._element.notation == "json" else store_text(value)
        if type(value) is self._string_type:
            return value
        is_float = isinstance(value, float | np.longdouble)
        if self._dtype.kind in "iub" and is_float and value.is_integer():
            value = int(value)
        if self._dtype.kind == "b" and isinstance(value, int) and value in (0, 1):
            value = bool(value)
        if self._dtype == np.float32 and isinstance(value, np.longdouble):
            value = to_array(value, np.dtype(float)).item()
        if self._dtype == np.float32 and isinstance(value, int | float):
            value = to_float32(value)  # No model was built, which would have rounded it.
        return self._element.store(value)

    def _count(self, value: Any) -> int:
        if value.dtype.kind != self._dtype.kind or np.isnat(value):
            raise unexpected(self._element.name, value)
        if _is_in_months(value):
            raise Fault(f"{value} is not a fixed number of microseconds")
        if (counts := self._array(np.array([value]))) is None:
            raise Fault(f"{value} does not fit in {self._dtype}")
        return int(counts[0])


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


def _is_in_months(times: Any) -> bool:
    """NumPy would take a month or a year for its average length."""
    return bool(times.dtype.kind == "m" and np.datetime_data(times.dtype)[0] in ("Y", "M"))


def _json_text(text: str) -> str:
    try:
        from_json(text := store_text(text))
    except ValueError:
        raise Fault(f"an AsJson column holds JSON text, and {brief(text)} is not") from None
    return text


def _checked_zones(own: list[str], column: Any) -> list[str]:
    """The zones in a user's column, which must agree with those that the times have, if any."""
    zones = objects_of(column)
    is_text = set(map(type, zones)) <= {str}
    if is_text and not own and all(map(ZONE_TEXT.fullmatch, set(zones))):
        return zones
    return each(_zone, zip(zones, own or repeat(UTC_ZONE), strict=False))


def _zone(pair: tuple[Any, str]) -> str:
    given, own = UTC_ZONE if pair[0] is None else pair[0], pair[1]
    if not (isinstance(given, str) and ZONE_TEXT.fullmatch(given)):
        raise unexpected("a zone such as '+02:00', '+02:00[Europe/Berlin]' or ''", given)
    if own not in ("", UTC_ZONE, given):
        raise Fault(f"it is {brief(given)}, and the time is in {own!r}: leave this column out")
    return str(given)


def plain_arrays(column: Column, given: Any) -> tuple[NDArray[Any], Counts]:
    """Return all the arrays' values end to end, and each one's shape."""
    dtype, dims, given = np.dtype(column.dtype), column.shape, without_none(given, "an array")
    arrays = _only_numbers(given)
    if arrays is not None and (shapes := _shapes(arrays, dims)) is not None:
        with suppress(ValueError):
            return to_array(innermost(arrays), dtype).ravel(), shapes
    rows = objects_of(given) if arrays is None else arrays
    found = each(lambda row: fit_shape(to_array(_stacked(row, dtype, dims), dtype), dims), rows)
    return flatten_arrays(found, dtype, len(dims))


def _only_numbers(column: Any) -> Any:
    """The column as an array of numbers or a Ragged of one, if it is that and has no None."""
    if isinstance(column, Ragged):
        values = _only_numbers(column.values)
        return None if values is None else ragged(values, column.offsets, column._shapes)
    if isinstance(column, Nullable):
        return _only_numbers(column.values) if column._held().all() else None
    return column if type(column) is np.ndarray and column.dtype != object else None


def _shapes(arrays: Any, dims: nodes.Shape) -> Counts | None:
    """None unless each row is a rectangular array that has the declared shape."""
    levels, values = [], arrays
    while isinstance(values, Ragged):
        levels.append(values)
        values = values.values
    if len(levels) + values.ndim - 1 != len(dims):
        return None
    if not levels:
        fits = all(dim in (None, n) for dim, n in zip(dims, values.shape[1:], strict=True))
        return np.full((len(values), len(dims)), values.shape[1:], np.int64) if fits else None
    shapes = shapes_of(arrays, len(dims))
    for axis, dim in enumerate(dims):
        if 0 < axis < len(levels):
            rows = shapes[:, :axis].prod(axis=1)
            if dim is not None:
                shapes[rows == 0, axis] = dim
            if not np.array_equal(lengths_of(levels[axis]), np.repeat(shapes[:, axis], rows)):
                return None
        if dim is not None and (shapes[:, axis] != dim).any():
            return None
    return shapes


def _stacked(rows: Any, dtype: np.dtype[Any], dims: nodes.Shape) -> Any:
    """One array's nested rows in a form that NumPy takes, with Arrow's complex numbers joined."""
    is_complex = dtype.kind == "c"
    if getattr(rows, "dtype", None) == np.dtype(object) or (is_complex and isinstance(rows, list)):
        return [_stacked(row, dtype, dims[1:]) for row in rows]
    if is_complex and isinstance(rows, Mapping) and rows.keys() == {*COMPLEX_PARTS}:
        parts = [rows[part] for part in COMPLEX_PARTS]
        return complex(*parts) if all(isinstance(p, float | np.floating) for p in parts) else rows
    if not isinstance(rows, Ragged):
        return rows
    if rows._empty_shape is not None:
        return np.zeros(rows._empty_shape, dtype)
    values = _stacked(rows.values, dtype, dims[1:])
    lengths = set(np.diff(rows.offsets).tolist()) or {dims[1] or 0 if len(dims) > 1 else 0}
    if len(lengths) > 1:
        raise Fault(f"not a rectangular array: its rows have the lengths {brief(sorted(lengths))}")
    array = to_array(values, dtype)
    return array.reshape(len(rows), lengths.pop(), *array.shape[1:])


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
