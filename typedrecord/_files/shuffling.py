"""Shuffling any number of records in bounded memory.

Each record gets a random key, and they are sorted by key. So the order depends on the seed and the
number of records alone, and not on their sizes, how they were given, or whether they fit in memory.
"""

import errno
import hashlib
import operator
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import pairwise
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._files.outputs import FileOutput, RecordOutput
from typedrecord._storage.locations import Sink
from typedrecord._wire.frames.frame import FOOTER_BYTES, HEADER_BYTES, whole_frames
from typedrecord._wire.payloads import Payloads

MEMORY_BYTES = 64 << 20
_BUCKETS = 256  # One for each value of a key's first byte.
_WORDS_A_RECORD = 8  # Its key, and the bounds and indices that sorting it takes.
_NEEDS_ROOM = "Shuffling needs room for the uncompressed records: set TMPDIR to another folder"


def key_stream(seed: Any, part: int = 0) -> np.random.PCG64:
    """Raises TypeError unless the seed is an integer."""
    if isinstance(seed, bool | np.bool_) or not hasattr(seed, "__index__"):
        raise TypeError(f"shuffle is {seed!r}; it must be a seed, such as shuffle=0, or None")
    # Hashed, or values that a program drew from `default_rng(seed)` would come out sorted.
    digest = hashlib.sha256(f"shuffle {operator.index(seed)} {part}".encode()).digest()
    return np.random.PCG64(int.from_bytes(digest))  # NumPy keeps its raw stream the same for good.


class ShuffledOutput(FileOutput):
    """Holds all payloads back, and gives them to another output at the end."""

    def __init__(self, output: RecordOutput, keys: np.random.PCG64) -> None:
        super().__init__(_ShufflingSink(output, keys), output.name, "none", None)
        self._output = output

    def abandon(self) -> str:
        self.seal()
        return self._output.abandon()


class _ShufflingSink(Sink):
    """Draws a key for each frame. A `FileOutput` writes only whole ones."""

    def __init__(self, output: RecordOutput, keys: np.random.PCG64) -> None:
        self._output, self._keys, self._sorter = output, keys, _Sorter()
        self.is_staged = True

    def write(self, data: bytes) -> None:
        count = len(whole_frames(memoryview(data), 0, sys.maxsize, check_payloads=False))
        self._sorter.add(self._keys.random_raw(count).tobytes(), data)

    def seal(self) -> None:
        with closing(self._sorter):
            self._sorter.drain(self._output.add_many)

    def commit(self) -> None:
        self.seal()
        self._output.commit()

    def discard(self) -> None:
        self._sorter.close()
        self._output.discard()


class _Sorter:
    """Sorts frames by their keys, which are random 64-bit numbers.

    Whenever memory is full, it goes to the spill as a run: each bucket's keys and frames, and then
    an index of where those start. At the end a new sorter takes one bucket at a time from all the
    runs. It spills in turn if it must, so one more file is open for 256 times the data.
    """

    def __init__(self) -> None:
        self._keys, self._frames = bytearray(), bytearray()
        self._spill: IO[bytes] | None = None
        self._index_offsets: list[int] = []

    def add(self, keys: bytes, frames: bytes) -> None:
        size = len(self._frames) + len(frames) + _WORDS_A_RECORD * (len(self._keys) + len(keys))
        if size > MEMORY_BYTES and self._keys and keys:
            self._write_run()
        self._keys += keys
        self._frames += frames

    def drain(self, store: Callable[[Payloads], None]) -> None:
        """Give all the payloads to `store`, in order."""
        if (spill := self._spill) is not None:
            self._write_run()
            for bucket in range(_BUCKETS):
                with closing(_Sorter()) as sorter:
                    for offset in self._index_offsets:
                        spill.seek(offset + 2 * 8 * bucket)
                        start, middle, end = np.frombuffer(spill.read(3 * 8), np.int64).tolist()
                        spill.seek(start)
                        sorter.add(spill.read(middle - start), spill.read(end - middle))
                    sorter.drain(store)
        elif self._keys:
            keys, payloads = self._take()
            store(payloads.select(keys.argsort(kind="stable")))

    def close(self) -> None:
        if self._spill is not None:
            with suppress(OSError):  # Closing repeats a write that failed.
                self._spill.close()
        self._keys, self._frames = bytearray(), bytearray()
        self._spill, self._index_offsets = None, []

    def _take(self) -> tuple[NDArray[np.uint64], Payloads]:
        keys = np.frombuffer(self._keys, np.uint64)
        payloads = whole_frames(memoryview(self._frames), 0, sys.maxsize, check_payloads=True)
        self._keys, self._frames = bytearray(), bytearray()
        if len(payloads) != len(keys):
            raise OSError(errno.EIO, "The shuffle's spill was damaged", tempfile.gettempdir())
        return keys, payloads

    def _write_run(self) -> None:
        keys, payloads = self._take()
        buckets = (keys >> 56).astype(np.uint8)
        order = buckets.argsort(kind="stable")
        edges = [0, *np.bincount(buckets, minlength=_BUCKETS).cumsum()]
        try:
            # Only its owner can open it, and the system removes it however the process ends.
            self._spill = self._spill or tempfile.TemporaryFile(buffering=1 << 16)  # noqa: SIM115
            spill = self._spill
            index = [spill.tell()]
            for first, last in pairwise(edges):
                rows = order[first:last]
                spill.write((keys[rows] << 8).tobytes())  # The next sorter goes by the next byte.
                index.append(spill.tell())
                starts = (payloads.starts[rows] - HEADER_BYTES).tolist()
                ends = (payloads.ends[rows] + FOOTER_BYTES).tolist()
                spill.writelines(map(payloads.buffer.__getitem__, map(slice, starts, ends)))
                index.append(spill.tell())
            spill.write(np.array(index, np.int64).tobytes())
            spill.flush()  # Or a forked child would write its copy of the buffer too.
        except OSError as error:
            cause = f"{error.strerror}. {_NEEDS_ROOM}"
            raise OSError(error.errno, cause, tempfile.gettempdir()) from error
        self._index_offsets.append(index[-1])
