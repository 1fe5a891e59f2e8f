"""Runs of records that did not lie side by side in one file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from typedrecord._errors import E
from typedrecord._wire.payloads import Payloads
from typedrecord._wire.scanner import FrameRun

# Gives an error the file, number and offset of the payload with that index.
Locator = Callable[[Any, int], object]


@dataclass(frozen=True, slots=True, kw_only=True)
class _MixedRun(FrameRun):
    locator: Locator

    def locate(self, error: E, row: int) -> E:
        self.locator(error, self.records[row])
        return error


def mixed_run(payloads: Payloads, locator: Locator) -> FrameRun:
    """A run that a `Reader` decodes like any other, and whose errors still name their place."""
    return _MixedRun(payloads, None, range(len(payloads)), 0, locator=locator)
