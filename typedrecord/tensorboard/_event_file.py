"""One event file being written: its name, a queue in front of it, and a thread to flush that."""

import atexit
import itertools
import logging
import multiprocessing.util
import os
import socket
import threading
import time
import weakref
from contextlib import suppress

from typedrecord._errors import EncodeError, describe, printable
from typedrecord._options import MAX_RECORD_BYTES
from typedrecord._storage.locations import Location, Sink
from typedrecord._storage.objects import BinaryWriter, ObjectSink
from typedrecord._storage.sources import StorageOptions, location_of
from typedrecord._wire.frames.frame import join_frames
from typedrecord._wire.protos.event_pb2 import Event

_FLUSH_SECONDS = 1.0
_QUEUE_BYTES = 1 << 18
# Each upload sends the whole file, so the thread rests this many times as long as the last took.
_REST = 3

_numbers = itertools.count()


class EventFile:
    """`append` never does I/O, so an event loop can call it. The other methods do it all.

    The first flush opens the file: `target` is a file object, or the start of a new file's name. It
    is closed at exit, or soon after `owner` is collected. A write that fails ends the file, since a
    part of it may be there. An upload that fails loses nothing, and the next one sends it all.
    """

    def __init__(
        self, owner: object, target: str | BinaryWriter, suffix: str, options: StorageOptions
    ) -> None:
        self.path: str | None = None
        self._owner = weakref.ref(owner)
        self._target, self._suffix, self._options = target, suffix, options
        self._process = os.getpid()
        self._sink: Sink | None = None
        self._rests_until = 0.0
        self._failure: str | None = None
        first = Event(wall_time=time.time(), file_version="brain.Event:2")
        first.source_metadata.writer = "typedrecord"
        self._queue = [first.SerializeToString()]
        self._queued_bytes = 0
        self._closed = threading.Event()
        # Reentrant, for a signal handler that closes the writer.
        self._queue_lock = threading.RLock()
        self._io_lock = threading.RLock()

    def append(self, payload: bytes) -> bool:
        """Queue an event. Returns whether the caller must now empty the queue."""
        if len(payload) > MAX_RECORD_BYTES:
            raise EncodeError(f"the event takes {len(payload):,} bytes, more than 1 GiB")
        self._check_process()
        with self._queue_lock:
            if self._closed.is_set():
                raise ValueError("the event writer is closed")
            self._queue.append(payload)
            self._queued_bytes += len(payload)
            # Flushing after a failure in the background brings that error to the caller.
            return self._queued_bytes >= _QUEUE_BYTES or not self._sink or bool(self._failure)

    def flush(self, *, upload: bool = True) -> None:
        """Without `upload`, a remote file's events go only to its local copy."""
        self._check_process()
        with self._io_lock:
            if self._closed.is_set():
                raise ValueError("the event writer is closed")
            self._empty_queue(sink := self._sink or self._open())
            if upload and sink.flush_uploads:
                started = time.monotonic()
                try:
                    sink.flush()
                finally:
                    self._rests_until = started + (1 + _REST) * (time.monotonic() - started)

    def close(self) -> None:
        if os.getpid() != self._process:
            return  # A forked child must leave its parent's file alone.
        with self._io_lock:
            with self._queue_lock:
                if self._closed.is_set():
                    return
                self._closed.set()
            sink = self._sink or self._open()
            atexit.unregister(self.close)
            sink.fill(self._empty_queue)

    def _empty_queue(self, sink: Sink) -> None:
        if self._failure:
            raise OSError(self._failure)
        # Only those queued by now: other threads may be adding more.
        frames = join_frames(payloads := self._queue[:])
        try:
            del self._queue[: len(payloads)]
            self._queued_bytes = 0
            if frames:
                sink.write(frames)
            if not sink.flush_uploads:
                sink.flush()
        except BaseException as error:
            name = printable(sink.holder)
            self._failure = f"{name} is incomplete, since writing failed: {describe(error)}"
            raise

    def _open(self) -> Sink:
        sink: Sink
        if isinstance(self._target, str):
            self.path, location = _claim_name(self._target, self._suffix, self._options)
            sink = location.open_in_place(append=False, fsync=False)
            try:
                sink.flush()  # A wrong name or a missing right should show at once.
            except BaseException:
                sink.discard()
                raise
        else:
            sink = ObjectSink(self._target)
        self._sink = sink
        atexit.register(self.close)
        if multiprocessing.parent_process():  # Its workers end without running atexit.
            multiprocessing.util.Finalize(None, self.close, exitpriority=0)
        threading.Thread(target=self._flush_often, args=[sink], name=__name__, daemon=True).start()
        return sink

    def _flush_often(self, sink: Sink) -> None:
        has_warned = False
        while not self._closed.wait(_FLUSH_SECONDS):
            if self._owner() is None:
                self.close()
            elif (self._queue or sink.flush_uploads) and time.monotonic() >= self._rests_until:
                try:
                    self.flush()
                    has_warned = False
                except Exception as error:  # A failed write is raised to the next caller.
                    if not (has_warned or self._failure or self._closed.is_set()):
                        has_warned = True
                        logging.getLogger("typedrecord").warning(
                            "the latest events are not yet in %s, and are kept for the next "
                            "upload: %s",
                            printable(sink.holder),
                            error,
                        )

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise ValueError("this event writer belongs to the parent process: make a new one here")


def _claim_name(prefix: str, suffix: str, options: StorageOptions) -> tuple[str, Location]:
    """A conventional name that no other writer has."""
    if prefix.endswith(("/", os.sep)):
        prefix += "events"
    while True:
        stamp = f"{int(time.time())}.{socket.gethostname()}.{os.getpid()}.{next(_numbers)}"
        name = f"{prefix}.out.tfevents.{stamp}{suffix}"
        if (location := location_of(name, options)).has_locks:
            # Containers that share a folder can have one host name and process id.
            os.makedirs(location.parent().path, exist_ok=True)
            with suppress(FileExistsError), open(location.path, "xb"):
                return name, location
        elif not location.is_file():
            return name, location
