"""What lets a union of classes stay in columns: a tag, and keys that keep its members apart."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, get_args, get_origin

from typedrecord._errors import SchemaError
from typedrecord._models.classes import RecordClass
from typedrecord._models.names import storable_names
from typedrecord._models.structs import StructBinding
from typedrecord._schema import nodes
from typedrecord._schema.layout import Layout
from typedrecord._schema.problems import Problems
from typedrecord._schema.sharing import bare_field
from typedrecord._types.annotations import members_of, unwrap_field

_Feature = tuple[str, bool]  # A key, and whether it is a feature list's.


def tag_of(members: list[RecordClass], named: str | None) -> str | None:
    """Return the field whose Literals tell the members apart, or None if there is none.

    It is the `named` discriminator if there is one, and otherwise the first field that serves.
    """
    first = min(members, key=lambda member: member.name)  # Their own order is not reliable.
    for name in first.fields if named is None else [named]:
        values: list[Any] = []
        for member in members:
            if name not in member.fields or name in member.omittable:
                break
            parts = unwrap_field(member.fields[name])
            options = members_of(parts).options
            if parts.optional or not all(get_origin(option) is Literal for option in options):
                break
            values += {getattr(v, "value", v) for option in options for v in get_args(option)}
        else:
            if len(set(values)) == len(values) and storable_names([name]) == [name]:
                return name
    return None


def has_one_tag(tag: str, members: Sequence[StructBinding]) -> bool:
    """Whether every member stores its tag as a choice, and all under one key and of one kind."""
    union = nodes.Union(tag, tuple(member.node for member in members))
    tags = {bare_field(member.field(union.tag)) for member in union.members}
    return len(tags) == 1 and all(map(union.tags_of, union.members))


def kept_apart(tag: str, members: Sequence[StructBinding], in_list: bool) -> list[nodes.Struct]:
    """Return the members, with a new key for each field that two would store in one feature.

    The key gets the member's tag as a prefix. All such fields move but those that have a `Key`,
    because no member is reliably the first: `typing` caches `A | B` and `B | A` as one.
    """
    union = nodes.Union(tag, tuple(member.node for member in members))
    by_head: dict[str, dict[object, nodes.Field]] = defaultdict(dict)
    for member in union.members:
        for field in member.fields:
            by_head[_head(field)][_form(field)] = field
    features = functools.cache(lambda field: _features(field, in_list))

    def clashes(field: nodes.Field) -> bool:
        heads, form = {_head(field), ""} if field.key else [*by_head], _form(field)
        unlike = (one for head in heads for its, one in by_head[head].items() if its != form)
        return any(features(field) & features(other) for other in unlike)

    def moved(member: StructBinding) -> nodes.Struct:
        prefix = min(union.tags_of(member.node))
        fixed = {tag, *(field.name for field in member.bound_fields if field.has_own_key)}
        fields = tuple(
            replace(field, key=f"{prefix}/{field.key}".removesuffix("/"))
            if field.name not in fixed and clashes(field)
            else field
            for field in member.node.fields
        )
        return replace(member.node, fields=fields)

    return list(map(moved, members))


def _head(field: nodes.Field) -> str:
    return field.key.partition("/")[0]


def _form(field: nodes.Field) -> object:
    return field.name, bare_field(field)


def _features(field: nodes.Field, in_list: bool) -> set[_Feature]:
    """The features that a member's field takes. In a list it has row lengths, like an optional."""
    node: nodes.Node = nodes.Struct("", (field,))
    node = nodes.Many(nodes.Maybe(node)) if in_list else node
    try:
        layout = Layout(nodes.Struct("", (nodes.Field("union", "union", node),)), Problems(""))
    except SchemaError:  # It has no layout alone. That of the whole record reports any clash.
        return set()
    return {(slot.key, slot.steps) for slot in layout.slots}
