"""A table as rectangular arrays, with the lengths and masks that say which values are real."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.columns import Ragged, innermost, lengths_of, ragged
from typedrecord._batches.tables import PRESENT, Table, blank_of, for_tensors
from typedrecord._faults import brief
from typedrecord._models.schema import Schema
from typedrecord._options import positive
from typedrecord._schema.tree import Column
from typedrecord._wire.numbers import dtype_named, to_array

Pad = complex | np.number[Any] | Mapping[str, Any]
# A padded length for each level of lists, from the outermost. None is that of the longest row.
Widths = Sequence[int | None]
Length = int | Widths | Mapping[str, int | Widths] | None


class Padding:
    """Raises TypeError or ValueError unless `pad` and `length` suit the schema's columns."""

    def __init__(self, schema: Schema, pad: Pad, length: Length, max_record_bytes: int) -> None:
        self._schema, self._max_record_bytes = schema, max_record_bytes
        varying = {column.path: column for column in schema.columns if _level_sizes(column)}
        numeric = {path: column for path, column in varying.items() if column.dtype != "object"}
        self._widths: dict[str, Widths] = {}
        if length is not None:
            length = length if isinstance(length, Mapping) else {"": length}
            for path, name in _entry_of_each("length", length, varying).items():
                self._widths[path] = _widths(varying[path], length[name], is_own=path == name)
        if not isinstance(pad, Mapping):
            pad = dict.fromkeys(numeric, pad)
        # Text is padded only if it has a fill, and so only if that or a length is asked for.
        self._fills = {path: blank_of(varying[path]) for path in self._widths.keys() - numeric}
        for path, name in _entry_of_each("pad", pad, varying).items():
            if path in numeric or path == name:
                self._fills[path] = _fill(varying[path], pad[name])

    def dense(self, table: Table) -> dict[str, Any]:
        """Raises ValueError for a row that is too long, and for too much padding."""
        table = for_tensors(table, self._schema.columns)
        columns, widths = table.with_masks(), dict(self._widths)
        # A mask has its own column's shape. A model's has that of the first field with a length.
        mask_widths = {
            key: widths[path] for path in reversed(widths) for key in table.levels.get(path, ())
        }
        for name, key in table.names.items():
            own = name in table.columns
            widths[name + PRESENT] = widths.get(name, ()) if own else mask_widths.get(key, ())
        for path, column in table.columns.items():
            for depth, lengths in enumerate(_lengths_by_level(column)):
                name = f"{path}:lengths" + f"_{depth}" * bool(depth)
                columns[name], widths[name] = lengths, widths.get(path, ())
        shapes = {
            name: _padded_shape(name, column, widths.get(name, ()))
            for name, column in columns.items()
            if isinstance(column, Ragged)
            if name in self._fills or innermost(column).dtype != object
        }
        self._check_size(columns, shapes, table.size)
        for name, shape in shapes.items():
            columns[name] = _padded(columns[name], shape, self._fills.get(name, 0))
        return {name: _for_trainers(column) for name, column in columns.items()}

    def _check_size(self, columns: dict[str, Any], shapes: dict[str, list[int]], rows: int) -> None:
        """One long list among many empty ones makes a small record into a huge array."""
        padding = {}
        for name, shape in shapes.items():
            values = innermost(columns[name])
            places = rows * math.prod([*shape, *values.shape[1:]])
            padding[name] = (places - values.size) * values.itemsize
        if (total := sum(padding.values())) > rows * self._max_record_bytes:
            largest, needed = max(padding, key=padding.__getitem__), -(-total // rows)
            raise ValueError(
                f"padding would take {needed:,} bytes for each record of this batch, most of all "
                f"in {largest!r}, and max_record_bytes is {self._max_record_bytes:,}: pass "
                f"max_record_bytes={needed} or more if the records are real"
            )


def _level_sizes(column: Column) -> list[int | None]:
    """The fixed size or None of each list and axis, up to the last one that varies."""
    sizes = [*(level.node.size or None for level in column.lists), *column.shape]
    while sizes and sizes[-1] is not None:
        sizes.pop()
    return sizes


def _entry_of_each(
    option: str, entries: Mapping[str, Any], paths: Mapping[str, Column]
) -> dict[str, str]:
    """For each path, the name of its entry: its own, or that of the nearest model around it."""
    found, unused = {}, dict.fromkeys(entries)
    for path in paths:
        parts = path.split(".")
        for name in (".".join(parts[:count]) for count in range(len(parts) + 1)):
            if name in entries:
                found[path] = name
                unused.pop(name, None)
    for name in unused:
        raise ValueError(
            f"{option} is for {brief(name) if name else 'lists'}, but the columns that vary in "
            f"length are {brief([*paths])}"
        )
    return found


def _widths(column: Column, given: Any, is_own: bool) -> Widths:
    sizes, option = _level_sizes(column), f"the length of {column.path!r}"
    if not isinstance(given, list | tuple):
        given = [None] * sizes.index(None) + [given]
    if is_own and len(given) > len(sizes):
        raise ValueError(f"{option} is {brief(given)}: give at most {len(sizes)}, one a level")
    for level, width in enumerate(given[: len(sizes)]):
        if width is not None:
            sizes[level] = positive(option, width)
    return sizes


def _fill(column: Column, given: Any) -> Any:
    if (blank := blank_of(column)) is not None:
        held = type(blank).__name__
        if isinstance(given, type(blank)):
            return given
    else:
        dtype = dtype_named(column.tensor_dtype)
        held = "int64" if dtype.kind in "mM" else column.tensor_dtype
        with suppress(ValueError):
            if (value := to_array(given, np.dtype(held))).ndim == 0:
                return value.view(dtype)
    raise ValueError(
        f"{column.path!r} holds {held}, so it cannot be padded with {brief(given)}: give each "
        "path its own value, as in pad={'path': value}"
    )


def _lengths_by_level(column: Any) -> list[Any]:
    """Each ragged level's row lengths, nested in the levels above it."""
    if not isinstance(column, Ragged):
        return []
    inner = [ragged(lengths, column.offsets) for lengths in _lengths_by_level(column.values)]
    return [lengths_of(column), *inner]


def _padded_shape(path: str, column: Any, widths: Widths) -> list[int]:
    shape: list[int] = []
    while isinstance(column, Ragged):
        longest = int(lengths_of(column).max(initial=0))
        width = widths[len(shape)] if len(shape) < len(widths) else None
        if width is not None and longest > width:
            level = f" at level {len(shape)}" * (len(widths) > 1)
            raise ValueError(
                f"{path!r} has a row of {longest:,} items{level}, and its length is {width:,}. "
                "Rows are never cut: give a greater length, or shorten or leave out such records"
            )
        shape.append(width or longest)
        column = column.values
    return shape


def _padded(column: Any, shape: list[int], fill: Any) -> NDArray[Any]:
    items = _padded(column.values, shape[1:], fill) if shape[1:] else column.values
    whole = (len(column), shape[0], *items.shape[1:])
    if len(items) == whole[0] * whole[1]:
        return np.reshape(items, whole)
    padded = np.empty(whole, items.dtype)
    padded.fill(fill)
    padded[np.arange(shape[0]) < lengths_of(column)[:, np.newaxis]] = items
    return padded


def _for_trainers(column: Any) -> Any:
    kind = innermost(column).dtype.kind
    if kind == "O":
        return column.tolist()
    return column.view(np.int64) if kind in "mM" else column
