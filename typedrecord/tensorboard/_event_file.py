"""One event file being written: a queue in front of a live `Writer`, and a thread to flush it."""

from __future__ import annotations

import atexit
import multiprocessing.util
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from typedrecord._errors import EncodeError
from typedrecord._files.outputs import GATHER_BYTES, Destination, GuardedOutput, output_opener
from typedrecord._files.scan import MAX_RECORD_BYTES
from typedrecord._storage.sources import StorageOptions, location_of
from typedrecord._wire.protos.event_pb2 import Event
from typedrecord.tensorboard._remote_log import RemoteLog

_FLUSH_SECONDS = 1.0


class EventFile:
    """`append` never does I/O, so an event loop can call it. The other methods do it all.

    The first flush opens the file. It is closed at exit, or soon after `owner` is collected.
    """

    def __init__(
        self, owner: object, claim: Callable[[], Destination], storage_options: StorageOptions
    ) -> None:
        self.path: str | None = None
        self._owner = weakref.ref(owner)
        self._claim = claim
        self._storage_options = storage_options
        self._process = os.getpid()
        self._writer: GuardedOutput | None = None
        self._remote: RemoteLog | None = None
        self._flusher = threading.Thread(target=self._flush_often, name=__name__, daemon=True)
        self._queue = deque([_version_record()])
        self._queued_bytes = 0
        self._is_sound = False  # Whether the latest flush worked.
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
            self._check_open()
            self._queue.append(payload)
            self._queued_bytes += len(payload)
            # Flushing again after a failure in the background brings that error to the caller.
            return self._queued_bytes >= GATHER_BYTES or not self._is_sound

    def empty_queue(self) -> None:
        """`flush`, but a remote file's events go only to its local copy, for the thread to send."""
        self._check_process()
        with self._io_lock:
            self._check_open()
            self._drain()

    def flush(self) -> None:
        self._check_process()
        with self._io_lock:
            self.empty_queue()
            if self._remote is not None:
                self._remote.upload()

    def close(self) -> None:
        if os.getpid() != self._process:
            return  # A forked child must leave its parent's file alone.
        with self._io_lock:
            with self._queue_lock:
                if self._closed.is_set():
                    return
                self._closed.set()
            with self._writer or self._open():
                atexit.unregister(self.close)
                self._drain()
            if self._remote is not None:
                self._remote.close()

    def _drain(self) -> None:
        writer = self._writer or self._open()
        self._queued_bytes = 0
        try:
            # Only those queued by now: other threads may be adding more.
            writer.add_all(self._queue.popleft() for _ in range(len(self._queue)))
            writer.flush()
        except BaseException:
            self._is_sound = False
            raise
        self._is_sound = True

    def _open(self) -> GuardedOutput:
        destination = self._claim()
        self.path = destination if isinstance(destination, str) else None
        if self.path and (location := location_of(self.path, self._storage_options)).is_remote:
            destination = self._remote = RemoteLog(location)
        open_output = output_opener(destination, compression=None, mode="live", fsync=False)
        self._writer = GuardedOutput(open_output())
        atexit.register(self.close)
        if multiprocessing.parent_process():  # Its workers end without running atexit.
            multiprocessing.util.Finalize(None, self.close, exitpriority=0)
        self._flusher.start()
        return self._writer

    def _flush_often(self) -> None:
        while not self._closed.wait(_FLUSH_SECONDS):
            if self._owner() is None:
                self.close()
            elif self._is_sound:
                # The writer keeps an error for the next caller.
                with suppress(Exception), self._io_lock:
                    if self._queue:
                        self.empty_queue()
                    if self._remote is not None and not self._closed.is_set():
                        self._remote.upload_if_due()

    def _check_open(self) -> None:
        if self._closed.is_set():
            raise ValueError("the event writer is closed")

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise ValueError("this event writer belongs to the parent process: make a new one here")


def _version_record() -> bytes:
    event = Event(wall_time=time.time(), file_version="brain.Event:2")
    event.source_metadata.writer = "typedrecord"
    return event.SerializeToString()
