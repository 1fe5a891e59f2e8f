"""What every kind of table gives: rows of values, by the names of their columns."""

from __future__ import annotations

import gzip
import io
import json
import logging
import re
import unicodedata
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import tzinfo
from functools import lru_cache
from typing import IO, Any, NamedTuple, cast

from typedrecord._errors import CorruptRecordError, DecodeError, SchemaError, printable
from typedrecord._files.fault_policy import FaultPolicy, Report
from typedrecord._infer.survey import MAX_KEYS
from typedrecord._records.codec import Codec
from typedrecord._records.model import ModelCodec
from typedrecord._records.resolve import model_of
from typedrecord._schema import nodes
from typedrecord._storage.local import LocalPath
from typedrecord._tables.formats import WrongRequestError, looks_of, suffix_of
from typedrecord._wire.frames.compression import emptied, split_suffix
from typedrecord._wire.frames.lookalikes import PROTOBUF_TEXT, TELLING_BYTES

CopyRow = Callable[[Any], object]  # Writes the `original` of a row to another table.
FieldPath = tuple[str, ...]

_UNDECODED = re.compile("[\udc80-\udcff]")
_REMEDY = "save it as UTF-8, or name its encoding, as in --encoding cp1252"


@dataclass(frozen=True)
class Reading:
    """What the user says about the input. `faults` has what becomes of a row that does not fit."""

    model: Codec[Any] | None = None
    faults: FaultPolicy = field(default_factory=lambda: FaultPolicy("raise", "raise"))
    encoding: str | None = None
    header_line: int | None = None
    ignored: Sequence[str] = ()
    decimal: str | None = None
    date_format: str | None = None
    timezone: tzinfo | None = None
    left_out: set[str] = field(default_factory=set)  # Of `ignored`, those known not to be stored.
    # Each column that may stand for an ignored one, with that, and whether any row has them both.
    lookalikes: dict[tuple[str, str], bool] = field(default_factory=dict)

    def check_ignored(self) -> None:
        """Once all rows are read. Under a misspelled name, the column that was meant is stored."""
        if names := sorted(set(self.ignored) - self.left_out):
            remedy = "spell it as the table does, or drop that --ignore-column"
            raise SchemaError(f"there is no column {names[0]!r} to ignore: {remedy}")
        for (label, name), is_distinct in self.lookalikes.items():
            if not is_distinct:
                remedy = "give --ignore-column for it too, or convert those rows on their own"
                raise SchemaError(f"column {label!r} seems to be the ignored {name!r}: {remedy}")

    def typed_model(self) -> ModelCodec[Any] | None:
        """The model, for work that goes field by field."""
        if (model := model_of(self.model)) or self.model is None:
            return model
        raise WrongRequestError("a table needs a model with fields, and this --model has none")


class Row(NamedTuple):
    table: TableFile
    number: int
    values: dict[str, Any]
    original: Any  # The row as the file has it, in the form that the table's `copier` takes.

    @property
    def place(self) -> str:
        return f"{self.table.unit} {self.number}"


class RowError(DecodeError):
    """A row that is malformed, or that does not fit the model."""

    number: int
    unit: str
    original: Any


class ColumnHint(NamedTuple):
    """What a file says about how a column was stored, which its values cannot show.

    A Parquet footer holds these, under these names.
    """

    path: FieldPath
    key: str | None = None
    steps: bool = False
    lists: int = 0  # How many levels of lists there are around each tensor.
    dtype: str | None = None
    shape: nodes.Shape | None = None


Hints = dict[FieldPath, ColumnHint]


