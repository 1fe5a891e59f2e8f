"""`Reader`, and the `SpanReader` that does its work and that of every other engine."""

import copy
import errno
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, Self, TypedDict, Unpack, overload
from weakref import WeakSet

from typedrecord._batches.batch import Batch
from typedrecord._batches.batcher import Batcher, SizingBatcher
from typedrecord._errors import printable
from typedrecord._files import T, takes_options_of
from typedrecord._files.decoding import Divert, Groups, chained, groups_in, reported
from typedrecord._files.fault_policy import FaultPolicy, OnCorrupt, OnInvalid, Report
from typedrecord._files.partitions import partitioned_for
from typedrecord._files.plan import Plan
from typedrecord._files.read_ahead import read_ahead
from typedrecord._files.scan import Events, ScanOptions
from typedrecord._files.spans import Span, share_of, split
from typedrecord._models.schema import Schema
from typedrecord._options import MAX_RECORD_BYTES, index_and_count, positive
from typedrecord._records.codec import Codec, UnpackFeatures
from typedrecord._records.resolve import model_of, stream_codec
from typedrecord._schema.display import html_fields
from typedrecord._sets.resolving import resolve
from typedrecord._sets.schemas import SchemaCheck
from typedrecord._sets.shards import Shard, Source, replacements
from typedrecord._storage.sources import StorageOptions
from typedrecord._wire.frames.compression import parse_compression
from typedrecord._wire.frames.scanner import Damage

ReaderSchema = type[T] | Codec[T] | UnpackFeatures[T] | Schema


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
    progress: bool


class SpanReader(Generic[T]):
    """A schema and `Reader`'s options, checked. It pickles, and each copy counts its own skips.

    One process reads a source with `plan` and `groups`. An engine with tasks calls `find` once,
    `split` for each shard, and `records` or `batches` for each span, wherever it likes.
    """

    def __init__(
        self,
        schema: Any,
        *,
        compression: str | None = "auto",
        check_integrity: bool = True,
        check_schema: bool = True,
        on_invalid: OnInvalid = "raise",
        on_corrupt: OnCorrupt = "raise",
        shard: tuple[int, int] | None = None,
        max_record_bytes: int = MAX_RECORD_BYTES,
        storage_options: StorageOptions = None,
        threads: int = 1,
        progress: bool = False,
    ) -> None:
        self.faults = FaultPolicy(on_invalid, on_corrupt)
        self._schema, self._checks_schema = schema, bool(check_schema)
        self._shard = (0, 1) if shard is None else index_and_count("shard", shard)
        self._storage_options = storage_options
        self._threads, self._progress = positive("threads", threads), bool(progress)
        self.options = ScanOptions(
            compression=parse_compression(compression),
            check_payloads=bool(check_integrity),
            recover=on_corrupt != "raise",
            max_record_bytes=positive("max_record_bytes", max_record_bytes),
            keeps_runs=self._threads > 1,
        )
        _ = self.codec  # A schema that cannot be used is refused at once.

    @cached_property
    def codec(self) -> Codec[T]:
        return stream_codec(self._schema, self.options.max_record_bytes, self._checks_schema)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"faults": replace(self.faults)}
        state.pop("codec", None)
        return state

    def html_for(self, owner: object) -> str:
        model = model_of(self.codec)
        return html_fields(owner, model.schema.columns if model else ())

    def plan(self, source: Source) -> Plan:
        """Look for the files, and so fix them for every pass. Raises as `Reader` does."""
        check = SchemaCheck.of(self.codec, self._checks_schema)
        sources = partitioned_for(self.codec, resolve(source, self._storage_options))
        if check is not None:
            check.run(sources)
        return Plan(sources, self.options, self._shard, check, self._progress)

    def groups(
        self,
        plan: Plan,
        batcher: Batcher | None = None,
        *,
        events: Events | None = None,
        report: Report | None = None,
    ) -> Groups[Any]:
        """One pass, as records or else batches. `events` stand in for the plan's own."""
        shards, _ = share_of(plan.sources.shards, plan.shard)
        return self._decoded(events or plan.events(), shards, batcher, report)

    def find(self, source: Source) -> list[Shard]:
        """The shards, once their sets have been held to their manifests' lists and schemas."""
        sources = self.plan(source).sources
        for fault in sources.faults:
            self.faults.report(fault)
        # Each shard is pickled by itself, and its entry is all of the manifest that it needs.
        return [replace(shard, manifest=None) for shard in sources.shards]

    def split(self, shard: Shard, span_bytes: int) -> list[Span]:
        """Spans of about that size, which together hold each of the shard's records once."""
        return split(shard, self.options, span_bytes)

    def records(self, span: Span, divert: Divert | None = None) -> Iterator[T]:
        """`divert` takes the place of `on_invalid`."""
        return chained(self._decoded(self._events(span), [span.shard], None, divert=divert))

    def batches(self, span: Span, size: int) -> Iterator[Batch[T]]:
        """Of at most `size` records, and fewer if those would take much memory."""
        batcher = SizingBatcher(self.codec, size, most_bytes=8 << 20)
        return chained(self._decoded(self._events(span), [span.shard], batcher))

    def _events(self, span: Span) -> Events:
        yield from span.scan(self.options)
        if not span.is_held_to_digest:
            yield from map(Damage, replacements([span.shard]))

    def _decoded(
        self,
        events: Events,
        shards: Iterable[Shard],
        batcher: Batcher | None,
        report: Report | None = None,
        divert: Divert | None = None,
    ) -> Groups[Any]:
        decoder, report = batcher or self.codec, report or self.faults.report
        if self._threads > 1:
            events = read_ahead(events, shards, decoder, self._threads)
        return groups_in(reported(events, report), decoder, report, divert)


