"""The laid-out tree, which says where each value is stored and what its absence means.

`layout.py` builds it once for a schema, and every reader and writer walks it. Each *part* of the
tree, a `Subtree`, stands for one value. A *slot* is the number of one feature, and the slots under
a part are consecutive.

A part inside a list needs row lengths, and its `ragged` is the `i` of the feature
`ragged_row_lengths_i` that holds them. Outside lists, `ragged` is None because nothing more need be
stored: an absent value is a missing feature, and the outermost list is as long as its feature. In
this respect each step counts as a record of its own.

Inside a list, a record leaves out each field that is not `is_kept` and says nothing: it has no
instance, or all are `blank`. Each list and optional that is written still needs one column to carry
its lengths. If no field of its model would be written, the model's `anchor` is.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from typedrecord._schema import nodes
from typedrecord._types.elements import ELEMENTS
from typedrecord._types.encodings import Encoding
from typedrecord._wire.examples.slots import Absent, Kind

# What a reader makes of a field whose features are absent. It gives the default, None, or an empty
# list or array; or it lets the fields inside decide; or it reports a fault in the record.
WhenAbsent = Literal["default", "none", "empty", "inside", "fault"]
Blank = Literal["none", "empty"] | None


@dataclass(frozen=True)
class FeatureSet:
    """The features that store one series of values: the values, and their row lengths.

    `values` is a slot, and `lengths` has the slots of the row lengths from the outermost in.
    `width` is the number of values in each item, or None if that varies. In a list, the last of
    `lengths` then gives each item's number of values.
    """

    values: int
    lengths: tuple[int, ...]
    width: int | None
    bare: bool  # Whether a cell is the one value itself, and not a list.

    def counter(self, depth: int) -> tuple[int, int]:
        """A slot with so many values for each item that lies past `depth` levels of row lengths."""
        if depth < len(self.lengths):
            return self.lengths[depth], 1
        return self.values, self.width or 1


@dataclass(frozen=True)
class Column:
    """A leaf of the tree. It has one feature set for its values, and a second if it stores a shape.

    `levels` lists the parts from the root down to it, for code that takes one column at a time.
    Where another field gives the length of an axis, `named` has that axis and that field's path,
    and `dims` has that field's key in the axis's place.
    """

    key: str
    path: str
    section: Literal["context", "steps"]
    kind: Kind
    element: str  # The name of a scalar's element, or of an array's dtype.
    shape: nodes.Shape
    optional: bool
    leaf: nodes.Leaf
    scalar: nodes.Scalar | None  # The leaf itself, or a tuple's item. An array has none.
    dtype: str  # That of its values in a batch.
    constraints: nodes.Constraints
    feature_sets: tuple[FeatureSet, ...]
    slots: range
    levels: tuple[Level, ...] = dataclasses.field(compare=False, repr=False)
    named: tuple[tuple[int, str], ...]
    dims: tuple[int | str | None, ...]

    @property
    def columns(self) -> tuple[Column, ...]:
        return (self,)

    @property
    def fields(self) -> list[Child]:
        """The fields that it is in, from the outermost to its own."""
        return [level for level in self.levels if isinstance(level, Child)]

    @property
    def field(self) -> nodes.Field:
        return self.fields[-1].field

    @property
    def is_kept(self) -> bool:
        """Whether no list leaves it out."""
        return self.fields[-1].is_kept

    @property
    def is_excluded(self) -> bool:
        return any(child.field.excluded for child in self.fields)

    @property
    def lists(self) -> list[Repeated]:
        return [level for level in self.levels if isinstance(level, Repeated)]

    @functools.cached_property
    def size_paths(self) -> list[str]:
        """The paths of the fields that give the lengths of its axes, or its number of steps."""
        steps = [level.named for level in self.lists if level.named is not None]
        return steps + [path for _, path in self.named]

    def shape_for(
        self, count: Any, size_of: Callable[[str], Any], stored: Any = None, maximum: Any = max
    ) -> list[Any]:
        """The shape that a reader gives an array of `count` values. It has to hold just those.

        An axis is fixed, or has the `size_of` the field at its path. Any other is as long as in the
        `stored` shape, or else takes what is left. For many arrays at once, each number may be a
        vector of the library whose `maximum` is given.
        """
        dims = list(self.shape)
        for axis, path in self.named:
            dims[axis] = size_of(path)
        if None not in self.dims:
            return dims
        if stored is not None:
            return [own if dim is None else dim for dim, own in zip(dims, stored, strict=True)]
        known = math.prod([dim for dim in dims if dim is not None])
        return [count // maximum(known, 1) if dim is None else dim for dim in dims]

    @functools.cached_property
    def array_encoding(self) -> Encoding | None:
        return self.leaf.stored_as if isinstance(self.leaf, nodes.Tensor) else None

    @property
    def keeps_shape(self) -> bool:
        """Whether an array's shape is stored with it, whole."""
        encoding = self.array_encoding
        return encoding is not None and (encoding.holds_shape or len(self.feature_sets) > 1)

    @property
    def can_be_empty(self) -> bool:
        """Whether the leaf is an array that a feature with no values can stand for."""
        encoding = self.array_encoding
        return encoding is not None and not encoding.holds_shape and None in self.shape

    @property
    def empty_is_missing(self) -> bool:
        """Whether it is a list's flat feature, which others leave empty to mean its default."""
        if not (self.scalar and self.lists) or self.feature_sets[0].lengths:
            return False
        inside = self.levels[self.levels.index(self.lists[-1]) :]
        has_default = any(isinstance(one, Child) and one.field.has_default for one in inside)
        return has_default and not self.lists[-1].node.steps

    @property
    def is_cell(self) -> bool:
        """Whether the leaf's plain value can be given to the wire with no conversion."""
        return self.feature_sets[0].bare and not ELEMENTS[self.element].overrides("to_wire")

    @property
    def tensor_dtype(self) -> str:
        """Its dtype in training frameworks, which get a `float` as its feature holds it."""
        return "float32" if self.scalar and self.kind == "float" else self.dtype

    @functools.cached_property
    def zone_path(self) -> str | None:
        """The path of the column that has its values' zones in a batch, if they have any."""
        return f"{self.path}:zone" if self.scalar and self.scalar.stored_as.has_zone else None

    @property
    def choices(self) -> tuple[Any, ...] | None:
        return self.scalar.choices if self.scalar else None


