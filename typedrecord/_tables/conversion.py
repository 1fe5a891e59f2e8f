"""`convert`: writes an input in another format, all of it or nothing, and destroys nothing."""

import io
import logging
import os
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC
from typing import IO, Any, TypeVar

from typedrecord._batches.batcher import Batcher
from typedrecord._errors import DecodeError, SchemaError
from typedrecord._files.decoding import batches_in
from typedrecord._files.outputs import GuardedOutput, RecordOutput, output_opener
from typedrecord._files.partitions import shards_partition
from typedrecord._files.plan import Plan
from typedrecord._files.sharded_writer import ShardOptions, manifest_schema, whole_set
from typedrecord._files.shuffling import ShuffledOutput, key_stream
from typedrecord._files.writer import Writer
from typedrecord._records.codec import Codec
from typedrecord._sets.folders import SettledFolder
from typedrecord._sets.manifest import READ_THE_REST
from typedrecord._sets.searches import glob_search
from typedrecord._sets.shard_names import has_placeholder
from typedrecord._sets.shards import Sources
from typedrecord._sets.staging import NewSet
from typedrecord._storage.local import LocalPath
from typedrecord._storage.locations import Input, Location, Sink
from typedrecord._storage.sources import location_of
from typedrecord._tables import formats
from typedrecord._tables.delimited import start_delimited
from typedrecord._tables.formats import SEPARATORS, WrongRequestError, format_to_read
from typedrecord._tables.inputs import (
    BATCH_RECORDS,
    InputFiles,
    RecordFiles,
    home_of,
    open_input,
    varying_keys,
)
from typedrecord._tables.jsonlines import json_line
from typedrecord._tables.rows import CopyRow, Reading, RowError
from typedrecord._tables.spelling import LineOf
from typedrecord._wire.frames.compression import Compression, compression_for, deflater

T = TypeVar("T")

# TFRecord files go by any name, but whoever asks for one of these expects something else.
_FOREIGN = (".json", ".txt", ".xls", ".xlsx", ".avro", ".arrow", ".feather", ".npy", ".npz")
_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/")

_log = logging.getLogger("typedrecord")


class Target:
    """A file to write. Raises ValueError if its name promises what cannot be written."""

    def __init__(self, name: str, compression: str = "auto") -> None:
        self.name, self.location = name, location_of(name)
        if (suffix := formats.suffix_of(name)) in _FOREIGN:
            raise WrongRequestError(
                f"cannot write {suffix} files: end the name with .tfrecord, .csv, .tsv, .jsonl or "
                ".parquet, and with .gz after that to compress it"
            )
        self.format = formats.table_named(name) or "tfrecord"
        self.compression = compression_for(name, compression)
        allowed = ("none",) if self.format == "parquet" else ("none", "gzip")
        if self.format != "tfrecord" and self.compression not in allowed:
            raise WrongRequestError(f"{self.format} output cannot be {self.compression}-compressed")

    def check_apart(self, paths: Sequence[str], sources: Sources) -> None:
        """Refuses to join a folder that is being read. `paths` are as the user named the inputs."""
        # Tables of any formats are read together, but not with TFRecord.
        if (self.format == "tfrecord") != (format_to_read(sources.files[0]) == "tfrecord"):
            return
        folder, read = self.location.parent(), [*map(location_of, paths), *sources.files]
        if is_among(folder, read) or is_among(self.location, read) or _is_all_of(folder, sources):
            raise WrongRequestError(
                f"the input would stay beside {self.location.name!r}, so that their folder would "
                "hold records twice: write to another folder. To rewrite a set in place, give "
                "convert its name and --max-records or --max-bytes"
            )

    @contextmanager
    def stream(self) -> Iterator[IO[bytes]]:
        """The file appears only if the block ends well."""
        sink = self.location.open_staged(fsync=True)
        try:
            # Closed beneath its buffer, which can then never be flushed to a sink that is gone.
            with _SinkStream(sink, self.compression) as raw:
                yield (stream := io.BufferedWriter(raw, 1 << 18))
                stream.flush()
            if raw.deflater:
                sink.write(raw.deflater.flush())
            sink.commit()
        except BaseException:
            sink.discard()
            raise


