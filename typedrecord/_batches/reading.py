"""Runs of payloads to batches of a fixed size."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from typedrecord._base.errors import DecodeError, SchemaError
from typedrecord._base.fault import Fault, spell
from typedrecord._base.payloads import Payloads
from typedrecord._batches.batch import Batch
from typedrecord._batches.checking import Irregular
from typedrecord._batches.columnar import Vectorized
from typedrecord._batches.tables import Table, gather
from typedrecord._codec.base import Codec
from typedrecord._codec.model import ModelCodec
from typedrecord._codec.resolve import model_codec, required_schema
from typedrecord._models.rebuild import UnknownDefault, model_for
from typedrecord._models.schema import Schema
from typedrecord._wire.codec import WireCodec

# Enough rows to spread Python's cost for each column, and few enough to stay in the cache.
_ROWS_AT_ONCE = 2048
_WIDE_COLUMN_BYTES = 1 << 16


class TableDecoder:
    """Decodes by the schema alone, so none of the model's Python validators run."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        layout = schema._layout
        wire = WireCodec(layout.slots, schema._closed)
        usable = wire.native is not None and not layout.uneven
        self._vectorized = Vectorized(layout.root, wire) if usable else None

    @functools.cached_property
    def schema_json(self) -> str:
        return self._schema.to_json()

    @functools.cached_property
    def _codec(self) -> ModelCodec[Any]:
        return model_codec(model_for(self._schema._root, self._schema._closed, parse_json=False))

    def decode(
        self, payloads: Payloads, original: ModelCodec[Any] | None = None
    ) -> tuple[Table, list[tuple[int, DecodeError]]]:
        """The valid records in their order, and the index and error of each other one.

        The `original` model reads the records that need a default which only it can compute.
        """
        everything = regular = np.arange(len(payloads))
        table = None
        while self._vectorized and table is None and len(regular):
            try:
                table = self._vectorized.decode(payloads.select(regular))
            except Irregular as irregular:
                regular = regular[~irregular.rows]
        if table is not None and len(regular) == len(payloads):
            return table, []
        rows, records, errors = [], [], []
        for row in (everything if table is None else np.delete(everything, regular)).tolist():
            try:
                records.append(self._plain(payloads[row], original))
            except DecodeError as error:
                errors.append((row, error))
            else:
                rows.append(row)
        if table is None:
            return gather(self._schema.columns, records), errors
        if records:
            joined = Table.join([table, gather(self._schema.columns, records)])
            table = joined.take(np.argsort(np.concatenate([regular, rows])))
        return table, errors

    def _plain(self, payload: memoryview, original: ModelCodec[Any] | None) -> Any:
        try:
            return self._codec._unpack_plain(payload)
        except DecodeError as error:
            if original is None or not isinstance(error.__cause__, UnknownDefault):
                raise
        record = original._unpack_view(payload)
        try:
            return original._binding.lower(record)
        except Fault as fault:  # The record is valid, so it must not be skipped as if it were not.
            raise SchemaError(
                f"{spell([type(record).__name__, *fault.path])}: the model gives a value that no "
                f"column can hold ({fault.cause}): make the default fit the type, or add `| None`"
            ) from fault.__cause__


@functools.lru_cache(maxsize=64)
def table_decoder(schema: Schema) -> TableDecoder:
    return TableDecoder(schema)


@functools.cache
def _keep_freed_memory() -> None:
    """Glibc returns freed memory to the system, and each batch would then fault its pages in
    again, until it has once seen a large block freed. This one is never touched."""
    np.empty(31 << 20, np.uint8)


class Batcher:
    def __init__(self, codec: Codec[Any], size: int, drop_remainder: bool) -> None:
        self._size = operator.index(size)
        if self._size < 1:
            raise ValueError(f"a batch's size must be at least 1, not {size}")
        schema = required_schema(codec, "reading batches")
        self._decoder = table_decoder(schema)
        self._original = codec if isinstance(codec, ModelCodec) else None
        self._columns = len(schema.columns)
        self._drop_remainder = drop_remainder
        self._pending: list[Table] = []
        self._held = 0
        _keep_freed_memory()

    def feed(
        self, payloads: Payloads, reject: Callable[[int, DecodeError], None]
    ) -> Iterator[Batch]:
        """Yield each batch that these payloads complete. Errors go to `reject`, in order."""
        first = 0
        while first < len(payloads):
            part = payloads.select(slice(first, first + self._rows_at_once(payloads)))
            table, errors = self._decoder.decode(part, self._original)
            start = 0
            for dropped, (row, error) in enumerate(errors):
                yield from self._add(table, start, row - dropped)
                start = row - dropped
                reject(first + row, error)
            yield from self._add(table, start, table.size)
            first += len(part)

    def _rows_at_once(self, payloads: Payloads) -> int:
        """Wide columns are decoded a batch at a time, which saves copying them into one."""
        record_bytes = int(payloads.ends[-1] - payloads.starts[0]) / len(payloads)
        wide = record_bytes * self._size > _WIDE_COLUMN_BYTES * self._columns
        return min(self._size - self._held, _ROWS_AT_ONCE) if wide else _ROWS_AT_ONCE

    def finish(self) -> Iterator[Batch]:
        if self._pending and not self._drop_remainder:
            yield self._emit()

    def _add(self, table: Table, start: int, stop: int) -> Iterator[Batch]:
        while start < stop:
            end = min(stop, start + self._size - self._held)
            self._pending.append(table.rows(start, end))
            self._held += end - start
            start = end
            if self._held == self._size:
                yield self._emit()

    def _emit(self) -> Batch:
        pending, self._pending, self._held = self._pending, [], 0
        return Table.join(pending).to_batch(self._decoder.schema_json)
