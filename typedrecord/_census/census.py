"""The one pass, which counts the fields and the faults.

It goes by batches of a model, or of the schema that a manifest or a TFDS folder declares, and
otherwise by a `Survey` of the features.
"""

import json
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.batcher import SizingBatcher
from typedrecord._batches.columns import object_array
from typedrecord._census.fields import Field, Sample
from typedrecord._errors import CorruptRecordError, DecodeError, SchemaError, TypedRecordError
from typedrecord._faults import SUBSCRIPT
from typedrecord._files.decoding import chained, reported
from typedrecord._files.fault_policy import Report
from typedrecord._files.plan import Plan
from typedrecord._files.reader import SpanReader
from typedrecord._files.scan import Events
from typedrecord._infer.fields import scalar_for
from typedrecord._infer.inference import with_found_partitions
from typedrecord._infer.survey import FeatureId, OtherMessageError, Sighting, Survey
from typedrecord._models.schema import Schema, layout_of
from typedrecord._records.codec import Codec
from typedrecord._records.resolve import required_model, stream_codec
from typedrecord._sets.schemas import declared_schema
from typedrecord._storage.sources import PathLike, StorageOptions, location_of
from typedrecord._tables.rows import RowError
from typedrecord._wire.examples.companions import Doubles
from typedrecord._wire.examples.slots import key_under
from typedrecord._wire.frames.scanner import FrameRun
from typedrecord.tfds._folder import Folder
from typedrecord.tfds._schema import labels_of_folder, schema_of_folder, with_encoded_images
from typedrecord.tfds._split import Split

_BATCH_ROWS, _BATCH_BYTES = 1 << 14, 1 << 23
_KEPT_RECORDS = 16
_NOTES = {str: " (text)", float: " (with doubles)", datetime: " (with zones)"}
# A schema has few fields and rules, but a validator can make up a rule's name for each value.
_MOST_RULES = 10_000


class Census:
    """Making one takes the pass. `on_fault` sees each fault once it is counted, and may raise."""

    def __init__(
        self,
        plan: Plan,
        codec: Codec[Any] | None,
        on_fault: Report,
        max_records: int | None = None,
        reader: SpanReader[Any] | None = None,
    ) -> None:
        if codec is None and (declared := _schema_to_count_by(plan)):
            codec = stream_codec(declared, plan.options.max_record_bytes)
        elif codec is None:
            with suppress(CorruptRecordError):  # The pass will meet it.
                plan = with_found_partitions(plan)
        self.codec, self.faults, self.is_cut_short = codec, FaultCounts(), False
        self.records = 0  # The valid ones, which are all that the fields count.
        self.read_from: Counter[str | None] = Counter()  # Each file's records, valid or not.
        self.kept = Sample(_KEPT_RECORDS)  # Each is a path, a record's number and its payload.
        self._on_fault, self._hides = on_fault, codec is None and _any_writer_hides_input(plan)
        events = self._sampled(plan.events(), max_records or sys.maxsize)
        if codec is None:
            self.fields = self._by_features(events)
        else:
            self.fields = self._by_batches(events, plan, codec, reader or SpanReader(bytes))
        if (folder := folder_of(plan)) and (labels := labels_of_folder(folder)):
            names = {one.key: labels.get(one.path) for one in schema_of_folder(folder).columns}
            for field in self.fields:
                field.class_names = names.get(field.key) or ()

    def _report(self, error: TypedRecordError) -> None:
        if self._hides and isinstance(error, OtherMessageError):  # It quotes the record's start.
            error.args = ("the record is not an Example or a SequenceExample",)
        self.faults.add(error)
        self._on_fault(error)

    def _sampled(self, events: Events, left: int) -> Events:
        with closing(events):
            for event in events:
                if isinstance(event, FrameRun):
                    if len(event) > left:
                        event, self.is_cut_short = event.select(slice(left)), True
                    left -= len(event)
                    self.read_from[event.path] += len(event)
                    self.kept.add(len(event), partial(_copied, event))
                elif event is None:
                    raise BlockingIOError("the stream is non-blocking, so it cannot be read whole")
                if event:
                    yield event
                if self.is_cut_short:
                    return

    def _by_batches(
        self, events: Events, plan: Plan, codec: Codec[Any], reader: SpanReader[Any]
    ) -> list[Field]:
        model = required_model(codec, "describing records")
        hides = model.reporter.concealer.hides
        fields = [Field.of(column, hides(column.path)) for column in model.schema.columns]
        batcher = SizingBatcher(codec, _BATCH_ROWS, _BATCH_BYTES)
        for batch in chained(reader.groups(plan, batcher, events=events, report=self._report)):
            self.records += batch.size
            for field in fields:
                field.add_column(batch[field.name])
        return fields

    def _by_features(self, events: Events) -> list[Field]:
        fields: dict[FeatureId, Field] = {}

        def observe(sightings: Mapping[FeatureId, Sighting], rows: int) -> None:
            for (key, is_steps), seen in sightings.items():
                if (key, is_steps) not in fields:
                    section = "steps" if is_steps else "context"
                    fields[key, is_steps] = Field(key, key, section, is_hidden=self._hides)
                held = sightings.get((key_under(key, Doubles.name), is_steps))
                fields[key, is_steps].add_sighting(_with_doubles(seen, held) if held else seen)

        survey = Survey(observe, self._report)
        with closing(reported(events, self._report)) as runs:
            for run in filter(None, runs):
                survey.add(run)
        self.records, found = survey.records, []
        for profile in survey.profiles:
            field = fields[profile.key, profile.is_steps]
            field.present, field.kind = profile.records, ", ".join(sorted(profile.kinds)) or None
            if len(profile.kinds) > 1:
                field.forget_values()
            else:
                field.element = scalar_for(profile).stored_as
            field.type = field.kind or "none"
            if profile.folded or field.python_type is str:
                field.type += _NOTES.get(field.python_type, "")
            found.append(field)
        return found


