"""Turns what is given to `write_batch` into payloads.

1. `inputs.py` makes columns of it, in one or more pieces.
2. `encoding.py` converts and checks whole columns, and the wire encodes them. Those checks never
   refuse a record, but only *doubt* it.
3. A doubted record is read back, so that the verdict and the error are exactly a Reader's. So are
   the fields of the others that only pydantic can check.
4. If the model hides values, each record is read back and packed again, which leaves those out.
"""

import functools
import re
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from typedrecord._batches.checks import Scope
from typedrecord._batches.columns import Mask
from typedrecord._batches.encoding import Output, paths_in, writer_for
from typedrecord._batches.inputs import Piece, pieces_of
from typedrecord._batches.reading import table_decoder
from typedrecord._errors import DecodeError, EncodeError, locate, name_model
from typedrecord._faults import Fault, brief
from typedrecord._records.codec import Codec
from typedrecord._records.model import ModelCodec
from typedrecord._records.resolve import required_model
from typedrecord._schema.tree import Child, Column, Group, OptionalValue, Subtree
from typedrecord._wire.examples.slots import MISSING_COUNT, Slot, SlotColumn
from typedrecord._wire.payloads import Payloads


class BatchEncoder:
    def __init__(self, codec: ModelCodec[Any]) -> None:
        self._codec, self._decoder = codec, table_decoder(codec)
        self._write = writer_for(codec.layout.root, self._decoder.plan)
        self._paths = set(paths_in(codec.layout.root)) - {""}
        # A column may be named by a key that is no field's path, and that only one field has.
        keyed = {(child.key, child.path) for c in codec.layout.columns for child in c.fields}
        uses = Counter(key for key, _ in keyed if key and key not in self._paths)
        self._path_of = {key: path for key, path in keyed if uses[key] == 1}
        self._names = {*self._paths, *self._path_of}
        self._zoned = [column for column in codec.layout.columns if column.zone_path]
        self._is_sparse = not all(column.is_kept for column in codec.layout.columns)

    def encode(self, batch: Any) -> list[Payloads]:
        """Return every row's payload in order. Raises EncodeError, whose `record` is the row."""
        runs: list[Payloads] = []
        try:
            for piece in pieces_of(batch, self._names):
                payloads, doubted = self._converted(self._by_path(piece))
                stored = self._packed_again(payloads) if self._codec.hidden.secrets else payloads
                if found := self._decoder.first_refusal(payloads, doubted):
                    raise _refusal(*found)
                runs.append(stored)
        except EncodeError as error:
            if error.record is not None:
                error.record += sum(map(len, runs))
            name_model(error, self._codec.name)
            raise
        return runs

    def _by_path(self, piece: Piece) -> Piece:
        """The piece with each column under its field's path, unless any would be lost."""
        columns = {self._path_of.get(name, name): column for name, column in piece.columns.items()}
        if len(columns) < len(piece.columns):
            raise EncodeError("a column is given both by its field's path and by its key")
        if unknown := [n for n in columns if n not in self._paths and not self._is_skipped(n)]:
            known = brief([column.path for column in self._codec.layout.columns])
            raise EncodeError(f"the columns {brief(unknown)} would be lost; the fields are {known}")
        for column in self._zoned:
            if column.zone_path in columns and column.path not in columns:
                cause = "the column is given without that of its times"
                raise EncodeError(cause, field=column.zone_path)
        return Piece(columns, piece.size, [self._path_of.get(n, n) for n in piece.from_pandas])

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
            _leave_out(self._codec.layout.root, slots, every := np.ones(size, bool), every)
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


_batch_encoder = functools.lru_cache(maxsize=64)(BatchEncoder)


def batch_encoder(codec: Codec[Any]) -> BatchEncoder:
    """Return the encoder for a codec's batches. Raises SchemaError unless it is a model's."""
    return _batch_encoder(required_model(codec, "writing batches"))


def _refusal(row: int, failure: DecodeError | EncodeError) -> EncodeError:
    refusal = EncodeError(failure.args[0], field=failure.field)._explained_by(failure.errors)
    return locate(refusal, None, row, None)


def _missing(slot: Slot, rows: int) -> SlotColumn:
    """The column of a feature that no record has."""
    values = np.zeros(0, {"int64": np.int64, "float": np.float32, "bytes": object}[slot.kind])
    counts = np.full(rows, MISSING_COUNT)
    return SlotColumn(values, counts[:0], counts) if slot.steps else SlotColumn(values, counts)


def _leave_out(part: Subtree, slots: list[Any], rows: Mask, needed: Mask) -> Mask:
    """Change `slots`, so that the part is only in `rows`. Return those that have a column of it.

    Those that are `needed` must have one. The rule for what a list leaves out is `tree.py`'s.
    """
    if isinstance(part, Column):
        for slot in () if rows.all() else part.slots:
            slots[slot] = _only_in(rows, slots[slot])
        return rows
    if not isinstance(part, Group):
        return _leave_out(part.inner, slots, rows, rows)
    written = np.zeros_like(rows)
    for child in sorted(part.stored, key=lambda child: child is part.anchor):
        own = rows if child.is_kept else rows & _says_something(child, slots)
        forced = needed & ~written & (child is part.anchor)
        own = own | forced
        written |= _leave_out(child.inner, slots, own, own if child.must_show else forced)
    return written


def _says_something(child: Child, slots: list[Any]) -> Any:
    """Every feature has been written so far, so their counts tell."""
    column = next(column for column in child.columns if not column.is_excluded)
    above = column.levels[column.levels.index(column.lists[0]) : column.levels.index(child)]
    depth = sum(not isinstance(level, Child) for level in above[1:])

    def count(levels_down: int) -> Any:
        slot, width = column.feature_sets[0].counter(depth + levels_down)
        return slots[slot].counts // width

    if child.blank == "empty" and isinstance(child.inner, OptionalValue):
        return (count(1) != count(0)) | (count(2) > 0)
    return count(bool(child.blank)) > 0


def _only_in(rows: Mask, column: Any) -> Any:
    """A row that is left out has no values but row lengths. One whose list is None stays marked."""
    counts = np.maximum(column.counts, 0)
    values = column.values[np.repeat(rows, counts)] if counts[~rows].any() else column.values
    counts = np.where(rows | (column.counts < 0), column.counts, MISSING_COUNT)
    return column._replace(values=values, counts=counts)
