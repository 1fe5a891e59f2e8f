"""What the sync and async datasets share: their options, look-ups, and pickling."""

from __future__ import annotations

import operator
import threading
from collections.abc import Iterable, Iterator
from typing import Any, Generic, SupportsIndex, TypedDict, TypeVar

import numpy as np

from typedrecord._batches.batch import Batch
from typedrecord._errors import TypedRecordError
from typedrecord._files.decoding import Groups, record_groups
from typedrecord._files.picking import BatchPicker
from typedrecord._files.record_table import Positions, RecordTable
from typedrecord._files.scan import ScanOptions
from typedrecord._options import positive
from typedrecord._records.codec import Codec
from typedrecord._records.resolve import stream_codec
from typedrecord._sets.resolving import resolve
from typedrecord._sets.schemas import SchemaCheck
from typedrecord._sets.shards import Source
from typedrecord._storage.sources import StorageOptions

T = TypeVar("T")

Indices = slice | Iterable[SupportsIndex]

_SINGLE = (int, str, bytes)  # Text is iterable, but is no list of indices.
_REBUILT = ("_codec", "_indexing")


class DatasetOptions(TypedDict, total=False):
    max_open_files: int
    check_integrity: bool
    check_schema: bool
    max_record_bytes: int
    storage_options: StorageOptions


class BaseDataset(Generic[T]):
    _checks_schema = True  # For datasets that were pickled before there was such an option.

    def __init__(
        self,
        source: Source,
        schema: Any,
        *,
        max_open_files: int,
        check_integrity: bool,
        check_schema: bool,
        max_record_bytes: int,
        storage_options: StorageOptions,
    ) -> None:
        self._source = source
        self._storage_options = storage_options
        self._schema = schema
        self._checks_schema = bool(check_schema)
        self._max_open_files = positive("max_open_files", max_open_files)
        self._options = ScanOptions(
            check_payloads=bool(check_integrity),
            max_record_bytes=positive("max_record_bytes", max_record_bytes),
        )
        self._table: RecordTable | None = None
        self._start_afresh()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _REBUILT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._codec: Codec[T] = stream_codec(
            self._schema, self._options.max_record_bytes, self._checks_schema
        )
        self._indexing = threading.Lock()

    def _find_table(self) -> RecordTable:
        """The first call looks for the files and indexes them."""
        if self._table is not None:
            return self._table
        with self._indexing:
            if self._table is None:
                sources = resolve(self._source, self._storage_options)
                check = SchemaCheck.of(self._codec, self._checks_schema)
                self._table = RecordTable(sources, self._options, self._max_open_files, check)
                self._source = ()  # It may have been a generator, which would not pickle.
            return self._table

    def _look_up(self, index: Any) -> T | list[T]:
        table = self._find_table()
        size = len(table)
        if isinstance(index, slice):
            return self._read(table, range(size)[index])
        if _is_single(index):
            return table.read_one(_position(index, size), self._codec)
        return self._read(table, [_position(each, size) for each in index])

    def _batch(self, indices: Indices) -> Batch:
        table = self._find_table()
        return BatchPicker(table, self._codec).batch(_positions(indices, len(table)))

    def _read(self, table: RecordTable, positions: Iterable[int]) -> list[T]:
        is_one_stretch = isinstance(positions, range) and positions.step == 1
        if table.has_remote_files and not is_one_stretch:
            return table.read_together(list(positions), self._codec)
        records: list[T] = []
        for start, stop in _stretches(positions):
            if stop - start == 1:
                records.append(table.read_one(start, self._codec))
                continue
            for group in self._groups(start, stop):
                records += group or ()
        return records

    def _groups(self, start: int = 0, stop: int | None = None) -> Groups[T]:
        table = self._find_table()
        runs = table.runs(start, len(table) if stop is None else stop)
        yield from record_groups(self._codec, runs, _raise)

    def _close_files(self) -> None:
        if self._table is not None:
            self._table.pool.close()


def _raise(error: TypedRecordError) -> None:
    raise error


def _is_single(index: Any) -> bool:
    return (
        isinstance(index, _SINGLE)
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


def _stretches(positions: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Neighbouring records are fetched together."""
    start = stop = 0
    for position in positions:
        if position != stop:
            if start < stop:
                yield start, stop
            start = position
        stop = position + 1
    if start < stop:
        yield start, stop
