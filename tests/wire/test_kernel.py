import os
import platform
import random

import crc32c
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import typedrecord as tr
from tests.payloads import NO_KIND, floats, ints, payload_of, steps, strings
from tests.wire.differential import agrees, declined_rows, shortcut_for, slots_in
from typedrecord._wire.examples.reference import Reference
from typedrecord._wire.examples.slots import Slot, Stray
from typedrecord._wire.payloads import Payloads

kernel = pytest.importorskip("typedrecord._kernel")

KEYS = st.sampled_from(
    ["", "a", "ab", "é", "eight888", "a/long/key/of/many/words", "b/long/key/of/many/words"]
)
INTS = st.integers(0, 63).flatmap(lambda bits: st.integers(-(bits == 63) << 63, (1 << bits) - 1))
FEATURES = st.one_of(
    st.just(NO_KIND),
    st.lists(INTS, max_size=3).map(lambda values: ints(*values)),
    st.lists(INTS, min_size=20, max_size=60).map(lambda values: ints(*values)),
    st.lists(st.floats(width=32), max_size=3).map(lambda values: floats(*values)),
    st.lists(st.binary() | st.text().map(str.encode), max_size=3).map(lambda v: strings(*v)),
)
FEATURE_LISTS = st.tuples(FEATURES, st.integers(0, 3)).map(lambda f: steps(*[f[0]] * f[1]))
PAYLOADS = st.dictionaries(KEYS, FEATURES | FEATURE_LISTS, max_size=5).map(payload_of)


@st.composite
def some_slots(draw, payload):
    slots = []
    for slot in slots_in(payload):
        if draw(st.integers(0, 3)):
            other = "buffer" if slot.kind == "bytes" else "array"
            form = draw(st.sampled_from(["one", "list", other]))
            text = slot.kind == "bytes" and form != "buffer" and draw(st.booleans())
            slots.append(slot._replace(form=form, text=text))
    absent = Slot("absent", draw(st.booleans()), "int64", "one")
    unread = {slot.key for slot in slots_in(payload)} - {slot.key for slot in slots}
    key = draw(st.sampled_from([None, *sorted(unread)]))
    strays = () if key is None else (Stray(key, absent.steps, 1, "absent"),)
    return [*slots, absent._replace(strays=strays)]


def test_the_backend_is_the_kernel_unless_the_environment_says_otherwise():
    assert tr.backend() == (os.environ.get("TYPEDRECORD_BACKEND") or "native")


@given(PAYLOADS)
def test_it_takes_what_protobuf_writes(payload):
    slots = slots_in(payload)
    assert agrees(shortcut_for(slots, closed=True), slots, True, payload)


def test_it_declines_or_agrees_on_mutated_payloads():
    outcomes = []

    @settings(max_examples=300)
    @given(PAYLOADS, st.data(), st.booleans(), st.integers())
    def check(payload, data, closed, seed):
        slots, chance = data.draw(some_slots(payload)), random.Random(seed)
        shortcut = shortcut_for(slots, closed)
        agrees(shortcut, slots, closed, payload)
        for _ in range(50):
            start = chance.randrange(len(payload))
            byte = bytes([chance.choice([0, 1, 2, 0x0A, 0x12, 0x1A, 0x7F, 0x80, 0xED, 0xFF])])
            patch = chance.choice([byte, byte, byte * 9, b"", payload[start:]])
            end = start + chance.choice([len(patch), len(patch), 0, 1])
            outcomes.append(
                agrees(shortcut, slots, closed, payload[:start] + patch + payload[end:])
            )

    check()
    assert 1000 < sum(outcomes) < len(outcomes) - 1000


def test_text_is_declined_exactly_when_it_is_not_utf8():
    slots = [Slot("x", False, "bytes", "one", text=True)]
    shortcut, edges = shortcut_for(slots), [0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0]
    for lead in range(0x80, 0x100):
        for second in edges:
            for tail in (b"", b"\x80", b"\xbf\xbf", b"\x80a"):
                value = bytes([lead, second]) + tail
                valid = value.decode(errors="ignore").encode() == value
                assert agrees(shortcut, slots, False, payload_of({"x": strings(value)})) == valid
    for size in range(1, 30):
        for at in range(size):
            value = b"a" * at + b"\x80" + b"a" * (size - at - 1)
            assert not agrees(shortcut, slots, False, payload_of({"x": strings(value)}))


def test_it_declines_no_example_or_sequence_example_in_the_corpus(corpus, corpus_manifest):
    entries = [entry for entry in corpus_manifest if entry["kind"].endswith("example")]
    assert len(entries) == 15
    for entry in entries:
        for row, payload in enumerate(tr.Reader(corpus / entry["path"], bytes)):
            slots = slots_in(payload)
            assert agrees(shortcut_for(slots, closed=True), slots, True, payload, row < 10)


@given(PAYLOADS)
def test_it_declines_nothing_that_tensorflow_wrote(tf, payload):
    by_python = tf.train.SequenceExample.FromString(payload).SerializeToString()
    slots = slots_in(payload)
    assert agrees(shortcut_for(slots), slots, False, by_python)


@pytest.mark.parametrize("instruction", [True, False])
def test_its_checksums_are_the_crc32c_packages_at_every_length(instruction):
    data = random.Random(0).randbytes(20_000)
    has_instruction = platform.machine().lower() in ("x86_64", "amd64", "aarch64", "arm64")
    assert kernel.use_crc_instruction(instruction) == (instruction and has_instruction)
    try:
        for size in [*range(8500), 12_288, 13_057, 20_000]:  # Two rounds of the widest lanes.
            framed, crc = kernel.join_frames([data[:size]]), crc32c.crc32c(data[:size])
            masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
            assert framed[12:] == data[:size] + masked.to_bytes(4, "little")
            starts, ends = kernel.scan_frames(framed + framed[:-1], 0, 2**40, True)
            assert (starts.tolist(), ends.tolist()) == ([12], [12 + size])
    finally:
        kernel.use_crc_instruction(True)


def test_its_output_is_the_same_on_either_side_of_each_size_at_which_it_grows():
    slots = [Slot("b", False, "bytes", "one"), Slot("i", False, "int64", "array")]
    shortcut = shortcut_for(slots)
    for size in [*range(16_300, 16_400), *range(32_680, 32_800), *range(33_700, 33_900), 1 << 21]:
        for cells in ([bytes(size), np.int64([-1])], [b"", np.full(size // 10, -1)]):
            assert shortcut.encode(cells) == Reference(slots).encode(cells)


def test_a_list_of_the_longest_varints_is_the_same_on_either_side_of_the_size_at_which_it_grows():
    slots = [Slot("i", False, "int64", "list")]
    shortcut = shortcut_for(slots)
    for count in [*range(20), *range(1810, 1830), 5000]:
        cells = [list(range(-count, 0))]
        assert shortcut.encode(cells) == Reference(slots).encode(cells)


def test_bounds_outside_the_buffer_are_declined():
    starts, ends = np.int64([-1, 0, 2, 0]), np.int64([0, 3, 1, 2])
    run = Payloads(memoryview(b"\x0a\x00"), starts, ends)
    assert declined_rows(shortcut_for([]), run) == [True, True, True, False]
