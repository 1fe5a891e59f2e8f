"""The shortcut gives what parsing each event with protobuf gives."""

import struct

from hypothesis import given, settings
from hypothesis import strategies as st

from typedrecord import DecodeError
from typedrecord._wire.examples.messages import parse
from typedrecord._wire.payloads import Payloads
from typedrecord.tensorboard import Event
from typedrecord.tensorboard._items import ScalarScan, TagFilter

SCALAR_PLUGIN = {"plugin_data": {"plugin_name": "scalars"}}


def as_tensor(value):
    return {"dtype": 1, "tensor_shape": {}, "tensor_content": struct.pack("<f", value)}


FORMS = [
    lambda value: {"simple_value": value},
    lambda value: {"tensor": as_tensor(value), "metadata": SCALAR_PLUGIN},
    lambda value: {"simple_value": value, "metadata": {"plugin_data": {}}},
    lambda value: {"tensor": as_tensor(value)},
    lambda value: {"tensor": as_tensor(value), "metadata": {"plugin_data": {"plugin_name": "x"}}},
    lambda value: {"tensor": {"dtype": 2, "double_val": [value]}, "metadata": SCALAR_PLUGIN},
]
TAGS = ["a", "a\0", "", "é", "x" * 118, "x" * 119, "x" * 300]
STEPS = st.integers(-(2**63), 2**63 - 1) | st.sampled_from([0, 127, 128, 2**56, 2**63 - 1])
POINTS = st.tuples(STEPS, st.floats(), st.floats(width=32))


def event(tag, form, step, wall_time, value):
    summary = {"value": [{"tag": tag, **form(value)}]}
    return Event(step=step, wall_time=wall_time, summary=summary).SerializeToString()


@st.composite
def logs(draw):
    """Series of like events, some of them with a byte changed or with more fields behind."""
    payloads = []
    for tag, form in draw(st.lists(st.tuples(*map(st.sampled_from, (TAGS, FORMS))), max_size=4)):
        tail = draw(st.sampled_from([b"", b"", b"", b"\x10\x05", b"\x2a\x00", b"\0"]))
        change = draw(st.none() | st.tuples(st.integers(1, 40), st.integers(0, 255)))
        for point in draw(st.lists(POINTS, min_size=2, max_size=4)):
            payload = bytearray(event(tag, form, *point) + tail)
            if change:
                payload[-min(change[0], len(payload))] = change[1]
            payloads.append(bytes(payload))
    return draw(st.permutations([*payloads, b""]))


def parsed(tag_filter, payload):
    try:
        return tag_filter.items_in(parse(Event, payload))
    except DecodeError as error:
        return [error]


@settings(max_examples=300)
@given(
    logs(), st.sampled_from(["scalars", "scalars", None, "text"]), st.sampled_from([None, {"a"}])
)
def test_the_shortcut_agrees_with_protobuf(payloads, kind, tags):
    reference = TagFilter("run", kind, tags)
    expected = [item for payload in payloads * 2 for item in parsed(reference, payload)]

    scan, found = ScalarScan(TagFilter("run", kind, tags)), []
    for _ in range(2):
        for part in scan.split(Payloads.join(payloads)):
            found += parsed(scan.tag_filter, payloads[part]) if isinstance(part, int) else part
    assert repr(found) == repr(expected)


def test_only_the_first_event_of_each_template_is_declined():
    payloads = [event("a", form, step, 1.5, step) for step in range(3000) for form in FORMS[:2]]
    payloads.append(event("b", FORMS[0], 0, 1.5, 0))
    parts = ScalarScan(TagFilter("run", "scalars", None)).split(Payloads.join(payloads))
    assert [part for part in parts if isinstance(part, int)] == [0, 1, 6000]
