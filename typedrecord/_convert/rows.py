"""What every kind of table gives: rows of values by column name."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from typedrecord._base.errors import DecodeError, printable
from typedrecord._reader.faults import Report

_log = logging.getLogger("typedrecord")


class Row(NamedTuple):
    table: Table
    number: int
    values: dict[str, Any]

    @property
    def place(self) -> str:
        return self.table.place(self.number)


class Table(ABC):
    """One file, which can be read many times."""

    name: str
    unit = "line"
    """What a row's number counts, from 1."""
    is_typed = False
    """Whether it can hold bytes, so that a text is never base64."""

    @abstractmethod
    def rows(self, report: Report) -> Iterator[Row]:
        """A malformed row goes to `report`. Raises DecodeError if no more can be read."""

    def place(self, number: int) -> str:
        return f"{self.unit} {number}"

    def error(self, number: int, cause: str, column: str | None = None) -> DecodeError:
        where = self.place(number) + ("" if column is None else f", column {column!r}")
        return DecodeError(f"{where}: {cause}", path=self.name)


def remark(path: str, message: str) -> None:
    """Say what was assumed about a file, or what was left out of it."""
    _log.warning("%s", printable(f"{path}: {message}"))