@dataclass
class Conversion:
    """Raises ValueError if the options do not suit the destination."""

    destination: str
    compression: str = "auto"
    max_records: int | None = None
    max_bytes: int | None = None
    rejects: str | None = None
    overwrite: bool = False
    shuffle: int | None = None
    written: int = 0

    def __post_init__(self) -> None:
        self._out = Target(self.destination, self.compression)
        self.format, self._location = self._out.format, self._out.location
        self._rejects = Target(self.rejects) if self.rejects else None
        is_sharded = self.max_records or self.max_bytes or has_placeholder(self._location.base_name)
        if self.format != "tfrecord" and (is_sharded or self.shuffle is not None):
            cause = "only TFRecord output can be shuffled or split into shards"
            raise WrongRequestError(f"{cause}: convert to that first")
        self._set = NewSet(self._location) if is_sharded else None

    def convert(self, plan: Plan, paths: Sequence[str], reading: Reading) -> None:
        """`paths` are the inputs as the user named them."""
        faults, sources, rejects = reading.faults, plan.sources, self._rejects
        skips = faults.on_invalid != "raise"
        for fault in sources.faults:  # Shards that a set lacks.
            if not skips:  # A list of names is no way round it here.
                cause = fault.args[0].removesuffix(READ_THE_REST).rstrip(". ")
                fault.args = (f"{cause}. To convert the shards that are here, give --skip-invalid",)
                raise fault
            _log.warning("skipped: %s", fault)
            faults.skipped += 1
        # Before anything is read: no file is lost unasked, and no folder gets its records twice.
        replaced = self._replaced()
        in_place = self._is_in_place(sources, replaced, skips)
        for what, files in (("an input", sources.files), ("OUT", [self._location, *replaced])):
            if rejects and is_among(rejects.location, files):
                raise WrongRequestError(f"--rejects is {what}: give another name")
        if not in_place:
            self._out.check_apart(paths, sources)
        copies_payloads = self.format == format_to_read(sources.files[0]) == "tfrecord"
        if reading.model and copies_payloads and (key := lost_folder_key(sources)):
            cause = f"the model has no field for the folders' {key!r}, so OUT would lose it"
            raise WrongRequestError(f"{cause}: add one, or convert one folder at a time")
        if self._set and self._location.is_file():
            raise WrongRequestError(
                f"{self.destination!r} is a file, which readers would take in place of the shards "
                "of that name: remove it, or give another name"
            )
        check_new(() if in_place else replaced, self.overwrite)
        check_new([rejects.location] if rejects else (), self.overwrite)
        source = open_input(replace(plan, sources=replace(sources, faults=[])), reading)
        with ExitStack() as stack:
            if rejects:
                faults.on_invalid = _rejecter(rejects, source, stack)
            self.write(source, in_place=in_place)

    def _is_in_place(self, sources: Sources, outputs: list[Location], skips: bool) -> bool:
        """Whether OUT replaces its inputs. It may if it replaces just those, and keeps all."""
        read, replaced = _places(sources.files), _places(outputs)
        if not (shared := [name for path, name in read.items() if path in replaced]):
            return False
        if unread := sorted(name for path, name in replaced.items() if path not in read):
            cause = f"and also {unread[0]!r}, whose records would be lost"
        elif sources.listings:
            cause = "which would then not match its folder's metadata"
        elif len(shared) < len(read):
            cause = "but not the other inputs, whose records would be there twice"
        elif skips or any(format_to_read(file) != "tfrecord" for file in sources.files):
            cause = "and what is skipped or left out would be lost"
        elif not self._set and sources.shards[0].manifest:
            cause = "which would then not match its manifest"
        else:
            return True
        cause = f"OUT would replace the input {shared[0]!r}, {cause}"
        raise WrongRequestError(f"{cause}: give another name")

    def _replaced(self) -> list[Location]:
        """The files that writing will overwrite or remove."""
        if self._set is None:
            return [self._location]
        folder = self._location.parent()
        old = self._set.old_shards(SettledFolder.listed(folder).names) if folder.is_folder() else ()
        return list(map(folder.child, sorted(old)))

    def write(self, source: InputFiles, *, in_place: bool = False) -> None:
        """`in_place` if what it replaces is the input, which may then change its compression."""
        if self.format == "tfrecord":
            return self._write_records(source, in_place)
        view, report = source.view(self.format), source.reading.faults.report
        with self._out.stream() as stream:
            if self.format == "parquet":
                from typedrecord._tables.parquet import write_parquet

                batcher = Batcher(view.codec, BATCH_RECORDS, drop_remainder=False)
                batches = self._counted(batches_in(source.runs(), batcher, report), source)
                write_parquet(stream, view, batches, source.reading.timezone is UTC)
            else:
                line_of: LineOf = json_line
                if self.format in SEPARATORS:
                    line_of = start_delimited(stream, view, SEPARATORS[self.format])
                stream.writelines(self._counted(view.lines(source.runs(), report, line_of), source))
            has_columns = view.root.fields or view.root.keeps_extras
            if self.written and not has_columns and self.format != "jsonl":
                raise SchemaError("the records have no features, and a table needs a column")

    def _write_records(self, source: InputFiles, in_place: bool) -> None:
        payloads, compression = self._counted(source.payloads(), source), self._out.compression
        if (new_set := self._set) is None:
            output: RecordOutput = output_opener(self.destination, compression=compression)()
        else:
            codec, is_checked = source.declared()
            new_set.schema, new_set.recompress = manifest_schema(codec), in_place
            payloads = payloads if is_checked else _held_to(codec, payloads, new_set)
            # Not early: shards that appeared as they filled would stay if a bad row followed.
            output = whole_set(new_set, ShardOptions(self.max_records, self.max_bytes, compression))
        if self.shuffle is not None:
            output = ShuffledOutput(output, key_stream(self.shuffle))
        with (guard := GuardedOutput(output)).storing():
            for payload in payloads:
                output.add(payload)
        guard.close()

    def _counted(self, items: Iterable[T], source: InputFiles) -> Iterator[T]:
        for item in items:
            self.written += getattr(item, "size", 1)  # A batch has one.
            yield item
        if source.reading.faults.skipped and not self.written:
            raise DecodeError("every record was skipped, so nothing is written")
        source.reading.check_ignored()


