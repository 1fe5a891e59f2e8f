"""Whether one schema reads what another wrote. When in doubt, it reports."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from typedrecord._base.errors import printable
from typedrecord._base.fault import brief
from typedrecord._schema import nodes
from typedrecord._schema.display import leaf_type_of, type_of
from typedrecord._schema.layout import Layout
from typedrecord._schema.tree import Child, Column, Level, Member, Optional, Repeated
from typedrecord._types.elements import ELEMENTS
from typedrecord._types.elements.base import BOUNDS, TEXT_CHANGES, Element

# For each limit of the new schema: the old limits that imply it, and how they must compare.
_IMPLIED_BY: dict[str, dict[str, Any]] = {
    "gt": {"gt": operator.ge, "ge": operator.gt},
    "ge": {"gt": operator.ge, "ge": operator.ge},
    "lt": {"lt": operator.le, "le": operator.lt},
    "le": {"lt": operator.le, "le": operator.le},
    "multiple_of": {"multiple_of": lambda old, new: Fraction(old) % Fraction(new) == 0},
    "min_length": {"min_length": operator.ge},
    "max_length": {"max_length": operator.le},
    "pattern": {"pattern": operator.eq},
    "max_digits": {"max_digits": operator.le},
    "decimal_places": {"decimal_places": operator.le},
}


def problems(new: Layout, old: Layout, closed: bool) -> list[str]:
    comparison = _Comparison(new, old)
    found = [
        f"{column.path} (feature {column.key!r}): {problem}"
        for column in new.variants
        for problem in [*comparison.problems_of(column)] or comparison.plain_form_of(column)
    ]
    if closed:
        known = {(slot.key, slot.steps) for slot in new.slots}
        found += [
            f'{column.path} (feature {column.key!r}): it was dropped, and extra="forbid" refuses it'
            for column in old.columns
            if not _features(old, column) <= known
        ]
    return [printable(problem) for problem in dict.fromkeys(found)]


class _Comparison:
    def __init__(self, new: Layout, old: Layout) -> None:
        self._new, self._old = new, old
        self._sources = {id(column): self._sources_of(column) for column in new.variants}
        self._paired: dict[tuple[str, int | None], tuple[str, int | None]] = {}

    def _sources_of(self, column: Column) -> list[Column]:
        """The old columns that wrote what this one will read."""
        features = _features(self._new, column)
        return [
            source
            for source in self._old.variants
            if source.key == column.key and source.section == column.section
            if features == _features(self._old, source) and not _other_members(column, source)
        ]

    def problems_of(self, column: Column) -> Iterator[str]:
        if self._is_in_added_member(column):
            return
        sources = self._sources[id(column)]
        for source in sources:
            yield from self._changes(column, source)
        if not sources:
            yield from self._as_added(column)

    def plain_form_of(self, column: Column) -> Iterator[str]:
        slot = self._new.slots[column.slots[0]]
        if any((old.key, old.steps) == (slot.plain_key, slot.steps) for old in self._old.slots):
            yield "its key held one plain feature, which a reader would refuse: give it another Key"

    def _is_in_added_member(self, column: Column) -> bool:
        for level in column.levels:
            if isinstance(level, Member):
                tag = next(other for other in self._new.variants if other.path == level.tag_path)
                written = [_choices(source) for source in self._sources[id(tag)]]
                if written and all(tags and not {*tags} & {*level.tags} for tags in written):
                    return not self._clashes(column)
        return False

    def _clashes(self, column: Column) -> list[Column]:
        """Old columns that hold this one's features in another form."""
        features = _features(self._new, column)
        return [
            other
            for other in self._old.variants
            if features & _features(self._old, other)
            if features != _features(self._old, other) or _form(other) != _form(column)
        ]

    def _as_added(self, column: Column) -> Iterator[str]:
        own_features = [_features(self._new, other) for other in self._new.variants]
        namesakes = [
            other
            for other in self._old.variants
            if other.key == column.key and not _other_members(column, other)
            if _features(self._old, other) not in own_features
        ]
        for other in (*namesakes, *self._clashes(column)):
            if other.section != column.section:
                yield f"its section changed from {other.section} to {column.section}"
            else:
                was = sorted(key for key, _ in _features(self._old, other))
                yield f"its features changed: it was {type_of(other)}, stored in {brief(was)}"
            return
        for depth, level in enumerate(column.levels):
            if self._written_under(column, depth):
                continue
            if isinstance(level, Child) and level.field.may_be_missing:
                return
            if isinstance(level, Repeated):
                break
        yield "it is new and required: give it a default"

    def _written_under(self, column: Column, depth: int) -> list[Column]:
        """The old columns behind everything that lies under this level of a new one."""
        return [
            source
            for other in self._new.variants
            if _shares(other, column, depth)
            for source in self._sources[id(other)]
        ]

    def _changes(self, column: Column, source: Column) -> Iterator[str]:
        if column.kind != source.kind:
            yield f"its kind changed from {source.kind} to {column.kind}"
        elif _form(column)[0] != _form(source)[0]:
            yield f"it changed from {leaf_type_of(source)} to {leaf_type_of(column)}"
        elif _form(column) != _form(source):
            yield f"it changed from {type_of(source)} to {type_of(column)}"
        else:
            yield from _tighter_leaf(column, source)
            for level, before in zip(_stored(column), _stored(source), strict=True):
                yield from self._level_changes(level, before)
            yield from self._absences(column, source)

    def _level_changes(self, level: Any, before: Any) -> Iterator[str]:
        lengths = (before.path, before.ragged)
        if self._paired.setdefault((level.path, level.ragged), lengths) != lengths:
            yield f"{level.path} joins lists whose lengths may differ"
        if isinstance(level, Repeated):
            now, was = level.node.container, before.node.container
            unique = ("set", "frozenset")
            if now != was and now not in ("list", "tuple") and not {now, was} <= {*unique}:
                yield f"{level.path} changed from {was} to {now}"
            yield from _tighter(None, level.node.constraints, before.node.constraints)

    def _absences(self, column: Column, source: Column) -> Iterator[str]:
        """Wherever the old schema could leave the value out, the new one must read that alike."""
        for depth, before in enumerate(source.levels):
            if not isinstance(before, Optional | Member) or before.ragged is not None:
                continue
            if isinstance(before, Member) and any(
                _same_members(level, before) for level in column.levels
            ):
                continue
            ready = [
                level
                for index, level in enumerate(column.levels)
                if isinstance(level, Optional) and level.ragged is None
                if _in_steps(column, index) == _in_steps(source, depth)
                if all(
                    _shares(other, source, depth) for other in self._written_under(column, index)
                )
            ]
            written_down = _in_steps(source, depth) or (
                isinstance(before, Optional) and before.marks_none and source.section == "context"
            )
            if not ready:
                yield "it could be absent, and now cannot be None"
            elif ready[0].marks_none and not written_down and not _is_marked(before, ready[0]):
                yield "None was stored as no key, which would now take the new default"


