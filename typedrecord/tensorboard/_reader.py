"""`EventReader`: the event files of a log directory, and reading them as they grow."""

import errno
import math
import posixpath
import re
import time
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from typedrecord._errors import CorruptRecordError, DecodeError, TruncatedFileError
from typedrecord._files.fault_policy import FaultPolicy, OnCorrupt, OnInvalid, Report
from typedrecord._files.scan import ScanOptions, scan_plain, scan_stream
from typedrecord._sets.shard_names import INDEX_SUFFIXES
from typedrecord._storage.locations import FileChangedError, Input, Location
from typedrecord._storage.objects import BinaryReader, FileObject, is_file_object
from typedrecord._storage.sources import PathLike, StorageOptions, location_of, path_text
from typedrecord._wire.examples.messages import parse
from typedrecord._wire.frames.compression import Readable
from typedrecord._wire.frames.frame import FOOTER_BYTES
from typedrecord._wire.frames.scanner import FrameRun
from typedrecord._wire.protos.event_pb2 import Event
from typedrecord.tensorboard._items import Item, ScalarScan, TagFilter

Tags = str | Iterable[str] | None

_POLL_SECONDS = 0.2
_ATTEMPTS = 5  # In a row, at a file that is replaced before any of it has come.


class EventReader:
    """Iterates over the `Event` messages of an event file, or of every one under a folder.

    `scalars` and the like give named tuples of ``(run, tag, step, wall_time, value)``, from either
    stored form, in the order written. Their `tag` argument keeps one tag, or several. A file whose
    last record is unfinished gives the others and a warning.

    Args:
        file_or_logdir: a path, a URL or a binary file object.
        follow: whether to wait at the end for more events and new files, until `close`.
        idle_timeout: with `follow`, stop once nothing has come for this many seconds.
        on_invalid: for a record that is no event, or a value that is malformed: "raise", "skip",
            or a function that is given the error, after which reading goes on.
        on_corrupt: the same, for damaged bytes.
        storage_options: passed to fsspec for URLs.

    Raises:
        FileNotFoundError: the path does not exist or, without `follow`, holds no event file.
        DecodeError, CorruptRecordError: while iterating, after the good events before the fault.
    """

    def __init__(
        self,
        file_or_logdir: PathLike | BinaryReader,
        *,
        follow: bool = False,
        idle_timeout: float | None = None,
        on_invalid: OnInvalid = "raise",
        on_corrupt: OnCorrupt = "raise",
        storage_options: StorageOptions = None,
    ) -> None:
        if idle_timeout is not None and not (follow and idle_timeout >= 0):
            raise ValueError("idle_timeout is a number of seconds, and needs follow=True")
        self._follow = follow
        self._idle_timeout = math.inf if idle_timeout is None else idle_timeout
        self._faults = FaultPolicy(on_invalid, on_corrupt)
        self._options = ScanOptions("none" if follow else "auto", recover=on_corrupt != "raise")
        self._is_closed = False
        self._source: Input
        if is_file_object(file_or_logdir, "read"):
            self._source = FileObject(file_or_logdir)
        else:
            self._source = place = location_of(path_text(file_or_logdir), storage_options)
            if place.find() is None:
                problem = "No such event file or log directory"
                raise FileNotFoundError(errno.ENOENT, problem, place.name)
        if not follow and not _event_files(self._source):
            problem = "No file under this folder has 'tfevents' in its name"
            raise FileNotFoundError(errno.ENOENT, problem, self._source.name)

    @property
    def skipped(self) -> int:
        """How many invalid events and damaged stretches the latest pass has gone past."""
        return self._faults.skipped

    def __iter__(self) -> Iterator[Event]:
        for _, chunk in self._chunks():
            for row in range(len(chunk)):
                try:
                    event = _parse_event(chunk.payloads[row])
                except DecodeError as error:
                    self._faults.report(chunk.locate(error, row))
                else:
                    yield event

    def scalars(self, tag: Tags = None) -> Iterator[Item[float]]:
        """Iterate over scalars. Raises as iterating over the reader does."""
        return self._items("scalars", tag)

    def histograms(self, tag: Tags = None) -> Iterator[Item[NDArray[np.float64]]]:
        """Iterate over histograms, as rows of (left, right, count). Raises as `scalars` does."""
        return self._items("histograms", tag)

    def images(self, tag: Tags = None) -> Iterator[Item[bytes]]:
        """Iterate over encoded images, one item for each of a batch. Raises as `scalars` does."""
        return self._items("images", tag)

    def audio(self, tag: Tags = None) -> Iterator[Item[bytes]]:
        """Iterate over WAV files, one item for each of a batch. Raises as `scalars` does."""
        return self._items("audio", tag)

    def texts(self, tag: Tags = None) -> Iterator[Item[str]]:
        """Iterate over texts, one item for each cell of a table. Raises as `scalars` does.

        The filter need not have the "/text_summary" that PyTorch adds to a tag.
        """
        return self._items("text", tag)

    def tensors(self, tag: Tags = None) -> Iterator[Item[NDArray[Any]]]:
        """Iterate over all values stored as tensors, of any plugin. Raises as `scalars` does."""
        return self._items(None, tag)

    def close(self) -> None:
        """Stop following, once the events so far are read. Any thread can call this."""
        self._is_closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _items(self, plugin: str | None, tag: Tags) -> Iterator[Item[Any]]:
        tags = None if tag is None else frozenset([tag] if isinstance(tag, str) else tag)

        def stretches() -> Iterator[Iterable[Item[Any]]]:
            scans: dict[str, ScalarScan] = {}
            for run, chunk in self._chunks():
                scan = scans.setdefault(run, ScalarScan(TagFilter(run, plugin, tags)))
                for part in scan.split(chunk.payloads):
                    if not isinstance(part, int):
                        yield part
                        continue
                    try:
                        yield scan.tag_filter.items_in(_parse_event(chunk.payloads[part]))
                    except DecodeError as error:
                        self._faults.report(chunk.locate(error, part))

        return chain.from_iterable(stretches())

    def _chunks(self) -> Iterator[tuple[str, FrameRun]]:
        """Stretches of sound records, each with the name of its run."""
        self._faults.skipped = 0
        cursors: dict[str, _Cursor] = {}
        deadline = time.monotonic() + self._idle_timeout
        while True:
            is_last, started = self._is_closed or not self._follow, time.monotonic()
            for run, file in _event_files(self._source):
                new = _Cursor(file, self._options, self._faults.report)
                cursor = cursors.setdefault(file.name, new)
                if not self._follow or cursor.has_grown():
                    for chunk in cursor.read_on():
                        yield run, chunk
                        deadline = time.monotonic() + self._idle_timeout
                if is_last:
                    cursors.pop(file.name).finish()
            if is_last or started >= deadline:
                break
            time.sleep(_POLL_SECONDS)
        for cursor in cursors.values():
            cursor.finish()


