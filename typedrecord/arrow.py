"""Records as Arrow tables, for pandas, Polars and DuckDB."""

from typing import Any, Unpack, overload

from typedrecord._batches.batch import Batch, arrow_table
from typedrecord._batches.batcher import SizingBatcher
from typedrecord._extras import needs_extra
from typedrecord._files import takes_options_of
from typedrecord._files.decoding import chained
from typedrecord._files.reader import Reader, ReaderOptions, SpanReader
from typedrecord._models.schema import Schema
from typedrecord._records.codec import Codec
from typedrecord._records.resolve import codec_for, required_model
from typedrecord._sets.shards import Source

with needs_extra("arrow", "typedrecord.arrow"):
    import pyarrow as pa

    from typedrecord._batches.to_arrow import arrow_schema_of

__all__ = ["arrow_schema", "scan", "to_table"]

_Model = type[Any] | Schema | Codec[Any]

_CHUNK_ROWS = 8192
_CHUNK_BYTES = 8 << 20


def arrow_schema(model: _Model) -> pa.Schema:
    """Return the Arrow schema of the model's tables: one column for each top-level field.

    Raises SchemaError if the model cannot be stored.
    """
    return arrow_schema_of(required_model(codec_for(model), "an Arrow table").schema)


@overload
def to_table(source: Batch) -> pa.Table: ...
@overload
def to_table(source: Source, model: _Model, **options: Unpack[ReaderOptions]) -> pa.Table: ...
@takes_options_of(SpanReader)
def to_table(source: Any, model: Any = None, **options: Any) -> pa.Table:
    """Return all the records of `source`, or those of one `Batch`, as an Arrow table.

    `source`, `model` and the other arguments are `Reader`'s. A batch's table may share its memory.

    Raises what `Reader.batches` does, TypeError unless files come with a model and a batch comes
    alone, and EncodeError for a value that Arrow cannot hold.
    """
    if isinstance(source, Batch):
        if model is not None or options:
            raise TypeError("a batch is already decoded: call to_table(batch) with nothing else")
        return arrow_table(source)
    if model is None:
        raise TypeError("to_table(source, model) needs a model; typedrecord.infer finds a schema")
    columns = arrow_schema(model)
    with Reader(source, model, **options) as reader:
        tables = map(arrow_table, reader.batches(_CHUNK_ROWS))
        return pa.Table.from_batches([part for one in tables for part in one.to_batches()], columns)


@takes_options_of(SpanReader)
def scan(source: Source, model: _Model, **options: Unpack[ReaderOptions]) -> "_Scan":
    """Return the records of `source` as something that DuckDB, Polars and PyArrow can query.

    It has `__arrow_c_stream__`. Each query reads the files afresh, a piece at a time, so they need
    not fit in memory. `source`, `model` and the other arguments are `Reader`'s, and records are
    checked as batches are.

    Raises at once what `Reader` does. An error in the records comes during a query, as the querying
    library's own exception with our message in it.
    """
    return _Scan(SpanReader(model, **options), source)


class _Scan:
    def __init__(self, reader: SpanReader[Any], source: Source) -> None:
        self._reader, self._plan = reader, reader.plan(source)
        self._schema = arrow_schema(reader.codec)

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        batcher = SizingBatcher(self._reader.codec, _CHUNK_ROWS, _CHUNK_BYTES)
        batches = chained(self._reader.groups(self._plan, batcher))
        parts = (part for batch in batches for part in arrow_table(batch).to_batches())
        stream = pa.RecordBatchReader.from_batches(self._schema, parts)
        return stream.__arrow_c_stream__(requested_schema)
