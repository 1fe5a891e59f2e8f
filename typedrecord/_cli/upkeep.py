"""`verify`, `repair`, `index` and `convert`, which check files and write new ones."""

import json
import shutil
import sys
import tempfile
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any

import click

from typedrecord._census.census import FaultCounts, details_of, place_of
from typedrecord._cli.opening import Inputs, as_usage_error, seems_a_table
from typedrecord._cli.printing import aligned, counted, say, show, show_json
from typedrecord._errors import CorruptRecordError, DecodeError, TypedRecordError
from typedrecord._faults import brief
from typedrecord._files.dataset import Dataset
from typedrecord._files.decoding import records_in
from typedrecord._files.fault_policy import FaultPolicy
from typedrecord._files.writer import Writer
from typedrecord._records.resolve import codec_for
from typedrecord._tables.conversion import Conversion, Target, check_new, is_among, lost_folder_key
from typedrecord._tables.inputs import TableFiles, folder_columns, rereadable

_SUMMARY_HEADING = ("field", "rule", "count", "first at")


class FaultReport(FaultCounts):
    """Prints each fault as it is found. JSON waits in a temporary file, so memory stays flat."""

    def __init__(self, as_json: bool, lists_faults: bool = True) -> None:
        super().__init__()
        self._as_json, self._lists_faults = as_json, lists_faults
        self._listed = tempfile.SpooledTemporaryFile(1 << 16, "w+")  # noqa: SIM115
        self.close = self._listed.close

    def add(self, error: TypedRecordError) -> None:
        super().add(error)
        if self._lists_faults and self._as_json:
            kind = "corrupt" if isinstance(error, CorruptRecordError) else "invalid"
            shown = [detail | {"input": _for_json(detail["input"])} for detail in details_of(error)]
            entry = {"field": error.field, "message": error.args[0], "errors": shown}
            self._listed.write(", " * (self.count > 1))
            self._listed.write(json.dumps({"kind": kind} | place_of(error) | entry))
        elif self._lists_faults:
            with suppress(BrokenPipeError):  # The exit status is still owed.
                show(str(error))

    def conclude(self, records: int, verdict: str, summarizes: bool = False) -> None:
        counts = self.summary() if summarizes else []
        with suppress(BrokenPipeError):
            if self._as_json:
                sys.stdout.write(f'{{"records": {records}')
                if self._lists_faults:
                    sys.stdout.write(', "faults": [')
                    self._listed.seek(0)
                    shutil.copyfileobj(self._listed, sys.stdout)
                    sys.stdout.write("]")
                print(f', "summary": {json.dumps(counts)}}}' if summarizes else "}")
                return
            if rows := list(map(_row, counts)):
                show("\n" * self._lists_faults + aligned(_SUMMARY_HEADING, *rows))
            show(verdict)


def _for_json(value: Any) -> Any:
    """A short value as it is, and anything else as a short text."""
    text = brief(value)
    is_plain = value is None or type(value) in (bool, int, float, str)
    return value if is_plain and text not in ("nan", "inf", "-inf") and len(text) < 40 else text


def _row(rule: dict[str, Any]) -> tuple[str, ...]:
    first, units = rule["first"], ("record", "line", "row", "item")
    numbers = [f"{unit} {first[unit]}" for unit in units if first.get(unit) is not None]
    place = ", ".join([first["path"] or "", *numbers])
    return rule["field"] or "-", rule["type"], f"{rule['count']:,}", place


def verify(inputs: Inputs, summary: bool, as_json: bool) -> None:
    report = FaultReport(as_json, lists_faults=not summary)
    inputs = replace(inputs.or_all_splits(), faults=FaultPolicy(report.add, report.add))
    opening = inputs.opened(recover=True, whole_sets=True, report=report.add)
    with closing(report), opening as plan, ExitStack() as stack:
        inputs = inputs.or_declared_model(plan, decode_images=True)
        model, shards, records = inputs.model, plan.sources.shards, 0
        tables = dict.fromkeys(s.file for s in shards if model and seems_a_table(s.file))
        if others := [shard for shard in shards if shard.file not in tables]:
            runs = replace(plan, sources=replace(plan.sources, shards=others)).runs(report.add)
            if model is None:
                records = sum(len(run or ()) for run in runs)
            else:
                records = sum(1 for _ in records_in(runs, model, report.add))
        for fault in () if others else plan.sources.faults:
            report.add(fault)
        # A dry run of `convert`. A fault that ends one table does not end the rest.
        for file, columns in folder_columns(list(tables), inputs):
            try:
                for _ in TableFiles([(rereadable(file, stack), columns)], inputs).payloads():
                    records += 1
            except (DecodeError, CorruptRecordError) as error:
                report.add(error)
        if tables and not report.count:
            inputs.check_ignored()
        found = counted(report.count, "fault") if report.count else "no faults"
        verdict = f"{counted(records, 'good record')}, {found}"
        report.conclude(records, verdict, summarizes=summary or as_json or model is not None)
    if report.count:
        raise click.exceptions.Exit(1)


def repair(inputs: Inputs, path: str, destination: str, overwrite: bool, as_json: bool) -> None:
    records, opening = 0, replace(inputs, paths=[path]).opened(recover=True)
    with as_usage_error():
        output = Target(destination)
    if output.format != "tfrecord":
        raise click.UsageError("repair writes TFRecord: make a table of its copy with convert")
    with closing(FaultReport(as_json)) as faults, opening as plan:
        if is_among(output.location, plan.sources.files):
            raise click.UsageError("OUT is IN: keep the damaged file until the copy is checked")
        if key := lost_folder_key(plan.sources):
            cause = f"OUT would lose {key!r}, which is in the names of the folders"
            raise click.UsageError(f"{cause}: repair one folder at a time")
        output.check_apart([path], plan.sources)
        check_new([output.location], overwrite)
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


def index(inputs: Inputs, suffix: str) -> None:
    if "-" in inputs.paths:
        raise click.UsageError("an index goes beside a file, and standard input is none")
    with inputs.opened() as plan:
        for fault in plan.sources.faults:
            raise fault
        shards: Any = plan.sources.shards
        with Dataset(shards, bytes) as dataset:
            dataset.write_index(suffix=suffix)
            say(f"indexed {counted(len(dataset), 'record')} in {counted(len(shards), 'file')}")


def convert(inputs: Inputs, skip_invalid: bool, as_json: bool, **about_output: Any) -> None:
    with as_usage_error():
        job = Conversion(**about_output)
    faults = FaultPolicy("skip" if skip_invalid or job.rejects else "raise", "raise")
    with inputs.opened(rereads=True, whole_sets=True) as plan:
        job.convert(plan, inputs.paths, replace(inputs.or_declared_model(plan), faults=faults))
    if as_json:
        show_json({"records": job.written, "skipped": faults.skipped})
    else:
        skipped = f", and skipped {faults.skipped:,}" * bool(faults.skipped)
        if faults.skipped and job.rejects and not plan.sources.faults:  # It keeps no absent shard.
            skipped += f", which {job.rejects} keeps"
        say(f"wrote {counted(job.written, 'record')} to {job.destination}{skipped}")
