"""Each set of vector instructions that this processor has, forced in turn, against the reference."""

import platform
import random
from pathlib import Path

import numpy as np
import pytest

from tests.payloads import ints, payload_of
from tests.wire.differential import agrees, shortcut_for
from typedrecord._wire.examples.slots import Slot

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
