"""The one rule for the kernel: it declines, or it agrees with the reference."""

import numpy as np

from typedrecord._faults import Fault
from typedrecord._models.equality import first_difference
from typedrecord._wire.examples.codec import WireCodec
from typedrecord._wire.examples.companions import zone_in
from typedrecord._wire.examples.reference import Reference
from typedrecord._wire.examples.slots import Irregular, Slot
from typedrecord._wire.payloads import Payloads
from typedrecord.features import SequenceExample

KINDS = {"int64_list": "int64", "float_list": "float", "bytes_list": "bytes", None: "int64"}


def shortcut_for(slots, closed=False):
    from typedrecord import _kernel  # Directly, so that this is tested whatever the backend.

    watched = [stray[:2] for slot in slots for stray in slot.strays]
    return _kernel.Shortcut(slots, watched, closed)


def without_kernel(slots, closed):
    """A `WireCodec` that leaves everything to the reference."""
    wire = WireCodec(slots, closed)
    del wire.shortcut  # This fails if it has been renamed.
    wire.shortcut = None
    return wire


def slots_in(payload):
    """A slot for every feature of a payload."""
    message = SequenceExample.FromString(payload)
    sections = [(key, False, [f]) for key, f in message.context.feature.items()]
    sections += [(key, True, f.feature) for key, f in message.feature_lists.feature_list.items()]
    return [
        Slot(key, steps, KINDS[next(filter(None, kinds), None)], "list")
        for key, steps, features in sections
        for kinds in [[feature.WhichOneof("kind") for feature in features]]
    ]


def declined_rows(shortcut, run):
    """Whether the kernel declines each of these payloads, when asked for their columns."""
    try:
        shortcut.decode_columns(run)
    except Irregular as irregular:
        return irregular.rows.tolist()
    return [False] * len(run)


def agrees(shortcut, slots, closed, payload, in_columns_too=True):
    """True if the kernel took the payload and False if it declined. Anything else fails."""
    cells = shortcut.decode(payload)
    run = Payloads.join([payload])
    assert declined_rows(shortcut, run) == [cells is None]
    if cells is None:
        return False
    reference = Reference(slots, closed)
    expected = reference.decode(payload)
    assert first_difference(cells, expected) is None, (cells, expected)
    encoded = shortcut.encode(cells)
    if encoded is not None:
        assert encoded == reference.encode(cells)
    if in_columns_too:
        expected = reference.decode_columns(run)
        assert_same_columns(shortcut.decode_columns(run), expected)
        assert encodes_columns_alike(shortcut, slots, expected, 1)
    return True


def run_agrees(shortcut, slots, closed, payloads):
    """`agrees` for the columns of many payloads. Returns how many of them the kernel took."""

    def joined(some):  # In memory with no slack on either side, so that a stray read is seen.
        run = Payloads.join(some)
        return Payloads(np.array(run.buffer, np.uint8).data, run.starts, run.ends)

    declined = [shortcut.decode(payload) is None for payload in payloads]
    assert declined_rows(shortcut, joined(payloads)) == declined
    run = joined([one for one, left in zip(payloads, declined, strict=True) if not left])
    assert_same_columns(shortcut.decode_columns(run), Reference(slots, closed).decode_columns(run))
    return len(run)


def spelled(cell):
    """A cell with its zones, in a form in which NaN equals NaN."""
    return list(map(spelled, cell)) if isinstance(cell, list) else (repr(cell), zone_in(cell))


def companions_agree(wire, careful, payload):
    """`agrees` for a `WireCodec` whose slots have companions, and its twin `without_kernel`."""
    if (cells := wire.shortcut.decode(payload)) is None:
        return False
    assert spelled(cells) == spelled(careful.decode(payload))
    if (encoded := wire.shortcut.encode(cells)) is None:
        return True
    assert encoded == careful.encode(cells)
    columns = wire.decode_columns(Payloads.join([encoded]))
    assert spelled(wire.decode(wire.encode_columns(columns, 1)[0])) == spelled(cells)
    return True


def assert_same_columns(found, expected):
    def plain(column):
        return [(m.dtype, m.tolist()) if isinstance(m, np.ndarray) else m for m in column]

    found, expected = list(map(plain, found)), list(map(plain, expected))
    assert repr(found) == repr(expected)  # As text, so that NaN equals NaN.


def encodes_columns_alike(shortcut, slots, columns, rows):
    """True if both backends give the same payloads, and False if both refuse."""
    encoded = shortcut.encode_columns(columns, rows)
    try:
        expected = Reference(slots).encode_columns(columns, rows)
    except (ValueError, Fault):
        assert encoded is None
        return False
    assert encoded.buffer.tobytes() == expected.buffer.tobytes()
    assert encoded.starts.tolist() == expected.starts.tolist()
    assert encoded.ends.tolist() == expected.ends.tolist()
    return True
