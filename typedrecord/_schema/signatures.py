"""Tells which of a model's versions wrote a record, from its keys alone.

A record belongs to the newest version that could have written it. One rule, in `Signature`, asks
that of a record, and of all the records that some schema can write.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from typedrecord._schema.aliases import as_found_in
from typedrecord._schema.comparison import Effect, Incompatibility, compare
from typedrecord._schema.layout import Layout
from typedrecord._schema.tree import Child, Level, Member, OptionalValue
from typedrecord._wire.examples.companions import companions_of
from typedrecord._wire.examples.reference import KIND_OF
from typedrecord._wire.examples.slots import NO_KIND, Kind, Place, Slot
from typedrecord._wire.protos.example_pb2 import SequenceExample


class _Written(NamedTuple):
    """What some records may have under one key."""

    kind: Kind | None
    is_always: bool = False
    may_lack_kind: bool = True
    choices: frozenset[Any] | None = None  # As protobuf holds them.
    is_single: bool = False  # Whether the feature, if it is there, is just one value.


# What one record has, by protobuf's name for the kind. Other programs give an empty list none.
_HELD = {name: _Written(KIND_OF.get(name or ""), True, not name) for name in (*KIND_OF, None)}


class _Objection(NamedTuple):
    """Why a version cannot have written some of the records, or any of them."""

    key: str
    cause: str
    is_to_all: bool


class Signature:
    """What marks the records of the version at `index`. The `layouts` are oldest first."""

    def __init__(self, layouts: Sequence[Layout], index: int) -> None:
        every = [_written_by(layout) for layout in layouts]
        always = [(place, one) for place, one in every[index].items() if one.is_always]
        # What all the versions share comes last, so that another's record is soon found out.
        always.sort(key=lambda pair: all(other.get(pair[0]) == pair[1] for other in every))
        self._always = dict(always)
        newer = set[Place]().union(*every[index + 1 :])
        self._of_newer = sorted(newer.difference(*every[: index + 1]))
        # Choices that no version differs in are left to validation, which has the better message.
        self._tags = {
            place: one.choices
            for place, one in self._always.items()
            if one.is_single and one.choices
            if any(other.get(place, one).choices != one.choices for other in every)
        }

    def expecting(self, slot: Slot) -> Slot:
        """The slot, for a wire that is to decline what the newest version did not write."""
        if slot[:2] not in self._always:
            return slot
        values = self._tags.get(slot[:2], ())
        return slot._replace(expects=tuple(v.decode() if slot.text else v for v in values))

    def objection(self, message: SequenceExample) -> str | None:
        """Why this version cannot have written a record. None if it can."""
        sections: Any = message.context.feature, message.feature_lists.feature_list

        def held(place: Place) -> _Written | None:
            key, steps = place
            if key not in sections[steps]:
                return None
            kind = None if steps else sections[0][key].WhichOneof("kind")
            if kind is None or place not in self._tags:
                return _HELD[kind]
            values = getattr(sections[0][key], kind).value
            return _HELD[kind]._replace(choices=frozenset(values if len(values) < 2 else ()))

        return next((one.cause for one in self._objections(held) if one.is_to_all), None)

    def objections_to(self, writer: Layout) -> list[_Objection]:
        return list(self._objections(_written_by(writer).get))

    def _objections(self, found: Callable[[Place], _Written | None]) -> Iterator[_Objection]:
        for place, own in self._always.items():
            key, other, tags = place[0], found(place), self._tags.get(place)
            if other and other.kind != own.kind:
                is_to_all = bool(tags) or not other.may_lack_kind
                yield _Objection(key, f"writes {key!r} with another kind", is_to_all)
            elif other and tags and not (other.choices and other.choices <= tags):
                is_to_all = other.choices is not None and tags.isdisjoint(other.choices)
                yield _Objection(key, f"writes {key!r} with another value", is_to_all)
            elif not (other and other.is_always):
                yield _Objection(key, f"always writes the key {key!r}", other is None)
        for place in self._of_newer:
            if other := found(place):
                yield _Objection(place[0], f"never writes the key {place[0]!r}", other.is_always)


def compare_versions(layouts: Sequence[Layout], writer: Layout) -> list[Incompatibility]:
    """`compare`, for each of the versions that the records of `writer` could be taken for."""
    if len(layouts) == 1:
        return compare(layouts[0], writer)
    found: list[Incompatibility] = []
    doubts: list[list[Incompatibility]] = []
    renamed = [as_found_in(layout, writer.places) for layout in layouts]
    # As a reader does, it follows aliases only if no version's own keys fit.
    for tried, index in product((layouts, renamed), range(len(layouts))[::-1]):
        layout, objections = layouts[index], Signature(tried, index).objections_to(writer)
        if not any(one.is_to_all for one in objections):
            found += compare(layout, writer)
        if not objections:
            return list(dict.fromkeys(found))
        name, effect = layout.node.name, Effect.STRICTER
        cause = "it {}, so the old records may be of no version: add an upgrade from their model"
        doubts.append([Incompatibility(name, k, effect, cause.format(c)) for k, c, _ in objections])
    return [*dict.fromkeys(found), *min(doubts, key=len)]


def _is_kept(level: Level) -> bool:
    if isinstance(level, Child):
        return level.is_kept and not level.field.excluded
    return not isinstance(level, Member) or level.ragged is None


def _written_by(layout: Layout) -> dict[Place, _Written]:
    slots = [*layout.slots, *(one.slot for one in companions_of(layout.slots))]
    found = {slot[:2]: _Written(slot.kind) for slot in reversed(slots)}
    for column in layout.columns:
        gaps = [
            level.gaps
            for level in column.levels
            if isinstance(level, OptionalValue | Member) and level.ragged is None
        ]
        # Where None is a Feature with no kind, the key is there all the same.
        is_always = all(map(_is_kept, column.levels)) and all({*gap} == {NO_KIND} for gap in gaps)
        may_lack_kind = column.section == "steps" or any(NO_KIND in gap for gap in gaps)
        for slot in slots[column.slots.start : column.slots.stop]:
            found[slot[:2]] = _Written(slot.kind, is_always, may_lack_kind)
        values = slots[column.feature_sets[0].values]
        if column.scalar and column.choices and not values.has_companion:
            stored = map(column.scalar.stored_as.to_wire, column.choices)
            choices = frozenset(v.encode() if isinstance(v, str) else v for v in stored)
            is_single = values.form == "one" and not (may_lack_kind or values.kind == "float")
            found[values[:2]] = found[values[:2]]._replace(choices=choices, is_single=is_single)
    return found
