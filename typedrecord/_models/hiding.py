"""The values that a model keeps out of its own JSON: where they are, and `Skip` and `Keep` in JSON.

The walk leaves a hidden field out of its class's binding. Inside a value that is stored as JSON it
is pydantic that writes, so there the markers are applied to the core schema.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial, wraps
from typing import Any

import pydantic
from pydantic_core import PydanticUseDefault, SchemaSerializer, core_schema

from typedrecord._faults import HIDDEN, Fault
from typedrecord._models import core_schemas, serializers
from typedrecord._models.binding import Binding
from typedrecord._models.classes import record_class
from typedrecord._models.core_schemas import CLASS_NODES, Node, fields_of, nodes_in, rewritten
from typedrecord._models.custom import JsonBinding
from typedrecord._models.equality import first_difference
from typedrecord._models.structs import StructBinding, UnionBinding
from typedrecord._schema.problems import Unstorable
from typedrecord._types.annotations import Unwrapped
from typedrecord._types.markers import HidingMarker, Skip

Attributes = dict[Any, set[str]]  # Some fields of each class.
Names = tuple[str, ...]
MarkerOf = Callable[[Any, str], HidingMarker | None]


@dataclass
class Hidden:
    """All that one model hides, at any depth."""

    paths: list[str] = field(default_factory=list)  # Of the values that no message may show.
    excluded_paths: list[str] = field(default_factory=list)  # These name each union's member.
    skipped: Attributes = field(default_factory=dict)
    excluded: Attributes = field(default_factory=dict)
    skipped_keys: set[str] = field(default_factory=set)  # Without their models' prefixes.
    names_in_json: set[str] = field(default_factory=set)  # The fields that JSON may leave out.
    secrets: int = 0  # How many fields may hold a value that a writer must refuse.


def hidden_in(root: Binding) -> Hidden:
    hidden = Hidden()

    def visit(binding: Binding, path: Names, member_path: Names) -> None:
        if isinstance(binding, HidingJsonBinding):
            hidden.paths.append(".".join(path))
            hidden.secrets += 1
            hidden.names_in_json.update(binding.names, *binding.skipped.values())
            for cls, names in binding.skipped.items():
                hidden.skipped.setdefault(cls, set()).update(names)
        elif isinstance(binding, UnionBinding):
            for member in binding.members:
                visit(member, path, (*member_path, member.declared.name))
        elif isinstance(binding, StructBinding):
            visit_fields(binding, path, member_path)
        else:
            for part in binding.parts:
                visit(part, path, member_path)

    def visit_fields(struct: StructBinding, path: Names, member_path: Names) -> None:
        if struct.declared.config.get("hide_input_in_errors"):
            hidden.paths.append(".".join(path))
        for one in struct.bound_fields:
            hidden.paths += [".".join((*path, one.name))] if one.hiding else []
            hidden.secrets += one.hiding in ("excluded", "maskable")
            if one.hiding == "skipped":
                hidden.skipped.setdefault(struct.declared.cls, set()).add(one.attribute)
                hidden.skipped_keys.add(one.key.name)
            elif one.hiding == "excluded":
                hidden.excluded.setdefault(struct.declared.cls, set()).add(one.attribute)
                hidden.excluded_paths.append(".".join((*member_path, one.name)))
            if one.binding:
                visit(one.binding, (*path, one.name), (*member_path, one.name))
        if struct.extras:
            visit(struct.extras, path, member_path)

    visit(root, (), ())
    return hidden


def without_serializers(parts: Unwrapped) -> Unwrapped:
    """For `Keep` on a type such as a URL, which pydantic can serialize by itself."""
    package = str(getattr(parts.type, "__module__", "")).partition(".")[0]
    if package not in ("pydantic", "pydantic_core", "ipaddress"):
        return parts
    return parts.without((pydantic.PlainSerializer, pydantic.WrapSerializer))


def following_markers(binding: JsonBinding, marker_of: MarkerOf, keeps: bool) -> JsonBinding | None:
    """Return a binding that applies `Skip` and `Keep`, or None if the JSON's classes hide nothing.

    `marker_of` gives the marker of a class's field, from its annotation or from an override.
    """
    skipped: Attributes = defaultdict(set)
    kept: Attributes = defaultdict(set)
    names, hides = set(), False
    for node in nodes_in(binding.adapter.core_schema, of_json=True):
        binding.hides_input |= bool(node.get("config", {}).get("hide_input_in_errors"))
        hides |= core_schemas.has_custom_serializer(node) or bool(node.get("serialization_exclude"))
        if node["type"] in ("named-tuple", "call"):  # Pydantic 2.13 calls the class.
            _refuse_hidden_items(node.get("cls") or node["function"], marker_of, keeps)
        for name, its in fields_of(node).items() if node["type"] in CLASS_NODES else ():
            if marker := marker_of(node.get("cls"), name):
                (skipped if isinstance(marker, Skip) else kept)[node["cls"]].add(name)
            elif its.get("serialization_exclude") or serializers.reaches_a_serializer(its, {}):
                names.add(name)
    if not (hides or skipped or binding.hides_input):
        return None
    return HidingJsonBinding(binding, {**skipped}, None if keeps else {**kept}, names - {"root"})


def _refuse_hidden_items(cls: Any, marker_of: MarkerOf, keeps_all: bool) -> None:
    declared = record_class(cls)
    for name in getattr(cls, "_fields", ()):
        cause = f"it is stored as JSON, which cannot leave {name} out of the tuple {cls.__name__}"
        if isinstance(marker := marker_of(cls, name), Skip):
            raise Unstorable(cause, f"make {cls.__name__} a dataclass")
        if declared and not (marker or keeps_all) and declared.fields[name].exclude:
            raise Unstorable(cause, f"mark {name} Keep(), or make {cls.__name__} a dataclass")


class HidingJsonBinding(JsonBinding):
    """JSON in which something is skipped, excluded or masked.

    `kept` has the fields with `Keep`, or is None if one covers them all. `names` are the unmarked
    fields that are excluded or have serializers.
    """

    def __init__(
        self, plain: JsonBinding, skipped: Attributes, kept: Attributes | None, names: set[str]
    ) -> None:
        vars(self).update(vars(plain))
        self.skipped, self.names = skipped, names
        schema = self.adapter.core_schema
        if skipped:
            self._schema_for_reading = _with_fields(schema, skipped, _unread, None)
        # `Keep` bypasses the class's own serializers only where they mask, so those come first.
        self._serializers = [self._serializer(schema) if skipped else self.adapter.serializer]
        if kept is None:
            self._serializers.append(self._unmasking)
        elif kept:
            schema = _with_fields(schema, kept, partial(rewritten, change=_unmasked), _adding)
            self._serializers.append(self._serializer(schema))

    def lower(self, value: Any) -> Any:
        for serializer in self._serializers:
            try:
                return self._checked(serializer, value)
            except Fault as fault:
                refusal = fault
        try:
            unmasked = self._checked(self._unmasking, value)
        except Fault:  # Then hiding is not the cause.
            raise refusal from refusal.__cause__
        if not self.reads_back:
            return unmasked  # A batch holds what its record does.
        refusal = Fault("its JSON would leave out or mask a value", rule=HIDDEN)
        with suppress(Fault):
            again = self._loaded(self._text(serializer, value))
            difference = first_difference(value, again, skipped=self.skipped)
            path = difference.path if difference else []
            depth = next((at + 1 for at, step in enumerate(path) if step in self.names), 0)
            refusal.under(*path[:depth])
        raise refusal

    @cached_property
    def _unmasking(self) -> SchemaSerializer:
        """The serializer that writes every value as it is, but those that are skipped."""
        return self._serializer(rewritten(self.adapter.core_schema, _unmasked))

    def _serializer(self, schema: Any) -> SchemaSerializer:
        left_out = {"serialization_exclude": True}
        schema = _with_fields(schema, self.skipped, lambda its: its | left_out, _blanking)
        # The last argument stops pydantic from using each class's own serializer.
        return SchemaSerializer(schema, self.config, False)


def _with_fields(
    schema: Any,
    chosen: Mapping[Any, set[str]],
    change: Callable[[Node], Node],
    around_model_serializer: Callable[..., Any] | None,
) -> Any:
    """Return a core schema in which some fields, by class, are changed."""

    def of_class(node: Node) -> Node:
        if node["type"] in CLASS_NODES and (names := chosen.get(node.get("cls"))):
            for name, its in fields_of(node).items():
                if name in names:
                    changed = change(dict(its))
                    its.clear()  # It is `rewritten`'s own copy.
                    its.update(changed)
            if around_model_serializer and serializers.has_model_serializer(node):
                own = node["serialization"]["function"]
                function = wraps(own)(partial(around_model_serializer, own, names))
                node["serialization"] = node["serialization"] | {"function": function}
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


def _unmasked(node: Node) -> Node:
    inner, dropped = node, {"serialization_exclude", "serialization_exclude_if"}
    while isinstance(inner.get("schema"), dict):
        inner = inner["schema"]
    # Pydantic has no form of its own for a class that it does not know.
    is_known = inner["type"] not in ("is-instance", "function-plain", "json-or-python")
    if is_known and core_schemas.has_custom_serializer(node):
        dropped.add("serialization")
    return {key: value for key, value in node.items() if key not in dropped}


def _unread(node: Node) -> Node:
    """Return a field's node that gives its default, whatever is stored."""

    def use_default(value: Any) -> None:
        raise PydanticUseDefault

    if node["schema"]["type"] != "default":
        return node
    ignoring = core_schema.no_info_plain_validator_function(use_default)
    return node | {"schema": node["schema"] | {"schema": ignoring, "validate_default": False}}
