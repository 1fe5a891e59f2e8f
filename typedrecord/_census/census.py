"""The one pass. With a model it goes by batches, and otherwise by a `Survey` of the features."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import closing, suppress
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.batcher import SizingBatcher
from typedrecord._batches.ragged import object_array
from typedrecord._census.declared import (
    any_writer_hides_input,
    class_names_by_key,
    schema_to_count_by,
)
from typedrecord._census.faults import FaultCounts
from typedrecord._census.fields import Field
from typedrecord._census.tallies import Sample
from typedrecord._errors import CorruptRecordError, TypedRecordError
from typedrecord._files.decoding import chained, reported
from typedrecord._files.fault_policy import Report
from typedrecord._files.plan import Plan
from typedrecord._files.reader import SpanReader
from typedrecord._files.scan import Events
from typedrecord._infer.fields import scalar_for
from typedrecord._infer.inference import with_found_partitions
from typedrecord._infer.survey import FeatureId, OtherMessageError, Sighting, Survey
from typedrecord._records.codec import Codec
from typedrecord._records.resolve import required_model, stream_codec
from typedrecord._schema.display import type_of
from typedrecord._wire.examples.companions import Doubles
from typedrecord._wire.examples.slots import key_under
from typedrecord._wire.frames.scanner import FrameRun

_BATCH_ROWS, _BATCH_BYTES = 1 << 14, 1 << 23
_KEPT_RECORDS = 16
_NOTES = {str: " (text)", float: " (with doubles)", datetime: " (with zones)"}


class KeptRecord(NamedTuple):
    path: str | None
    record: int
    payload: bytes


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
        if codec is None and (declared := schema_to_count_by(plan)):
            codec = stream_codec(declared, plan.options.max_record_bytes)
        elif codec is None:
            with suppress(CorruptRecordError):  # The pass will meet it.
                plan = with_found_partitions(plan)
        self.codec = codec
        """The one given, or else that of a manifest or a TFDS folder."""
        self.records = 0
        """The valid ones, which are all that the fields count."""
        self.read_from: Counter[str | None] = Counter()
        """By file, the records that were read, whether valid or not."""
        self.is_cut_short = False
        self.faults = FaultCounts()
        self.kept = Sample(_KEPT_RECORDS)
        self._on_fault, self._hides = on_fault, codec is None and any_writer_hides_input(plan)
        events = self._sampled(plan.events(), max_records or sys.maxsize)
        if codec is None:
            self.fields = self._by_features(events)
        else:
            self.fields = self._by_batches(events, plan, codec, reader or SpanReader(bytes))
        names = class_names_by_key(plan)
        for field in self.fields:
            field.class_names = names.get(field.key, ())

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
        fields = [
            Field(
                c.path,
                c.key,
                c.section,
                c,
                c.kind,
                c.scalar.stored_as if c.scalar else None,
                type_of(c),
                hides(c.path),
            )
            for c in model.schema.columns
        ]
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
            is_plain = field.python_type is float and not profile.folded
            field.type = (field.kind or "none") + (
                "" if is_plain else _NOTES.get(field.python_type, "")
            )
            found.append(field)
        return found


def _copied(run: FrameRun, rows: NDArray[np.intp]) -> NDArray[Any]:
    return object_array(
        [KeptRecord(run.path, run.records[r], bytes(run.payloads[r])) for r in rows]
    )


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
