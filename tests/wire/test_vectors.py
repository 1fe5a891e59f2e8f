"""Each set of vector instructions that can run here, forced in turn, against the reference."""

import platform
import random
from pathlib import Path

import numpy as np
import pytest

from tests.payloads import NO_KIND, floats, ints, payload_of, steps, strings
from tests.wire.differential import agrees, run_agrees, shortcut_for
from typedrecord._wire.examples.messages import delimited
from typedrecord._wire.examples.slots import Slot
from typedrecord.features import FeatureLists, Features

kernel = pytest.importorskip("typedrecord._kernel")

SLOTS = [Slot("x", False, "int64", "array")]


@pytest.fixture(params=kernel.use_vectors())
def each_set(request):
    kernel.use_vectors(request.param)
    yield
    kernel.use_vectors()


def varint_of(size, chance):
    """A value that takes this many bytes, and is often at the edge of those that do."""
    low, high = (size > 1) << 7 * (size - 1), min(1 << 7 * size, 1 << 64) - 1
    value = chance.choice([low, high, chance.randint(low, high)])
    return value - (value >> 63 << 64)


@pytest.mark.skipif(platform.system() != "Linux", reason="reads the processor's flags")
def test_it_offers_every_set_that_the_processor_has():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"avx512": {"avx512vbmi", "avx512_vbmi2"}, "avx2": {"avx2", "bmi2"}}
    on_intel = [name for name in needs if needs[name] <= flags]
    expected = {"x86_64": on_intel, "aarch64": ["neon"]}.get(platform.machine(), [])
    assert kernel.use_vectors() == [*expected, "plain"]


@pytest.mark.parametrize("longest", range(1, 11))
def test_varints_of_every_length_go_both_ways_in_lists_of_every_length(each_set, longest):
    chance, shortcut = random.Random(longest), shortcut_for(SLOTS)
    for count in [*range(70), 127, 128, 129, 500]:
        rare = [1] * 20 + [longest]
        for sizes in ([longest], range(1, longest + 1), rare):
            values = [varint_of(chance.choice(sizes), chance) for _ in range(count)]
            payload = payload_of({"x": ints(*values)})
            assert agrees(shortcut, SLOTS, False, payload)
            assert shortcut.encode([np.int64(values)]) == payload


def test_a_varint_that_is_too_long_or_unfinished_is_declined_at_any_position(each_set):
    wanted, skipping, longest = shortcut_for(SLOTS), shortcut_for([]), b"\xff" * 9 + b"\x01"
    for before in range(135):
        for after in (0, 1, 2, 7, 8, 70):
            payload = payload_of({"x": ints(*[1] * before, -1, *[1] * after)})
            assert agrees(wanted, SLOTS, False, payload)
            for ending in (b"\x02", b"\x81"):
                assert skipping.decode(payload.replace(longest, longest[:-1] + ending)) is None
            assert skipping.decode(payload[:-1] + b"\x80") is None


def test_varints_that_are_padded_with_zeros_are_read_as_protobuf_reads_them(each_set):
    for size in range(2, 11):
        payload = payload_of({"x": ints(*[1] * 30, *[127] * size, *[2] * 50)})
        padded = payload.replace(b"\x7f" * size, b"\x85" + b"\x80" * (size - 2) + b"\0")
        assert agrees(shortcut_for(SLOTS), SLOTS, False, padded)


@pytest.mark.parametrize(
    ("dtype", "low", "high", "inside", "outside"),
    [
        (np.int64, -5, 2**40, [-5, 2**40], [-6, 2**40 + 1, -(2**63), 2**63 - 1]),
        (np.float64, 0.0, 0.1, [-0.0, 0.1], [-5e-324, np.nextafter(0.1, 1), np.nan, np.inf]),
        (np.float64, -np.inf, np.inf, [-np.inf, np.inf], [np.nan]),
        (np.float32, -0.1, 0.1, [-0.099999994, 0.099999994], [-0.1, 0.1, np.nan]),
        (np.float32, -1e300, 1e300, [-3.4e38, 3.4e38], [-np.inf, np.inf]),
    ],
)
def test_a_value_out_of_bounds_is_seen_at_any_position(each_set, dtype, low, high, inside, outside):
    for count in range(40):
        values = np.resize(np.array(inside, dtype), count)
        assert kernel.all_between(values, low, high) is True
        for place in range(count):
            for value in outside:
                spoilt = values.copy()
                spoilt[place] = value
                assert kernel.all_between(spoilt, low, high) is False


