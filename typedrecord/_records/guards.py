"""Refuses what a payload cannot show: a value that its class hides, or a container's settings.

A *guard* takes a value and what was read back for it, or None if nothing was, and raises Fault.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from typing import Any

from typedrecord._faults import HIDDEN, Entry, Fault, Step
from typedrecord._models import binding as b
from typedrecord._models.classes import OMITTED
from typedrecord._models.custom import ViaBinding
from typedrecord._models.equality import first_difference, settings_difference
from typedrecord._models.structs import BoxedBinding, StructBinding, UnionBinding

Guard = Callable[[Any, Any], None]
_OwnGuard = Callable[[b.Binding], Guard | None]


def mask_guard(root: b.Binding) -> Guard | None:
    """Return the guard against values that a serializer masks. It needs nothing read back."""
    return _guard(root, _against_masks)


def loss_guard(root: b.Binding) -> Guard | None:
    """Return the guard of all that is not stored, and so must read back equal by itself."""
    return _guard(root, _against_losses)


def _against_masks(binding: b.Binding) -> Guard | None:
    if not isinstance(binding, StructBinding) or not (names := binding.hidden.maskable):
        return None

    def guard(value: Any, again: Any) -> None:
        for attribute in binding.hidden.serializers.masked(value, names):
            raise Fault("a serializer masks the value", rule=HIDDEN).under(names[attribute])

    return guard


def _against_losses(binding: b.Binding) -> Guard | None:
    if isinstance(binding, StructBinding) and binding.hidden.excluded:
        return partial(_check_excluded, binding)
    is_deque = isinstance(binding, b.CollectionBinding) and binding.container is deque
    has_factory = isinstance(binding, b.DictBinding) and binding.has_factory
    return _check_settings if is_deque or has_factory else None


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


def _guard(binding: b.Binding, own_guard: _OwnGuard) -> Guard | None:
    guards = [*filter(None, (own_guard(binding), _inside(binding, own_guard)))]

    def guard(value: Any, again: Any) -> None:
        if value is not None and value is not OMITTED:
            for each in guards:
                each(value, None if again is OMITTED else again)

    return guard if guards else None


def _inside(binding: b.Binding, own_guard: _OwnGuard) -> Guard | None:
    match binding:
        case b.MaybeBinding() | BoxedBinding():
            return _guard(binding.item, own_guard)
        case b.CollectionBinding() if item := _guard(binding.item, own_guard):
            return lambda items, again: _run(
                zip(range(len(items)), repeat(item), items, chain(again or (), repeat(None)))
            )
        case b.DictBinding() if entry := _guard(binding.values, own_guard):
            return lambda entries, again: _run(
                (Entry(key), entry, one, (again or {}).get(key)) for key, one in entries.items()
            )
        case ViaBinding(via=via) if wire := _guard(binding.wire, own_guard):
            return lambda value, again: wire(
                via.pack(value), None if again is None else via.pack(again)
            )
        case StructBinding():
            stored = (field.name for field in binding.node.fields if not field.excluded)
            found = ((name, _guard(binding.fields[name], own_guard)) for name in stored)
            guards = {name: guard for name, guard in found if guard}
            return partial(_run_fields, binding, guards) if guards else None
        case UnionBinding():
            by_member = {member: _guard(member, own_guard) for member in binding.members}
            if any(by_member.values()):
                return partial(_run_member, binding, by_member)
    return None


def _run_fields(binding: StructBinding, guards: dict[str, Guard], value: Any, again: Any) -> None:
    values, others = binding.values_of(value), {} if again is None else binding.values_of(again)
    _run((name, guard, values[name], others.get(name)) for name, guard in guards.items())


def _run_member(
    binding: UnionBinding, guards: dict[StructBinding, Guard | None], value: Any, again: Any
) -> None:
    if guard := guards[binding.member_for(value)]:
        guard(value, again)


def _run(parts: Iterable[tuple[Step, Guard, Any, Any]]) -> None:
    for step, guard, value, again in parts:
        try:
            guard(value, again)
        except Fault as fault:
            raise fault.under(step) from None
