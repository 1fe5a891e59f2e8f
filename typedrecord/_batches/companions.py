"""The text columns that companions add to a batch: `path:zone` and `path:extra`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json, to_json

from typedrecord._batches.given import objects_of, split_lists
from typedrecord._batches.ragged import object_array
from typedrecord._batches.tables import repeated
from typedrecord._faults import Fault, brief, each, unexpected
from typedrecord._records.extras import is_json_object
from typedrecord._schema import nodes
from typedrecord._schema.tree import Column, Group
from typedrecord._types.elements import ELEMENTS
from typedrecord._types.elements.base import Require
from typedrecord._types.elements.texts import store_text
from typedrecord._types.elements.times import AwareDatetime, Datetime
from typedrecord._wire.companions import UTC_ZONE, ZONE_TEXT, zone_in

_DAY = 24 * 3600 * 10**6  # In microseconds. No offset is as large.


def check_zones(column: Column, counts: Any, zones: Any, require: Require) -> None:
    """Doubt the times that are not in UTC, if their clocks could be out of range or naive."""
    low, high = Datetime.span
    fine = (counts >= low + _DAY) & (counts <= high - _DAY)
    if isinstance(ELEMENTS[column.element], AwareDatetime):
        fine &= zones != ""
    fine |= zones == UTC_ZONE
    require(fine.reshape(-1, *column.shape).all(axis=1) if column.shape else fine)


def counts_and_zones(column: Column, plain: NDArray[Any], given: Any) -> tuple[Any, Any]:
    """Plain times as int64, and their zones, which are None if all are UTC.

    `given` is the user's column of zones, if any. The times are then instants, as a batch has them.
    Raises a Fault with the index of a wrong row.
    """
    own = [*map(zone_in, plain.tolist())] if plain.dtype == object else None
    counts, width = plain.astype(np.int64, copy=False), (column.shape or (1,))[0] or 1
    if given is None:
        return counts, own and object_array(own)
    if column.shape:
        lengths, given = split_lists(given, "tuple")
        if (lengths != width).any():
            raise Fault(f"expected {width} zones").under(int((lengths != width).argmax()))
    zones = objects_of(given)
    try:
        if set(map(type, zones)) - {str} or not all(map(ZONE_TEXT.fullmatch, set(zones))):
            zones = each(_zone, zones)
        each(_require_same_zone, zip(own or (), zones, strict=False))
    except Fault as fault:
        fault.path[0] = fault.index // width
        raise
    return counts, None if zones.count(UTC_ZONE) == len(zones) else object_array(zones)


def _zone(given: Any) -> str:
    if given is None:
        return UTC_ZONE
    if not isinstance(given, str) or not ZONE_TEXT.fullmatch(given):
        raise unexpected("a zone such as '+02:00', '+02:00[Europe/Berlin]' or ''", given)
    return str(given)


def _require_same_zone(pair: tuple[str, str]) -> None:
    own, given = pair
    if own not in ("", UTC_ZONE, given):
        raise Fault(f"it is {brief(given)}, and the time is in {own!r}: leave this column out")


def extra_names(group: Group) -> list[str]:
    """What the column of a model's extra fields is called: in a batch, and in Arrow."""
    in_arrow = f"{group.path}.{nodes.EXTRA}".removeprefix(".")
    return [group.extras.path, in_arrow] if group.extras else []


def extra_texts(group: Group, given: Any, count: int, tags: Any) -> NDArray[Any]:
    """The JSON of each instance's extra fields. Raises a Fault with the index of a wrong one."""
    texts = repeated(nodes.NO_EXTRAS, count)
    for place, text in enumerate([] if given is None else objects_of(given)):
        if text is not None and not (isinstance(text, str) and text == nodes.NO_EXTRAS):
            member = group if tags is None else group.members.get(tags[place])
            if member is None or not isinstance(struct := member.node, nodes.Struct):
                continue  # Its tag is refused.
            try:
                texts[place] = _extra_text(struct, text)
            except Fault as fault:
                raise fault.under(place) from None
    return texts


def _extra_text(struct: nodes.Struct, text: Any) -> str:
    if not isinstance(text, str) or not is_json_object(text := store_text(text)):
        raise unexpected("the text of a JSON object", text)
    names = (extras := from_json(text)).keys()
    declared = {field.name for field in struct.fields if field.key == field.name}
    if lost := sorted(names & declared if struct.keeps_extras else names):
        raise Fault(f"{brief(lost)} would be lost: they are no extra fields of {struct.name}")
    return to_json(extras).decode()
