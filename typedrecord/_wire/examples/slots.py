"""What the wire layer is asked for, and what it answers with.

A *slot* is one feature of a record, and a *cell* is its content: `MISSING`, `NO_KIND`, or its
values in the slot's form. The cell of a feature list is `MISSING` or a list of cells, one a step.
A `SlotColumn` is one slot's content in many records.
"""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Final, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Kind = Literal["int64", "float", "bytes"]

# "one": the value itself, or a list if there is not exactly one. "list": a list.
# "array": an int64 or float32 array. "buffer": like "list", but one run of bytes in columns.
Form = Literal["one", "list", "array", "buffer"]

Place = tuple[str, bool]  # A feature's key, and whether it is among the feature lists.


class Stray(NamedTuple):
    """A feature that no slot reads, and that must hold no values while a field is absent."""

    key: str
    steps: bool
    # The field's number of slots, from the one that has this stray. With 0, it is always refused.
    width: int
    path: str
    is_prefix: bool = False  # Whether it is any such feature whose key starts with `key`.
    remedy: str = ""  # For what the keys alone do not explain.


class Slot(NamedTuple):
    key: str
    steps: bool
    kind: Kind
    form: Form
    text: bool = False  # Its bytes are UTF-8, and its cells hold `str`.
    exact: bool = False  # The kernel declines to round its floats.
    strays: tuple[Stray, ...] = ()
    has_companion: bool = False  # Its floats or times are kept exact; see `companions.py`.
    is_companion: bool = False  # It is read as missing if it is ill-formed.
    # Unless None, the kernel and columns decline a record that lacks the key or, if there are any
    # cells here, has none of them. It is then of another version of the model.
    expects: tuple[Any, ...] | None = None
    aliased: tuple[Aliased, ...] = ()  # The fields that start here, from the outermost in.


@dataclass(frozen=True, eq=False)
class Aliased:
    """A field that is looked for under each of `aliases`, if a record has nothing under `key`."""

    path: str
    key: str
    aliases: tuple[str, ...]
    features: frozenset[Slot]  # Each has only the end of its key, which follows the field's.

    def at(self, key: str, companions: bool = True) -> list[Place]:
        return [(key + s.key, s.steps) for s in self.features if companions or not s.is_companion]

    def moves(self, alias: str) -> Iterator[tuple[Place, Place]]:
        return zip(self.at(alias), self.at(self.key), strict=True)

    @property
    def aliased_slots(self) -> list[Slot]:
        return [one._replace(key=key + one.key) for key in self.aliases for one in self.features]


def follow(fields: Sequence[Aliased], found: Collection[Place]) -> dict[Aliased, str]:
    """The alias under which each field is found, for those that are. Outer fields come first."""
    followed, found = {}, set(found)
    for field in fields:
        # A companion alone counts last, since a tool that moved its feature may have left it.
        tries = product((False, True), (field.key, *field.aliases))
        keys = (key for companions, key in tries if found.intersection(field.at(key, companions)))
        if (key := next(keys, field.key)) != field.key:
            followed[field] = key
            found.update(new for old, new in field.moves(key) if old in found)
    return followed


class Absent(enum.Enum):
    MISSING = "no key"
    NO_KIND = "a Feature with no kind"


MISSING: Final = Absent.MISSING
NO_KIND: Final = Absent.NO_KIND

MISSING_COUNT, NO_KIND_COUNT, VARIES = -1, -2, -3


class SlotColumn(NamedTuple):
    values: Any
    """All of them end to end: int64, floats, `bytes` or `str` objects, or uint8 with `sizes`."""
    counts: NDArray[np.int64]
    """For each Feature its number of values, MISSING_COUNT or NO_KIND_COUNT."""
    steps: NDArray[np.int64] | None = None
    """For a feature list, each record's number of Features, or MISSING_COUNT."""
    sizes: NDArray[np.int64] | None = None
    """The length of each value, if `values` is one run of bytes."""
    uniform: int = VARIES
    """The count, if decoding found that they all agree."""
    zones: NDArray[Any] | None = None
    """For times, the zone of each. None stands for all in UTC."""


class Irregular(Exception):
    """Columns cannot vouch for the `rows` in this mask, which are to be decoded one by one."""

    def __init__(self, rows: NDArray[np.bool_]) -> None:
        self.rows = rows


def key_under(prefix: str, key: str, join: str = "/") -> str:
    """The full key of a feature inside another's. Either may be empty, as the record's own is."""
    return join.join(filter(None, (prefix, key)))
