"""Records as Spark DataFrames, and back."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, Unpack

from typedrecord._engines.parcels import Parcel
from typedrecord._engines.writing import JobOptions, WriteJob
from typedrecord._errors import EncodeError
from typedrecord._extras import needs_extra
from typedrecord._files.reader import ReaderOptions
from typedrecord._sets.shards import Source
from typedrecord._storage.sources import PathLike

with needs_extra("spark", "typedrecord.spark"):
    import pyarrow as pa
    from pyspark import TaskContext, cloudpickle
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.pandas.types import from_arrow_schema

    from typedrecord._engines.tables import Model, ReadJob, columns_of, converted

__all__ = ["read_records", "write_records"]

T = TypeVar("T")
_Batches = Iterator[pa.RecordBatch]

_RESULT = "pickled binary"  # The schema of what a task sends back.
_TIME, _SINCE_MIDNIGHT = pa.time64("us"), pa.duration("us")
# For each type that Spark lacks, the nearest that holds all of its values.
_NEAREST = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
}


def read_records(
    spark: SparkSession, source: Source, model: Model, **options: Unpack[ReaderOptions]
) -> DataFrame:
    """Return the records of `source` as a DataFrame of the session `spark`, a column to a field.

    `source`, `model` and `options` are those of `Reader`, except `shard` and `progress`. The files
    are found now, and each action reads and checks them.

    Raises at once what `Reader` does. An error in the records fails the action, as Spark's own
    exception with our message in it.
    """
    job = ReadJob(source, model, cloudpickle.Pickler, **options)
    read, columns = job.read, job.columns

    def batches(spans: Any) -> _Batches:
        for table in read(spans):
            yield from (converted(rows, columns, _for_spark) for rows in table.to_batches())

    # Spark Connect does not say how many workers there are.
    workers = spark.sparkContext.defaultParallelism if hasattr(spark, "sparkContext") else 1
    tasks = [spans for spans, _ in job.tasks(workers, partial(_map, spark))]
    no_rows = converted(pa.RecordBatch.from_pylist([], columns), columns, _for_spark)
    schema = from_arrow_schema(no_rows.schema, prefer_timestamp_ntz=True)
    return _flat_map(spark, batches, tasks, schema)


def write_records(
    frame: DataFrame, pattern: PathLike, model: Model, **options: Unpack[JobOptions]
) -> None:
    """Write the rows of `frame` as a set of shards, in order, and publish all of it or nothing.

    `pattern`, `model` and `options` are those of `ShardedWriter`, except `part`, `run` and
    `shuffle`. Each partition that has rows gives at least one shard.

    Raises at once what `ShardedWriter` does, and EncodeError for a column that fits no field. A
    refused row fails the job, as Spark's own exception with our message in it.
    """
    job = WriteJob.at(pattern, model, **options)
    columns = columns_of(job.packer.codec)
    parcel, names = Parcel(job, cloudpickle.Pickler), frame.columns

    def for_model(rows: pa.RecordBatch) -> pa.RecordBatch:
        return converted(rows.rename_columns(names), columns, _for_model)

    def write(batches: _Batches) -> _Batches:
        task = TaskContext.get().partitionId()
        yield _result(parcel.open().write_part(map(for_model, batches), task))

    numbered = _for_arrow(frame)
    no_rows = pa.RecordBatch.from_pylist([], numbered.limit(0).toArrow().schema)
    job.packer.encode_batch(for_model(no_rows), job.name)
    with job.running():
        # Spark keeps the result of one attempt at each partition, however many it makes.
        parts = _collected(numbered.mapInArrow(write, _RESULT))
    job.commit(parts)


def _for_arrow(frame: DataFrame) -> DataFrame:
    """mapInArrow fails on the name `a.b`, on `a` beside `A`, and on the type of an `array()`."""
    frame = frame.toDF(*(f"column{index}" for index in range(len(frame.columns))))
    nullable = frame.schema.toNullable()
    return frame.withColumns(
        {field.name: frame[field.name].cast(field.dataType) for field in nullable}
    )


def _for_spark(values: pa.Array, wanted: pa.DataType, path: str) -> pa.Array:
    if values.type == _TIME:
        return values.view(_SINCE_MIDNIGHT)
    return values.cast(_NEAREST[values.type]) if values.type in _NEAREST else values


def _for_model(values: pa.Array, wanted: pa.DataType, path: str) -> pa.Array:
    """Values that do not convert exactly are left for the writer to refuse, with their row."""
    if pa.types.is_timestamp(values.type) and values.type.tz:
        if wanted == pa.timestamp("us"):
            raise EncodeError(
                "the field is naive, and Spark's timestamp is an instant: to store the session's "
                "local time, cast the column to timestamp_ntz",
                field=path,
            )
        return values.cast(pa.timestamp("us", "UTC"))  # The session's zone is no part of the data.
    if (values.type, wanted) == (_SINCE_MIDNIGHT, _TIME):
        return values.view(_TIME)
    if pa.types.is_decimal(values.type):
        with suppress(pa.ArrowInvalid):
            if pa.types.is_integer(wanted):
                return values.cast(wanted)
            if pa.types.is_floating(wanted):  # Spark SQL takes a literal such as 0.5 for a decimal.
                doubles = values.cast(pa.string()).cast(pa.float64())
                if doubles.cast(pa.string()).cast(values.type) == values:
                    return doubles
    return values


def _result(value: object) -> pa.RecordBatch:
    return pa.record_batch({"pickled": [cloudpickle.dumps(value)]})


def _collected(results: DataFrame) -> list[Any]:
    return [pickle.loads(row.pickled) for row in results.collect()]


def _map(spark: SparkSession, work: Callable[[Any], T], items: list[Any]) -> list[T]:
    return _collected(_flat_map(spark, lambda item: iter([_result(work(item))]), items, _RESULT))


def _flat_map(
    spark: SparkSession, work: Callable[[T], _Batches], items: list[T], schema: Any
) -> DataFrame:
    """One partition for each item. Every task is sent all of them, and unpickles only its own."""
    pickles = [cloudpickle.dumps(item) for item in items]

    def run(batches: _Batches) -> _Batches:
        for numbers in batches:
            for number in numbers["id"].to_pylist():
                yield from work(pickle.loads(pickles[number]))

    return spark.range(0, len(items), numPartitions=len(items)).mapInArrow(run, schema)
