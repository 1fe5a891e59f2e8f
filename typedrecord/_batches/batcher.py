"""Runs of payloads to batches of a fixed number of rows, or of a bounded number of bytes."""

import functools
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from typedrecord._batches.batch import Batch
from typedrecord._batches.columns import bytes_in
from typedrecord._batches.reading import Prepared, table_decoder
from typedrecord._batches.tables import Table
from typedrecord._errors import DecodeError
from typedrecord._options import positive
from typedrecord._records.codec import Codec
from typedrecord._records.expansion import Expansion
from typedrecord._records.resolve import required_model
from typedrecord._wire.examples.slots import Irregular
from typedrecord._wire.payloads import Payloads

Reject = Callable[[int, DecodeError], None]

# Many rows spread Python's cost for each column, and threads then pass the GIL around less often.
# A model with many columns gets fewer, since even an absent value takes memory.
_ROWS_AT_ONCE = 8192
_CELLS_AT_ONCE = 1 << 20
_WIDE_COLUMN_BYTES = 1 << 16
_LONG_VALUE_BYTES = 1 << 10


def _record_bytes(payloads: Payloads) -> float:
    return float(payloads.ends.item(-1) - payloads.starts.item(0)) / len(payloads)


@functools.cache
def _keep_freed_memory() -> None:
    """Make glibc keep the memory that a batch frees, so that the next batch can reuse it.

    Until it has seen one large block freed, glibc returns such memory to the system, and every
    batch pays for new pages. This block is never touched, so it costs nothing.
    """
    np.empty(31 << 20, np.uint8)


class Batcher:
    def __init__(self, codec: Codec[Any], size: int, drop_remainder: bool) -> None:
        self._size = positive("a batch's size", size)
        self._model = model = required_model(codec, "reading batches")
        self._decoder = table_decoder(model)
        self._columns = len(model.schema.columns)
        self._has_steps = any(slot.steps for slot in model.layout.slots)
        self._inflates = model.is_compressed or model.expansion is not None
        self._most_at_once = min(_ROWS_AT_ONCE, 256 + _CELLS_AT_ONCE // (1 + self._columns))
        self.records_a_task = 1 if self._inflates else 2 * self._most_at_once
        self._drop_remainder = drop_remainder
        self._pending: list[Table] = []
        self._held = self._cut = self._rejected = 0  # Counts of records.
        _keep_freed_memory()

    def feed(
        self, payloads: Payloads, reject: Reject, prepared: Prepared | None = None
    ) -> Iterator[Batch]:
        """Yield each batch that these payloads complete. Errors go to `reject`, in order."""
        first, total = 0, len(payloads)
        while first < total:
            count = total if prepared else self._rows_at_once(payloads, first, self._held)
            part = payloads if prepared else payloads.select(slice(first, first + count))
            table, errors = self._decoder.decode(part, prepared)
            start = 0
            for dropped, (row, error) in enumerate(errors):
                yield from self._add(table, start, row - dropped)
                start = row - dropped
                self._rejected += 1
                reject(first + row, error)
            yield from self._add(table, start, table.size)
            first += count

    def repays_a_thread(self, payloads: Payloads) -> bool:
        """Long values are only copied, which is quickest into memory that the loop just freed."""
        is_long = _record_bytes(payloads) > _LONG_VALUE_BYTES * self._columns
        return self._inflates or self._has_steps or not is_long

    def cut(self, payloads: Payloads) -> Iterator[slice]:
        """Divide payloads for `prepare`, ahead of `feed`, at the likely ends of batches."""
        first = 0
        while first < len(payloads):
            count = self._rows_at_once(payloads, first, self._cut - self._rejected)
            count = min(count, len(payloads) - first)
            yield slice(first, first + count)
            first += count
            self._cut += count

    def prepare(self, payloads: Payloads) -> Prepared | None:
        """Do the part of decoding that any thread can. If that fails, `feed` tries it again."""
        with suppress(Exception):
            return self._decoder.prepare(payloads, is_ahead=True)
        return None

    def _rows_at_once(self, payloads: Payloads, first: int, before: int) -> int:
        """Wide columns are decoded a batch at a time, straight into the batch's own arrays."""
        size = self._size
        wide = self._inflates or _record_bytes(payloads) * size > _WIDE_COLUMN_BYTES * self._columns
        return min(size - before % size, self._most_at_once) if wide else self._most_at_once

    def finish(self) -> Iterator[Batch]:
        if self._pending and not self._drop_remainder:
            yield self._emit()

    def _add(self, table: Table, start: int, stop: int) -> Iterator[Batch]:
        while start < stop:
            end = min(stop, start + self._size - self._held)
            self._pending.append(table.rows(start, end, copies=end - start == self._size))
            self._held += end - start
            start = end
            if self._held == self._size:
                yield self._emit()

    def _emit(self) -> Batch:
        pending, self._pending, self._held = self._pending, [], 0
        return Batch(Table.join(pending), self._decoder.schema_json, self._model.max_record_bytes)


class SizingBatcher(Batcher):
    """Ends a batch before it would pass `most_bytes`, unless it has only one record."""

    def __init__(self, codec: Codec[Any], most_rows: int, most_bytes: int) -> None:
        super().__init__(codec, most_rows, drop_remainder=False)
        self._expansion = Expansion(self._model.layout, most_bytes)
        self._most_bytes, self._bytes_held = most_bytes, 0

    def _rows_at_once(self, payloads: Payloads, first: int, before: int) -> int:
        payloads = payloads.select(slice(first, None))
        ends = payloads.ends[: self._most_at_once] - payloads.starts[0]
        count = max(1, int(ends.searchsorted(self._most_bytes // 2)))
        while count > 1 and self._expansion.is_steep:
            with suppress(Irregular):
                columns = self._model.wire.decode_columns(payloads.select(slice(count)))
                if not self._expansion.is_passed_by(columns, count):
                    break
            count //= 2
        return count

    def _add(self, table: Table, start: int, stop: int) -> Iterator[Batch]:
        size = sum(map(bytes_in, table.rows(start, stop).columns.values()))
        if size > self._most_bytes and stop - start > 1:
            middle = (start + stop) // 2
            yield from self._add(table, start, middle)
            yield from self._add(table, middle, stop)
            return
        if self._bytes_held + size > self._most_bytes or self._held + stop - start > self._size:
            yield from self.finish()
        self._bytes_held = size + (self._bytes_held if self._held else 0)
        yield from super()._add(table, start, stop)