def _copied(run: FrameRun, rows: NDArray[np.intp]) -> NDArray[Any]:
    return object_array([(run.path, run.records[row], bytes(run.payloads[row])) for row in rows])


def _with_doubles(seen: Sighting, held: Sighting) -> Sighting:
    """The floats as their companion has them, if it fits them."""
    if (seen.kind, held.kind) != ("float", "bytes"):
        return seen
    has_companion = np.isin(_cells(seen), _cells(held)[held.counts > 0])
    places = has_companion.repeat(np.maximum(seen.counts, 0))
    if len(buffer := b"".join(held.values)) != 8 * places.sum():
        return seen
    with np.errstate(all="ignore"):
        exact, values = np.frombuffer(buffer, "<f8"), np.array(seen.values, np.float64)
        if not np.array_equal(exact.astype(np.float32), values[places], equal_nan=True):
            return seen
    values[places] = exact
    return seen._replace(values=values)


def _cells(seen: Sighting) -> Any:
    """A number for each Feature, made of its record's and its step's."""
    if seen.steps is None:
        return seen.rows
    steps = np.maximum(seen.steps, 0)
    return ((seen.rows << 32) - (steps.cumsum() - steps)).repeat(steps) + np.arange(steps.sum())


def folder_at(path: PathLike, storage_options: StorageOptions = None) -> Folder | None:
    """The folder, if it holds TFDS's metadata."""
    with suppress(ValueError, OSError):  # Opening it as files will say what is wrong.
        if location_of(path, storage_options).is_folder():
            folder = Folder.at(path, storage_options)
            return folder if folder.lists_splits() else None
    return None


def folder_of(plan: Plan) -> Folder | None:
    """That of the first split, if the plan reads splits."""
    return next((each.folder for each in plan.sources.listings if isinstance(each, Split)), None)


def _schema_to_count_by(plan: Plan) -> Schema | None:
    """Its images stay encoded, since their pixels are not counted."""
    schema = None
    with suppress(SchemaError):  # The manifest's is damaged, or an image has pixels for a default.
        schema = declared_schema(plan.sources)
        if schema and folder_of(plan) and _any_writer_hides_input(plan):
            schema = Schema(replace(layout_of(schema).node, hides_input=True))
        return schema and Schema.from_json(with_encoded_images(schema).to_json())
    return schema


def _any_writer_hides_input(plan: Plan) -> bool:
    """For files with no one schema, or with only TFDS's, to say which values that is about."""
    of_splits = folder.split_manifests(folder.info).values() if (folder := folder_of(plan)) else ()
    schemas = [manifest.schema for manifest in (*plan.sources.manifests, *of_splits)]
    return '"hide_input_in_errors": true' in json.dumps(schemas)


class FaultCounts:
    """Faults, by field and rule."""

    def __init__(self) -> None:
        self.count = 0  # Of invalid records and damaged places. Each may break several rules.
        self._rules: dict[tuple[str | None, str], dict[str, Any]] = {}

    def add(self, error: TypedRecordError) -> None:
        self.count += 1
        for detail in details_of(error):
            field, rule = detail["field"] and SUBSCRIPT.sub("", detail["field"]), detail["type"]
            if (field, rule) not in self._rules and len(self._rules) >= _MOST_RULES:
                field, rule = None, "other"
            first = place_of(error) | {"msg": detail["msg"]}
            new = {"field": field, "type": rule, "count": 0, "first": first}
            self._rules.setdefault((field, rule), new)["count"] += 1

    def summary(self) -> list[dict[str, Any]]:
        """How often each field breaks each rule, and where it first does, the commonest first."""
        return sorted(self._rules.values(), key=lambda rule: -rule["count"])


def place_of(error: TypedRecordError) -> dict[str, Any]:
    place = {"path": error.path, "record": error.record, "offset": error.offset}
    return place | ({error.unit: error.number} if isinstance(error, RowError) else {})


def details_of(error: TypedRecordError) -> list[dict[str, Any]]:
    if isinstance(error, DecodeError):
        return list(map(dict, error.errors()))
    rule = "corrupt" if isinstance(error, CorruptRecordError) else "schema"
    return [{"field": error.field, "key": None, "type": rule, "msg": error.args[0], "input": None}]
