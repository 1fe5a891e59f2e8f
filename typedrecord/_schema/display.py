"""A schema as text for people."""

from __future__ import annotations

from typedrecord._base.errors import printable
from typedrecord._base.fault import brief
from typedrecord._models.rebuild import value_for
from typedrecord._schema import nodes
from typedrecord._schema.layout import Layout
from typedrecord._schema.plain import thaw
from typedrecord._schema.tree import Column, Member, Optional, Repeated

_HEADER = ("field", "key", "section", "kind", "type", "presence", "constraints")


def render(name: str, layout: Layout, closed: bool) -> str:
    rows = [_HEADER, *([printable(cell) for cell in _row(column)] for column in layout.columns)]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    title = f"{printable(name)} (unknown keys are {'forbidden' if closed else 'ignored'})"
    return "\n".join([title, *lines])


def type_of(column: Column) -> str:
    """Such as `list[float32(3) | None]`."""
    text = leaf_type_of(column)
    for level in reversed(column.levels):
        if isinstance(level, Repeated):
            text = f"{'steps' if level.node.steps else level.node.container}[{text}]"
        elif isinstance(level, Optional):
            text += " | None"
    return text


def leaf_type_of(column: Column) -> str:
    if isinstance(column.leaf, nodes.Scalar):
        return column.element
    text = f"{column.element}({', '.join(map(str, column.shape))})"
    if isinstance(column.leaf, nodes.Tensor) and column.leaf.stored_as.in_bytes:
        return f"{text} as {column.leaf.encoding}"
    return text


def _row(column: Column) -> tuple[str, ...]:
    limits = column.constraints.arguments(column.scalar.stored_as if column.scalar else None)
    notes = [f"{name}={value}" for name, value in limits.items()]
    if column.scalar and column.scalar.choices is not None:
        notes.append(f"one of {brief(list(column.scalar.choices))}")
    for level in column.levels:
        if isinstance(level, Repeated):
            declared = level.node.constraints.declared()
            notes += [f"{level.path}: {name}={value}" for name, value in declared.items()]
    where = (column.path, column.key, column.section, column.kind)
    return (*where, type_of(column), _presence(column), ", ".join(notes))


def _presence(column: Column) -> str:
    field = column.field
    if field.computed:
        return "computed default"
    if field.default is not None:
        return f"default {brief(value_for(field.type, thaw(field.default)))}"
    for level in column.levels:
        if isinstance(level, Member):
            return f"if {level.tag_path} is {' or '.join(map(brief, level.tags))}"
    return "optional" if column.optional else "required"
