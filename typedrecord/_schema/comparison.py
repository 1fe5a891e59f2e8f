"""What happens when one schema reads what another wrote. When in doubt, it reports.

`Schema.problems_reading` gives every finding. A reader that finds the writer's schema in a manifest
refuses only the silent ones, and leaves the others to the checks of each record.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from typedrecord._errors import printable
from typedrecord._faults import brief
from typedrecord._schema import nodes
from typedrecord._schema.display import leaf_type_of, type_of
from typedrecord._schema.layout import Layout, watchful_slots
from typedrecord._schema.matching import Feature, Features, can_meet, unfound_fields
from typedrecord._schema.meaning import changes_meaning
from typedrecord._schema.tightening import tighter, tighter_leaf
from typedrecord._schema.tree import Child, Column, Level, Member, OptionalValue, Repeated
from typedrecord._types.elements import ELEMENTS
from typedrecord._wire.examples.companions import companions_of


class Effect(enum.Enum):
    STRICTER = "a record may be refused, or changed as the new model asks"
    MEANING = "a stored value would get another meaning"
    LOST = "a field would not find its values"
    DEFAULT = "a stored None would be read as another value"


class Incompatibility(NamedTuple):
    path: str
    key: str
    kind: Effect
    cause: str

    def __str__(self) -> str:
        return printable(f"{self.path} (feature {self.key!r}): {self.cause}")


_Found = Iterator[tuple[Effect, str]]


def compare(new: Layout, old: Layout, closed: bool) -> list[Incompatibility]:
    now, was = Features(new), Features(old)
    comparison = _Comparison(now, was)
    found = [
        Incompatibility(column.path, column.key, kind, cause)
        for column in new.variants
        for kind, cause in comparison.findings_of(column)
    ]
    dropped = 'it was dropped, and extra="forbid" refuses it'
    found += [
        Incompatibility(column.path, column.key, Effect.STRICTER, dropped)
        for column in (old.columns if closed else ())
        if not all(map(now.has, was.of(column)))
    ]
    found += [
        Incompatibility(child.path, child.key, Effect.LOST, f"its values would all vanish: {cause}")
        for child, before, cause in unfound_fields(now, was)
        if not any(map(now.has, was.of(before)))
    ]
    return list(dict.fromkeys(found))


def summary(findings: list[Incompatibility]) -> list[str]:
    """A line for each finding, but those that only draw the conclusion of another in its field."""
    conclusions = (Effect.MEANING, Effect.LOST)
    paths = (found.path.split(".") for found in findings if found.kind not in conclusions)
    told = {".".join(path[: depth + 1]) for path in paths for depth in range(len(path))}
    return [str(f) for f in findings if f.kind not in conclusions or f.path not in told]


def _stricter(causes: Iterable[str]) -> _Found:
    return ((Effect.STRICTER, cause) for cause in causes)


class _Comparison:
    """Compares each column of a new schema with the old schema.

    A column's *sources* are the old columns that wrote the features which it will read.
    """

    def __init__(self, new: Features, old: Features) -> None:
        self._new, self._old = new, old
        root = old.layout.root.node
        self._has_companions = not (isinstance(root, nodes.Struct) and root.predates_companions)
        slots = old.layout.slots if self._has_companions else []
        self._companions = {slot[:2] for slot in slots if slot.is_companion}
        self._companions |= {one.slot[:2] for one in companions_of(slots) if one.index is not None}
        self._watchful = watchful_slots(new.layout)
        self._paired: dict[tuple[str, int | None], tuple[str, int | None]] = {}
        self._left_a_trace = functools.cache(self._has_required_source)
        # For each new level with sources under it, the old levels that are above all of those.
        self._written: dict[Level, set[Level]] = {}
        for column in new.layout.variants:
            for source in self._sources(column):
                for level in column.levels:
                    above = self._written.setdefault(level, set(source.levels))
                    above.intersection_update(source.levels)

    def _sources(self, column: Column) -> list[Column]:
        features = self._new.of(column)
        return [source for source in self._namesakes(column) if self._old.of(source) == features]

    def _namesakes(self, column: Column) -> list[Column]:
        return [other for other in self._old.named(column.key) if can_meet(column, other)]

    def findings_of(self, column: Column) -> _Found:
        for other in self._old.users(self._new.of(column)[0]):
            if can_meet(column, other) and changes_meaning(column, other):
                change = f"it was written as {type_of(other)}, and is read as {type_of(column)}"
                yield Effect.MEANING, f"{change}, which gives its bytes another meaning"
        if not self._companions.isdisjoint(self._new.of(column)):
            yield (
                Effect.MEANING,
                "its key could hold another field's companion: give it another Key",
            )
        if self._is_in_added_member(column):
            return
        sources = self._sources(column)
        for source in sources:
            yield from self._changes(column, source)
        added = [] if sources else [*self._as_added(column)]
        yield from _stricter(added or self._strays(column))

    def _strays(self, column: Column) -> Iterator[str]:
        """Report an old feature that a reader would refuse wherever this field is absent."""
        for stray in self._watchful[column.slots[0]].strays:
            stored_too = (key for key in self._new.of(column) if self._old.has(key))
            may_be_absent = all(c.optional for key in stored_too for c in self._old.users(key))
            # The same field under another key has lost its values, which is found elsewhere.
            if may_be_absent and any(c.path != stray.path for c in self._old.users(stray[:2])):
                yield (
                    f"the key {stray.key!r} held one plain feature, or one of another layout, "
                    "which a reader would refuse: give the field another Key"
                )
                return

    def _is_in_added_member(self, column: Column) -> bool:
        for level in column.levels:
            if isinstance(level, Member):
                written = [source.choices for source in self._sources(level.tag.columns[0])]
                if written and all(tags and not {*tags} & {*level.tags} for tags in written):
                    return not self._clashes(column)
        return False

    def _clashes(self, column: Column) -> list[Column]:
        """Return the old columns that wrote any of this column's features in another form."""
        features = self._new.of(column)
        return [
            other
            for feature in features
            for other in self._old.users(feature)
            if features != self._old.of(other) or _form(other) != _form(column)
        ]

    def _is_read(self, source: Column) -> bool:
        features = self._old.of(source)
        return any(self._new.of(column) == features for column in self._new.users(features[0]))

    def _as_added(self, column: Column) -> Iterator[str]:
        """Report on a column that has no source, because it is new or is stored differently."""
        namesakes = [other for other in self._namesakes(column) if not self._is_read(other)]
        for other in (*namesakes, *self._clashes(column)):
            if other.section != column.section:
                yield f"its section changed from {other.section} to {column.section}"
            else:
                was = sorted(key for key, _ in self._old.of(other))
                yield f"its features changed: it was {type_of(other)}, stored in {brief(was)}"
            return
        for level in column.levels:
            if level in self._written:
                continue
            if isinstance(level, Child) and level.if_missing in ("default", "none"):
                return
            if isinstance(level, Repeated):
                break
        yield "it is new and required: give it a default"

    def _changes(self, column: Column, source: Column) -> _Found:
        if column.kind != source.kind:
            yield Effect.STRICTER, f"its kind changed from {source.kind} to {column.kind}"
            return
        if _form(column)[0] != _form(source)[0]:
            yield (
                Effect.STRICTER,
                f"it changed from {leaf_type_of(source)} to {leaf_type_of(column)}",
            )
        elif _form(column) != _form(source):
            yield Effect.STRICTER, f"it changed from {type_of(source)} to {type_of(column)}"
        else:
            yield from _stricter(tighter_leaf(column, source, self._has_companions))
            for level, before in zip(_stored(column), _stored(source), strict=True):
                yield from _stricter(self._level_changes(level, before))
        yield from self._absences(column, source)
        yield from self._witnesses(column, source)

    def _witnesses(self, column: Column, source: Column) -> _Found:
        """Report if an optional model loses or gains its `_present` key.

        Without that key, a model whose fields are all None looks the same as no model.
        """
        now, was = _witnessed(self._new, column), _witnessed(self._old, source)
        added = (now[feature] for feature in now.keys() - was.keys())
        if was.keys() - now.keys() or not all(map(self._left_a_trace, added)):
            yield (
                Effect.DEFAULT,
                "a model whose fields are all None could no longer be told from None",
            )

    def _has_required_source(self, part: OptionalValue) -> bool:
        """Whether the old schema wrote something under this model whenever it was there."""
        levels = part.columns[0].levels
        outer = {level.path for level in levels[: levels.index(part) + 1]}
        return any(
            all(level.path in outer for level in source.levels if isinstance(level, OptionalValue))
            for column in part.columns
            for source in self._sources(column)
        )

    def _level_changes(self, level: Any, before: Any) -> Iterator[str]:
        lengths = (before.path, before.ragged)
        if self._paired.setdefault((level.path, level.ragged), lengths) != lengths:
            yield f"{level.path} joins lists whose lengths may differ"
        if isinstance(level, Repeated):
            now, was = level.node.container, before.node.container
            unique = ("set", "frozenset")
            if now != was and now not in ("list", "tuple") and not {now, was} <= {*unique}:
                yield f"{level.path} changed from {was} to {now}"
            if level.node.size_name not in (None, before.node.size_name):
                yield f"its number of steps now has to equal {level.named}"
            yield from tighter(None, level.node.constraints, before.node.constraints)

    def _absences(self, column: Column, source: Column) -> _Found:
        """Report each way of leaving a value out that the new schema would read differently."""
        for depth, before in enumerate(source.levels):
            if not isinstance(before, OptionalValue | Member) or before.ragged is not None:
                continue
            if isinstance(before, Member) and any(
                _same_members(level, before) for level in column.levels
            ):
                continue
            # An outer model whose witness was written is there, whatever is absent inside it.
            witnessed = _witnessed(self._old, source).items()
            vouched = {feature for feature, part in witnessed if part in source.levels[:depth]}
            ready = [
                level
                for index, level in enumerate(column.levels)
                if isinstance(level, OptionalValue) and level.ragged is None
                if _in_steps(column, index) == _in_steps(source, depth)
                if before in self._written[level]
                if level.witness is None or self._new.at(level.witness) not in vouched
            ]
            written_down = _in_steps(source, depth) or (
                isinstance(before, OptionalValue)
                and before.marks_none
                and source.section == "context"
            )
            if not ready:
                is_filled = isinstance(before, OptionalValue) and any(
                    (level.if_no_kind if written_down else level.if_missing) in ("default", "empty")
                    for level in column.levels
                    if isinstance(level, Child) and before in self._written[level]
                )
                kind = Effect.DEFAULT if is_filled else Effect.STRICTER
                yield kind, "it could be absent, and now cannot be None"
            elif ready[0].marks_none and not written_down and not _is_marked(before, ready[0]):
                yield (
                    Effect.DEFAULT,
                    "None was stored as no key, which would now take the new default",
                )


