"""gzip and zlib around a whole stream: telling them apart, inflating and deflating."""

from __future__ import annotations

import importlib
import zlib
from collections.abc import Callable
from functools import cache
from numbers import Integral
from typing import Any, Literal, Protocol

import numpy as np

from typedrecord._errors import CorruptRecordError, TruncatedFileError, TypedRecordError, printable
from typedrecord._wire.frames.frame import HEADER_BYTES, declared_length, mended_length
from typedrecord._wire.frames.lookalikes import lookalike

Compression = Literal["none", "gzip", "zlib"]

_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_SUFFIXES: dict[str, Compression] = {
    ".gz": "gzip",
    ".gzip": "gzip",
    ".zlib": "zlib",
    ".zz": "zlib",
    ".deflate": "zlib",
}
_UNSUPPORTED_SUFFIXES = (
    *(".zst", ".zstd", ".bz2", ".xz", ".lzma", ".lz", ".lz4", ".lzo"),
    *(".snappy", ".sz", ".br", ".zip", ".7z", ".tgz"),
)
_INPUT_BYTES = 1 << 17
_FILE_INPUT_BYTES = 1 << 20


class CompressedFileError(TypedRecordError, ValueError):
    """What was asked can be done only with a plain file."""


class Readable(Protocol):
    def readinto(self, buffer: memoryview, /) -> int | None:
        """Return how many bytes were read: 0 at the end, and None if there are none yet."""


Reopen = Callable[[], Readable]


def parse_compression(option: str | None) -> Compression | Literal["auto"]:
    name: Any = option.lower() if isinstance(option, str) else option
    if name not in ("auto", "gzip", "zlib", "none", "", None):
        raise ValueError(f"compression is {option!r}; it can be 'auto', 'gzip', 'zlib' or None")
    return name or "none"


def split_suffix(name: str) -> tuple[str, str]:
    """``train.tfrecord.gz`` as ``train.tfrecord`` and ``.gz``. A plain name has no suffix."""
    for suffix in _SUFFIXES:
        if name.lower().endswith(suffix):
            return name[: -len(suffix)], name[-len(suffix) :]
    return name, ""


def compression_for(name: str, option: str | None) -> Compression:
    """How to write the file with that name. Raises ValueError if it promises what we cannot."""
    chosen = parse_compression(option)
    if name.lower().endswith(_UNSUPPORTED_SUFFIXES):
        stem, _, suffix = printable(name.rpartition("/")[2]).rpartition(".")
        raise ValueError(
            f"cannot write a .{suffix} file, since TFRecord allows only gzip and zlib: name it "
            f"{stem}.gz, or {stem} for no compression"
        )
    return named_compression(name) if chosen == "auto" else chosen


def named_compression(name: str) -> Compression:
    return _SUFFIXES.get(split_suffix(name)[1].lower(), "none")


def emptied(name: str) -> TruncatedFileError:
    """The fault of a file of 0 bytes whose name promises compression."""
    return TruncatedFileError(
        f"the file has 0 bytes, but even {named_compression(name)} data with no records has a "
        "header: copy it again. If it is meant to be empty, delete it, or give a Reader "
        "compression=None",
        path=name,
    )


def detect(head: bytes) -> Compression:
    """Judge a stream by its first `HEADER_BYTES` bytes, or by all of a shorter one."""
    # Some record lengths spell the magic bytes, so a header counts first, even a damaged one.
    if len(head) < 2 or mended_length(head) is not None:
        return "none"
    for compression in ("gzip", "zlib"):
        try:
            zlib.decompressobj(_WINDOW_BITS[compression]).decompress(head[:HEADER_BYTES])
        except zlib.error:
            continue
        return compression
    return "none"


def confirm(head: bytes, option: Compression | Literal["auto"]) -> Compression:
    """How to read the stream. Raises CorruptRecordError if it is not as `option` says."""
    found = detect(head)
    if option in ("auto", found):
        return found
    if found != "none":
        actual = f"{found}-compressed: leave `compression` out"
    elif declared_length(head) is not None:
        actual = "not compressed: leave `compression` out"
    elif len(head) >= HEADER_BYTES and (name := lookalike(head)):
        actual = name
    else:
        return "gzip" if option == "gzip" else "zlib"
    raise CorruptRecordError(f"compression is {option!r}, but the file is {actual}")


