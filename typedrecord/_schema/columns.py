"""The flat table: one column for each leaf, with the levels above it and the features under it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from typedrecord._schema import nodes
from typedrecord._types.elements import ELEMENTS
from typedrecord._wire.slots import Kind

# In the levels below, `ragged` is the `i` of the `ragged_row_lengths_i` that stores the level.
# It is None where nothing more is stored: above the first list of a record or step, absence is
# a missing feature, and that first list's length is the number of values.


@dataclass(frozen=True)
class Enter:
    """Into a field of a struct, or of a union's member."""

    path: str
    owner: nodes.Struct | nodes.Union
    field: nodes.Field


@dataclass(frozen=True)
class Optional:
    """Past a value that may be None. `path` names its mask in `Batch.present`."""

    path: str
    ragged: int | None
    marks_none: bool


@dataclass(frozen=True)
class Member:
    """Past a union, for a field that only the members with these `tags` have."""

    path: str
    ragged: int | None
    owner: nodes.Union
    tags: tuple[Any, ...]
    tag_path: str
    tag_key: str


@dataclass(frozen=True)
class Repeated:
    """Into the items of a list, or the steps of a feature list."""

    path: str
    ragged: int | None
    node: nodes.Many


Level = Enter | Optional | Member | Repeated


@dataclass(frozen=True)
class Strand:
    """One run of values: its slot, and the slots of its row lengths from the outermost in.

    `width` is the values to an item. If None it varies, and in a list the last of `lengths`
    counts each item's values.
    """

    values: int
    lengths: tuple[int, ...]
    width: int | None
    bare: bool  # Whether a cell is the one value itself, and not a list.

    @property
    def slots(self) -> tuple[int, ...]:
        return (self.values, *self.lengths)


@dataclass(frozen=True)
class Column:
    """A leaf. `strands` has its values and then, for an array that stores one, its shape."""

    key: str
    path: str
    levels: tuple[Level, ...]
    leaf: nodes.Leaf
    strands: tuple[Strand, ...]

    @property
    def slots(self) -> tuple[int, ...]:
        return tuple(slot for strand in self.strands for slot in strand.slots)

    @property
    def section(self) -> Literal["context", "steps"]:
        steps = any(isinstance(level, Repeated) and level.node.steps for level in self.levels)
        return "steps" if steps else "context"

    @property
    def can_be_empty(self) -> bool:
        """Whether the leaf is an array that a feature with no values can stand for."""
        leaf = self.leaf
        flat = isinstance(leaf, nodes.Tensor) and not leaf.stored_as.holds_shape
        return flat and None in self.shape

    @property
    def is_cell(self) -> bool:
        """Whether a plain leaf is already its feature's cell."""
        return self.strands[0].bare and not ELEMENTS[self.element].overrides("to_wire")

    @property
    def scalar(self) -> nodes.Scalar | None:
        if isinstance(self.leaf, nodes.Tensor):
            return None
        return self.leaf.item if isinstance(self.leaf, nodes.Fixed) else self.leaf

    @property
    def element(self) -> str:
        """The name of a scalar's element, or of an array's dtype."""
        leaf = self.leaf.item if isinstance(self.leaf, nodes.Fixed) else self.leaf
        return leaf.dtype if isinstance(leaf, nodes.Tensor) else leaf.element

    @property
    def dtype(self) -> str:
        """Of the column's values in a batch."""
        return ELEMENTS[self.element].dtype if self.scalar else self.element

    @property
    def kind(self) -> Kind:
        return kind_of(self.leaf)

    @property
    def shape(self) -> nodes.Shape:
        if isinstance(self.leaf, nodes.Scalar):
            return ()
        return (self.leaf.size,) if isinstance(self.leaf, nodes.Fixed) else self.leaf.shape

    @property
    def field(self) -> nodes.Field:
        return next(level.field for level in reversed(self.levels) if isinstance(level, Enter))

    @property
    def optional(self) -> bool:
        return any(isinstance(level, Optional | Member) for level in self.levels)

    @property
    def constraints(self) -> nodes.Constraints:
        return (self.leaf.item if isinstance(self.leaf, nodes.Fixed) else self.leaf).constraints


def kind_of(leaf: nodes.Leaf) -> Kind:
    if isinstance(leaf, nodes.Fixed):
        leaf = leaf.item
    if isinstance(leaf, nodes.Scalar):
        return leaf.stored_as.kind
    return leaf.stored_as.kind(leaf.dtype)


@dataclass(frozen=True)
class Branch:
    """The columns that share their first `depth` levels: the table, seen as the tree again."""

    columns: tuple[Column, ...]
    depth: int = 0

    @property
    def level(self) -> Level | None:
        """The next level, or None at a leaf. Under a struct, use `fields`."""
        levels = self.columns[0].levels
        return levels[self.depth] if self.depth < len(levels) else None

    @property
    def inner(self) -> Branch:
        return Branch(self.columns, self.depth + 1)

    @property
    def slots(self) -> list[int]:
        return [slot for column in self.columns for slot in column.slots]

    @property
    def strands(self) -> list[Strand]:
        return [strand for column in self.columns for strand in column.strands]

    def fields(self) -> list[tuple[Member | None, Enter, Branch]]:
        """Under a struct or union: each field, the members that have it, and what is inside."""
        groups: dict[str, tuple[Member | None, Enter, list[Column]]] = {}
        for column in self.columns:
            first = column.levels[self.depth]
            member = first if isinstance(first, Member) else None
            enter = column.levels[self.depth + bool(member)]
            assert isinstance(enter, Enter)
            groups.setdefault(enter.path, (member, enter, []))[2].append(column)
        return [
            (member, enter, Branch(tuple(columns), self.depth + 1 + bool(member)))
            for member, enter, columns in groups.values()
        ]
