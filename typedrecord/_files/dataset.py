"""`Dataset`, and its table of where each record of some plain files lies."""

import io
import operator
import os
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import accumulate, chain, pairwise
from typing import Any, Generic, Self, SupportsIndex, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.batch import Batch
from typedrecord._batches.reading import table_decoder
from typedrecord._errors import CorruptRecordError, DecodeError, E, TruncatedFileError, locate
from typedrecord._files import T, takes_options_of
from typedrecord._files.decoding import Groups, chained, groups_in, reported
from typedrecord._files.indexes import Bounds, find_frames, index_shard, write_index
from typedrecord._files.partitions import blame_folder, completed_payload, completed_run
from typedrecord._files.plan import Plan
from typedrecord._files.reader import ReaderSchema, SpanReader
from typedrecord._files.scan import Events, mixed_run, scan_plain
from typedrecord._options import MAX_RECORD_BYTES, positive
from typedrecord._records.resolve import required_model
from typedrecord._sets.shard_names import INDEX_SUFFIXES
from typedrecord._sets.shards import Shard, Source, map_shards, replacements
from typedrecord._storage.concurrent import REQUESTS_AT_ONCE, PerProcess, map_files
from typedrecord._storage.locations import Input
from typedrecord._storage.sources import StorageOptions
from typedrecord._wire.frames.frame import (
    FOOTER_BYTES,
    OVERHEAD_BYTES,
    declared_length,
    lone_payload,
    whole_frames,
)
from typedrecord._wire.frames.scanner import CHUNK_BYTES, Damage, FrameRun
from typedrecord._wire.payloads import Payloads

Indices = slice | Iterable[SupportsIndex]
# Records by their number in the whole dataset.
Positions = NDArray[np.int64]
# A local file's inode, size and time. Every read makes one, and a plain tuple is the quickest.
_Version = tuple[int, int, int]
# Gives the bytes at some offsets and sizes, and a local file's version once they were read.
_ReadRanges = Callable[[Sequence[int], Sequence[int]], tuple[list[bytes], _Version | None]]

_FEW_RECORDS = 12  # So many are fetched sooner one by one than by way of arrays.


