"""Columns against records, through the door, on whichever backend is in use."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import typedrecord as tr
from tests.payloads import floats, ints, payload_of
from typedrecord._faults import Fault
from typedrecord._files.outputs import GATHER_BYTES
from typedrecord._wire.examples.codec import WireCodec
from typedrecord._wire.examples.slots import MISSING, NO_KIND, VARIES, Irregular, Slot, SlotColumn
from typedrecord._wire.payloads import Payloads

VALUES = {
    ("int64", False): st.integers(-(2**63), 2**63 - 1),
    ("float", False): st.floats(width=32, allow_nan=False),
    ("bytes", False): st.binary(max_size=3) | st.just(bytes(200)),
    ("bytes", True): st.text(max_size=3) | st.sampled_from(["a" * 16 + "b", "a" * 16 + "c"]),
}


@st.composite
def slots_and_records(draw):
    slots, cells = [], []
    for key in draw(st.lists(st.sampled_from(["", "b", "a", "é", "k" * 130]), unique=True)):
        (kind, text), steps = draw(st.sampled_from(list(VALUES))), draw(st.booleans())
        is_buffer = kind == "bytes" and not text and draw(st.booleans())
        slots.append(Slot(key, steps, kind, "buffer" if is_buffer else "list", text))
        feature = st.lists(VALUES[kind, text], max_size=3) | st.just(NO_KIND)
        cells.append((st.lists(feature, max_size=3) if steps else feature) | st.just(MISSING))
    return slots, draw(st.lists(st.tuples(*cells).map(list), max_size=4))


def cells_in(column):
    values = iter(column.values.tolist())
    if column.sizes is not None:
        values = iter([bytes(next(values) for _ in range(size)) for size in column.sizes])

    def cut(items, counts):
        absent = {-1: MISSING, -2: NO_KIND}
        cells = [absent.get(count) or [next(items) for _ in range(count)] for count in counts]
        assert next(items, None) is None
        return cells

    features = cut(values, column.counts)
    return features if column.steps is None else cut(iter(features), column.steps)


def strided(member):
    if not isinstance(member, np.ndarray):
        return member
    return np.repeat(member[::-1], 2)[::-2]


def listed(payloads):
    return [bytes(payloads[row]) for row in range(len(payloads))]


@given(slots_and_records())
def test_columns_hold_what_records_hold_and_give_the_same_bytes(drawn):
    slots, records = drawn
    wire = WireCodec(slots, closed=True)
    payloads = list(map(wire.encode, records))
    columns = wire.decode_columns(Payloads.join(payloads))
    for index, column in enumerate(columns):
        assert cells_in(column) == [record[index] for record in records]
        counts = set(column.counts.tolist())
        assert column.uniform == (counts.pop() if len(counts) == 1 else VARIES)
    assert listed(wire.encode_columns(columns, len(records))) == payloads
    scattered = [SlotColumn(*map(strided, column)) for column in columns]
    assert listed(wire.encode_columns(scattered, len(records))) == payloads


def test_columns_of_any_size_give_the_bytes_of_their_rows():
    wire = WireCodec([Slot("x", False, "int64", "array")], closed=False)
    values = np.arange(-30_000, 0)  # Ten bytes each, which is more than the encoder first allows.
    found = wire.encode_columns([SlotColumn(values, np.broadcast_to(np.int64(3000), 10))], 10)
    assert listed(found) == [wire.encode([row]) for row in values.reshape(10, -1)]


def test_faulty_payloads_are_left_to_the_record_decoder():
    payloads = [payload_of({"x": ints(1)}), b"\xff", payload_of({"x": floats(1)}), b""]
    with pytest.raises(Irregular) as caught:
        WireCodec([Slot("x", False, "int64", "one")], False).decode_columns(Payloads.join(payloads))
    assert caught.value.rows.tolist() == [False, True, True, False]


@pytest.mark.parametrize(
    ("values", "sizes"),
    [(["é", "\ud800"], None), (np.frombuffer(b"\xc3\xa9\xc3", np.uint8), np.int64([2, 1]))],
)
def test_text_that_is_not_unicode_is_refused_with_its_row_and_key(values, sizes):
    wire = WireCodec([Slot("x", False, "bytes", "one", text=True)], closed=False)
    with pytest.raises(Fault) as caught:
        wire.encode_columns([SlotColumn(values, np.int64([1, 1]), sizes=sizes)], 2)
    assert (caught.value.index, caught.value.key) == (1, "x")


@pytest.mark.parametrize(
    "counts", [[1], [1, 1, 0], [1, 0], [2, 1], [3, -1], [5, -3], [2**63 - 1, 3 - 2**63]]
)
def test_lengths_that_do_not_add_up_are_refused(counts):
    for slot, column in [
        (Slot("x", False, "int64", "list"), SlotColumn(np.int64([1, 2]), np.int64(counts))),
        (Slot("x", True, "bytes", "one"), SlotColumn([b""] * 2, np.ones(2, int), np.int64(counts))),
        (
            Slot("x", False, "bytes", "one"),
            SlotColumn(np.uint8([1, 2]), np.int64([1, 1]), sizes=np.int64(counts)),
        ),
    ]:
        with pytest.raises(ValueError, match=r"add up|rows"):
            WireCodec([slot], closed=False).encode_columns([column], 2)


@pytest.mark.parametrize(
    ("kind", "form", "exact", "inexact"),
    [
        ("int64", "one", [1, -(2**63)], [True, 1.0, 2**63, np.int64(1), None, [1]]),
        ("float", "list", [[0.1, float("inf"), 2.0**24 + 1], []], [[1], [1e39], (1.0,)]),
        ("float", "array", [np.float32([1, 2])[::-1]], [np.zeros(2), np.float32([[1]]), [1.0]]),
        ("bytes", "one", [b"", NO_KIND, MISSING], ["a", bytearray(1)]),
    ],
)
def test_unchecked_cells_are_encoded_only_if_their_types_are_exact(kind, form, exact, inexact):
    wire = WireCodec([Slot("x", False, kind, form)], closed=False)
    assert [wire.encode_exact([cell]) for cell in exact] == [wire.encode([cell]) for cell in exact]
    assert [wire.encode_exact([cell]) for cell in inexact] == [None] * len(inexact)


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz"])
def test_payloads_written_together_give_the_file_that_one_at_a_time_gives(tmp_path, name):
    payloads = [bytes([n % 251]) * (n * 37 % 900) for n in range(1500)] + [bytes(GATHER_BYTES)] * 2
    with tr.Writer(tmp_path / f"each-{name}", bytes, fsync=False) as writer:
        writer.write_many(payloads * 2)
    with tr.Writer(tmp_path / name, bytes, fsync=False) as writer:
        for _ in range(2):
            writer.write(payloads[0])
            writer._output.add_many(Payloads.join(payloads[1:5]))
            writer.write_many(payloads[5:9])
            writer._output.add_many(Payloads.join(payloads[9:]))
        assert writer._output.records == 2 * len(payloads)
    assert (tmp_path / name).read_bytes() == (tmp_path / f"each-{name}").read_bytes()
