"""`cat`, `infer` and `convert`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from typedrecord._cli.folders import declared_model
from typedrecord._cli.opening import as_usage_error, hold_to_writers_schema, opened
from typedrecord._cli.overwriting import check_doubles, check_new, check_overlap, check_rejects
from typedrecord._cli.printing import counted, say, show_json
from typedrecord._errors import DecodeError, printable
from typedrecord._files.fault_policy import FaultPolicy
from typedrecord._files.plan import Plan
from typedrecord._infer.inference import RAISE, recognised_in, schema_from_records
from typedrecord._models.source import source_for
from typedrecord._records.codec import Codec
from typedrecord._sets.manifest import READ_THE_REST
from typedrecord._sets.schemas import declared_schema
from typedrecord._storage.sources import location_of
from typedrecord._tables.conversion import Conversion
from typedrecord._tables.exports import write_json_lines
from typedrecord._tables.inputs import Reading, RecordFiles, TableFiles, open_input
from typedrecord._tables.rejects import rejects_file
from typedrecord._tables.rows import TableOptions


def cat(paths: Sequence[str], model: Codec[Any] | None, check_schema: bool) -> None:
    with opened(paths, rereads=model is None, prints=True) as plan:
        if check_schema:
            hold_to_writers_schema(plan, model)
        source = RecordFiles(plan, Reading(model or declared_model(plan)))
        write_json_lines(sys.stdout.buffer, source.view().objects(source.runs(), RAISE))


def infer(
    paths: Sequence[str],
    name: str,
    decode: bool,
    max_records: int | None,
    **table_options: Any,
) -> None:
    with opened(paths, rereads=True) as plan:
        source, recognised = open_input(plan, Reading(None, TableOptions(**table_options))), {}
        if isinstance(source, TableFiles):
            schema, _ = source.guess(max_records)
        elif (declared := declared_schema(plan.sources)) is not None:
            schema = declared
        else:
            schema = schema_from_records(plan, max_records, decode)
            recognised = {} if decode else recognised_in(plan, max_records)
    module = source_for(replace(schema._root, name=name), schema._closed)
    # As bytes, since Python reads source as UTF-8 whatever the locale.
    sys.stdout.buffer.write((module + _comment_on(recognised)).encode())


def _comment_on(recognised: Mapping[str, str]) -> str:
    """It goes last, since Python would take a key like ``coding: x`` on the top lines for code."""
    lines = [f"#   {key!r}: {printable(found)}\n" for key, found in recognised.items()]
    return "".join(["\n\n# With --decode, these would be recognised:\n", *lines]) if lines else ""


def convert(
    paths: Sequence[str],
    destination: str,
    model: Codec[Any] | None,
    check_schema: bool,
    skip_invalid: bool,
    rejects: str | None,
    compression: str,
    max_records: int | None,
    max_bytes: int | None,
    overwrite: bool,
    as_json: bool,
    **table_options: Any,
) -> None:
    with as_usage_error():
        conversion = Conversion(destination, compression, max_records, max_bytes)
    skip_invalid = skip_invalid or rejects is not None
    faults = FaultPolicy("skip" if skip_invalid else "raise", "raise")
    with opened(paths, rereads=True, whole_sets=True) as plan, ExitStack() as stack:
        plan = _past_absent_shards(plan, faults)
        if check_schema:
            hold_to_writers_schema(plan, model)
        in_place = check_overlap(conversion, plan.sources, skip_invalid)
        if rejects is not None:
            check_rejects(rejects, conversion, plan.sources)
        if not in_place:
            check_doubles(conversion, paths, plan.sources)
        if not overwrite:
            check_new([] if in_place else conversion.replaces())
            check_new([location_of(rejects)] if rejects else [])
        reading = Reading(model or declared_model(plan), TableOptions(**table_options), faults)
        source = open_input(plan, reading)
        if rejects is not None:
            faults.on_invalid = partial(_reject, stack.enter_context(rejects_file(rejects, source)))
        conversion.run(source, in_place=in_place)
    if as_json:
        show_json({"records": conversion.written, "skipped": faults.skipped})
    else:
        skipped = f", and skipped {faults.skipped:,}" * bool(faults.skipped)
        skipped += f", which {rejects} keeps" * bool(faults.skipped and rejects)
        say(f"wrote {counted(conversion.written, 'record')} to {destination}{skipped}")


def _past_absent_shards(plan: Plan, faults: FaultPolicy) -> Plan:
    for fault in plan.sources.faults:
        if faults.on_invalid == "raise":
            # A list of names is no way round it here.
            cause = fault.args[0].removesuffix(READ_THE_REST).rstrip(". ")
            fault.args = (f"{cause}. To convert the shards that are here, give --skip-invalid",)
            raise fault
        say(f"warning: skipped: {fault}")
        faults.skipped += 1
    return replace(plan, sources=replace(plan.sources, faults=[]))


def _reject(keep: Callable[[DecodeError], None], error: DecodeError) -> None:
    say(f"warning: skipped: {error}")
    keep(error)
