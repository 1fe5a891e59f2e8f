"""Which fields of a union's members are stored alike, and so share their features."""

from dataclasses import replace
from typing import Any

from typedrecord._schema import nodes


def names_in(union: nodes.Union) -> dict[tuple[str, object], str]:
    """Return the name in the tree of each field of a union's members.

    Members that store a field in the same way share it under its own name. Otherwise each name
    starts with its member's, as in `Cat.size`.
    """
    owners = [member.name for member in union.members]
    if len(set(owners)) < len(owners):
        owners = [f"{name}{index}" for index, name in enumerate(owners)]
    forms: dict[str, dict[object, str]] = {}
    for owner, member in zip(owners, union.members, strict=True):
        for field in member.fields:
            forms.setdefault(field.name, {}).setdefault(bare_field(field), owner)
    return {
        (name, form): name if len(found) == 1 else f"{owner}.{name}"
        for name, found in forms.items()
        for form, owner in found.items()
    }


def shared(fields: list[nodes.Field]) -> nodes.Field:
    """Return the field that several members share, without what they declare differently."""
    common = fields[0]
    if any(field.type != common.type for field in fields):
        common = replace(common, type=_bare(common.type))
    if len({(field.default, field.computed) for field in fields}) > 1:
        common = replace(common, default=None, computed=False)
    return replace(common, excluded=all(field.excluded for field in fields))


def bare_field(field: nodes.Field) -> tuple[object, ...]:
    """Return what decides how a field is stored. Fields that agree in it can be shared."""
    # A default matters only where it decides how None is written.
    default = None if nodes.always_stored(field.type) else (field.default or "null", field.computed)
    return field.key, field.join, field.row_lengths, _bare(field.type), default


def _bare(node: Any) -> Any:
    """Return the node without its constraints and choices, which do not change its features."""
    match node:
        case nodes.Scalar():
            return nodes.Scalar(node.element)
        case nodes.Tensor():
            return replace(node, constraints=nodes.UNCONSTRAINED)
        case nodes.Many() if node.container != "array":
            return replace(node, item=_bare(node.item), constraints=nodes.UNCONSTRAINED)
        case nodes.Maybe() | nodes.Fixed():
            return replace(node, item=_bare(node.item))
        case nodes.Struct():
            return _bare_struct(node)
        case nodes.Union():
            if "bare" not in vars(node):  # Kept, since each union around this one asks again.
                members = tuple(_bare_struct(member, node.tag) for member in node.members)
                vars(node)["bare"] = replace(node, members=members)
            return vars(node)["bare"]
    return node


def _bare_struct(node: nodes.Struct, tag: str | None = None) -> nodes.Struct:
    """A tag keeps its choices, since they say which member of a union is stored."""
    fields = (f if f.name == tag else replace(f, type=_bare(f.type)) for f in node.fields)
    return replace(node, fields=tuple(fields))
