"""The other keys that a field is looked for under, when a record has none of its own."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from typedrecord._errors import SchemaError
from typedrecord._schema import nodes
from typedrecord._schema.layout import Layout
from typedrecord._schema.problems import Problems
from typedrecord._schema.tree import Child, Column, OptionalValue, Repeated, Subtree, extras_in
from typedrecord._wire.examples.aliases import follow
from typedrecord._wire.examples.companions import companions_of
from typedrecord._wire.examples.slots import Aliased, Place, Slot, Stray

# An alias doubles the keys that the fields inside it may be found under.
_MAX_KEYS = 1_000_000
_INDEX = re.compile(r"/-?[0-9]+(?=/|$)")
_NO_ITEMS = ": an alias cannot take one item of a list, so give codec_for an upgrade that does"


def with_aliases(layout: Layout, slots: Sequence[Slot]) -> list[Slot]:
    """Return the layout's `slots`. The first of each field has its aliases, and their strays."""
    slots = list(slots)
    read = {slot[:2] for slot in slots}
    for child, field in reversed(_aliased(layout).items()):
        first = slots[child.slots.start]
        unread = (stray for stray in _strays(child, field, first) if stray[:2] not in read)
        first = first._replace(aliased=(field, *first.aliased), strays=(*first.strays, *unread))
        slots[child.slots.start] = first
    return slots


def _strays(child: Child, field: Aliased, first: Slot) -> Iterator[Stray]:
    for alias in field.aliases:
        for stray in first.strays:
            if stray.path == child.path and stray.key.startswith(field.key):
                yield stray._replace(key=alias + stray.key.removeprefix(field.key))
        if (whole := _INDEX.sub("", alias)) != alias:
            for key in sorted(
                {key for key, _ in field.at(whole)} | {f"{whole}/ragged_flat_values"}
            ):
                for steps in (False, True):
                    yield Stray(key, steps, len(child.slots), child.path, remedy=_NO_ITEMS)


def _aliased(layout: Layout) -> dict[Child, Aliased]:
    """Each field that has an alias to follow, before those inside it."""
    fields = dict.fromkeys(child for column in layout.variants for child in column.fields)
    keys, read = {child.key for child in fields}, {slot[:2] for slot in layout.slots}
    found: dict[Child, Aliased] = {}
    count = 0
    for child in reversed([one for one in fields if one.field.aliases and one.field.key]):
        held = [*child.slots, *(one.slot for one in extras_in(child) if one.slot is not None)]
        slots = [layout.slots[index] for index in held]
        slots += [companion.slot for companion in companions_of(slots)]
        for inner, field in found.items():
            slots += field.aliased_slots if inner.path.startswith(f"{child.path}.") else ()
        # Row lengths and shapes that have keys of their own keep those.
        inside = (slot for slot in slots if slot.key.startswith(child.key))
        features = {slot._replace(key=slot.key.removeprefix(child.key)) for slot in inside}
        field = Aliased(child.path, child.key, (), frozenset(features))
        given = (child.key.removesuffix(child.field.key) + alias for alias in child.field.aliases)
        free = tuple(key for key in given if key not in keys and read.isdisjoint(field.at(key)))
        if free:
            found[child] = replace(field, aliases=free)
        if (count := count + len(free) * len(features)) > _MAX_KEYS:
            raise SchemaError(
                f"{layout.node.name}'s aliases spell more than {_MAX_KEYS:,} keys: give "
                f"{child.path} the marker Key({child.field.key!r}, aliases=[])"
            )
    return dict(reversed(found.items()))


def as_found_in(layout: Layout, found: Collection[Place]) -> Layout:
    """The layout in which each field has the key that records with these features have it under."""
    aliased = _aliased(layout)
    followed = follow([*aliased.values()], found)
    keys = {
        child.path: followed[field].removeprefix(child.key.removesuffix(child.field.key))
        for child, field in aliased.items()
        if field in followed
    }
    if keys:
        with suppress(SchemaError):  # Two fields have one alias.
            return Layout(_rekeyed(layout.root, keys), Problems(layout.node.name), layout.closed)
    return layout


def _rekeyed(part: Subtree, keys: Mapping[str, str]) -> Any:
    match part:
        case Column():
            return part.leaf
        case OptionalValue():
            return nodes.Maybe(_rekeyed(part.inner, keys))
        case Repeated():
            return replace(part.node, item=_rekeyed(part.inner, keys))
    if isinstance(part.node, nodes.Union):
        members = dict.fromkeys(part.members.values())
        return replace(part.node, members=tuple(_rekeyed(member, keys) for member in members))
    children, fields = {child.name: child for child in part.children}, []
    for field in part.node.fields:
        child = children[field.name]
        # A member's tag has only its own choices, where the tree's has those of all.
        node = field.type if isinstance(child.inner, Column) else _rekeyed(child.inner, keys)
        fields.append(replace(field, key=keys.get(child.path, field.key), type=node))
    return replace(part.node, fields=tuple(fields))
