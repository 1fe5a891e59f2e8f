"""`Ragged` and `Nullable`, and the operations that treat them and an array alike."""

import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, NDArray

from typedrecord._extras import needs_extra
from typedrecord._faults import brief

Rows = slice | ArrayLike
Mask = NDArray[np.bool_]
Counts = NDArray[np.int64]

COMPLEX_PARTS = ("real", "imag")  # Arrow has no complex numbers, so one is a struct of these.
_HOW_TO_COMPUTE = (
    "this column can hold None, so first say what a gap counts as, with column.filled(0), or "
    "leave the gaps out, with column.values[column.present]"
)


class Ragged:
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

    def __init__(self, values: "Ragged | ArrayLike", offsets: ArrayLike) -> None:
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
        if isinstance(index, tuple):
            raise IndexError("a Ragged is indexed by row: [i][j] is an item, and [[i, j]] two rows")
        if isinstance(index, slice) and (rows := range(len(self))[index]) and rows.step == 1:
            return sliced(self, rows.start, rows.stop, copies=False)
        if isinstance(index, slice) or np.ndim(index):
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
        if (parts := _parts_to_join(function, args, kwargs)) is None:  # As for any sequence.
            return np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)
        if not all(isinstance(part, Ragged) for part in parts):
            return NotImplemented
        return concatenate(parts)


class Nullable(NDArrayOperatorsMixin):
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
        if isinstance(column, np.ma.MaskedArray) and column.ndim == 1:
            column, mask = column.data, np.logical_and(mask, ~np.ma.getmask(column))
        vars(self).update(values=column, present=mask.astype(bool, copy=False))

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
        values, held = unmasked(self)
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
            from typedrecord._batches.arrow_arrays import of_column, unfixed
        values, held = unmasked(self)
        return unfixed(of_column(values, ~held)).__arrow_c_array__(requested_schema)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if (parts := _parts_to_join(function, args, kwargs)) is None:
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

    # The base class makes a ufunc of each operator, but may leave `==` to compare identities.
    __array_ufunc__ = __bool__ = __eq__ = __ne__ = _refuse


Compound = Ragged | Nullable  # The columns that are made of another one.


# These two make a column of parts that are known to fit, without the constructor's checks.
def ragged(values: Any, offsets: Counts, shapes: Counts | None = None) -> Ragged:
    result = Ragged.__new__(Ragged)
    result.values, result.offsets, result._shapes = values, offsets, shapes
    return result


def nullable(
    values: Any, present: Mask, around: Mapping[str, Mask] = {}, kind: type[Nullable] = Nullable
) -> Nullable:
    result = kind.__new__(kind)
    vars(result).update(values=values, present=present, _around=around or {})
    return result


def unmasked(column: Nullable) -> tuple[Any, Mask]:
    """What is inside the Nullable and any that it holds, and which of its rows are not None."""
    values, held = column.values, column._held()
    while isinstance(values, Nullable):
        values, held = values.values, held & values._held()
    return values, held


def object_array(values: Collection[Any]) -> NDArray[np.object_]:
    """A flat array of the values, even if they are sequences."""
    return np.fromiter(values, object, len(values))


def as_column(values: Any) -> Any:
    """A program's values as a column. Where NumPy would change one, they stay Python objects."""
    is_masked = isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values)
    if is_masked or isinstance(values, Compound):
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
    largest = float(np.finfo(dtype).max) if dtype.kind == "f" else np.inf
    may_round = isinstance(value, int | float) and not largest < abs(value) < np.inf
    return np.result_type(dtype, value if may_round else filler.dtype)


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


def _parts_to_join(function: Any, args: Any, kwargs: Any) -> list[Any] | None:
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
    return chosen.astype(np.intp) % size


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
    dense = innermost(arrays).shape[1:]
    shapes[:, rank - len(dense) :] = dense
    if arrays._shapes is not None and arrays._shapes.shape == shapes.shape:
        hidden = np.logical_or.accumulate(shapes[:, :-1] == 0, axis=1)
        np.copyto(shapes[:, 1:], arrays._shapes[:, 1:], where=hidden & (shapes[:, 1:] == 0))
    return shapes


def sliced(column: Any, start: int, stop: int, copies: bool = True) -> Any:
    """``column[start:stop]``. A copy has memory of its own, and does not keep the rest alive."""
    if not isinstance(column, Ragged):
        return column[start:stop].copy() if copies else column[start:stop]
    offsets = column.offsets[start : stop + 1]
    values = sliced(column.values, offsets.item(0), offsets.item(-1), copies)
    shapes = None if column._shapes is None else column._shapes[start:stop]
    return ragged(values, offsets - offsets[0, ...], shapes)  # Twice as quick as with a scalar.


def take(column: Any, rows: NDArray[np.intp], copies: bool = True) -> Any:
    if not isinstance(column, Ragged):
        return column[rows]
    offsets = offsets_of(lengths := lengths_of(column)[rows])
    shapes = None if column._shapes is None else column._shapes[rows]
    if not copies and offsets[-1] == column.offsets[-1] and (rows[1:] > rows[:-1]).all():
        return ragged(column.values, offsets, shapes)  # Only empty rows are left out.
    items = np.repeat(column.offsets[rows] - offsets[:-1], lengths) + np.arange(offsets[-1])
    return ragged(take(column.values, items), offsets, shapes)


def spread(values: Any, present: Mask, blank: Any = None) -> Any:
    """Spread the values over the places where `present` is True, with blanks in the others."""
    if len(values) == len(present):
        return values
    if isinstance(values, Ragged):
        shapes = None if values._shapes is None else spread(values._shapes, present)
        return ragged(values.values, offsets_of(spread(lengths_of(values), present)), shapes)
    result = np.zeros((len(present), *values.shape[1:]), values.dtype)
    if blank is not None:
        result.fill(blank)
    result[present] = values
    return result


def concatenate(parts: list[Any]) -> Any:
    if (kinds := set(map(type, parts))) != {Ragged}:
        is_masked = np.ma.MaskedArray in kinds and not any(isinstance(p, Compound) for p in parts)
        join: Any = np.ma.concatenate if is_masked else np.concatenate
        return join(parts)
    offsets = offsets_of(np.concatenate([lengths_of(part) for part in parts]))
    ranks = [part._shapes.shape[1] for part in parts if part._shapes is not None]
    shapes = np.concatenate([shapes_of(part, ranks[0]) for part in parts]) if ranks else None
    return ragged(concatenate([part.values for part in parts]), offsets, shapes=shapes)
