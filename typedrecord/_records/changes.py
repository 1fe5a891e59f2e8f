"""Whether validation has changed a record, so that it would not read back as it was written."""

from __future__ import annotations

import json
from collections.abc import Collection
from functools import partial
from typing import Any

from typedrecord._faults import Entry, Fault
from typedrecord._models.binding import plain_order
from typedrecord._models.equality import first_difference
from typedrecord._schema import nodes


def change_between(
    root: nodes.Struct, before: Any, after: Any, hidden_in_json: Collection[str] = ()
) -> Fault | None:
    """Return the first difference between a plain record and what validation made of it.

    Excluded fields are not compared, nor are the members of JSON objects that are `hidden_in_json`.
    """
    change = first_difference(*(_comparable(root, one, hidden_in_json) for one in (before, after)))
    if change:
        change.cause = f"validation changes the value on reading: {change.cause}"
        # In plain form, a model is a dict.
        change.path = [str(step.key) if isinstance(step, Entry) else step for step in change.path]
    return change


def _comparable(node: nodes.Node | None, plain: Any, hidden: Collection[str]) -> Any:
    """The value without what storing it may change: lossy pixels, spelling, and a set's order."""
    match node:
        case _ if plain is None:
            return None
        case nodes.Maybe():
            return _comparable(node.item, plain, hidden)
        case nodes.Union():
            return _comparable(node.member_for(plain[node.tag]), plain, hidden)
        case nodes.Struct():
            types = {field.name: field.type for field in node.fields}
            given = dict.fromkeys(types) | plain  # Reading leaves out a None that is the default.
            compared = given.keys() - {field.name for field in node.fields if field.excluded}
            return {
                n: _comparable(types.get(n), v, hidden) for n, v in given.items() if n in compared
            }
        case nodes.Many(container="set" | "frozenset"):
            return sorted(plain, key=plain_order)
        case nodes.Many() | nodes.Fixed():
            return [_comparable(node.item, item, hidden) for item in plain]
        case nodes.Tensor() if node.stored_as.lossy:
            return plain * 0
        case nodes.Scalar() if node.stored_as.has_zone:  # The offset wins over a zone's name.
            return node.stored_as.store(node.stored_as.load(plain))
        case nodes.Scalar() if node.stored_as.notation == "json":
            shown = json.loads(plain, object_hook=partial(_without, hidden))
            return json.dumps(shown, ensure_ascii=False)
    return plain


def _without(names: Collection[str], members: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in members.items() if name not in names}
