"""What the walk notes about values that a class keeps out of its own JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args, get_origin

import pydantic
from pydantic.fields import FieldInfo

from typedrecord._models.classes import RecordClass, record_class
from typedrecord._models.json_hiding import JsonHiding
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

    def without_secrets(
        self, stored: nodes.Field, attribute: str, info: FieldInfo, holds_secrets: bool
    ) -> nodes.Field:
        """Return the field as a manifest may show it: only the class knows a hidden default."""
        if attribute in self.excluded:
            # Whether the default is None decided how an earlier release stored None.
            is_unknown = not (info.is_required() or info.default is None)
            computed = is_unknown and not nodes.always_stored(stored.type)
            return replace(stored, excluded=True, computed=computed)
        if stored.default is None or not (holds_secrets or attribute in self.maskable):
            return stored
        default = info.get_default(call_default_factory=True)
        if holds_secrets:
            is_secret = bool(default)
        else:
            is_secret = any(texts_in(default)) and self.serializers.may_mask_default(attribute)
        return replace(stored, default=None, computed=True) if is_secret else stored


@dataclass
class Hidden:
    """All that one model hides, at any depth."""

    paths: list[str] = field(default_factory=list)  # Of the values that no message may show.
    excluded_paths: list[str] = field(default_factory=list)
    # By class, the attributes that are marked Skip, and those that are excluded.
    skipped: dict[type, set[str]] = field(default_factory=dict)
    excluded: dict[type, set[str]] = field(default_factory=dict)
    skipped_keys: set[str] = field(default_factory=set)  # Without their models' prefixes.
    names_in_json: set[str] = field(default_factory=set)  # The fields that JSON may leave out.
    secrets: int = 0  # How many fields may hold a value that a writer must refuse.

    def note_secret(self, path: str) -> None:
        self.paths.append(path)
        self.secrets += 1

    def note_skipped(self, path: str, cls: type, attribute: str, key: str) -> None:
        self.paths.append(path)
        self.skipped.setdefault(cls, set()).add(attribute)
        self.skipped_keys.add(key)

    def note_excluded(self, paths: tuple[str, str], cls: type, attribute: str) -> None:
        """The first of the `paths` names the member of each union on the way."""
        self.note_secret(paths[1])
        self.excluded_paths.append(paths[0])
        self.excluded.setdefault(cls, set()).add(attribute)

    def note_json(self, path: str, inside: JsonHiding) -> None:
        if inside.hides:
            self.note_secret(path)
        self.names_in_json.update(inside.names, *inside.skipped.values())
        for cls, names in inside.skipped.items():
            self.skipped.setdefault(cls, set()).update(names)


def may_hold_text(node: nodes.Node) -> bool:
    """Whether there is a text, bytes or a whole number in it, which a serializer could mask."""
    elements = (leaf.stored_as for leaf in nodes.leaves_in(node) if isinstance(leaf, nodes.Scalar))
    return any(element.text or element.python_type in (bytes, int) for element in elements)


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
