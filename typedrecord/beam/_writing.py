"""`WriteRecords`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.io import iobase

from typedrecord._engines.writing import WriteJob
from typedrecord._errors import EncodeError
from typedrecord._files.sharded_writer import PartOutput
from typedrecord._options import MAX_RECORD_BYTES, positive
from typedrecord._sets.staging import Part
from typedrecord._storage.sources import PathLike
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
        self._job = WriteJob(
            beam_location(prefix),
            schema,
            compression=compression,
            compression_level=compression_level,
            max_record_bytes=max_record_bytes,
        )
        self._num_shards = 0 if num_shards == 0 else positive("num_shards", num_shards)
        self._dead_letter = dead_letter

    def expand(self, records: Any) -> Any:
        """Add the steps that write `records` to the pipeline; Beam calls this. Raises as the class
        says.
        """
        if not records.is_bounded:
            raise ValueError("WriteRecords needs a bounded input: a manifest lists a finished set")
        pack, sink = partial(_pack, self._job), _PartSink(self._job, self._num_shards)
        return flat_map(records, "Pack", pack, self._dead_letter) | "Write" >> iobase.Write(sink)


def _pack(job: WriteJob, record: Any, refuse: Refuse) -> Iterator[Any]:
    try:
        payload = job.packer.pack(record, job.name, 0)
    except EncodeError as error:
        error.record = None  # A PCollection has no order to number them by.
        payload = refuse(record, error)
    yield payload


class _PartSink(iobase.Sink):
    """Beam's two-phase write. Any step may be run again, after a failure or beside a slow twin."""

    skip_if_empty = False

    def __init__(self, job: WriteJob, num_shards: int) -> None:
        self._job, self.num_shards = job, num_shards

    def initialize_write(self) -> None:
        self._job.check()

    def open_writer(self, init_result: None, uid: str) -> _PartWriter:
        return _PartWriter(self._job.open_part())

    def pre_finalize(self, init_result: None, writer_results: Iterable[Part]) -> None:
        """The older set stays until the new one takes its place."""

    def finalize_write(
        self, init_result: None, writer_results: Iterable[Part], pre_finalize_result: None
    ) -> list[str]:
        # Each attempt makes its own empty shards. With those last, the others keep their numbers.
        parts = sorted(writer_results, key=lambda part: (not part[0].records, part[0].name))
        return self._job.commit(parts, keep_empty=True)


class _PartWriter(iobase.Writer):
    def __init__(self, output: PartOutput) -> None:
        self._output = output

    def write(self, payload: bytes) -> None:
        self._output.add(payload)

    def close(self) -> Part:
        return self._output.finish()