def check_level(level: int | None) -> None:
    if level is not None and (not isinstance(level, Integral) or not -1 <= level <= 9):
        raise ValueError(f"compression_level is {level!r}; it can be from 0 to 9")


def deflater(compression: Compression, level: int | None) -> zlib._Compress | None:
    """Always the standard library's, so that the bytes do not depend on what is installed."""
    if compression == "none":
        return None
    return zlib.compressobj(-1 if level is None else level, wbits=_WINDOW_BITS[compression])


@cache
def _fastest_zlib() -> Any:
    try:
        fast = importlib.import_module("isal.isal_zlib")
    except ImportError:
        return zlib
    # Before 1.9, isal swallows a few bytes after a zlib stream, which would hide a cut there.
    member = fast.decompressobj()
    member.decompress(zlib.compress(b"") + b"x")
    return fast if member.unused_data == b"x" else zlib


class Inflater:
    """Reads every member of a compressed stream, never inflating more than is asked for.

    A call that meets damage loses its output. To give every byte before the fault all the same,
    the inflater saves its state before each call, which only the standard library's can do. Given
    `reopen`, it uses the fastest library, and starts over in the careful way after a fault.
    """

    def __init__(
        self, source: Readable, head: bytes, compression: Compression, reopen: Reopen | None
    ) -> None:
        self._compression = compression
        size = _INPUT_BYTES if reopen is None else _FILE_INPUT_BYTES
        self._buffer = np.empty(size, np.uint8).data
        self._delivered = 0
        self._start(source, head, reopen)

    def _start(self, source: Readable, head: bytes, reopen: Reopen | None) -> None:
        self._source = source
        self._reopen = reopen
        self._library = zlib if reopen is None else _fastest_zlib()
        self._input = memoryview(head)
        self._member: Any = None
        self._between_members = False
        self._step = _INPUT_BYTES
        self._to_repeat = self._delivered

    def readinto(self, buffer: memoryview, /) -> int | None:
        """Raises CorruptRecordError on damage, and TruncatedFileError if a trailer is missing."""
        while True:
            output = self._inflate(min(len(buffer), self._to_repeat or len(buffer)))
            if output and not self._to_repeat:
                buffer[: len(output)] = output
                self._delivered += len(output)
                return len(output)
            self._to_repeat -= len(output)
            if output or self._input:
                continue
            count = self._source.readinto(self._buffer)
            if count == 0 and self._member is not None:
                raise TruncatedFileError(f"the file ends before its {self._compression} data does")
            if not count:
                return count
            self._input = self._buffer[:count]

    def _inflate(self, limit: int) -> bytes:
        if self._member is None:
            if not self._input:
                return b""
            first, name = self._input[0], self._compression
            expected = first == 0x1F if name == "gzip" else first & 0x0F == zlib.DEFLATED
            if self._between_members and not expected:
                found = "other bytes" if first else "zero padding"
                raise CorruptRecordError(f"found {found} after the end of the {name} data")
            self._member = self._library.decompressobj(_WINDOW_BITS[name])
        member = self._member
        before = member.copy() if self._reopen is None and self._step > 1 else None
        piece = self._input[: self._step]
        try:
            output: bytes = member.decompress(piece, limit)
        except self._library.error as error:
            if self._reopen is not None:
                self._start(self._reopen(), b"", None)
                return b""
            if before is None:
                raise CorruptRecordError(
                    f"the {self._compression} data is damaged, and cannot be read further: {error}"
                ) from None
            # Close in on the fault with smaller steps.
            self._member, self._step = before, max(1, len(piece) // 16)
            return b""
        left = len(member.unused_data if member.eof else member.unconsumed_tail)
        self._input = self._input[len(piece) - left :]
        if self._reopen is not None:
            # Each call must win back the GIL, so data that barely inflates needs long steps.
            # But the library copies what it leaves of a step, so they grow only as they are used.
            self._step = max(2 * (len(piece) - left), _INPUT_BYTES if left else self._step)
        if member.eof:
            self._member, self._between_members = None, True
        return output
