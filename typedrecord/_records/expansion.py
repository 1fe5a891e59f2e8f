"""How much memory a record's arrays would fill, found before any of it is allocated.

A few bytes can declare a great deal: a tensor that repeats one value, an image, a zlib stream, the
rows of an empty array, or the zeros that a batch puts in place of an absent array.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._faults import Fault
from typedrecord._schema.layout import Layout
from typedrecord._schema.tree import Child, Column, Repeated
from typedrecord._wire.examples.codec import WireCodec
from typedrecord._wire.examples.slots import Absent, SlotColumn
from typedrecord._wire.numbers import array_bytes
from typedrecord._wire.payloads import Payloads

# Given a slot, these return all its values and its number of steps, over one record or many.
Values = Callable[[int], Sequence[Any]]
Steps = Callable[[int], int]


class Expansion:
    """Checks that the arrays of a layout's records stay within `max_record_bytes`."""

    def __init__(self, layout: Layout, limit: int) -> None:
        self._slots = layout.slots
        self._limit = limit
        by_path = {column.path: column for column in layout.columns}
        shares = (_ColumnShare(column, by_path) for column in layout.columns)
        self._shares = [share for share in shares if share.blank or share.is_declared]
        # Whether a byte of a record can stand for more than a few numbers.
        self.is_steep = any(m.is_declared or m.blank > 32 for m in self._shares)

    @staticmethod
    def of(layout: Layout, limit: int) -> "Expansion | None":
        """Return the check, or None if no record of this layout could pass the limit."""
        check = Expansion(layout, limit)
        varies = any(one.is_declared or one.column.lists for one in check._shares)
        return check if varies or sum(one.blank for one in check._shares) > limit else None

    def check(self, cells: Sequence[Any]) -> None:
        """Raises Fault, at the field that takes the record past the limit."""

        def values(slot: int) -> Sequence[Any]:
            cell = cells[slot]
            if not self._slots[slot].steps or isinstance(cell, Absent):
                return _listed(cell)
            return list(chain.from_iterable(map(_listed, cell)))

        def steps(slot: int) -> int:
            return 0 if isinstance(cells[slot], Absent) else len(cells[slot])

        if excess := self._excess(1, values, steps):
            column, total = excess
            key, is_steps = self._slots[column.slots[0]][:2]
            cause = f"the record would expand to at least {min(total, 2**64):,} bytes"
            cause += f", more than max_record_bytes ({self._limit:,})"
            raise Fault(cause, key=key, steps=is_steps, rule="too_large")

    def too_large(
        self, wire: WireCodec, columns: Sequence[SlotColumn], payloads: Payloads
    ) -> NDArray[np.bool_]:
        """Return a mask of the payloads that `check` would refuse, given their decoded columns."""
        refused = np.zeros(len(payloads), bool)
        # Usually all the records together are within the limit, and none need be checked alone.
        if self.is_passed_by(columns, len(payloads)):
            for row in range(len(payloads)):
                try:
                    self.check(wire.decode(payloads[row]))
                except Fault:
                    refused[row] = True
        return refused

    def is_passed_by(self, columns: Sequence[SlotColumn], rows: int) -> bool:
        """Whether the records of these decoded columns together expand past the limit."""

        def values(slot: int) -> Any:
            # Of one run of bytes, only the number of values is asked for.
            return columns[slot].values if columns[slot].sizes is None else columns[slot].sizes

        return bool(self._excess(rows, values, lambda slot: len(columns[slot].counts)))

    def _excess(self, rows: int, values: Values, steps: Steps) -> tuple[Column, int] | None:
        total = 0
        for share in self._shares:
            declared = 0
            for size in share.declared(values, steps, self._limit):
                declared += size
                if total + declared > self._limit:
                    break
            places = share.places(rows, values, steps) if share.blank else 0
            total += max(declared, places * share.blank)
            if total > self._limit:
                return share.column, total
        return None


def _listed(cell: Any) -> Sequence[Any]:
    if isinstance(cell, Absent):
        return ()
    return [cell] if isinstance(cell, int) else cell


class _ColumnShare:
    """One column's share of a record's expansion."""

    def __init__(self, column: Column, by_path: Mapping[str, Column]) -> None:
        self.column, self._dtype = column, np.dtype(column.dtype)
        # A payload may say how large an array is, in fewer bytes than it would take: in a header,
        # in a stored shape, or in the fields that name its axes.
        encoding = column.array_encoding
        self._expanding = encoding if encoding and encoding.may_expand else None
        named = column.named if column.shape.count(None) > 1 else ()
        self._named = {path: by_path[path].slots[0] for _, path in named}
        self.is_declared = bool(self._expanding or len(column.feature_sets) > 1 or named)
        # `blank` is the size of the zeros that a batch holds wherever this array is absent.
        dims, levels = column.shape, [lv for lv in column.levels if not isinstance(lv, Child)]
        while levels and isinstance(levels[-1], Repeated) and levels[-1].node.size:
            dims = (levels.pop().node.size, *dims)  # type: ignore[union-attr]
        self._optionals = []
        while levels and not isinstance(levels[-1], Repeated):
            self._optionals.append(levels.pop())
        self._list = levels[-1] if levels else None
        dense = self._optionals and dims and None not in dims
        self.blank = self._dtype.itemsize * math.prod(filter(None, dims)) if dense else 0

    def places(self, rows: int, values: Values, steps: Steps) -> int:
        """Count the places for a value: one for each record, step or item of the enclosing list."""
        first, ragged = self.column.feature_sets[0], self._optionals[-1].ragged
        if not isinstance(self._list, Repeated):
            return rows
        if ragged is None:
            return steps(first.values)
        # A record may leave out this column, and each of many records may keep another.
        counters = (features.counter(ragged) for features in self._list.feature_sets)
        counts = [len(values(slot)) // width for slot, width in counters]
        return max(counts) if rows == 1 else sum(counts)

    def declared(self, values: Values, steps: Steps, limit: int) -> Iterator[int]:
        """Yield the size in bytes that each array claims, in its header or its shape."""
        dims, features = self.column.shape, self.column.feature_sets
        if self._expanding:
            for data in values(features[0].values):
                yield self._expanding.decoded_bytes(data, self._dtype, dims, limit)
        if len(features) > 1:
            lengths = np.asarray(values(features[1].values), np.int64)
            shapes, times = lengths[: len(lengths) // len(dims) * len(dims)], 1
        elif self._named:
            shapes, times = self._named_shapes(values, steps)
        else:
            return
        # Any other array has all its values in the record, or is refused for want of them.
        shapes = shapes.reshape(-1, len(dims))
        for shape in shapes[(shapes == 0).any(axis=1)].tolist():
            yield times * array_bytes(shape, self._dtype.itemsize, dims)

    def _named_shapes(self, values: Values, steps: Steps) -> tuple[NDArray[np.int64], int]:
        """The shapes that other fields give, and at most how many arrays share each."""
        first = self.column.feature_sets[0]
        sizes = {path: np.asarray(values(slot), np.int64) for path, slot in self._named.items()}
        count = min(map(len, sizes.values()))
        axes = self.column.shape_for(0, lambda path: sizes[path][:count], None, np.maximum)
        shapes = np.empty((count, len(axes)), np.int64)
        for axis, lengths in enumerate(axes):
            shapes[:, axis] = lengths
        arrays = count
        if self.column.lists and first.width is not None:
            arrays = len(values(first.values)) // first.width
        elif first.lengths:
            arrays = len(values(first.lengths[-1]))
        elif self.column.lists:
            arrays = steps(first.values)
        return shapes, -(-arrays // max(count, 1))
