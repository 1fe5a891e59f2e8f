"""`events`."""

from __future__ import annotations

import csv
import io
import sys
from collections.abc import Sequence

from typedrecord._cli.opening import as_usage_error
from typedrecord._cli.printing import say
from typedrecord._errors import printable
from typedrecord._tables.cells import defused
from typedrecord._types.elements.numbers import spell_float
from typedrecord._wire.numbers import as_written
from typedrecord.tensorboard import EventReader


def events(path: str, tags: Sequence[str]) -> None:
    with as_usage_error():
        reader = EventReader(sys.stdin.buffer if path == "-" else path)
    if isinstance(sys.stdout, io.TextIOWrapper):  # As every table that we write, in any locale.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["run", "tag", "step", "wall_time", "value"])
    seen = set()
    for run, tag, step, wall_time, value in reader.scalars(tags or None):
        seen.add(tag)
        names = (defused(printable(name)) for name in (run, tag))
        table.writerow([*names, step, wall_time, spell_float(as_written(value))])
    for tag in tags:
        if tag not in seen:
            say(f"warning: no scalar has the tag {tag!r}")
