"""From the profiles of features to the fields that read them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from typedrecord._base.errors import SchemaError, printable
from typedrecord._infer.survey import Profile
from typedrecord._models.names import camel_case, class_name, field_names
from typedrecord._schema import nodes

TOP_NAME = "Record"

_DEEPEST = 6


class Entry(NamedTuple):
    """A field that has no name yet. `label` is what to name it after."""

    label: str
    key: str
    type: nodes.Node


def struct_of(name: str, entries: Sequence[Entry]) -> nodes.Struct:
    names = field_names([entry.label for entry in entries])
    fields = (
        nodes.Field(name, key, node, "null" if isinstance(node, nodes.Maybe) else None)
        for name, (_, key, node) in zip(names, entries, strict=True)
    )
    return nodes.Struct(name, tuple(fields))


def nested_name(key: str) -> str:
    return class_name(camel_case(key))


def entry_for(profile: Profile, records: int, element: str | None = None) -> Entry:
    """Raises SchemaError if the feature has two kinds."""
    _check_one_kind(profile)
    text = "str" if profile.is_text and profile.kinds else "bytes"
    scalar = nodes.Scalar(element or {"int64": "int", "float": "float32"}.get(profile.kind, text))
    low, high = profile.lengths.low, profile.lengths.high
    node: nodes.Node = scalar
    # One cell alone cannot show that a length is fixed.
    if low == high and profile.cells > 1 and high > 1 and profile.kind != "bytes" and not element:
        node = nodes.Tensor("int64" if profile.kind == "int64" else "float32", (high,))
    elif profile.cells and (low, high) != (1, 1):
        node = nodes.Many(scalar)
    if profile.is_steps:
        node = nodes.Maybe(node) if profile.has_gaps else node
        node = nodes.Many(node, "array" if isinstance(node, nodes.Tensor) else "list", steps=True)
    return Entry(profile.key, profile.key, nodes.Maybe(node) if profile.records < records else node)


def _check_one_kind(profile: Profile) -> None:
    if len(profile.kinds) > 1:
        places = " and ".join(
            f"{kind}_list in {printable(path or '')}, record {record}"
            for kind, (path, record) in profile.kinds.items()
        )
        raise SchemaError(
            f"feature {profile.key!r} has more than one kind, so no field can read it: {places}"
        )


def told_apart(entries: Sequence[Entry]) -> list[Entry]:
    """A feature list can share the key of a context feature, but not its label."""
    keys, seen, result = {entry.key for entry in entries}, set(), []
    for entry in entries:
        label = entry.label
        while label in seen or (label != entry.key and label in keys):
            label += "[steps]"
        seen.add(label)
        result.append(entry._replace(label=label))
    return result


def nest(name: str, entries: Sequence[Entry], depth: int = 0) -> nodes.Struct:
    """Keys that share a prefix become a model, unless that prefix is itself a key."""
    leaves = {entry.key for entry in entries}
    groups: dict[str | int, list[Entry]] = {}
    for index, entry in enumerate(entries):
        prefix, _, rest = entry.key.partition("/")
        is_safe = prefix and rest and prefix not in leaves and depth < _DEEPEST
        groups.setdefault(prefix if is_safe else index, []).append(entry)
    fields = []
    for shared, group in groups.items():
        if isinstance(shared, str) and len(group) > 1:
            cut = len(shared) + 1
            inner = [Entry(label[cut:], key[cut:], node) for label, key, node in group]
            fields.append(Entry(shared, shared, nest(nested_name(shared), inner, depth + 1)))
        else:
            fields += group
    return struct_of(name, fields)
