"""Records at any positions, decoded into columns."""

from __future__ import annotations

from typing import Any

import numpy as np

from typedrecord._batches.batch import Batch
from typedrecord._batches.reading import table_decoder
from typedrecord._batches.tables import Table
from typedrecord._errors import TypedRecordError
from typedrecord._files.record_table import Positions, RecordTable
from typedrecord._records.codec import Codec
from typedrecord._records.resolve import required_model


class BatchPicker:
    """Raises SchemaError unless the codec is a model's."""

    def __init__(self, records: RecordTable, codec: Codec[Any]) -> None:
        self._records = records
        self._decoder = table_decoder(required_model(codec, "reading batches"))

    def columns(self, positions: Positions) -> tuple[Table, dict[int, TypedRecordError]]:
        """The good records in their order, and for each other one its error, by row."""
        payloads, damaged = self._records.pick(positions)
        table, invalid = self._decoder.decode(payloads)
        errors: dict[int, TypedRecordError] = {**damaged}
        if invalid:
            sound_rows = np.delete(np.arange(len(positions)), list(damaged))
            for index, error in invalid:
                row = sound_rows.item(index)
                errors[row] = self._records.locate(error, positions.item(row))
        return table, errors

    def batch(self, positions: Positions) -> Batch:
        """Raises the error of the first record that has one."""
        table, errors = self.columns(positions)
        if errors:
            raise errors[min(errors)]
        return Batch(table, self._decoder.schema_json)
