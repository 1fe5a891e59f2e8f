"""Records as Ray Data's datasets, and back."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar, Unpack

import numpy as np

from typedrecord._engines.parcels import Parcel
from typedrecord._engines.writing import JobOptions, WriteJob
from typedrecord._extras import needs_extra
from typedrecord._files.reader import ReaderOptions
from typedrecord._sets.shards import Source
from typedrecord._sets.staging import Part
from typedrecord._storage.sources import PathLike

with needs_extra("ray", "typedrecord.ray"):
    import pyarrow as pa
    import ray
    from ray import cloudpickle
    from ray.data import Dataset, Datasink, Datasource, ReadTask
    from ray.data.block import BlockMetadata

    from typedrecord._engines.tables import Model, ReadJob, columns_of, converted

__all__ = ["read_records", "write_records"]

T = TypeVar("T")

_ROWS_AT_ONCE = 1 << 14


def read_records(source: Source, model: Model, **options: Unpack[ReaderOptions]) -> Dataset:
    """Return the records of `source` as a dataset, with a column for each top-level field.

    `source`, `model` and `options` are those of `Reader`, except `shard` and `progress`. The files
    are found now, and each execution reads and checks them.

    Raises at once what `Reader` does. An error in the records fails the execution, as a
    `RayTaskError` that is also of our error's class.
    """
    job = ReadJob(source, model, cloudpickle.Pickler, **options)
    if not ray.is_initialized():
        ray.init()  # As Ray's own readers do.
    # No count of rows is promised, or Ray would answer `count()` without checking a record.
    tasks = [
        ReadTask(partial(job.read, spans), BlockMetadata(None, size, None, None), job.columns)
        for spans, size in job.tasks(int(ray.cluster_resources().get("CPU", 1)), _map)
    ]
    records = RecordsDatasource(tasks, job.size)
    return ray.data.read_datasource(records, override_num_blocks=len(tasks))


def write_records(
    dataset: Dataset, pattern: PathLike, model: Model, **options: Unpack[JobOptions]
) -> None:
    """Write the rows of `dataset` as a set of shards, and publish all of it or nothing.

    `pattern`, `model` and `options` are those of `ShardedWriter`, except `part`, `run` and
    `shuffle`. Each task that has rows gives at least one shard.

    Raises at once what `ShardedWriter` does. A refused row fails the job, as a `RayTaskError` that
    is also an EncodeError.
    """
    job = WriteJob.at(pattern, model, **options)
    sink = _RecordsDatasink(Parcel(job, cloudpickle.Pickler), columns_of(job.packer.codec))
    if dataset.context.checkpoint_config or dataset.context.max_errored_blocks:
        raise ValueError(
            "Ray would leave out the rows of a checkpoint or of a failed task, and the set would "
            "pass for whole: set dataset.context.checkpoint_config = None and "
            "dataset.context.max_errored_blocks = 0"
        )
    with job.running():
        dataset.write_datasink(sink)
    job.commit(sink.parts)


def _map(work: Callable[[Any], T], items: list[Any]) -> list[T]:
    task = ray.remote(lambda item: work(item))
    return list(ray.get([task.remote(item) for item in items]))


class RecordsDatasource(Datasource):  # Ray names the step after the class.
    def __init__(self, tasks: list[ReadTask], size: int) -> None:
        super().__init__()
        self._tasks, self._size = tasks, size

    def estimate_inmemory_data_size(self) -> int:
        return self._size

    def get_read_tasks(self, parallelism: int, *hints: Any, **more_hints: Any) -> list[ReadTask]:
        return self._tasks


class _RecordsDatasink(Datasink):
    """Ray keeps the result of one attempt at each task, and gives them in no fixed order."""

    def __init__(self, job: Parcel[WriteJob], columns: pa.Schema) -> None:
        self._job, self._columns = job, columns
        self.parts: list[Part]

    def write(self, blocks: Iterable[Any], ctx: Any) -> tuple[int, Part]:
        batches = _batches(blocks, self._columns)
        return ctx.task_idx, self._job.open().write_part(batches, ctx.task_idx)

    def on_write_complete(self, write_result: Any) -> None:
        self.parts = [part for _, part in sorted(write_result.write_returns)]


def _batches(blocks: Iterable[Any], columns: pa.Schema) -> Iterator[Any]:
    """A block is an Arrow table or a pandas frame. An empty one may have no columns."""
    for block in filter(len, blocks):
        if not isinstance(block, pa.Table):
            yield block
            continue
        for start in range(0, len(block), _ROWS_AT_ONCE):
            for rows in block.slice(start, _ROWS_AT_ONCE).combine_chunks().to_batches():
                rows = converted(rows, columns, _for_model)
                yield dict(zip(rows.column_names, map(_unwrapped, rows.columns), strict=True))


def _for_model(values: pa.Array, wanted: pa.DataType, path: str) -> pa.Array:
    """Ray takes columns through NumPy. Undo that, where the field leaves no doubt."""
    kind = values.type
    if pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and not kind.tz):
        # Times have been turned to UTC, and a date and its midnight into each other.
        if pa.types.is_timestamp(wanted):
            return values.cast(pa.timestamp(getattr(kind, "unit", "s"), wanted.tz))
        if pa.types.is_date(wanted) and (dates := values.cast(wanted)).cast(kind) == values:
            return dates
    if pa.types.is_floating(kind) and pa.types.is_integer(wanted):
        numbers = values.to_numpy(zero_copy_only=False)
        if not (np.abs(np.spacing(numbers)) > 1).any():  # Or they may have lost digits.
            return pa.array(numbers, from_pandas=True)  # NaN was a gap.
    return values


def _unwrapped(values: pa.Array) -> Any:
    """Ray has types of its own for tensors, and for objects that it has pickled."""
    if not isinstance(values.type, pa.ExtensionType):
        return values
    is_tensor = hasattr(values, "to_numpy_ndarray") and not values.null_count
    return values.to_numpy_ndarray() if is_tensor else values.to_pylist()
