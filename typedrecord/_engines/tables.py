"""Records as the Arrow tables of Spark and Ray: reading them in tasks, and changing their types."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from typedrecord._batches.arrow_arrays import relisted
from typedrecord._batches.batch import arrow_table
from typedrecord._batches.to_arrow import arrow_schema_of
from typedrecord._engines.parcels import Parcel
from typedrecord._errors import SchemaError
from typedrecord._files.reader import ReaderOptions, SpanReader
from typedrecord._files.spans import Span, split
from typedrecord._models.schema import Schema
from typedrecord._records.codec import Codec
from typedrecord._records.resolve import required_model
from typedrecord._sets.shards import Shard, Source, map_shards

# Has the engine call a function for each shard, and gives the results in order.
EngineMap = Callable[[Callable[[Shard], list[Span]], list[Shard]], Iterable[list[Span]]]

# A smaller task would be mostly the engine's overhead, and a larger one is costly to run again.
_FEWEST_TASK_BYTES, _MOST_TASK_BYTES = 4 << 20, 128 << 20
# Dividing a file can take a pass over it, so one up to this size is divided only for idle workers.
_MOST_WHOLE_BYTES = 512 << 20
Model = type[Any] | Schema | Codec[Any]
# Takes the values, the type that the model gives them or else the null type, and their path.
Convert = Callable[[pa.Array, pa.DataType, str], pa.Array]


class ReadJob:
    """The driver's side. Raises at once what `Reader` does."""

    def __init__(self, source: Source, model: Model, pickler: Any, **options: Any) -> None:
        for name in options.keys() - ReaderOptions.__optional_keys__:
            raise TypeError(f"read_records() got an unexpected keyword argument {name!r}")
        for name in filter(options.get, ("shard", "progress")):
            raise TypeError(f"the engine divides the work and shows its progress: leave out {name}")
        reader: SpanReader[Any] = SpanReader(model, **options)
        self.columns = columns_of(reader.codec)
        self.read = partial(_tables, Parcel(reader, pickler))  # A worker calls it with its task.
        self._scan_options, shards = reader.options, reader.find(source)
        self._sized = list(zip(shards, map_shards(_size, shards), strict=True))
        self.size = sum(size for _, size in self._sized)

    def tasks(self, workers: int, engine_map: EngineMap) -> list[tuple[list[Span], int]]:
        """Each task's spans and about how many bytes they take. The records stay in order."""
        share = max(-(-self.size // workers), _FEWEST_TASK_BYTES)
        task_bytes, most_whole = min(share, _MOST_TASK_BYTES), min(share, _MOST_WHOLE_BYTES)
        large = [shard for shard, size in self._sized if size > most_whole]
        divide = partial(split, options=self._scan_options, span_bytes=task_bytes)
        divided = iter(engine_map(divide, large) if large else ())
        tasks: list[tuple[list[Span], int]] = []
        held: list[Span] = []
        held_bytes = 0
        for shard, size in self._sized:
            spans = next(divided) if size > most_whole else [Span.whole(shard)]
            for span in spans:
                span_bytes = size // len(spans)
                if held and held_bytes + span_bytes // 2 > task_bytes:
                    tasks.append((held, held_bytes))
                    held, held_bytes = [], 0
                held.append(span)
                held_bytes += span_bytes
        return [*tasks, (held, held_bytes)]


def _size(shard: Shard) -> int:
    if shard.location is None:
        raise TypeError("an engine's workers need a path or a URL, and cannot share an open file")
    return shard.entry.size if shard.entry else shard.file.size() or 0


def _tables(parcel: Parcel[SpanReader[Any]], spans: Iterable[Span]) -> Iterator[pa.Table]:
    reader = parcel.open()
    for span in spans:
        yield from map(arrow_table, reader.batches(span, 8192))


def columns_of(codec: Codec[Any]) -> pa.Schema:
    if not (columns := arrow_schema_of(required_model(codec, "a table").schema)):
        raise SchemaError("the model has no field, and an engine drops rows that have no column")
    return columns


def converted(rows: pa.RecordBatch, model: pa.Schema, convert: Convert) -> pa.RecordBatch:
    """The rows with each innermost array converted. Lists of a fixed size become ordinary ones."""
    records = _converted(rows.to_struct_array(), pa.struct(model), "", convert)
    return pa.RecordBatch.from_struct_array(records)


def _converted(array: Any, wanted: Any, path: str, convert: Convert) -> pa.Array:
    nulls = array.is_null() if array.null_count else None
    if isinstance(array, pa.StructArray) and array.type.num_fields:
        fields, children = [], []
        for index, field in enumerate(array.type):
            inner_path = f"{path}.{field.name}" if path else field.name
            inner = _type_at(wanted, field.name)
            children.append(child := _converted(array.field(index), inner, inner_path, convert))
            fields.append(field.with_type(child.type))
        return pa.StructArray.from_arrays(children, fields=fields, mask=nulls)
    if isinstance(array, pa.MapArray):
        keys = _converted(array.keys, getattr(wanted, "key_type", pa.null()), path, convert)
        items = _converted(array.items, getattr(wanted, "item_type", pa.null()), path, convert)
        offsets = pa.array(array.offsets.to_numpy())  # Arrow takes no mask with a slice.
        return pa.MapArray.from_arrays(offsets, keys, items, mask=nulls)
    if isinstance(array, pa.ListArray | pa.FixedSizeListArray):
        items = _converted(array.flatten(), getattr(wanted, "value_type", pa.null()), path, convert)
        return relisted(array, items)
    return convert(array, wanted, path)


def _type_at(kind: Any, path: str) -> pa.DataType:
    """A column's name may be a dotted path."""
    for name in path.split("."):
        is_there = pa.types.is_struct(kind) and kind.get_field_index(name) >= 0
        kind = kind.field(name).type if is_there else pa.null()
    return kind
