"""Size and time of published packages' records, over those of pydantic's JSON."""

import time
import timeit
from statistics import median

import typedrecord as tr
from tests.published.realistic import RECORDS

HEADER = ["record", "JSON bytes", "size over JSON's", "JSON µs", "time over JSON's"]
SECONDS = 0.02  # Of each turn.


def timer_of(function):
    """Returns a function that gives the seconds of one call."""
    timer = timeit.Timer(function, timer=time.process_time)
    timer.timeit(1)
    calls = max(1, round(SECONDS / max(timer.timeit(3) / 3, 1e-6)))
    return lambda: timer.timeit(calls) / calls


def figures(record, rounds):
    """A time is that of writing the record and reading it back."""
    model = type(record)
    codec, text = tr.codec_for(model), record.model_dump_json().encode()
    payload = codec.pack(record)
    assert codec.unpack(payload) == record
    ours = timer_of(lambda: codec.unpack(codec.pack(record)))
    theirs = timer_of(lambda: model.model_validate_json(record.model_dump_json()))
    turns = [(ours(), theirs()) for _ in range(rounds)]
    microseconds = median(json for _, json in turns) * 1e6
    return len(text), len(payload) / len(text), microseconds, median(a / b for a, b in turns)


def measure(rounds):
    found = {name: figures(make(), rounds) for name, make in RECORDS.items()}
    columns = list(zip(*found.values(), strict=True))
    found |= {"**median**": map(median, columns), "**most**": map(max, columns)}
    formats = (",.0f", ".2f", ".0f", ".1f")
    return [[name, *map(format, row, formats)] for name, row in found.items()]
