"""Converts the values in a user's column, whatever their types, to an array of plain values.

No conversion may change a value, except by rounding it to a float dtype. A whole array is converted
at once where possible. Otherwise the values are taken one by one, which also finds the one at
fault.
"""

from __future__ import annotations

import enum
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from typedrecord._base.errors import printable
from typedrecord._base.fault import Fault, brief, each, unexpected
from typedrecord._base.numbers import to_array, to_numbers
from typedrecord._batches.given import Default, Given, GivenRepeats, is_row
from typedrecord._batches.ragged import Ragged, depth_of, innermost, lengths_of, shapes_of
from typedrecord._models.binding import BareFloatBinding
from typedrecord._schema import nodes
from typedrecord._schema.tree import Column
from typedrecord._types.elements.texts import store_text
from typedrecord._types.encodings.base import flatten_arrays
from typedrecord._types.markers import fit_shape

# Arrow has no complex numbers, so one is a struct of these.
COMPLEX_PARTS = ("real", "imag")

_log = logging.getLogger("typedrecord")
_NUMBER_TYPES = {int: np.int64, float: np.float64, bool: np.bool_}


class _Rounding:
    """Warns, once for each cause, where rounding to a float dtype does more than drop decimals."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._warned: set[str] = set()

    def note(self, source: NDArray[Any], rounded: NDArray[Any]) -> None:
        if source.dtype == rounded.dtype or rounded.dtype.kind in "biu":
            return
        if source.dtype.kind in "iu":
            with np.errstate(invalid="ignore"):
                changed = rounded.real.astype(source.dtype) != source
            self._warn("loses digits", changed, source, rounded)
        elif np.count_nonzero(source) != np.count_nonzero(rounded):
            self._warn("is too small", (rounded == 0) & (source != 0), source, rounded)

    def _warn(self, cause: str, changed: Any, source: Any, rounded: Any) -> None:
        if cause not in self._warned and changed.any():
            self._warned.add(cause)
            _log.warning(
                "%s: %s %s as %s, and is stored as %s. Declare a wider type to keep it, or cast "
                "the column yourself to accept the rounding",
                *(printable(self._name), source[changed][0], cause, rounded.dtype),
                rounded[changed][0].item(),
            )


class ScalarCoercion:
    """For a scalar, or a tuple of them."""

    def __init__(self, column: Column, model: str) -> None:
        assert column.scalar is not None
        self._element = element = column.scalar.stored_as
        self._shape = column.shape
        self._dtype = np.dtype(column.dtype)
        self._plain_number = self._dtype if self._dtype.kind in "biuf" else None
        self._rounding = _Rounding(f"{model}.{column.path}")
        self._store = element.store
        self._bare_float: BareFloatBinding | None = None
        if column.kind == "float":  # No model was built, so round here.
            self._bare_float = BareFloatBinding(nodes.Scalar("float"), f"{model}.{column.path}")
            self._bare_float.warned = element.exact
            self._store = self._bare_float.lower
        self._string_type: type | None = None  # Its objects are plain values as they are.
        if element.text and element.notation != "json":
            self._string_type = str
        elif element.notation == "bytes":
            self._string_type = bytes

    def plain(self, given: Given) -> NDArray[Any]:
        """Return all the values end to end. Raises a Fault with the index of a wrong one."""
        if not len(given):
            return np.zeros(0, self._element.plain_dtype)
        if isinstance(given, GivenRepeats):
            used, picks = np.unique(given.picks, return_inverse=True)
            few = self.plain(given.few.take(used))
            return few.reshape(len(used), *self._shape)[picks].ravel()
        array = given.array(self._element)
        if self._shape:
            array = self._items_of_tuples(array)
        if type(array) is np.ndarray and array.ndim == 1:
            if array.dtype is self._plain_number:
                return array
            quick = self._array(array)
        else:
            quick = None if self._shape else self._list(given.objects())
        if quick is not None:
            return quick
        values = each(self._tuple if self._shape else self._scalar, given.objects())
        return np.array(values, self._element.plain_dtype).ravel()

    def _items_of_tuples(self, rows: Any) -> Any:
        if isinstance(rows, Ragged):
            return rows.values if (lengths_of(rows) == self._shape[0]).all() else None
        return rows.ravel() if rows is not None and rows.shape[1:] == self._shape else None

    def _array(self, values: NDArray[Any]) -> NDArray[Any] | None:
        kind, wanted = values.dtype.kind, self._dtype.kind
        if kind in "biuf" and wanted in "biuf":
            return values if values.dtype == self._dtype else self._numbers(values)
        if kind in "mM" and kind == wanted:
            return self._counts(values)
        return self._list(values.tolist()) if kind in "OSUT" else None

    def _list(self, values: Sequence[Any]) -> NDArray[Any] | None:
        if len(types := set(map(type, values))) != 1:
            return None
        if (only := types.pop()) is self._string_type:
            if only is str and not _is_unicode("".join(values)):
                return None
            return np.fromiter(values, object, len(values))
        if only not in _NUMBER_TYPES or self._dtype.kind not in "biuf":
            return None
        try:
            return self._array(np.array(values, _NUMBER_TYPES[only]))
        except OverflowError:
            return None

    def _numbers(self, values: NDArray[Any]) -> NDArray[Any] | None:
        to_float = self._dtype.kind == "f"
        try:
            # By way of float64, as a Python number goes.
            cast = to_array(
                values.astype(np.float64, copy=False) if to_float else values, self._dtype
            )
        except ValueError:
            return None
        if not to_float:
            return cast
        if self._bare_float is None and values.dtype.kind in "iu" and (abs(cast) >= 2**53).any():
            return None
        if values.dtype.itemsize > 8 and (np.isinf(cast) != np.isinf(values)).any():
            return None
        if self._bare_float is not None and not self._element.exact:
            if (
                not self._bare_float.warned
                and (lost := (abs(cast) >= 2**24) & (cast != values)).any()
            ):
                self._bare_float.lower(values[lost][0].item())
            if values.dtype.kind in "iu":
                return cast
        self._rounding.note(values, cast)
        return cast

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
        if isinstance(value, Default):
            return value.plain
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
        if self._dtype.kind in "iub" and isinstance(value, float) and value.is_integer():
            value = int(value)
        if self._dtype.kind == "b" and isinstance(value, int) and value in (0, 1):
            value = bool(value)
        stored = self._store(value)
        if self._dtype.kind == "f" and stored != value:
            if isinstance(value, np.longdouble) and np.isinf(stored):
                raise Fault(f"{brief(value)} does not fit in {self._dtype}")
            if not stored or (self._element.exact and isinstance(value, int)):
                self._rounding.note(np.array([value]), np.array([stored], self._dtype))
        return stored

    def _count(self, value: Any) -> int:
        if value.dtype.kind != self._dtype.kind or np.isnat(value):
            raise unexpected(self._element.name, value)
        if _is_in_months(value):
            raise Fault(f"{value} is not a fixed number of microseconds")
        if (counts := self._counts(np.array([value]))) is None:
            raise Fault(f"{value} does not fit in {self._dtype}")
        return int(counts[0])

    def _tuple(self, row: Any) -> list[Any]:
        if isinstance(row, Default):
            return list(row.plain)
        if not is_row(row) or (len(row),) != self._shape:
            raise Fault(f"expected {self._shape[0]} items, got {brief(row)}")
        return each(self._scalar, row)


class ArrayCoercion:
    def __init__(self, column: Column, model: str) -> None:
        self._dims = column.shape
        self._dtype = np.dtype(column.dtype)
        self._rounding = _Rounding(f"{model}.{column.path}")

    def plain(self, given: Given) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Return all the values end to end, and each array's shape.

        Raises a Fault with the index of an array that is wrong.
        """
        arrays = given.array(None)
        if arrays is not None and (shapes := self._shapes(arrays)) is not None:
            try:
                return self._cast(innermost(arrays)).ravel(), shapes
            except ValueError:
                pass
        return flatten_arrays(each(self._array, given.objects()), self._dtype, len(self._dims))

    def _shapes(self, arrays: Any) -> NDArray[np.int64] | None:
        """None unless each row is a rectangular array of numbers that has the declared shape."""
        dims, depth, values = self._dims, depth_of(arrays), innermost(arrays)
        if values.dtype == object or depth + values.ndim - 1 != len(dims):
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

    def _cast(self, values: Any) -> NDArray[Any]:
        if type(values) is np.ndarray and values.dtype == self._dtype:
            return values
        cast = to_array(values, self._dtype)
        if self._dtype.kind not in "biu" and (type(values) is not list or _may_be_changed(cast)):
            self._rounding.note(to_numbers(values, self._dtype), cast)
        return cast

    def _array(self, row: Any) -> NDArray[Any]:
        if isinstance(row, Default):
            row = row.plain
        if self._dtype.kind == "c":
            row = _with_complex_joined(row)
        if isinstance(row, Ragged) or getattr(row, "dtype", None) == np.dtype(object):
            row = _stacked(row, self._dtype, self._dims)
        return fit_shape(self._cast(row), self._dims)


def _may_be_changed(rounded: NDArray[Any]) -> bool:
    """Whether a float may be what is left of a tiny number, or of a whole one with more digits."""
    every_integer = 2 ** (8 * rounded.real.dtype.itemsize // 2)  # At least this far.
    return not rounded.all() or bool((abs(rounded) >= every_integer).any())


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
