"""Which records a reader covers, and the runs that one pass over them gives."""

import copy
from dataclasses import dataclass, replace
from typing import Self

from typedrecord._files.decoding import Runs, reported
from typedrecord._files.fault_policy import Report
from typedrecord._files.progress import with_progress
from typedrecord._files.scan import Events, ScanOptions
from typedrecord._files.spans import Place, Span, part_of, scan_spans, share_of
from typedrecord._sets.schemas import SchemaCheck
from typedrecord._sets.shards import Shard, Sources, map_shards, pin, replacements
from typedrecord._wire.frames.scanner import Damage


@dataclass(frozen=True)
class Plan:
    """It pickles, and serves any number of passes."""

    sources: Sources
    options: ScanOptions
    shard: Place = (0, 1)
    schema_check: SchemaCheck | None = None
    shows_progress: bool = False

    def pinned(self) -> Self:
        """With the files as they were found, so that every pass and process sees the same."""
        return replace(self, sources=self.sources.pinned())

    def events(self, spans: list[Span] | None = None, scanned: Events | None = None) -> Events:
        """A pass's runs and faults. A caller may choose the `spans`, and have them `scanned`.

        The set may have been written again since the last pass, so its manifest is looked at first.
        It is looked at again at the end, for the spans that no digest has vouched for.
        """
        sources = self.sources.renewed()
        if self.schema_check is not None:
            self.schema_check.run(sources)
        for fault in sources.faults:
            yield Damage(copy.copy(fault))  # Each pass raises its own.
        if spans is None:
            shards, place = replace(self, sources=sources)._share()
            spans = [part_of(shard, self.options, place) for shard in shards]
        if self.shows_progress:
            yield from with_progress(spans, self.options, scanned)
        else:
            yield from scanned or scan_spans(spans, self.options)
        unproven = (span.shard for span in spans if not span.is_held_to_digest)
        yield from map(Damage, replacements(filter(sources.may_be_swapped, unproven)))

    def runs(self, report: Report) -> Runs:
        return reported(self.events(), report)

    def count(self) -> int:
        """By the cheapest means. Raises CorruptRecordError for the faults that those meet."""
        for fault in self.sources.faults:
            raise copy.copy(fault)
        return sum(self.counts())

    def counts(self) -> list[int]:
        """Each file's number of records."""
        (shards, place), options = self._share(), self.options
        return map_shards(lambda s: part_of(s, options, place).count(options), shards)

    def _share(self) -> tuple[list[Shard], Place]:
        """`share_of`, with the files as they are now."""
        shards, place = share_of(self.sources.shards, self.shard)
        return shards if self.sources.is_pinned else pin(shards), place
