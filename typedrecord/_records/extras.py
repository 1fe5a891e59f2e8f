"""Gives a plain record's models the extra fields that their companions' cells hold.

A companion has one JSON object for each instance of its model: in the record, or in each step.
"""

from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json

from typedrecord._schema.nodes import EXTRA, NO_EXTRAS
from typedrecord._schema.tree import Child, Extras, Member, Repeated
from typedrecord._wire.examples.slots import Absent


def attach(companions: Sequence[Extras], cells: Sequence[Any], plain: Any) -> None:
    """Put the extra fields into `plain`, but for those of a companion that does not fit it."""
    for extras in companions:
        if extras.slot is None or type(cell := cells[extras.slot]) is Absent:
            continue
        held: list[Any] = cell if extras.steps else [cell]
        held = [[] if type(one) is Absent else one for one in held]
        features = _instances(extras, plain)
        if len(held) == len(features) and all(map(_fit, held, features)):
            for texts, instances in zip(held, features, strict=True):
                for text, instance in zip(texts, instances, strict=False):
                    if text != NO_EXTRAS:
                        instance[EXTRA] = text


def _fit(texts: list[str], instances: list[Any]) -> bool:
    return len(texts) in (0, len(instances)) and all(map(is_json_object, texts))


def is_json_object(text: str) -> bool:
    try:
        return isinstance(from_json(text), dict)
    except ValueError:
        return False


def _instances(extras: Extras, plain: Any) -> list[list[Any]]:
    """The model's instances, for each Feature of its companion."""
    features = [[plain]]
    for level in extras.levels:
        if isinstance(level, Child):  # A field that is left to its default has none.
            features = [[one[level.name] for one in f if level.name in one] for f in features]
        elif isinstance(level, Member):
            features = [[one for one in f if one[level.tag.name] in level.tags] for f in features]
        elif not isinstance(level, Repeated):
            features = [[one for one in f if one is not None] for f in features]
        elif level.node.steps:
            features = [[step] for steps in features[0] for step in steps]
        else:
            features = [[item for items in f for item in items] for f in features]
    return features
