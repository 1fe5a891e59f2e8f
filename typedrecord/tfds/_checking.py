"""Refusing the records that fit a model, but that TFDS would not read back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from typedrecord._batches.inputs import Columns
from typedrecord._errors import EncodeError, locate
from typedrecord._files.writer import Packer
from typedrecord._records.model import ModelCodec
from typedrecord._schema.tree import Column
from typedrecord._types.encoded_image import EncodedImage
from typedrecord._wire.codec import WireCodec
from typedrecord._wire.image_headers import read_header
from typedrecord._wire.payloads import Payloads

T = TypeVar("T")

# Given the values of one feature, the cause and the remedy if TFDS would not read them.
_Objection = Callable[[Sequence[bytes]], str | None]


class CheckingPacker(Packer[T]):
    """`is_copy` if the features are another folder's, whose image files may stay as they were."""

    def __init__(self, codec: ModelCodec[T], max_record_bytes: int, is_copy: bool) -> None:
        super().__init__(codec, max_record_bytes)
        layout = codec.layout
        self._checks = [
            (column, objection)
            for column in layout.columns
            if (objection := _objection_for(column, is_copy)) is not None
        ]
        slots = [layout.slots[column.slots[0]]._replace(form="list") for column, _ in self._checks]
        self._wire = WireCodec(slots, closed=False)

    def pack(self, record: T, path: str, number: int) -> bytes:
        payload = super().pack(record, path, number)
        if self._checks:
            self._check(payload, path, number)
        return payload

    def encode_batch(self, batch: Columns, path: str) -> list[Payloads]:
        runs = super().encode_batch(batch, path)
        payloads = (run[row] for run in runs for row in range(len(run)))
        for row, payload in enumerate(payloads if self._checks else ()):
            self._check(payload, path, row)
        return runs

    def _check(self, payload: bytes | memoryview, path: str, number: int) -> None:
        features = self._wire.decode(payload)
        for (column, objection), values in zip(self._checks, features, strict=True):
            if cause := objection(values if isinstance(values, list) else ()):
                raise locate(EncodeError(cause, field=column.path), path, number, None)


def _objection_for(column: Column, is_copy: bool) -> _Objection | None:
    if column.scalar is None:
        return None
    element = column.scalar.stored_as
    if element.text and column.optional:
        return _missing_text
    return _unreadable_image if element.python_type is EncodedImage and not is_copy else None


def _missing_text(texts: Sequence[bytes]) -> str | None:
    return None if texts else "TFDS fails on a Text that is None: store empty text for it"


def _unreadable_image(files: Sequence[bytes]) -> str | None:
    for header in map(read_header, files):
        if header.format not in ("png", "jpeg") or header.dtype != "uint8":
            return (
                f"TFDS would not read back this {header.format.upper()} of {header.dtype}: "
                "give a PNG or JPEG of 8 bits, or declare an Array with Image()"
            )
    return None
