"""The rows of a table as the payloads of a model's records."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import cached_property, partial
from typing import Any

from typedrecord._base.errors import EncodeError, FaultDetails
from typedrecord._base.fault import Fault, as_fault, brief, spell
from typedrecord._codec.diagnosis import details_of, faults_in_plain
from typedrecord._codec.model import ModelCodec
from typedrecord._convert import dates
from typedrecord._convert.changes import Changes, copied
from typedrecord._convert.matching import FieldFinder
from typedrecord._convert.parsing import Parsers
from typedrecord._convert.rows import Row, RowError, TableFile, remark
from typedrecord._convert.scalars import Parse
from typedrecord._reader.faults import Report
from typedrecord._schema import nodes


class Importer:
    """Converts one table. `labels` are the columns that the model was inferred from, if it was."""

    def __init__(
        self,
        table: TableFile,
        codec: ModelCodec[Any],
        labels: Sequence[str] | None,
        date_options: dates.DateOptions,
    ) -> None:
        self._table = table
        self._codec = codec
        self._finder = FieldFinder(codec._schema._root, labels)
        self._changes = Changes(partial(remark, table.name), labels is not None)
        lists = (part.node for column in codec._schema.columns for part in column.lists)
        has_sets = any(node.container in ("set", "frozenset") for node in lists)
        self._may_change_values = codec._rechecks or has_sets
        leaves = nodes.leaves_in(codec._schema._root)
        self._has_arrays = any(isinstance(leaf, nodes.Tensor) for leaf in leaves)
        self._settings = (codec._schema, labels, table.is_typed, date_options, self._date_orders)

    def payloads(self, report: Report) -> Iterator[bytes]:
        """A row that does not fit goes to `report`, with its line and column."""
        parse = Parsers(*self._settings, self._changes).record()
        for row in self._table.rows(report):
            try:
                payload = self._pack(parse(row.values))
            except Fault as fault:
                report(self._error(row, spell(fault.path), fault.cause))
            except RecursionError:
                report(row.error("a value is nested too deeply"))
            except EncodeError as error:
                report(self._error(row, error.field or "", error.args[0], error.errors()))
            else:
                yield payload

    def _pack(self, plain: dict[str, Any]) -> bytes:
        codec = self._codec
        if not self._may_change_values:
            return codec.pack(codec._build(plain))
        record = codec._build(copied(plain))
        payload = codec.pack(record)
        stored = codec._binding.lower(record)
        # The quick comparison is of no use with arrays, which have no one answer to `==`.
        if self._has_arrays or not plain.items() <= stored.items():
            self._changes.compare(codec._schema._root, plain, stored)
        return payload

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
        return [
            details_of(fault, fault.key or self._column_of(row, spell(fault.path)))
            for fault in faults
        ]

    @cached_property
    def _parse_past_faults(self) -> Parse:
        return _ThoroughParsers(*self._settings, _unheard()).record()

    def note_reject(self, error: RowError) -> None:
        """For `orders_lost_in_rejects`. It passes over a row of another table."""
        if error.path == self._table.name and self._rejects_survey.orders:
            self._rejects_survey.add(error.values)

    def orders_lost_in_rejects(self) -> dict[str, dates.Order]:
        """The order of each field that the table settles, and that its rejects leave in doubt."""
        rejects = self._rejects_survey
        return {
            path: next(iter(shown))
            for path in rejects.orders
            if rejects.may_need_order(path) and not rejects.orders[path]
            if len(shown := self._date_orders(path)) == 1
        }

    @cached_property
    def _rejects_survey(self) -> _DateSurvey:
        return _DateSurvey(*self._settings, _unheard())

    def _date_orders(self, path: str) -> dict[dates.Order, str]:
        return self._date_survey.get(path, {})

    @cached_property
    def _date_survey(self) -> dict[str, dict[dates.Order, str]]:
        """One more pass over the table, which settles the order of all its dates."""
        survey = _DateSurvey(*self._settings, _unheard())
        for row in self._table.rows(lambda error: None):
            survey.add(row.values, row.place)
        return survey.orders


def _unheard() -> Changes:
    """For a second look at rows, whose warnings the first look gives."""
    return Changes(lambda message: None, is_inferred=False)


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
        self._doubtful: set[str] = set()
        self._place, self._has_malformed_row = "", False
        self._parse = self.record()

    def add(self, values: dict[str, Any] | None, place: str = "") -> None:
        """`values` is None for a malformed row."""
        self._place = place
        self._has_malformed_row |= values is None
        with suppress(RecursionError):
            self._parse(values or {})

    def may_need_order(self, path: str) -> bool:
        """Whether a date reads both ways, or might once it is mended."""
        return self._has_malformed_row or path in self._doubtful

    def scalar(self, node: nodes.Scalar, path: str) -> Parse:
        if node.choices:  # It may be the tag that chooses a union's member.
            return super().scalar(node, path)
        if node.stored_as.python_type not in (date, datetime):
            return lambda value: None
        shown = self.orders.setdefault(path, {})

        def note(value: Any) -> None:
            found = dates.readings(value) if isinstance(value, str) else {}
            if order := dates.only_order(found):
                shown.setdefault(order, f"{brief(value.strip())} ({self._place})")
            elif len(set(found.values())) != 1:
                self._doubtful.add(path)

        return note
