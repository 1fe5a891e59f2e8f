"""The event files of a log directory, and reading them as they grow."""

from __future__ import annotations

import errno
import posixpath
import re
import warnings
from collections.abc import Iterator

from typedrecord._errors import CorruptRecordError, TruncatedFileError
from typedrecord._files.fault_policy import Report
from typedrecord._files.scan import ScanOptions, scan_plain, scan_stream
from typedrecord._sets.shard_names import INDEX_SUFFIXES
from typedrecord._storage.locations import FileChangedError, Input, Location
from typedrecord._wire.frames.compression import Readable
from typedrecord._wire.frames.frame import FOOTER_BYTES
from typedrecord._wire.frames.scanner import Damage, FrameRun

_ATTEMPTS = 5  # In a row, at a file that is replaced before any of it has come.


def find_event_files(source: Input) -> list[tuple[str, Input]]:
    """Each file with the name of its run, run by run and oldest first."""
    if not isinstance(source, Location) or not source.is_folder():
        return [(".", source)]
    found = sorted(
        (run, _padded(name), name)
        for run, name in map(posixpath.split, source.paths_below())
        if "tfevents" in name and not name.startswith(".") and not name.endswith(INDEX_SUFFIXES)
    )
    return [(run or ".", source.child(posixpath.join(run, name))) for run, _, name in found]


def _padded(name: str) -> str:
    """Sorts a writer's file 9 before its file 10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), name)


class EventCursor:
    """How far one file has been read. The file is open only while there is something to read.

    On a store a log grows by being replaced. Reading goes on in the new file if that has the last
    record's checksum in the same place.
    """

    def __init__(self, file: Input, options: ScanOptions, report: Report) -> None:
        self._file = file
        self._options = options
        self._report = report
        self._offset = 0
        self._record = 0
        self._footer = b""
        self._size: int | None = -1
        self._unfinished: TruncatedFileError | None = None

    def read_all(self) -> Iterator[FrameRun]:
        try:
            with self._file.open() as stream:
                yield from self._sift(scan_stream(stream, self._file.name, self._options))
        except FileChangedError:
            yield from self._read_on()
        self.warn_if_unfinished()

    def read_new(self) -> Iterator[FrameRun]:
        """What has been added since the last call."""
        try:
            size = self._file.size()
        except FileNotFoundError:
            return
        if size == self._size:
            return
        self._size = size
        if size is not None and size < self._offset:
            self._start_again("the file shrank while it was followed")
        yield from self._read_on()

    def _read_on(self) -> Iterator[FrameRun]:
        failures, name = 0, self._file.name
        while True:
            self._unfinished, offset, record = None, self._offset, self._record
            try:
                with self._file.open(offset - len(self._footer)) as stream:
                    if _starts_with(stream, self._footer):
                        yield from self._sift(
                            scan_plain(stream, name, self._options, offset=offset, record=record)
                        )
                        return
            except FileChangedError:
                failures = failures + 1 if self._offset == offset else 0
                if failures == _ATTEMPTS:
                    raise
            else:
                self._start_again("the file was replaced by another while it was read")

    def _start_again(self, cause: str) -> None:
        self._report(CorruptRecordError(cause, path=self._file.name))
        self._offset, self._record, self._footer = 0, 0, b""

    def warn_if_unfinished(self) -> None:
        if self._unfinished is not None:
            cause = "so its last record is left out; the run is still going, or was killed"
            warnings.warn(f"{self._unfinished}, {cause}", stacklevel=1)

    def _sift(self, events: Iterator[FrameRun | Damage | None]) -> Iterator[FrameRun]:
        for event in events:
            if event is None:
                raise BlockingIOError(errno.EAGAIN, "the stream is non-blocking", self._file.name)
            if isinstance(event, FrameRun):
                end = int(event.payloads.ends[-1])
                self._footer = bytes(event.payloads.buffer[end : end + FOOTER_BYTES])
                self._offset = event.buffer_offset + end + FOOTER_BYTES
                self._record = event.records.stop
                yield event
            elif isinstance(event.error, FileChangedError):
                raise event.error
            elif isinstance(event.error, TruncatedFileError):
                self._unfinished = event.error
            else:
                self._offset += event.size
                self._record, self._footer = self._record + 1, b""
                self._report(event.error)


def _starts_with(stream: Readable, expected: bytes) -> bool:
    found = rest = memoryview(bytearray(len(expected)))
    while rest and (count := stream.readinto(rest)):
        rest = rest[count:]
    return not rest and found == expected