class BaseReader(Generic[T]):
    """What `Reader` and `aio.Reader` share. A pickle leaves out the passes that are under way."""

    def __init__(self, spans: SpanReader[T]) -> None:
        self._spans = spans
        self._open_passes: WeakSet[Any] = WeakSet()
        self._samples: Any = None  # The pass that `read_sample` goes on with, or its error.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_spans": copy.copy(self._spans), "_open_passes": (), "_samples": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _open_passes=WeakSet())

    @property
    def skipped(self) -> int:
        """How many invalid records and damaged stretches the latest pass has gone past."""
        return self._spans.faults.skipped


class Reader(BaseReader[T]):
    """Iterates over the records of TFRecord files, checked against `schema`.

    A reader can be iterated again and pickled. It holds one file open at a time.

    Args:
        source: a path, glob, directory or URL, a binary file object, or a list of these.
        schema: a model, `bytes`, `dict`, a protobuf class, a `Schema`, a `Codec`, or a function
            from ``{key: Feature}`` to a record.
        compression: "auto" (by content), "gzip", "zlib" or None.
        check_integrity: whether to verify each payload's checksum.
        check_schema: whether to refuse a model that would misread the records, as a manifest's
            schema or their unread keys show.
        on_invalid: for a record that does not fit the schema: "raise", "skip", or a function that
            is given the error, after which reading goes on.
        on_corrupt: the same, for damaged bytes and for shards that contradict their manifest.
        shard: ``(index, count)``, to read one of `count` shares, which together hold every record
            once.
        max_record_bytes: a larger record counts as damage, and one whose arrays would take more
            once decoded is invalid.
        storage_options: passed to fsspec for URLs.
        threads: if above 1, this many threads read ahead, inflate, verify, and decode batches and
            images. The order, the results and the errors are the same.
        progress: show a bar for each pass on standard error. Its total is the records that a
            manifest lists, or else the files' sizes.

    Raises:
        FileNotFoundError: a path, glob or directory gives no file.
        SchemaError: `schema` cannot be used, or gives the stored values another meaning than the
            writer's did.
        DecodeError, CorruptRecordError: while iterating, after the good records before the fault.
    """

    @overload
    def __init__(
        self: "Reader[dict[str, Any]]",
        source: Source,
        schema: type[dict[Any, Any]],
        **options: Unpack[ReaderOptions],
    ) -> None: ...
    @overload
    def __init__(
        self, source: Source, schema: ReaderSchema[T], **options: Unpack[ReaderOptions]
    ) -> None: ...
    @takes_options_of(SpanReader)
    def __init__(self, source: Source, schema: Any, **options: Any) -> None:
        super().__init__(SpanReader(schema, **options))
        self._plan = self._spans.plan(source)

    def __repr__(self) -> str:
        model, (first, *others) = model_of(self._spans.codec), self._plan.sources.files
        kind = printable(model.name) if model else "records"
        more = f" and {len(others):,} more" if others else ""
        return f"<Reader of {kind} in {first.name!r}{more}>"

    def _repr_html_(self) -> str:
        return self._spans.html_for(self)

    def __iter__(self) -> Iterator[T]:
        return self._read(None)

    def batches(self, size: int, *, drop_remainder: bool = False) -> Iterator[Batch[T]]:
        """Iterate over the records as batches of columns.

        Args:
            size: the number of records in a batch. Batches run across files, so only the last can
                be short.
            drop_remainder: leave out the last batch if it is short.

        Raises:
            SchemaError: the schema is not a model.
            ValueError: `size` is below 1.
            DecodeError, CorruptRecordError: while iterating, as for records.
        """
        return self._read(Batcher(self._spans.codec, size, drop_remainder))

    def read_sample(self) -> T | None:
        """Return the next record, or None at the end. Raises as iterating does."""
        if isinstance(self._samples, BaseException):
            raise self._samples
        self._samples = self._samples or iter(self)
        try:
            return next(self._samples, None)
        except BaseException as error:
            self._samples = error  # Or the next call would pass for a clean end.
            raise

    def close(self) -> None:
        """Close the files of unfinished passes, which then raise ValueError. New ones can start."""
        passes, self._open_passes = self._open_passes, WeakSet()
        self._samples = None
        for groups in passes:
            groups.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _read(self, batcher: Batcher | None) -> Generator[Any, None, None]:
        self._spans.faults.skipped = 0
        with closing(self._spans.groups(self._plan, batcher)) as groups:
            self._open_passes.add(groups)
            for group in groups:
                if group is None:
                    raise BlockingIOError(
                        errno.EAGAIN, "the stream is non-blocking: read it with typedrecord.aio"
                    )
                yield from group
        if groups not in self._open_passes:
            raise ValueError("the reader was closed in the middle of this pass")
