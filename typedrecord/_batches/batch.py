"""`Batch`: records as columns."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic

from typedrecord._batches.nullable import Nullable, nullable
from typedrecord._batches.padding import Length, Pad, Padding
from typedrecord._batches.ragged import Mask, Ragged, Rows, innermost, ragged, row_numbers
from typedrecord._batches.selectors import path_of
from typedrecord._batches.tables import MEMBER, Table
from typedrecord._extras import needs_extra
from typedrecord._faults import brief
from typedrecord._models.schema import Schema
from typedrecord._options import MAX_RECORD_BYTES
from typedrecord._schema.display import html_table

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", covariant=True, default=Any)
else:  # Only type checkers need the default, and Python's own TypeVar has none before 3.13.
    from typing import TypeVar

    T = TypeVar("T", covariant=True)


class Batch(Mapping[str, Any], Generic[T]):
    """Records of type `T` as a mapping from dotted field paths to columns.

    Each column is a NumPy array, a `Ragged` or a `Nullable`. Get a batch from `Reader.batches` or
    `Dataset.batch`, since the constructor is private.

    Attributes:
        size: the number of records. `len` gives the number of columns, as for any mapping.
        present: for whatever can be None, a mask that is False where it is. The columns share it.
    """

    def __init__(
        self, table: Table, schema_json: str, max_record_bytes: int = MAX_RECORD_BYTES
    ) -> None:
        self.size = table.size
        self.present: Mapping[str, Mask] = MappingProxyType(table.present())
        self._table = table
        self._schema_json = schema_json  # As text, which pickles fast.
        self._max_record_bytes = max_record_bytes
        self._columns = dict(table.columns) if table.levels else table.columns
        self._unmasked = set(table.levels)  # These become Nullable when they are first taken.

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self._table, self._schema_json, self._max_record_bytes)

    def __getitem__(self, path: str) -> Any:
        """Return the column at a dotted `path`. Raises KeyError if there is none."""
        if path not in self._columns:
            raise KeyError(f"no column {path!r}; there are {brief(list(self))}")
        if path in self._unmasked:
            self._columns[path] = self._masked(self._table.columns[path], self._table.levels[path])
            self._unmasked.discard(path)
        return self._columns[path]

    def _masked(self, values: Any, keys: list[str | None]) -> Any:
        """A table's column inside the masks that have these keys. It shares the table's memory."""
        here = [*itertools.takewhile(bool, keys)]
        if any(inside := keys[len(here) + 1 :]):
            values = ragged(self._masked(values.values, inside), values.offsets)
        if not here:
            return values
        masks = {key: innermost(self._table.masks[key]) for key in here if key}
        _, present = masks.popitem()
        around = {key: mask for key, mask in masks.items() if not key.endswith(MEMBER)}
        return nullable(values, present, around)

    def __contains__(self, path: object) -> bool:
        return path in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return f"Batch(size={self.size}, columns={brief(list(self))})"

    def _repr_html_(self) -> str:
        """With no values, since a batch does not know which of them its model hides."""
        rows = [(path, *_type_and_shape(self[path])) for path in self]
        return html_table(repr(self), ("column", "type", "shape"), rows)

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
        table = self._table.take(row_numbers(rows, self.size))
        return Batch(table, self._schema_json, self._max_record_bytes)

    def dense(self, pad: Pad = 0, length: Length = None) -> dict[str, Any]:
        """Return the columns as padded NumPy arrays, which may share the batch's memory.

        What varies in length has ``path:lengths``, then ``path:lengths_1`` and so on for the levels
        inside. An optional field is zero where it is None, and has a mask, ``path:present``. A
        `float` is float32 and a time int64. Text and bytes are Python lists, which are padded only
        if they have a `length` or a `pad` of their own.

        Args:
            pad: what to pad numbers with, or a value for each path.
            length: what to pad every list to, or for each path a length or one for each level of
                lists. The default is the longest row. A model's path stands for all of its fields.

        Raises:
            ValueError: a row is longer than its `length`; a path does not vary in length; a column
                cannot hold its `pad`; or the padding of a row, on average, would take more than
                the reader's `max_record_bytes`.
        """
        schema = _parsed_schema(self._schema_json)
        return Padding(schema, pad, length, self._max_record_bytes).dense(self._table)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Export the rows as an Arrow stream, for DuckDB, Polars and others. Needs pyarrow."""
        return arrow_table(self).__arrow_c_stream__(requested_schema)


def _type_and_shape(column: Any) -> tuple[str, str]:
    kinds, rows, ragged_axes = [], len(column), []
    while isinstance(column, Nullable | Ragged):
        kinds.append(type(column).__name__)
        ragged_axes += [None] * isinstance(column, Ragged)
        column = column.values
    return " of ".join([*kinds, str(column.dtype)]), str((rows, *ragged_axes, *column.shape[1:]))


def arrow_table(batch: Batch) -> Any:
    """The batch as a `pyarrow.Table`. Raises EncodeError for a value that Arrow cannot hold."""
    with needs_extra("arrow", "a batch as an Arrow table"):
        from typedrecord._batches.to_arrow import table_of
    return table_of(_parsed_schema(batch._schema_json), batch._table)


_parsed_schema = functools.lru_cache(maxsize=64)(Schema.from_json)
