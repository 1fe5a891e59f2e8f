"""Builds a batch's columns and masks from flat values and row lengths."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.columns import (
    Ragged,
    concatenate,
    object_array,
    offsets_of,
    ragged,
    sliced,
    spread,
    take,
)
from typedrecord._records.shredding import descend
from typedrecord._schema import nodes
from typedrecord._schema.tree import (
    Child,
    Column,
    Extras,
    Group,
    Member,
    OptionalValue,
    Repeated,
    extras_in,
)
from typedrecord._types.encodings import flatten_arrays
from typedrecord._wire.examples.companions import UTC_ZONE, zone_in

# The levels from the root down to a leaf. Each comes with a length for every value that reaches it:
# the number of items for a list, and 0 or 1 for an optional or a union's member.
Trail = Sequence[tuple[OptionalValue | Member | Repeated, NDArray[Any]]]

PRESENT = ":present"  # After a path, it names the mask. No field's name has a colon.
MEMBER = "|"  # After a path, it keeps a member's mask apart from that of an optional inside it.


@dataclass
class Table:
    """The columns of some records, with a blank at each None, and the masks that say where.

    Each mask is nested in the same lists as its column, so that both can be cut by row. `levels`
    has, for each column that has masks, their keys from the outermost in, and None for each list.
    `names` has the keys by the names that programs know them by.
    """

    size: int
    columns: dict[str, Any] = field(default_factory=dict)
    masks: dict[str, Any] = field(default_factory=dict)
    levels: dict[str, list[str | None]] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    is_view: bool = False

    def add(self, column: Column, trail: Trail, leaves: Any, zones: Any = None) -> None:
        """`zones` has that of each time, end to end, unless all are in UTC."""
        self._add(column.path, trail, leaves, blank_of(column))
        if column.path in self.levels and (path := mask_path(column)) in self.names:
            self.names[column.path] = self.names[path]
        if column.zone_path:
            zones = repeated(UTC_ZONE, leaves.size) if zones is None else zones
            self._add(column.zone_path, trail, zones.reshape(leaves.shape), UTC_ZONE)

    def add_extras(self, extras: Extras, trail: Trail, texts: Any = None) -> None:
        """`texts` has the JSON of each instance, unless none has extra fields."""
        count = int(trail[-1][1].sum()) if trail else self.size
        texts = repeated(nodes.NO_EXTRAS, count) if texts is None else texts
        self._add(extras.path, trail, texts, nodes.NO_EXTRAS)

    def _add(self, path: str, trail: Trail, leaves: Any, blank: Any) -> None:
        self.columns[path] = _nest(leaves, trail, blank)
        keys: list[str | None] = [None] * len(trail)
        for depth, (level, lengths) in enumerate(trail):
            if not isinstance(level, Repeated):
                key = level.path + MEMBER * isinstance(level, Member)
                if key not in self.masks:
                    self.masks[key] = _nest(lengths.astype(bool), trail[:depth], None)
                keys[depth] = self.names[level.path] = key
        if any(keys):
            self.levels[path] = keys

    def with_masks(self) -> dict[str, Any]:
        """Columns and masks in one dict, as training frameworks take them."""
        return self.columns | {name + PRESENT: self.masks[key] for name, key in self.names.items()}

    def rows(self, start: int, stop: int, copies: bool = False) -> "Table":
        if stop - start == self.size:
            return self
        columns = {path: sliced(one, start, stop, copies) for path, one in self.columns.items()}
        masks = {key: sliced(mask, start, stop, copies) for key, mask in self.masks.items()}
        return Table(stop - start, columns, masks, self.levels, self.names, is_view=not copies)

    def take(self, rows: NDArray[np.intp]) -> "Table":
        columns = {path: take(column, rows) for path, column in self.columns.items()}
        masks = {key: take(mask, rows) for key, mask in self.masks.items()}
        return Table(len(rows), columns, masks, self.levels, self.names)

    @staticmethod
    def join(tables: Sequence["Table"]) -> "Table":
        """Join tables into one that owns its memory, so that it keeps no larger table alive."""
        first = tables[0]
        if len(tables) == 1 and not first.is_view:
            return first
        columns = {path: concatenate([t.columns[path] for t in tables]) for path in first.columns}
        masks = {key: concatenate([t.masks[key] for t in tables]) for key in first.masks}
        return Table(sum(t.size for t in tables), columns, masks, first.levels, first.names)

    @staticmethod
    def of(batch: Any) -> "Table":
        return cast(Table, batch._table)


def blank_of(column: Column) -> str | bytes | None:
    """What a column of text or bytes has in the place of no value. Any other has a zero."""
    if column.scalar is None or column.dtype != "object":
        return None
    return "" if column.scalar.stored_as.text else b""


def repeated(text: str, count: int) -> NDArray[Any]:
    return np.array([text], object).repeat(count)  # `np.full` would make a string for each place.


def stored_in(group: Group) -> list[Column | Extras]:
    """All that `gather` needs to make a whole table of a model's records."""
    return [*group.columns, *extras_in(group)]


