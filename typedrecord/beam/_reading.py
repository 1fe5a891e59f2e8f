"""`ReadRecords`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam

from typedrecord._errors import DecodeError
from typedrecord._files.fault_policy import FaultPolicy, OnCorrupt
from typedrecord._files.scan import MAX_RECORD_BYTES, ScanOptions
from typedrecord._options import positive
from typedrecord._records.resolve import stream_codec
from typedrecord._sets.resolving import resolve
from typedrecord._sets.schemas import SchemaCheck
from typedrecord._sets.shards import Listing, Shard, items_of
from typedrecord._storage.sources import PathLike
from typedrecord._wire.compression import parse_compression
from typedrecord._wire.scanner import Damage
from typedrecord.beam._dead_letters import Refuse, check_dead_letter, flat_map
from typedrecord.beam._locations import beam_location
from typedrecord.beam._pieces import Piece, split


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
        self._schema_check = SchemaCheck.of(stream_codec(schema), check_schema)
        check_dead_letter(dead_letter)
        patterns = items_of(pattern)
        self._patterns = [p if isinstance(p, Listing) else beam_location(p) for p in patterns]
        self._schema = schema
        self._dead_letter = dead_letter
        self._split_bytes = positive("split_bytes", split_bytes)
        self._faults = FaultPolicy("raise", on_corrupt)
        self._options = ScanOptions(
            compression=parse_compression(compression),
            check_payloads=bool(check_integrity),
            recover=on_corrupt != "raise",
            max_record_bytes=positive("max_record_bytes", max_record_bytes),
        )

    def expand(self, start: Any) -> Any:
        """Add the reading steps to the pipeline at `start`; Beam calls this. Raises as the class
        says.
        """
        pieces = (
            start
            | "Files" >> beam.Create(self._shards())
            | "Split" >> beam.FlatMap(split, self._options, self._split_bytes)
            | "Spread" >> beam.Reshuffle()
        )
        read = partial(
            _read, self._schema, self._schema_check is not None, self._options, self._faults
        )
        return flat_map(pieces, "Read", read, self._dead_letter)

    def _shards(self) -> list[Shard]:
        sources = resolve(self._patterns)
        if self._schema_check is not None:
            self._schema_check.run(sources)
        for fault in sources.faults:
            self._faults.report(fault)
        # Each shard is pickled by itself, and its entry is all of the manifest that it needs.
        return [replace(shard, manifest=None) for shard in sources.shards]


def _read(
    schema: Any,
    check_schema: bool,
    options: ScanOptions,
    faults: FaultPolicy,
    piece: Piece,
    refuse: Refuse,
) -> Iterator[Any]:
    unpack = stream_codec(schema, options.max_record_bytes, check_schema)._unpack_view
    with closing(piece.scan(options)) as events:
        for event in events:
            if isinstance(event, Damage):
                faults.report(event.error)
            elif event is not None:
                for row in range(len(event)):
                    try:
                        record = unpack(event.payloads[row])
                    except DecodeError as error:
                        record = refuse(bytes(event.payloads[row]), event.locate(error, row))
                    yield record
