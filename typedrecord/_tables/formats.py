"""A table as a file: which format it has, its lines of text, and the stream that writes it."""

from __future__ import annotations

import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import IO, Any, Literal, cast

from typedrecord._errors import CorruptRecordError, DecodeError
from typedrecord._storage.local import LocalPath
from typedrecord._storage.locations import Input, Location, Sink
from typedrecord._wire.frames.compression import (
    Compression,
    compression_for,
    deflater,
    detect,
    emptied,
    split_suffix,
)
from typedrecord._wire.frames.frame import mended_length
from typedrecord._wire.frames.lookalikes import PROTOBUF_TEXT, TELLING_BYTES, lookalike

Format = Literal["tfrecord", "csv", "tsv", "jsonl", "parquet"]

SEPARATORS = {"csv": ",", "tsv": "\t"}

_GZIP = 16 + zlib.MAX_WBITS
# Enough for a gzip header with a file's name in it, and the start of the text.
HEAD_BYTES = 4096
_SUFFIXES: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}
# TFRecord files go by any name, but whoever asks for one of these expects something else.
_FOREIGN = (
    *(".json", ".txt", ".xls", ".xlsx", ".avro", ".arrow", ".feather", ".npy", ".npz"),
    *(".zip", ".zst", ".bz2", ".xz", ".lz4", ".snappy"),
)

_UNDECODED = re.compile("[\udc80-\udcff]")
_REMEDY = "save it as UTF-8, or name its encoding, as in --encoding cp1252"


class WrongRequestError(ValueError):
    """The options do not fit the files, or each other."""


def _suffix(name: str) -> str:
    return os.path.splitext(split_suffix(name)[0])[1].lower()


def format_to_write(name: str) -> Format:
    if (suffix := _suffix(name)) in _FOREIGN:
        raise WrongRequestError(
            f"cannot write {suffix} files: end the name with .tfrecord, .csv, .tsv, .jsonl or "
            ".parquet, and with .gz after that to compress it"
        )
    return _SUFFIXES.get(suffix, "tfrecord")


def table_compression(name: str, option: str) -> Compression:
    """How to compress a table of this name. Raises WrongRequestError if it cannot be so."""
    found, compression = format_to_write(name), compression_for(name, option)
    if compression not in (("none",) if found == "parquet" else ("none", "gzip")):
        raise WrongRequestError(f"{found} output cannot be {compression}-compressed")
    return compression


def format_to_read(file: Input) -> Format:
    """By the suffix if that is a table's, and otherwise by the first bytes."""
    if named := table_named(file.name):
        return named
    with closing(file.open_random()) as opened:
        found = format_of_content(opened.read_at(0, HEAD_BYTES))
    return "jsonl" if found == "csv" and _suffix(file.name) == ".json" else found


def table_named(name: str) -> Format | None:
    return _SUFFIXES.get(_suffix(name))


def format_of_content(head: bytes) -> Format:
    if head.startswith(b"PAR1"):
        return "parquet"
    compression = detect(head)
    if compression == "gzip":
        with suppress(zlib.error):  # Reading will report the damage.
            head = zlib.decompressobj(_GZIP).decompress(head, TELLING_BYTES)
    head = head[:TELLING_BYTES]
    if not head or compression == "zlib" or _looks_of(head) != "text":
        return "tfrecord"
    return "jsonl" if _text_of(head).lstrip()[:1] in ("{", "[") else "csv"


def _looks_of(head: bytes) -> str | None:
    """What a file that starts so seems to hold, which is "text" in any encoding."""
    if mended_length(head) is not None:
        return "TFRecord data"
    as_text = lookalike(_text_of(head).encode())
    return lookalike(head) or as_text if json.detect_encoding(head) == "utf-8" else as_text


def _text_of(head: bytes) -> str:
    return head.decode(json.detect_encoding(head), "replace")


class TextFile:
    """Raises DecodeError if it is not text in `encoding`, or else in UTF-8, UTF-16 or UTF-32."""

    def __init__(self, file: LocalPath, encoding: str | None) -> None:
        self._file = file
        if file.size() == 0 and split_suffix(file.name)[1]:
            raise emptied(file.name)
        with self._bytes() as stream:
            head = stream.read(TELLING_BYTES)
        looks = PROTOBUF_TEXT if _suffix(file.name) == ".pbtxt" else _looks_of(head)
        if encoding is None and looks not in (None, "text"):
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
        with io.BufferedReader(self._file.reading(), 1 << 16) as stream:
            is_gzip = stream.peek(2).startswith(b"\x1f\x8b")
            try:
                yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if is_gzip else stream
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                cause = f"the gzip data is damaged: {error}"
                raise CorruptRecordError(cause, path=self._file.name) from None

    def _error(self, cause: str) -> DecodeError:
        return DecodeError(cause, path=self._file.name)


class _SinkStream(io.RawIOBase):
    def __init__(self, sink: Sink, compression: Compression) -> None:
        self._sink, self.deflater = sink, deflater(compression, None)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._sink.write(self.deflater.compress(data) if self.deflater else bytes(data))
        return len(data)


@contextmanager
def table_stream(location: Location, compression: Compression) -> Iterator[IO[bytes]]:
    """A stream whose file appears only if the block ends well."""
    sink = location.open_staged(fsync=True)
    try:
        # Closed beneath its buffer, which can then never be flushed to a sink that is gone.
        with _SinkStream(sink, compression) as raw:
            yield (stream := io.BufferedWriter(raw, 1 << 18))
            stream.flush()
        if raw.deflater:
            sink.write(raw.deflater.flush())
        sink.commit()
    except BaseException:
        sink.discard()
        raise
