"""What the walk notes about values that a class keeps out of its own JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args, get_origin

import pydantic
from pydantic.fields import FieldInfo

from typedrecord._models.classes import RecordClass, record_class
from typedrecord._models.serializers import Serializers, texts_in
from typedrecord._schema import nodes
from typedrecord._types.annotations import Unwrapped, members_of, unwrap

_SERIALIZERS = (pydantic.PlainSerializer, pydantic.WrapSerializer)


@dataclass
class HiddenFields:
    """A class's fields that a writer must look at. Each maps an attribute to the schema's name."""

    serializers: Serializers
    skipped: set[str] = field(default_factory=set)  # By the schema's names.
    excluded: dict[str, str] = field(default_factory=dict)
    maskable: dict[str, str] = field(default_factory=dict)


def may_hold_text(node: nodes.Node) -> bool:
    """Whether there is a text, bytes or a whole number in it, which a serializer could mask."""
    elements = (leaf.stored_as for leaf in nodes.leaves_in(node) if isinstance(leaf, nodes.Scalar))
    return any(element.text or element.python_type in (bytes, int) for element in elements)


def as_excluded(stored: nodes.Field, info: FieldInfo) -> nodes.Field:
    """The schema says only whether the default is None, where that decides how None was stored."""
    is_unknown = not (info.is_required() or info.default is None)
    return replace(
        stored, excluded=True, computed=is_unknown and not nodes.always_stored(stored.type)
    )


def without_secret_default(
    stored: nodes.Field, attribute: str, info: FieldInfo, hidden: HiddenFields, holds_hidden: bool
) -> nodes.Field:
    """Return the field with a default that only the class knows, if a manifest must not show it."""
    if stored.default is None or not (holds_hidden or attribute in hidden.maskable):
        return stored
    default = info.get_default(call_default_factory=True)
    if holds_hidden:
        is_secret = bool(default)
    else:
        is_secret = any(texts_in(default)) and hidden.serializers.may_mask_default(attribute)
    return replace(stored, default=None, computed=True) if is_secret else stored


def without_serializers(parts: Unwrapped) -> Unwrapped:
    """For `Keep` on a type such as a URL, which pydantic can serialize by itself."""
    package = str(getattr(parts.options[0], "__module__", "")).partition(".")[0]
    if package not in ("pydantic", "pydantic_core", "ipaddress"):
        return parts
    return replace(parts, metadata=[m for m in parts.metadata if not isinstance(m, _SERIALIZERS)])


def fields_at(annotation: Any, path: Sequence[str]) -> Iterator[tuple[type, str]]:
    """Yield the class and name of each field that an override's path leads to."""
    name, *rest = path
    for declared in _classes_in(annotation, []):
        if name == declared.name and rest:
            yield from fields_at(declared.annotation, rest)
        elif name in declared.fields and rest:
            yield from fields_at(declared.fields[name].annotation, rest)
        elif name in declared.fields:
            yield declared.cls, name


def _classes_in(annotation: Any, seen: list[Any]) -> Iterator[RecordClass]:
    for option in members_of(unwrap(annotation)).options:
        if option not in seen:
            seen.append(option)
            if declared := record_class(option):
                yield declared
            elif get_origin(option) is not type:
                for argument in get_args(option):
                    yield from _classes_in(argument, seen)
