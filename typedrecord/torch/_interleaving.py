"""A worker's spans as one stream, a record from each of several in turn, from any point on."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice, takewhile

import numpy as np

from typedrecord._errors import CorruptRecordError, TruncatedFileError, TypedRecordError
from typedrecord._files.plan import Plan
from typedrecord._files.record_table import Positions
from typedrecord._files.scan import Events, mixed_run
from typedrecord._files.spans import Span
from typedrecord._wire.frames.scanner import CHUNK_BYTES, Damage, FrameRun
from typedrecord._wire.payloads import Payloads

_RECORDS_AT_ONCE = 2048
_NO_RECORDS: Positions = np.empty(0, np.int64)


def unread_records(
    plan: Plan, spans: list[Span], width: int, read: int, waiting: Positions = _NO_RECORDS
) -> Events:
    """Leaves out the first `read` records, except the `waiting` ones that a buffer still held."""
    oldest = waiting.item(0) if len(waiting) else read

    def known_count(span: Span) -> int | None:
        with suppress(CorruptRecordError), span.shard.blaming_replacement():  # The scan reports it.
            return span.listed_count() if oldest else None
        return None

    # Files that are over need not be opened again, if their counts are known.
    begun, following, left = _fast_forward(map(known_count, spans), width, oldest)
    rest = [spans[index].narrowed(gone) for index, gone in begun] + spans[following:]
    files, seen = (span.scan(plan.options) for span in rest), oldest - left
    with closing(_interleaved(files, width)) as events:
        for event in events:
            if seen >= read or not isinstance(event, FrameRun):
                yield event
                continue
            low, high = waiting.searchsorted([seen, seen + len(event)])
            if low < high:
                yield _rows_of(event, waiting[low:high] - seen)
            if unread := event.select(slice(read - seen, None)):
                yield unread
            seen += len(event)
    if seen < read:
        raise TruncatedFileError("the files hold fewer records than when the state was saved")


def _rows_of(run: FrameRun, rows: Positions) -> FrameRun:
    return mixed_run(run.payloads.select(rows), lambda error, n: run.locate(error, rows.item(n)))


class _Feed:
    """A file's events, and the rows of its latest run that are not yet taken."""

    def __init__(self, events: Events) -> None:
        self.events = events
        self.run: FrameRun
        self.rows = range(0)


class _Mixture:
    """Copies of payloads from several runs. Decoding each few by themselves would be slow."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self._sizes: list[Positions] = []
        # For each addition: its first row here, and each file's run and first row in that.
        self._origins: list[tuple[int, list[tuple[FrameRun, int]]]] = []
        self._count = self._bytes = 0

    def is_full(self) -> bool:
        return self._count >= _RECORDS_AT_ONCE or self._bytes >= CHUNK_BYTES

    def add(self, files: list[_Feed], rounds: int) -> None:
        """Take one record from each file, so many times over."""
        self._origins.append((self._count, [(file.run, file.rows.start) for file in files]))
        views, sizes = [], []
        for file in files:
            taken = file.run.payloads.select(slice(file.rows.start, file.rows.start + rounds))
            file.rows = file.rows[rounds:]
            spans = map(slice, taken.starts.tolist(), taken.ends.tolist())
            views.append(map(taken.buffer.__getitem__, spans))
            sizes.append(taken.ends - taken.starts)
        self._chunks.append(b"".join(chain.from_iterable(zip(*views, strict=True))))
        self._sizes.append(np.array(sizes).T.ravel())
        self._count += rounds * len(files)
        self._bytes += len(self._chunks[-1])

    def as_events(self) -> Events:
        if self._count:
            sizes = np.concatenate(self._sizes)
            joined, ends = memoryview(b"".join(self._chunks)), sizes.cumsum()
            self._chunks.clear()
            yield mixed_run(Payloads(joined, ends - sizes, ends), self._locate)

    def _locate(self, error: TypedRecordError, row: int) -> None:
        first, runs = next(origin for origin in reversed(self._origins) if origin[0] <= row)
        rounds, turn = divmod(row - first, len(runs))
        run, start = runs[turn]
        run.locate(error, start + rounds)


def _interleaved(files: Iterator[Events], width: int) -> Events:
    """Reads `width` files at a time. When one ends, the next takes over its turn."""
    if width == 1:
        for events in files:
            yield from events
        return
    unopened = map(_Feed, files)
    turns, mixture = deque(islice(unopened, width)), _Mixture()
    try:
        while turns:
            # Whole rounds if every file has records at hand, else up to the first that has none.
            if ready := list(takewhile(lambda file: file.rows, turns)):
                rounds = min(len(file.rows) for file in ready) if len(ready) == len(turns) else 1
                mixture.add(ready, min(rounds, _RECORDS_AT_ONCE // len(ready) + 1))
                turns.rotate(-len(ready))
                if mixture.is_full():
                    yield from mixture.as_events()
                    mixture = _Mixture()
                continue
            try:
                event = next(turns[0].events, None)
            except (TypedRecordError, OSError):
                yield from mixture.as_events()  # The good records before a fault are delivered.
                raise
            if event is None:
                turns.popleft()
                turns.extendleft(islice(unopened, 1))
            elif isinstance(event, Damage):
                yield from mixture.as_events()
                mixture = _Mixture()
                yield event
            else:
                turns[0].run, turns[0].rows = event, range(len(event))
        yield from mixture.as_events()
    finally:
        for file in turns:
            file.events.close()


def _fast_forward(
    counts: Iterable[int | None], width: int, records: int
) -> tuple[list[tuple[int, int]], int, int]:
    """Where `_interleaved` stands after some records, worked out from the files' counts alone.

    Returns the files that are being read, in their turn, each as its index and how many of its
    records have gone by. Then the index of the next file, and how many of `records` are still to
    go by, which is not 0 if a count was None.
    """
    files = enumerate(counts)
    # A file's index, its count, and how many of its records have gone by.
    turns = deque((index, count, 0) for index, count in islice(files, width))
    following = len(turns)
    while records and turns:
        left = [count - gone for _, count, gone in turns if count is not None]
        if len(left) < len(turns):
            break
        if not left[0]:
            turns.popleft()
            turns.extendleft((index, count, 0) for index, count in islice(files, 1))
            following += 1
            continue
        # Whole rounds if no file ends in them, and else the turns before the first that does.
        rounds = min(*left, records // len(turns))
        steps = len(turns) if rounds else min([*left, 0].index(0), records)
        for _ in range(steps):
            index, count, gone = turns.popleft()
            turns.append((index, count, gone + (rounds or 1)))
        records -= steps * (rounds or 1)
    return [(index, gone) for index, _, gone in turns], following, records
