"""A worker's spans as one stream, a record from each of several in turn, from any point on."""

from collections import deque
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from typedrecord._errors import CorruptRecordError, TruncatedFileError
from typedrecord._files.dataset import Positions
from typedrecord._files.scan import Events, ScanOptions, mixed_run
from typedrecord._files.spans import Span, scan_spans
from typedrecord._wire.frames.scanner import Damage, FrameRun
from typedrecord._wire.payloads import Payloads

_RECORDS_AT_ONCE = 2048


def unread_records(
    spans: list[Span], options: ScanOptions, width: int, read: int, waiting: Positions
) -> Events:
    """Leaves out the first `read` records, except the `waiting` ones that a buffer still held."""
    # Files that are over need not be opened again, if their counts are known.
    spans, seen = _fast_forward(spans, width, waiting.item(0) if len(waiting) else read)
    events = scan_spans(spans, options) if width == 1 else _interleaved(spans, options, width)
    with closing(events):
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


def _in_turn(at_hand: list[int], most: int) -> list[int]:
    """How many records each file gives, taking turns until one has none or `most` are taken."""
    fewest, files = min(at_hand), len(at_hand)
    total = min(fewest * files + at_hand.index(fewest), most)
    return [len(range(turn, total, files)) for turn in range(files)]


@dataclass
class _Feed:
    """A file's events, and the rows of its latest run that are not yet taken."""

    events: Events
    run: FrameRun = field(init=False)
    rows = range(0)


def _interleaved(spans: list[Span], options: ScanOptions, width: int) -> Events:
    """Reads `width` files at a time. When one ends, the next takes over its turn."""
    unopened = (_Feed(span.scan(options)) for span in spans)
    turns = deque(islice(unopened, width))
    try:
        while turns:
            if turns[0].rows:
                yield _mixture(turns)
            elif (event := next(turns[0].events, None)) is None:
                turns.popleft()
                turns.extendleft(islice(unopened, 1))
            elif isinstance(event, Damage):
                yield event
            else:
                turns[0].run, turns[0].rows = event, range(len(event))
    finally:
        for feed in turns:
            feed.events.close()


def _mixture(turns: deque[_Feed]) -> FrameRun:
    """Copies of the records that come before a file must be read again."""
    counts, width = _in_turn([len(feed.rows) for feed in turns], _RECORDS_AT_ONCE), len(turns)
    payloads: list[Any] = [None] * sum(counts)
    origins = []
    for turn, (feed, count) in enumerate(zip(turns, filter(None, counts), strict=False)):
        origins.append((feed.run, first := feed.rows.start))
        taken, feed.rows = feed.run.payloads.select(slice(first, first + count)), feed.rows[count:]
        places = map(slice, taken.starts.tolist(), taken.ends.tolist())
        payloads[turn::width] = map(taken.buffer.__getitem__, places)
    turns.rotate(-len(payloads))

    def locate(error: Any, row: int) -> None:
        run, first = origins[row % width]
        run.locate(error, first + row // width)

    return mixed_run(Payloads.join(payloads), locate)


def _fast_forward(spans: list[Span], width: int, records: int) -> tuple[list[Span], int]:
    """What `_interleaved` has left after some records, worked out from the files' counts alone.

    It also gives how many records have gone by, which is fewer if a count is not known.
    """
    if not records:
        return spans, 0
    unopened, gone = iter(spans), 0
    counted = ((span, _known_count(span)) for span in unopened)
    turns = deque(islice(counted, width))
    while gone < records and turns and min(at_hand := [count for _, count in turns]) >= 0:
        if at_hand[0]:
            counts = _in_turn(at_hand, records - gone)
            pairs = zip(turns, counts, strict=True)
            turns = deque((span.narrowed(taken), left - taken) for (span, left), taken in pairs)
            turns.rotate(-sum(counts))
            gone += sum(counts)
        else:
            turns.popleft()
            turns.extendleft(islice(counted, 1))
    return [*(span for span, _ in turns), *unopened], gone


def _known_count(span: Span) -> int:
    """-1 if only reading would tell."""
    with suppress(CorruptRecordError), span.shard.blaming_replacement():  # The scan reports it.
        return -1 if (count := span.listed_count()) is None else count
    return -1
