"""`Skip` and `Keep` inside a value that is stored as JSON, where pydantic does the writing."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial, wraps
from typing import Any

from pydantic_core import PydanticUseDefault, SchemaSerializer, core_schema

from typedrecord._models.classes import record_class
from typedrecord._models.core_schemas import CLASS_NODES, Node, fields_of, rewritten
from typedrecord._models.serializers import (
    has_custom_serializer,
    has_model_serializer,
    reaches_a_serializer,
)
from typedrecord._schema.problems import Unstorable
from typedrecord._types.markers import HidingMarker, Skip

# Gives the Skip or Keep of a class's field, from its annotation or from an override.
MarkerOf = Callable[[Any, str], HidingMarker | None]

_LEAVES_OUT = ("serialization_exclude", "serialization_exclude_if")


class JsonHiding:
    """What the classes in one core schema hide, and the serializers that follow their markers.

    `skipped` has each class's fields that are marked Skip. `names` are the unmarked fields that
    are excluded or have serializers. `hides` says that no message may show the value.
    """

    def __init__(
        self, schema: Any, config: Mapping[str, Any], marker_of: MarkerOf, keeps_all: bool
    ) -> None:
        self._schema, self._config = schema, config
        self.skipped: dict[Any, set[str]] = {}
        self.names: set[str] = set()
        self.hides = False
        self._kept: dict[Any, set[str]] = {}
        self._keeps_all = keeps_all
        rewritten(schema, partial(self._note, marker_of))
        self.names.discard("root")

    def _note(self, marker_of: MarkerOf, node: Node) -> Node:
        self.hides |= bool(node.get("config", {}).get("hide_input_in_errors"))
        self.hides |= has_custom_serializer(node) or bool(node.get("serialization_exclude"))
        for name, field in fields_of(node).items() if node["type"] in CLASS_NODES else ():
            if marker := marker_of(node.get("cls"), name):
                marked = self.skipped if isinstance(marker, Skip) else self._kept
                marked.setdefault(node["cls"], set()).add(name)
                self.hides |= isinstance(marker, Skip)
            elif field.get("serialization_exclude") or reaches_a_serializer(field, {}):
                self.names.add(name)
        return node

    def serializers(self, usual: Any) -> Iterator[Any]:
        """Yield each serializer to try. `Keep` bypasses the class's own only where they mask."""
        yield self._serializer(self._schema) if self.skipped else usual
        if self._keeps_all and self.hides:
            yield self.unmasking
        elif self._kept:
            unmasked = partial(rewritten, change=_unmasked)
            yield self._serializer(_with_fields(self._schema, self._kept, unmasked, _adding))

    @cached_property
    def unmasking(self) -> SchemaSerializer:
        """The serializer that writes every value as it is, but those that are skipped."""
        return self._serializer(rewritten(self._schema, _unmasked))

    def for_reading(self) -> Any:
        """Return the core schema in which a skipped field takes its default, whatever is stored."""
        return _with_fields(self._schema, self.skipped, _unread, None)

    def _serializer(self, schema: Any) -> SchemaSerializer:
        schema = _with_fields(schema, self.skipped, _left_out, _blanking)
        config: Any = dict(self._config)
        try:  # The last argument stops pydantic from using each class's own serializer.
            return SchemaSerializer(schema, config, False)
        except TypeError:
            cause = "this pydantic cannot apply Skip or Keep inside a value that is stored as JSON"
            raise Unstorable(cause, "upgrade pydantic") from None


def _with_fields(
    schema: Any,
    chosen: Mapping[Any, set[str]],
    change: Callable[[Node], Node],
    around_model_serializer: Callable[..., Any] | None,
) -> Any:
    """Return a core schema in which some fields, by class, are changed."""

    def of_class(node: Node) -> Node:
        if node["type"] in CLASS_NODES and node.get("cls") in chosen:
            for name, field in fields_of(node).items():
                if name in chosen[node["cls"]]:
                    changed = change(dict(field))
                    field.clear()  # It is `rewritten`'s own copy.
                    field.update(changed)
            if around_model_serializer and has_model_serializer(node):
                own = node["serialization"]["function"]
                function = partial(around_model_serializer, own, chosen[node["cls"]])
                node["serialization"] = node["serialization"] | {"function": wraps(own)(function)}
        return node

    return rewritten(schema, of_class)


def _adding(serialize: Callable[..., Any], names: set[str], instance: Any, *more: Any) -> Any:
    data = serialize(instance, *more)
    kept = {name: getattr(instance, name) for name in sorted(names)}
    return data | kept if isinstance(data, dict) else data


def _blanking(serialize: Callable[..., Any], names: set[str], instance: Any, *more: Any) -> Any:
    """A model's serializer can read any attribute, so it must not be given the skipped values."""
    blank, declared = copy.copy(instance), record_class(type(instance))
    assert declared is not None
    for name in names:
        default = declared.fields[name].get_default(call_default_factory=True)
        object.__setattr__(blank, name, default)
    return serialize(blank, *more)


def _left_out(field: Node) -> Node:
    return field | {"serialization_exclude": True}


def _unmasked(node: Node) -> Node:
    inner = node
    while isinstance(inner.get("schema"), dict):
        inner = inner["schema"]
    # Pydantic has no form of its own for a class that it does not know.
    is_known = inner["type"] not in ("is-instance", "function-plain", "json-or-python")
    dropped = (*_LEAVES_OUT, *["serialization"] * (is_known and has_custom_serializer(node)))
    return {key: value for key, value in node.items() if key not in dropped}


def _unread(field: Node) -> Node:
    if field["schema"]["type"] != "default":
        return field
    ignoring = core_schema.no_info_plain_validator_function(_use_default)
    return field | {"schema": field["schema"] | {"schema": ignoring, "validate_default": False}}


def _use_default(value: Any) -> None:
    raise PydanticUseDefault
