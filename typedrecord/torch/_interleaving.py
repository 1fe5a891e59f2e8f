"""Takes a record from each of several files in turn."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import islice, repeat

from typedrecord._base.errors import TypedRecordError, locate
from typedrecord._base.payloads import Payloads
from typedrecord._framing.scanner import CHUNK_BYTES, Damage
from typedrecord._streams.scan import Events
from typedrecord.torch._runs import mixed_run

_RECORDS_AT_ONCE = 2048

# A payload, and its file, number and offset.
_Record = tuple[bytes, str | None, int, int]
_Stream = Generator[_Record | Damage, None, None]


def interleaved(files: Iterator[Events], width: int) -> Events:
    """Reads `width` files at a time. When one ends, the next takes over its turn."""
    held: list[_Record] = []
    held_bytes = 0
    with closing(_in_turn(map(_records_of, files), width)) as items:
        try:
            for item in items:
                if isinstance(item, Damage):
                    yield from _flush(held)
                    yield item
                    continue
                held.append(item)
                held_bytes += len(item[0])
                if len(held) == _RECORDS_AT_ONCE or held_bytes >= CHUNK_BYTES:
                    yield from _flush(held)
                    held_bytes = 0
        except TypedRecordError:
            yield from _flush(held)  # The good records before a fault are delivered.
            raise
        yield from _flush(held)


def _in_turn(streams: Iterator[_Stream], width: int) -> _Stream:
    turns = deque(islice(streams, width))
    try:
        while turns:
            item = next(turns[0], None)
            if item is None:
                turns.popleft()
                turns.extendleft(islice(streams, 1))
            else:
                turns.rotate(-1)
                yield item
    finally:
        for stream in turns:
            stream.close()


def _records_of(events: Events) -> _Stream:
    with closing(events):
        for event in events:
            if isinstance(event, Damage):
                yield event
            elif event is not None:
                found = event.payloads
                spans = map(slice, found.starts.tolist(), found.ends.tolist())
                payloads = map(bytes, map(found.buffer.__getitem__, spans))
                yield from zip(
                    payloads, repeat(event.path), event.records, event.offsets().tolist()
                )


def _flush(held: list[_Record]) -> Events:
    """Empties `held` into one run, since decoding many short runs would be slow."""
    if held:
        records = held.copy()
        held.clear()
        payloads = Payloads.join([record[0] for record in records])
        yield mixed_run(payloads, lambda error, row: locate(error, *records[row][1:]))


def fast_forward(
    counts: Iterable[int | None], width: int, records: int
) -> tuple[list[tuple[int, int]], int, int]:
    """Where `interleaved` stands after some records, worked out from the files' counts alone.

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
