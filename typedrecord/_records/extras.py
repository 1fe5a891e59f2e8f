"""Moves the extra fields of a plain record's models to their companions' cells, and back.

A companion has one JSON object for each instance of its model: in the record, or in each step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json

from typedrecord._schema.nodes import EXTRA, NO_EXTRAS
from typedrecord._schema.tree import Child, Extras, Level, Member, Repeated
from typedrecord._wire.companions import key_is_taken
from typedrecord._wire.slots import MISSING, Absent


def cells_of(companions: Sequence[Extras], plain: Any) -> list[Any]:
    """One cell for each companion that has a slot. Raises Fault if another is needed."""
    cells = []
    for extras in companions:
        features = [_texts(instances) for instances in _instances_by_feature(extras, plain)]
        if extras.slot is not None:
            cells.append(
                MISSING if not any(features) else features if extras.steps else features[0]
            )
        elif any(features):
            raise key_is_taken(extras.key, extras.steps)
    return cells


def are_in(companions: Sequence[Extras], cells: Sequence[Any]) -> bool:
    return any(one.slot is not None and cells[one.slot] is not MISSING for one in companions)


def attach(companions: Sequence[Extras], cells: Sequence[Any], plain: Any) -> Any:
    """Put the extra fields into `plain`, but for those of a companion that does not fit it."""
    for extras in companions:
        if extras.slot is None or type(cell := cells[extras.slot]) is Absent:
            continue
        units = cell if extras.steps else [cell]
        held: list[Any] = [[] if type(unit) is Absent else unit for unit in units]
        features = _instances_by_feature(extras, plain)
        if len(held) == len(features) and all(map(_fit, held, features)):
            for texts, instances in zip(held, features, strict=True):
                for text, instance in zip(texts, instances, strict=False):
                    if text != NO_EXTRAS:
                        instance[EXTRA] = text
    return plain


def _texts(instances: list[Any]) -> list[str]:
    texts = [instance.get(EXTRA, NO_EXTRAS) for instance in instances]
    return texts if any(text != NO_EXTRAS for text in texts) else []


def _fit(texts: list[str], instances: list[Any]) -> bool:
    return len(texts) in (0, len(instances)) and all(map(is_json_object, texts))


def is_json_object(text: str) -> bool:
    try:
        return isinstance(from_json(text), dict)
    except ValueError:
        return False


def _instances_by_feature(extras: Extras, plain: Any) -> list[list[Any]]:
    levels = extras.levels
    ends = (at + 1 for at, one in enumerate(levels) if isinstance(one, Repeated) and one.node.steps)
    depth = next(ends, 0)
    return [_inside(levels[depth:], [unit]) for unit in _inside(levels[:depth], [plain])]


def _inside(levels: Sequence[Level], items: list[Any]) -> list[Any]:
    """The values that lie past these levels. A field that is left to its default has none."""
    for level in levels:
        if isinstance(level, Child):
            items = [item[level.name] for item in items if level.name in item]
        elif isinstance(level, Repeated):
            items = [item for row in items for item in row]
        elif isinstance(level, Member):
            items = [item for item in items if item[level.tag.name] in level.tags]
        else:
            items = [item for item in items if item is not None]
    return items
