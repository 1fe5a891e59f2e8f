"""`cat`, `infer` and `convert`."""

from __future__ import annotations

import os
import sys
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import click

from typedrecord._cli.opening import as_usage_error, declared_model, hold_to_writers_schema, opened
from typedrecord._cli.printing import counted, say, show_json
from typedrecord._errors import DecodeError, printable
from typedrecord._files.fault_policy import FaultPolicy
from typedrecord._files.plan import Plan
from typedrecord._infer.inference import RAISE, recognised_in, schema_from_records
from typedrecord._models.source import source_for
from typedrecord._records.codec import Codec
from typedrecord._sets.manifest import READ_THE_REST
from typedrecord._sets.schemas import declared_schema
from typedrecord._sets.settled import final_location
from typedrecord._sets.shards import Sources
from typedrecord._storage.local import LocalPath
from typedrecord._storage.locations import Input, Location
from typedrecord._storage.sources import location_of
from typedrecord._tables.conversion import Conversion, rejects_file
from typedrecord._tables.formats import format_to_read
from typedrecord._tables.inputs import Reading, RecordFiles, TableFiles, open_input
from typedrecord._tables.jsonlines import write_json_lines
from typedrecord._tables.rows import TableOptions

_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/")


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


def _places(files: Iterable[Input]) -> dict[Hashable, str]:
    """Each file's name, by a key that is the same however it was spelled."""
    return {_place(file): file.name for file in map(final_location, files) if file}


def _place(file: Location) -> Hashable:
    path = os.path.realpath(file.path)
    try:
        found = os.stat(path)
    except OSError:
        return path
    # macOS and Windows ignore case. The inode alone would make one file of two hard links.
    return found.st_dev, found.st_ino, unicodedata.normalize("NFC", path).casefold()


def is_among(path: str, files: Iterable[Input]) -> bool:
    return _places([location_of(path)]).keys() <= _places(files).keys()


def check_new(outputs: Iterable[Location]) -> None:
    """With ``convert *.csv`` and no OUT, the last input is taken for it."""
    for output in outputs:
        # Writing to a pipe or a terminal destroys nothing, even if the shell has redirected it.
        is_local = isinstance(output, LocalPath)
        is_stream = is_local and (
            output.path.startswith(_DESCRIPTORS) or not os.path.isfile(output.path)
        )
        if not is_stream and output.is_file():
            raise click.UsageError(f"{output.name!r} exists: give another name, or --overwrite")


def check_overlap(conversion: Conversion, sources: Sources, skips: bool) -> bool:
    """Whether OUT replaces its inputs. It may if it replaces just those, and keeps every record."""
    read, replaced = _places(sources.files), _places(conversion.replaces())
    shared = [name for path, name in read.items() if path in replaced]
    if not shared:
        return False
    unread = sorted(name for path, name in replaced.items() if path not in read)
    if unread:
        cause = f"and also {unread[0]!r}, whose records would be lost"
    elif sources.listings:
        cause = "which would then not match its folder's metadata"
    elif len(shared) < len(read):
        cause = "but not the other inputs, whose records would be there twice"
    elif skips or any(format_to_read(file) != "tfrecord" for file in sources.files):
        cause = "and what is skipped or left out would be lost"
    elif not conversion.is_sharded and sources.shards[0].manifest:
        cause = "which would then not match its manifest"
    else:
        return True
    raise click.UsageError(f"OUT would replace the input {shared[0]!r}, {cause}: give another name")


def check_rejects(rejects: str, conversion: Conversion, sources: Sources) -> None:
    with as_usage_error():
        is_input = is_among(rejects, sources.files)
    if is_input or is_among(rejects, [location_of(conversion.destination), *conversion.replaces()]):
        raise click.UsageError(
            f"--rejects is {'an input' if is_input else 'OUT'}: give another name"
        )


def check_doubles(conversion: Conversion, paths: Sequence[str], sources: Sources) -> None:
    """For inputs that stay: whoever reads them again must not find the copies too."""
    if conversion.format == "tfrecord" == format_to_read(sources.files[0]):
        folder = _places([location_of(conversion.destination).parent()])
        reads_folder = folder.keys() <= _places(map(location_of, paths)).keys()
        if reads_folder or is_among(conversion.destination, sources.files):
            raise click.UsageError(
                "the input would stay beside OUT, so that their folder would hold each record "
                "twice: put OUT in another folder"
            )
