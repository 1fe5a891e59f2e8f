"""Columns for the encoder, made from a fuzzer's bytes: sound ones, and then spoilt a little."""

import numpy as np

from typedrecord._wire.examples.slots import Slot, SlotColumn

KEYS = ("", "a", "é", "k" * 130)
HOSTILE = (-(2**63), -(2**32), -3, -2, -1, 0, 1, 2, 2**31 - 1, 2**31, 2**32, 2**61, 2**63 - 1)


def draw_columns(source):
    """Slots, a column for each, and the number of rows that they claim."""
    rows, slots, columns = source.ConsumeIntInRange(0, 4), [], []
    for key in KEYS[source.ConsumeIntInRange(0, len(KEYS)) :]:
        kind = source.PickValueInList(["int64", "float", "bytes"])
        form = source.PickValueInList(["list", "buffer"]) if kind == "bytes" else "list"
        is_text = kind == "bytes" and source.ConsumeBool()
        slots.append(Slot(key, source.ConsumeBool(), kind, form, is_text and form == "list"))
        members = _sound_column(source, slots[-1], rows)
        columns.append(SlotColumn(*(_laid_out(source, _spoilt(source, m)) for m in members)))
    return slots, columns, rows + (source.ConsumeIntInRange(0, 31) == 31)


def _sound_column(source, slot, rows):
    def lengths(count, least):
        choices = [1, 0, 2, 3, 40, *least]
        return np.int64([source.PickValueInList(choices) for _ in range(count)])

    def raw(count, dtype):
        size = count * np.dtype(dtype).itemsize
        return np.frombuffer(source.ConsumeBytes(min(size, 24)).ljust(size, b"\xff"), dtype)

    steps = lengths(rows, [-1]).clip(max=5) if slot.steps else None
    counts = lengths(steps.clip(0).sum(), [-2]) if slot.steps else lengths(rows, [-1, -2])
    total = counts.clip(0).sum()
    if slot.kind != "bytes":
        return raw(total, np.int64 if slot.kind == "int64" else np.float32), counts, steps, None
    draw = source.ConsumeUnicode if slot.text else source.ConsumeBytes
    values = [draw(source.PickValueInList([0, 1, 3, 17, 130])) for _ in range(total)]
    if source.ConsumeBool():
        return np.array(values, object), counts, steps, None
    values = [value.encode(errors="surrogatepass") if slot.text else value for value in values]
    return np.frombuffer(b"".join(values), np.uint8), counts, steps, np.int64([*map(len, values)])


def _spoilt(source, array):
    way = source.ConsumeIntInRange(0, 31)
    if array is None or way < 26:
        return array
    if way == 26:
        return array[:-1]
    if way == 27:
        return np.concatenate([array, array[:1]])
    if way == 28:
        return array.view(np.int32) if array.dtype == np.int64 else array
    array = array.copy()
    for _ in range(way - 28 if len(array) else 0):  # Several, so that a sum can wrap around.
        hostile = np.int64(source.PickValueInList(list(HOSTILE)))
        array[source.ConsumeIntInRange(0, len(array) - 1)] = hostile.astype(array.dtype)
    return array


def _laid_out(source, array):
    """The same items, in memory with no slack at either end, so that a stray read is seen."""
    if array is None:
        return None
    way = source.ConsumeIntInRange(0, 4)
    if way == 1:
        return array[::-1].copy()[::-1]
    if way == 2:
        return np.repeat(array, 3)[2:].copy()[::3]
    if way == 3 and array.dtype != object:  # Unaligned.
        return np.frombuffer(b"\0" + array.tobytes(), np.uint8).copy()[1:].view(array.dtype)
    if way == 4 and len(array):  # The first item over and over, with a stride of 0.
        return np.broadcast_to(array[:1].copy(), len(array))
    return array.copy()