class RecordTable(Generic[T]):
    """Indexes the files when it is made. It pickles, and threads and forks can share it."""

    def __init__(self, reader: SpanReader[T], source: Source | Plan, max_open_files: int) -> None:
        plan = (source if isinstance(source, Plan) else reader.plan(source)).pinned()
        sources = plan.sources
        for fault in sources.faults:
            raise fault
        self.shards = sources.shards
        self.pool = _FilePool(sources.files, max_open_files)
        self.has_remote_files = any(file.is_remote for file in sources.files)
        self._is_partitioned = any(shard.folder_features for shard in self.shards)
        self.reader, self._options = reader, plan.options
        limit = plan.options.max_record_bytes
        self._files = files = map_shards(lambda shard: _IndexedFile(shard, limit), self.shards)
        # An index file spares a shard the check of its digest.
        for fault in replacements(filter(sources.may_be_swapped, self.shards)):
            raise fault
        self._firsts = [0, *accumulate(len(file.bounds) - 1 for file in files)]
        self._first_array = np.array(self._firsts, np.int64)
        # All files share one array, so that a batch is looked up at once. A file has one bound
        # more than it has records, so a record's bounds start at its position + its file's number.
        self._bounds = np.empty(len(self) + len(files), np.int64)
        for number, file in reversed(list(enumerate(files))):
            self.bounds_of(number)[:] = file.bounds
            del file.bounds  # Each file's own copy is freed as the shared one fills.

    def __len__(self) -> int:
        return self._firsts[-1]

    def bounds_of(self, number: int) -> Bounds:
        return self._bounds[self._firsts[number] + number : self._firsts[number + 1] + number + 1]

    def mean_frame_bytes(self) -> int:
        return sum(file.size for file in self._files) // max(len(self), 1)

    def look_up(self, index: Any) -> T | list[T]:
        """The record at an index, or those at a slice or several indices."""
        size = len(self)
        if isinstance(index, slice):
            wanted: Sequence[int] = range(size)[index]
        elif _is_single(index):
            return self._record(_position(index, size))
        else:
            wanted = _positions(index, size).tolist()
            if wanted and wanted == list(stretch := range(wanted[0], wanted[0] + len(wanted))):
                wanted = stretch
        if isinstance(wanted, range) and wanted.step == 1 and len(wanted) > 1:
            events = self._scan(wanted.start, wanted.stop)
        elif len(wanted) > (1 if self.has_remote_files else _FEW_RECORDS):
            events = self.pick(np.array(wanted, np.int64))
        else:
            return list(map(self._record, wanted))
        return list(chained(self._decoded(events)))

    def groups(self) -> Groups[T]:
        """All the records, in order."""
        return self._decoded(self._scan(0, len(self)))

    def batch(self, indices: Indices) -> Batch[T]:
        """Raises the error of the first record that has one."""
        decoder = table_decoder(required_model(self.reader.codec, "reading batches"))
        table = None
        for run in reported(self.pick(_positions(indices, len(self))), self.reader.faults.report):
            assert run is not None
            table, invalid = decoder.decode(run.payloads)  # Only a fault ends a run early.
            for row, error in invalid:
                raise run.locate(error, row)
        if table is None:
            table, _ = decoder.decode(Payloads.join([]))
        return Batch(table, decoder.schema_json, self._options.max_record_bytes)

    def pick(self, positions: Positions) -> Events:
        """The runs and faults of any records, in the order asked for.

        They are read in the files' own order, so that each is opened once and a disk seeks one way.
        """
        order = positions.argsort()
        numbers = self._first_array.searchsorted(positions, "right") - 1
        offsets = self._bounds[positions + numbers]
        sizes = self._bounds[positions + numbers + 1] - offsets
        numbers, starts, lengths = numbers[order], offsets[order].tolist(), sizes[order].tolist()
        edges = [*np.flatnonzero(np.diff(numbers, prepend=-1)).tolist(), len(order)]
        reads = [(numbers.item(a), starts[a:b], lengths[a:b]) for a, b in pairwise(edges)]
        by_file = map_files(
            lambda read: self._read(*read),
            reads,
            file_of=lambda read: self.shards[read[0]].file,
            limit=REQUESTS_AT_ONCE,
        )
        frames = list(chain.from_iterable(by_file))
        data = b"".join(map(frames.__getitem__, order.argsort().tolist()))
        return self._sift(data, sizes.cumsum(), positions)

    def _scan(self, start: int, stop: int) -> Events:
        """The records from `start` to `stop`, a chunk at a time."""
        while start < stop:
            number = bisect_right(self._firsts, start) - 1
            first, last = start + number, min(stop, self._firsts[number + 1]) + number
            offset = self._bounds.item(first)
            ends = self._bounds[first + 1 : last + 1]
            if ends.item(-1) > offset + CHUNK_BYTES:
                ends = ends[: ends.searchsorted(offset + CHUNK_BYTES, "right") or 1]
            (data,) = self._read(number, (offset,), (ends.item(-1) - offset,))
            yield from self._sift(data, ends - offset, range(start, stop))
            start += len(ends)

    def _record(self, position: int) -> T:
        """One record, without the arrays that would double its cost."""
        number = bisect_right(self._firsts, position) - 1
        offset, end = self._bounds[position + number : position + number + 2].tolist()
        (frame,) = self._read(number, (offset,), (end - offset,))
        payload = lone_payload(frame, self._options.max_record_bytes, self._options.check_payloads)
        if payload is None:
            raise self._fault(frame, position)
        features = self.shards[number].folder_features
        try:
            return self.reader.codec.unpack(
                completed_payload(bytes(payload), features) if features else payload
            )
        except DecodeError as error:
            blame_folder(error, payload, features)
            self._locate(error, position)
            raise

    def _decoded(self, events: Events) -> Groups[T]:
        report = self.reader.faults.report
        return groups_in(reported(events, report), self.reader.codec, report)

    def _read(self, number: int, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        """Every read comes through here, so that none gives bytes of a replaced file."""
        try:
            pieces, version = self.pool.open(number)(offsets, sizes)
            if version and (file := self._files[number]).version:
                if version != file.version:
                    file.confirm(version)
                return pieces
        except (FileNotFoundError, CorruptRecordError):
            self._refuse_if_replaced(number)
            raise
        if self.shards[number].is_arriving:  # A store holds any other file to its version.
            self._refuse_if_replaced(number)
        for piece, offset, size in zip(pieces, offsets, sizes, strict=True):
            if len(piece) < size:
                record = self.bounds_of(number).searchsorted(offset + len(piece), "right") - 1
                error = TruncatedFileError("the file is shorter than when it was indexed")
                raise self._locate(error, self._firsts[number] + int(record))
        return pieces

    def _refuse_if_replaced(self, number: int) -> None:
        for error in replacements([self.shards[number]], "indexed"):
            raise error from None

    def _sift(self, data: bytes, ends: Bounds, positions: Positions | range) -> Events:
        """Frames that lie end to end, as runs of the sound ones and a fault for each other one."""
        view, options, row = memoryview(data), self._options, 0
        while row < len(ends):
            start = ends.item(row - 1) if row else 0
            found = whole_frames(view, start, options.max_record_bytes, options.check_payloads)
            found_ends, expected = found.ends + FOOTER_BYTES, ends[row : row + len(found)]
            if found_ends.tobytes() != expected.tobytes():
                # Only those before the first that is not where the index says.
                found = found.select(slice((found_ends[: len(expected)] == expected).argmin()))
            if len(found):
                yield self._run(found, positions[row : row + len(found)])
            else:
                yield Damage(self._fault(data[start : ends.item(row)], int(positions[row])))
            row += len(found) or 1

    def _run(self, payloads: Payloads, positions: Positions | range) -> FrameRun:
        run = mixed_run(payloads, lambda error, row: self._locate(error, int(positions[row])))
        if not self._is_partitioned:
            return run
        numbers = self._first_array.searchsorted(positions, "right") - 1
        return completed_run(run, [self.shards[number].folder_features for number in numbers])

    def _fault(self, frame: bytes, position: int) -> CorruptRecordError:
        """What is wrong with the bytes that the index gives for a record."""
        error = CorruptRecordError(
            "the record is not where the index says: the file is damaged, or has changed since it "
            "was indexed"
        )
        if declared_length(frame) == len(frame) - OVERHEAD_BYTES:
            events = scan_plain(io.BytesIO(frame), "", self._options)
            error = next((event.error for event in events if isinstance(event, Damage)), error)
        return self._locate(error, position)

    def _locate(self, error: E, position: int) -> E:
        number = bisect_right(self._firsts, position) - 1
        shard, offset = self.shards[number], self._bounds.item(position + number)
        record = shard.first_record + position - self._firsts[number]
        return locate(error, shard.file.name, record, offset)


class _FilePool:
    """Keeps the most recently used files open, for many threads. It pickles with none open."""

    def __init__(self, files: Sequence[Input], limit: int) -> None:
        self._files, self._limit = files, limit
        # Opening may be a download, so threads that ask for one file at once wait for the first.
        # The process is in the key, so that a forked child closes what it inherited as it goes.
        self._opened = lru_cache(limit)(
            lambda number, process: PerProcess(partial(_open_while_held, files[number]))
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _FilePool, (self._files, self._limit)

    def open(self, number: int) -> _ReadRanges:
        return self._opened(number, os.getpid()).get()

    def close(self) -> None:
        """Each file is closed once its reads are over. Later reads open files again."""
        self._opened.cache_clear()


def _open_while_held(file: Input) -> _ReadRanges:
    def read(offsets: Sequence[int], sizes: Sequence[int]) -> tuple[list[bytes], _Version | None]:
        return opened.read_many(offsets, sizes), opened.version()

    opened = file.open()
    weakref.finalize(read, opened.close).atexit = False  # An exit handler may still read it.
    return read


class _IndexedFile:
    """Notices when a local file is no longer the one that was indexed.

    Its version also changes when it is only touched or copied, or seen through another mount. So a
    new version of the same size leads to a look at its checksums.
    """

    def __init__(self, shard: Shard, max_record_bytes: int) -> None:
        self._file = file = shard.file
        if file.size() is None:
            raise io.UnsupportedOperation(
                f"{file.name!r} cannot seek, which random access needs: use a Reader"
            )
        # First, so that a change during the indexing shows too. A cache would fetch a remote file.
        self.version = None if file.is_remote else self._version_now()
        self.size = file.size() or 0
        self.bounds, self._digest = index_shard(shard, self.size, max_record_bytes)
        self._refused: _Version | None = None

    def confirm(self, version: _Version) -> None:
        """Raises CorruptRecordError unless that version of the file holds the indexed records."""
        if version == self._refused or not self._holds_records(version):
            self._refused = version
            kind = TruncatedFileError if version[1] < self.size else CorruptRecordError
            cause = "the file has changed since it was indexed: open the dataset again"
            raise kind(cause, path=self._file.name)
        self.version = version

    def _holds_records(self, version: _Version) -> bool:
        if self.version is None or version[1] != self.size:
            return False
        if self._digest is None:  # An index file alone gives none.
            return version[2] == self.version[2]
        with suppress(CorruptRecordError):
            _, digest = find_frames(self._file, self.size, self.size)
            # The contents were read by name, which may have led to a later version still.
            return digest == self._digest and self._version_now() == version
        return False

    def _version_now(self) -> _Version | None:
        with self._file.open() as opened:
            return opened.version()


def _is_single(index: Any) -> bool:
    return (
        isinstance(index, (int, str, bytes))  # Text is iterable, but is no list of indices.
        or not isinstance(index, Iterable)
        or getattr(index, "ndim", 1) == 0
    )


def _positions(indices: Any, size: int) -> Positions:
    if isinstance(indices, slice):
        return np.arange(*indices.indices(size), dtype=np.int64)
    if _is_single(indices):
        raise TypeError(f"a batch takes a slice or several indices, not {indices!r}")
    listed = indices.tolist() if hasattr(indices, "tolist") else list(indices)
    if set(map(type, listed)) == {int} and -size <= min(listed) and max(listed) < size:
        return np.array(listed, np.int64) % size
    return np.array([_position(index, size) for index in listed], np.int64)


def _position(index: Any, size: int) -> int:
    position = index.tolist() if hasattr(index, "tolist") else index
    # A mask of booleans would otherwise pass for records 0 and 1.
    if isinstance(position, bool) or not hasattr(position, "__index__"):
        raise TypeError(f"a record's index must be an integer, not {index!r}")
    if not -size <= position < size:
        raise IndexError(f"index {position} is out of range for {size:,} records")
    return operator.index(position) % size


class DatasetOptions(TypedDict, total=False):
    max_open_files: int
    check_integrity: bool
    check_schema: bool
    max_record_bytes: int
    storage_options: StorageOptions


def indexer(
    schema: Any,
    *,
    max_open_files: int = 64,
    check_integrity: bool = True,
    check_schema: bool = True,
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
) -> Callable[[Source], RecordTable[Any]]:
    """Check a `Dataset`'s arguments now, and leave the I/O to the function returned."""
    reader: SpanReader[Any] = SpanReader(
        schema,
        check_integrity=check_integrity,
        check_schema=check_schema,
        max_record_bytes=max_record_bytes,
        storage_options=storage_options,
    )
    return partial(RecordTable, reader, max_open_files=positive("max_open_files", max_open_files))


class Dataset(Generic[T]):
    """The records of uncompressed TFRecord files, by number.

    The files are indexed at once, from ``.idx`` or ``.tfindex`` files where those fit. A dataset
    pickles with its index, and threads and forked processes can share it.

    Args:
        max_open_files: how many files each process keeps open between reads.

    The other arguments are those of `Reader`.

    Raises:
        FileNotFoundError: a path, glob or directory gives no file.
        SchemaError: as for `Reader`.
        ValueError: a file is compressed, or cannot seek.
        CorruptRecordError: a header is damaged, a file is cut short, or a shard contradicts its
            manifest.
    """

    @overload
    def __init__(
        self: "Dataset[dict[str, Any]]",
        source: Source,
        schema: type[dict[Any, Any]],
        **options: Unpack[DatasetOptions],
    ) -> None: ...
    @overload
    def __init__(
        self, source: Source, schema: ReaderSchema[T], **options: Unpack[DatasetOptions]
    ) -> None: ...
    @takes_options_of(indexer)
    def __init__(self, source: Source, schema: Any, **options: Any) -> None:
        self._table: RecordTable[T] = indexer(schema, **options)(source)

    def __len__(self) -> int:
        return len(self._table)

    # An array has `__index__` too, so it comes first.
    @overload
    def __getitem__(self, index: NDArray[Any]) -> list[T]: ...
    @overload
    def __getitem__(self, index: SupportsIndex) -> T: ...
    @overload
    def __getitem__(self, index: Indices) -> list[T]: ...
    def __getitem__(self, index: SupportsIndex | Indices) -> T | list[T]:
        """Return the record at `index`, or a list of them for a slice or several indices.

        Raises IndexError, DecodeError or CorruptRecordError.
        """
        return self._table.look_up(index)

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[T]:
        """PyTorch's name for fetching several records at once."""
        return self[indices]

    def batch(self, indices: Indices) -> Batch[T]:
        """The records at a slice or several indices as columns, in the order asked for.

        Raises SchemaError unless the schema is a model, and IndexError, DecodeError or
        CorruptRecordError.
        """
        return self._table.batch(indices)

    def __iter__(self) -> Iterator[T]:
        return chained(self._table.groups())

    def __repr__(self) -> str:
        # Grain compares this between runs to validate a checkpoint, so it holds no address.
        first, *others = self._table.shards
        more = f" and {len(others):,} more" if others else ""
        start = f" from record {first.first_record:,}" if first.first_record else ""
        return f"<Dataset of {len(self):,} records in {first.file.name!r}{start}{more}>"

    def _repr_html_(self) -> str:
        return self._table.reader.html_for(self)

    def write_index(self, *, suffix: str = ".idx") -> None:
        """Save an index beside each file, named by adding `suffix`: ".idx" or ".tfindex".

        Raises ValueError for another suffix or a file object, and OSError if writing fails.
        """
        if suffix not in INDEX_SUFFIXES:
            raise ValueError(f"suffix is {suffix!r}; it can be '.idx' or '.tfindex'")
        table = self._table
        map_files(
            lambda number: write_index(table.shards[number], table.bounds_of(number), suffix),
            range(len(table.shards)),
            file_of=lambda number: table.shards[number].file,
        )

    def close(self) -> None:
        """Close the open files. Reading again opens them again."""
        self._table.pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
