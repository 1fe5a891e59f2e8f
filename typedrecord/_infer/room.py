"""How much more of one record may be decoded while its content is being recognised."""

from __future__ import annotations

from typing import NamedTuple


class Rooms:
    """All the features of a record draw on one `max_record_bytes`, as they do in a reader."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.taken: dict[int, int] = {}
        """By row, for the records at hand."""
        self.refused_keys: set[str] = set()


class Room(NamedTuple):
    """One record's room, as one of its features sees it."""

    rooms: Rooms
    row: int
    key: str

    @property
    def left(self) -> int:
        return self.rooms.limit - self.rooms.taken.get(self.row, 0)

    def take(self, size: int) -> bool:
        """Whether an array of so many bytes still fits. If it does, it is counted."""
        if size > self.left:
            self.rooms.refused_keys.add(self.key)
            return False
        self.rooms.taken[self.row] = self.rooms.taken.get(self.row, 0) + size
        return True
