"""What every kind of table gives, rows of values by column name, and each column's field."""

from __future__ import annotations

import functools
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import IO, Any, NamedTuple

from typedrecord._errors import DecodeError, SchemaError, printable
from typedrecord._files.fault_policy import FaultPolicy, Report
from typedrecord._infer.survey import MAX_KEYS
from typedrecord._records.codec import Codec
from typedrecord._records.model import ModelCodec
from typedrecord._records.resolve import model_of
from typedrecord._schema import nodes
from typedrecord._tables.cells import loosely
from typedrecord._tables.formats import WrongRequestError
from typedrecord._wire.examples.slots import key_under

_log = logging.getLogger("typedrecord")

CopyRow = Callable[[Any], object]
"""Writes the `original` of a row to another table."""

FieldPath = tuple[str, ...]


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

    def typed_model(self) -> ModelCodec[Any] | None:
        """The model, for work that goes field by field."""
        if (model := model_of(self.model)) or self.model is None:
            return model
        raise WrongRequestError("a table needs a model with fields, and this --model has none")


class Row(NamedTuple):
    table: TableFile
    number: int
    values: dict[str, Any]
    original: Any
    """The row as the file has it, in the form that the table's `copier` takes."""

    @property
    def place(self) -> str:
        return f"{self.table.unit} {self.number}"


class RowError(DecodeError):
    """A row that is malformed, or that does not fit the model."""

    number: int
    unit: str
    original: Any


class ColumnHint(NamedTuple):
    """What a file says about how a column was stored, which its values cannot show."""

    key: str | None = None
    is_steps: bool = False
    tensor: nodes.Tensor | None = None
    lists_above: int = 0
    """How many levels of lists there are around each tensor."""


HintsByPath = Mapping[tuple[str, ...], ColumnHint]


class FlatTensor(list[Any]):
    """A tensor that a table holds flat. A list field takes it so, and an array field in shape."""

    shape: list[int]
    axes: list[int] | None


class TableFile(ABC):
    """One file, which can be read many times."""

    unit = "line"
    """What a row's number counts, from 1."""
    is_typed = False
    """Whether it can hold bytes, so that a text is never base64."""
    columns: Sequence[str] = ()
    """The names that it gives ahead of its rows."""

    def __init__(self, name: str, reading: Reading) -> None:
        self.name, self.reading = name, reading
        model = reading.typed_model()
        self.hides = model is not None and model.reporter.concealer.hides(None)

    @abstractmethod
    def rows(self, report: Report) -> Iterator[Row]:
        """A malformed row goes to `report`. Raises DecodeError if no more can be read."""

    @abstractmethod
    def heading(self) -> object:
        """Equal for two files whose rows can be copied into one."""

    @abstractmethod
    def copier(self, stream: IO[bytes], name: str) -> AbstractContextManager[CopyRow]:
        """Starts a table like this one in the stream, to copy some of these rows to."""

    def hints(self) -> HintsByPath:
        return {}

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


def check_width(columns: int, path: str) -> None:
    """For a table that comes with no model."""
    if columns > MAX_KEYS:
        raise SchemaError(f"there are over {MAX_KEYS:,} columns", path=path)


def remark(path: str, message: str) -> None:
    """Say something that is worth knowing, and harmless to ignore."""
    _log.warning("%s", printable(f"{path}: {message}"))


class FieldFinder:
    """Finds the field that a column stands for: by its dotted path or its key, then loosely.

    An inferred model has a field for each column, so `labels` names them and nothing else counts.
    """

    def __init__(self, struct: nodes.Struct, labels: Sequence[str] | None = None) -> None:
        found = list(_paths(struct, (), ""))
        self._types = {path: node for path, _, node in found}
        if labels is None:
            spellings = [(key, path) for path, key, _ in found]
            spellings += [(".".join(path), path) for path in self._types]
        else:
            spellings = [(label, (f.name,)) for label, f in zip(labels, struct.fields, strict=True)]
        self._exact = dict(spellings)
        self._loose: dict[str, set[FieldPath]] = {}
        for spelling, path in spellings:
            self._loose.setdefault(loosely(spelling), set()).add(path)
        for path, node in [((), struct), *self._types.items()]:
            if isinstance(node, nodes.Struct) and node.keeps_extras:
                self._exact[".".join((*path, nodes.EXTRA))] = (*path, nodes.EXTRA)
        self.keeps_extras = struct.keeps_extras
        self.find = functools.lru_cache(maxsize=1 << 15)(self._find)

    def _find(self, label: str) -> FieldPath | None:
        similar = self._loose.get(loosely(label), ())
        return self._exact.get(label) or (min(similar) if len(similar) == 1 else None)

    def has(self, label: str) -> bool:
        return self.find(label) is not None

    def type_of(self, label: str) -> nodes.Node | None:
        """What the column's field holds when it is not None."""
        return self._types.get(self.find(label) or ())


def _paths(
    struct: nodes.Struct, above: FieldPath, prefix: str, join: str = "/"
) -> Iterator[tuple[FieldPath, str, nodes.Node]]:
    for one in struct.fields:
        path, key = (*above, one.name), key_under(prefix, one.key, join)
        yield path, key, (inner := required(one.type))
        if isinstance(inner, nodes.Struct):
            yield from _paths(inner, path, key, join if one.join is None else one.join)


def required(node: nodes.Node) -> nodes.Node:
    node = nodes.in_box(node) or node
    return node.item if isinstance(node, nodes.Maybe) else node