def _is_marked(before: Level, level: Optional) -> bool:
    """A feature list has no mark of its own: its model's context features carry it."""
    return isinstance(before, Optional) and before.marks_none and before.path == level.path


def _features(layout: Layout, column: Column) -> set[tuple[str, bool]]:
    return {(layout.slots[slot].key, layout.slots[slot].steps) for slot in column.slots}


def _choices(column: Column) -> tuple[Any, ...] | None:
    return column.scalar.choices if column.scalar else None


def _members(column: Column) -> list[Member]:
    return [level for level in column.levels if isinstance(level, Member)]


def _other_members(a: Column, b: Column) -> bool:
    """Whether the two belong to different members of a union, and so never meet."""
    pairs = zip(_members(a), _members(b), strict=False)
    return any(not {*first.tags} & {*second.tags} for first, second in pairs)


def _same_members(level: Level, before: Member) -> bool:
    if not isinstance(level, Member) or level.tag.key != before.tag.key:
        return False
    return {*level.tags} & {*(_choices(before.tag.columns[0]) or ())} <= {*before.tags}


def _shares(a: Column, b: Column, depth: int) -> bool:
    return a.levels[: depth + 1] == b.levels[: depth + 1]


def _in_steps(column: Column, depth: int) -> bool:
    return any(isinstance(level, Repeated) for level in column.levels[:depth])


def _stored(column: Column) -> list[Level]:
    """The levels that leave a trace on the wire, other than a missing feature."""
    return [
        level
        for level in column.levels
        if isinstance(level, Repeated)
        or (not isinstance(level, Child) and level.ragged is not None)
    ]


def _form(column: Column) -> tuple[object, ...]:
    if isinstance(node := column.leaf, nodes.Tensor):
        meaning, encoding = node.dtype, node.encoding if node.stored_as.in_bytes else None
    else:
        meaning, encoding = ELEMENTS[column.element].meaning, None
    leaf = (meaning, encoding, None if isinstance(node, nodes.Scalar) else column.shape)
    levels = [
        (level.tag.key if isinstance(level, Member) else type(level)) for level in _stored(column)
    ]
    return (leaf, *levels)


def _tighter_leaf(column: Column, source: Column) -> Iterator[str]:
    now, was = _choices(column), _choices(source)
    if now is not None and was is None:
        yield f"it now has to be one of {brief(list(now))}"
    elif now is not None and was is not None and (lost := [v for v in was if v not in now]):
        yield f"it can no longer be {' or '.join(map(brief, lost))}"
    element = column.scalar.stored_as if column.scalar else None
    yield from _tighter(element, column.constraints, source.constraints)


def _tighter(
    element: Element | None, new: nodes.Constraints, old: nodes.Constraints
) -> Iterator[str]:
    now, was = new.arguments(element), {"min_length": 0} | old.arguments(element)
    if element and element.python_type is int:  # Among integers, gt=0 is ge=1.
        was |= {"ge": was["gt"] + 1} if "gt" in was and "ge" not in was else {}
        was |= {"le": was["lt"] - 1} if "lt" in was and "le" not in was else {}
    usual = element is None or element.allows_inf_nan
    if was.get("allow_inf_nan", usual) and not now.pop("allow_inf_nan", usual):
        yield "it no longer allows NaN and infinity"
    now.pop("allow_inf_nan", None)
    for name in TEXT_CHANGES:
        if now.pop(name, None) != was.get(name):
            yield f"{name} was {'removed' if name in was else 'added'}, which changes what is read"
    for name, limit in now.items():
        implied = _IMPLIED_BY[name]
        if not any(key in was and holds(was[key], limit) for key, holds in implied.items()):
            shown = limit if name in BOUNDS else brief(limit)
            yield f"the constraint {name}={shown} is tighter than before"
    if "max_digits" in now and "decimal_places" in now:  # Together they limit the whole digits.
        whole = was.get("max_digits", now["max_digits"] + 1) - was.get("decimal_places", 0)
        if whole > now["max_digits"] - now["decimal_places"]:
            yield "it allows fewer digits before the point"