def _parse_event(payload: memoryview) -> Event:
    event = parse(Event, payload)
    # Protobuf takes most other messages, an Example among them, for an event of unknown fields.
    if not event.wall_time and payload and not event.ListFields():
        raise DecodeError("the record is not an Event: read other files with typedrecord.Reader")
    return event


def _event_files(source: Input) -> list[tuple[str, Input]]:
    """Each file with the name of its run, run by run and oldest first."""
    if not isinstance(source, Location) or not source.is_folder():
        return [(".", source)]
    found = sorted(  # With its numbers padded, a writer's file 9 comes before its file 10.
        (run, re.sub("[0-9]+", lambda number: number[0].zfill(20), name), name)
        for run, name in map(posixpath.split, source.paths_below())
        if "tfevents" in name and not name.startswith(".") and not name.endswith(INDEX_SUFFIXES)
    )
    return [(run or ".", source.child(posixpath.join(run, name))) for run, _, name in found]


@dataclass
class _Cursor:
    """How far one file has been read. The file is open only while there is something to read.

    On a store a log grows by being replaced. Reading goes on in the new file if that has the last
    record's checksum in the same place.
    """

    file: Input
    options: ScanOptions
    report: Report
    offset: int = 0
    record: int = 0
    footer: bytes = b""
    size: int | None = -1
    unfinished: TruncatedFileError | None = None

    def has_grown(self) -> bool:
        try:
            before, self.size = self.size, self.file.size()
        except FileNotFoundError:
            return False
        if self.size is not None and self.size < self.offset:
            self._start_again("the file shrank while it was followed")
        return self.size != before

    def read_on(self) -> Iterator[FrameRun]:
        failures = 0
        while True:
            self.unfinished, start = None, self.offset
            try:
                with self.file.open(start - len(self.footer)) as stream:
                    if _starts_with(stream, self.footer):
                        yield from self._runs(stream)
                        return
            except FileChangedError:
                failures = failures + 1 if self.offset == start else 0
                if failures == _ATTEMPTS:
                    raise
            else:
                self._start_again("the file was replaced by another while it was read")

    def finish(self) -> None:
        if self.unfinished:
            cause = "so its last record is left out; the run is still going, or was killed"
            warnings.warn(f"{self.unfinished}, {cause}", stacklevel=1)

    def _start_again(self, cause: str) -> None:
        self.report(CorruptRecordError(cause, path=self.file.name))
        self.offset, self.record, self.footer = 0, 0, b""

    def _runs(self, stream: Readable) -> Iterator[FrameRun]:
        name, options = self.file.name, self.options
        is_plain = self.offset or options.compression == "none"
        plain = scan_plain(stream, name, options, offset=self.offset, record=self.record)
        for event in plain if is_plain else scan_stream(stream, name, options):
            if event is None:
                raise BlockingIOError(errno.EAGAIN, "the stream is non-blocking", name)
            if isinstance(event, FrameRun):
                end = int(event.payloads.ends[-1])
                self.footer = bytes(event.payloads.buffer[end : end + FOOTER_BYTES])
                self.offset = event.buffer_offset + end + FOOTER_BYTES
                self.record = event.records.stop
                yield event
            elif isinstance(event.error, FileChangedError):
                raise event.error
            elif isinstance(event.error, TruncatedFileError):
                self.unfinished = event.error
            else:
                self.offset += event.size
                self.record, self.footer = self.record + 1, b""
                self.report(event.error)


def _starts_with(stream: Readable, expected: bytes) -> bool:
    found = rest = memoryview(bytearray(len(expected)))
    while rest and (count := stream.readinto(rest)):
        rest = rest[count:]
    return not rest and found == expected