def _witnessed(features: Features, column: Column) -> dict[Feature, OptionalValue]:
    optionals = (level for level in column.levels if isinstance(level, OptionalValue))
    return {features.at(part.witness): part for part in optionals if part.witness is not None}


def _is_marked(before: Level, level: OptionalValue) -> bool:
    """Whether the old schema already wrote this optional model's None down.

    A feature list cannot be marked as None itself, so the model's context features carry the mark.
    """
    return isinstance(before, OptionalValue) and before.marks_none and before.path == level.path


def _same_members(level: Level, before: Member) -> bool:
    if not isinstance(level, Member) or level.tag.key != before.tag.key:
        return False
    return {*level.tags} & {*(before.tag.columns[0].choices or ())} <= {*before.tags}


def _in_steps(column: Column, depth: int) -> bool:
    return any(isinstance(level, Repeated) for level in column.levels[:depth])


def _stored(column: Column) -> list[Level]:
    """Return the column's lists, and its other levels that store row lengths of their own."""
    return [
        level
        for level in column.levels
        if isinstance(level, Repeated)
        or (not isinstance(level, Child) and level.ragged is not None)
    ]


def _form(column: Column) -> tuple[object, ...]:
    """Return a value that is equal for two columns if they store their values in the same way."""
    if isinstance(node := column.leaf, nodes.Tensor):
        meaning, encoding = node.dtype, node.encoding if node.stored_as.in_bytes else None
    else:
        meaning, encoding = ELEMENTS[column.element].meaning, None
    leaf = (
        meaning,
        encoding,
        None if isinstance(node, nodes.Scalar) else column.dims or column.shape,
    )
    levels = [
        (level.tag.key if isinstance(level, Member) else type(level)) for level in _stored(column)
    ]
    return (leaf, *levels)


Finding, Kind = Incompatibility, Effect  # Former names. Deleted once nothing uses them.
