"""What lets a union of classes stay in columns: a tag, and keys that keep its members apart."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, get_args, get_origin

from typedrecord._base.errors import SchemaError
from typedrecord._models.classes import RecordClass
from typedrecord._models.names import storable_names
from typedrecord._models.structs import StructBinding
from typedrecord._schema import nodes
from typedrecord._schema.layout import Layout
from typedrecord._schema.problems import Problems
from typedrecord._schema.sharing import bare_field
from typedrecord._types.annotations import members_of, unwrap

_Feature = tuple[str, bool]  # A key, and whether it is a feature list's.


def tag_of(members: list[RecordClass], named: str | None) -> str | None:
    """Return the field whose Literals tell the members apart, or None if there is none.

    It is the `named` discriminator if there is one, and otherwise the first field that serves.
    """
    for name in members[0].fields if named is None else [named]:
        values: list[Any] = []
        for member in members:
            if name not in member.fields or name in member.omittable:
                break
            parts = unwrap(member.fields[name].annotation, member.fields[name].metadata)
            options = members_of(parts).options
            if parts.optional or not all(get_origin(option) is Literal for option in options):
                break
            values += {getattr(v, "value", v) for option in options for v in get_args(option)}
        else:
            if len(set(values)) == len(values) and storable_names([name]) == [name]:
                return name
    return None


def has_one_tag(union: nodes.Union) -> bool:
    """Whether every member stores its tag as a choice, and all under one key and of one kind."""
    tags = {bare_field(member.field(union.tag)) for member in union.members}
    return len(tags) == 1 and all(map(union.tags_of, union.members))


def keep_apart(tag: str, members: Sequence[StructBinding], in_list: bool) -> None:
    """Move each field that would take a feature which an earlier member stores in another way.

    Its key gets the member's tag as a prefix. The earlier member keeps its own, so adding a member
    at the end of a union moves nothing that is already stored. Nor is a `Key` ever moved.
    """
    union = nodes.Union(tag, tuple(member.node for member in members))
    earlier: dict[str, dict[object, nodes.Field]] = defaultdict(dict)  # By their keys' first part.

    def clashes(field: nodes.Field) -> bool:
        heads = {_head(field), ""} if field.key else [*earlier]
        near = [other for head in heads for other in earlier[head].values()]
        unlike = [other for other in near if _form(other) != _form(field)]
        return any(_features(field, in_list) & _features(other, in_list) for other in unlike)

    for member in members:
        prefix = union.tags_of(member.node)[0]
        fields = tuple(
            replace(field, key=f"{prefix}/{field.key}".removesuffix("/"))
            if field.name not in member.keyed and clashes(field)
            else field
            for field in member.node.fields
        )
        member.node = replace(member.node, fields=fields)
        for field in fields:
            earlier[_head(field)][_form(field)] = field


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
