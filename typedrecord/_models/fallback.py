"""The last resort for a field: the JSON that its own class gives it.

An annotation may say too little, as when a type has a core schema of its own, or the class has the
validator and serializer of a type that pydantic does not know. The class's core schema has it all.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from functools import partial
from typing import Any, get_args

from pydantic import BeforeValidator, PlainValidator, TypeAdapter, WrapValidator
from pydantic_core import SchemaSerializer, SchemaValidator, core_schema

from typedrecord._models.classes import RecordClass, types_within
from typedrecord._models.core_schemas import (
    CLASS_NODES,
    Node,
    fields_of,
    function_of,
    nodes_in,
    rewritten,
    split,
)
from typedrecord._schema.problems import Unstorable
from typedrecord._types.annotations import Unwrapped, unwrap

_HOOK = "__get_pydantic_core_schema__"
_CLASSES = (*CLASS_NODES, "named-tuple")
_WITHOUT_JSON = ("is-instance", "is-subclass", "callable", "generator")
_TAKING_DATA = ("function-before", "function-plain", "function-wrap")
_OURS = ("pydantic", "typedrecord")
_VALIDATING_FIRST: Any = (BeforeValidator, PlainValidator, WrapValidator)
# Among these, each common type finds a value.
_SAMPLES: list[Any] = ["2000-01-02T03:04:05Z", "2000-01-02", "03:04", "1", [], {}]
_SAMPLES += ["https://example.com/", "127.0.0.1", "12345678-1234-4234-8234-123456789012"]


class Formless(Unstorable):
    """An annotation that has no stored form by itself."""


class FieldAdapter:
    """Like a TypeAdapter, for one field. `problem` is why its annotation would not do.

    Raises that problem if no record could be stored even so.

    Attributes:
        takes_data: whether the field's first validator takes the parsed JSON. The class is then
            given that, and not the object, which it might not take.
        remedy: what to do about a value of a type that JSON cannot hold, if the field takes any.
    """

    def __init__(
        self,
        declared: RecordClass,
        name: str,
        problem: Formless | None = None,
        may_be_absent: bool = True,
    ) -> None:
        problem = problem or Formless("it has no stored form", "use Via(...)")
        if not getattr(declared.cls, "__pydantic_complete__", True):
            raise problem
        top, definitions = split(declared.adapter.core_schema)
        around = nodes_in(top, definitions, enters=_is_no_class)
        own = next((node for node in around if node["type"] in _CLASSES), {})
        if name not in (fields := fields_of(own)):
            raise problem
        node = rewritten(fields[name]["schema"], partial(_standing_alone, declared), _is_no_class)
        inside = list(nodes_in(node, definitions, of_json=True))
        if any(getattr(function_of(one), "__name__", "") == "import_string" for one in inside):
            raise problem
        first = node
        while first["type"] in ("default", "nullable", "function-after"):
            may_be_absent |= first["type"] == "nullable" or "default" in first
            first = first["schema"]
        if first["type"] in _WITHOUT_JSON and not may_be_absent:
            raise problem
        first = first.get("items_schema", first) if first["type"] == "list" else first
        self.takes_data = first["type"] in _TAKING_DATA
        self.remedy = None
        if any(one["type"] in _WITHOUT_JSON for one in inside):
            offer = problem.override and f", or give codec_for overrides={{{problem.override}}}"
            self.remedy = f"{problem}{offer or ''}"
        named = {one["schema_ref"] for one in inside if one["type"] == "definition-ref"}
        used: list[Any] = [definitions[ref] for ref in sorted(named)]
        self.core_schema = core_schema.definitions_schema(node, used) if used else node
        config: Any = {"ser_json_inf_nan": "constants", **own.get("config", {})}
        self.validator = SchemaValidator(self.core_schema, config)
        self.serializer = SchemaSerializer(self.core_schema, config)


def _is_no_class(node: Node) -> bool:
    return node["type"] not in _CLASSES


def _standing_alone(declared: RecordClass, node: Node) -> Node:
    """A serializer that is a method gets an empty instance, since a binding has only the value."""
    serializer = node.get("serialization", {})
    if not serializer.get("is_field_serializer"):
        return node
    function = partial(serializer["function"], declared.cls.__new__(declared.cls))
    return node | {
        "serialization": serializer | {"function": function, "is_field_serializer": False}
    }


def takes_only_json(declared: RecordClass, name: str, parts: Unwrapped) -> bool:
    """Whether a field's validator takes its JSON and breaks on its value, as `fromisoformat` does.

    A validator that only refuses the samples shows nothing, since it may take other values.
    """
    decorators = getattr(declared.cls, "__pydantic_decorators__", None)
    methods = [one.info for one in decorators.field_validators.values()] if decorators else []
    has_method = any(one.mode != "after" and name in one.fields for one in methods)
    with suppress(Exception):  # The user's code, given a value that it never expected.
        if samples := _samples_of(parts, has_method):
            field = FieldAdapter(declared, name)
            validate = field.validator.validate_python
            data = field.serializer.to_python(samples[0], mode="json", warnings=False)
            if data != samples[0] and all(_breaks(validate, sample) for sample in samples):
                return isinstance(validate(data), parts.origin)
    return False


def _samples_of(parts: Unwrapped, has_validator: bool = False) -> list[Any]:
    """Some values of a standard type, if a validator is the first to see them."""
    if not (has_validator or parts.marker(_VALIDATING_FIRST)):
        items = get_args(parts.type) if parts.origin is list else ()
        return [[sample] for item in items for sample in _samples_of(unwrap(item))]
    module, samples = parts.origin.__module__, []
    if module.partition(".")[0] in sys.stdlib_module_names or module == "pydantic.networks":
        validate = TypeAdapter(parts.origin).validate_python
        for data in _SAMPLES:
            with suppress(ValueError):
                samples.append(validate(copy.copy(data)))
    return samples


def _breaks(validate: Callable[[Any], Any], value: Any) -> bool:
    try:
        validate(value)
    except (TypeError, AttributeError):
        return True
    return False


def has_hooked_times(parts: Unwrapped) -> bool:
    """Whether another package's marker replaces the core schema of a date or a time in it."""
    times = (one for one in types_within(parts) if one.origin in (date, datetime, time))
    hooks = (type(item) for one in times for item in one.metadata if hasattr(item, _HOOK))
    return any(hook.__module__.partition(".")[0] not in _OURS for hook in hooks)