def _held_to(codec: Codec[Any], payloads: Iterator[bytes], new_set: NewSet) -> Iterator[bytes]:
    """The same payloads. If one does not fit the codec, the manifest will not name its schema."""
    for payload in payloads:
        yield payload
        try:
            codec.unpack(payload)
        except DecodeError as error:
            _log.warning(
                "the copy's manifest names no schema, since a record does not fit the one in the "
                "input's manifest. Give --model to name another. %s",
                error,
            )
            new_set.schema = None
            yield from payloads


def _rejecter(file: Target, source: InputFiles, stack: ExitStack) -> Callable[[DecodeError], None]:
    """The function that keeps an error's row or record, in the format that it came in.

    The file appears if the stack ends well, even if it is empty, so that an older one cannot pass
    for this run's.
    """
    kinds = {file.format, source.format}
    if len(kinds) > 1 and not kinds <= SEPARATORS.keys():
        remedy = f"end their name with .{source.format}"
        raise WrongRequestError(f"rejects keep the format of the input: {remedy}")
    if isinstance(source, RecordFiles):
        keep: CopyRow = stack.enter_context(Writer(file.name, bytes)).write
    else:
        first, *others = source.tables
        for other in others:
            if (other.heading, *other.from_folders) != (first.heading, *first.from_folders):
                raise WrongRequestError(
                    f"{first.name} and {other.name} differ in format or columns, so one file "
                    "cannot keep the rejects of both: convert them one at a time"
                )
        keep = first.copier(stack.enter_context(file.stream()), file.format, stack)

    def reject(error: DecodeError) -> None:
        if not isinstance(error, RowError) and source.format != "tfrecord":
            raise error  # The row is valid, and it is OUT's format that cannot hold it.
        _log.warning("skipped: %s", error)
        keep(error.original if isinstance(error, RowError) else error.payload or b"")

    return reject


class _SinkStream(io.RawIOBase):
    def __init__(self, sink: Sink, compression: Compression) -> None:
        self._sink, self.deflater = sink, deflater(compression, None)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._sink.write(self.deflater.compress(data) if self.deflater else bytes(data))
        return len(data)


def check_new(outputs: Iterable[Location], overwrite: bool) -> None:
    """With ``convert *.csv`` and no OUT, the last input is taken for it."""
    for output in () if overwrite else outputs:
        # Writing to a pipe or a terminal destroys nothing, even if the shell has redirected it.
        is_stream = isinstance(output, LocalPath) and (
            output.path.startswith(_DESCRIPTORS) or not os.path.isfile(output.path)
        )
        if not is_stream and output.is_file():
            raise WrongRequestError(f"{output.name!r} exists: give another name, or --overwrite")


def lost_folder_key(sources: Sources) -> str | None:
    """A column of the records' folders that a copy of their payloads would not have."""
    given = {key for shard in sources.shards for keys in shard.folder_features for key in keys}
    partitions = [shards_partition(shard, only_adjacent=True) for shard in sources.shards]
    return min(varying_keys(partitions) - given, default=None)


def _is_all_of(folder: Location, sources: Sources) -> bool:
    """Whether the inputs have a whole folder's files, as from ``folder/*``. A lone file is none."""
    place = _place(folder)
    homes = filter(None, map(home_of, sources.files))
    names = {home.base_name for home in homes if _place(home.parent()) == place}
    if len(names) > 1 or (names and sources.manifests):
        with suppress(OSError, NotImplementedError):  # Nobody can read it as a folder, then.
            return names == set(glob_search(SettledFolder.listed(folder), "*").matches)
    return False


def is_among(file: Location, files: Iterable[Input]) -> bool:
    return _places([file]).keys() <= _places(files).keys()


def _places(files: Iterable[Input]) -> dict[Hashable, str]:
    """Each file's name, by a key that is the same however it was spelled."""
    return {_place(home): home.name for home in filter(None, map(home_of, files))}


def _place(file: Location) -> Hashable:
    if file.is_remote:
        return file.identity
    path = os.path.realpath(file.path)
    try:
        found = os.stat(path)
    except OSError:
        return path
    # macOS and Windows ignore case. The inode alone would make two hard links one.
    return found.st_dev, found.st_ino, unicodedata.normalize("NFC", path).casefold()
