"""Records whose arrays are worth decoding on other threads: images, and compressed buffers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from typedrecord._models.schema import Schema
from typedrecord._records.codec import Codec
from typedrecord._records.model import ModelCodec
from typedrecord._schema import nodes
from typedrecord._wire.payloads import Payloads


def has_compressed_arrays(schema: Schema) -> bool:
    leaves = (column.leaf for column in schema.columns)
    return any(isinstance(leaf, nodes.Tensor) and leaf.stored_as.compresses for leaf in leaves)


class RecordPreparer:
    """Decodes records on a worker thread, except for validation, which may run the user's code."""

    records_a_task = 8  # Few, since decoded arrays can be far larger than their records.

    def __init__(self, codec: ModelCodec[Any]) -> None:
        self._codec = codec

    @staticmethod
    def of(codec: Codec[Any]) -> RecordPreparer | None:
        """Return a preparer, or None if decoding holds the GIL and threads would only slow it."""
        if isinstance(codec, ModelCodec) and has_compressed_arrays(codec.schema):
            return RecordPreparer(codec)
        return None

    def repays_a_thread(self, payloads: Payloads) -> bool:
        return True

    def cut(self, payloads: Payloads) -> Iterator[slice]:
        starts = range(0, len(payloads), self.records_a_task)
        return (slice(start, start + self.records_a_task) for start in starts)

    def prepare(self, payloads: Payloads) -> list[Any]:
        """Return a function for each payload, which takes that payload and finishes its record."""
        return [self._finisher(payloads[row]) for row in range(len(payloads))]

    def _finisher(self, payload: memoryview) -> Any:
        # If this fails, the record is decoded again in its turn, and raises the usual error then.
        with suppress(Exception):
            return partial(self._codec.unpack_assembled, self._codec.assemble(payload))
        return self._codec.unpack
