"""`aio.Dataset`."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Generator
from functools import partial
from typing import Any, Generic, Self, SupportsIndex, TypeVar, Unpack, overload

from numpy.typing import NDArray

from typedrecord._batches.batch import Batch
from typedrecord._files.dataset import DatasetOptions
from typedrecord._files.decoding import Groups
from typedrecord._files.fault_policy import Report
from typedrecord._files.reader import SpanReader
from typedrecord._files.record_table import Indices, RecordTable
from typedrecord._models.schema import Schema
from typedrecord._options import MAX_RECORD_BYTES, positive
from typedrecord._records.codec import Codec, UnpackFeatures
from typedrecord._sets.shards import Source
from typedrecord._storage.sources import StorageOptions
from typedrecord.aio._passes import OnFirstUse, Pass

T = TypeVar("T")


class Dataset(Generic[T]):
    """`typedrecord.Dataset` for asyncio, with the same arguments and errors.

    The files are indexed on first use. `len` cannot wait for that, so before calling it enter
    ``async with``, or ``await`` the dataset itself.
    """

    @overload
    def __init__(
        self: Dataset[dict[str, Any]],
        source: Source,
        schema: type[dict[Any, Any]],
        **options: Unpack[DatasetOptions],
    ) -> None: ...
    @overload
    def __init__(
        self, source: Source, schema: type[T] | Codec[T], **options: Unpack[DatasetOptions]
    ) -> None: ...
    @overload
    def __init__(
        self: Dataset[Any], source: Source, schema: Schema, **options: Unpack[DatasetOptions]
    ) -> None: ...
    @overload
    def __init__(
        self, source: Source, schema: UnpackFeatures[T], **options: Unpack[DatasetOptions]
    ) -> None: ...
    def __init__(
        self,
        source: Source,
        schema: Any,
        *,
        max_open_files: int = 64,
        check_integrity: bool = True,
        check_schema: bool = True,
        max_record_bytes: int = MAX_RECORD_BYTES,
        storage_options: StorageOptions = None,
    ) -> None:
        self._spans: SpanReader[T] = SpanReader(
            schema,
            check_integrity=check_integrity,
            check_schema=check_schema,
            max_record_bytes=max_record_bytes,
            storage_options=storage_options,
        )
        limit = positive("max_open_files", max_open_files)
        self._table = OnFirstUse(partial(_index, self._spans, source, limit))

    def __len__(self) -> int:
        if self._table.made is None:
            raise TypeError("the dataset has no length until it is indexed: await it first")
        return len(self._table.made)

    # An array has `__index__` too, so it comes first.
    @overload
    async def get(self, index: NDArray[Any]) -> list[T]: ...
    @overload
    async def get(self, index: SupportsIndex) -> T: ...
    @overload
    async def get(self, index: Indices) -> list[T]: ...
    async def get(self, index: SupportsIndex | Indices) -> T | list[T]:
        """Return the record at `index`, or a list of them for a slice or several indices.

        Raises IndexError, DecodeError or CorruptRecordError.
        """
        return await asyncio.to_thread(lambda: self._table.get().look_up(index))

    async def batch(self, indices: Indices) -> Batch[T]:
        """The records at a slice or several indices as columns, as `Dataset.batch` gives them.

        Raises SchemaError, IndexError, DecodeError or CorruptRecordError.
        """
        return await asyncio.to_thread(lambda: self._table.get().batch(indices))

    def __aiter__(self) -> AsyncIterator[T]:
        def groups(_: Report) -> Groups[T]:
            yield from self._table.get().groups()

        return Pass(groups, self._spans.faults)

    async def close(self) -> None:
        """Close the open files. Reading again opens them again."""
        if self._table.made is not None:
            await asyncio.to_thread(self._table.made.pool.close)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(self._table.get)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


def _index(reader: SpanReader[T], source: Source, max_open_files: int) -> RecordTable[T]:
    return RecordTable(reader, reader.plan(source), max_open_files)
