"""`Batch`: records as columns."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic

import numpy as np
from numpy.typing import NDArray

from typedrecord._base.errors import SchemaError
from typedrecord._base.fault import brief
from typedrecord._batches.gaps import ColumnMasks, give_out, levels_above, note_taken
from typedrecord._batches.ragged import (
    Ragged,
    Rows,
    depth_of,
    innermost,
    ragged,
    row_numbers,
    take,
)
from typedrecord._batches.selectors import path_of

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", covariant=True, default=Any)
else:  # Only type checkers need the default, and Python's own TypeVar has none before 3.13.
    from typing import TypeVar

    T = TypeVar("T", covariant=True)


class Batch(Mapping[str, Any], Generic[T]):
    """Records of type `T` as a mapping from dotted field paths to columns.

    Each column is a NumPy array or a `Ragged`. Get a batch from `Reader.batches` or
    `Dataset.batch`, since the constructor is private.

    Attributes:
        size: the number of records. `len` gives the number of columns, as for any mapping.
        present: for each optional field, a bool mask that is False where the value was None. There
            the column holds a zero, empty text or an empty row. The column remembers those gaps
            when it is sliced, copied or edited, so `write_batch` stores them as None.
    """

    __module__ = "typedrecord"

    # For adapters: `present` nested as the columns are, and the schema as text, which pickles fast.
    _masks: dict[str, Any] | None = None
    _schema_json: str | None = None

    def __init__(
        self, columns: dict[str, Any], size: int, present: dict[str, NDArray[np.bool_]]
    ) -> None:
        self._columns = columns
        self.size = size
        self.present: Mapping[str, NDArray[np.bool_]] = present
        self._given_out: dict[str, ColumnMasks] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_given_out": {}} | state)  # An older pickle lacks it.

    def __getitem__(self, path: str) -> Any:
        """Return the column at a dotted `path`. Raises KeyError if there is none."""
        if path not in self._columns:
            raise KeyError(f"no column {path!r}; there are {brief(list(self))}")
        if not self._masks:
            return self._columns[path]
        note_taken(path, column := self._column_with_gaps(path, self._masks))
        return column

    def _with_gaps(self) -> dict[str, Any]:
        """All the columns, each knowing its gaps."""
        if not self._masks:
            return dict(self._columns)
        return {path: self._column_with_gaps(path, self._masks) for path in self._columns}

    def _column_with_gaps(self, path: str, nested: dict[str, Any]) -> Any:
        column = self._columns[path]
        if (masks := self._given_out.get(path)) is None:
            if not (levels := levels_above(path, nested)):
                return column
            depths = {level: depth_of(nested[level]) for level in levels}
            masks = self._given_out[path] = ColumnMasks(path, self.present, depths)
        masks.present = self.present
        column = self._columns[path] = give_out(column, masks)
        return column

    def __contains__(self, path: object) -> bool:
        return path in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return f"Batch(size={self.size}, columns={list(self)})"

    def column(self, field: Callable[[T], object]) -> Any:
        """Return the column that `field` names, in a way that type checkers can check.

        For example, ``batch["user.age"]`` is ``batch.column(lambda r: r.user.age)``. For a field
        inside a list, write ``lambda r: [b.xmin for b in r.boxes]``.

        Raises KeyError if that is no column, and TypeError if the function does more than name one.
        """
        return self[path_of(field, self._columns)]

    def take(self, rows: Rows) -> Batch[T]:
        """Return a copy of some rows, chosen by a list of indices, a bool mask or a slice.

        Raises IndexError for a row that is out of range, and for a mask of another length.
        """
        numbers = row_numbers(rows, self.size)
        nested = self._nested_masks()
        masks = {path: take(mask, numbers) for path, mask in nested.items()}
        sources = {path: self[path] for path in self._given_out}
        columns = {path: take(sources.get(path, c), numbers) for path, c in self._columns.items()}
        present = {path: innermost(mask) for path, mask in masks.items()}
        batch: Batch[T] = Batch(columns, len(numbers), present)
        batch._masks = None if self._masks is None else masks
        batch._schema_json = self._schema_json
        for path, own in self._given_out.items():  # These columns have brought their gaps along.
            batch._given_out[path] = replace(own, present=present)
            batch._given_out[path].note_seen()
        return batch

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Export the rows as an Arrow stream, for DuckDB, Polars and others. Needs pyarrow."""
        # By name, since the adapter is built on this module and is an extra.
        table = importlib.import_module("typedrecord.arrow").to_table(self)
        return table.__arrow_c_stream__(requested_schema)

    def _nested_masks(self) -> dict[str, Any]:
        """`present` as it is now, with each mask inside the lists that its column is in."""
        if self._masks is not None:
            return {
                path: with_innermost(nested, np.asarray(self.present[path], bool))
                for path, nested in self._masks.items()
            }
        if self.present and any(isinstance(column, Ragged) for column in self._columns.values()):
            raise SchemaError("this batch has no schema, since no reader made it")
        return {path: np.asarray(mask, bool) for path, mask in self.present.items()}


def with_innermost(column: Any, values: NDArray[Any]) -> Any:
    """Return `values`, divided into the same nested rows as `column`."""
    if not isinstance(column, Ragged):
        return values
    return ragged(with_innermost(column.values, values), column.offsets)
