"""`Batch` and `Ragged`: records as columns."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from typedrecord._base.errors import EncodeError
from typedrecord._base.fault import brief


class Ragged:
    """Rows of varying length: row `i` is ``values[offsets[i]:offsets[i + 1]]``.

    `values` is an array or another Ragged. `offsets` has one entry more than there are rows,
    and runs from 0 to ``len(values)``; otherwise ValueError is raised.
    """

    __module__ = "typedrecord"
    __slots__ = ("__weakref__", "offsets", "values")

    values: Any
    offsets: NDArray[np.int64]

    def __init__(self, values: Ragged | ArrayLike, offsets: ArrayLike) -> None:
        self.values = values if isinstance(values, Ragged) else np.asarray(values)
        if isinstance(values, list | tuple) and self.values.dtype.kind in "SUf":
            # NumPy's own strings drop trailing NULs, and it takes [2**63, 1] through float64.
            exact = np.asarray(values, object)
            if any(
                isinstance(v, str | bytes) or (type(v) is int and abs(v) > 2**53)
                for v in exact.flat
            ):
                self.values = exact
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

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            row = range(len(self))[operator.index(index)]
            return self.values[self.offsets[row] : self.offsets[row + 1]]
        rows = range(len(self))[index]
        if rows.step != 1 or not rows:
            return take(self, np.array(rows, np.intp))
        offsets = self.offsets[rows.start : rows.stop + 1]
        return ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def __iter__(self) -> Iterator[Any]:
        return (self.values[start:end] for start, end in pairwise(self.offsets.tolist()))

    def tolist(self) -> list[Any]:
        """The rows as nested Python lists."""
        values = self.values.tolist()
        return [values[start:end] for start, end in pairwise(self.offsets.tolist())]

    def __repr__(self) -> str:
        return f"Ragged(values={self.values!r}, offsets={self.offsets!r})"


class Batch(Mapping[str, Any]):
    """Records as columns, by dotted field path. Each column is an array or a `Ragged`.

    Attributes:
        size: the number of records.
        present: for each optional field, a bool mask that is False where the value is None.
            There the column holds a zero, empty text or an empty row. `write_batch` applies the
            mask even if the column is moved to another mapping, but not to a copy of the column.
    """

    __module__ = "typedrecord"

    # For adapters: `present` nested as the columns are, and the schema as text, which pickles fast.
    _masks: dict[str, Any]
    _schema_json: str | None = None

    def __init__(
        self, columns: dict[str, Any], size: int, present: dict[str, NDArray[np.bool_]]
    ) -> None:
        self._columns = columns
        self.size = size
        self.present: Mapping[str, NDArray[np.bool_]] = present

    def __getitem__(self, path: str) -> Any:
        try:
            column = self._columns[path]
        except KeyError:
            raise KeyError(f"no column {path!r}; there are {brief(list(self))}") from None
        if self.present and id(column) not in _origins:
            watch = weakref.ref(column, partial(_origins.pop, id(column)))
            _origins[id(column)] = _Origin(path, self.present, watch)
        return column

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return f"Batch(size={self.size}, columns={list(self)})"


class _Origin(NamedTuple):
    path: str
    present: Mapping[str, NDArray[np.bool_]]
    watch: weakref.ref[Any]  # Removes this entry when the column is freed.


# By the id of each column that a batch with masks has given out. Without this, writing
# `{**batch, "label": labels}` would store a zero wherever a value was None.
_origins: dict[int, _Origin] = {}


def masks_for(columns: Mapping[str, Any]) -> dict[str, NDArray[np.bool_]]:
    """The masks with gaps that belong to those of the columns which a batch gave out."""
    masks: dict[str, NDArray[np.bool_]] = {}
    for name, column in columns.items():
        if (origin := _origins.get(id(column))) is None:
            continue
        for path, mask in origin.present.items():
            if not f"{origin.path}.".startswith(f"{path.rstrip('?')}."):
                continue
            if name == origin.path:
                if not np.array_equal(masks.setdefault(path, mask), mask):
                    raise EncodeError("its columns are from batches that differ", field=path)
            elif not mask.all():
                raise EncodeError(
                    f"it is a batch's {origin.path!r}, whose mask does not follow it to another "
                    "name: give a list with None in it, or a copy to store the zeros",
                    field=name,
                )
    return {path: mask for path, mask in masks.items() if not mask.all()}


def ragged(values: Any, offsets: NDArray[np.int64]) -> Ragged:
    """Without the constructor's checks."""
    result = Ragged.__new__(Ragged)
    result.values, result.offsets = values, offsets
    return result


def offsets_of(lengths: NDArray[Any]) -> NDArray[np.int64]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def lengths_of(column: Ragged) -> NDArray[np.int64]:
    return column.offsets[1:] - column.offsets[:-1]


def innermost(column: Any) -> Any:
    return innermost(column.values) if isinstance(column, Ragged) else column


def take(column: Any, rows: NDArray[np.intp]) -> Any:
    if not isinstance(column, Ragged):
        return column[rows]
    lengths = lengths_of(column)[rows]
    offsets = offsets_of(lengths)
    items = np.repeat(column.offsets[rows] - offsets[:-1], lengths) + np.arange(offsets[-1])
    return ragged(take(column.values, items), offsets)


def concatenate(parts: list[Any]) -> Any:
    """Always a copy, even of one part."""
    if not isinstance(parts[0], Ragged):
        return parts[0].copy() if len(parts) == 1 else np.concatenate(parts)
    offsets = offsets_of(np.concatenate([lengths_of(part) for part in parts]))
    return ragged(concatenate([part.values for part in parts]), offsets)
