"""Turns the columns that are given to `write_batch` into payloads.

Whole columns are checked at once and handed to the wire. Those quick checks never refuse a record,
but only mark it as *doubted*. A doubted record is then read back, so that the verdict and the error
are exactly a Reader's.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from typedrecord._base.errors import EncodeError, locate, name_model
from typedrecord._base.fault import Fault, brief
from typedrecord._base.payloads import Payloads
from typedrecord._batches.batch import Batch
from typedrecord._batches.dataframes import GivenColumns, given_of, pieces_of
from typedrecord._batches.gaps import FoundGaps, find_gaps, optional_paths, without_gaps
from typedrecord._batches.given import Given
from typedrecord._batches.nesting import GroupWriter
from typedrecord._batches.places import Places
from typedrecord._batches.reading import table_decoder
from typedrecord._codec.base import Codec
from typedrecord._codec.expansion import Expansion
from typedrecord._codec.resolve import checked_schema, expansion_limit
from typedrecord._models.schema import Schema
from typedrecord._schema.tree import Child, Column
from typedrecord._wire.codec import WireCodec

# Doubted records are read back this many bytes at a time, to bound the memory that it takes.
_CHECKED_BYTES = 1 << 20


def batch_encoder(codec: Codec[Any]) -> BatchEncoder:
    """Return the encoder for a codec's batches. Raises SchemaError unless it is a model's."""
    return _batch_encoder(checked_schema(codec, "writing batches"), expansion_limit(codec))


def pack_batch(codec: Codec[Any], batch: Any) -> list[bytes]:
    """Each row's payload as a bytes object."""
    runs = batch_encoder(codec).encode(batch)
    return [bytes(run[row]) for run in runs for row in range(len(run))]


class BatchEncoder:
    def __init__(self, schema: Schema, max_record_bytes: int | None) -> None:
        layout = schema._layout
        self._schema = schema
        self._schema_json = schema.to_json()
        self._name = schema._root.name
        self._wire = WireCodec(layout.slots, schema._closed)
        self._root = GroupWriter(layout.root, self._name)
        self._max_record_bytes = max_record_bytes
        self._expansion = Expansion.of(layout, max_record_bytes)
        self._fields = {column.path for column in layout.columns}
        self._optional = optional_paths(layout.columns)
        self._under: dict[str, list[Column]] = {}
        for column in layout.columns:
            for level in column.levels:
                if isinstance(level, Child):
                    self._under.setdefault(level.path, []).append(column)

    def encode(self, batch: Any) -> list[Payloads]:
        """Return every row's payload in order. Raises EncodeError, whose `record` is the row."""
        runs: list[Payloads] = []
        try:
            for columns in pieces_of(batch, self._fields):
                runs.append(self._encode(columns))
        except EncodeError as error:
            if error.record is not None:
                error.record += sum(map(len, runs))
            name_model(error, self._name)
            raise
        return runs

    def _encode(self, columns: Mapping[Any, Any]) -> Payloads:
        given, gaps = self._given_and_gaps(columns)
        rows = self._count_rows(given)
        size = columns.size if isinstance(columns, Batch) else rows
        if given and rows != size:
            raise EncodeError(f"the batch's size is {size:,}, and it has {rows:,} rows")
        places = Places(size, len(self._wire.slots), gaps, trusts_strings=True)
        try:
            payloads = self._fill(places, given, gaps.masks)
        except (EncodeError, TypeError, ValueError):
            # Perhaps a column of text holds something else. Convert it, or say which value it is.
            places = Places(size, len(self._wire.slots), gaps, trusts_strings=False)
            payloads = self._fill(places, given, gaps.masks)
        if self._expansion:
            places.doubted |= self._expansion.too_large(self._wire, places.slots, payloads)
        # Where members of a union constrain a field differently, its column has no constraints.
        if self._schema._layout.uneven:
            self._read_back(payloads, np.arange(size))
        elif np.count_nonzero(places.doubted):
            self._read_back(payloads, np.flatnonzero(places.doubted))
        return payloads

    def _fill(self, places: Places, given: dict[str, Given], masks: dict[str, Any]) -> Payloads:
        self._root.write(places, given.copy(), masks)
        try:
            return self._wire.encode_columns(places.slots, places.count)
        except Fault as fault:
            raise EncodeError(fault.cause, record=fault.index) from None

    def _given_and_gaps(self, columns: Mapping[Any, Any]) -> tuple[dict[str, Given], FoundGaps]:
        if type(columns) is GivenColumns:
            return columns, FoundGaps({}, ())
        bare, gaps = self._columns_and_gaps(columns)
        return {name: given_of(name, column, self._under) for name, column in bare.items()}, gaps

    def _columns_and_gaps(self, batch: Mapping[Any, Any]) -> tuple[dict[Any, Any], FoundGaps]:
        """The columns as ordinary arrays, and the masks of those that came from batches."""
        if not isinstance(batch, Batch):
            columns = dict(batch)
            gaps = find_gaps(columns, self._optional)
        elif batch._masks is None:  # The user built it, so its masks are taken as they are.
            columns = batch._columns
            gaps = FoundGaps(self._checked_masks(batch.present), columns.keys())
        elif batch._given_out or batch._schema_json != self._schema_json:
            columns = batch._with_gaps()
            gaps = find_gaps(columns, self._optional)
        else:  # No column with a mask can have been edited.
            return batch._columns, FoundGaps(batch._nested_masks(), batch._columns.keys())
        return {name: without_gaps(column) for name, column in columns.items()}, gaps

    def _checked_masks(self, present: Mapping[str, Any]) -> dict[str, Any]:
        masks = {path: np.asarray(mask, bool) for path, mask in present.items()}
        for path, mask in masks.items():
            columns = self._under.get(path.rstrip("?"), ())
            if not mask.all() and not any(column.optional for column in columns):
                raise EncodeError("the batch has None here, and the field cannot", field=path)
        return masks

    def _count_rows(self, given: Mapping[Any, Any]) -> int:
        if unknown := [name for name in given if name not in self._under]:
            known = brief([column.path for column in self._schema.columns])
            raise EncodeError(f"the columns {brief(unknown)} would be lost; the fields are {known}")
        sizes = dict(zip(given, map(len, given.values()), strict=True))
        if len(set(sizes.values())) > 1:
            short, long = min(sizes, key=sizes.__getitem__), max(sizes, key=sizes.__getitem__)
            raise EncodeError(f"{short!r} has {sizes[short]:,} rows, and {long!r} {sizes[long]:,}")
        return next(iter(sizes.values()), 0)

    def _read_back(self, payloads: Payloads, rows: Any) -> None:
        decoder = table_decoder(self._schema, self._max_record_bytes)
        step = 1 + _CHECKED_BYTES * len(payloads) // (1 + len(payloads.buffer))
        for first in range(0, len(rows), step):
            some = rows[first : first + step]
            for index, failure in decoder.decode(payloads.select(some))[1]:
                refusal = EncodeError(failure.args[0], field=failure.field)._explained_by(
                    failure.errors
                )
                raise locate(refusal, None, int(some[index]), None)


@functools.lru_cache(maxsize=64)
def _batch_encoder(schema: Schema, max_record_bytes: int | None) -> BatchEncoder:
    return BatchEncoder(schema, max_record_bytes)
