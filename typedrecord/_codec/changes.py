"""Whether validation has changed a record, so that it would not read back as it was written."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from typedrecord._base.equality import first_difference
from typedrecord._base.fault import Entry, Fault
from typedrecord._models.binding import plain_order
from typedrecord._schema import nodes


def change_between(root: nodes.Struct, before: Any, after: Any) -> Fault | None:
    """Return the first difference between a plain record and what validation made of it."""
    with suppress(ValueError):  # Arrays cannot be compared so.
        if before == after:
            return None
    change = first_difference(_comparable(root, before), _comparable(root, after))
    if change:
        change.cause = f"validation changes the value on reading: {change.cause}"
        # In plain form, a model is a dict.
        change.path = [str(step.key) if isinstance(step, Entry) else step for step in change.path]
    return change


def _comparable(node: nodes.Node | None, plain: Any) -> Any:
    """The value without what storing it may change: lossy pixels, spelling, and a set's order."""
    match node:
        case _ if plain is None:
            return None
        case nodes.Maybe():
            return _comparable(node.item, plain)
        case nodes.Union():
            return _comparable(node.member_for(plain[node.tag]), plain)
        case nodes.Struct():
            types = {field.name: field.type for field in node.fields}
            given = dict.fromkeys(types) | plain  # Reading leaves out a None that is the default.
            return {name: _comparable(types.get(name), value) for name, value in given.items()}
        case nodes.Many(container="set" | "frozenset"):
            return sorted(plain, key=plain_order)
        case nodes.Many() | nodes.Fixed():
            return [_comparable(node.item, item) for item in plain]
        case nodes.Tensor() if node.stored_as.lossy:
            return plain * 0
        case nodes.Scalar() if node.stored_as.notation == "json":
            return json.dumps(json.loads(plain), ensure_ascii=False)
    return plain
