"""The exceptions, and how they say where a fault lies."""

from __future__ import annotations

import inspect
from typing import TypeVar


class TypedRecordError(Exception):
    """The base of every error that typedrecord raises about data or schemas.

    Attributes, each None where it does not apply:
        path: the file.
        record: the record's number in that file, from 0.
        offset: where the record's frame starts in the uncompressed stream.
        field: the path to the value, such as ``boxes[2].xmin``.
    """

    __module__ = "typedrecord"

    def __init__(
        self,
        message: str,
        *,
        path: str | None = None,
        record: int | None = None,
        offset: int | None = None,
        field: str | None = None,
    ) -> None:
        super().__init__(message)
        self.path = path
        self.record = record
        self.offset = offset
        self.field = field
        self._model: str | None = None

    def __str__(self) -> str:
        place = [printable(self.path)] if self.path is not None else []
        if self.record is not None:
            byte = "" if self.offset is None else f" (byte {self.offset:,})"
            place.append(f"record {self.record}{byte}")
        elif self.offset is not None:
            place.append(f"byte {self.offset:,}")
        subject = printable(".".join(filter(None, (self._model, self.field))))
        heading = ": ".join(filter(None, (", ".join(place), subject)))
        if not heading:
            return str(self.args[0])
        return f"{heading}\n  {self.args[0]}" if subject else f"{heading}: {self.args[0]}"


class SchemaError(TypedRecordError):
    """The schema cannot be stored, or cannot be used in the way that was asked."""

    __module__ = "typedrecord"


class EncodeError(TypedRecordError):
    """A record was refused because it would not read back equal. Nothing of it was written."""

    __module__ = "typedrecord"


class DecodeError(TypedRecordError):
    """A record's bytes are intact, but do not fit the schema."""

    __module__ = "typedrecord"


class CorruptRecordError(TypedRecordError):
    """The bytes are damaged, or are not TFRecord at all."""

    __module__ = "typedrecord"


class TruncatedFileError(CorruptRecordError):
    """The file ends before its data does."""

    __module__ = "typedrecord"


E = TypeVar("E", bound=TypedRecordError)


def locate(error: E, path: str | None, record: int | None, offset: int | None) -> E:
    """Add the position, which only the layer that reads or writes the file knows."""
    error.path, error.record, error.offset = path, record, offset
    return error


def name_model(error: E, model: str | None) -> E:
    """Make the message give the field as ``Model.field``."""
    error._model = model
    return error


def printable(text: str) -> str:
    """Escape whatever could drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def callers_level() -> int:
    """The `stacklevel` that makes a warning point at the user's line, and not into this package."""
    level, frame = 0, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "typedrecord":
        level, frame = level + 1, frame.f_back
    return level


def describe(error: BaseException) -> str:
    """An exception from someone else's code, as the cause in one of ours."""
    return printable(f"{type(error).__name__}: {error}")
