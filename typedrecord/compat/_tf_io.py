"""TensorFlow's names for writing and reading raw records."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import TracebackType
from typing import Final, Self, TypeGuard

from typedrecord._files.reader import Reader
from typedrecord._files.writer import Writer

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_NO_LIMIT = sys.maxsize  # TensorFlow has none on a record's size.


class TFRecordCompressionType:
    """The numbers that stand for "", "ZLIB" and "GZIP"."""

    NONE: Final = 0
    ZLIB: Final = 1
    GZIP: Final = 2


_NAMES = {
    TFRecordCompressionType.NONE: "",
    TFRecordCompressionType.ZLIB: "ZLIB",
    TFRecordCompressionType.GZIP: "GZIP",
}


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
        for number, name in _NAMES.items():
            if (options or "") in (number, name):
                return name
        raise ValueError(f"compression_type is {options!r}; it can be 'GZIP', 'ZLIB' or ''")


def _is_options(options: object) -> TypeGuard[TFRecordOptions]:
    """Ours or TensorFlow's own, which code that has moved only in part still makes."""
    return hasattr(options, "compression_type")


def _compression(options: TFRecordOptions) -> str:
    name, bits = TFRecordOptions.get_compression_type_string(options), options.window_bits
    if not name or bits is None:
        return name
    if bits not in (*range(8, 16), *range(24, 32)):
        raise ValueError(f"window_bits is {bits!r}; it can be 8 to 15 (zlib) or 24 to 31 (gzip)")
    return "ZLIB" if bits < 16 else "GZIP"


class TFRecordWriter:
    """Writes payloads straight to `path`, as `tf.io.TFRecordWriter` does.

    Only `options` decides on compression; the file's suffix does not. Raises ValueError for a wrong
    option, and OSError if the file cannot be created.
    """

    def __init__(self, path: AnyPath, options: str | int | TFRecordOptions | None = None) -> None:
        options = options if _is_options(options) else TFRecordOptions(options)
        self._writer = Writer(
            os.fsdecode(path),
            bytes,
            compression=_compression(options),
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

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._writer.__exit__(kind, error, traceback)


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
