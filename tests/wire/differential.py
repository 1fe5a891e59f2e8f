"""The one rule for the kernel: it declines, or it agrees with the reference."""

import numpy as np

from typedrecord._base.equality import first_difference
from typedrecord._base.payloads import Payloads
from typedrecord._wire import reference
from typedrecord._wire.slots import MISSING, NO_KIND, Slot
from typedrecord.features import SequenceExample

KINDS = {"int64_list": "int64", "float_list": "float", "bytes_list": "bytes", None: "int64"}


def native_plan(slots, closed=False):
    from typedrecord import _kernel  # Directly, so that this is tested whatever the backend.

    return _kernel.Plan(slots, closed, MISSING, NO_KIND)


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


def agrees(plan, slots, closed, payload):
    """True if the kernel took the payload and False if it declined. Anything else fails."""
    cells = plan.decode(payload)
    run = Payloads.join([payload])
    columns, _ = plan.decode_columns(run.buffer, run.starts, run.ends)
    assert (cells is None) == (columns is None)
    if cells is None:
        return False
    expected = reference.decode(slots, closed, payload)
    assert first_difference(cells, expected) is None, (cells, expected)
    for slot, column, cell in zip(slots, columns, expected, strict=True):
        check_column(slot, column, cell)
    encoded = plan.encode(cells)
    if encoded is not None:
        assert encoded == reference.encode(slots, cells)
    return True


def check_column(slot, column, cell):
    cells = [cell]
    if slot.steps:
        assert column.steps.tolist() == [-1 if cell is MISSING else len(cell)]
        cells = [] if cell is MISSING else cell
    counts, values = [], []
    for found in cells:
        if found is MISSING or found is NO_KIND:
            counts.append(-1 if found is MISSING else -2)
        else:
            items = list(found) if isinstance(found, list | np.ndarray) else [found]
            counts.append(len(items))
            values += items
    assert column.counts.tolist() == counts
    if slot.kind == "bytes" and slot.form == "buffer":
        assert column.values.tobytes() == b"".join(values)
        assert column.sizes.tolist() == [len(value) for value in values]
    else:
        assert first_difference(column.values.tolist(), values) is None
