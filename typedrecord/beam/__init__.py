"""Reading and writing records in Apache Beam pipelines."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from typedrecord._engines.writing import WriteJob
from typedrecord._errors import EncodeError, TypedRecordError
from typedrecord._extras import needs_extra
from typedrecord._files.fault_policy import OnCorrupt
from typedrecord._files.reader import SpanReader
from typedrecord._files.sharded_writer import PartOutput
from typedrecord._options import MAX_RECORD_BYTES, positive
from typedrecord._sets.shards import Listing, items_of
from typedrecord._sets.staging import Part
from typedrecord._storage.sources import PathLike

with needs_extra("beam", "typedrecord.beam"):
    import apache_beam as beam
    from apache_beam.io import iobase

    from typedrecord.beam._locations import beam_location

__all__ = ["ReadRecords", "WriteRecords"]

_DEAD_LETTER = "dead_letter"

# Takes an element and its error, and returns what to yield for them or raises the error.
_Refuse = Callable[[Any, TypedRecordError], Any]


class ReadRecords(beam.PTransform[Any, Any]):
    """Reads TFRecord files into a PCollection of validated records.

    The files are looked for, and held to their manifest's list and schema, when the transform is
    applied.

    Args:
        pattern: a path, glob, directory or URL of one of Beam's file systems, a `tfds.split`, or a
            list of these.
        schema: as for `Reader`.
        dead_letter: a transform that is given ``(payload, DecodeError)`` for each record that does
            not fit the schema. Without it such a record fails the pipeline.
        split_bytes: a larger uncompressed file is read in pieces of about this size.

    The other options are those of `Reader`.

    Raises:
        SchemaError, TypeError, ValueError: `schema` or an option is wrong.
        FileNotFoundError: a path, glob or directory gives no file.
        DecodeError, CorruptRecordError: in the running pipeline.
    """

    def __init__(
        self,
        pattern: PathLike | Listing | Iterable[PathLike | Listing],
        schema: Any,
        *,
        dead_letter: beam.PTransform[Any, Any] | None = None,
        split_bytes: int = 64 << 20,
        compression: str | None = "auto",
        check_integrity: bool = True,
        check_schema: bool = True,
        on_corrupt: OnCorrupt = "raise",
        max_record_bytes: int = MAX_RECORD_BYTES,
    ) -> None:
        super().__init__()
        self._reader: SpanReader[Any] = SpanReader(
            schema,
            compression=compression,
            check_integrity=check_integrity,
            check_schema=check_schema,
            on_corrupt=on_corrupt,
            max_record_bytes=max_record_bytes,
        )
        self._dead_letter = _checked_dead_letter(dead_letter)
        patterns = items_of(pattern)
        self._patterns: Any = [p if isinstance(p, Listing) else beam_location(p) for p in patterns]
        self._split_bytes = positive("split_bytes", split_bytes)

    def expand(self, start: Any) -> Any:
        """Beam calls this to add the reading steps at `start`. Raises as the class says."""
        spans = (
            start
            | "Files" >> beam.Create(self._reader.find(self._patterns))
            | "Split" >> beam.FlatMap(self._reader.split, self._split_bytes)
            | "Spread" >> beam.Reshuffle()
        )
        return _flat_map(spans, "Read", self._reader.records, self._dead_letter)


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
        self._dead_letter = _checked_dead_letter(dead_letter)
        self._job = WriteJob(
            beam_location(prefix),
            schema,
            compression=compression,
            compression_level=compression_level,
            max_record_bytes=max_record_bytes,
        )
        self._num_shards = 0 if num_shards == 0 else positive("num_shards", num_shards)

    def expand(self, records: Any) -> Any:
        """Beam calls this to add the steps that write `records`. Raises as the class says."""
        if not records.is_bounded:
            raise ValueError("WriteRecords needs a bounded input: a manifest lists a finished set")
        pack, sink = partial(_pack, self._job), _PartSink(self._job, self._num_shards)
        return _flat_map(records, "Pack", pack, self._dead_letter) | "Write" >> iobase.Write(sink)


def _pack(job: WriteJob, record: Any, refuse: _Refuse) -> Iterator[Any]:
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


def _checked_dead_letter(dead_letter: object) -> Any:
    if dead_letter is not None and not isinstance(dead_letter, beam.PTransform):
        raise TypeError(f"dead_letter is {dead_letter!r}; it must be a PTransform or None")
    return dead_letter


def _flat_map(
    elements: Any, label: str, convert: Callable[[Any, _Refuse], Iterator[Any]], dead_letter: Any
) -> Any:
    """What `convert` yields. The ``(element, error)`` pairs that it refuses go to `dead_letter`."""
    step = beam.ParDo(_Convert(convert, diverts=dead_letter is not None))
    if dead_letter is None:
        return elements | label >> step
    outputs = elements | label >> step.with_outputs(_DEAD_LETTER, main="converted")
    _ = outputs[_DEAD_LETTER] | "DeadLetter" >> dead_letter
    return outputs.converted


class _Convert(beam.DoFn):
    def __init__(self, convert: Callable[[Any, _Refuse], Iterator[Any]], diverts: bool) -> None:
        self._convert, self._diverts = convert, diverts

    def process(self, element: Any) -> Iterator[Any]:
        try:
            yield from self._convert(element, self._refuse)
        except TypedRecordError as error:
            # Beam makes the error again from its first argument, which must then say where.
            raise type(error)(str(error)) from error

    def _refuse(self, element: Any, error: TypedRecordError) -> Any:
        if not self._diverts:
            raise error
        return beam.pvalue.TaggedOutput(_DEAD_LETTER, (element, error))
