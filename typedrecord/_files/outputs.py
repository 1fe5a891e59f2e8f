"""Where payloads go: framed, gathered into chunks, compressed and stored."""

import logging
import os
import threading
import warnings
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Literal, Protocol, cast, get_args

from typedrecord._errors import CorruptRecordError, describe, printable
from typedrecord._files.indexes import count_frames, stored_compression
from typedrecord._options import MAX_RECORD_BYTES
from typedrecord._sets.folders import refuse_if_unsettled
from typedrecord._sets.manifest import ShardEntry
from typedrecord._storage.locations import Location, Sink
from typedrecord._storage.objects import BinaryWriter, ObjectSink, is_file_object, name_of
from typedrecord._storage.redaction import redacted
from typedrecord._storage.sources import PathLike, StorageOptions, location_of, path_text
from typedrecord._wire.frames.compression import (
    CompressedFileError,
    Compression,
    check_level,
    compression_for,
    deflater,
)
from typedrecord._wire.frames.frame import (
    OVERHEAD_BYTES,
    RecordDigest,
    footers,
    frame_payloads,
    join_frames,
    whole_frames,
)
from typedrecord._wire.payloads import Payloads

Destination = PathLike | BinaryWriter
Mode = Literal["replace", "live", "append"]

# Large enough to make system calls rare, and small enough to stay in the processor's cache.
GATHER_BYTES = 1 << 18

_log = logging.getLogger("typedrecord")


class RecordOutput(Protocol):
    """One file or a set of shards. It ends in `commit`, `interrupt`, `abandon` or `discard`."""

    name: str
    records: int
    """The number that the next record will have."""

    def add(self, payload: bytes) -> None: ...

    def add_many(self, payloads: Payloads) -> None:
        """The same as `add` for each in turn."""

    def flush(self) -> None: ...

    def commit(self) -> None:
        """Finish and publish."""

    def discard(self) -> None:
        """Drop all that is unpublished. Raises nothing."""

    def abandon(self) -> str:
        """Save what there is without publishing it, and say where it is."""

    def interrupt(self) -> None:
        """End because the caller's code failed."""
        self.discard()


class FileOutput(RecordOutput):
    def __init__(
        self,
        sink: Sink,
        name: str,
        compression: Compression,
        level: int | None,
        digest: RecordDigest | None = None,
        keeps_partial: bool = False,
    ) -> None:
        self.name = name
        self.records = 0
        self._sink = sink
        self._keeps_partial = keeps_partial
        self._deflater = deflater(compression, level)
        self._frames: list[bytes] = []  # Gathered, and followed by the payloads not yet framed.
        self._payloads: list[bytes] = []
        self._gathered_bytes = 0
        self._stored_bytes = 0
        self._digest = digest
        self._is_drained = False

    def add(self, payload: bytes) -> None:
        self._payloads.append(payload)
        self.records += 1
        self._gathered_bytes += len(payload) + OVERHEAD_BYTES
        if self._gathered_bytes >= GATHER_BYTES:
            self._drain()

    def add_many(self, payloads: Payloads) -> None:
        most_bytes = len(payloads.buffer) + OVERHEAD_BYTES * len(payloads)
        if self._gathered_bytes + most_bytes < GATHER_BYTES:
            return self._gather(payloads)
        totals = (payloads.ends - payloads.starts + OVERHEAD_BYTES).cumsum()
        first = 0
        while first < len(payloads):
            # Cut where `add` would, so that the sink is given the same pieces either way.
            before = int(totals[first - 1]) if first else 0
            filling = int(totals.searchsorted(before + GATHER_BYTES - self._gathered_bytes))
            some = payloads.select(slice(first, filling + 1))
            self._gather(some)
            first += len(some)

    def _gather(self, payloads: Payloads) -> None:
        frames = frame_payloads(payloads)
        self._join_payloads()
        self._frames.append(frames)
        self.records += len(payloads)
        self._gathered_bytes += len(frames)
        if self._gathered_bytes >= GATHER_BYTES:
            self._drain()

    def _join_payloads(self) -> None:
        if self._payloads:
            self._frames, self._payloads = [*self._frames, join_frames(self._payloads)], []

    def _drain(self, deflate_flush: int | None = None) -> None:
        self._join_payloads()
        data = b"".join(self._frames)
        self._frames, self._gathered_bytes = [], 0
        if self._digest is not None and data:
            self._digest.add(footers(whole_frames(memoryview(data), 0, len(data), False)))
        if self._deflater is not None:
            data = self._deflater.compress(data)
            if deflate_flush is not None:
                data += self._deflater.flush(deflate_flush)
        if data:
            self._sink.write(data)
            self._stored_bytes += len(data)

    def flush(self) -> None:
        # Nobody reads a staged file, so its compressed bytes need not depend on flushes.
        if self._deflater is None or not self._sink.is_staged:
            self._drain(zlib.Z_SYNC_FLUSH)
        self._sink.flush()

    def _drain_last(self) -> None:
        # An owner's `__del__` closes its writer only after the writer has been abandoned.
        if self._frames or self._payloads or not self._is_drained:
            self._drain(zlib.Z_FINISH)
            self._is_drained = True

    def seal(self) -> None:
        """Finish the file without publishing it."""
        self._drain_last()
        self._sink.seal()

    def entry(self, base_name: str) -> ShardEntry:
        """What a manifest should say of the sealed file, which must have been given a digest."""
        assert self._digest is not None
        return ShardEntry(base_name, self._digest.records, self._stored_bytes, self._digest.digest)

    def commit(self) -> None:
        self._drain_last()
        self._sink.commit()

    def discard(self) -> None:
        # A failure in storing leaves no payloads, so Ctrl-C left these, and the file is sound.
        if self._keeps_partial and (self._frames or self._payloads):
            with suppress(Exception):
                self.commit()
        self._sink.discard()

    def abandon(self) -> str:
        self.seal()
        state = "unpublished, in" if self._sink.is_staged else "in"
        return f"its records are {state} {self._sink.holder}"

    def interrupt(self) -> None:
        if self._keeps_partial:
            self.commit()
            return
        if not self._sink.is_staged:
            self.flush()  # With no trailer, so that whoever reads the pipe can tell.
        self.discard()


