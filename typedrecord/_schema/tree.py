"""The laid-out tree: a schema's nodes, with slots at the leaves and every absence settled.

`layout.py` builds it once for a schema, and every reader and writer walks it. Each *part* stands
for one value, and the slots under a part are consecutive.

A part's `ragged` is the `i` of the `ragged_row_lengths_i` that stores it. It is None where nothing
more is stored: above the first list of a record or step, absence is a missing feature, and that
first list's length is the number of values.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from typedrecord._schema import nodes
from typedrecord._types.elements import ELEMENTS
from typedrecord._wire.slots import Absent, Kind

# What a field is when its features are absent: its default, None, an empty list or array,
# whatever the parts inside it make of that, or a fault in the record.
Meaning = Literal["default", "none", "empty", "inside", "fault"]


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


@dataclass(frozen=True)
class Column:
    """A leaf. `strands` has its values and then, for an array that stores one, its shape.

    `levels` is the way down to it, for code that takes one column at a time. `named` has each
    axis whose length another field gives, with that field's path. `dims` has its key instead.
    """

    key: str
    path: str
    section: Literal["context", "steps"]
    optional: bool
    leaf: nodes.Leaf
    strands: tuple[Strand, ...]
    slots: range
    levels: tuple[Level, ...] = dataclasses.field(compare=False, repr=False)
    named: tuple[tuple[int, str], ...] = ()
    dims: tuple[int | str | None, ...] = ()

    @property
    def columns(self) -> tuple[Column, ...]:
        return (self,)

    @functools.cached_property
    def size_paths(self) -> list[str]:
        """Of the fields that give the lengths of its axes, and its number of steps."""
        steps = [level.named for level in self.lists if level.named is not None]
        return steps + [path for _, path in self.named]

    @property
    def keeps_shape(self) -> bool:
        """Whether an array's shape is stored with it, whole."""
        leaf = self.leaf
        return isinstance(leaf, nodes.Tensor) and (leaf.stores_shape or leaf.stored_as.holds_shape)

    @property
    def field(self) -> nodes.Field:
        return next(level.field for level in reversed(self.levels) if isinstance(level, Child))

    @property
    def lists(self) -> list[Repeated]:
        return [level for level in self.levels if isinstance(level, Repeated)]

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
    def choices(self) -> tuple[Any, ...] | None:
        return self.scalar.choices if self.scalar else None

    @property
    def constraints(self) -> nodes.Constraints:
        return (self.leaf.item if isinstance(self.leaf, nodes.Fixed) else self.leaf).constraints


def kind_of(leaf: nodes.Leaf) -> Kind:
    if isinstance(leaf, nodes.Fixed):
        leaf = leaf.item
    if isinstance(leaf, nodes.Scalar):
        return leaf.stored_as.kind
    return leaf.stored_as.kind(leaf.dtype)


@dataclass(eq=False)
class _Around:
    """What has one part inside it."""

    path: str
    inner: Part = dataclasses.field(init=False, repr=False)

    @property
    def slots(self) -> range:
        return self.inner.slots

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.inner.columns

    @property
    def strands(self) -> tuple[Strand, ...]:
        return self.inner.strands


@dataclass(eq=False)
class Optional(_Around):
    """A value that may be None. `path` names its mask in `Batch.present`.

    A model whose fields can all be None could leave no trace. Its `witness` is a slot that holds
    the value 1 wherever the model is there.
    """

    ragged: int | None
    marks_none: bool  # Whether None is written down, since no key would mean a default.
    gaps: tuple[Absent, ...] = ()  # The cells that stand for None, where `ragged` is None.
    witness: int | None = None

    @property
    def slots(self) -> range:
        inside = self.inner.slots
        return inside if self.witness is None else range(self.witness, inside.stop)

    @property
    def empty_is_none(self) -> bool:
        """Other writers store None as a list with no values, where that can mean nothing else."""
        return isinstance(self.inner, Column) and not self.inner.can_be_empty


@dataclass(eq=False)
class Repeated(_Around):
    """The items of a list, or the steps of a feature list."""

    ragged: int | None
    node: nodes.Many
    named: str | None = None  # The path of the field that gives the number of steps.


@dataclass(eq=False)
class Member:
    """Says that only the members of a union with these `tags` have a field."""

    path: str
    ragged: int | None
    tags: tuple[Any, ...]
    tag: Child
    gaps: tuple[Absent, ...] = ()  # The field's cells in other members, where `ragged` is None.

    @property
    def tag_path(self) -> str:
        return self.tag.path


@dataclass(eq=False)
class Child(_Around):
    """A field, with its meaning when all of its keys are missing, and when none has a kind."""

    key: str
    field: nodes.Field
    member: Member | None
    if_missing: Meaning = "fault"
    if_no_kind: Meaning = "fault"

    @property
    def name(self) -> str:
        return self.field.name


@dataclass(eq=False)
class Group:
    """A model, or a union of models.

    A union's first child is its tag, and a field that several members share is one child.
    `members` has, for each tag, the member with its own constraints and defaults.
    """

    path: str
    node: nodes.Struct | nodes.Union
    children: tuple[Child, ...]
    members: Mapping[Any, Group] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.columns = tuple(column for child in self.children for column in child.columns)
        self.strands = tuple(strand for column in self.columns for strand in column.strands)
        spans = [child.slots for child in self.children] or [range(0)]
        # The fields that name dimensions come before the arrays, wherever they are declared.
        self.sizes_first = sorted(self.children, key=_needs_sizes)
        self.is_sized = any(map(_needs_sizes, self.children))
        self.slots = range(spans[0].start, max(span.stop for span in spans))


def _needs_sizes(child: Child) -> bool:
    return any(column.size_paths for column in child.columns)


Part = Group | Optional | Repeated | Column
Level = Child | Member | Optional | Repeated
