"""The exceptions, and how they say where a fault lies."""

import inspect
import pickle
import re
import reprlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar

_LONGEST_WORD, _LONGEST_LINE = 500, 2000


class TypedRecordError(Exception):
    """The base of every error that typedrecord raises about data or schemas.

    `message` is the cause, and printing the error puts its place before that. Each attribute is
    also a keyword argument, and is None where it does not apply.

    Attributes:
        path: the file.
        record: the record's number in that file, from 0.
        offset: where the record's frame starts in the uncompressed stream.
        field: the path to the value, such as ``boxes[2].xmin``.
    """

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
        subject = shortened(printable(".".join(filter(None, (self._model, self.field)))))
        heading = ": ".join(filter(None, (", ".join(place), subject)))
        cause = shortened(str(self.args[0]))
        if not heading:
            return cause
        return f"{heading}\n  {cause}" if subject else f"{heading}: {cause}"


class SchemaError(TypedRecordError):
    """The schema cannot be stored, or cannot be used in the way that was asked."""


class FaultDetails(TypedDict):
    """One item of `errors()`."""

    field: str | None
    key: str | None
    type: str
    msg: str
    input: Any


class _ListsFaults:
    """What the errors about one record share."""

    if TYPE_CHECKING:
        args: tuple[Any, ...]
        field: str | None

    # A function until it is needed, since whoever skips bad records seldom asks for it.
    _faults: list[FaultDetails] | Callable[[], list[FaultDetails]] | None = None

    def errors(self) -> list[FaultDetails]:
        """Return every fault of the record, where the message gives only the first.

        Each is a dict of `field` (a path such as ``boxes[2].xmin``), `key` (the feature), `type`
        (the rule, by pydantic's name if it has one), `msg` and `input` (the bad value). `field`,
        `key` and `input` are None where they do not apply. The model's validators may run again.
        """
        if callable(self._faults):
            self._faults = self._faults()
        only = FaultDetails(
            field=self.field, key=None, type="value_error", msg=self.args[0], input=None
        )
        return [fault.copy() for fault in self._faults or [only]]

    def _explained_by(self, faults: Callable[[], list[FaultDetails]]) -> Self:
        self._faults = faults
        return self

    def _because(
        self, rule: str, msg: str | None = None, key: str | None = None, input: Any = None
    ) -> Self:
        """For an error with one fault."""
        msg = self.args[0] if msg is None else msg
        self._faults = [FaultDetails(field=self.field, key=key, type=rule, msg=msg, input=input)]
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """With the faults worked out, since the codec that finds them may not pickle."""
        faults = [fault | {"input": _picklable(fault["input"])} for fault in self.errors()]
        return type(self), self.args, vars(self) | {"_faults": faults}


def _picklable(value: Any) -> Any:
    try:
        pickle.dumps(value)
    except Exception:  # An object's own `__reduce__` can raise anything.
        return reprlib.repr(value)
    return value


class EncodeError(_ListsFaults, TypedRecordError):
    """A record was refused because it would not read back equal. Nothing of it was written."""


class DecodeError(_ListsFaults, TypedRecordError):
    """A record's bytes are intact, but do not fit the schema.

    Attributes:
        payload: the record's bytes, which a handler can write elsewhere. None if the error is not
            about one record.
    """

    payload: bytes | None = None


class CorruptRecordError(TypedRecordError):
    """The bytes are damaged, or are not TFRecord at all."""


class TruncatedFileError(CorruptRecordError):
    """The file ends before its data does."""


# A traceback then shows the name by which each can be caught.
for _public in (TypedRecordError, *TypedRecordError.__subclasses__(), TruncatedFileError):
    _public.__module__ = "typedrecord"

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


def shortened(message: str) -> str:
    """Cut the middle out of each very long word or line, such as a value quoted from a file."""
    if len(message) <= _LONGEST_WORD:
        return message
    message = re.sub(r"\S+", lambda word: _cut(word[0], _LONGEST_WORD, 40), message)
    return "\n".join(_cut(line, _LONGEST_LINE, 600) for line in message.split("\n"))


def _cut(text: str, longest: int, kept: int) -> str:
    if len(text) <= longest:
        return text
    return f"{text[:kept]}...({len(text) - 2 * kept:,} more characters)...{text[-kept:]}"


def callers_level() -> int:
    """The `stacklevel` that makes a warning point at the user's line, and not into this package."""
    level, frame = 0, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "typedrecord":
        level, frame = level + 1, frame.f_back
    return level


def describe(error: BaseException) -> str:
    """An exception from someone else's code, as the cause in one of ours."""
    return printable(f"{type(error).__name__}: {error}")
