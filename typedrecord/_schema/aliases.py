"""The other keys under which a record may have a field's values, when it has none of its own.

A field's *aliases* are read in its place. Its *strays* are refused, since it would otherwise take
its default while its values are there in another layout, or in the other section.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from typedrecord._errors import SchemaError
from typedrecord._schema import nodes
from typedrecord._schema.layout import Layout
from typedrecord._schema.problems import Problems
from typedrecord._schema.tree import Child, Column, OptionalValue, Repeated, Subtree, extras_in
from typedrecord._wire.examples.companions import companions_of
from typedrecord._wire.examples.reference import how_to_read
from typedrecord._wire.examples.slots import Aliased, Place, Slot, Stray, follow

# An alias doubles the keys that the fields inside it may be found under.
_MAX_KEYS = 1_000_000
_INDEX = re.compile(r"/-?[0-9]+(?=/|$)")
_NO_ITEMS = ": an alias cannot take one item of a list, so give codec_for an upgrade that does"
_NO_LEVEL = ": to read that, declare one more list, or `| None` inside the list"
_NO_COUNT = ": declare that field too, since nothing else says how many items there are"


def slots_for_reading(layout: Layout, is_watchful: bool = True) -> list[Slot]:
    """Return the layout's slots. The first of each field has its aliases and its strays."""
    strays: list[list[Stray]] = [[] for _ in layout.slots]
    aliased: list[list[Aliased]] = [[] for _ in layout.slots]
    for child, stray in _strays(layout) if is_watchful else ():
        if stray.is_prefix or stray[:2] not in layout.places:
            strays[child.slots.start].append(stray)
    for child, field in reversed(_aliased(layout).items()):
        own = strays[child.slots.start]
        others = _under_aliases(child, field, own, layout.slots[child.slots.start])
        own += [one for one in others if one[:2] not in layout.places]
        aliased[child.slots.start].insert(0, field)
    return [
        slot._replace(strays=tuple(own), aliased=tuple(fields))
        for slot, own, fields in zip(layout.slots, strays, aliased, strict=True)
    ]


def _strays(layout: Layout) -> Iterator[tuple[Child, Stray]]:
    for column in layout.variants:
        values, own = layout.slots[column.slots[0]], column.fields[-1]
        remedies = _other_layouts(column, values.key)
        for field in column.fields:
            if field.field.may_be_missing or field.if_missing == "inside":
                for key in dict.fromkeys((*remedies, *_spellings(field.key))):
                    for steps in (False, True):
                        remedy = remedies.get(key, "")
                        yield field, Stray(key, steps, len(field.slots), field.path, False, remedy)
        # With one more level, the field's own row lengths would cut its values into wrong rows.
        if levels := len(column.feature_sets[0].lengths):
            key = f"{values.key.removesuffix('/ragged_flat_values')}/ragged_row_lengths_{levels}"
            yield own, Stray(key, values.steps, 0, own.path, remedy=_NO_LEVEL)
    # For a list whose items have only fields that can be left out, they are all the keys inside it.
    for field in layout.fields:
        if field.field.may_be_missing and field.field.key and _may_show_nothing(field):
            prefix = field.columns[0].key[: len(field.key) + 1]
            yield field, Stray(prefix, False, len(field.slots), field.path, True, _NO_COUNT)


def _other_layouts(column: Column, own: str) -> dict[str, str]:
    """Where else its values may be, with the remedy if the keys alone do not show it.

    The keys have or lack row lengths or a member's tag, or have dots and slashes exchanged.
    """
    fields, keys = column.fields, [own, *_spellings(column.key)]
    for depth, outer in enumerate(fields[:-1]):
        inner = [field.field.key for field in fields[depth + 1 :]]
        keys += (join.join(filter(None, (outer.key, *inner))) for join in "./")
    if column.feature_sets[0].lengths:
        keys.append(f"{column.key}$ragged_values")
    remedies = dict.fromkeys(keys, "")
    for child in fields:
        if child.member:  # Its least tag is a prefix only while another member has its key.
            key, tags = child.field.key, child.member.tags
            bare = key.removeprefix(f"{min(tags)}/")
            for other in sorted({bare, *(f"{tag}/{bare}" for tag in tags)} - {key}):
                moved = child.key.removesuffix(key) + other + own.removeprefix(child.key)
                remedies[moved] = f": to read that, give {child.path} the marker Key({other!r})"
    return remedies


def _spellings(key: str) -> tuple[str, ...]:
    return key, f"{key}/ragged_flat_values", f"{key}/ragged_row_lengths_0"


def _may_show_nothing(field: Child) -> bool:
    """Whether a model with more fields could leave out of a list all that this one reads of it."""
    inside = (column.fields[column.fields.index(field) + 1 :] for column in field.columns)
    is_inside = all(column.key != field.key for column in field.columns)
    return is_inside and all(any(c.blank and not c.is_kept for c in own) for own in inside)


def _under_aliases(child: Child, field: Aliased, strays: list[Stray], own: Slot) -> Iterator[Stray]:
    for alias in field.aliases:
        for stray in strays:
            if stray.path == child.path and stray.key.startswith(field.key):
                remedy = stray.remedy or how_to_read(stray.key, stray.steps, own.key, own.steps)
                yield stray._replace(key=alias + stray.key.removeprefix(field.key), remedy=remedy)
        if (whole := _INDEX.sub("", alias)) != alias:
            keys = {key for key, _ in field.at(whole)} | {f"{whole}/ragged_flat_values"}
            for key in sorted(keys):
                for steps in (False, True):
                    yield Stray(key, steps, len(child.slots), child.path, remedy=_NO_ITEMS)


def _aliased(layout: Layout) -> dict[Child, Aliased]:
    """Each field that has an alias to follow, before those inside it."""
    keys, read = {child.key for child in layout.fields}, layout.places.keys()
    found: dict[Child, Aliased] = {}
    count = 0
    for child in reversed([one for one in layout.fields if one.field.aliases and one.field.key]):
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
