"""`Ragged`, and the operations that treat it and an array alike."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from typedrecord._faults import brief

Rows = slice | ArrayLike
Mask = NDArray[np.bool_]
Counts = NDArray[np.int64]

COMPLEX_PARTS = ("real", "imag")  # Arrow has no complex numbers, so one is a struct of these.


class Compound:
    """A column that is made of another one: a `Ragged` or a `Nullable`."""


class Ragged(Compound):
    """A column whose rows vary in length: row `i` is ``values[offsets[i]:offsets[i + 1]]``.

    Args:
        values: the items of all the rows, as an array, a Nullable or another Ragged.
        offsets: where each row starts, and then where the last one ends. So there is one more than
            there are rows, and they rise from 0 to ``len(values)``.

    Raises:
        ValueError: the offsets do not fit the values.
    """

    values: Any
    offsets: Counts
    # The shape of each row, kept only if the rows are arrays and one is empty. An array of shape
    # (0, 5) has no inner rows, so the offsets alone would lose the 5.
    _shapes: Counts | None = None
    _empty_shape: tuple[int, ...] | None = None  # Its own shape, if it is such an empty array.

    def __init__(self, values: Ragged | ArrayLike, offsets: ArrayLike) -> None:
        self.values = as_column(values)
        bounds = np.asarray(offsets)
        if (
            bounds.ndim != 1
            or bounds.dtype.kind not in "iu"
            or bounds[:1].tolist() != [0]
            or bounds[-1] != len(self.values)
            or (bounds[1:] < bounds[:-1]).any()
        ):
            raise ValueError(
                f"offsets must be integers that rise from 0 to {len(self.values)}, "
                f"the number of values; got {brief(bounds.tolist())}"
            )
        self.offsets = bounds.astype(np.int64, copy=False)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int | Rows) -> Any:
        """Return the row at an integer `index`, or a Ragged for a slice, a mask or a list of them.

        Raises IndexError for a row that is out of range.
        """
        if isinstance(index, slice):
            rows = range(len(self))[index]
            if rows.step != 1 or not rows:
                return take(self, np.array(rows, np.intp))
            offsets = self.offsets[rows.start : rows.stop + 1]
            values = self.values[offsets.item(0) : offsets.item(-1)]
            return _rows_of(self, index, values, offsets - offsets[0])
        if np.ndim(index):
            return take(self, row_numbers(index, len(self)))
        row = range(len(self))[operator.index(index)]  # type: ignore[arg-type]
        values = self.values[self.offsets[row] : self.offsets[row + 1]]
        if self._shapes is not None and isinstance(values, Ragged) and not innermost(values).size:
            values._empty_shape = tuple(shapes_of(self[row : row + 1], self._shapes.shape[1])[0])
        return values

    def __iter__(self) -> Iterator[Any]:
        if self._shapes is not None:
            return map(self.__getitem__, range(len(self)))
        return (self.values[start:end] for start, end in pairwise(self.offsets.tolist()))

    def tolist(self) -> list[Any]:
        """The rows as nested Python lists."""
        values = self.values.tolist()
        return [values[start:end] for start, end in pairwise(self.offsets.tolist())]

    def __repr__(self) -> str:
        return f"Ragged(values={self.values!r}, offsets={self.offsets!r})"

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if (parts := parts_to_join(function, args, kwargs)) is None:  # As for any sequence.
            return np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)
        if not all(isinstance(part, Ragged) for part in parts):
            return NotImplemented
        return concatenate(parts)


def ragged(values: Any, offsets: Counts, shapes: Counts | None = None) -> Ragged:
    """Make a Ragged from parts that are known to fit, without the constructor's checks."""
    result = Ragged.__new__(Ragged)
    result.values, result.offsets, result._shapes = values, offsets, shapes
    return result


def _rows_of(column: Ragged, rows: Any, values: Any, offsets: Counts) -> Ragged:
    return ragged(values, offsets, None if column._shapes is None else column._shapes[rows])


