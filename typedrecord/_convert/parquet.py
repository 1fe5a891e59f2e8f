"""Parquet, through pyarrow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from typedrecord._base.errors import CorruptRecordError, DecodeError, describe
from typedrecord._base.extras import needs_extra
from typedrecord._batches.batch import Batch
from typedrecord._batches.dataframes import range_indexes
from typedrecord._convert.rows import Row, Table
from typedrecord._convert.views import View
from typedrecord._reader.faults import Report
from typedrecord._streams.local import LocalPath

with needs_extra("arrow", "Parquet"):
    import pyarrow as pa
    import pyarrow.parquet as pq

    from typedrecord.arrow import arrow_schema, to_table

_ROW_GROUP_BYTES = 64 << 20


class ParquetTable(Table):
    unit = "row"
    is_typed = True

    def __init__(self, file: LocalPath) -> None:
        self.name = file.name
        self._file = file

    def rows(self, report: Report) -> Iterator[Row]:
        number = 0
        with self._file.open() as stream, self._reading():
            parquet = pq.ParquetFile(stream)
            indexes = {
                name: index
                for name, index in range_indexes(parquet.schema_arrow).items()
                if len(index) == parquet.metadata.num_rows  # As pandas decides.
            }
            for batch in parquet.iter_batches(256):
                if len(set(batch.schema.names)) < batch.num_columns:
                    raise DecodeError("two columns have the same name", path=self.name)
                _check_times(batch.columns)
                for values in batch.to_pylist():
                    values = {name: index[number] for name, index in indexes.items()} | values
                    number += 1
                    yield Row(self, number, values)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            cause = f"it cannot be read as Parquet: {describe(error)}"
            raise CorruptRecordError(cause, path=self.name) from None


def _check_times(arrays: Iterable[pa.Array]) -> None:
    """Raises ArrowInvalid for a time of day whose nanoseconds `to_pylist` would drop."""
    for array in arrays:
        if pa.types.is_time64(array.type):
            array.cast(pa.time64("us"))
        elif pa.types.is_nested(array.type):
            _check_times(array.flatten() if pa.types.is_struct(array.type) else [array.values])


def write_parquet(stream: IO[bytes], view: View, batches: Iterable[Batch]) -> None:
    labels = view.labels
    fields = zip(arrow_schema(view.codec._schema), labels, strict=True)
    schema = pa.schema([_storable(field, False).with_name(label) for field, label in fields])
    with pq.ParquetWriter(stream, schema) as writer:
        held: list[Any] = []
        size = 0
        for batch in batches:
            held.append(to_table(batch).rename_columns(labels).cast(schema))
            size += held[-1].nbytes
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(held))
                held, size = [], 0
        if held:
            writer.write_table(pa.concat_tables(held))


def _storable(field: pa.Field, may_be_null: bool) -> pa.Field:
    """Pyarrow writes a null list of fixed size, but cannot read it back."""
    kind, may_be_null = field.type, may_be_null or field.nullable
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct([_storable(member, may_be_null) for member in kind]))
    if pa.types.is_list(kind) or (pa.types.is_fixed_size_list(kind) and may_be_null):
        return field.with_type(pa.list_(_storable(kind.value_field, may_be_null)))
    return field
