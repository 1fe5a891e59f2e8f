"""What is converted. Both kinds of input give payloads, so every record is checked alike."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from typing import Any

from typedrecord._base.payloads import Payloads
from typedrecord._codec.base import Codec
from typedrecord._codec.model import ModelCodec
from typedrecord._codec.resolve import codec_for, model_codec
from typedrecord._convert.delimited import DelimitedTable
from typedrecord._convert.formats import (
    SEPARATORS,
    WrongRequestError,
    format_to_read,
)
from typedrecord._convert.guessing import guess_schema
from typedrecord._convert.jsonlines import JsonTable
from typedrecord._convert.parsing import Names, payloads_of
from typedrecord._convert.records import records_in
from typedrecord._convert.rows import Table
from typedrecord._convert.views import View
from typedrecord._framing.scanner import FrameRun
from typedrecord._infer.inference import RAISE, declared_schema, survey_of
from typedrecord._models.schema import Schema
from typedrecord._reader.decoding import Runs
from typedrecord._reader.faults import FaultPolicy, Report
from typedrecord._reader.plan import Plan
from typedrecord._streams.local import LocalPath
from typedrecord._streams.locations import Input

BATCH_RECORDS = 256


@dataclass(frozen=True)
class Reading:
    """How to take the input. `faults` says what becomes of a row or record that does not fit."""

    model: Codec[Any] | None = None
    encoding: str | None = None
    decimal: str | None = None
    faults: FaultPolicy = field(default_factory=lambda: FaultPolicy("raise", "raise"))

    def typed_model(self) -> ModelCodec[Any] | None:
        """The model, for work that goes field by field."""
        if self.model is None or isinstance(self.model, ModelCodec):
            return self.model
        raise WrongRequestError("a table needs a model with fields, and this --model has none")


class RecordFiles:
    """TFRecord input."""

    def __init__(self, plan: Plan, reading: Reading) -> None:
        self._plan = plan
        self.reading = reading

    def schema(self) -> Any:
        """What a manifest of the copies should say."""
        return self.reading.model or declared_schema(self._plan.sources) or bytes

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
        self._tables = [self._open(file) for file in files]

    @cached_property
    def _model(self) -> ModelCodec[Any]:
        return self.reading.typed_model() or model_codec(self.guess().to_model())

    def _open(self, file: Input) -> Table:
        found, reading = format_to_read(file), self.reading
        if found == "tfrecord":
            raise WrongRequestError(f"{file.name} is not a table, as the other inputs are")
        assert isinstance(file, LocalPath)
        if found == "parquet":
            from typedrecord._convert.parquet import ParquetTable

            return ParquetTable(file)
        if found == "jsonl":
            return JsonTable(file, encoding=reading.encoding)
        model = reading.typed_model()
        names = None if model is None else Names(model._schema._root)
        return DelimitedTable(
            file,
            SEPARATORS[found],
            encoding=reading.encoding,
            decimal=reading.decimal,
            is_field=None if names is None else lambda cell: names.find(cell) is not None,
        )

    def guess(self, max_rows: int | None = None) -> Schema:
        # Rows that are to be skipped are reported when they are converted, not twice.
        report: Report = RAISE if self.reading.faults.on_invalid == "raise" else lambda error: None
        rows = chain.from_iterable(table.rows(report) for table in self._tables)
        return guess_schema(islice(rows, max_rows), self._tables[0].name)

    def schema(self) -> Schema:
        return self._model._schema

    def view(self) -> View:
        keys = [column.key for column in self.schema()._root.fields]
        return View(self._model, None if self.reading.model else keys)

    def runs(self) -> Runs:
        payloads, count = self.payloads(), 0
        while some := list(islice(payloads, BATCH_RECORDS)):
            yield FrameRun(
                Payloads.join(some), self._tables[0].name, range(count, count + len(some)), 0
            )
            count += len(some)

    def payloads(self) -> Iterator[bytes]:
        codec, is_inferred = self._model, self.reading.model is None
        for table in self._tables:
            yield from payloads_of(table, codec, self.reading.faults.report, is_inferred)


def open_input(plan: Plan, reading: Reading) -> RecordFiles | TableFiles:
    files = plan.sources.files
    if all(format_to_read(file) == "tfrecord" for file in files):
        return RecordFiles(plan, reading)
    return TableFiles(files, reading)
