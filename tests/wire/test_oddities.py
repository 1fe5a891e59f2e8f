"""Legal but rare protobuf decodes as `Example.FromString` decodes it."""

import struct

import pytest
from pydantic import BaseModel

import typedrecord as tr
from tests.records.columns import batches_of
from typedrecord._wire.examples.messages import delimited as field


class Record(BaseModel):
    i: list[int] = [-1]
    f: list[float] = [-1]
    b: list[bytes] = [b"default"]


def entry(key, feature):
    return field(1, field(1, key) + field(2, feature))


def example(*entries):
    return field(1, b"".join(entries))


def packed(*values):
    return field(3, field(1, bytes(values)))


UNKNOWN = b"\x78\x01"  # Field 15, a varint.
HALF = struct.pack("<f", 0.5)

ODDITIES = {
    "unpacked ints": (example(entry(b"i", field(3, b"\x08\x01\x08\x02"))), {"i": [1, 2]}),
    "unpacked floats": (example(entry(b"f", field(2, (b"\x0d" + HALF) * 2))), {"f": [0.5, 0.5]}),
    "packed in pieces": (
        example(entry(b"i", field(3, field(1, b"\x01") + field(1, b"\x02\x03")))),
        {"i": [1, 2, 3]},
    ),
    "a list in pieces": (example(entry(b"i", packed(1) + packed(2))), {"i": [1, 2]}),
    "two kinds": (example(entry(b"i", field(2, field(1, HALF)) + packed(2))), {"i": [2]}),
    "duplicate keys": (example(entry(b"i", packed(1)), entry(b"i", packed(2))), {"i": [2]}),
    "concatenated": (
        example(entry(b"i", packed(1)), entry(b"b", field(1, field(1, b"x"))))
        + example(entry(b"i", packed(2))),
        {"i": [2], "b": [b"x"]},
    ),
    "value before key": (example(field(1, field(2, packed(1)) + field(1, b"i"))), {"i": [1]}),
    "no value": (example(field(1, field(1, b"i"))), {"i": []}),
    "no key": (example(field(1, field(2, packed(1)))), {}),
    "unknown fields": (
        UNKNOWN + example(UNKNOWN, entry(b"i", UNKNOWN + field(3, UNKNOWN + field(1, b"\x01")))),
        {"i": [1]},
    ),
    "an unknown field 2": (example(entry(b"i", packed(1))) + field(2, b"\xff"), {"i": [1]}),
    "non-minimal value": (example(entry(b"i", packed(0x81, 0x80, 0x00))), {"i": [1]}),
    "non-minimal length": (example(entry(b"i", b"\x1a\x83\x00\x0a\x01\x07")), {"i": [7]}),
    "empty packed list": (example(entry(b"i", packed())), {"i": []}),
}


@pytest.mark.parametrize(("payload", "values"), ODDITIES.values(), ids=ODDITIES)
def test_records_batches_and_dicts_agree(payload, values):
    expected = Record(**values)
    assert tr.codec_for(Record).unpack(payload) == expected
    (batch,), _ = batches_of(Record, [payload])
    assert {path: batch[path][0].tolist() for path in batch} == expected.model_dump()
    untyped = tr.codec_for(dict).unpack(payload)
    assert {key: [] if v is None else list(v) for key, v in untyped.items() if key} == values


@pytest.mark.parametrize(("payload", "values"), ODDITIES.values(), ids=ODDITIES)
def test_tensorflows_example_class_finds_the_same_values(tf, payload, values):
    found = tf.train.Example.FromString(payload).features.feature
    assert {
        key: list(getattr(feature, feature.WhichOneof("kind") or "int64_list").value)
        for key, feature in found.items()
        if key
    } == values
