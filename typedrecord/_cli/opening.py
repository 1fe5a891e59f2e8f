"""From the paths on the command line to a plan for reading them."""

from __future__ import annotations

import io
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

import click

from typedrecord import tfds
from typedrecord._census.declared import folder_at, folder_of
from typedrecord._cli.parameters import chosen_split
from typedrecord._errors import printable
from typedrecord._files import progress
from typedrecord._files.fault_policy import Report
from typedrecord._files.partitions import partitioned_for
from typedrecord._files.plan import Plan
from typedrecord._files.scan import ScanOptions
from typedrecord._records.codec import Codec
from typedrecord._records.resolve import codec_for
from typedrecord._sets.resolving import resolve
from typedrecord._sets.schemas import SchemaCheck
from typedrecord._sets.shard_names import index_names, is_manifest_name
from typedrecord._sets.shards import pin
from typedrecord._storage.local import LocalPath
from typedrecord._storage.locations import Input, Location
from typedrecord._tables.formats import (
    HEAD_BYTES,
    WrongRequestError,
    format_of_content,
    format_to_read,
    table_named,
)
from typedrecord._wire.frames.frame import mended_length
from typedrecord._wire.frames.scanner import CHUNK_BYTES
from typedrecord.tfds._folder import Folder
from typedrecord.tfds._schema import schema_of_folder


@contextmanager
def opened(
    paths: Sequence[str],
    *,
    rereads: bool = False,
    recover: bool = False,
    prints: bool = False,
    default_split: str | None = None,
    whole_sets: bool = False,
) -> Iterator[Plan]:
    """`rereads` if the work takes several passes, and `prints` if it has output all the while.

    With `whole_sets`, shards that are given by name are at fault if their set lacks another.
    """
    # A shell's * gives manifests and indexes along with the shards.
    indexes = {index for path in paths for index in index_names(path)}
    files = [p for p in paths if p not in indexes and not is_manifest_name(os.path.basename(p))]
    paths = files or paths
    with ExitStack() as stack:
        with as_usage_error():
            named: list[Any] = [sys.stdin.buffer if path == "-" else path for path in paths]
            if (split := default_split if chosen_split() is None else chosen_split()) is not None:
                if "-" in paths:
                    raise ValueError(
                        "--split goes with a TensorFlow Datasets folder, not with standard input"
                    )
                named = [tfds.split(path, split) for path in paths]
            sources = resolve(named, whole_sets=whole_sets)
        if rereads:
            sources = sources.with_files(lambda file: rereadable(file, stack))
        if sys.stderr.isatty() and not (prints and sys.stdout.isatty()):
            pause = progress.PATIENCE_SECONDS
            bar = progress.new_bar("B", None, delay=pause, mininterval=pause, leave=False)
            stack.callback(bar.close)
            sources = replace(sources, shards=progress.watched(pin(sources.shards), bar))
        try:
            yield Plan(sources, ScanOptions(recover=recover))
        except WrongRequestError as error:
            raise click.UsageError(printable(str(error))) from None
        except BrokenPipeError as error:
            if prints or error.filename == "/dev/stdout":
                raise
            # A named pipe or a connection: unlike a reader that has seen enough, it is a failure.
            raise OSError(str(error)) from None


def for_model(
    plan: Plan, model: Codec[Any] | None, checks_schema: bool, report: Report | None = None
) -> Plan:
    """The plan as a `Reader` of the model has it, with the fields that folders' names give.

    Raises SchemaError for a field that the model would misread, or gives each to `report`.
    """
    if model is not None and (
        check := SchemaCheck.of(model, checks_schema, opt_out="--no-check-schema")
    ):
        check.run(plan.sources, report)
    return replace(plan, sources=partitioned_for(model, plan.sources))


@contextmanager
def as_usage_error() -> Iterator[None]:
    """Around code whose ValueError means a bad argument, such as a URL of an unknown kind."""
    try:
        yield
    except ValueError as error:
        raise click.UsageError(printable(str(error))) from None


def seems_a_table(file: Input) -> bool:
    """Found without using up a pipe, and without a request for each remote shard."""
    if file.name == "<stdin>" and isinstance(stdin := sys.stdin.buffer, io.BufferedReader):
        head = stdin.peek(HEAD_BYTES)
    elif file.can_reread() and (isinstance(file, LocalPath) or not isinstance(file, Location)):
        try:
            with closing(file.open_random()) as opened:
                head = opened.read_at(0, HEAD_BYTES)
        except OSError:
            return False  # Reading it will say why.
    else:
        return table_named(file.name) is not None
    if mended_length(head) is not None:
        return False
    return table_named(file.name) is not None or format_of_content(head) != "tfrecord"


def rereadable(file: Input, stack: ExitStack) -> Input:
    """A pipe, or a table that is not on this machine, is copied to a temporary file."""
    can_seek = file.size() is not None
    if can_seek and (isinstance(file, LocalPath) or format_to_read(file) == "tfrecord"):
        return file
    path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "input")
    buffer = memoryview(bytearray(CHUNK_BYTES))
    with file.open() as stream, open(path, "wb") as copy:
        while count := stream.readinto(buffer):
            copy.write(buffer[:count])
    return LocalPath(file.name, path)


def tfds_folder(paths: Sequence[str]) -> Folder | None:
    """The folder, if it is the only path and holds TFDS's metadata."""
    return folder_at(paths[0]) if len(paths) == 1 and paths[0] != "-" else None


def declared_model(plan: Plan, *, decode_images: bool = False) -> Codec[Any] | None:
    """What ``features.json`` declares, if the plan reads splits."""
    if (folder := folder_of(plan)) is None:
        return None
    return codec_for(schema_of_folder(folder, decode_images=decode_images))
