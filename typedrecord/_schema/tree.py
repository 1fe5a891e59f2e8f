"""The laid-out tree, which says where each value is stored and what its absence means.

`layout.py` builds it once for a schema, and every reader and writer walks it. Each *part* of the
tree stands for one value, and has worked out all that they ask of it. A *slot* is the number of one
feature, and the slots under a part are consecutive.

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
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, final

import numpy as np

from typedrecord._schema import nodes
from typedrecord._wire.examples.slots import Absent, Kind

# What a reader makes of a field whose features are absent. It gives the default, None, or an empty
# list or array; or it lets the fields inside decide; or it reports a fault in the record.
WhenAbsent = Literal["default", "none", "empty", "inside", "fault"]
Blank = Literal["none", "empty"] | None

_TYPES = {"int64": int, "float": float, "bytes": bytes}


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


class Part:
    """Every column under a part stores a copy of its row lengths, if it has any.

    `copies` goes from the slot of each to the slot of what it counts.
    """

    slots: range
    feature_sets: tuple[FeatureSet, ...]
    columns: tuple[Column, ...]
    variants: tuple[Column, ...]  # The same, but with each member's own for a field that is shared.
    groups: tuple[Group, ...] = ()  # The models and unions in it, from the outermost in.
    copies: Mapping[int, int] = {}
    is_excluded: bool  # Whether it has nothing to write.
    is_sized: bool  # Whether a field gives the length of an axis in it.
    cell_type: type | None = None  # Its cell is its plain value, whenever it has this type.

    def _gather(self, parts: Sequence[Part]) -> None:
        taken = [part.slots for part in parts] or [range(0)]
        self.slots = range(taken[0].start, max(slots.stop for slots in taken))
        self.feature_sets = tuple(one for part in parts for one in part.feature_sets)
        self.columns = tuple(column for part in parts for column in part.columns)
        self.variants = tuple(column for part in parts for column in part.variants)
        self.groups = tuple(group for part in parts for group in part.groups)
        self.is_excluded = all(part.is_excluded for part in parts)
        self.is_sized = any(part.is_sized for part in parts)

    @functools.cached_property
    def written_slots(self) -> list[int]:
        excluded = {slot for column in self.columns if column.is_excluded for slot in column.slots}
        return [slot for slot in self.slots if slot not in excluded]


@final
@dataclass(unsafe_hash=True)
class Column(Part):
    """A leaf of the tree. It has one feature set for its values, and a second if it stores a shape.

    `levels` lists the parts from the root down to it, for code that takes one column at a time.
    Where another field gives the length of an axis, `named` has that axis and that field's path,
    and `dims` has that field's key in the axis's place.
    """

    key: str
    path: str
    section: Literal["context", "steps"]
    kind: Kind
    element: str = dataclasses.field(init=False)  # The name of a scalar's, or an array's dtype.
    shape: nodes.Shape = dataclasses.field(init=False)
    optional: bool = dataclasses.field(init=False)
    leaf: nodes.Leaf
    feature_sets: tuple[FeatureSet, ...]
    levels: tuple[Level, ...] = dataclasses.field(compare=False, repr=False)
    named: tuple[tuple[int, str], ...] = ()
    dims: tuple[int | str | None, ...] = ()

    def __post_init__(self) -> None:
        first, last = self.feature_sets[0], self.feature_sets[-1]
        self.slots = range(first.values, (last.values, *last.lengths)[-1] + 1)
        self.copies = {first.lengths[-1]: first.values} if first.lengths and not first.width else {}
        self.columns = self.variants = (self,)
        self.fields = [level for level in self.levels if isinstance(level, Child)]
        self.lists = [level for level in self.levels if isinstance(level, Repeated)]
        self.optional = any(isinstance(level, OptionalValue | Member) for level in self.levels)
        self.field, self.is_kept = self.fields[-1].field, self.fields[-1].is_kept
        self.is_excluded = any(child.field.excluded for child in self.fields)
        # The fields that give its number of steps, or the lengths of its axes.
        self.size_paths = [level.named for level in self.lists if level.named is not None]
        self.size_paths += [path for _, path in self.named]
        self.is_sized = bool(self.size_paths)
        self._describe(self.leaf.item if isinstance(self.leaf, nodes.Fixed) else self.leaf)

    def _describe(self, held: nodes.Scalar | nodes.Tensor) -> None:
        """Note what follows from the type of its values: the leaf, or a tuple's item."""
        element = encoding = None
        if isinstance(held, nodes.Tensor):
            encoding = held.stored_as
            self.element, self.dtype, self.shape = held.dtype, held.dtype, held.shape
            self.cell_type = np.ndarray if held.is_feature else None
        else:
            element = held.stored_as
            self.element, self.dtype = element.name, element.dtype
            self.shape = (self.leaf.size,) if isinstance(self.leaf, nodes.Fixed) else ()
            if not (self.shape or element.overrides("from_wire")):
                self.cell_type = str if element.text else _TYPES[self.kind]
        self.scalar = held if isinstance(held, nodes.Scalar) else None
        self.constraints, self.array_encoding = held.constraints, encoding
        self.choices = self.scalar.choices if self.scalar else None
        self.to_wire = element.overrides("to_wire") if element else None
        self.from_wire = element.overrides("from_wire") if element else None
        # Training frameworks get a `float` as its feature holds it, and batches get its `dtype`.
        self.tensor_dtype = "float32" if element and self.kind == "float" else self.dtype
        self.zone_path = f"{self.path}:zone" if element and element.has_zone else None
        self.holds_shape = bool(encoding and encoding.holds_shape)  # In its own bytes.
        self.keeps_shape = self.holds_shape or len(self.feature_sets) > 1  # Whole, in any way.
        # Whether it is an array that a feature with no values can stand for.
        self.can_be_empty = None in self.shape and not self.holds_shape

    @property
    def empty_is_missing(self) -> bool:
        """Whether it is a list's flat feature, which others leave empty to mean its default."""
        if not (self.scalar and self.lists) or self.feature_sets[0].lengths:
            return False
        inside = self.levels[self.levels.index(self.lists[-1]) :]
        has_default = any(isinstance(one, Child) and one.field.has_default for one in inside)
        return has_default and not self.lists[-1].node.steps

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


