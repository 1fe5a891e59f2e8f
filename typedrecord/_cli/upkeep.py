"""`count`, `index` and `repair`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import click

from typedrecord._cli.opening import as_usage_error, opened
from typedrecord._cli.overwriting import check_new, is_among
from typedrecord._cli.printing import counted, say, show, show_json
from typedrecord._cli.verifying import FaultReport
from typedrecord._errors import CorruptRecordError
from typedrecord._files.dataset import Dataset
from typedrecord._files.writer import Writer
from typedrecord._records.resolve import codec_for
from typedrecord._storage.sources import location_of
from typedrecord._tables.formats import format_to_write
from typedrecord._tables.records import records_in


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
        shards: Any = plan.sources.shards
        with Dataset(shards, bytes) as dataset:
            dataset.write_index(suffix=suffix)
            say(f"indexed {counted(len(dataset), 'record')} in {counted(len(shards), 'file')}")


def repair(path: str, destination: str, overwrite: bool, as_json: bool) -> None:
    with closing(FaultReport(as_json)) as faults:
        _repair(path, destination, overwrite, faults)


def _repair(path: str, destination: str, overwrite: bool, faults: FaultReport) -> None:
    records = 0
    with as_usage_error():
        location_of(destination)
        if format_to_write(destination) != "tfrecord":
            raise click.UsageError("repair writes TFRecord: make a table of its copy with convert")
    with opened([path], recover=True) as plan:
        if is_among(destination, plan.sources.files):
            raise click.UsageError("OUT is IN: keep the damaged file until the copy is checked")
        check_new([] if overwrite else [location_of(destination)])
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
