"""`cat`, `infer` and `convert`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from typedrecord._cli.opening import as_usage_error, declared_model, for_model, opened
from typedrecord._cli.printing import counted, say, show_json
from typedrecord._errors import printable
from typedrecord._files.fault_policy import FaultPolicy
from typedrecord._infer.inference import RAISE, recognised_in, schema_from_records
from typedrecord._models.schema import layout_of
from typedrecord._models.source import source_for
from typedrecord._records.codec import Codec
from typedrecord._sets.schemas import declared_schema
from typedrecord._tables.conversion import Conversion
from typedrecord._tables.inputs import RecordFiles, TableFiles, open_input
from typedrecord._tables.jsonlines import write_json_lines
from typedrecord._tables.rows import Reading


def cat(paths: Sequence[str], model: Codec[Any] | None, check_schema: bool) -> None:
    with opened(paths, rereads=model is None, prints=True) as plan:
        plan = for_model(plan, model, check_schema)
        source = RecordFiles(plan, Reading(model or declared_model(plan)))
        write_json_lines(
            sys.stdout.buffer, source.view(any_kinds=True).objects(source.runs(), RAISE)
        )


def infer(
    paths: Sequence[str], name: str, decode: bool, max_records: int | None, **table_options: Any
) -> None:
    with opened(paths, rereads=True) as plan:
        source, recognised = open_input(plan, Reading(**table_options)), {}
        if isinstance(source, TableFiles):
            schema, _ = source.guess(max_records)
        elif (declared := declared_schema(plan.sources)) is not None:
            schema = declared
        else:
            schema = schema_from_records(plan, max_records, decode)
            recognised = {} if decode else recognised_in(plan, max_records)
    layout = layout_of(schema)
    module = source_for(replace(layout.node, name=name), layout.closed)
    if recognised:  # Last, since Python would take a key like `coding: x` at the top for code.
        module += "\n\n# With --decode, these would be recognised:\n"
        module += "".join(f"#   {key!r}: {printable(what)}\n" for key, what in recognised.items())
    sys.stdout.buffer.write(module.encode())  # Python reads source as UTF-8 whatever the locale.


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
    shuffle: int | None,
    overwrite: bool,
    as_json: bool,
    **table_options: Any,
) -> None:
    with as_usage_error():
        conversion = Conversion(
            destination, compression, max_records, max_bytes, rejects, overwrite, shuffle
        )
    faults = FaultPolicy("skip" if skip_invalid or rejects else "raise", "raise")
    with opened(paths, rereads=True, whole_sets=True) as plan:
        plan = for_model(plan, model, check_schema)
        reading = Reading(model or declared_model(plan), faults, **table_options)
        conversion.convert(plan, paths, reading)
    if as_json:
        show_json({"records": conversion.written, "skipped": faults.skipped})
    else:
        skipped = f", and skipped {faults.skipped:,}" * bool(faults.skipped)
        skipped += f", which {rejects} keeps" * bool(faults.skipped and rejects)
        say(f"wrote {counted(conversion.written, 'record')} to {destination}{skipped}")
