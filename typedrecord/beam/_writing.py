"""`WriteRecords`."""

from __future__ import annotations

import secrets
import uuid
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.io import iobase

from typedrecord._errors import EncodeError
from typedrecord._files.outputs import FileOutput
from typedrecord._files.scan import MAX_RECORD_BYTES
from typedrecord._files.shard_output import manifest_schema
from typedrecord._files.writer_base import Packer
from typedrecord._options import positive
from typedrecord._sets.journal import is_stored, remove_all
from typedrecord._sets.manifest import Manifest, ShardEntry
from typedrecord._sets.publishing import Publication
from typedrecord._sets.staging import Sizes, most_private_shard, shard_names
from typedrecord._storage.locations import Location
from typedrecord._storage.sources import PathLike
from typedrecord._wire.compression import Compression, check_level, compression_for
from typedrecord._wire.frames import Tally
from typedrecord.beam._dead_letters import Refuse, check_dead_letter, flat_map
from typedrecord.beam._locations import beam_location


class WriteRecords(beam.PTransform[Any, Any]):
    """Writes a bounded PCollection as shards and a manifest, and gives the shards' paths.

    Shards are written under hidden names, and only those of bundles that succeeded are published,
    once all are done. They replace an older set of the same name in one transaction.

    Args:
        prefix: a path or URL, as for `ShardedWriter`: ``train.tfrecord.gz`` gives
            ``train.tfrecord-00000-of-00004.gz`` and so on.
        schema: as for `Writer`.
        num_shards: how many files to write. With 0 the runner decides, which saves a shuffle.
        dead_letter: a transform that is given ``(record, EncodeError)`` for each record that is
            refused. Without it such a record fails the pipeline.

    The other options are those of `Writer`.

    Raises:
        SchemaError, TypeError, ValueError: `schema` or an option is wrong, or the input is
            unbounded.
        EncodeError, OSError: in the running pipeline.
    """

    def __init__(
        self,
        prefix: PathLike,
        schema: Any,
        *,
        num_shards: int = 0,
        dead_letter: beam.PTransform[Any, Any] | None = None,
        compression: str | None = "auto",
        compression_level: int | None = None,
        max_record_bytes: int = MAX_RECORD_BYTES,
    ) -> None:
        super().__init__()
        check_dead_letter(dead_letter)
        check_level(compression_level)
        self._prefix = beam_location(prefix)
        self._packer: Packer[Any] = Packer(schema, max_record_bytes)
        self._num_shards = 0 if num_shards == 0 else positive("num_shards", num_shards)
        self._dead_letter = dead_letter
        self._compression = compression_for(self._prefix.base_name, compression)
        self._level = compression_level

    def expand(self, records: Any) -> Any:
        """Add the steps that write `records` to the pipeline; Beam calls this. Raises as the class
        says.
        """
        if not records.is_bounded:
            raise ValueError("WriteRecords needs a bounded input: a manifest lists a finished set")
        schema = manifest_schema(self._packer.codec)
        sink = _ShardSink(self._prefix, schema, self._num_shards, self._compression, self._level)
        pack = partial(_pack, self._packer, self._prefix.name)
        return flat_map(records, "Pack", pack, self._dead_letter) | "Write" >> iobase.Write(sink)


def _pack(packer: Packer[Any], path: str, record: Any, refuse: Refuse) -> Iterator[Any]:
    try:
        payload = packer.pack(record, path, 0)
    except EncodeError as error:
        error.record = None  # A PCollection has no order to number them by.
        payload = refuse(record, error)
    yield payload


class _ShardSink(iobase.Sink):
    """Beam's two-phase write. Any step may be run again, after a failure or beside a slow twin."""

    skip_if_empty = False

    def __init__(
        self,
        prefix: Location,
        schema: dict[str, Any] | None,
        num_shards: int,
        compression: Compression,
        level: int | None,
    ) -> None:
        self.num_shards = num_shards
        self._prefix = prefix
        self._names = shard_names(prefix)
        self._access_model = most_private_shard(prefix)
        self._schema = schema
        self._compression = compression
        self._level = level

    def initialize_write(self) -> str:
        """Return what this run's hidden names start with. Fails now if publishing would."""
        _RepeatablePublication(self._prefix, fsync=True).check_compression()
        return self._names.hidden.name("beam", secrets.token_hex(6))

    def open_writer(self, init_result: str, uid: str) -> _ShardWriter:
        shard = self._prefix.sibling(f"{init_result}.{uuid.uuid4().hex}")
        sink = shard.with_access_of(self._access_model).open_direct(fsync=True)
        output = FileOutput(sink, shard.base_name, self._compression, self._level, tally=Tally())
        return _ShardWriter(output)

    def pre_finalize(self, init_result: str, writer_results: Iterable[ShardEntry]) -> None:
        """The older set stays until the new one takes its place."""

    def finalize_write(
        self, init_result: str, writer_results: Iterable[ShardEntry], pre_finalize_result: None
    ) -> list[str]:
        # Each attempt makes its own empty shards. With those last, the others keep their numbers.
        entries = sorted(writer_results, key=lambda entry: (not entry.records, entry.name))
        publication = _RepeatablePublication(self._prefix, fsync=True)
        try:
            names = publication.commit_once(Manifest(entries, self._schema))
        except BaseException:
            publication.discard()  # Of its own files only: the shards stay, for another attempt.
            raise
        finally:
            publication.unlock()
        return [self._prefix.sibling(name).name for name in names]


class _RepeatablePublication(Publication):
    def commit_once(self, written: Manifest) -> list[str]:
        """Publish, unless an earlier attempt did, and return the shards' names."""
        present = self.take_over()
        manifest = self.final_manifest(written)
        place = self.folder.child(self.names.manifest)
        if (
            not written.shards.keys() <= present.keys()
            and all(is_stored(e.name, e.size, present) for e in manifest.shards.values())
            and place.read_sidecar(place.base_name) == manifest.to_json()
        ):
            remove_all(self.folder, [name for name in written.shards if name in present])
        else:
            self.publish(written, present)
        return list(manifest.shards)

    def _listing(self, prefix: str = "") -> Sizes:
        """Only what can concern this set, since Beam lists all that is below a folder too."""
        present: Sizes = {}
        for start in (".", self.names.manifest, self.names.start):
            present |= super()._listing(start)
        return present


class _ShardWriter(iobase.Writer):
    def __init__(self, output: FileOutput) -> None:
        self._output = output

    def write(self, payload: bytes) -> None:
        self._output.add(payload)

    def close(self) -> ShardEntry:
        self._output.seal()
        return self._output.entry(self._output.name)
