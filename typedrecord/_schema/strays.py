"""Where else a record might hold a field's values, while the field takes its default."""

from __future__ import annotations

from collections.abc import Iterator

from typedrecord._schema.layout import Layout
from typedrecord._schema.tree import Child, Column
from typedrecord._wire.slots import Slot, Stray


def watchful_slots(layout: Layout) -> list[Slot]:
    """Return the layout's slots. The first of each field that may be missing has its strays."""
    slots = list(layout.slots)
    read = {(slot.key, slot.steps) for slot in slots}
    for column in layout.variants:
        fields = [level for level in column.levels if isinstance(level, Child)]
        keys = dict.fromkeys(_keys_of(column, fields, slots[column.slots[0]].key))
        for field in fields:
            if field.field.may_be_missing or field.if_missing == "inside":
                first = slots[field.slots.start]
                strays = (
                    Stray(key, steps, len(field.slots), field.path)
                    for key in (*keys, *_spellings(field.key))
                    for steps in (False, True)
                    if (key, steps) not in read
                )
                slots[field.slots.start] = first._replace(strays=(*first.strays, *strays))
    return slots


def _keys_of(column: Column, fields: list[Child], stored_key: str) -> Iterator[str]:
    yield stored_key
    yield from _spellings(column.key)
    for depth, outer in enumerate(fields[:-1]):
        parts = (outer.key, *(inner.field.key for inner in fields[depth + 1 :]))
        yield ".".join(filter(None, parts))


def _spellings(key: str) -> tuple[str, ...]:
    return key, f"{key}/ragged_flat_values", f"{key}/ragged_row_lengths_0"
