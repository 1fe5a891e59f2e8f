"""The rows of a table as the payloads of a model's records."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import cached_property, partial
from typing import Any

from typedrecord._errors import EncodeError, FaultDetails
from typedrecord._faults import Fault, as_fault, brief, spell
from typedrecord._files.fault_policy import Report
from typedrecord._records.diagnosis import details_of, faults_in_plain
from typedrecord._records.model import ModelCodec
from typedrecord._schema import nodes
from typedrecord._tables import dates
from typedrecord._tables.matching import FieldFinder
from typedrecord._tables.parsing import Parsers
from typedrecord._tables.rows import Row, RowError, TableFile, TableOptions
from typedrecord._tables.scalars import Parse


class Importer:
    """Converts one table. `labels` are the columns that the model was inferred from, if it was."""

    def __init__(
        self,
        table: TableFile,
        codec: ModelCodec[Any],
        labels: Sequence[str] | None,
        options: TableOptions,
    ) -> None:
        self._table = table
        self._codec = codec
        self._finder = FieldFinder(codec.root, labels)
        self._settings = (codec.schema, labels, table.is_typed, options, self._date_orders)

    def payloads(self, report: Report) -> Iterator[bytes]:
        """A row that does not fit goes to `report`, with its line and column."""
        codec, parsers = self._codec, Parsers(*self._settings)
        parse = parsers.record()
        # This is no fault of any one row, so skipping rows must not get past it.
        if strays := parsers.strays(self._table.columns, self._finder, ""):
            raise self._table.header_error(strays)
        for row in self._table.rows(lambda error: report(self._concealed(error))):
            try:
                payload = codec.pack(codec.build(parse(row.values)))
            except Fault as fault:
                first = self._shown(row, fault)
                report(self._error(row, first["field"] or "", first["msg"]))
            except RecursionError:
                report(row.error("a value is nested too deeply"))
            except EncodeError as error:
                report(self._error(row, error.field or "", error.args[0], error.errors()))
            else:
                yield payload

    def _concealed(self, error: Any) -> Any:
        """The error of a malformed row quotes it."""
        if not (isinstance(error, RowError) and self._codec.reporter.concealer.hides(None)):
            return error
        cause = "the row is malformed, and the model hides its values: look at it in the file"
        return self._table.error(error.number, cause, original=error.original)

    def _error(
        self, row: Row, field: str, cause: str, details: list[FaultDetails] | None = None
    ) -> RowError:
        label = self._column_of(row, field)
        if label is None:
            cause = f"field {field!r}: {cause}" if field else cause
        elif field != ".".join(self._finder.find(label) or ()):
            cause = f"at {field}: {cause}"
        return row.error(cause, label)._explained_by(lambda: details or self._details(row))

    def _column_of(self, row: Row, field: str) -> str | None:
        for label in row.values:
            path = ".".join(self._finder.find(label) or ())
            if path and field.startswith(path) and re.match(r"$|[.\[]", field[len(path) :]):
                return label
        return None

    def _details(self, row: Row) -> list[FaultDetails]:
        faults = faults_in_plain(self._codec, self._parse_past_faults(row.values))
        return [self._shown(row, fault) for fault in faults]

    def _shown(self, row: Row, fault: Fault) -> FaultDetails:
        details = details_of(fault, fault.key or self._column_of(row, spell(fault.path)))
        return self._codec.reporter.concealer.details(fault, details)

    @cached_property
    def _parse_past_faults(self) -> Parse:
        return _ThoroughParsers(*self._settings).record()

    def _date_orders(self, path: str) -> dict[dates.Order, str]:
        return self._date_survey.orders.get(path, {})

    @cached_property
    def _date_survey(self) -> _DateSurvey:
        """One more pass over the table, which settles the order of all its dates."""
        survey = _DateSurvey(*self._settings)
        parse = survey.record()
        for row in self._table.rows(lambda error: None):
            survey.place = row.place
            with suppress(RecursionError):
                parse(row.values)
        return survey


class _ThoroughParsers(Parsers):
    """Goes on past a bad value, and leaves its Fault in its place."""

    def of(self, node: nodes.Node, path: str) -> Parse:
        return partial(_value_or_fault, super().of(node, path))

    def refuse(self, plain: dict[Any, Any], fault: Fault) -> None:
        plain[fault.path.pop(0) if fault.path else len(plain)] = fault


def _value_or_fault(parse: Parse, value: Any) -> Any:
    try:
        return parse(value)
    except (ValueError, Fault) as error:
        fault = as_fault(error)
        if fault.input is None:
            fault.input = str(value) if isinstance(value, str) else value
        return fault


class _DateSurvey(_ThoroughParsers):
    """Notes, for each date field, the first date that can be read only in each order."""

    def __init__(self, *settings: Any) -> None:
        super().__init__(*settings)
        self.orders: dict[str, dict[dates.Order, str]] = {}
        self.place = ""

    def scalar(self, node: nodes.Scalar, path: str) -> Parse:
        if node.choices:  # It may be the tag that chooses a union's member.
            return super().scalar(node, path)
        if node.stored_as.python_type not in (date, datetime):
            return lambda value: None
        shown = self.orders.setdefault(path, {})

        def note(value: Any) -> None:
            found = dates.readings(value) if isinstance(value, str) else {}
            if order := dates.only_order(found):
                shown.setdefault(order, f"{brief(value.strip())} ({self.place})")

        return note
