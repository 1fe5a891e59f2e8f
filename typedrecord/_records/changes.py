"""Whether a record would read back as it was written.

`change_between` compares what is stored. A *guard* refuses what a payload cannot show: a value that
its class hides, or a container's settings. It takes a value and what was read back for it, or None
if nothing was, and raises Fault.
"""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain, count, repeat
from typing import Any

from typedrecord._faults import HIDDEN, Entry, Fault, Step
from typedrecord._models import binding as b
from typedrecord._models.classes import OMITTED
from typedrecord._models.custom import ViaBinding
from typedrecord._models.equality import first_difference, settings_difference
from typedrecord._models.structs import BoxedBinding, StructBinding, UnionBinding
from typedrecord._schema import nodes

Guard = Callable[[Any, Any], None]
_GuardOf = Callable[[b.Binding], Guard | None]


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
            return sorted(plain, key=b.plain_order)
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


def mask_guard(binding: b.Binding) -> Guard | None:
    """Return the guard against values that a serializer masks. It needs nothing read back."""
    is_maskable = isinstance(binding, StructBinding) and binding.hidden.maskable
    return _guard(binding, partial(_check_masks, binding) if is_maskable else None, mask_guard)


def loss_guard(binding: b.Binding) -> Guard | None:
    """Return the guard of all that is not stored, and so must read back equal by itself."""
    match binding:
        case StructBinding() if binding.hidden.excluded:
            return _guard(binding, partial(_check_excluded, binding), loss_guard)
        case b.CollectionBinding() if binding.container is deque:
            return _guard(binding, _check_settings, loss_guard)
        case b.DictBinding(has_factory=True):
            return _guard(binding, _check_settings, loss_guard)
    return _guard(binding, None, loss_guard)


def _check_masks(binding: Any, value: Any, again: Any) -> None:
    names = binding.hidden.maskable
    for attribute in binding.hidden.serializers.masked(value, names):
        raise Fault("a serializer masks the value", rule=HIDDEN).under(
            names.get(attribute, nodes.EXTRA)
        )


def _check_settings(value: Any, again: Any) -> None:
    if difference := settings_difference(value, again):
        raise difference


def _check_excluded(binding: StructBinding, value: Any, again: Any) -> None:
    declared = binding.declared
    values = declared.values_of(value)
    for attribute, name in binding.hidden.excluded.items():
        info = declared.fields[attribute]
        with suppress(Exception):  # It may hold anything, and comparing it may raise.
            if again is not None:
                expected = declared.values_of(again)[attribute]
            elif all(field.excluded for field in binding.node.fields):
                raise LookupError  # Nothing shows that the instance is there at all.
            elif attribute in declared.omittable:
                expected = OMITTED
            else:
                expected = info.get_default(call_default_factory=True, validated_data=values)
            if first_difference(values[attribute], expected) is None:
                continue
        cause = "the field is excluded, and the record would not read back equal without it"
        raise Fault(cause, rule=HIDDEN).under(name)


def _guard(binding: b.Binding, own: Guard | None, guard_of: _GuardOf) -> Guard | None:
    """Join a binding's own guard and those of its parts."""
    guards = [*filter(None, (own, _guard_of_parts(binding, guard_of)))]

    def guard(value: Any, again: Any) -> None:
        if value is not None and value is not OMITTED:
            for each in guards:
                each(value, None if again is OMITTED else again)

    return guard if guards else None


def _guard_of_parts(binding: b.Binding, guard_of: _GuardOf) -> Guard | None:
    match binding:
        case b.MaybeBinding() | BoxedBinding():
            return guard_of(binding.item)
        case b.CollectionBinding() if item := guard_of(binding.item):
            return lambda items, again: _run(
                zip(count(), repeat(item), items, chain(again or (), repeat(None)))
            )
        case b.DictBinding() if entry := guard_of(binding.values):
            return lambda entries, again: _run(
                (Entry(key), entry, one, (again or {}).get(key)) for key, one in entries.items()
            )
        case ViaBinding(via=via) if wire := guard_of(binding.wire):
            return lambda value, again: wire(
                via.pack(value), None if again is None else via.pack(again)
            )
        case StructBinding():
            stored = (field.name for field in binding.node.fields if not field.excluded)
            fields = {name: guard for name in stored if (guard := guard_of(binding.fields[name]))}
            return partial(_run_fields, binding, fields) if fields else None
        case UnionBinding():
            members = {member: guard_of(member) or _no_guard for member in binding.members}
            if set(members.values()) != {_no_guard}:
                return lambda value, again: members[binding.member_for(value)](value, again)
    return None


def _no_guard(value: Any, again: Any) -> None:
    pass


def _run_fields(binding: StructBinding, guards: dict[str, Guard], value: Any, again: Any) -> None:
    values, others = binding.values_of(value), {} if again is None else binding.values_of(again)
    _run((name, guard, values[name], others.get(name)) for name, guard in guards.items())


def _run(parts: Iterable[tuple[Step, Guard, Any, Any]]) -> None:
    for step, guard, value, again in parts:
        try:
            guard(value, again)
        except Fault as fault:
            raise fault.under(step) from None
