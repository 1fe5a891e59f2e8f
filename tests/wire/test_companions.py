"""Cells, columns, the kernel and the reference all split and fold companions alike."""

import io
import math
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AliasChoices, BaseModel, Field

import typedrecord as tr
from tests.payloads import floats, payload_of, strings
from tests.wire.differential import spelled, without_kernel
from tests.wire.samples import framed
from typedrecord._wire.examples.codec import WireCodec
from typedrecord._wire.examples.companions import COMPANION_OF
from typedrecord._wire.examples.reference import Reference
from typedrecord._wire.examples.slots import MISSING, NO_KIND, Irregular, Slot
from typedrecord._wire.payloads import Payloads

DOUBLES = st.sampled_from([0.5, 0.1, 0.1 + 1e-12, 0.0, -1e-60, math.nan, math.inf])
PACKED = st.lists(DOUBLES, max_size=2).map(lambda some: struct.pack(f"<{len(some)}d", *some))
KINDS = {
    "float": (DOUBLES, PACKED),
    "int64": (st.integers(0, 1), st.sampled_from(["", "+00:00", "-01:30[A/B]", "CET"])),
}


def cells_of(values, steps):
    feature = st.lists(values, max_size=2) | st.just(NO_KIND)
    return (st.lists(feature, max_size=2) if steps else feature) | st.just(MISSING)


@st.composite
def stored(draw):
    """A slot, and payloads whose companions were made with no regard for their features."""
    kind, steps = draw(st.sampled_from(list(KINDS))), draw(st.booleans())
    values, held = KINDS[kind]
    slot = Slot("x", steps, kind, "list", has_companion=True)
    rows = st.lists(
        st.tuples(cells_of(values, steps), cells_of(held, steps)), min_size=1, max_size=4
    )
    return slot, list(map(Reference(WireCodec([slot], True).stored).encode, draw(rows)))


def test_every_way_folds_and_splits_alike():
    kept, ignored = [], []

    @settings(max_examples=400)
    @given(stored())
    def check(drawn):
        slot, payloads = drawn
        wire, careful = WireCodec([slot], closed=True), without_kernel([slot], True)
        rewritten = []
        for payload in payloads:
            cells = careful.decode(payload)
            assert spelled(wire.decode(payload)) == spelled(cells)
            rewritten.append(careful.encode(cells))
            assert wire.encode(cells) == rewritten[-1]
            kept.append(COMPANION_OF[slot.kind].name.encode() in rewritten[-1])
            try:
                columns = wire.decode_columns(Payloads.join([payload]))
            except Irregular:
                ignored.append(payload)
            else:
                assert wire.encode_columns(columns, 1)[0] == rewritten[-1]
        run = wire.encode_columns(wire.decode_columns(Payloads.join(rewritten)), len(rewritten))
        assert [run[row] for row in range(len(run))] == rewritten

    check()
    assert any(kept)
    assert ignored


def test_an_empty_companion_fits_a_step_that_has_no_kind():
    slots = [Slot("x", True, "float", "list", has_companion=True)]
    wire, careful = WireCodec(slots, closed=True), without_kernel(slots, True)
    exact, held = [[0.1], NO_KIND], [[struct.pack("<d", 0.1)], [b""]]
    payload = Reference(wire.stored).encode([exact, held])
    assert wire.decode(payload) == careful.decode(payload) == [exact]
    assert wire.decode_columns(Payloads.join([payload]))[0].values.tolist() == [0.1]


@pytest.mark.parametrize("left_behind", ["score/_float64", "first/_float64"])
def test_a_companion_that_was_left_behind_does_not_hide_an_alias(left_behind):
    class Scored(BaseModel):
        score: float = Field(0, validation_alias=AliasChoices("first", "second"))

    file = framed(
        [payload_of({"second": floats(0.5), left_behind: strings(struct.pack("<d", 0.1))})]
    )
    assert [record.score for record in tr.Reader(io.BytesIO(file), Scored)] == [0.5]
    (batch,) = tr.Reader(io.BytesIO(file), Scored).batches(1)
    assert batch["score"].tolist() == [0.5]