@dataclass(eq=False)
class _Around(Part):
    """A part that holds one other. It is made first, to be among the `levels` of those inside."""

    path: str

    def hold(self, inner: Subtree, ragged: int | None) -> None:
        self.inner, self.cell_type = inner, inner.cell_type
        self._gather([inner])
        if ragged is not None:
            sets = self.feature_sets
            self.copies = {one.lengths[ragged]: one.counter(ragged + 1)[0] for one in sets}


@final
@dataclass(eq=False)
class OptionalValue(_Around):
    """A value that may be None. `path` names its mask in `Batch.present`.

    A model whose fields are all None would store nothing, and so look like None itself. If that can
    happen, `witness` is the slot of one more feature, which holds 1 wherever the model is there.
    """

    ragged: int | None
    marks_none: bool  # Whether None is a Feature with no kind, since no key means a default.
    witness: int | None = None
    gaps: tuple[Absent, ...] = ()  # The cells that stand for None, where `ragged` is None.
    marked: Sequence[int] = ()  # The slots of those that are written, as Features with no kind.

    def hold(self, inner: Subtree, ragged: int | None) -> None:
        super().hold(inner, ragged)
        if self.witness is not None:
            self.slots = range(self.witness, inner.slots.stop)
        # Other programs store None as a feature with no values, but that may be an empty array.
        self.empty_is_none = isinstance(inner, Column) and not inner.can_be_empty


@final
@dataclass(eq=False)
class Repeated(_Around):
    """The items of a list, or the steps of a feature list."""

    ragged: int | None
    node: nodes.Many
    named: str | None = None  # The path of the field that gives the number of steps.

    def hold(self, inner: Subtree, ragged: int | None) -> None:
        super().hold(inner, ragged)
        is_flat = isinstance(inner, Column) and inner.scalar and not self.node.steps
        self.cell_type = list if is_flat and inner.cell_type else None
        # For the outermost list: the slots that tell its length, and those that may be empty.
        self.counters = dict(features.counter(0) for features in self.feature_sets)
        self.may_be_empty = [column.slots[0] for column in self.columns if column.empty_is_missing]


@dataclass(eq=False)
class Member:
    """Says that only the members of a union with these `tags` have a field."""

    path: str
    ragged: int | None
    tags: tuple[Any, ...]
    tag: Child
    gaps: tuple[Absent, ...] = ()  # The field's cells in other members, where `ragged` is None.


@dataclass(eq=False)
class Child(_Around):
    """A field of a model. The row lengths that it has `copies` of are its `member`'s.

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

    def __post_init__(self) -> None:
        self.name = self.field.name
        self.none_is_unset = self.field.default == "null"  # A reader leaves it to the default.

    @property
    def must_show(self) -> bool:
        """Whether a reader would lose the field if all the fields inside it were left out."""
        return self.if_missing != "inside" or self.member is not None


@final
@dataclass(eq=False)
class Group(Part):
    """A model, or a union of models. `levels` lead from the root to it.

    A union's first child is its tag, and a field that several members share is one child.
    `members` has, for each tag, the member with its own constraints and defaults, and `by_tag` has
    those of the union's `children` that stand for the member's.
    """

    path: str
    node: nodes.Struct | nodes.Union
    children: tuple[Child, ...]
    levels: tuple[Level, ...] = dataclasses.field(default=(), repr=False)
    members: Mapping[Any, Group] = dataclasses.field(default_factory=dict)
    extras: Extras | None = None

    def __post_init__(self) -> None:
        self._gather(self.children)
        self.groups = (self, *self.groups)
        if members := self.members.values():
            own = dict.fromkeys(child for member in members for child in member.children)
            self.variants = tuple(column for child in own for column in child.variants)
        by_path = {child.path: child for child in self.children}
        self.by_tag = {t: [by_path[c.path] for c in m.children] for t, m in self.members.items()}
        self.stored = [child for child in self.children if not child.is_excluded]
        # In a list, the other fields are looked at only if a member that has them occurs.
        self.general = [child for child in self.stored if child.is_kept or not child.member]
        fields = (child for child in self.stored if nodes.always_stored(child.field.type))
        required = [child for child in fields if not child.field.has_default]
        self.anchor = next(iter(required or self.stored), None)  # In a union, that is the tag.
        # The fields that name dimensions come before the arrays, wherever they are declared.
        self.sizes_first = sorted(self.children, key=lambda child: child.is_sized)
        wanted = {path for column in self.columns for path in column.size_paths}
        givers = (child for child in self.children if child.path in wanted)
        self.size_defaults = {child: nodes.thaw(child.field.default or "null") for child in givers}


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


def extras_in(part: Part) -> list[Extras]:
    """Those of a part and of the models inside it, from the outermost in."""
    return [group.extras for group in part.groups if group.extras]


def batch_paths(part: Part) -> list[str]:
    """The paths of all the columns that a batch has for a part, in their order."""
    paths = [path for column in part.columns for path in (column.path, column.zone_path) if path]
    return paths + [extras.path for extras in extras_in(part)]


Subtree = Group | OptionalValue | Repeated | Column
Level = Child | Member | OptionalValue | Repeated
