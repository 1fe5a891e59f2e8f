"""`ReadRecords`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import apache_beam as beam

from typedrecord._files.fault_policy import OnCorrupt
from typedrecord._files.reader import SpanReader
from typedrecord._options import MAX_RECORD_BYTES, positive
from typedrecord._sets.shards import Listing, items_of
from typedrecord._storage.sources import PathLike
from typedrecord.beam._dead_letters import check_dead_letter, flat_map
from typedrecord.beam._locations import beam_location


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
        check_dead_letter(dead_letter)
        patterns = items_of(pattern)
        self._patterns: Any = [p if isinstance(p, Listing) else beam_location(p) for p in patterns]
        self._dead_letter = dead_letter
        self._split_bytes = positive("split_bytes", split_bytes)

    def expand(self, start: Any) -> Any:
        """Add the reading steps to the pipeline at `start`; Beam calls this. Raises as the class
        says.
        """
        spans = (
            start
            | "Files" >> beam.Create(self._reader.find(self._patterns))
            | "Split" >> beam.FlatMap(self._reader.split, self._split_bytes)
            | "Spread" >> beam.Reshuffle()
        )
        return flat_map(spans, "Read", self._reader.records, self._dead_letter)
