"""The ways to write a remote file."""

from __future__ import annotations

import errno
import logging
import os
import shutil
import tempfile
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

from typedrecord._errors import printable
from typedrecord._storage.locations import Sink, staging_name
from typedrecord._storage.status import Status
from typedrecord._wire.scanner import CHUNK_BYTES

if TYPE_CHECKING:
    from typedrecord._storage.remote.base import RemoteLocation

# A file up to this size waits in memory, and so can go straight to its own name.
_HELD_BYTES = 1 << 25
# S3 takes 10,000 parts. Parts of a thousandth of all so far reach its largest object in fewer.
_PARTS_SO_FAR = 1000

_log = logging.getLogger("typedrecord")


class Outlet(Protocol):
    """A client's open upload."""

    def write(self, data: bytes) -> None:
        """If the client uploads in parts, none is to be smaller than `data`."""

    def finish(self) -> None: ...

    def abort(self) -> None:
        """Store no more than is stored already."""


class DirectUpload(Sink):
    """Streams to the target's own name. If that `is_new_name`, discarding removes the file."""

    def __init__(self, target: RemoteLocation, *, is_new_name: bool = False) -> None:
        self.holder = target.name
        self.size = 0
        self._target = target
        self._is_new_name = self.is_staged = is_new_name
        self._outlet: Outlet | None = target.create()
        self._part = bytearray()

    def write(self, data: bytes) -> None:
        self._part += data
        self.size += len(data)
        if len(self._part) >= self.size // _PARTS_SO_FAR:
            self._send_part()

    def _send_part(self) -> None:
        assert self._outlet is not None
        part, self._part = bytes(self._part), bytearray()
        if part:
            self._outlet.write(part)

    def flush(self) -> None:
        pass

    def seal(self) -> None:
        if self._outlet is not None:
            self._send_part()
            self._outlet.finish()
            self._outlet = None

    def discard(self) -> None:
        outlet, self._outlet = self._outlet, None
        if outlet is not None:
            with suppress(Exception):
                outlet.abort()
        if self._is_new_name:
            _remove_leftover(self._target)


def _remove_leftover(file: RemoteLocation) -> None:
    try:
        file.remove()
    except Exception as error:
        with suppress(Exception):
            if file.is_file():
                _log.warning("%s is left over, and can be deleted: %s", printable(file.name), error)


class StagedUpload(Sink):
    """Replaces the target at the end, all at once.

    A small file goes straight to an object store when it is committed. Any other is uploaded
    under a hidden name and then moved, so that its records are kept if it is never published.
    """

    is_staged = True

    def __init__(self, target: RemoteLocation, *, is_only_copy: bool = True) -> None:
        self._target = target
        self._staged = target.sibling(staging_name(target.base_name))
        self.holder = self._staged.name
        self._is_only_copy = is_only_copy
        self._must_keep = False
        self._held = bytearray()
        self._upload: DirectUpload | None = None
        if not target.uploads_whole:
            self._begin()

    def _begin(self) -> DirectUpload:
        if self._upload is None:
            try:
                self._upload = DirectUpload(self._staged, is_new_name=True)
            except OSError as error:
                error.filename = self._target.name  # The hidden name would mean nothing yet.
                raise
            held, self._held = bytes(self._held), bytearray()
            self._upload.write(held)
        return self._upload

    def write(self, data: bytes) -> None:
        if self._upload is None and len(self._held) + len(data) <= _HELD_BYTES:
            self._held += data
        else:
            self._begin().write(data)

    def flush(self) -> None:
        pass

    def seal(self) -> None:
        self._begin().seal()

    def commit(self) -> None:
        if self._upload is None:
            self._target.write_bytes(bytes(self._held), fsync=False)
            self._held.clear()
        else:
            super().commit()

    def publish(self, base_name: str | None = None) -> None:
        target = self._target.sibling(base_name) if base_name else self._target
        written = self._begin().size
        try:
            if (size := self._staged.size()) not in (None, written):
                raise OSError(
                    errno.EIO, f"the store holds {size:,} of {written:,} bytes", self.holder
                )
            leftover = self._staged.take_place_of(target)
        except OSError as error:
            if self._is_only_copy and base_name is None:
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

    def __init__(self, target: RemoteLocation, *, append: bool) -> None:
        self.holder = target.name
        self._target = target
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115
        self._is_uploaded = append and target.is_file()
        self._has_failed = False
        self._stored = Status(0) if append else None
        """What the store must still hold, if that is known. An absent file counts as empty."""
        if self._is_uploaded:
            self._stored = target.look()
            self._copy.writelines(target.pinned(self._stored).chunks(0))

    def write(self, data: bytes) -> None:
        self._copy.seek(0, os.SEEK_END)  # A failed upload has left off in the middle.
        self._copy.write(data)
        self._is_uploaded = False

    def flush(self) -> None:
        if not self._is_uploaded:
            self._has_failed = True
            self._refuse_if_overtaken()
            self._stored = None  # An upload that fails may have arrived all the same.
            self._target.upload_whole(self._upload)
            self._is_uploaded, self._has_failed = True, False
            with suppress(OSError):  # A writer may have no right but to upload.
                self._stored = self._target.look()

    def _refuse_if_overtaken(self) -> None:
        with suppress(FileNotFoundError):
            if self._stored is not None and self._target.look().differs_from(self._stored):
                cause = "another writer has changed the file: give each writer a name of its own"
                raise OSError(errno.EBUSY, cause, self.holder)

    def _upload(self, sink: Sink) -> None:
        self._copy.seek(0)
        while chunk := self._copy.read(CHUNK_BYTES):
            sink.write(chunk)

    def seal(self) -> None:
        self.flush()
        self._copy.close()

    def discard(self) -> None:
        with suppress(OSError), self._copy:
            has_failed, self._has_failed = self._has_failed, False
            if has_failed and self._copy.seek(0, os.SEEK_END):
                self._keep_copy()

    def _keep_copy(self) -> None:
        self._copy.seek(0)
        with tempfile.NamedTemporaryFile(prefix="typedrecord-", delete=False) as kept:
            shutil.copyfileobj(self._copy, kept)
        name = printable(self.holder)
        _log.warning("%s could not be uploaded, and all its records are in %s", name, kept.name)
