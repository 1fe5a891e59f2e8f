"""What is converted. Both kinds of input give payloads, so every record is checked alike."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import islice
from typing import Any

from typedrecord._errors import E, EncodeError, FaultDetails, locate
from typedrecord._faults import Fault, brief, spell
from typedrecord._files.decoding import Runs, records_in
from typedrecord._files.partitions import Partition, elements_of, partition_of, scalars_of
from typedrecord._files.plan import Plan
from typedrecord._infer.inference import RAISE, survey_of, with_found_partitions
from typedrecord._records.codec import Codec
from typedrecord._records.model import ModelCodec
from typedrecord._records.resolve import codec_for, model_codec, model_of, stream_codec
from typedrecord._sets.folders import final_location
from typedrecord._sets.schemas import declared_schema, declares_verified
from typedrecord._storage.local import LocalPath
from typedrecord._storage.locations import Input, Location
from typedrecord._tables.delimited import DelimitedTable
from typedrecord._tables.formats import Format, WrongRequestError, format_to_read
from typedrecord._tables.guessing import guess_schema
from typedrecord._tables.jsonlines import JsonTable
from typedrecord._tables.parsing import Labels, RowParser
from typedrecord._tables.rows import Reading, Row, RowError, TableFile, remark
from typedrecord._tables.spelling import View, view_by_key
from typedrecord._wire.frames.scanner import CHUNK_BYTES, FrameRun
from typedrecord._wire.payloads import Payloads

BATCH_RECORDS = 256


class RecordFiles:
    """TFRecord input."""

    format: Format = "tfrecord"

    def __init__(self, plan: Plan, reading: Reading) -> None:
        self._plan, self.reading = plan if reading.model else with_found_partitions(plan), reading

    def declared(self) -> tuple[Codec[Any], bool]:
        """What a manifest of the copies should say, and whether the payloads are known to fit."""
        if self.reading.model:
            return self.reading.model, True
        sources = self._plan.sources
        return stream_codec(declared_schema(sources) or bytes), declares_verified(sources)

    def view(self, table: Format | None) -> View:
        if model := self.reading.typed_model():
            return View(model, None, table)
        return view_by_key(survey_of(self._plan), declared_schema(self._plan.sources), table)

    def runs(self) -> Runs:
        return self._plan.runs(RAISE)

    def payloads(self) -> Iterator[bytes]:
        """Only an older version's are packed again, so features that no field reads are kept."""
        codec: Codec[Any] = self.reading.model or codec_for(bytes)

        def checked(payload: bytes) -> bytes:
            codec.unpack(payload)
            return payload

        unpack = model.rewritten if (model := model_of(codec)) else checked
        return records_in(self.runs(), Codec(pack=bytes, unpack=unpack), self.reading.faults.report)


class TableFiles:
    """CSV, TSV, JSON Lines or Parquet input, in local files, each with its `folder_columns`."""

    def __init__(self, files: list[tuple[Input, dict[str, Any]]], reading: Reading) -> None:
        self.reading, self.format = reading, format_to_read(files[0][0])
        self.tables = [self._open(file, from_folders) for file, from_folders in files]

    def _open(self, file: Input, from_folders: dict[str, Any]) -> TableFile:
        if (found := format_to_read(file)) == "tfrecord":
            raise WrongRequestError(f"{file.name} is not a table, as the other inputs are")
        assert isinstance(file, LocalPath)
        if found == "parquet":
            from typedrecord._tables.parquet import ParquetTable

            return ParquetTable(file, self.reading, from_folders)
        return (JsonTable if found == "jsonl" else DelimitedTable)(file, self.reading, from_folders)

    @cached_property
    def _typing(self) -> tuple[ModelCodec[Any], Labels]:
        if model := self.reading.typed_model():
            return model, None
        schema, labels = guess_schema(self.tables, None)
        return model_codec(schema.to_model()), labels

    def declared(self) -> tuple[Codec[Any], bool]:
        return self._typing[0], True

    def view(self, table: Format) -> View:
        return View(*self._typing, table)

    def runs(self) -> Runs:
        payloads, name, count = self.payloads(), self.tables[0].name, 0
        while some := list(islice(payloads, BATCH_RECORDS)):
            yield _RowRun(Payloads.join(some), name, range(count, count + len(some)), 0)
            count += len(some)

    def payloads(self) -> Iterator[bytes]:
        if self.reading.model is None and (self.reading.date_format or self.reading.timezone):
            remark(self.tables[0].name, "dates stay text, since no --model declares them")
        for table in self.tables:
            yield from _payloads_of(table, *self._typing)


class _RowRun(FrameRun):
    def locate(self, error: E, row: int) -> E:
        """These payloads are in no file, so they have no offsets."""
        return locate(error, self.path, self.records[row], None)


