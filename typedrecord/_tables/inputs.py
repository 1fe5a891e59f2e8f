"""What is converted. Both kinds of input give payloads, so every record is checked alike."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

from typedrecord._errors import EncodeError, FaultDetails, SchemaError
from typedrecord._faults import Fault, as_fault, brief, spell
from typedrecord._files.decoding import Runs
from typedrecord._files.fault_policy import FaultPolicy, Report
from typedrecord._files.plan import Plan
from typedrecord._infer.fields import with_whole_floats
from typedrecord._infer.inference import RAISE, survey_of
from typedrecord._models.schema import Schema
from typedrecord._records.codec import Codec
from typedrecord._records.diagnosis import details_of, faults_in_plain
from typedrecord._records.model import ModelCodec
from typedrecord._records.resolve import codec_for, model_codec, model_of
from typedrecord._schema import nodes
from typedrecord._sets.schemas import declared_schema, declares_verified
from typedrecord._storage.local import LocalPath
from typedrecord._storage.locations import Input
from typedrecord._tables import dates
from typedrecord._tables.delimited import DelimitedTable
from typedrecord._tables.formats import (
    SEPARATORS,
    Format,
    WrongRequestError,
    format_to_read,
)
from typedrecord._tables.guessing import guess_schema
from typedrecord._tables.jsonlines import JsonTable
from typedrecord._tables.parsing import Parsers
from typedrecord._tables.records import records_in
from typedrecord._tables.rows import (
    ColumnHint,
    FieldFinder,
    HintsByPath,
    Row,
    RowError,
    TableFile,
    TableOptions,
    remark,
)
from typedrecord._tables.scalars import Parse
from typedrecord._tables.spelling import View
from typedrecord._wire.payloads import Payloads
from typedrecord._wire.scanner import FrameRun

BATCH_RECORDS = 256


@dataclass(frozen=True)
class Reading:
    """How to take the input. `faults` says what becomes of a row or record that does not fit."""

    model: Codec[Any] | None = None
    options: TableOptions = field(default_factory=TableOptions)
    faults: FaultPolicy = field(default_factory=lambda: FaultPolicy("raise", "raise"))

    def typed_model(self) -> ModelCodec[Any] | None:
        """The model, for work that goes field by field."""
        if (model := model_of(self.model)) or self.model is None:
            return model
        raise WrongRequestError("a table needs a model with fields, and this --model has none")


class RecordFiles:
    """TFRecord input."""

    format: Format = "tfrecord"

    def __init__(self, plan: Plan, reading: Reading) -> None:
        self._plan = plan
        self.reading = reading

    def schema(self) -> Any:
        """What a manifest of the copies should say."""
        return self.reading.model or declared_schema(self._plan.sources) or bytes

    def vouches_for_schema(self) -> bool:
        """Whether `schema` has checked the payloads, or does as they are read."""
        return self.reading.model is not None or declares_verified(self._plan.sources)

    def view(self) -> View:
        if model := self.reading.typed_model():
            return View(model)
        return View.by_key(survey_of(self._plan), declared_schema(self._plan.sources))

    def runs(self) -> Runs:
        return self._plan.runs(RAISE)

    def payloads(self) -> Iterator[bytes]:
        """As they are, so that features which the model leaves out are kept."""
        codec: Codec[Any] = self.reading.model or codec_for(bytes)

        def checked(payload: bytes) -> bytes:
            codec.unpack(payload)
            return payload

        copier = Codec(pack=bytes, unpack=checked)
        return records_in(self.runs(), copier, self.reading.faults.report)


class TableFiles:
    """CSV, TSV, JSON Lines or Parquet input, in local files."""

    def __init__(self, files: list[Input], reading: Reading) -> None:
        self.reading = reading
        self.format = format_to_read(files[0])
        self.tables = [self._open(file) for file in files]

    @cached_property
    def _typing(self) -> tuple[ModelCodec[Any], list[str] | None]:
        """The model, and the columns that it was inferred from, if it was."""
        if model := self.reading.typed_model():
            return model, None
        schema, labels = self.guess()
        return model_codec(schema.to_model()), labels

    def _open(self, file: Input) -> TableFile:
        found, reading = format_to_read(file), self.reading
        if found == "tfrecord":
            raise WrongRequestError(f"{file.name} is not a table, as the other inputs are")
        assert isinstance(file, LocalPath)
        if found == "parquet":
            from typedrecord._tables.parquet import ParquetTable

            return ParquetTable(file)
        if found == "jsonl":
            return JsonTable(file, encoding=reading.options.encoding)
        model = reading.typed_model()
        fields = None if model is None else FieldFinder(model.root)
        return DelimitedTable(file, SEPARATORS[found], reading.options, fields)

    def guess(self, max_rows: int | None = None) -> tuple[Schema, list[str]]:
        # Rows that are to be skipped are reported when they are converted, not twice.
        report: Report = RAISE if self.reading.faults.on_invalid == "raise" else lambda error: None

        def rows() -> Iterator[Row]:
            return islice(chain.from_iterable(t.rows(report) for t in self.tables), max_rows)

        ignored = self.reading.options.ignored
        schema, labels = guess_schema(rows, self.tables[0].name, self._hints(), ignored)
        # A row that was not looked at may have more digits.
        is_sample = max_rows is not None and sum(1 for _ in rows()) == max_rows
        return Schema(with_whole_floats(schema._root)) if is_sample else schema, labels

    def _hints(self) -> HintsByPath:
        agreed: dict[tuple[str, ...], ColumnHint] = {}
        for table in self.tables:
            for path, hint in table.hints().items():
                if agreed.setdefault(path, hint) != hint:
                    cause = f"column {'.'.join(path)!r} has another shape than in an earlier file"
                    raise SchemaError(f"{cause}: give a --model that fits both", path=table.name)
        return agreed

    def schema(self) -> Schema:
        return self._typing[0]._schema

    def view(self) -> View:
        return View(*self._typing)

    def runs(self) -> Runs:
        payloads, count = self.payloads(), 0
        while some := list(islice(payloads, BATCH_RECORDS)):
            yield FrameRun(
                Payloads.join(some), self.tables[0].name, range(count, count + len(some)), 0
            )
            count += len(some)

    def payloads(self) -> Iterator[bytes]:
        options = self.reading.options
        if self.reading.model is None and (options.date_format or options.timezone):
            remark(self.tables[0].name, "dates stay text, since no --model declares them")
        for table in self.tables:
            yield from Importer(table, *self._typing, options).payloads(self.reading.faults.report)


def open_input(plan: Plan, reading: Reading) -> RecordFiles | TableFiles:
    files = plan.sources.files
    if any(format_to_read(file) != "tfrecord" for file in files):
        return TableFiles(files, reading)
    if reading.options.ignored:
        raise WrongRequestError("--ignore-column is for tables, and the input is TFRecord")
    return RecordFiles(plan, reading)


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
