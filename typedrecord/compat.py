"""Stand-ins for other libraries' readers and writers, so that only the import line changes."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Final, Self, TypeGuard

import numpy as np
from numpy.typing import NDArray

from typedrecord._errors import DecodeError
from typedrecord._faults import Fault
from typedrecord._files.reader import Reader
from typedrecord._files.writer import Writer
from typedrecord._records.codec import Codec
from typedrecord._storage.sources import PathLike
from typedrecord._wire.examples.codec import Learner

__all__ = [
    "ArrayReader",
    "TFRecordCompressionType",
    "TFRecordOptions",
    "TFRecordWriter",
    "tf_record_iterator",
]

Arrays = dict[str, NDArray[Any]]
AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_NO_LIMIT = sys.maxsize  # TensorFlow has none on a record's size.


class TFRecordCompressionType:
    """The numbers that stand for "", "ZLIB" and "GZIP"."""

    NONE: Final = 0
    ZLIB: Final = 1
    GZIP: Final = 2


@dataclass(eq=False)  # So that it is hashable, as TensorFlow's is.
class TFRecordOptions:
    """The arguments of `tf.io.TFRecordOptions`.

    `compression_type` and `compression_level` apply, and `window_bits` chooses between zlib and
    gzip as it does in TensorFlow. The other arguments only tune the compressor, and have no effect
    here. Raises ValueError for an unknown `compression_type`.
    """

    compression_type: str | int | TFRecordOptions | None = None
    flush_mode: int | None = None
    input_buffer_size: int | None = None
    output_buffer_size: int | None = None
    window_bits: int | None = None
    compression_level: int | None = None
    compression_method: int | None = None
    mem_level: int | None = None
    compression_strategy: int | None = None

    def __post_init__(self) -> None:
        self.get_compression_type_string(self.compression_type)

    @classmethod
    def get_compression_type_string(cls, options: str | int | TFRecordOptions | None) -> str:
        """Return "", "ZLIB" or "GZIP". Raises ValueError if `options` means none of them."""
        if _is_options(options):
            return cls.get_compression_type_string(options.compression_type)
        for number, name in enumerate(("", "ZLIB", "GZIP")):
            if (options or "") in (number, name):
                return name
        raise ValueError(f"compression_type is {options!r}; it can be 'GZIP', 'ZLIB' or ''")


def _is_options(options: object) -> TypeGuard[TFRecordOptions]:
    """Ours or TensorFlow's own, which code that has moved only in part still makes."""
    return hasattr(options, "compression_type")


class TFRecordWriter:
    """Writes payloads straight to `path`, as `tf.io.TFRecordWriter` does.

    Only `options` decides on compression; the file's suffix does not. Raises ValueError for a wrong
    option, and OSError if the file cannot be created.
    """

    def __init__(self, path: AnyPath, options: str | int | TFRecordOptions | None = None) -> None:
        options = options if _is_options(options) else TFRecordOptions(options)
        name, bits = TFRecordOptions.get_compression_type_string(options), options.window_bits
        if name and bits is not None:
            if bits not in (*range(8, 16), *range(24, 32)):
                allowed = "8 to 15 (zlib) or 24 to 31 (gzip)"
                raise ValueError(f"window_bits is {bits!r}; it can be {allowed}")
            name = "ZLIB" if bits < 16 else "GZIP"
        self._writer = Writer(
            os.fsdecode(path),
            bytes,
            compression=name,
            compression_level=options.compression_level,
            mode="live",
            fsync=False,
            max_record_bytes=_NO_LIMIT,
        )

    def write(self, record: bytes | bytearray | str) -> None:
        """Write one record; text is stored as UTF-8.

        Raises EncodeError for any other type, OSError if storing fails, and ValueError once closed.
        """
        self._writer.write(record.encode() if isinstance(record, str) else record)  # type: ignore[arg-type]

    def flush(self) -> None:
        """Make the records so far readable. Raises OSError, or ValueError once closed."""
        self._writer.flush()

    def close(self) -> None:
        """Finish the file. Closing again does nothing. Raises OSError if storing fails."""
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._writer.__exit__(*exception)


def tf_record_iterator(
    path: AnyPath, options: str | int | TFRecordOptions | None = None
) -> Iterator[bytes]:
    """Iterate over the payloads of the file at `path`.

    `options` gives the compression, and without it that is found from the content.

    Raises FileNotFoundError or ValueError at once, and CorruptRecordError while iterating.
    """
    compression = TFRecordOptions.get_compression_type_string(options) or "auto"
    name = os.fsdecode(path)
    return iter(Reader(name, bytes, compression=compression, max_record_bytes=_NO_LIMIT))


class ArrayReader(Iterator[Arrays]):
    """Iterates once over a file's Examples, each as a dict of 1-D arrays, as rustfrecord does.

    An array is int64, float32, or uint8 for a bytes value. A Feature with no kind is an empty
    float32 array.

    Args:
        filename: the file.
        compressed: whether it is gzip.
        features: the keys to keep, of those that a record has. None or empty keeps them all.

    Raises:
        FileNotFoundError: there is no such file.
        DecodeError: a kept feature has several bytes values, or is a feature list.
        CorruptRecordError: the file is damaged, or `compressed` is wrong.
    """

    def __init__(
        self, filename: PathLike, compressed: bool, features: Iterable[str] | None = None
    ) -> None:
        wanted = list(() if features is None else features)
        if isinstance(features, str) or not all(isinstance(key, str) for key in wanted):
            raise TypeError(f"features is {features!r}; it must be a list of keys, each a str")
        codec = Codec[Arrays](pack=_cannot_pack, unpack=partial(_unpack, Learner(wanted)))
        self._reader = Reader(filename, codec, compression="gzip" if compressed else None)

    def __next__(self) -> Arrays:
        if (record := self._reader.read_sample()) is None:
            raise StopIteration
        return record


def _cannot_pack(record: Arrays) -> bytes:
    raise TypeError("an ArrayReader only reads")


def _unpack(learner: Learner, payload: bytes) -> Arrays:
    try:
        cells = learner.decode(payload)
    except Fault as fault:
        raise DecodeError(
            f"{fault.key!r} is a feature list, which one array cannot hold: "
            "read it with a model that uses Steps(), or leave it out of `features`",
            field=fault.key,
        ) from None
    for key, cell in cells.items():
        if type(cell) is np.ndarray:
            continue
        if cell is None:
            cells[key] = np.zeros(0, np.float32)
        elif len(cell) <= 1:  # A copy, so that it is writable.
            cells[key] = np.frombuffer(bytearray(cell[0] if cell else b""), np.uint8)
        else:
            raise DecodeError(
                f"feature {key!r} has {len(cell):,} bytes values, and one array holds only one: "
                "read it with a list[bytes] field, or leave it out of `features`",
                field=key,
            )
    return cells
