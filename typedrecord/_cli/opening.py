"""From the paths on the command line to a plan for reading them."""

import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import click

from typedrecord import tfds
from typedrecord._census.census import folder_at, folder_of
from typedrecord._errors import printable
from typedrecord._files import progress
from typedrecord._files.fault_policy import Report
from typedrecord._files.partitions import partitioned_for
from typedrecord._files.plan import Plan
from typedrecord._files.scan import ScanOptions
from typedrecord._records.resolve import codec_for
from typedrecord._sets.resolving import resolve
from typedrecord._sets.schemas import SchemaCheck
from typedrecord._sets.shard_names import index_names, is_manifest_name
from typedrecord._sets.shards import Sources, pin
from typedrecord._storage.local import LocalPath
from typedrecord._storage.locations import Input, Location
from typedrecord._tables import formats
from typedrecord._tables.inputs import rereadable
from typedrecord._tables.rows import Reading
from typedrecord._wire.frames.frame import mended_length
from typedrecord.tfds._folder import Folder
from typedrecord.tfds._schema import schema_of_folder


@dataclass(frozen=True)
class Inputs(Reading):
    """What a command reads, with all the options that say how."""

    paths: Sequence[str] = ()
    split: str | None = None
    check_schema: bool = True

    @cached_property
    def tfds_folder(self) -> Folder | None:
        """The folder, if it is the only path and holds TFDS's metadata."""
        return folder_at(self.paths[0]) if len(self.paths) == 1 and self.paths[0] != "-" else None

    def or_all_splits(self) -> "Inputs":
        return replace(self, split="all") if self.split is None and self.tfds_folder else self

    def or_declared_model(self, plan: Plan, *, decode_images: bool = False) -> "Inputs":
        """With no --model, it is what ``features.json`` declares, if the plan reads splits."""
        if self.model or (folder := folder_of(plan)) is None:
            return self
        return replace(self, model=codec_for(schema_of_folder(folder, decode_images=decode_images)))

    @contextmanager
    def opened(
        self,
        *,
        rereads: bool = False,
        recover: bool = False,
        prints: bool = False,
        whole_sets: bool = False,
        report: Report | None = None,
    ) -> Iterator[Plan]:
        """The plan as a `Reader` of the model has it, with the fields that folders' names give.

        `rereads` if the work takes several passes, and `prints` if it has output all the while.
        With `whole_sets`, shards that are given by name are at fault if their set lacks another.
        Raises SchemaError for a field that the model would misread, or gives each to `report`.
        """
        with as_usage_error():
            sources = self._resolved(whole_sets)
        with ExitStack() as stack:
            if rereads:
                sources = sources.with_files(lambda file: rereadable(file, stack))
            if sys.stderr.isatty() and not (prints and sys.stdout.isatty()):
                pause = progress.PATIENCE_SECONDS
                bar = progress.new_bar("B", None, delay=pause, mininterval=pause, leave=False)
                stack.callback(bar.close)
                sources = replace(sources, shards=progress.watched(pin(sources.shards), bar))
            if self.model and (
                check := SchemaCheck.of(self.model, self.check_schema, opt_out="--no-check-schema")
            ):
                check.run(sources, report)
            try:
                with as_usage_error(formats.WrongRequestError):
                    yield Plan(partitioned_for(self.model, sources), ScanOptions(recover=recover))
            except BrokenPipeError as error:
                if prints or error.filename == "/dev/stdout":
                    raise
                # Unlike a reader that has seen enough, a named pipe or a connection has failed.
                raise OSError(str(error)) from None

    def _resolved(self, whole_sets: bool) -> Sources:
        # A shell's * gives manifests and indexes along with the shards.
        indexes = {index for path in self.paths for index in index_names(path)}
        paths = [
            p for p in self.paths if p not in indexes and not is_manifest_name(os.path.basename(p))
        ] or self.paths
        named: list[Any] = [sys.stdin.buffer if path == "-" else path for path in paths]
        if self.split is not None:
            if "-" in paths:
                cause = "--split goes with a TensorFlow Datasets folder, not with standard input"
                raise ValueError(cause)
            named = [tfds.split(path, self.split) for path in paths]
        return resolve(named, whole_sets=whole_sets)


@contextmanager
def as_usage_error(kind: type[Exception] = ValueError) -> Iterator[None]:
    """Around code whose ValueError means a bad argument, such as a URL of an unknown kind."""
    try:
        yield
    except kind as error:
        raise click.UsageError(printable(str(error))) from None


def seems_a_table(file: Input) -> bool:
    """Found without using up a pipe, and without a request for each remote shard."""
    head, is_named_so = b"", formats.table_named(file.base_name) is not None
    if file.name == "<stdin>" and isinstance(stdin := sys.stdin.buffer, io.BufferedReader):
        head = stdin.peek(formats.HEAD_BYTES)
    elif file.can_reread() and (isinstance(file, LocalPath) or not isinstance(file, Location)):
        try:
            with file.open() as opened:
                head = opened.read_at(0, formats.HEAD_BYTES)
        except OSError:
            return False  # Reading it will say why.
    is_table = is_named_so or formats.format_of_content(head) != "tfrecord"
    return is_table and mended_length(head) is None
