"""A progress bar on standard error, which a notebook shows too."""

import copy
import shutil
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from typedrecord._files.scan import Events, ScanOptions
from typedrecord._files.spans import Span, scan_spans
from typedrecord._sets.shards import Shard
from typedrecord._wire.frames.scanner import FrameRun

PATIENCE_SECONDS = 0.5


def new_bar(unit: str, total: int | None, **options: Any) -> Any:
    from tqdm.std import TqdmDefaultWriteLock, tqdm  # Here, since it is slow to import.

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # Its thread would outlive the pass, and make a later fork unsafe.

    # Its usual lock, between processes, starts a process wherever Python does not fork by default.
    Bar.set_lock(TqdmDefaultWriteLock.th_lock)
    # Left to find the size itself, it draws nothing on a terminal that reports none.
    options |= {"ncols": shutil.get_terminal_size().columns - 1, "nrows": 20}
    return Bar(total=total, unit=unit, unit_scale=True, miniters=1, file=sys.stderr, **options)


def watched(shards: Sequence[Shard], bar: Any) -> list[Shard]:
    """Copies that move the bar as their stored bytes are read. It starts over with each pass."""
    result = []
    for shard in shards:
        with suppress(OSError):  # Reading the file will say what is wrong.
            if size := shard.file.size():
                shard = replace(shard, file=copy.copy(shard.file))
                shard.file.on_read = partial(_move, bar, bar.total or 0)
                bar.total = (bar.total or 0) + size
        result.append(shard)
    return result


def _move(bar: Any, before: int, position: int) -> None:
    bar.update(before + position - bar.n)


def listed_total(spans: list[Span]) -> int | None:
    """How many records they have by their metadata alone, whatever state the files are in."""
    counts = [span.declared_count for span in spans]
    return None if None in counts else sum(filter(None, counts))


def with_progress(spans: list[Span], options: ScanOptions, scanned: Events | None) -> Events:
    """It counts stored bytes only for want of a number of records, and only in its own scan."""
    total = listed_total(spans)
    with closing(new_bar(" records", total)) as bar:
        if total is None and scanned is None:
            shards = watched([span.shard for span in spans], bar)
            spans = [replace(span, shard=shard) for span, shard in zip(spans, shards, strict=True)]
        if in_bytes := total is None and bar.total:
            bar.unit = "B"
            bar.refresh()
        with closing(scanned or scan_spans(spans, options)) as events:
            for event in events:
                yield event
                if isinstance(event, FrameRun) and not in_bytes:
                    bar.update(len(event))
        bar.update(bar.total - bar.n if in_bytes else 0)  # A share may end before its file does.
