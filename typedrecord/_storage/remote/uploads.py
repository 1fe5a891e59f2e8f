"""The three ways to write a remote file."""

import errno
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from typedrecord._errors import printable
from typedrecord._storage.locations import Location, Sink, Status
from typedrecord._wire.frames.scanner import CHUNK_BYTES

# A file up to this size waits in memory, and so can go straight to its own name.
_HELD_BYTES = 1 << 25
# S3 takes 10,000 parts. Parts of a thousandth of all so far reach its largest object in fewer.
_PARTS_SO_FAR = 1000

# Puts a hidden file in its place, and returns any file that is left to remove.
Move = Callable[[], Location | None]

_log = logging.getLogger("typedrecord")


class Outlet(NamedTuple):
    """A client's open upload."""

    write: Callable[[bytes], object]
    """If the client uploads in parts, none is to be smaller than the bytes given."""
    finish: Callable[[], object]
    abort: Callable[[], object] = lambda: None
    """Stores no more than is stored already."""


class DirectUpload(Sink):
    """Streams to the target's own name. If that `is_new_name`, discarding removes the file."""

    def __init__(
        self, target: Location, outlet: Outlet, ask: Callable[..., object], is_new_name: bool
    ) -> None:
        self.holder, self.is_staged = target.name, is_new_name
        self._target, self._outlet, self._ask = target, outlet, ask
        self._part, self._size, self._is_open = bytearray(), 0, True

    def write(self, data: bytes) -> None:
        self._part += data
        self._size += len(data)
        if len(self._part) >= self._size // _PARTS_SO_FAR:
            self._send_part()

    def _send_part(self) -> None:
        part, self._part = bytes(self._part), bytearray()
        if part:
            self._ask(lambda: self._outlet.write(part))

    def seal(self) -> None:
        if self._is_open:
            self._send_part()
            self._ask(self._outlet.finish)
            self._is_open = False

    def discard(self) -> None:
        if self._is_open:
            self._is_open = False
            with suppress(Exception):
                self._ask(self._outlet.abort)
        if self.is_staged:
            _remove_leftover(self._target)


def _remove_leftover(file: Location) -> None:
    try:
        file.remove()
    except Exception as error:
        with suppress(Exception):
            if file.is_file():
                _log.warning("%s is left over, and can be deleted: %s", printable(file.name), error)


class StagedUpload(Sink):
    """Replaces the target at the end, all at once.

    Unless `begin` is called, a small file goes straight to the target when it is committed. Any
    other is uploaded under a hidden name, so that its records are kept if it is never published.
    """

    is_staged = True
    _must_keep = False
    _upload: Sink | None = None

    def __init__(self, target: Location, hidden: Location, move: Move, is_only_copy: bool) -> None:
        self._target, self._hidden, self._move = target, hidden, move
        self.holder, self._is_only_copy = hidden.name, is_only_copy
        self._held, self._size = bytearray(), 0

    def begin(self) -> Sink:
        if self._upload is None:
            try:
                self._upload = self._hidden.open_direct(fsync=False)
            except OSError as error:
                error.filename = self._target.name  # The hidden name would mean nothing yet.
                raise
            held, self._held = bytes(self._held), bytearray()
            self._upload.write(held)
        return self._upload

    def write(self, data: bytes) -> None:
        self._size += len(data)
        if self._upload is None and self._size <= _HELD_BYTES:
            self._held += data
        else:
            self.begin().write(data)

    def seal(self) -> None:
        self.begin().seal()

    def commit(self) -> None:
        if self._upload is None:
            self._target.write_bytes(bytes(self._held), fsync=False)
            self._held.clear()
            return
        self.seal()
        try:
            if (size := self._hidden.size()) not in (None, self._size):
                cause = f"the store holds {size:,} of {self._size:,} bytes"
                raise OSError(errno.EIO, cause, self.holder)
            leftover = self._move()
        except OSError as error:
            if self._is_only_copy:
                self._must_keep = True
                error.strerror = f"{error.strerror} (the upload is kept as {self.holder})"
            raise
        if leftover is not None:
            _remove_leftover(leftover)

    def discard(self) -> None:
        self._held.clear()
        if self._upload is not None and not self._must_keep:
            self._upload.discard()


class RepeatedUpload(Sink):
    """Objects cannot grow, so each flush uploads the whole file again from a local copy.

    A flush that fails loses nothing, and the next one tries again. A store has no locks, so each
    flush first looks whether another writer has replaced the file.
    """

    flush_uploads = True

    def __init__(
        self, target: Location, download: Callable[[Status], Iterable[bytes]], *, append: bool
    ) -> None:
        self._target, self.holder = target, target.name
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115
        self._is_uploaded = append and target.is_file()
        self._has_failed = False
        self._stored = Status(0) if append else None
        """What the store must still hold, if that is known. An absent file counts as empty."""
        if self._is_uploaded:
            self._stored = target.status()
            self._copy.writelines(download(self._stored))

    def write(self, data: bytes) -> None:
        self._copy.seek(0, os.SEEK_END)  # A failed upload has left off in the middle.
        self._copy.write(data)
        self._is_uploaded = False

    def flush(self) -> None:
        if self._is_uploaded:
            return
        self._has_failed = True
        with suppress(FileNotFoundError):
            if self._stored is not None and self._target.status().differs_from(self._stored):
                cause = "another writer has changed the file: give each writer a name of its own"
                raise OSError(errno.EBUSY, cause, self.holder)
        self._stored = None  # An upload that fails may have arrived all the same.
        self._target.replace_contents(self._send, fsync=False)
        self._is_uploaded, self._has_failed = True, False
        with suppress(OSError):  # A writer may have no right but to upload.
            self._stored = self._target.status()

    def _send(self, sink: Sink) -> None:
        self._copy.seek(0)
        shutil.copyfileobj(self._copy, sink, CHUNK_BYTES)

    def seal(self) -> None:
        self.flush()
        self._copy.close()

    def discard(self) -> None:
        has_failed, self._has_failed = self._has_failed, False
        with suppress(OSError), self._copy:
            if has_failed and self._copy.seek(0, os.SEEK_END):
                self._copy.seek(0)
                with tempfile.NamedTemporaryFile(prefix="typedrecord-", delete=False) as kept:
                    shutil.copyfileobj(self._copy, kept)
                message = "%s could not be uploaded, and all its records are in %s"
                _log.warning(message, printable(self.holder), kept.name)
