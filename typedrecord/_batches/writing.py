"""Turns what is given to `write_batch` into payloads.

1. `inputs.py` makes columns of it, in one or more pieces.
2. `encoding.py` converts and checks whole columns, and the wire encodes them. Those checks never
   refuse a record, but only *doubt* it.
3. A doubted record is read back, so that the verdict and the error are exactly a Reader's. So are
   the fields of the others that only pydantic can check.
4. If the model hides values, each record is read back and packed again, which leaves those out.
"""

from __future__ import annotations

import functools
import re
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from typedrecord._batches.encoding import Output, paths_in, writer_for
from typedrecord._batches.inputs import Piece, pieces_of
from typedrecord._batches.ragged import Mask
from typedrecord._batches.reading import table_decoder
from typedrecord._batches.scope import Scope
from typedrecord._batches.sparse import leave_out
from typedrecord._errors import DecodeError, EncodeError, locate, name_model
from typedrecord._faults import Fault, brief
from typedrecord._records.codec import Codec
from typedrecord._records.model import ModelCodec
from typedrecord._records.resolve import required_model
from typedrecord._schema.layout import Layout
from typedrecord._schema.tree import Child
from typedrecord._wire.examples.slots import MISSING_COUNT, Slot, SlotColumn
from typedrecord._wire.payloads import Payloads


def batch_encoder(codec: Codec[Any]) -> BatchEncoder:
    """Return the encoder for a codec's batches. Raises SchemaError unless it is a model's."""
    return _batch_encoder(required_model(codec, "writing batches"))


class BatchEncoder:
    def __init__(self, codec: ModelCodec[Any]) -> None:
        self._codec, self._decoder = codec, table_decoder(codec)
        self._write = writer_for(codec.layout.root, self._decoder.plan)
        self._paths = set(paths_in(codec.layout.root)) - {""}
        self._path_of = _paths_by_key(codec.layout, self._paths)
        self._names = {*self._paths, *self._path_of}
        self._zoned = [column for column in codec.layout.columns if column.zone_path]
        self._is_sparse = not all(column.is_kept for column in codec.layout.columns)

    def encode(self, batch: Any) -> list[Payloads]:
        """Return every row's payload in order. Raises EncodeError, whose `record` is the row."""
        runs: list[Payloads] = []
        try:
            for piece in pieces_of(batch, self._names):
                runs.append(self._encode(self._by_path(piece)))
        except EncodeError as error:
            if error.record is not None:
                error.record += sum(map(len, runs))
            name_model(error, self._codec.name)
            raise
        return runs

    def _by_path(self, piece: Piece) -> Piece:
        """A column may be named by its key."""
        columns = {self._path_of.get(name, name): column for name, column in piece.columns.items()}
        if len(columns) < len(piece.columns):
            raise EncodeError("a column is given both by its field's path and by its key")
        return Piece(columns, piece.size, [self._path_of.get(n, n) for n in piece.from_pandas])

    def _encode(self, piece: Piece) -> Payloads:
        codec, columns = self._codec, piece.columns
        if unknown := [n for n in columns if n not in self._paths and not self._is_skipped(n)]:
            known = brief([column.path for column in codec.layout.columns])
            raise EncodeError(f"the columns {brief(unknown)} would be lost; the fields are {known}")
        for column in self._zoned:
            if column.zone_path in columns and column.path not in columns:
                cause = "the column is given without that of its times"
                raise EncodeError(cause, field=column.zone_path)
        payloads, doubted = self._converted(piece)
        stored = self._packed_again(payloads) if codec.hidden.secrets else payloads
        if found := self._decoder.first_refusal(payloads, doubted):
            raise _refusal(*found)
        return stored

    def _is_skipped(self, path: Any) -> bool:
        """Whether a column is that of a field with Skip, or of a part of one."""
        names, skipped = re.split("[.:]", str(path)), self._decoder.plan.skipped
        return any(name in skipped.get(".".join(names[:at]), ()) for at, name in enumerate(names))

    def _converted(self, piece: Piece) -> tuple[Payloads, Mask]:
        with suppress(EncodeError, Fault, TypeError, ValueError):
            return self._walk(piece, trusts_strings=True)
        try:  # Perhaps a column of text holds something else. Convert it, or say which value it is.
            return self._walk(piece, trusts_strings=False)
        except EncodeError as error:
            if (bare := self._codec.reporter.concealed(error)) is error:
                raise
        raise bare  # Out here it has no context, which could show a hidden value.

    def _walk(self, piece: Piece, trusts_strings: bool) -> tuple[Payloads, Mask]:
        """Return the payloads, and which of them are doubted."""
        wire, expansion, size = self._codec.wire, self._codec.expansion, piece.size
        names = tuple(f"{name}." for name in piece.from_pandas)
        from_pandas = {p for p in self._paths if f"{p}.".startswith(names)} if names else ()
        doubted = np.zeros(size, bool)
        scope = Scope.of_records(size, lambda rows: doubted.put(rows, True))
        out = Output([None] * len(wire.slots), from_pandas, trusts_strings)
        self._write(piece.columns.copy(), scope, out)
        slots = [own or _missing(s, size) for own, s in zip(out.slots, wire.slots, strict=True)]
        if self._is_sparse:
            leave_out(self._codec.layout.root, slots, every := np.ones(size, bool), every)
        try:
            payloads = wire.encode_columns(slots, size)
        except Fault as fault:
            feature = "" if fault.key is None else f"feature {fault.key!r}: "
            raise EncodeError(feature + fault.cause, record=fault.index) from None
        if expansion:
            doubted |= expansion.too_large(wire, slots, payloads)
        return payloads, doubted

    def _packed_again(self, payloads: Payloads) -> Payloads:
        packed = []
        for row in range(len(payloads)):
            try:
                packed.append(self._codec.pack(self._codec.unpack(payloads[row])))
            except (DecodeError, EncodeError) as failure:
                raise _refusal(row, failure) from None
        return Payloads.join(packed)


def _paths_by_key(layout: Layout, paths: set[str]) -> dict[str, str]:
    """For the keys that are no field's path, and that only one field has."""
    fields = (level for column in layout.columns for level in column.levels)
    pairs = {(field.key, field.path) for field in fields if isinstance(field, Child)}
    uses = Counter(key for key, _ in pairs)
    return {key: path for key, path in pairs if key and uses[key] == 1 and key not in paths}


def _refusal(row: int, failure: DecodeError | EncodeError) -> EncodeError:
    refusal = EncodeError(failure.args[0], field=failure.field)._explained_by(failure.errors)
    return locate(refusal, None, row, None)


def _missing(slot: Slot, rows: int) -> SlotColumn:
    """The column of a feature that no record has."""
    values = np.zeros(0, {"int64": np.int64, "float": np.float32, "bytes": object}[slot.kind])
    counts = np.full(rows, MISSING_COUNT)
    return SlotColumn(values, counts[:0], counts) if slot.steps else SlotColumn(values, counts)


_batch_encoder = functools.lru_cache(maxsize=64)(BatchEncoder)