def gather(columns: Sequence[Column | Extras], records: list[Any], depth: int = 0) -> Table:
    """The table of some plain records, or of the plain values that lie `depth` levels down."""
    table = Table(len(records))
    passed: dict[Any, tuple[list[Any], Trail]] = {}  # Many columns lie past one level.
    for column in columns:
        trail: Trail = ()
        items = records
        for level in column.levels[depth:]:
            if level not in passed:
                lengths, inside = descend([level], items)
                own = [] if isinstance(level, Child) else [(level, np.array(lengths[0], np.int64))]
                passed[level] = inside, [*trail, *own]
            items, trail = passed[level]
        if isinstance(column, Extras):
            texts = [item.get(nodes.EXTRA, nodes.NO_EXTRAS) for item in items]
            table.add_extras(column, trail, object_array(texts))
        elif isinstance(column.leaf, nodes.Tensor):
            flat, shapes = flatten_arrays(items, column.dtype, len(column.shape))
            table.add(column, trail, shape_leaves(column, flat, shapes))
        else:
            values = list(itertools.chain.from_iterable(items)) if column.shape else items
            stored = np.int64 if np.dtype(column.dtype).kind in "mM" else column.dtype
            leaves = np.array(values, stored).astype(column.dtype).reshape(-1, *column.shape)
            zones = object_array([*map(zone_in, values)]) if column.zone_path else None
            table.add(column, trail, leaves, zones)
    return table


def shape_leaves(column: Column, flat: NDArray[Any], shapes: NDArray[np.int64]) -> Any:
    """Arrange flat values as a column of arrays.

    Each axis up to the last one that varies becomes a Ragged, and the rest stay a dense array.
    """
    dims = column.shape
    depth = max((axis + 1 for axis, dim in enumerate(dims) if dim is None), default=0)
    leaves: Any = flat.reshape(-1, *filter(None, dims[depth:]))
    for axis in reversed(range(depth)):
        lengths = shapes[:, axis].repeat(shapes[:, :axis].prod(axis=1)) if axis else shapes[:, 0]
        hides_a_length = axis == 0 and depth > 1 and not shapes[:, : depth - 1].all()
        leaves = ragged(leaves, offsets_of(lengths), shapes=shapes if hides_a_length else None)
    return leaves


def _nest(values: Any, trail: Trail, blank: Any) -> Any:
    for level, lengths in reversed(trail):
        if not isinstance(level, Repeated):
            values = spread(values, lengths.astype(bool), blank)
        elif level.node.size and not isinstance(values, Ragged):
            values = values.reshape(len(lengths), level.node.size, *values.shape[1:])
        else:
            values = ragged(values, offsets_of(lengths))
    return values


def mask_path(column: Column) -> str | None:
    """The mask that says whether this field is there: its own, or its optional model's."""
    listed = entered = False
    for level in reversed(column.levels):
        if isinstance(level, OptionalValue | Member):
            return None if listed else level.path
        entered |= isinstance(level, Child)
        listed |= entered and isinstance(level, Repeated)
    return None


def for_tensors(table: Table, columns: Sequence[Column]) -> Table:
    """The table as training frameworks get it: floats as float32, and no zones or extra fields."""
    kept = {column.path: _as_tensor(table.columns[column.path], column) for column in columns}
    return replace(table, columns=kept)


def _as_tensor(values: Any, column: Column) -> Any:
    if column.tensor_dtype == column.dtype:
        return values
    if isinstance(values, Ragged):
        return ragged(_as_tensor(values.values, column), values.offsets)
    return values.astype(column.tensor_dtype)
