"""Tells which of a model's versions wrote a record, from its keys alone.

A record belongs to the newest version that could have written it. `Signature.objection` asks that
of one record, and `rules_out` and `doubts` ask it of all that some schema can write.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from typedrecord._schema.aliases import as_found_in
from typedrecord._schema.comparison import Effect, Incompatibility, compare
from typedrecord._schema.layout import Layout
from typedrecord._schema.tree import Child, Level, Member, OptionalValue
from typedrecord._wire.examples.companions import companions_of
from typedrecord._wire.examples.reference import KIND_OF
from typedrecord._wire.examples.slots import NO_KIND, Kind, Place, Slot
from typedrecord._wire.protos.example_pb2 import Feature, SequenceExample


@dataclass(frozen=True)
class _Written:
    """What a schema's records may have under one key."""

    kind: Kind
    is_always: bool = False
    may_lack_kind: bool = True
    choices: frozenset[Any] | None = None  # As protobuf holds them.
    is_single: bool = False  # Whether the feature, if it is there, is just one value.


class Signature:
    """What marks the records of the version at `index`. The `layouts` are oldest first."""

    def __init__(self, layouts: Sequence[Layout], index: int) -> None:
        every = [_written_by(layout) for layout in layouts]
        always = [(place, one) for place, one in every[index].items() if one.is_always]
        # What all the versions share comes last, so that another's record is soon found out.
        always.sort(key=lambda pair: all(other.get(pair[0]) == pair[1] for other in every))
        self._always = dict(always)
        self._of_newer = set[Place]().union(*every[index + 1 :]).difference(*every[: index + 1])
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
        for (key, steps), written in self._always.items():
            if key not in sections[steps]:
                return f"always writes the key {key!r}"
            if not steps and not self._fits(key, written, sections[0][key]):
                return f"writes {key!r} with another kind or value"
        newer = [key for key, steps in self._of_newer if key in sections[steps]]
        return f"never writes the key {min(newer)!r}" if newer else None

    def _fits(self, key: str, written: _Written, feature: Feature) -> bool:
        found, tags = feature.WhichOneof("kind"), self._tags.get((key, False))
        if found is None or KIND_OF[found] != written.kind:
            return found is None and not tags  # Other programs give an empty list no kind.
        return not tags or (len(held := getattr(feature, found).value) == 1 and held[0] in tags)

    def rules_out(self, writer: Layout) -> bool:
        """Whether every record of `writer` meets an objection."""
        found = _written_by(writer)
        for place, own in self._always.items():
            other, tags = found.get(place), self._tags.get(place)
            if other is None or (other.kind != own.kind and (tags or not other.may_lack_kind)):
                return True
            if tags and other.choices is not None and tags.isdisjoint(other.choices):
                return True
        return any(found[place].is_always for place in self._of_newer & found.keys())

    def doubts(self, writer: Layout) -> Iterator[tuple[str, str]]:
        """Each key for which some record of `writer` may meet an objection, and why."""
        found = _written_by(writer)
        for place, own in self._always.items():
            other, tags = found.get(place), self._tags.get(place)
            if other is None or not other.is_always:
                yield place[0], "it always writes this key"
            elif other.kind != own.kind or (tags and not (other.choices and other.choices <= tags)):
                yield place[0], "it writes another kind or value there"
        for key, _ in sorted(self._of_newer & found.keys()):
            yield key, "only a newer version writes this key"


def compare_versions(layouts: Sequence[Layout], writer: Layout) -> list[Incompatibility]:
    """`compare`, for each of the versions that the records of `writer` could be taken for."""
    if len(layouts) == 1:
        return compare(layouts[0], writer)
    found: list[Incompatibility] = []
    doubts: list[list[Incompatibility]] = []
    keys = [slot[:2] for slot in writer.slots]
    renamed = [as_found_in(layout, keys) for layout in layouts]
    # As a reader does, it follows aliases only if no version's own keys fit.
    for tried, index in product((layouts, renamed), range(len(layouts))[::-1]):
        layout = layouts[index]
        signature, name = Signature(tried, index), layout.node.name
        if not signature.rules_out(writer):
            found += compare(layout, writer)
        if not (reasons := [*signature.doubts(writer)]):
            return list(dict.fromkeys(found))
        cause = "{}, so the old records may be of no version: add an upgrade from their model"
        doubts.append(
            [Incompatibility(name, key, Effect.STRICTER, cause.format(why)) for key, why in reasons]
        )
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
            found[values[:2]] = replace(found[values[:2]], choices=choices, is_single=is_single)
    return found
