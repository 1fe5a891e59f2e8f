"""Which format a file has."""

from __future__ import annotations

import json
import os
import zlib
from contextlib import closing, suppress
from typing import Literal

from typedrecord._storage.locations import Input
from typedrecord._wire.compression import Compression, compression_for, detect, split_suffix
from typedrecord._wire.frames import mended_length
from typedrecord._wire.lookalikes import TELLING_BYTES, lookalike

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
        return format_of_content(opened.read_at(0, HEAD_BYTES))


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
    if not head or compression == "zlib" or content_of(head) != "text":
        return "tfrecord"
    return "jsonl" if _text_of(head).lstrip()[:1] in ("{", "[") else "csv"


def content_of(head: bytes) -> str | None:
    """What a file that starts so seems to hold, which is "text" in any encoding."""
    if mended_length(head) is not None:
        return "TFRecord data"
    as_text = lookalike(_text_of(head).encode())
    return lookalike(head) or as_text if json.detect_encoding(head) == "utf-8" else as_text


def _text_of(head: bytes) -> str:
    return head.decode(json.detect_encoding(head), "replace")
