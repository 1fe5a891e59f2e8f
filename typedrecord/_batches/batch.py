"""`Batch`: records as columns, each named by its path or by a function of a record."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, Generic, NoReturn, Self

from typing_extensions import TypeVar  # Python's own has no default before 3.13.

from typedrecord._batches.columns import (
    Compound,
    Mask,
    Rows,
    innermost,
    nullable,
    ragged,
    row_numbers,
)
from typedrecord._batches.padding import Length, Pad, Padding
from typedrecord._batches.tables import MEMBER, Table
from typedrecord._extras import needs_extra
from typedrecord._faults import brief
from typedrecord._models.schema import Schema
from typedrecord._options import MAX_RECORD_BYTES
from typedrecord._schema.display import html_table

T = TypeVar("T", covariant=True, default=Any)

_HOW = (
    "a column is chosen by naming one field, as in `lambda r: r.user.age` or "
    "`lambda r: [b.xmin for b in r.boxes]`"
)
_parsed_schema = functools.lru_cache(maxsize=64)(Schema.from_json)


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
        present = {name: innermost(table.masks[key]) for name, key in table.names.items()}
        self.present: Mapping[str, Mask] = MappingProxyType(present)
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
        rows = []
        for path, column in self.items():
            kinds = []
            while isinstance(column, Compound):
                kinds.append(type(column).__name__)
                column = column.values
            axes = (self.size, *[None] * kinds.count("Ragged"), *column.shape[1:])
            rows.append((path, " of ".join([*kinds, str(column.dtype)]), str(axes)))
        return html_table(repr(self), ("column", "type", "shape"), rows)

    def column(self, field: Callable[[T], object]) -> Any:
        """Return the column that `field` names, in a way that type checkers can check.

        For example, ``batch["user.age"]`` is ``batch.column(lambda r: r.user.age)``. For a field
        inside a list, write ``lambda r: [b.xmin for b in r.boxes]``.

        Raises KeyError if that is no column, and TypeError if the function does more than name one.
        """
        return self[_path_of(field, self._columns)]

    def take(self, rows: Rows) -> "Batch[T]":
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
            length: what to pad lists to, as a length or one for each level of lists, or that for
                each path. The default is the longest row. A model's path stands for all its fields.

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


def arrow_table(batch: Batch) -> Any:
    """The batch as a `pyarrow.Table`. Raises EncodeError for a value that Arrow cannot hold."""
    with needs_extra("arrow", "a batch as an Arrow table"):
        from typedrecord._batches.to_arrow import table_of
    return table_of(_parsed_schema(batch._schema_json), batch._table)


@dataclass(eq=False)
class _StandIn:
    """Is given to the function in place of a record. No field's name starts with an underscore.

    The stand-ins of one call share `loops` and `tested`, which have the paths that were so used.
    """

    _path: str
    _columns: Collection[str]
    _loops: list[str]
    _tested: list[str]

    def _at(self, path: str) -> Self:
        return replace(self, _path=path.removeprefix("."))

    def __getattr__(self, name: str) -> Self:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._at(f"{self._path}.{name}")

    def __getitem__(self, key: object) -> Self:
        """For a TypedDict, or a tuple of mixed types."""
        if self._path in self._columns or not isinstance(key, str | int):
            raise TypeError(f"an item of {self._path!r} was taken")
        return self._at(f"{self._path}.{key}")

    def __call__(self) -> Any:
        """For a dict's `keys()`, `values()` and `items()`."""
        owner, _, method = self._path.rpartition(".")
        if method not in ("keys", "values", "items"):
            raise TypeError(f"{method}() was called")
        self._loops.append(owner)
        keys, values = self._at(f"{owner}.keys"), self._at(f"{owner}.values")
        return [{"keys": keys, "values": values, "items": (keys, values)}[method]]

    def __iter__(self) -> Iterator[Self]:
        self._loops.append(self._path)
        yield self

    def __bool__(self) -> bool:
        """For `r.user.age if r.user else None`, which type checkers ask of an optional model."""
        self._tested.append(self._path)
        return True

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("a field was compared")


def _path_of(select: Callable[[Any], object], columns: Collection[str]) -> str:
    """Return the path of the field that `select` names. Raises TypeError if it does more."""
    if not callable(select):
        raise TypeError(f"{_HOW}; for a path, use batch[{brief(select)}]")
    try:
        found = select(_StandIn("", columns, [], []))
    except TypeError as error:
        raise TypeError(f"{_HOW}; compute with the column afterwards") from error
    lists = 0
    while isinstance(found, list | tuple | Iterator) and len(items := list(found)) == 1:
        found, lists = items[0], lists + 1
    if found is None:
        raise TypeError(f"{_HOW}; for a union's member, use typing.cast in place of isinstance")
    if not isinstance(found, _StandIn) or lists != len(found._loops):
        raise TypeError(f"{_HOW}; compute with the column afterwards")
    path = found._path
    if lists and path not in columns and f"{path}.keys" in columns:
        path += ".keys"  # A loop over a dict.
    if [other for other in columns if f"{other}.".startswith(f"{path}.")] == [f"{path}.value"]:
        path += ".value"  # A key that may be both missing and None.
    if not all(path.startswith(f"{tested}.") for tested in found._tested):
        raise TypeError(f"{_HOW}; to choose rows by a condition, use batch.take(mask)")
    return path