@dataclass(eq=False)
class _Around:
    """The base of the parts that wrap one other part, which is `inner`."""

    path: str
    inner: Subtree = dataclasses.field(init=False, repr=False)

    @property
    def slots(self) -> range:
        return self.inner.slots

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.inner.columns

    @property
    def feature_sets(self) -> tuple[FeatureSet, ...]:
        return self.inner.feature_sets


@dataclass(eq=False)
class OptionalValue(_Around):
    """A value that may be None. `path` names its mask in `Batch.present`.

    A model whose fields are all None would store nothing, and so look like None itself. If that can
    happen, `witness` is the slot of one more feature, which holds 1 wherever the model is there.
    """

    ragged: int | None
    marks_none: bool  # Whether None is a Feature with no kind, since no key means a default.
    gaps: tuple[Absent, ...] = ()  # The cells that stand for None, where `ragged` is None.
    witness: int | None = None

    @property
    def slots(self) -> range:
        inside = self.inner.slots
        return inside if self.witness is None else range(self.witness, inside.stop)

    @property
    def empty_is_none(self) -> bool:
        """Whether a feature with no values is read as None.

        Other programs store None that way, so it is, unless the value could be an empty array.
        """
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
    """A field of a model.

    `if_missing` is what a reader makes of it when all of its keys are missing, and `if_no_kind`
    when they are all Features with no kind. `blank` is the value that a missing key stands for, if
    that is None or an empty list. A field that `is_kept` is written wherever its model is.
    """

    key: str
    field: nodes.Field
    member: Member | None
    if_missing: WhenAbsent = "fault"
    if_no_kind: WhenAbsent = "fault"
    blank: Blank = None
    is_kept: bool = True
    extra_slots: tuple[int, ...] = ()  # Those of `Extras` that may be all that the field stores.

    @property
    def name(self) -> str:
        return self.field.name

    @property
    def must_show(self) -> bool:
        """Whether a reader would lose the field if all the fields inside it were left out."""
        return self.if_missing != "inside" or self.member is not None

    @functools.cached_property
    def none_is_unset(self) -> bool:
        """Whether a reader leaves a None to the default, so that the field stays unset."""
        return self.field.default == "null"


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
    extras: Extras | None = None

    def __post_init__(self) -> None:
        self.columns = tuple(column for child in self.children for column in child.columns)
        self.feature_sets = tuple(
            feature_set for column in self.columns for feature_set in column.feature_sets
        )
        taken = [child.slots for child in self.children] or [range(0)]
        self.slots = range(taken[0].start, max(slots.stop for slots in taken))
        # The fields that name dimensions come before the arrays, wherever they are declared.
        sized = {c: any(column.size_paths for column in c.columns) for c in self.children}
        self.sizes_first, self.is_sized = sorted(sized, key=sized.__getitem__), any(sized.values())

    @functools.cached_property
    def stored(self) -> list[Child]:
        """The fields that have something to write."""
        return [c for c in self.children if not all(column.is_excluded for column in c.columns)]

    @functools.cached_property
    def anchor(self) -> Child | None:
        """Its tag, its first required field, or else its first."""
        fields = (c for c in self.stored if nodes.always_stored(c.field.type))
        required = (child for child in fields if not child.field.has_default)
        return next(itertools.chain(required, self.stored), None)

    def fields_by_tag(self) -> dict[Any, list[Child]]:
        """For each tag of a union, those of its `children` that the member has."""
        by_path = {child.path: child for child in self.children}
        return {tag: [by_path[c.path] for c in own.children] for tag, own in self.members.items()}


@dataclass(frozen=True, eq=False)
class Extras:
    """The companion that holds a model's extra fields. `slot` is None if its key is taken.

    `path` is that of its column in a batch, and `levels` lead from the root to the model.
    """

    path: str
    key: str
    steps: bool
    levels: tuple[Level, ...]
    slot: int | None


def extras_in(part: Subtree | Child) -> list[Extras]:
    """Those of a part and of the models inside it, from the outermost in."""
    if not isinstance(part, Group):
        return [] if isinstance(part, Column) else extras_in(part.inner)
    inside = [extras for child in part.children for extras in extras_in(child)]
    return [part.extras, *inside] if part.extras else inside


def batch_paths(part: Subtree | Child) -> list[str]:
    """The paths of all the columns that a batch has for a part, in their order."""
    paths = [path for column in part.columns for path in (column.path, column.zone_path) if path]
    return paths + [extras.path for extras in extras_in(part)]


Subtree = Group | OptionalValue | Repeated | Column
Level = Child | Member | OptionalValue | Repeated
