"""Finds what one schema stores in another, by feature key, without searching for each field."""

from __future__ import annotations

from collections.abc import Iterator

from typedrecord._faults import brief
from typedrecord._schema.layout import Layout
from typedrecord._schema.tree import Child, Column, Member, Subtree

# A key, and whether it is among the feature lists.
Feature = tuple[str, bool]


class Features:
    """An index between a layout's features and its columns.

    Where the members of a union share a field, each member's own column is listed.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._of_slot = [(slot.key, slot.steps) for slot in layout.slots]
        self._users: dict[Feature, list[Column]] = {feature: [] for feature in self._of_slot}
        self._named: dict[str, list[Column]] = {}
        for column in layout.variants:
            self._named.setdefault(column.key, []).append(column)
            for feature in self.of(column):
                self._users[feature].append(column)

    def of(self, part: Subtree | Child) -> list[Feature]:
        return self._of_slot[part.slots.start : part.slots.stop]

    def at(self, slot: int) -> Feature:
        return self._of_slot[slot]

    def has(self, feature: Feature) -> bool:
        return feature in self._users

    def users(self, feature: Feature) -> list[Column]:
        return self._users.get(feature, [])

    def named(self, key: str) -> list[Column]:
        return self._named.get(key, [])


def can_meet(a: Column, b: Column) -> bool:
    """False if the two belong to different members of a union, and so never share a record."""
    members = ([level for level in c.levels if isinstance(level, Member)] for c in (a, b))
    return all({*first.tags} & {*second.tags} for first, second in zip(*members, strict=False))


def unfound_fields(read: Features, written: Features) -> Iterator[tuple[Child, Child, str]]:
    """Yield the outermost fields that find none of their keys, though the writer had that field.

    The writer's field is the one with the same path or key. Each item is the reader's field, the
    writer's field, and the cause in words.
    """
    theirs = _fields(written.layout)
    by_path, by_key = {c.path: c for c in theirs}, {c.key: c for c in theirs}
    covered = 0  # The slots before this one belong to fields that were already given.
    for child in _fields(read.layout):
        before = by_path.get(child.path) or by_key.get(child.key)
        if before and child.slots.start >= covered and not any(map(written.has, read.of(child))):
            covered = child.slots.stop
            was, now = _spelled(written.of(before)), _spelled(read.of(child))
            yield child, before, f"it was stored in {was}, and is looked for in {now}"


def _fields(layout: Layout) -> list[Child]:
    """Every field at every depth, each before those inside it."""
    levels = (level for column in layout.columns for level in column.levels)
    return [level for level in dict.fromkeys(levels) if isinstance(level, Child)]


def _spelled(features: list[Feature]) -> str:
    lists = "the feature lists " * all(steps for _, steps in features)
    return lists + brief([key for key, _ in features])
