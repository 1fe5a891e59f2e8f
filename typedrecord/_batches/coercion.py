"""The loose values in a user's columns to plain ones. No conversion may change a value."""

from __future__ import annotations

import enum
from collections.abc import Set
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from typedrecord._base.fault import Fault, brief, each, unexpected
from typedrecord._base.numbers import to_array
from typedrecord._batches.batch import Ragged
from typedrecord._models.binding import BareFloatBinding
from typedrecord._schema import nodes
from typedrecord._schema.tree import Column
from typedrecord._types.elements.texts import store_text
from typedrecord._types.markers import fit_shape


class Coercion:
    def __init__(self, column: Column, model: str) -> None:
        self._column = column
        self._dtype = np.dtype(column.dtype)
        self._element = element = column.scalar.stored_as if column.scalar else None
        self._store = element.store if element else None
        if column.scalar and column.kind == "float":  # No model was built, so round here.
            rounding = BareFloatBinding(nodes.Scalar("float"), f"{model}.{column.path}")
            rounding.warned = column.scalar.stored_as.exact
            self._store = rounding.lower

    def leaves(self, values: Any) -> list[Any]:
        """A `Fault` starts its path with the index of the value."""
        if isinstance(self._column.leaf, nodes.Tensor):
            return each(self._array, values)
        if isinstance(self._column.leaf, nodes.Fixed):
            return each(self._tuple, values)
        if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf":
            quick = self._numbers(values)
            if quick is not None:
                return quick
        return each(self._scalar, values)

    def _numbers(self, values: NDArray[Any]) -> list[Any] | None:
        """All at once, unless one of them needs an error or a warning."""
        if self._dtype.kind not in "biuf":
            return None
        try:
            cast = to_array(values, self._dtype)
        except ValueError:
            return None
        may_lose_digits = self._dtype.kind == "f" and values.dtype != self._dtype
        if may_lose_digits and (np.abs(cast) >= 2**24).any():
            return None
        plain: list[Any] = cast.tolist()
        return plain

    def _scalar(self, value: Any) -> Any:
        assert self._element is not None and self._store is not None
        if isinstance(value, enum.Enum):
            value = value.value
        if isinstance(value, np.datetime64 | np.timedelta64):
            return self._ticks(value)
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, str) and self._element.text:
            if self._element.notation == "json":
                _check_json(value)
            return store_text(value)
        if self._dtype.kind in "iub" and isinstance(value, float) and value.is_integer():
            value = int(value)
        if self._dtype.kind == "b" and isinstance(value, int) and value in (0, 1):
            value = bool(value)
        return self._store(value)

    def _ticks(self, value: Any) -> int:
        if value.dtype.kind != self._dtype.kind or np.isnat(value):
            raise unexpected(self._column.element, value)
        cast = value.astype(self._dtype)
        if cast.astype(value.dtype) != value:
            raise Fault(f"{value} does not fit in {self._dtype}")
        return int(cast.astype(np.int64))

    def _tuple(self, row: Any) -> list[Any]:
        if not is_row(row) or (len(row),) != self._column.shape:
            raise Fault(f"expected {self._column.shape[0]} items, got {brief(row)}")
        return each(self._scalar, row)

    def _array(self, row: Any) -> NDArray[Any]:
        if isinstance(row, Ragged) or getattr(row, "dtype", None) == np.dtype(object):
            row = _stacked(row, self._dtype, self._column.shape)
        return fit_shape(to_array(row, self._dtype), self._column.shape)


def _check_json(text: str) -> None:
    try:
        from_json(text)
    except ValueError:
        raise Fault(f"an AsJson column holds JSON text, and {brief(text)} is not") from None


def is_row(value: Any, unordered: bool = False) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return unordered if isinstance(value, Set) else isinstance(value, list | tuple | Ragged)


def _stacked(rows: Any, dtype: np.dtype[Any], dims: nodes.Shape) -> Any:
    """Nested rows as one array, which they make only if each level's lengths agree."""
    if not isinstance(rows, Ragged):
        nested = getattr(rows, "dtype", None) == np.dtype(object)
        return [_stacked(row, dtype, dims[1:]) for row in rows] if nested else rows
    values = _stacked(rows.values, dtype, dims[1:])
    lengths = set(np.diff(rows.offsets).tolist()) or {dims[1] or 0 if len(dims) > 1 else 0}
    if len(lengths) > 1:
        raise Fault(f"not a rectangular array: its rows have the lengths {brief(sorted(lengths))}")
    array = to_array(values, dtype)
    return array.reshape(len(rows), lengths.pop(), *array.shape[1:])
