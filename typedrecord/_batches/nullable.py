"""`Nullable`: the column of whatever can be None."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from typedrecord._batches.ragged import (
    Compound,
    Mask,
    Ragged,
    Rows,
    as_column,
    concatenate,
    object_array,
    offsets_of,
    parts_to_join,
    ragged,
    spread,
    take,
)
from typedrecord._extras import needs_extra
from typedrecord._faults import brief

_HOW_TO_COMPUTE = (
    "this column can hold None, so first say what a gap counts as, with column.filled(0), or "
    "leave the gaps out, with column.values[column.present]"
)


class Nullable(Compound):
    """A column whose rows can be None: row `i` is ``values[i] if present[i] else None``.

    It is no array, so that a gap cannot pass for a zero. To compute with it, call `filled`.

    Args:
        values: a row for each place, as an array or a Ragged. What it has at a gap means nothing.
        present: a bool for each row, which is False where the row is None.

    Raises:
        ValueError: `present` does not fit the values.
    """

    values: Any
    present: Mask
    # The mask of each optional model around the field, by its path. Without it, a model whose
    # fields are all None would be written back as None itself.
    _around: Mapping[str, Mask] = {}

    def __init__(self, values: Ragged | ArrayLike, present: ArrayLike) -> None:
        column, mask = as_column(values), np.asarray(present)
        if mask.shape != (len(column),) or (mask.size and mask.dtype != bool):
            raise ValueError(
                f"present must have a bool for each of the {len(column):,} values; "
                f"got {brief(mask.tolist())}"
            )
        vars(self).update(values=column, present=mask.astype(bool, copy=False))
        if isinstance(column, np.ma.MaskedArray) and column.ndim == 1:
            vars(self).update(values=column.data, present=self.present & ~np.ma.getmask(column))

    def __setattr__(self, name: str, value: Any) -> None:
        if value is not vars(self).get(name):  # A batch shares the arrays, and would not see it.
            raise AttributeError(f"change {name} in place, or make a new Nullable(values, present)")

    def __len__(self) -> int:
        return len(self.present)

    def __getitem__(self, index: int | Rows) -> Any:
        """Return the row or None at an integer, or a Nullable for a slice, a mask or a list."""
        rows: Any = index
        if isinstance(rows, tuple) or rows is None:
            raise IndexError("a Nullable is indexed by row: for other axes, index filled(value)")
        present = self.present[rows]
        around = {path: mask[rows] for path, mask in self._around.items()}
        if not present.ndim:
            return self.values[rows] if present and all(around.values()) else None
        return nullable(self.values[rows], present, around, type(self))

    def __iter__(self) -> Iterator[Any]:
        pairs = zip(self.values, self._held().tolist(), strict=True)
        return (value if held else None for value, held in pairs)

    def tolist(self) -> list[Any]:
        """The rows as Python objects, with None at the gaps."""
        pairs = zip(self.values.tolist(), self._held().tolist(), strict=True)
        return [value if held else None for value, held in pairs]

    def filled(self, value: Any) -> Any:
        """Return a copy of the values, as an array or a Ragged, with `value` at each gap.

        Numbers widen to hold it, so ``filled(np.nan)`` makes floats of integers. Where the rows
        are lists, `value` is a list too.
        """
        values, held = self.values, self._held()
        if isinstance(values, Nullable):
            values = values.filled(value)
        if isinstance(values, Ragged):
            both = concatenate([values, _column_like(values, [value])])
            return take(both, np.where(held, np.arange(len(held)), len(held)))
        result = values.astype(_dtype_holding(values.dtype, value))
        result[~held] = value
        return result

    def __repr__(self) -> str:
        return f"Nullable(values={self.values!r}, present={self.present!r})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[np.object_]:
        if dtype is not None and np.dtype(dtype) != object:
            self._refuse()
        if copy is False:
            raise ValueError("a Nullable becomes an array only by a copy")
        return object_array(self.tolist())

    def __arrow_c_array__(self, requested_schema: object = None) -> object:
        """Export the rows as an Arrow array, with a null at each gap. Needs pyarrow."""
        with needs_extra("arrow", "a column as an Arrow array"):
            from typedrecord._batches.to_arrow import nullable_array
        values, held = self.values, self._held()
        while isinstance(values, Nullable):
            values, held = values.values, held & values._held()
        return nullable_array(values, ~held).__arrow_c_array__(requested_schema)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if (parts := parts_to_join(function, args, kwargs)) is None:
            self._refuse()
        columns = [*map(_as_nullable, parts)]
        around = {
            path: np.concatenate([one._around.get(path, one._held()) for one in columns])
            for path in {path for one in columns for path in one._around}
        }
        present = np.concatenate([one._held() for one in columns])
        return nullable(concatenate([one.values for one in columns]), present, around)

    def _held(self) -> Mask:
        """`present`, less the rows at which a program has made a model around the field None."""
        held = self.present
        for mask in self._around.values():
            held = held & mask
        return held

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(_HOW_TO_COMPUTE)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a Nullable has no {name!r}: {_HOW_TO_COMPUTE}")

    __array_ufunc__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _refuse
    __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __matmul__ = __divmod__ = _refuse
    __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = __rmatmul__ = _refuse
    __neg__ = __pos__ = __abs__ = __invert__ = __bool__ = _refuse


def nullable(
    values: Any,
    present: Mask,
    around: Mapping[str, Mask] = {},
    kind: type[Nullable] = Nullable,
) -> Nullable:
    """Make a Nullable from parts that are known to fit, without the constructor's checks."""
    result = kind.__new__(kind)
    vars(result).update(values=values, present=present, _around=around or {})
    return result


def _as_nullable(part: Any) -> Nullable:
    if isinstance(part, Nullable):
        return part
    values = as_column(part)
    if isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 1:
        return Nullable(values, [value is not None for value in values])
    return Nullable(values, np.ones(len(values), bool))


def _dtype_holding(dtype: np.dtype[Any], value: Any) -> np.dtype[Any]:
    """Raises TypeError where NumPy would turn `value` into another one to make it fit."""
    filler = np.asarray(value)
    if dtype.kind in "OmM" or not filler.size:
        return dtype
    if filler.dtype.kind not in "biufcV":
        raise TypeError(f"a column of {dtype} cannot be filled with {brief(value)}")
    if dtype.kind in "iu" and filler.dtype.kind in "iu":
        if (filler.astype(dtype) == filler).all():
            return dtype
        if (wider := np.result_type(dtype, filler.dtype)).kind == "f":
            raise OverflowError(f"no integer type holds both {dtype} and {brief(value)}")
        return wider
    return np.result_type(dtype, value if isinstance(value, int | float) else filler.dtype)


def _column_like(column: Any, rows: Sequence[Any]) -> Any:
    """Python rows as a column that is nested as `column` is."""
    if isinstance(column, Nullable):
        present = np.array([row is not None for row in rows], bool)
        values = _column_like(column.values, [row for row in rows if row is not None])
        return nullable(spread(values, present), present)
    if not isinstance(column, Ragged):
        if column.dtype == object:
            return object_array(rows)
        return np.array(rows, _dtype_holding(column.dtype, rows)).reshape(-1, *column.shape[1:])
    if not all(isinstance(row, list | tuple | np.ndarray | Compound) for row in rows):
        raise TypeError("these rows are lists, so fill the gaps with a list, such as filled([])")
    items = _column_like(column.values, [item for row in rows for item in row])
    return ragged(items, offsets_of(np.array([*map(len, rows)], np.int64)))
