"""Which records each worker of each rank reads, when it reads files from start to end."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import accumulate, chain, pairwise

import numpy as np
from numpy.typing import NDArray

from typedrecord._errors import CorruptRecordError, TruncatedFileError
from typedrecord._files.hopping import stored_compression
from typedrecord._files.parts import Part, divide, scan_part
from typedrecord._files.plan import Plan, listed_count
from typedrecord._files.scan import Events
from typedrecord._sets.shards import Shard, map_shards
from typedrecord._storage.listings import RemoteFolders
from typedrecord._wire.scanner import FrameRun
from typedrecord.torch._interleaving import fast_forward, interleaved
from typedrecord.torch._runs import mixed_run

# An index, and how many there are.
Place = tuple[int, int]


@dataclass(frozen=True)
class Stretch:
    """The records of a part from `first` to `stop`, or to its end."""

    part: Part
    first: int = 0
    stop: int | None = None

    def known_count(self, folders: RemoteFolders) -> int | None:
        """The number of records, unless it would take reading them."""
        try:
            stop = listed_count(self.part, folders) if self.stop is None else self.stop
        except CorruptRecordError:  # Reading will report it.
            return None
        return None if stop is None else stop - self.first

    def cut_from(self, events: Events, gone: int) -> Events:
        """From the whole part's events, those of the stretch less the first `gone` records."""
        seen = 0
        with closing(events):
            for event in events:
                if not isinstance(event, FrameRun):
                    yield event
                    continue
                stop = None if self.stop is None else self.stop - seen
                if wanted := event.select(slice(max(self.first + gone - seen, 0), stop)):
                    yield wanted
                seen += len(event)
                # Not when they are equal, so that a file's last reader checks its end.
                if self.stop is not None and seen > self.stop:
                    return
        if seen < (self.first + gone if self.stop is None else self.stop):
            cause = "the file holds fewer records than when the dataset counted them"
            raise TruncatedFileError(cause, path=self.part.file.name)


@dataclass(frozen=True, kw_only=True)
class Share(Plan):
    """A plan over some stretches, `interleave` at a time.

    To resume a pass, it leaves out the first `read` records, except the `waiting` ones, which the
    shuffle buffer still held.
    """

    stretches: list[Stretch]
    interleave: int
    read: int = 0
    waiting: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))

    def parts(self) -> list[Part]:
        return [stretch.part for stretch in self.stretches]

    def _scan_parts(self) -> Events:
        oldest = self.waiting.item(0) if len(self.waiting) else self.read
        # Files that are over need not be opened again, if their counts are known.
        folders = self.sources.folders
        counts = (stretch.known_count(folders) if oldest else None for stretch in self.stretches)
        begun, following, left = fast_forward(counts, self.interleave, oldest)
        untouched = ((index, 0) for index in range(following, len(self.stretches)))
        files = (self._scan(index, gone) for index, gone in chain(begun, untouched))
        events = _one_by_one(files) if self.interleave == 1 else interleaved(files, self.interleave)
        return self._unread(events, oldest - left)

    def _scan(self, index: int, gone: int) -> Events:
        stretch = self.stretches[index]
        return stretch.cut_from(scan_part(stretch.part, self.options), gone)

    def _shards_not_held(self) -> list[Shard]:
        cut_short = [stretch.part.shard for stretch in self.stretches if stretch.stop is not None]
        return super()._shards_not_held() + cut_short

    def _unread(self, events: Events, seen: int) -> Events:
        with closing(events):
            for event in events:
                if seen >= self.read or not isinstance(event, FrameRun):
                    yield event
                    continue
                low, high = self.waiting.searchsorted([seen, seen + len(event)])
                if low < high:
                    yield _rows_of(event, self.waiting[low:high] - seen)
                if unread := event.select(slice(self.read - seen, None)):
                    yield unread
                seen += len(event)
        if seen < self.read:
            raise TruncatedFileError("the files hold fewer records than when the state was saved")


def _one_by_one(files: Iterable[Events]) -> Events:
    for events in files:
        yield from events


def _rows_of(run: FrameRun, rows: NDArray[np.int64]) -> FrameRun:
    return mixed_run(run.payloads.select(rows), lambda error, n: run.locate(error, rows.item(n)))


def count_each(plan: Plan) -> list[int]:
    """Each file's number of records."""
    return map_shards(lambda s: plan.count_part(Part(s), plan.sources.folders), plan.sources.shards)


def parts_for(shards: Sequence[Shard], rank: Place, worker: Place) -> list[Part]:
    """A rank's share is fixed first, so ranks need not have the same number of workers."""
    parts = divide(shards, *rank)
    if parts[0].count == 1:
        return divide([part.shard for part in parts], *worker)
    (part,), (index, count) = parts, worker
    with part.shard.blaming_replacement():
        size = part.file.size()
        is_plain = size is not None and stored_compression(part.file, size) == "none"
    # Parts of a plain file or a selection are stretches of it. Any other's are dealt in turn.
    if is_plain or part.shard.selection is not None:
        return [Part(part.shard, part.index * count + index, part.count * count)]
    return [Part(part.shard, part.index + part.count * index, part.count * count)]


def even_span(total: int, rank: Place, worker: Place, batch_size: int) -> range:
    """As many records for every rank. Its workers get whole batches, so only one can be short."""
    each = total // rank[1]
    batches = -(-each // batch_size)
    start, stop = (batches * (worker[0] + edge) // worker[1] * batch_size for edge in (0, 1))
    return range(total)[each * rank[0] :][:each][start:stop]


def stretches_of(span: range, shards: Sequence[Shard], counts: Sequence[int]) -> list[Stretch]:
    """What a span of all the records covers of each file that it touches."""
    return [
        Stretch(Part(shard), max(span.start - first, 0), min(span.stop, end) - first)
        for shard, (first, end) in zip(shards, pairwise(accumulate(counts, initial=0)), strict=True)
        if max(span.start, first) < min(span.stop, end)
    ]
