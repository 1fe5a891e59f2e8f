"""`count`, `index`, `verify` and `repair`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from typedrecord._base.errors import CorruptRecordError, TypedRecordError
from typedrecord._cli.opening import as_usage_error, opened
from typedrecord._cli.overwriting import is_among
from typedrecord._cli.printing import counted, say, show, show_json
from typedrecord._codec.base import Codec
from typedrecord._codec.resolve import codec_for
from typedrecord._convert.formats import format_to_write
from typedrecord._convert.records import records_in
from typedrecord._dataset.dataset import Dataset
from typedrecord._streams.sources import location_of
from typedrecord._writer.writer import Writer


class _Faults:
    """Prints each fault as it is found, or keeps it for the JSON report."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._kept: list[dict[str, Any]] = []
        self.count = 0

    def report(self, error: TypedRecordError) -> None:
        self.count += 1
        if self._as_json:
            place = {name: getattr(error, name) for name in ("path", "record", "offset", "field")}
            kind = "corrupt" if isinstance(error, CorruptRecordError) else "invalid"
            self._kept.append({"kind": kind, **place, "message": error.args[0]})
        else:
            with suppress(BrokenPipeError):  # The exit status is still owed.
                show(str(error))

    def conclude(self, records: int, verdict: str) -> None:
        with suppress(BrokenPipeError):
            if self._as_json:
                show_json({"records": records, "faults": self._kept})
            else:
                show(verdict)


def count(paths: Sequence[str], as_json: bool) -> None:
    with opened(paths) as plan:
        records = plan.count()
    if as_json:
        show_json({"records": records})
    else:
        show(str(records))


def index(paths: Sequence[str], suffix: str) -> None:
    if "-" in paths:
        raise click.UsageError("an index goes beside a file, and standard input is none")
    with opened(paths) as plan:
        files: Any = plan.sources.files
        with Dataset(files, bytes) as dataset:
            dataset.write_index(suffix=suffix)
            say(f"indexed {counted(len(dataset), 'record')} in {counted(len(files), 'file')}")


def verify(paths: Sequence[str], model: Codec[Any] | None, as_json: bool) -> None:
    faults = _Faults(as_json)
    with opened(paths, recover=True) as plan:
        runs = plan.runs(faults.report)
        if model is None:
            records = sum(len(run or ()) for run in runs)
        else:
            records = sum(1 for _ in records_in(runs, model, faults.report))
    found = counted(faults.count, "fault") if faults.count else "no faults"
    faults.conclude(records, f"{counted(records, 'good record')}, {found}")
    if faults.count:
        raise click.exceptions.Exit(1)


def repair(path: str, destination: str, as_json: bool) -> None:
    faults, records = _Faults(as_json), 0
    with as_usage_error():
        location_of(destination)
        if format_to_write(destination) != "tfrecord":
            raise click.UsageError("repair writes TFRecord: make a table of its copy with convert")
    with opened([path], recover=True) as plan:
        if is_among(destination, plan.sources.files):
            raise click.UsageError("OUT is IN: keep the damaged file until the copy is checked")
        with Writer(destination, bytes) as writer:
            for payload in records_in(plan.runs(faults.report), codec_for(bytes), faults.report):
                writer.write(payload)
                records += 1
            if faults.count and not records:
                faults.conclude(0, "no record is intact")
                raise CorruptRecordError("there is nothing to copy, so nothing is written")
    lost = f"what was lost is in the {counted(faults.count, 'place')} above"
    copied = f"copied {counted(records, 'record')} to {destination}"
    faults.conclude(records, f"{copied}; {lost if faults.count else 'nothing was lost'}")
