"""A schema as text for people. The wording may change, so code must not compare it."""

import html
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from typedrecord._errors import printable, shortened
from typedrecord._faults import brief
from typedrecord._schema import nodes
from typedrecord._schema.layout import Layout
from typedrecord._schema.tree import Column, Member, OptionalValue, Repeated

_HEADER = ("field", "key", "section", "kind", "type", "presence", "constraints")
# From a node and a plain value to the object that a model holds.
Load = Callable[[nodes.Node, Any], Any]


def render(layout: Layout, load: Load) -> str:
    rows = [_HEADER, *([*map(printable, row_of(column, load))] for column in layout.columns)]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    unknown = "forbidden" if layout.closed else "ignored"
    title = f"{printable(layout.node.name)} (unknown keys are {unknown})"
    return "\n".join([title, *lines])


def html_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """For a notebook. The classes keep MathJax from taking text between dollars for a formula."""

    def cells(tag: str, texts: Iterable[str]) -> str:
        escaped = (html.escape(printable(shortened(text))) for text in texts)
        return "".join(f'<{tag} style="text-align: left">{text}</{tag}>' for text in escaped)

    body = "".join(f"<tr>{cells('td', row)}</tr>" for row in rows)
    table = f"<table><thead><tr>{cells('th', header)}</tr></thead><tbody>{body}</tbody></table>"
    frame = 'class="tex2jax_ignore mathjax_ignore" style="max-height: 30em; overflow: auto"'
    return f"<div {frame}>{cells('p', [caption])}{table if body else ''}</div>"


def html_fields(owner: object, columns: Iterable[Column]) -> str:
    """The table under the `repr` of whatever has these columns. It shows no value."""
    rows = ((one.path, type_of(one), one.key, one.section, one.kind) for one in columns)
    return html_table(repr(owner), ("field", "type", "key", "section", "kind"), rows)


def row_of(column: Column, load: Load) -> tuple[str, ...]:
    limits = column.constraints.arguments(column.scalar.stored_as if column.scalar else None)
    notes = [f"{name}={value}" for name, value in limits.items()]
    if column.choices is not None:
        notes.append(f"one of {brief(list(column.choices))}")
    for level in column.lists:
        declared = level.node.constraints.declared()
        notes += [f"{level.path}: {name}={value}" for name, value in declared.items()]
    where = (column.path, column.key, column.section, column.kind)
    return (*where, type_of(column), _presence(column, load), ", ".join(notes))


def _presence(column: Column, load: Load) -> str:
    field = column.field
    if column.is_excluded:
        return "excluded"
    if field.computed:
        return "computed default"
    if field.default is not None:
        return f"default {brief(load(field.type, nodes.thaw(field.default)))}"
    for level in column.levels:
        if isinstance(level, Member):
            return f"if {level.tag.path} is {' or '.join(map(brief, level.tags))}"
    return "optional" if column.optional else "required"


def type_of(column: Column) -> str:
    """Such as `list[float32(3) | None]`."""
    text = leaf_type_of(column)
    for level in reversed(column.levels):
        if isinstance(level, Repeated):
            text = f"{'steps' if level.node.steps else level.node.container}[{text}]"
        elif isinstance(level, OptionalValue):
            text = text.removesuffix(" | None") + " | None"
    return text


def leaf_type_of(column: Column) -> str:
    if isinstance(column.leaf, nodes.Scalar):
        return column.element
    dims = column.leaf.dims if isinstance(column.leaf, nodes.Tensor) else column.shape
    text = f"{column.element}({', '.join(map(repr, dims))})"
    encoding = column.array_encoding
    return f"{text} as {encoding.name}" if encoding and encoding.in_bytes else text