class TableFile(ABC):
    """One file, which can be read many times."""

    unit = "line"  # What a row's number counts, from 1.
    is_typed = False  # Whether it can hold bytes, so that a text is never base64.
    spells_json = False  # Whether it is known to hold the JSON text of a field that is stored so.
    columns: Sequence[str] = ()  # The names that it gives ahead of its rows.
    heading: Any  # Equal for two files whose rows can be copied into one.

    def __init__(self, file: LocalPath, reading: Reading, from_folders: dict[str, Any]) -> None:
        self.file, self.name, self.reading = file, file.name, reading
        self.from_folders = from_folders  # The values that its ``key=value`` folders give.
        self.model = reading.typed_model()
        self.hides = self.model is not None and self.model.reporter.concealer.hides(None)

    @abstractmethod
    def rows(self, report: Report) -> Iterator[Row]:
        """A malformed row goes to `report`. Raises DecodeError if no more can be read."""

    @abstractmethod
    def copier(self, stream: IO[bytes], format: str, stack: ExitStack) -> CopyRow:
        """Starts a table like this one, to copy rows to. It is finished when the stack ends."""

    def hints(self) -> Hints:
        return {}

    def beside(self, labels: Iterable[str]) -> dict[str, Any]:
        """The folders' columns that are not among a row's own."""
        own = set(map(loosely, labels))
        return {key: value for key, value in self.from_folders.items() if loosely(key) not in own}

    def shown(self, quotation: str) -> str:
        """Whatever a message quotes from a row that has not reached the model goes through here."""
        return "(not shown, since the model hides its values)" if self.hides else quotation

    def refusal(self, cause: str, rule: str = "value_error", key: str | None = None) -> DecodeError:
        """For the whole file, which skipping rows must not get past."""
        return DecodeError(cause, path=self.name)._because(rule, cause, key=key)

    def error(
        self, number: int, cause: str, column: str | None = None, original: Any = None
    ) -> RowError:
        where = f"{self.unit} {number}" + ("" if column is None else f", column {column!r}")
        error = RowError(f"{where}: {cause}", path=self.name)
        error.number, error.unit, error.original = number, self.unit, original
        return error._because("malformed_row", cause, key=column)


class TextTable(TableFile):
    """Raises DecodeError if it is not text in the user's encoding, or else in UTF-8, 16 or 32."""

    def __init__(self, file: LocalPath, reading: Reading, from_folders: dict[str, Any]) -> None:
        super().__init__(file, reading, from_folders)
        if file.size() == 0 and split_suffix(file.base_name)[1]:
            raise emptied(file.name)
        with self._bytes() as stream:
            head = stream.read(TELLING_BYTES)
        looks = PROTOBUF_TEXT if suffix_of(file.base_name) == ".pbtxt" else looks_of(head)
        if reading.encoding is None and looks not in (None, "text"):
            raise self.refusal(f"this is not a table in text; it looks like {looks}")
        self._encoding = reading.encoding or json.detect_encoding(head)

    def lines(self) -> Iterator[str]:
        """Each with its own line end."""
        number = 0
        try:
            with self._bytes() as stream:
                # Escaped, since a strict decoder fails a whole buffer ahead of the line to name.
                text = io.TextIOWrapper(stream, self._encoding, "surrogateescape", newline="")
                for number, line in enumerate(text, 1):
                    if not line.isascii() and _UNDECODED.search(line):
                        raise self.refusal(f"line {number} is not {self._encoding}: {_REMEDY}")
                    yield line if number > 1 else line.removeprefix("\ufeff")
        except UnicodeError as error:
            cause = f"the text after line {number} is not {self._encoding} ({error})"
            raise self.refusal(f"{cause}: {_REMEDY}") from None

    @contextmanager
    def _bytes(self) -> Iterator[IO[bytes]]:
        with io.BufferedReader(self.file.reading(), 1 << 16) as stream:
            is_gzip = stream.peek(2).startswith(b"\x1f\x8b")
            try:
                yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if is_gzip else stream
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                cause = f"the gzip data is damaged: {error}"
                raise CorruptRecordError(cause, path=self.name) from None


@lru_cache(maxsize=1 << 12)
def loosely(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name


def check_width(columns: int, path: str) -> None:
    """For a table that comes with no model."""
    if columns > MAX_KEYS:
        raise SchemaError(f"there are over {MAX_KEYS:,} columns", path=path)


def remark(path: str, message: str) -> None:
    """Say something that is worth knowing, and harmless to ignore."""
    logging.getLogger("typedrecord").warning("%s", printable(f"{path}: {message}"))
