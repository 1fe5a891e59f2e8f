"""A column's type as text for people. The wording may change, so code must not compare it."""

from __future__ import annotations

from typedrecord._schema import nodes
from typedrecord._schema.tree import Column, Optional, Repeated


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
    dims = column.leaf.dims if isinstance(column.leaf, nodes.Tensor) else column.shape
    text = f"{column.element}({', '.join(map(repr, dims))})"
    if isinstance(column.leaf, nodes.Tensor) and column.leaf.stored_as.in_bytes:
        return f"{text} as {column.leaf.encoding}"
    return text
