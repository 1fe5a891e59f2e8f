"""The columns seen as a tree, for code that does not walk `tree.py` yet."""

from __future__ import annotations

from dataclasses import dataclass

from typedrecord._schema.tree import Child as Enter
from typedrecord._schema.tree import Column, Level, Member, Optional, Repeated, Strand

__all__ = ["Branch", "Column", "Enter", "Level", "Member", "Optional", "Repeated", "Strand"]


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
