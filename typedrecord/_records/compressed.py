"""Records whose arrays are worth decoding on other threads: images, and compressed buffers."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from typedrecord._models.schema import Schema
from typedrecord._records.codec import Codec
from typedrecord._records.model import ModelCodec
from typedrecord._wire.payloads import Payloads


def has_compressed_arrays(schema: Schema) -> bool:
    return any(one.array_encoding.compresses for one in schema.columns if one.array_encoding)


@dataclass
class RecordPreparer:
    """Decodes records on a worker thread, except for validation, which may run the user's code."""

    codec: ModelCodec[Any]
    records_a_task = 8  # Few, since decoded arrays can be far larger than their records.

    @staticmethod
    def of(codec: Codec[Any]) -> "RecordPreparer | None":
        """Return a preparer, or None if decoding holds the GIL and threads would only slow it."""
        if isinstance(codec, ModelCodec) and codec.is_compressed:
            return RecordPreparer(codec)
        return None

    def repays_a_thread(self, payloads: Payloads) -> bool:
        return True

    def cut(self, payloads: Payloads) -> Iterator[slice]:
        starts = range(0, len(payloads), self.records_a_task)
        return (slice(start, start + self.records_a_task) for start in starts)

    def prepare(self, payloads: Payloads) -> list[Any]:
        """Return a function for each payload, which takes that payload and finishes its record."""
        codec = self.codec
        finishers: list[Any] = [codec.unpack] * len(payloads)
        for row in range(len(payloads)):
            with suppress(Exception):  # It is decoded again in its turn, and raises then.
                finishers[row] = partial(codec.unpack_assembled, codec.assemble(payloads[row]))
        return finishers
