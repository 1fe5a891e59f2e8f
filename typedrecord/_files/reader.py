"""`Reader`."""

from __future__ import annotations

import errno
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from typing import Any, Self, TypeVar, Unpack, overload
from weakref import WeakSet

from typedrecord._batches.batch import Batch
from typedrecord._batches.batcher import Batcher
from typedrecord._files.decoding import Decoder, Runs, batch_groups, record_groups
from typedrecord._files.fault_policy import FaultPolicy, OnCorrupt, OnInvalid
from typedrecord._files.read_ahead import Preparer
from typedrecord._files.reader_base import BaseReader, ReaderOptions
from typedrecord._files.scan import MAX_RECORD_BYTES
from typedrecord._models.schema import Schema
from typedrecord._records.codec import Codec, UnpackFeatures
from typedrecord._records.compressed import RecordPreparer
from typedrecord._sets.shards import Source
from typedrecord._storage.sources import StorageOptions

T = TypeVar("T")
Item = TypeVar("Item")


class Reader(BaseReader[T]):
    """Iterates over the records of TFRecord files, checked against `schema`.

    A reader can be iterated again and pickled. It holds one file open at a time.

    Args:
        source: a path, glob, directory or URL, a binary file object, or a list of these.
        schema: a model, `bytes`, `dict`, a protobuf class, a `Schema`, a `Codec`, or a function
            from ``{key: Feature}`` to a record.
        compression: "auto" (by content), "gzip", "zlib" or None.
        check_integrity: whether to verify each payload's checksum.
        check_schema: whether to refuse a model that would misread the records, as a manifest's
            schema or their unread keys show.
        on_invalid: for a record that does not fit the schema: "raise", "skip", or a function that
            is given the error, after which reading goes on.
        on_corrupt: the same, for damaged bytes and for shards that contradict their manifest.
        shard: ``(index, count)``, to read one of `count` shares, which together hold every record
            once.
        max_record_bytes: a larger record counts as damage, and one whose arrays would take more
            once decoded is invalid.
        storage_options: passed to fsspec for URLs.
        threads: if above 1, this many threads read ahead, inflate, verify, and decode batches and
            images. The order, the results and the errors are the same.

    Raises:
        FileNotFoundError: a path, glob or directory gives no file.
        SchemaError: `schema` cannot be used, or gives the stored values another meaning than the
            writer's did.
        DecodeError, CorruptRecordError: while iterating, after the good records before the fault.
    """

    @overload
    def __init__(
        self: Reader[dict[str, Any]],
        source: Source,
        schema: type[dict[Any, Any]],
        **options: Unpack[ReaderOptions],
    ) -> None: ...
    @overload
    def __init__(
        self, source: Source, schema: type[T] | Codec[T], **options: Unpack[ReaderOptions]
    ) -> None: ...
    @overload
    def __init__(
        self: Reader[Any], source: Source, schema: Schema, **options: Unpack[ReaderOptions]
    ) -> None: ...
    @overload
    def __init__(
        self, source: Source, schema: UnpackFeatures[T], **options: Unpack[ReaderOptions]
    ) -> None: ...
    def __init__(
        self,
        source: Source,
        schema: Any,
        *,
        compression: str | None = "auto",
        check_integrity: bool = True,
        check_schema: bool = True,
        on_invalid: OnInvalid = "raise",
        on_corrupt: OnCorrupt = "raise",
        shard: tuple[int, int] | None = None,
        max_record_bytes: int = MAX_RECORD_BYTES,
        storage_options: StorageOptions = None,
        threads: int = 1,
    ) -> None:
        super().__init__(
            source,
            schema,
            compression=compression,
            check_integrity=check_integrity,
            check_schema=check_schema,
            faults=FaultPolicy(on_invalid, on_corrupt),
            shard=shard,
            max_record_bytes=max_record_bytes,
            storage_options=storage_options,
            threads=threads,
        )
        self._find_plan().check_schema()

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._open_passes: WeakSet[Runs] = WeakSet()
        self._samples: Iterator[T] | None = None

    def __iter__(self) -> Iterator[T]:
        return self._read(partial(record_groups, self._codec), RecordPreparer.of(self._codec))

    def batches(self, size: int, *, drop_remainder: bool = False) -> Iterator[Batch[T]]:
        """Iterate over the records as batches of columns.

        Args:
            size: the number of records in a batch. Batches run across files, so only the last can
                be short.
            drop_remainder: leave out the last batch if it is short.

        Raises:
            SchemaError: the schema is not a model.
            ValueError: `size` is below 1.
            DecodeError, CorruptRecordError: while iterating, as for records.
        """
        return self._batches(Batcher(self._codec, size, drop_remainder))

    def _batches(self, batcher: Batcher) -> Iterator[Batch[T]]:
        return self._read(partial(batch_groups, batcher), batcher)

    def read_sample(self) -> T | None:
        """Return the next record, or None at the end. Raises as iterating does."""
        if self._samples is None:
            self._samples = iter(self)
        try:
            return next(self._samples, None)
        except BaseException as error:
            self._samples = _Failed(error)  # Or the next call would pass for a clean end.
            raise

    def close(self) -> None:
        """Close the files of unfinished passes, which then raise ValueError. New ones can start."""
        passes, self._open_passes = self._open_passes, WeakSet()
        self._samples = None
        for runs in passes:
            runs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _read(
        self, decode: Decoder[Item], preparer: Preparer | None = None
    ) -> Generator[Item, None, None]:
        self._faults.skipped = 0
        with closing(decode(self._runs(preparer), self._faults.report)) as groups:
            for group in groups:
                if group is None:
                    raise BlockingIOError(
                        errno.EAGAIN, "the stream is non-blocking: read it with typedrecord.aio"
                    )
                yield from group

    def _runs(self, preparer: Preparer | None = None) -> Runs:
        runs = self._runs_of(self._find_plan(), self._faults.report, preparer)
        self._open_passes.add(runs)
        yield from runs
        if runs not in self._open_passes:
            raise ValueError("the reader was closed in the middle of this pass")


class _Failed(Iterator[Any]):
    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __next__(self) -> Any:
        raise self._error
