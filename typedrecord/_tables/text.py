"""The lines of a text file, which may be gzipped."""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from typedrecord._errors import CorruptRecordError, DecodeError
from typedrecord._storage.local import LocalPath
from typedrecord._tables.formats import content_of
from typedrecord._wire.lookalikes import TELLING_BYTES

_UNDECODED = re.compile("[\udc80-\udcff]")
_REMEDY = "save it as UTF-8, or name its encoding, as in --encoding cp1252"


class TextFile:
    """Raises DecodeError if it is not text in `encoding`, or else in UTF-8, UTF-16 or UTF-32."""

    def __init__(self, file: LocalPath, encoding: str | None) -> None:
        self._file = file
        with self._bytes() as stream:
            head = stream.read(TELLING_BYTES)
        if encoding is None and (looks := content_of(head)) not in (None, "text"):
            raise self._error(f"this is not a table in text; it looks like {looks}")
        self._encoding = encoding or json.detect_encoding(head)

    def lines(self) -> Iterator[str]:
        """Each with its own line end."""
        number = 0
        try:
            with self._bytes() as stream:
                # Escaped, since a strict decoder fails a whole buffer ahead of the line to name.
                text = io.TextIOWrapper(stream, self._encoding, "surrogateescape", newline="")
                for number, line in enumerate(text, 1):
                    if not line.isascii() and _UNDECODED.search(line):
                        raise self._error(f"line {number} is not {self._encoding}: {_REMEDY}")
                    yield line if number > 1 else line.removeprefix("\ufeff")
        except UnicodeError as error:
            cause = f"the text after line {number} is not {self._encoding} ({error})"
            raise self._error(f"{cause}: {_REMEDY}") from None

    @contextmanager
    def _bytes(self) -> Iterator[IO[bytes]]:
        with io.BufferedReader(self._file.open(), 1 << 16) as stream:
            is_gzip = stream.peek(2).startswith(b"\x1f\x8b")
            try:
                yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if is_gzip else stream
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                cause = f"the gzip data is damaged: {error}"
                raise CorruptRecordError(cause, path=self._file.name) from None

    def _error(self, cause: str) -> DecodeError:
        return DecodeError(cause, path=self._file.name)
