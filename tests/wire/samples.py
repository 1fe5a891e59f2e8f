"""Files built without the library, and ways to read them that catch what is raised."""

import gzip
import io
import itertools
import struct
import subprocess
import sys
import textwrap
import zlib
from pathlib import Path

from crc32c import crc32c

import typedrecord as tr
from typedrecord import TypedRecordError

PAYLOADS = [bytes([65 + n]) * size for n, size in enumerate([5, 0, 1, 40, 300, 17, 64, 3])]
COMPRESSORS = {
    "none": bytes,
    "gzip": lambda data: gzip.compress(data, mtime=0),
    "zlib": zlib.compress,
}


def _masked(data):
    crc = crc32c(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)


def header(length):
    return struct.pack("<Q", length) + _masked(struct.pack("<Q", length))


def framed(payloads):
    return b"".join(header(len(payload)) + payload + _masked(payload) for payload in payloads)


def boundaries(payloads):
    return [0, *itertools.accumulate(len(payload) + 16 for payload in payloads)]


def numbered(count, start=0):
    return [b"record %d" % n for n in range(start, start + count)]


def flipped(data, position, bit=0):
    return data[:position] + bytes([data[position] ^ 1 << bit]) + data[position + 1 :]


def saved(path, payloads, compression="none"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(COMPRESSORS[compression](framed(payloads)))
    return path


def read(source, **options):
    return list(tr.Reader(source, bytes, **options))


def until_error(records):
    """The records that came, and the error that followed them or None."""
    found = []
    try:
        for record in records:
            found.append(record)
    except TypedRecordError as error:
        return found, error
    return found, None


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


class Trickle:
    """A stream that cannot seek, and gives its bytes in pieces of the given sizes."""

    def __init__(self, data, sizes):
        self._data = io.BytesIO(data)
        self._sizes = itertools.cycle(sizes)

    def read(self, size):
        return self._data.read(min(size, next(self._sizes)))


def run_python(code, *arguments):
    """Run code that needs a process of its own, with `sys` and `tr` imported."""
    script = "import sys, typedrecord as tr\n" + textwrap.dedent(code)
    command = [sys.executable, "-c", script, *map(str, arguments)]
    root = Path(tr.__file__).parent.parent
    return subprocess.run(command, capture_output=True, text=True, cwd=root, timeout=120)
