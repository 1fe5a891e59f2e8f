"""The event files of a log directory, and reading them as they grow."""

from __future__ import annotations

import errno
import os
import posixpath
import re
import warnings
from collections.abc import Iterator
from pathlib import PurePath

from typedrecord._base.errors import CorruptRecordError, TruncatedFileError
from typedrecord._framing.frames import FOOTER_BYTES
from typedrecord._framing.scanner import Damage, FrameRun
from typedrecord._reader.faults import Report
from typedrecord._streams.locations import Input, Location
from typedrecord._streams.remote.base import RemoteLocation
from typedrecord._streams.scan import ScanOptions, scan_plain, scan_stream
from typedrecord._streams.shard_names import INDEX_SUFFIXES


def find_event_files(source: Input) -> list[tuple[str, Input]]:
    """Each file with the name of its run, run by run and oldest first."""
    if not isinstance(source, Location) or not source.is_folder():
        return [(".", source)]
    found = sorted(
        (run, _padded(name), name)
        for run, name in map(posixpath.split, _paths_under(source))
        if "tfevents" in name and not name.startswith(".") and not name.endswith(INDEX_SUFFIXES)
    )
    return [(run or ".", source.child(posixpath.join(run, name))) for run, _, name in found]


def _padded(name: str) -> str:
    """Sorts a writer's file 9 before its file 10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), name)


def _paths_under(folder: Location) -> Iterator[str]:
    if isinstance(folder, RemoteLocation):
        yield from folder.paths_below()
        return
    root, visited = os.path.realpath(folder.path), set()
    for parent, children, names in os.walk(folder.path, onerror=_unless_gone, followlinks=True):
        children.sort()
        real, run = PurePath(os.path.realpath(parent)), PurePath(parent).relative_to(folder.path)
        # Links can form a loop, or give a run a second name that later moves, as `latest` does.
        if real in visited or (real.is_relative_to(root) and real != root / run):
            children.clear()
            continue
        visited.add(real)
        yield from ((run / name).as_posix() for name in names)


def _unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


class EventCursor:
    """How far one file has been read. The file is open only while there is something to read."""

    def __init__(self, file: Input, options: ScanOptions, report: Report) -> None:
        self._file = file
        self._options = options
        self._report = report
        self._offset = 0
        self._record = 0
        self._size: int | None = -1
        self._unfinished: TruncatedFileError | None = None

    def read_all(self) -> Iterator[FrameRun]:
        with self._file.open() as stream:
            yield from self._sift(scan_stream(stream, self._file.name, self._options))

    def read_new(self) -> Iterator[FrameRun]:
        """What has been added since the last call."""
        try:
            size = self._file.size()
        except FileNotFoundError:
            return
        if size == self._size:
            return
        self._size, self._unfinished, name = size, None, self._file.name
        if size is not None and size < self._offset:
            self._report(CorruptRecordError("the file shrank while it was followed", path=name))
            self._offset = self._record = 0
        with self._file.open(self._offset) as stream:
            yield from self._sift(
                scan_plain(stream, name, self._options, offset=self._offset, record=self._record)
            )

    def warn_if_unfinished(self) -> None:
        if self._unfinished is not None:
            cause = "so its last record is left out; the run is still going, or was killed"
            warnings.warn(f"{self._unfinished}, {cause}", stacklevel=1)

    def _sift(self, events: Iterator[FrameRun | Damage | None]) -> Iterator[FrameRun]:
        for event in events:
            if event is None:
                raise BlockingIOError(errno.EAGAIN, "the stream is non-blocking", self._file.name)
            if isinstance(event, FrameRun):
                self._offset = event.buffer_offset + int(event.payloads.ends[-1]) + FOOTER_BYTES
                self._record = event.records.stop
                yield event
            elif isinstance(event.error, TruncatedFileError):
                self._unfinished = event.error
            else:
                self._offset += event.size
                self._record += 1
                self._report(event.error)