def test_bounds_that_it_cannot_compare_exactly_are_declined():
    numbers = np.arange(4)
    assert kernel.all_between(numbers, 0.5, 9) is kernel.all_between(numbers, 0, 2**63) is None
    for values in (numbers[::2], numbers.reshape(2, 2), numbers.astype(np.uint64), numbers / 2):
        assert kernel.all_between(values, 0, 9) is None


# Keys that differ only at the start, in the middle, at the end or in length. The last 300 are
# more than the kernel remembers of those that nobody wants.
KEYS = [
    *("k" * size for size in [*range(20), 130]),
    *(f"{'k' * at}é{'k' * (19 - at)}" for at in range(20)),
    *(f"other{number}" for number in range(300)),
]


def some_feature(slot, chance, is_regular):
    count = 1 if is_regular else chance.choice([0, 1, 1, 2, 40])
    if not is_regular and chance.random() < 0.1:
        return NO_KIND
    if slot.kind == "int64":
        sizes = range(1, 9 if is_regular else 11)
        return ints(*(varint_of(chance.choice(sizes), chance) for _ in range(count)))
    if slot.kind == "float":
        return floats(*(chance.random() for _ in range(count)))
    return strings(*(chance.choice(KEYS).encode() for _ in range(count)))


def in_order(features):
    """A payload whose keys come in the order given, each in a section of its own."""
    return b"".join(payload_of({slot.key: feature}) for slot, feature in features)


def in_one_section(features):
    context = [Features(feature={s.key: f}) for s, f in features if not s.steps]
    lists = [FeatureLists(feature_list={s.key: f}) for s, f in features if s.steps]
    sections = (b"".join(one.SerializeToString() for one in part) for part in (context, lists))
    return b"".join(map(delimited, (1, 2), sections))


@pytest.mark.parametrize("unruly", [0, 0.03, 1])
@pytest.mark.parametrize("seed", range(6))
def test_columns_are_the_references_however_keys_move_and_come_and_go(each_set, seed, unruly):
    chance, written = random.Random(seed), []
    for key in chance.sample(KEYS[:41], 20) + KEYS[41:] * (seed == 0):
        kind, form = chance.choice(["int64", "float", "bytes"]), chance.choice(["one", "list"])
        is_text = kind == "bytes" and chance.random() < 0.5
        for in_steps in chance.choice([[False], [False], [True], [False, True]]):
            written.append(Slot(key, in_steps, kind, form, is_text, has_companion=seed % 2))
    slots, payloads = chance.sample(written[:25], 15), []
    for _ in range(12 if seed == 0 else 40):
        if chance.random() < unruly:
            chance.shuffle(written)
        features = []
        for slot in written:
            some = [some_feature(slot, chance, chance.random() >= unruly) for _ in range(3)]
            if chance.random() >= unruly / 3:
                features.append((slot, steps(*some[seed % 3 :]) if slot.steps else some[0]))
        payloads.append((in_order if seed == 1 else in_one_section)(features))
    assert run_agrees(shortcut_for(slots), slots, False, payloads) == len(payloads)
    for row in range(1, len(payloads), 2):  # A payload that is spoilt follows its sound twin.
        sound, at = payloads[row - 1], chance.randrange(len(payloads[row - 1]))
        flipped = sound[:at] + bytes([sound[at] ^ 1 << chance.randrange(8)]) + sound[at + 1 :]
        payloads[row] = chance.choice([flipped, flipped, sound[:at], sound * 2])
    assert run_agrees(shortcut_for(slots), slots, False, payloads) < len(payloads)