def object_array(values: Collection[Any]) -> NDArray[np.object_]:
    """A flat array of the values, even if they are sequences."""
    return np.fromiter(values, object, len(values))


def repeated(text: str, count: int) -> NDArray[Any]:
    texts = np.empty(count, object)
    texts.fill(text)  # `np.full` would make a new string for each place.
    return texts


def as_column(values: Any) -> Any:
    """A program's values as a column. Where NumPy would change one, they stay Python objects."""
    if isinstance(values, Compound) or (
        isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values)
    ):
        return values
    if hasattr(values, "null_count"):  # NumPy would make NaN of Arrow's and Polars's nulls.
        values = values.to_pylist() if hasattr(values, "to_pylist") else values.to_list()
    elif hasattr(values, "isna") and not isinstance(values.dtype, np.dtype):
        values = [None if gap else v for v, gap in zip(values, values.isna(), strict=True)]
    if not isinstance(values, list | tuple):
        return np.asarray(values)
    if any(issubclass(kind, np.ma.MaskedArray | Compound) for kind in set(map(type, values))):
        return object_array(values)
    array = np.asarray(values)
    if array.dtype.kind in "mM":
        is_exact = len({np.asarray(value).dtype for value in values}) == 1
        return array if is_exact else object_array(values)
    if array.dtype.kind not in "SUfc":
        return array
    # NumPy's own strings drop trailing NULs, and it takes [2**63, 1] through float64.
    objects = np.asarray(values, object)
    is_changed = array.dtype.kind in "SU" or any(
        isinstance(value, int | np.integer) and abs(int(value)) > 2**53 for value in objects.flat
    )
    return objects if is_changed else array


def parts_to_join(function: Any, args: Any, kwargs: Any) -> list[Any] | None:
    """The columns that a NumPy call joins end to end, or None if it does anything else."""
    if function is np.concatenate and args[1:] in ((), (0,)) and kwargs in ({}, {"axis": 0}):
        return list(args[0])
    return None


def row_numbers(rows: Rows, size: int) -> NDArray[np.intp]:
    """The rows that indices, a mask or a slice choose from `size`. Raises IndexError."""
    if isinstance(rows, slice):
        return np.arange(*rows.indices(size))
    chosen = np.asarray(rows)
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "biu"):
        raise IndexError(f"rows are a list of indices, a mask or a slice, not {brief(rows)}")
    if chosen.dtype.kind == "b":
        if len(chosen) != size:
            raise IndexError(f"the mask has {len(chosen):,} entries for {size:,} rows")
        return np.flatnonzero(chosen)
    if chosen.size and not -size <= int(chosen.min()) <= int(chosen.max()) < size:
        wrong = next(row for row in chosen.tolist() if not -size <= row < size)
        raise IndexError(f"row {wrong:,} is out of range for {size:,} rows")
    numbers = chosen.astype(np.intp)
    return np.where(numbers < 0, numbers + size, numbers)


def offsets_of(lengths: NDArray[Any]) -> Counts:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def sums_of(values: NDArray[Any], lengths: Counts) -> Counts:
    """The sum of each run of values, for runs of these lengths."""
    totals = offsets_of(values)[offsets_of(lengths)]
    return totals[1:] - totals[:-1]


def lengths_of(column: Ragged) -> Counts:
    return column.offsets[1:] - column.offsets[:-1]


def innermost(column: Any) -> Any:
    return innermost(column.values) if isinstance(column, Ragged) else column


def with_innermost(column: Any, values: NDArray[Any]) -> Any:
    """Return `values`, divided into the same nested rows as `column`."""
    if not isinstance(column, Ragged):
        return values
    return ragged(with_innermost(column.values, values), column.offsets)


def depth_of(column: Any) -> int:
    """How many Raggeds are around the innermost array."""
    return 1 + depth_of(column.values) if isinstance(column, Ragged) else 0


