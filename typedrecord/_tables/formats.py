"""Which format a file has, by its name or by its first bytes."""

import json
import os
import zlib
from contextlib import suppress
from typing import Literal

from typedrecord._storage.locations import Input
from typedrecord._wire.frames.compression import detect, split_suffix
from typedrecord._wire.frames.frame import mended_length
from typedrecord._wire.frames.lookalikes import TELLING_BYTES, lookalike

Format = Literal["tfrecord", "csv", "tsv", "jsonl", "parquet"]

SEPARATORS = {"csv": ",", "tsv": "\t"}
HEAD_BYTES = 4096  # Enough for a gzip header with a file's name in it, and the start of the text.

_SUFFIXES: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}


class WrongRequestError(ValueError):
    """The options do not fit the files, or each other."""


def suffix_of(name: str) -> str:
    return os.path.splitext(split_suffix(name)[0])[1].lower()


def table_named(name: str) -> Format | None:
    return _SUFFIXES.get(suffix_of(name))


def format_to_read(file: Input) -> Format:
    """By the suffix if that is a table's, and otherwise by the first bytes."""
    if named := table_named(file.base_name):
        return named
    with file.open() as opened:
        found = format_of_content(opened.read_at(0, HEAD_BYTES))
    return "jsonl" if found == "csv" and suffix_of(file.base_name) == ".json" else found


def format_of_content(head: bytes) -> Format:
    if head.startswith(b"PAR1"):
        return "parquet"
    if (compression := detect(head)) == "gzip":
        with suppress(zlib.error):  # Reading will report the damage.
            head = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(head, TELLING_BYTES)
    head = head[:TELLING_BYTES]
    if not head or compression == "zlib" or looks_of(head) != "text":
        return "tfrecord"
    start = head.decode(json.detect_encoding(head), "replace").lstrip()
    return "jsonl" if start[:1] in ("{", "[") else "csv"


def looks_of(head: bytes) -> str | None:
    """What a file that starts so seems to hold, which is "text" in any encoding."""
    if mended_length(head) is not None:
        return "TFRecord data"
    as_text = lookalike(head.decode(encoding := json.detect_encoding(head), "replace").encode())
    return lookalike(head) or as_text if encoding == "utf-8" else as_text
