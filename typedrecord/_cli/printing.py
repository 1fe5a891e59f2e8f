"""Text for people. Whatever came from a file goes through here, and cannot drive the terminal."""

import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from typedrecord._errors import printable, shortened

_WIDEST_COLUMN = 48


def show(*paragraphs: str) -> None:
    """To standard output, which is for results."""
    print(_safe("\n\n".join(paragraphs)))


def say(text: str) -> None:
    """To standard error, which is for everything else. The work goes on if nobody listens."""
    with suppress(OSError):
        print(shortened(_safe(text)), file=sys.stderr)


def show_json(report: Any) -> None:
    print(json.dumps(report, allow_nan=False))


def _safe(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def aligned(*rows: Sequence[str], indent: str = "") -> str:
    cells = [list(map(printable, row)) for row in rows]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*cells, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
