"""Columns to payloads and back without the kernel, a record at a time through the reference."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from typedrecord._errors import DecodeError
from typedrecord._faults import Fault, brief, each
from typedrecord._wire.examples import reference
from typedrecord._wire.examples.slots import (
    MISSING,
    MISSING_COUNT,
    NO_KIND,
    NO_KIND_COUNT,
    VARIES,
    Absent,
    Irregular,
    Slot,
    SlotColumn,
)
from typedrecord._wire.payloads import Payloads

_COUNT_OF = {MISSING: MISSING_COUNT, NO_KIND: NO_KIND_COUNT}
_ABSENT_OF = {count: absent for absent, count in _COUNT_OF.items()}


def decode(slots: Sequence[Slot], closed: reference.Closed, payloads: Payloads) -> list[SlotColumn]:
    as_lists = reference.SlotIndex([slot._replace(form="list") for slot in slots])
    records, faulty = [], np.zeros(len(payloads), bool)
    for row in range(len(payloads)):
        try:
            records.append(reference.decode(as_lists, closed, payloads[row]))
        except (DecodeError, Fault):
            faulty[row] = True
    if faulty.any():
        raise Irregular(faulty)
    return [_column(slot, [cells[i] for cells in records]) for i, slot in enumerate(slots)]


def _column(slot: Slot, cells: list[Any]) -> SlotColumn:
    steps, features = _flatten(cells) if slot.steps else (None, cells)
    counts, values = _flatten(features)
    uniform = int(counts[0]) if len(counts) and (counts == counts[0]).all() else VARIES
    if slot.kind == "bytes" and slot.form == "buffer":
        sizes = np.fromiter(map(len, values), np.int64, len(values))
        joined = np.frombuffer(bytearray().join(values), np.uint8)
        return SlotColumn(joined, counts, steps, sizes, uniform)
    is_wide = slot.kind == "float" and slot.has_companion
    array = np.array(values, np.float64 if is_wide else reference.DTYPE_OF.get(slot.kind, object))
    return SlotColumn(array, counts, steps, None, uniform)


def _flatten(cells: list[Any]) -> tuple[Any, list[Any]]:
    """The count of each cell, and all their items."""
    counts = [_COUNT_OF[cell] if type(cell) is Absent else len(cell) for cell in cells]
    items = chain.from_iterable(cell for cell in cells if type(cell) is not Absent)
    return np.array(counts, np.int64), list(items)


def encode(slots: Sequence[Slot], columns: Sequence[SlotColumn], rows: int) -> Payloads:
    cells = [_cells(slot, column, rows) for slot, column in zip(slots, columns, strict=True)]
    as_cut = [slot._replace(form="list" if slot.kind == "bytes" else "array") for slot in slots]

    def encode_row(row: int) -> bytes:
        record = [of_slot[row] for of_slot in cells]
        for slot, cell in zip(slots, record, strict=True):
            if slot.text:
                _check_text(slot, cell)
        return reference.encode(as_cut, record)

    return Payloads.join(each(encode_row, range(rows)))


def _cells(slot: Slot, column: SlotColumn, rows: int) -> list[Any]:
    values = column.values
    if slot.kind != "bytes":
        _check_array(values, reference.DTYPE_OF[slot.kind])
    elif column.sizes is not None:
        _check_array(values, np.uint8)
        values = _cut(values.tobytes(), column.sizes)
        if slot.text:  # Bytes that are not UTF-8 become surrogates, which `_check_text` refuses.
            values = [value.decode(errors="surrogateescape") for value in values]
    elif not set(map(type, values := list(values))) <= {str if slot.text else bytes}:
        raise ValueError(f"the column of {slot.key!r} holds objects of another type")
    if slot.steps:
        cells = _cut(_cut(values, column.counts, NO_KIND_COUNT), column.steps, MISSING_COUNT)
    else:
        cells = _cut(values, column.counts, NO_KIND_COUNT, MISSING_COUNT)
    if len(cells) != rows:
        raise ValueError(f"the column of {slot.key!r} has {len(cells):,} rows, not {rows:,}")
    return cells


def _cut(items: Any, counts: Any, *absences: int) -> list[Any]:
    """The opposite of `_flatten`. `absences` are the negative counts that may occur."""
    _check_array(counts, np.int64)
    lengths = counts.tolist()
    offsets = [0, *accumulate(max(length, 0) for length in lengths)]
    if offsets[-1] != len(items) or any(n < 0 and n not in absences for n in lengths):
        raise ValueError("a column's lengths do not add up to its values")
    return [
        items[start:end] if length >= 0 else _ABSENT_OF[length]
        for length, (start, end) in zip(lengths, pairwise(offsets), strict=True)
    ]


def _check_array(array: Any, dtype: Any) -> None:
    if not isinstance(array, np.ndarray) or array.ndim != 1 or array.dtype != dtype:
        raise ValueError(f"a column needs a flat array of {np.dtype(dtype)}, not {brief(array)}")


def _check_text(slot: Slot, cell: Any) -> None:
    if type(cell) is list:
        for item in cell:
            _check_text(slot, item)
    elif type(cell) is str and not cell.isascii():
        try:
            cell.encode()
        except UnicodeEncodeError:
            cause = f"{brief(cell)} is not valid Unicode text"
            raise Fault(cause, key=slot.key, steps=slot.steps) from None
