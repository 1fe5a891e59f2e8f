"""Runs of payloads as one stream of records or batches, with no Reader between."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from functools import partial
from typing import TypeVar

from typedrecord._files.decoding import Decoder, Runs, record_groups
from typedrecord._files.fault_policy import Report
from typedrecord._records.codec import Codec

T = TypeVar("T")


def decoded(decoder: Decoder[T], runs: Runs, report: Report) -> Generator[T, None, None]:
    with closing(decoder(runs, report)) as groups:
        for group in groups:
            yield from group or ()


def records_in(runs: Runs, codec: Codec[T], report: Report) -> Generator[T, None, None]:
    return decoded(partial(record_groups, codec), runs, report)
