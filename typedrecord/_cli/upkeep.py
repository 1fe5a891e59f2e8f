"""`verify`, `repair`, `count` and `index`."""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any

import click

from typedrecord._census.faults import FaultCounts, details_of, place_of
from typedrecord._cli.opening import (
    as_usage_error,
    declared_model,
    for_model,
    opened,
    rereadable,
    seems_a_table,
    tfds_folder,
)
from typedrecord._cli.printing import aligned, counted, say, show, show_json
from typedrecord._errors import CorruptRecordError, DecodeError, TypedRecordError
from typedrecord._faults import brief
from typedrecord._files.dataset import Dataset
from typedrecord._files.decoding import records_in
from typedrecord._files.fault_policy import FaultPolicy
from typedrecord._files.writer import Writer
from typedrecord._records.codec import Codec
from typedrecord._records.resolve import codec_for
from typedrecord._storage.sources import location_of
from typedrecord._tables.conversion import check_new, is_among
from typedrecord._tables.formats import format_to_write
from typedrecord._tables.inputs import TableFiles
from typedrecord._tables.rows import Reading


class FaultReport(FaultCounts):
    """Prints each fault as it is found. JSON waits in a temporary file, so memory stays flat."""

    def __init__(self, as_json: bool, lists_faults: bool = True) -> None:
        super().__init__()
        self._as_json = as_json
        self._lists_faults = lists_faults
        self._listed = tempfile.SpooledTemporaryFile(1 << 16, "w+")  # noqa: SIM115

    def add(self, error: TypedRecordError) -> None:
        super().add(error)
        if self._lists_faults and self._as_json:
            place, details = place_of(error), details_of(error)
            kind = "corrupt" if isinstance(error, CorruptRecordError) else "invalid"
            shown = [detail | {"input": _for_json(detail["input"])} for detail in details]
            entry = {"kind": kind, **place, "field": error.field, "message": error.args[0]}
            self._listed.write(", " * (self.count > 1) + json.dumps(entry | {"errors": shown}))
        elif self._lists_faults:
            with suppress(BrokenPipeError):  # The exit status is still owed.
                show(str(error))

    def conclude(self, records: int, verdict: str, summarizes: bool = False) -> None:
        counts = self.summary()
        with suppress(BrokenPipeError):
            if self._as_json:
                self._show_json(records, counts if summarizes else None)
                return
            if summarizes and counts:
                rows = [
                    (c["field"] or "-", c["type"], f"{c['count']:,}", _where(c["first"]))
                    for c in counts
                ]
                table = aligned([("field", "rule", "count", "first at"), *rows])
                show("\n" * self._lists_faults + "\n".join(table))
            show(verdict)

    def _show_json(self, records: int, counts: list[dict[str, Any]] | None) -> None:
        sys.stdout.write(f'{{"records": {records}')
        if self._lists_faults:
            sys.stdout.write(', "faults": [')
            self._listed.seek(0)
            shutil.copyfileobj(self._listed, sys.stdout)
            sys.stdout.write("]")
        if counts is not None:
            sys.stdout.write(f', "summary": {json.dumps(counts)}')
        sys.stdout.write("}\n")

    def close(self) -> None:
        self._listed.close()


def _for_json(value: Any) -> Any:
    """A short value as it is, and anything else as a short text."""
    text = brief(value)
    is_plain = value is None or type(value) in (bool, int, float, str)
    return value if is_plain and text not in ("nan", "inf", "-inf") and len(text) < 40 else text


def _where(place: dict[str, Any]) -> str:
    units = ("record", "line", "row", "item")
    numbers = [f"{unit} {place[unit]}" for unit in units if place.get(unit) is not None]
    return ", ".join([place["path"] or "", *numbers])


def verify(
    paths: Sequence[str],
    model: Codec[Any] | None,
    check_schema: bool,
    summary: bool,
    as_json: bool,
    **table_options: Any,
) -> None:
    report = FaultReport(as_json, lists_faults=not summary)
    split = "all" if tfds_folder(paths) else None
    opening = opened(paths, recover=True, default_split=split, whole_sets=True)
    with closing(report), opening as plan, ExitStack() as stack:
        plan = for_model(plan, model, check_schema, report.add)
        model = model or declared_model(plan, decode_images=True)
        shards = plan.sources.shards
        tables = dict.fromkeys(s.file for s in shards if model and seems_a_table(s.file))
        others, records = [shard for shard in shards if shard.file not in tables], 0
        if others:
            runs = replace(plan, sources=replace(plan.sources, shards=others)).runs(report.add)
            if model is None:
                records = sum(len(run or ()) for run in runs)
            else:
                records = sum(1 for _ in records_in(runs, model, report.add))
        for fault in () if others else plan.sources.faults:
            report.add(fault)
        reading = Reading(model, FaultPolicy(report.add, report.add), **table_options)
        for file in tables:  # A dry run of `convert`. A fault that ends one does not end the rest.
            try:
                for _ in TableFiles([rereadable(file, stack)], reading).payloads():
                    records += 1
            except (DecodeError, CorruptRecordError) as error:
                report.add(error)
        found = counted(report.count, "fault") if report.count else "no faults"
        verdict = f"{counted(records, 'good record')}, {found}"
        report.conclude(records, verdict, summarizes=summary or as_json or model is not None)
    if report.count:
        raise click.exceptions.Exit(1)


def count(paths: Sequence[str], as_json: bool) -> None:
    with opened(paths) as plan:
        records = plan.count()
    show_json({"records": records} if as_json else records)


def index(paths: Sequence[str], suffix: str) -> None:
    if "-" in paths:
        raise click.UsageError("an index goes beside a file, and standard input is none")
    with opened(paths) as plan:
        for fault in plan.sources.faults:
            raise fault
        shards: Any = plan.sources.shards
        with Dataset(shards, bytes) as dataset:
            dataset.write_index(suffix=suffix)
            say(f"indexed {counted(len(dataset), 'record')} in {counted(len(shards), 'file')}")


def repair(path: str, destination: str, overwrite: bool, as_json: bool) -> None:
    records = 0
    with as_usage_error():
        output = location_of(destination)
        if format_to_write(destination) != "tfrecord":
            raise click.UsageError("repair writes TFRecord: make a table of its copy with convert")
    with closing(FaultReport(as_json)) as faults, opened([path], recover=True) as plan:
        if is_among(output, plan.sources.files):
            raise click.UsageError("OUT is IN: keep the damaged file until the copy is checked")
        check_new([] if overwrite else [output])
        with Writer(destination, bytes) as writer:
            for payload in records_in(plan.runs(faults.add), codec_for(bytes), faults.add):
                writer.write(payload)
                records += 1
            if faults.count and not records:
                faults.conclude(0, "no record is intact")
                raise CorruptRecordError("there is nothing to copy, so nothing is written")
        lost = f"what was lost is in the {counted(faults.count, 'place')} above"
        copied = f"copied {counted(records, 'record')} to {destination}"
        faults.conclude(records, f"{copied}; {lost if faults.count else 'nothing was lost'}")
