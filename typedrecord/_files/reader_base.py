"""What the sync and async readers share: their options, their plan, and pickling."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Generic, TypedDict, TypeVar

from typedrecord._files.decoding import Runs
from typedrecord._files.fault_policy import FaultPolicy, OnCorrupt, OnInvalid, Report
from typedrecord._files.plan import Plan, parse_shard
from typedrecord._files.read_ahead import Preparer, runs_ahead
from typedrecord._files.scan import ScanOptions
from typedrecord._options import positive
from typedrecord._records.codec import Codec
from typedrecord._records.resolve import stream_codec
from typedrecord._sets.resolving import resolve
from typedrecord._sets.schemas import SchemaCheck
from typedrecord._sets.shards import Source
from typedrecord._storage.sources import StorageOptions
from typedrecord._wire.compression import parse_compression

T = TypeVar("T")

_PICKLED = (
    "_source",
    "_storage_options",
    "_schema",
    "_options",
    "_shard",
    "_threads",
    "_checks_schema",
    "_plan",
)


class ReaderOptions(TypedDict, total=False):
    compression: str | None
    check_integrity: bool
    check_schema: bool
    on_invalid: OnInvalid
    on_corrupt: OnCorrupt
    shard: tuple[int, int] | None
    max_record_bytes: int
    storage_options: StorageOptions
    threads: int


class BaseReader(Generic[T]):
    # For readers that were pickled before there were such options.
    _threads = 1
    _checks_schema = True

    def __init__(
        self,
        source: Source,
        schema: Any,
        *,
        compression: str | None,
        check_integrity: bool,
        check_schema: bool,
        faults: FaultPolicy,
        shard: tuple[int, int] | None,
        max_record_bytes: int,
        storage_options: StorageOptions,
        threads: int,
    ) -> None:
        self._source = source
        self._storage_options = storage_options
        self._schema = schema
        self._checks_schema = bool(check_schema)
        self._faults = faults
        self._shard = parse_shard(shard)
        self._threads = positive("threads", threads)
        self._options = ScanOptions(
            compression=parse_compression(compression),
            check_payloads=bool(check_integrity),
            recover=faults.on_corrupt != "raise",
            max_record_bytes=positive("max_record_bytes", max_record_bytes),
            keeps_runs=self._threads > 1,
        )
        self._plan: Plan | None = None
        self._start_afresh()

    @property
    def skipped(self) -> int:
        """How many invalid records and damaged stretches the latest pass has gone past."""
        return self._faults.skipped

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PICKLED} | {"_faults": replace(self._faults)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_afresh()

    def _start_afresh(self) -> None:
        """Set up whatever is not pickled."""
        self._codec: Codec[T] = stream_codec(
            self._schema, self._options.max_record_bytes, self._checks_schema
        )

    def _find_plan(self) -> Plan:
        """The first call looks for the files, and fixes them for every pass and every copy."""
        if self._plan is None:
            sources = resolve(self._source, self._storage_options)
            check = SchemaCheck.of(self._codec, self._checks_schema)
            self._plan = Plan(sources, self._options, self._shard, schema_check=check)
            self._source = ()  # It may have been a generator, which would not pickle.
        return self._plan

    def _runs_of(self, plan: Plan, report: Report, preparer: Preparer | None) -> Runs:
        if self._threads == 1:
            return plan.runs(report)
        return runs_ahead(plan, report, preparer, self._threads)
