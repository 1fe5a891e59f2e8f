"""Turns the columns that are given to `write_batch` into payloads.

Whole columns are checked at once and handed to the wire. Those quick checks never refuse a record,
but only mark it as *doubted*. A doubted record is then read back, so that the verdict and the error
are exactly a Reader's.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from typedrecord._base.errors import EncodeError, locate, name_model
from typedrecord._base.fault import Fault, brief
from typedrecord._base.payloads import Payloads
from typedrecord._batches.dataframes import Piece, pieces_of
from typedrecord._batches.nesting import GroupWriter, paths_in
from typedrecord._batches.places import Places
from typedrecord._batches.reading import table_decoder
from typedrecord._codec.base import Codec
from typedrecord._codec.expansion import Expansion
from typedrecord._codec.resolve import checked_schema, expansion_limit
from typedrecord._models.schema import Schema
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
        self._name = schema._root.name
        self._wire = WireCodec(layout.slots, schema._closed)
        self._root = GroupWriter(layout.root)
        self._max_record_bytes = max_record_bytes
        self._expansion = Expansion.of(layout, max_record_bytes)
        self._paths = set(paths_in(layout.root)) - {""}

    def encode(self, batch: Any) -> list[Payloads]:
        """Return every row's payload in order. Raises EncodeError, whose `record` is the row."""
        runs: list[Payloads] = []
        try:
            for piece in pieces_of(batch, self._paths):
                runs.append(self._encode(piece))
        except EncodeError as error:
            if error.record is not None:
                error.record += sum(map(len, runs))
            name_model(error, self._name)
            raise
        return runs

    def _encode(self, piece: Piece) -> Payloads:
        if unknown := [name for name in piece.columns if name not in self._paths]:
            known = brief([column.path for column in self._schema.columns])
            raise EncodeError(f"the columns {brief(unknown)} would be lost; the fields are {known}")
        for name in piece.columns:
            if name.endswith(":zone") and name.removesuffix(":zone") not in piece.columns:
                raise EncodeError("the column is given without that of its times", field=name)
        try:
            places, payloads = self._fill(piece, trusts_strings=True)
        except (EncodeError, Fault, TypeError, ValueError):
            # Perhaps a column of text holds something else. Convert it, or say which value it is.
            places, payloads = self._fill(piece, trusts_strings=False)
        if self._expansion:
            places.doubted |= self._expansion.too_large(self._wire, places.slots, payloads)
        # Where members of a union constrain a field differently, its column has no constraints.
        if self._schema._layout.uneven:
            self._read_back(payloads, np.arange(piece.size))
        elif np.count_nonzero(places.doubted):
            self._read_back(payloads, np.flatnonzero(places.doubted))
        return payloads

    def _fill(self, piece: Piece, trusts_strings: bool) -> tuple[Places, Payloads]:
        names = tuple(f"{name}." for name in piece.from_pandas)
        from_pandas = {p for p in self._paths if f"{p}.".startswith(names)} if names else ()
        places = Places(piece.size, len(self._wire.slots), from_pandas, trusts_strings)
        self._root.write(places, piece.columns.copy())
        try:
            return places, self._wire.encode_columns(places.slots, places.count)
        except Fault as fault:
            feature = "" if fault.key is None else f"feature {fault.key!r}: "
            raise EncodeError(feature + fault.cause, record=fault.index) from None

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