def bytes_in(column: Any) -> int:
    """About the memory that a column takes, with each character of text as one byte."""
    if isinstance(column, Ragged):
        return column.offsets.nbytes + bytes_in(column.values)
    return int(column.nbytes + (sum(map(len, column.flat)) if column.dtype == object else 0))


def shapes_of(arrays: Ragged, rank: int) -> Counts:
    """The shape of each row, for rows that are rectangular arrays of that rank."""
    shapes = np.zeros((len(arrays), rank), np.int64)
    shapes[:, 0] = lengths_of(arrays)
    filled = shapes[:, 0] > 0
    if isinstance(arrays.values, Ragged):
        shapes[filled, 1:] = shapes_of(arrays.values, rank - 1)[arrays.offsets[:-1][filled]]
    else:
        shapes[:, 1:] = arrays.values.shape[1:]
    dense = innermost(arrays).shape[1:]
    shapes[:, rank - len(dense) :] = dense
    if arrays._shapes is not None and arrays._shapes.shape == shapes.shape:
        hidden = np.logical_or.accumulate(shapes[:, :-1] == 0, axis=1)
        shapes[:, 1:] = np.where(
            hidden & (shapes[:, 1:] == 0), arrays._shapes[:, 1:], shapes[:, 1:]
        )
    return shapes


def take(column: Any, rows: NDArray[np.intp], copies: bool = True) -> Any:
    if not isinstance(column, Ragged):
        return column[rows]
    lengths = lengths_of(column)[rows]
    offsets = offsets_of(lengths)
    if offsets[-1] == column.offsets[-1] and (rows[1:] > rows[:-1]).all() and not copies:
        return _rows_of(column, rows, column.values, offsets)  # Only empty rows are left out.
    items = np.repeat(column.offsets[rows] - offsets[:-1], lengths) + np.arange(offsets[-1])
    return _rows_of(column, rows, take(column.values, items), offsets)


def spread(values: Any, present: Mask, blank: Any = None) -> Any:
    """Spread the values over the places where `present` is True, with blanks in the others."""
    if len(values) == len(present):
        return values
    if isinstance(values, Ragged):
        shapes = None if values._shapes is None else spread(values._shapes, present)
        offsets = offsets_of(spread(lengths_of(values), present))
        return ragged(values.values, offsets, shapes=shapes)
    result = np.zeros((len(present), *values.shape[1:]), values.dtype)
    if blank is not None:
        result.fill(blank)
    result[present] = values
    return result


def copied_rows(column: Any, start: int, stop: int) -> Any:
    """``column[start:stop]`` in memory of its own, so that it does not keep the rest alive."""
    if not isinstance(column, Ragged):
        return column[start:stop].copy()
    offsets = column.offsets[start : stop + 1]
    values = copied_rows(column.values, offsets.item(0), offsets.item(-1))
    shapes = None if column._shapes is None else column._shapes[start:stop]
    return ragged(values, offsets - offsets[0, ...], shapes)  # Twice as quick as with a scalar.


def concatenate(parts: list[Any]) -> Any:
    """Join columns end to end. The result is always a copy, even of a single part."""
    if len(parts) == 1 and type(parts[0]) is np.ndarray:
        return parts[0].copy()
    if (kinds := set(map(type, parts))) != {Ragged}:
        is_masked = np.ma.MaskedArray in kinds and not any(isinstance(p, Compound) for p in parts)
        join: Any = np.ma.concatenate if is_masked else np.concatenate
        return join(parts)
    offsets = offsets_of(np.concatenate([lengths_of(part) for part in parts]))
    ranks = [part._shapes.shape[1] for part in parts if part._shapes is not None]
    shapes = np.concatenate([shapes_of(part, ranks[0]) for part in parts]) if ranks else None
    return ragged(concatenate([part.values for part in parts]), offsets, shapes=shapes)
