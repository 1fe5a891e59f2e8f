"""`ShardSet`: divides payloads among shards, and has them published together."""

from __future__ import annotations

import json
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from typedrecord._files.outputs import FileOutput, Output
from typedrecord._options import positive
from typedrecord._records.codec import Codec
from typedrecord._records.resolve import stored_schema
from typedrecord._sets.manifest import Manifest, ShardEntry
from typedrecord._sets.parts import PartLabel, PartStaging
from typedrecord._sets.publishing import Companions, Publication
from typedrecord._sets.staging import Staging
from typedrecord._storage.locations import Location
from typedrecord._wire.compression import check_level, compression_for
from typedrecord._wire.frames import OVERHEAD_BYTES, Tally
from typedrecord._wire.payloads import Payloads


@dataclass(frozen=True)
class ShardOptions:
    """Those of `ShardedWriter`, and two of `Publication`."""

    max_records: int | None = None
    max_bytes: int | None = None
    compression: str | None = "auto"
    compression_level: int | None = None
    fsync: bool = True
    part: tuple[int, int] | None = None
    run: str | None = None
    early: bool = True
    recompress: bool = False


def manifest_schema(codec: Codec[Any]) -> dict[str, Any] | None:
    schema = stored_schema(codec)
    return None if schema is None else dict(json.loads(schema.to_json()))


class ShardSet(Output):
    """The manifest names the schema of `codec`, which must have made or checked every payload.

    Raises ValueError for a wrong pattern or option, and OSError as `Staging.begin` does.
    """

    def __init__(
        self,
        pattern: Location,
        codec: Codec[Any],
        options: ShardOptions,
        *,
        companions: Companions | None = None,
    ) -> None:
        self.name = pattern.name
        self.records = 0
        check_level(options.compression_level)
        self._options = options
        self._compression = compression_for(pattern.base_name, options.compression)
        self._max_records = _limit("max_records", options.max_records)
        self._max_bytes = _limit("max_bytes", options.max_bytes)
        self._schema = manifest_schema(codec)
        self._staging = self._staging_for(pattern, companions)
        self._entries: list[ShardEntry] = []
        self._filling: FileOutput | None = None
        self._filled_bytes = 0
        try:
            self._staging.begin()
            self._begin_shard()  # Now, so that a bad destination fails early and no set is empty.
        except BaseException:
            self.discard()
            raise

    def _staging_for(self, pattern: Location, companions: Companions | None) -> Staging:
        options = self._options
        if options.part is not None:
            label = PartLabel(*options.part, options.run, pattern.base_name, self._compression)
            return PartStaging(pattern, label, fsync=options.fsync)
        return Publication(
            pattern,
            fsync=options.fsync,
            companions=companions,
            early=options.early,
            recompress=options.recompress,
        )

    def _begin_shard(self) -> FileOutput:
        place = self._staging.stage()
        sink = place.open_direct(fsync=self._options.fsync)
        level = self._options.compression_level
        shard = FileOutput(sink, place.base_name, self._compression, level, tally=Tally())
        self._filling = shard
        return shard

    def _end_shard(self, *, is_last: bool = False) -> None:
        if (shard := self._filling) is None:
            return
        shard.seal()
        index = len(self._entries)
        name = shard.name if is_last else self._staging.shard_is_stored(index, shard.name)
        self._entries.append(shard.entry(name))
        self._filling, self._filled_bytes = None, 0

    def add(self, payload: bytes) -> None:
        size = len(payload) + OVERHEAD_BYTES
        if self._filled_bytes and self._filled_bytes + size > self._max_bytes:
            self._end_shard()
        shard = self._filling or self._begin_shard()
        shard.add(payload)
        self.records += 1
        self._filled_bytes += size
        if shard.records >= self._max_records or self._filled_bytes >= self._max_bytes:
            self._end_shard()

    def add_many(self, payloads: Payloads) -> None:
        totals = np.cumsum(payloads.ends - payloads.starts + OVERHEAD_BYTES)
        first = 0
        while first < len(payloads):
            before = int(totals[first - 1]) if first else 0
            room = min(self._max_bytes - self._filled_bytes, int(totals[-1]) - before)
            fitting = int(totals.searchsorted(before + room, "right")) - first
            if not fitting and self._filled_bytes:
                self._end_shard()
                continue
            shard = self._filling or self._begin_shard()
            count = min(max(fitting, 1), self._max_records - shard.records)
            shard.add_many(payloads.select(slice(first, first + count)))
            first += count
            self.records += count
            self._filled_bytes += int(totals[first - 1]) - before
            if shard.records >= self._max_records or self._filled_bytes >= self._max_bytes:
                self._end_shard()

    def forget_schema(self) -> None:
        """Name no schema in the manifest after all, since a payload does not fit it."""
        self._schema = None

    def flush(self) -> None:
        if self._filling is not None:
            self._filling.flush()

    def commit(self) -> None:
        try:
            self._end_shard(is_last=True)
            self._staging.commit(Manifest(self._entries, self._schema))
        finally:
            self._staging.unlock()

    def discard(self) -> None:
        try:
            if self._filling is not None:
                self._filling.discard()
            self._staging.discard()
        finally:
            self._staging.unlock()

    def abandon(self) -> str:
        try:
            if self._filling is not None:
                self._filling.seal()
            holders = self._staging.keep()
        finally:
            self._staging.unlock()
        if holders:
            return f"until the set is written again, its unpublished records are in {holders}"
        return "its shards are published, but there is no manifest"


def _limit(name: str, value: int | None) -> int:
    return sys.maxsize if value is None else positive(name, value)
