"""Payloads to a table of the valid records, and the errors of the others."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from typedrecord._base.errors import DecodeError, SchemaError
from typedrecord._base.fault import Fault, spell
from typedrecord._base.payloads import Payloads
from typedrecord._batches.columnar import Vectorized
from typedrecord._batches.tables import Table, gather
from typedrecord._codec.expansion import Expansion
from typedrecord._codec.model import ModelCodec
from typedrecord._models.rebuild import UnknownDefault, model_for
from typedrecord._models.schema import Schema
from typedrecord._wire.codec import WireCodec
from typedrecord._wire.slots import Irregular


class TableDecoder:
    """Decodes by the schema alone, so none of the model's Python validators run."""

    def __init__(self, schema: Schema, max_record_bytes: int | None) -> None:
        self._schema = schema
        layout = schema._layout
        self.wire = WireCodec(layout.slots, schema._closed)
        self._max_record_bytes = max_record_bytes
        self.expansion = Expansion.of(layout, max_record_bytes)
        self._vectorized = (
            None if layout.uneven else Vectorized(layout.root, self.wire, self.expansion)
        )

    @functools.cached_property
    def schema_json(self) -> str:
        return self._schema.to_json()

    @functools.cached_property
    def _codec(self) -> ModelCodec[Any]:
        model = model_for(self._schema._root, self._schema._closed, parse_json=False)
        return ModelCodec(model)._with_options(self._max_record_bytes)

    def decode(
        self, payloads: Payloads, original: ModelCodec[Any] | None = None
    ) -> tuple[Table, list[tuple[int, DecodeError]]]:
        """Return the valid records in order, and the index and error of each invalid one.

        `original` is the model's own codec. It reads the records that need a computed default.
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
            if original is None:
                raise
            if not isinstance(error.__cause__, UnknownDefault):
                original._reporter.explain(error, payload)  # As reading the record would.
                raise
        record = original._unpack_view(payload)
        try:
            return original._binding.lower(record)
        except Fault as fault:  # The record is valid, so it must not be skipped as if it were not.
            raise SchemaError(
                f"{spell([type(record).__name__, *fault.path])}: the model gives a value that no "
                f"column can hold ({fault.cause}): make the default fit the type, or add `| None`"
            ) from fault.__cause__


_cached_decoder = functools.lru_cache(maxsize=64)(TableDecoder)


def table_decoder(schema: Schema, max_record_bytes: int | None = None) -> TableDecoder:
    decoder = _cached_decoder(schema, max_record_bytes)
    decoder.wire.warn_afresh()
    return decoder
