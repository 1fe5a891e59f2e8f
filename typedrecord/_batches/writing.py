"""Turns the columns that are given to `write_batch` into payloads.

Whole columns are checked at once and handed to the wire. Those quick checks never refuse a record,
but only mark it as *doubted*. A doubted record is then read back, so that the verdict and the error
are exactly a Reader's. So are the fields of the others that only pydantic can check.

If the model hides values, each record is read back and packed again, which leaves those out.
"""

from __future__ import annotations

import functools
import re
from contextlib import suppress
from typing import Any

import numpy as np

from typedrecord._batches.inputs import Piece, pieces_of
from typedrecord._batches.nesting import GroupWriter, paths_in
from typedrecord._batches.places import Places
from typedrecord._batches.reading import table_decoder
from typedrecord._errors import DecodeError, EncodeError, locate, name_model
from typedrecord._faults import Fault, brief
from typedrecord._records.codec import Codec
from typedrecord._records.model import ModelCodec
from typedrecord._records.resolve import required_model
from typedrecord._wire.payloads import Payloads
from typedrecord._wire.slots import MISSING_COUNT, Slot, SlotColumn


def batch_encoder(codec: Codec[Any]) -> BatchEncoder:
    """Return the encoder for a codec's batches. Raises SchemaError unless it is a model's."""
    return _batch_encoder(required_model(codec, "writing batches"))


class BatchEncoder:
    def __init__(self, codec: ModelCodec[Any]) -> None:
        layout = codec._schema._layout
        self._schema, self._wire, self._expansion = codec._schema, codec._wire, codec._expansion
        self._codec, self._name = codec, codec._schema._root.name
        self._decoder = table_decoder(codec)
        self._root = GroupWriter(layout.root, self._decoder.plan)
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
        for name in [*filter(self._is_skipped, piece.columns.keys() - self._paths)]:
            del piece.columns[name]
        if unknown := [name for name in piece.columns if name not in self._paths]:
            known = brief([column.path for column in self._schema.columns])
            raise EncodeError(f"the columns {brief(unknown)} would be lost; the fields are {known}")
        for name in piece.columns:
            if name.endswith(":zone") and name.removesuffix(":zone") not in piece.columns:
                raise EncodeError("the column is given without that of its times", field=name)
        places, payloads = self._converted(piece)
        stored = self._packed_again(payloads) if self._codec._hidden.secrets else payloads
        if self._expansion:
            places.doubted |= self._expansion.too_large(self._wire, places.slots, payloads)
        if found := self._decoder.first_refusal(payloads, places.doubted):
            raise _refusal(*found)
        return stored

    def _is_skipped(self, path: Any) -> bool:
        """Whether a column is that of a field with Skip, or of a part of one."""
        names, skipped = re.split("[.:]", str(path)), self._decoder.plan.skipped
        return any(name in skipped.get(".".join(names[:at]), ()) for at, name in enumerate(names))

    def _converted(self, piece: Piece) -> tuple[Places, Payloads]:
        with suppress(EncodeError, Fault, TypeError, ValueError):
            return self._fill(piece, trusts_strings=True)
        try:  # Perhaps a column of text holds something else. Convert it, or say which value it is.
            return self._fill(piece, trusts_strings=False)
        except EncodeError as error:
            if (bare := self._codec._reporter.concealed(error)) is error:
                raise
        raise bare

    def _packed_again(self, payloads: Payloads) -> Payloads:
        packed = []
        for row in range(len(payloads)):
            try:
                packed.append(self._codec.pack(self._codec._unpack_view(payloads[row])))
            except (DecodeError, EncodeError) as failure:
                raise _refusal(row, failure) from None
        return Payloads.join(packed)

    def _fill(self, piece: Piece, trusts_strings: bool) -> tuple[Places, Payloads]:
        names = tuple(f"{name}." for name in piece.from_pandas)
        from_pandas = {p for p in self._paths if f"{p}.".startswith(names)} if names else ()
        places = Places(piece.size, len(self._wire.slots), from_pandas, trusts_strings)
        self._root.write(places, piece.columns.copy())
        for at, slot in enumerate(self._wire.slots):
            if places.slots[at] is None:
                places.slots[at] = _missing(slot, piece.size)
        try:
            return places, self._wire.encode_columns(places.slots, places.count)
        except Fault as fault:
            feature = "" if fault.key is None else f"feature {fault.key!r}: "
            raise EncodeError(feature + fault.cause, record=fault.index) from None


def _refusal(row: int, failure: DecodeError | EncodeError) -> EncodeError:
    refusal = EncodeError(failure.args[0], field=failure.field)._explained_by(failure.errors)
    return locate(refusal, None, row, None)


def _missing(slot: Slot, rows: int) -> SlotColumn:
    """The column of a feature that no record has."""
    values = np.zeros(0, {"int64": np.int64, "float": np.float32, "bytes": object}[slot.kind])
    counts = np.full(rows, MISSING_COUNT)
    return SlotColumn(values, counts[:0], counts) if slot.steps else SlotColumn(values, counts)


_batch_encoder = functools.lru_cache(maxsize=64)(BatchEncoder)
