"""Plain values as JSON's values, in the forms that `parsing` reads back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._base.digits import shortest_float32
from typedrecord._base.numbers import widened
from typedrecord._schema import nodes
from typedrecord._types.elements.numbers import spell_float
from typedrecord._types.markers import fit_shape

Spell = Callable[[Any], Any]


def spell_float32(value: float) -> float | str:
    return spell_float(shortest_float32(value))


def speller(node: nodes.Node, by_key: bool = False) -> Spell:
    match node:
        case nodes.Scalar():
            return node.stored_as.spell
        case nodes.Tensor():
            return lambda array: _array(array, node)
        case nodes.Maybe():
            inner = speller(node.item, by_key)
            return lambda plain: None if plain is None else inner(plain)
        case nodes.Many(container="dict", item=nodes.Struct(fields=(keys, values))):
            return _dict_speller(keys.type, values.type)
        case nodes.Many() | nodes.Fixed():
            item = speller(node.item, by_key)
            return lambda plain: list(map(item, plain))
        case nodes.Struct():
            labels = [field.key if by_key else field.name for field in node.fields]
            return object_speller(node.fields, labels, by_key)
        case nodes.Union():
            by_tag = {tag: speller(one) for one in node.members for tag in node.tags_of(one)}
            return lambda plain: by_tag[plain[node.tag]](plain)


def object_speller(fields: Sequence[nodes.Field], labels: Sequence[str], by_key: bool) -> Spell:
    """A key that may be both missing and None is left out where it is missing."""
    members = []
    for label, field in zip(labels, fields, strict=True):
        boxed = nodes.in_box(field.type)
        members.append((label, field.name, speller(boxed or field.type, by_key), bool(boxed)))
    return lambda plain: {
        label: spell(plain[name]["value"] if is_boxed else plain[name])
        for label, name, spell, is_boxed in members
        if not is_boxed or plain[name] is not None
    }


def _dict_speller(keys: nodes.Node, values: nodes.Node) -> Spell:
    key, value = speller(keys), speller(values)
    is_json = isinstance(keys, nodes.Scalar) and keys.stored_as.notation == "json"

    def spell(plain: Any) -> Any:
        pairs = [[key(entry["keys"]), value(entry["values"])] for entry in plain]
        # An object's keys are text, so one that is JSON of another kind would not come back.
        return pairs if is_json and any(type(k) is not str for k, _ in pairs) else dict(pairs)

    return spell


def _array(array: NDArray[Any], node: nodes.Tensor) -> Any:
    if not array.size and fit_shape(np.array(array.tolist()), node.shape).shape != array.shape:
        return {"shape": list(array.shape)}  # No list can spell the shape (0, 5).
    array = widened(array)
    if array.dtype.kind not in "fc":
        return array.tolist()
    spell: Spell = spell_float32 if array.dtype == np.float32 else spell_float
    spelled = list(map(str if array.dtype.kind == "c" else spell, array.ravel().tolist()))
    return spelled if array.ndim == 1 else np.array(spelled, object).reshape(array.shape).tolist()
