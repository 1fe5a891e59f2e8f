"""Lays a tree of nodes out as columns and feature keys, and refuses what could not be read back."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from typedrecord._schema import nodes
from typedrecord._schema.columns import (
    Column,
    Enter,
    Level,
    Member,
    Optional,
    Repeated,
    Strand,
    kind_of,
)
from typedrecord._schema.plain import thaw
from typedrecord._schema.problems import Problems, Unstorable
from typedrecord._wire.slots import Form, Slot


@dataclass(frozen=True)
class _Place:
    path: str = ""
    key: str = ""
    prefix: str = ""  # The key of the enclosing model.
    levels: tuple[Level, ...] = ()
    steps: bool = False
    ragged: int | None = None  # The next row-lengths index; None until inside a list.
    marks_none: bool = False

    def past(self, level: Level) -> _Place:
        """Beyond a level, which uses up a row-lengths feature if it is inside a list."""
        ragged = None if self.ragged is None else self.ragged + 1
        return replace(self, levels=(*self.levels, level), ragged=ragged)


class Layout:
    """`variants` has a column for each member of a union that has the field; `columns` merges
    those. If their constraints differ, the merged column has none, and `uneven` is set."""

    def __init__(self, root: nodes.Struct, problems: Problems) -> None:
        self.slots: list[Slot] = []
        self.variants: list[Column] = []
        self.uneven = False
        self._model = root.name
        self._problems = problems
        self._owners: dict[tuple[str, bool], tuple[int, str]] = {}
        if root.fields:
            self._visit(root, _Place())
        problems.raise_if_any()
        for column in self.variants:
            self._watch_plain_key(column)
        by_path: dict[str, list[Column]] = {}
        for column in self.variants:
            by_path.setdefault(column.path, []).append(column)
        self.columns = tuple(map(self._merge, by_path.values()))

    def _visit(self, node: nodes.Node, place: _Place) -> None:
        try:
            match node:
                case nodes.Struct():
                    self._struct(node, place)
                case nodes.Union():
                    self._union(node, place)
                case nodes.Maybe():
                    self._maybe(node, place)
                case nodes.Many():
                    self._many(node, place)
                case _:
                    self._leaf(node, place)
        except Unstorable as problem:
            self._problems.add(self._name(place), problem)

    def _name(self, place: _Place) -> str:
        return _join(".", self._model, place.path)

    def _struct(self, node: nodes.Struct, place: _Place) -> None:
        if not node.fields and not self._problems.covers(self._name(place)):
            raise Unstorable(f"{node.name} has no fields", "give it one, or use AsJson()")
        for field in node.fields:
            self._field(node, field, _join(".", place.path, field.name), place)

    def _field(
        self, owner: nodes.Struct | nodes.Union, field: nodes.Field, path: str, place: _Place
    ) -> None:
        # If all of a model's keys can be missing at once, that must not be read as its default.
        hides = not _always_stored(field.type) and (
            field.computed or (field.default is not None and _has_value(thaw(field.default)))
        )
        inside = replace(
            place,
            path=path,
            key=_join("/", place.key, field.key),
            prefix=place.key,
            levels=(*place.levels, Enter(path, owner, field)),
            marks_none=field.marks_none or hides or place.marks_none,
        )
        self._visit(field.type, inside)

    def _union(self, node: nodes.Union, place: _Place) -> None:
        tags = [member.field(node.tag) for member in node.members]
        if len(set(map(_bare_field, tags))) > 1:
            raise Unstorable("the members store their tags differently", "use one key and type")
        assert isinstance(tags[0].type, nodes.Scalar)
        choices = tuple(tag for member in node.members for tag in node.tags_of(member))
        tag_path, tag_key = _join(".", place.path, node.tag), _join("/", place.key, tags[0].key)
        tag = nodes.Field(node.tag, tags[0].key, replace(tags[0].type, choices=choices))
        self._field(node, tag, tag_path, place)
        for member in node.members:
            for field in member.fields:
                if field.name != node.tag:
                    path = _join(".", place.path, _member_path(node, field))
                    level = Member(
                        path, place.ragged, node, node.tags_of(member), tag_path, tag_key
                    )
                    self._field(node, field, path, place.past(level))

    def _maybe(self, node: nodes.Maybe, place: _Place) -> None:
        if place.ragged is not None and _varies(node.item):
            raise Unstorable(
                "inside a list it cannot be both optional and of varying length",
                "drop `| None` and let empty stand for it",
            )
        told = place.ragged is not None or _always_stored(node.item)
        if not told and not self._problems.covers(self._name(place)):
            raise Unstorable(
                "None cannot be told from a model whose fields are all None",
                "give the model a field that is never None, or drop `| None`",
            )
        # The inner mask of `list[X | None] | None` takes the path.
        item = node.item
        shadowed = isinstance(item, nodes.Many) and isinstance(item.item, nodes.Maybe)
        level = Optional(place.path + "?" * shadowed, place.ragged, place.marks_none)
        start = len(self.variants)
        self._visit(item, replace(place.past(level), marks_none=False))
        sections = {column.section for column in self.variants[start:]}
        if place.marks_none and not place.steps and sections == {"steps"}:
            raise Unstorable(
                "a missing feature list would mean both None and the default",
                "make the default None, or drop `| None`",
            )

    def _many(self, node: nodes.Many, place: _Place) -> None:
        inside = replace(place.past(Repeated(place.path, place.ragged, node)), marks_none=False)
        if node.steps:
            if place.steps or place.ragged is not None:
                raise Unstorable("Steps is inside another list", "move it to the outermost one")
            return self._visit(node.item, replace(inside, steps=True))
        if isinstance(node.item, nodes.Maybe):
            raise Unstorable(
                "a flat list cannot hold None",
                "use Steps(), or a list of models with an optional field",
            )
        return self._visit(node.item, replace(inside, ragged=inside.ragged or 0))

    def _leaf(self, leaf: nodes.Leaf, place: _Place) -> None:
        kind, key = kind_of(leaf), place.key
        if not isinstance(leaf, nodes.Tensor):
            scalar, width = (leaf.item, leaf.size) if isinstance(leaf, nodes.Fixed) else (leaf, 1)
            form: Form = "one" if place.ragged is None and scalar is leaf else "list"
            element = scalar.stored_as
            form = "buffer" if element.width else form
            slot = Slot(key, place.steps, kind, form, element.text, element.exact)
            strands = [self._strand(slot, width, place)]
        else:
            keys = (_join("/", key, "value"), _join("/", key, "shape"))
            if leaf.shape_key is not None:
                keys = (key, _join("/", place.prefix, leaf.shape_key))
            values_key = keys[0] if leaf.stores_shape else key
            size = None if None in leaf.shape else math.prod(filter(None, leaf.shape))
            slot = Slot(values_key, place.steps, kind, leaf.stored_as.form)
            strands = [self._strand(slot, 1 if leaf.stored_as.in_bytes else size, place)]
            if leaf.stores_shape:
                shape = Slot(keys[1], place.steps, "int64", "list")
                strands.append(self._strand(shape, len(leaf.shape), place))
        self.variants.append(Column(key, place.path, place.levels, leaf, tuple(strands)))

    def _strand(self, slot: Slot, width: int | None, place: _Place) -> Strand:
        depth = 0 if place.ragged is None else place.ragged + (width is None)
        lengths = [
            Slot(_join("/", slot.key, f"ragged_row_lengths_{index}"), place.steps, "int64", "list")
            for index in range(depth)
        ]
        key = _join("/", slot.key, "ragged_flat_values") if depth else slot.key
        values = self._claim(slot._replace(key=key), place)
        claimed = tuple(self._claim(row_lengths, place) for row_lengths in lengths)
        return Strand(values, claimed, width, bare=slot.form == "one")

    def _claim(self, slot: Slot, place: _Place) -> int:
        if any("\ud800" <= character <= "\udfff" for character in slot.key):
            raise Unstorable("its key is not valid Unicode", "remove the lone surrogate")
        index, owner = self._owners.setdefault(
            (slot.key, slot.steps), (len(self.slots), place.path)
        )
        if index == len(self.slots):
            self.slots.append(slot)
        elif owner != place.path or not any(index in other.slots for other in self.variants):
            raise Unstorable(
                f"the key {slot.key!r} is taken by {self._model}.{owner}",
                "give one of them another Key(...)",
            )
        return index

    def _watch_plain_key(self, column: Column) -> None:
        """A file may have one feature where the field has several. That is not an absent field."""
        slot = self.slots[column.slots[0]]
        if (column.key, slot.steps) not in self._owners:
            self.slots[column.slots[0]] = slot._replace(plain_key=column.key)

    def _merge(self, variants: list[Column]) -> Column:
        first = variants[0]
        levels = list(first.levels)
        for index, level in enumerate(levels):
            others = [variant.levels[index] for variant in variants]
            if isinstance(level, Member):
                tags = [tag for other in others if isinstance(other, Member) for tag in other.tags]
                levels[index] = replace(level, tags=tuple(dict.fromkeys(tags)))
            elif any(other != level for other in others):
                self.uneven = True
        even = all(variant.leaf == first.leaf for variant in variants)
        return replace(first, levels=tuple(levels), leaf=first.leaf if even else _bare(first.leaf))


def _join(separator: str, *parts: str) -> str:
    return separator.join(filter(None, parts))


def _varies(node: nodes.Node) -> bool:
    if isinstance(node, nodes.Tensor):
        return not node.stored_as.in_bytes and None in node.shape
    return isinstance(node, nodes.Many)


def _always_stored(node: nodes.Node) -> bool:
    """Whether every value leaves a feature with a kind, or a feature list."""
    if isinstance(node, nodes.Struct):
        return any(_always_stored(field.type) for field in node.fields)
    return not isinstance(node, nodes.Maybe)


def _has_value(plain: Any) -> bool:
    return any(map(_has_value, plain.values())) if isinstance(plain, dict) else plain is not None


def _member_path(union: nodes.Union, field: nodes.Field) -> str:
    """Members share a field that they store alike. Otherwise its path has the member's name."""
    names = [member.name for member in union.members]
    if len(set(names)) < len(names):
        names = [f"{name}{index}" for index, name in enumerate(names)]
    namesakes = [
        (name, _bare_field(other))
        for name, member in zip(names, union.members, strict=True)
        for other in member.fields
        if other.name == field.name
    ]
    alike = [name for name, other in namesakes if other == _bare_field(field)]
    return field.name if len(alike) == len(namesakes) else f"{alike[0]}.{field.name}"


def _bare_field(field: nodes.Field) -> tuple[object, ...]:
    # A default matters only where it decides how None is written.
    default = None if _always_stored(field.type) else (field.default or "null", field.computed)
    return field.key, _bare(field.type), default


def _bare(node: Any) -> Any:
    """A node without what makes no difference to its features."""
    match node:
        case nodes.Scalar():
            return nodes.Scalar(node.element)
        case nodes.Tensor():
            return replace(node, constraints=nodes.UNCONSTRAINED)
        case nodes.Many() if node.container != "array":
            return replace(node, item=_bare(node.item), constraints=nodes.UNCONSTRAINED)
        case nodes.Maybe() | nodes.Fixed():
            return replace(node, item=_bare(node.item))
    return node
