"""Where payloads go: framed, gathered into chunks, compressed and stored."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Literal

from typedrecord._errors import CorruptRecordError
from typedrecord._files.hopping import boundary_before, check_rest, stored_compression
from typedrecord._sets.manifest import ShardEntry
from typedrecord._sets.settled import refuse_if_unsettled
from typedrecord._storage.locations import Location, Sink
from typedrecord._wire.compression import CompressedFileError, Compression, deflater
from typedrecord._wire.frames import (
    OVERHEAD_BYTES,
    Tally,
    footers,
    frame_payloads,
    join_frames,
    whole_frames,
)
from typedrecord._wire.payloads import Payloads

Mode = Literal["replace", "live", "append"]

# Large enough to make system calls rare, and small enough to stay in the processor's cache.
GATHER_BYTES = 1 << 18


class Output(ABC):
    """One file or a set of shards. It ends in `commit`, `interrupt`, `abandon` or `discard`."""

    name: str
    records: int
    """The number that the next record will have."""

    @abstractmethod
    def add(self, payload: bytes) -> None: ...

    def add_many(self, payloads: Payloads) -> None:
        """`add` for each in turn."""
        for row in range(len(payloads)):
            self.add(bytes(payloads[row]))

    @abstractmethod
    def flush(self) -> None: ...

    @abstractmethod
    def commit(self) -> None:
        """Finish and publish."""

    @abstractmethod
    def discard(self) -> None:
        """Drop all that is unpublished. Raises nothing."""

    @abstractmethod
    def abandon(self) -> str:
        """Save what there is without publishing it, and say where it is."""

    def interrupt(self) -> None:
        """End because the caller's code failed."""
        self.discard()


class FileOutput(Output):
    def __init__(
        self,
        sink: Sink,
        name: str,
        compression: Compression = "none",
        level: int | None = None,
        *,
        keeps_partial: bool = False,
        records: int = 0,
        tally: Tally | None = None,
    ) -> None:
        self.name = name
        self.records = records
        self.sink = sink
        self._keeps_partial = keeps_partial
        self._deflater = deflater(compression, level)
        self._frames: list[bytes] = []  # Gathered, and followed by the payloads not yet framed.
        self._payloads: list[bytes] = []
        self._gathered_bytes = 0
        self._stored_bytes = 0
        self._tally = tally
        self._is_sealed = False

    def add(self, payload: bytes) -> None:
        self._payloads.append(payload)
        self.records += 1
        self._gathered_bytes += len(payload) + OVERHEAD_BYTES
        if self._gathered_bytes >= GATHER_BYTES:
            self._drain()

    def add_many(self, payloads: Payloads) -> None:
        if (
            self._gathered_bytes + len(payloads.buffer) + OVERHEAD_BYTES * len(payloads)
            < GATHER_BYTES
        ):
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
        if self._tally is not None and data:
            self._tally.add(footers(whole_frames(memoryview(data), 0, len(data), False)))
        if self._deflater is not None:
            data = self._deflater.compress(data)
            if deflate_flush is not None:
                data += self._deflater.flush(deflate_flush)
        if data:
            self.sink.write(data)
            self._stored_bytes += len(data)

    def flush(self) -> None:
        # Nobody reads a staged file, so its compressed bytes need not depend on flushes.
        if self._deflater is None or not self.sink.is_staged:
            self._drain(zlib.Z_SYNC_FLUSH)
        self.sink.flush()

    def seal(self) -> None:
        """Finish the file without publishing it."""
        # An owner's `__del__` closes its writer only after the writer has been abandoned.
        if self._frames or self._payloads or not self._is_sealed:
            self._drain(zlib.Z_FINISH)
            self.sink.seal()
            self._is_sealed = True

    def entry(self, base_name: str) -> ShardEntry:
        """What a manifest should say of the sealed file, which must have been given a tally."""
        assert self._tally is not None
        return ShardEntry(base_name, self._tally.records, self._stored_bytes, self._tally.digest)

    def commit(self) -> None:
        if self._is_sealed:
            self.seal()
            self.sink.publish()
        else:
            self._drain(zlib.Z_FINISH)
            self.sink.commit()
            self._is_sealed = True

    def discard(self) -> None:
        # A failure in storing leaves no payloads, so Ctrl-C left these, and the file is sound.
        if self._keeps_partial and (self._frames or self._payloads):
            with suppress(Exception):
                self.commit()
        self.sink.discard()

    def abandon(self) -> str:
        self.seal()
        state = "unpublished, in" if self.sink.is_staged else "in"
        return f"its records are {state} {self.sink.holder}"

    def interrupt(self) -> None:
        if self._keeps_partial:
            self.commit()
            return
        if not self.sink.is_staged:
            self.flush()  # With no trailer, so that whoever reads the pipe can tell.
        self.discard()


def open_file(
    location: Location,
    compression: Compression,
    level: int | None,
    *,
    mode: Mode,
    fsync: bool,
    max_record_bytes: int,
) -> FileOutput:
    refuse_if_unsettled(location)
    records = _count_before_appending(location, max_record_bytes) if mode == "append" else 0
    if mode == "replace":
        sink = location.open_staged(fsync=fsync)
    else:
        sink = location.open_in_place(append=mode == "append", fsync=fsync)
    return FileOutput(
        sink, location.name, compression, level, keeps_partial=mode != "replace", records=records
    )


def refuse_to_append(name: str, compression: Compression) -> None:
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
    refuse_to_append(location.name, stored_compression(location, size))
    last = boundary_before(location, size, size, max_record_bytes)
    try:
        return check_rest(location, last, max_record_bytes)
    except CorruptRecordError as error:
        error.args = (f"{error.args[0]}; appended records would be lost behind this fault",)
        raise
