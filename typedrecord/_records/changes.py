"""Whether a record would read back as it was written.

`change_between` compares what is stored. The *guard* refuses what a payload cannot show: a value
that its class hides, or a container's settings.
"""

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
            # Reading leaves out a field that takes its default.
            unset = (field for field in node.fields if field.name not in plain)
            given = {field.name: nodes.thaw(field.default or "null") for field in unset} | plain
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


def has_settings(binding: b.Binding) -> bool:
    """Whether it is a deque, which has a `maxlen`, or a defaultdict, which has a factory."""
    is_deque = isinstance(binding, b.CollectionBinding) and binding.container is deque
    return is_deque or (isinstance(binding, b.DictBinding) and binding.has_factory)


def guard_for(root: b.Binding) -> Guard | None:
    """Return the guard, or None if the model stores all that it holds and hides nothing.

    It takes a record and what was read back for it, and raises Fault. Given None for the latter,
    it expects each excluded field to have its default.
    """
    guarded: set[b.Binding] = set()
    for binding in reversed([*b.bindings_in(root)]):  # Each comes after its parts.
        hides = isinstance(binding, StructBinding) and (binding.excluded or binding.maskable)
        if hides or has_settings(binding) or not guarded.isdisjoint(binding.parts):
            guarded.add(binding)

    def guard(binding: b.Binding, value: Any, again: Any) -> None:
        if value is None or value is OMITTED:
            return
        again = None if again is OMITTED else again
        parts: Iterable[tuple[Step, b.Binding, Any, Any]] = ()
        match binding:
            case StructBinding():
                _check_hidden(binding, value, again)
                if names := [name for name, part in binding.written.items() if part in guarded]:
                    own = binding.values_of(value)
                    others = {} if again is None else binding.values_of(again)
                    parts = ((n, binding.fields[n], own[n], others.get(n)) for n in names)
            case b.MaybeBinding() | BoxedBinding():
                guard(binding.item, value, again)
            case UnionBinding():
                guard(binding.member_for(value), value, again)
            case ViaBinding(via=via):
                guard(binding.wire, via.pack(value), None if again is None else via.pack(again))
            case b.CollectionBinding(item=item) if item in guarded:
                parts = zip(count(), repeat(item), value, chain(again or (), repeat(None)))
            case b.DictBinding(values=item) if item in guarded:
                parts = ((Entry(key), item, value[key], (again or {}).get(key)) for key in value)
        if difference := settings_difference(value, again):
            raise difference
        for step, part, one, other in parts:
            try:
                guard(part, one, other)
            except Fault as fault:
                raise fault.under(step) from None

    return partial(guard, root) if guarded else None


def _check_hidden(binding: StructBinding, value: Any, again: Any) -> None:
    declared, maskable = binding.declared, binding.maskable
    for attribute in binding.serializers.masked(value, maskable) if maskable else ():
        name = maskable.get(attribute, nodes.EXTRA)
        raise Fault("a serializer masks the value", rule=HIDDEN).under(name)
    values = declared.values_of(value)
    for attribute, name in binding.excluded.items():
        info: Any = declared.fields[attribute]
        with suppress(Exception):  # It may hold anything, and comparing it may raise.
            if again is not None:
                expected = declared.values_of(again)[attribute]
            elif not binding.written:
                raise LookupError  # Nothing shows that the instance is there at all.
            elif attribute in declared.omittable:
                expected = OMITTED
            elif info.default_factory in (list, dict, set):  # Pydantic would read its signature.
                expected = info.default_factory()
            else:
                expected = info.get_default(call_default_factory=True, validated_data=values)
            if first_difference(values[attribute], expected) is None:
                continue
        cause = "the field is excluded, and the record would not read back equal without it"
        raise Fault(cause, rule=HIDDEN).under(name)
