"""Puts the features that a record has under a field's alias under the field's own key."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from typedrecord._errors import DecodeError
from typedrecord._wire.examples.messages import parse_either
from typedrecord._wire.examples.slots import Aliased, Place


def follow(fields: Sequence[Aliased], found: Collection[Place]) -> dict[Aliased, str]:
    """The alias under which each field is found, for those that are. Outer fields come first."""
    followed, found = {}, set(found)
    for field in fields:
        keys = (key for key in (field.key, *field.aliases) if not found.isdisjoint(field.at(key)))
        if (key := next(keys, field.key)) != field.key:
            followed[field] = key
            found.update(new for old, new in field.moves(key) if old in found)
    return followed


def under_own_keys(fields: Sequence[Aliased], payload: bytes | memoryview) -> bytes | memoryview:
    """The payload itself if no field is under an alias, or if it is no message at all."""
    try:
        message = parse_either(payload)
    except DecodeError:
        return payload
    sections: Any = message.context.feature, message.feature_lists.feature_list
    found = [(key, steps) for steps in (False, True) for key in sections[steps]]
    moved = set()
    for field, alias in follow(fields, found).items():
        for (old, steps), (new, _) in field.moves(alias):
            if old in (section := sections[steps]):
                section[new].CopyFrom(section[old])
                moved.add((old, steps))
    for key, steps in moved:  # Only now, since two fields may have one alias.
        del sections[steps][key]
    return message.SerializeToString(deterministic=True) if moved else payload
