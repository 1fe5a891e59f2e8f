"""Reading only the selected records of a file, and holding it to its listed count."""

from __future__ import annotations

from contextlib import closing

from typedrecord._files.scan import Events
from typedrecord._sets.shards import Selection
from typedrecord._wire.scanner import Damage, FrameRun


def keep_selected(events: Events, path: str, selection: Selection, first_record: int) -> Events:
    """Trim a scan that starts at `first_record`. It stops early unless it is to reach the end."""
    wanted, seen, is_reported = selection.records, first_record, False
    with closing(events):
        for event in events:
            if isinstance(event, FrameRun):
                first, seen = event.records.start, event.records.stop
                rows = slice(max(wanted.start - first, 0), max(wanted.stop - first, 0))
                if run := event.select(rows):
                    yield run
                if wanted.stop < selection.total and seen >= wanted.stop:
                    return
            else:
                is_reported |= event is not None
                yield event
    if not is_reported and (fault := selection.mismatch(path, seen)):
        yield Damage(fault)