InputFiles = RecordFiles | TableFiles


def open_input(plan: Plan, reading: Reading) -> InputFiles:
    files = plan.sources.files
    if any(format_to_read(file) != "tfrecord" for file in files):
        return TableFiles(folder_columns(files, reading), reading)
    if reading.ignored:
        raise WrongRequestError("--ignore-column is for tables, and the input is TFRecord")
    return RecordFiles(plan, reading)


class LocalCopy(LocalPath):
    """It has the original's name, and is kept until the stack ends."""

    def __init__(self, original: Input, stack: ExitStack) -> None:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        super().__init__(original.name, os.path.join(folder, "input"))
        self.base_name = original.base_name
        self.remote = final_location(original) if original.is_remote else None
        with original.open() as stream, open(self.path, "wb") as copy:
            shutil.copyfileobj(stream, copy, CHUNK_BYTES)


def rereadable(file: Input, stack: ExitStack) -> Input:
    """A pipe, or a table that is not on this machine, is copied to a temporary file."""
    can_seek = file.size() is not None
    if can_seek and (isinstance(file, LocalPath) or format_to_read(file) == "tfrecord"):
        return file
    return LocalCopy(file, stack)


def home_of(file: Input) -> Location | None:
    """Where the user keeps it. None for a pipe."""
    return file.remote if isinstance(file, LocalCopy) else final_location(file)


def folder_columns(files: list[Input], reading: Reading) -> list[tuple[Input, dict[str, Any]]]:
    """Each table, with the values that its ``key=value`` folders give."""
    homes = list(map(home_of, files))
    found = [partition_of(home, only_adjacent=True) if home else {} for home in homes]
    elements = elements_of(found)
    if model := model_of(reading.model):  # It needs no field for a value that all the files share.
        elements = dict.fromkeys({*scalars_of(model.root), *varying_keys(found)}, "str")
        found = [partition_of(home) if home else {} for home in homes]

    def typed(key: str, text: str | None) -> Any:
        return int(text) if text and elements[key] == "int" else text

    return [
        (file, {key: typed(key, text) for key, text in partition.items() if key in elements})
        for file, partition in zip(files, found, strict=True)
    ]


def varying_keys(partitions: list[Partition]) -> set[str]:
    first, *others = (partition.items() for partition in partitions or [{}])
    return {key for other in others for key, _ in first ^ other}


def _payloads_of(table: TableFile, codec: ModelCodec[Any], labels: Labels) -> Iterator[bytes]:
    """Each row is parsed to a plain record, validated by the model, and packed."""
    parser = RowParser(codec, labels, table)
    finder, report = parser.finder, table.reading.faults.report

    def column_of(row: Row, field: str) -> str | None:
        for label in row.values:
            path = ".".join(finder.find(label) or ())
            if path and field.startswith(path) and field[len(path) :][:1] in ("", ".", "["):
                return label
        return None

    def details(row: Row, fault: Fault) -> FaultDetails:
        key = fault.key or column_of(row, spell(fault.path))
        return codec.reporter.concealer.details(fault, spell(fault.path) or None, key)

    def all_details(row: Row) -> list[FaultDetails]:
        faults = codec.reporter.faults_in(parser.plain(row.values, collect=True))
        return [details(row, fault) for fault in faults]

    def refusal(row: Row, field: str | None, cause: str) -> RowError:
        label = column_of(row, field or "")
        if label is None:
            cause = f"field {field!r}: {cause}" if field else cause
        elif field != ".".join(finder.find(label) or ()):
            cause = f"at {field}: {cause}"
        return table.error(row.number, cause, label, row.original)

    table.reading.left_out.update(table.columns)
    if strays := parser.strays(table.columns, finder):
        if not table.hides or table.is_typed:
            raise table.refusal(strays.cause, strays.rule, strays.key)
        # A row of values that names one field may have passed for the header.
        named = brief(list(filter(finder.has, table.columns)))
        cause = f"in the header, only {named} match a field. If the file has no header, add one"
        raise table.refusal(f"{cause}. Leave other columns out with --ignore-column", strays.rule)
    for row in table.rows(report):
        try:
            payload = codec.pack(codec.build(parser.plain(row.values)))
        except Fault as fault:
            first = details(row, fault)
            error = refusal(row, first["field"], first["msg"])
            error._explained_by(partial(all_details, row))
        except EncodeError as unfit:
            error = refusal(row, unfit.field, unfit.args[0])._explained_by(unfit.errors)
        except RecursionError:
            error = refusal(row, None, "a value is nested too deeply")
        else:
            yield payload
            continue
        report(error)  # Out here it has no context, which could show a hidden value.