def output_opener(
    destination: Destination,
    *,
    compression: str | None = "auto",
    compression_level: int | None = None,
    mode: Mode = "replace",
    fsync: bool = True,
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
) -> Callable[[], FileOutput]:
    """Check a `Writer`'s options now, and leave the I/O to the function returned."""
    if mode not in get_args(Mode):
        raise ValueError(f"mode is {mode!r}; it can be 'replace', 'live' or 'append'")
    check_level(compression_level)
    name, in_place = destination_name(destination), mode != "replace"

    def compression_of(base_name: str) -> Compression:
        chosen = compression_for(base_name, compression)
        if mode == "append":
            _refuse_to_append(name, chosen)
        return chosen

    # A file object's name says nothing: it may be compressing already, as gzip.open's does.
    given = compression_of("")
    if is_file_object(destination, "write"):
        sink = ObjectSink(cast(BinaryWriter, destination))
        return partial(FileOutput, sink, name, given, compression_level, keeps_partial=in_place)

    def open_file() -> FileOutput:
        file = location_of(cast(PathLike, destination), storage_options)
        chosen = compression_of(file.base_name)  # A chained URL does not end with the file's name.
        refuse_if_unsettled(file)
        records = _count_before_appending(file, max_record_bytes) if mode == "append" else 0
        if in_place:
            sink = file.open_in_place(append=mode == "append", fsync=fsync)
        else:
            sink = file.open_staged(fsync=fsync)
        output = FileOutput(sink, file.name, chosen, compression_level, keeps_partial=in_place)
        output.records = records
        return output

    return open_file


def destination_name(destination: object) -> str:
    is_object = is_file_object(destination, "write")
    return name_of(destination) if is_object else redacted(path_text(destination))


def _refuse_to_append(name: str, compression: Compression) -> None:
    if compression != "none":
        raise CompressedFileError(
            f"cannot append to a {compression}-compressed file, since TensorFlow may then drop "
            "records without a word: write another file beside it",
            path=name,
        )


def _count_before_appending(location: Location, max_record_bytes: int) -> int:
    size = location.size() if location.is_file() else None
    if not size:
        return 0
    _refuse_to_append(location.name, stored_compression(location, size))
    try:
        return count_frames(location, size, max_record_bytes)
    except CorruptRecordError as error:
        error.args = (f"{error.args[0]}; appended records would be lost behind this fault",)
        raise


class GuardedOutput:
    """An output that threads can share, and that ends well however the program does.

    A failure in storing ends it, and every later call says so. If it is never closed, what it holds
    is saved, with a warning. A forked child leaves it to the parent.
    """

    def __init__(self, output: RecordOutput) -> None:
        self.output = output
        self.lock = threading.RLock()
        self.is_open = True
        self._failure: BaseException | None = None
        self._is_inherited = False
        self._finalizer = weakref.finalize(self, _rescue, output)
        _guarded.add(self)

    @contextmanager
    def storing(self) -> Iterator[RecordOutput]:
        with self.lock:
            if not self.is_open:
                raise self.not_open()
            try:
                yield self.output
            except BaseException as error:
                self.fail(error)
                raise

    def flush(self) -> None:
        with self.storing() as output:
            output.flush()

    def close(self) -> None:
        self._end(self.output.commit)

    def interrupt(self) -> None:
        """End because the caller's code failed, without hiding that failure behind another."""
        self._failure = None
        try:
            self._end(self.output.interrupt)
        except Exception as error:
            _log.warning("%s: %s", printable(self.output.name), describe(error))

    def _end(self, step: Callable[[], None]) -> None:
        """It raises an earlier failure, but only once."""
        with self.lock:
            try:
                if self.is_open or self._failure is not None:
                    with self.storing():
                        step()
            finally:
                self.is_open, self._failure = False, None
                self._finalizer.detach()

    def fail(self, error: BaseException) -> None:
        self.is_open, self._failure = False, error
        if self._finalizer.detach():  # If not, a warning has promised that the records are kept.
            self.output.discard()

    def not_open(self) -> Exception:
        name = printable(self.output.name)
        if self._is_inherited:
            return ValueError(
                f"the writer of {name} belongs to the parent process: make a new one here, "
                "for another file"
            )
        if self._failure is None:
            return writer_is_closed(name)
        return OSError(f"{name} is incomplete, since writing failed: {describe(self._failure)}")


def writer_is_closed(name: str) -> ValueError:
    return ValueError(f"the writer of {printable(name)} is closed")


_guarded: weakref.WeakSet[GuardedOutput] = weakref.WeakSet()


def _leave_to_parent() -> None:
    """A forked child holds a copy of the gathered records, and would store them again."""
    for each in _guarded:
        each.lock = threading.RLock()
        each.is_open, each._failure, each._is_inherited = False, None, True
        each._finalizer.detach()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)


def _rescue(output: RecordOutput) -> None:
    try:
        whereabouts = output.abandon()
    except Exception as error:
        output.discard()
        whereabouts = f"its last records could not be saved ({describe(error)})"
    message = printable(f"the writer of {output.name} was never closed: {whereabouts}")
    _log.warning("%s", message)  # Python hides a ResourceWarning unless asked.
    warnings.warn(message, ResourceWarning, stacklevel=1)
