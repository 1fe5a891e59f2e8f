"""Opens a text file in whichever encoding it was saved."""

from __future__ import annotations

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from typedrecord._base.errors import CorruptRecordError, DecodeError
from typedrecord._convert.rows import remark
from typedrecord._framing.frames import mended_length
from typedrecord._framing.lookalikes import TELLING_BYTES, lookalike
from typedrecord._streams.local import LocalPath

_MARKS = (  # UTF-32's little-endian mark starts like UTF-16's.
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_UNDECODED = re.compile("[\udc80-\udcff]")
# Western languages seldom have three accented letters in a row. Other alphabets have nothing else.
_NOT_WESTERN = re.compile("[\udc80-\udcff]{4}|(?<![A-Za-z])[\udcc0-\udcff]{3}")
_REMEDY = "save it as UTF-8, or name its encoding, as in --encoding cp1251"


class TextFile:
    """Raises DecodeError if it is not text, or if its encoding cannot be told."""

    def __init__(self, file: LocalPath, encoding: str | None) -> None:
        self._file = file
        with self._bytes() as stream:
            head = stream.read(TELLING_BYTES)
        self._encoding = encoding or _marked_encoding(head) or self._guess_encoding(head)

    def lines(self) -> Iterator[str]:
        """Each with its own line end."""
        number = 0
        try:
            for number, line in enumerate(self._decode(self._encoding), 1):
                if not line.isascii() and _UNDECODED.search(line):
                    raise self._error(f"line {number} is not {self._encoding}: {_REMEDY}")
                yield line if number > 1 else line.removeprefix("\ufeff")
        except UnicodeError as error:
            cause = f"the text after line {number} is not {self._encoding} ({error})"
            raise self._error(f"{cause}: {_REMEDY}") from None

    def _decode(self, encoding: str) -> Iterator[str]:
        with self._bytes() as stream:
            yield from io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")

    @contextmanager
    def _bytes(self) -> Iterator[IO[bytes]]:
        with io.BufferedReader(self._file.open(), 1 << 16) as stream:
            is_gzip = stream.peek(2).startswith(b"\x1f\x8b")
            try:
                yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if is_gzip else stream
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                cause = f"the gzip data is damaged: {error}"
                raise CorruptRecordError(cause, path=self._file.name) from None

    def _guess_encoding(self, head: bytes) -> str:
        looks = "TFRecord data" if mended_length(head) is not None else lookalike(head)
        if looks not in (None, "text"):
            raise self._error(f"this is not a table in text; it looks like {looks}")
        utf8 = other = 0
        for number, line in enumerate(self._decode("utf-8"), 1):
            if line.isascii():
                continue
            if _NOT_WESTERN.search(line):
                raise self._error(f"line {number} is neither UTF-8 nor Windows-1252: {_REMEDY}")
            if _UNDECODED.search(line):
                other = other or number
            else:
                utf8 = utf8 or number
        if utf8 and other:
            raise self._error(f"line {utf8} is UTF-8, and line {other} is not: {_REMEDY}")
        if other:
            remark(
                self._file.name,
                f"line {other} is not UTF-8, so the file is read as Windows-1252; "
                "--encoding names another",
            )
        return "cp1252" if other else "utf-8"

    def _error(self, cause: str) -> DecodeError:
        return DecodeError(cause, path=self._file.name)


def _marked_encoding(head: bytes) -> str | None:
    """By the byte-order mark, or by the zeros that UTF-16 puts between ASCII letters."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if re.match(rb"([\t\n\r -~]\x00){3}", head):
        return "utf-16-le"
    return "utf-16-be" if re.match(rb"(\x00[\t\n\r -~]){3}", head) else None
