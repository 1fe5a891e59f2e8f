"""Pydantic's validation, seen from outside: what its errors mean, and when it can be skipped."""

from __future__ import annotations

from typing import Any

import numpy as np
from pydantic import TypeAdapter
from pydantic_core import ErrorDetails

from typedrecord._base.digits import as_written
from typedrecord._base.errors import printable
from typedrecord._base.fault import brief
from typedrecord._base.numbers import to_float32, to_int64, to_uint64
from typedrecord._types import aliases, markers

_BOUND_PHRASES = {
    "greater_than": "is not greater than",
    "greater_than_equal": "is less than",
    "less_than": "is not less than",
    "less_than_equal": "is greater than",
}


def explain(detail: ErrorDetails) -> str:
    """One of pydantic's errors, as a cause that shows the value."""
    value, context = detail["input"], detail.get("ctx", {})
    if detail["type"] in ("value_error", "assertion_error"):
        return printable(str(context.get("error") or detail["msg"]))
    shown = _shortest(value)
    if phrase := _BOUND_PHRASES.get(detail["type"]):
        (bound,) = context.values()
        if value != value:
            return f"nan cannot be compared with the bound {_shortest(bound)}"
        if isinstance(value, float) and isinstance(bound, int | float) and value != bound:
            with np.errstate(over="ignore"):
                if float(np.float32(bound)) == value:
                    return (
                        f"{bound} is rounded to float32, and {value!r} {phrase} {bound}: "
                        "widen the bound, or use Float64"
                    )
        on_the_bound = isinstance(value, float) and value == bound
        note = " (a float is checked after it is rounded to float32)" if on_the_bound else ""
        return f"{shown} {phrase} {printable(str(bound)).removesuffix('.0')}{note}"
    message = printable(detail["msg"])
    if message[1:2].islower():  # Not an acronym.
        message = message[0].lower() + message[1:]
    return f"{message}, got {shown}"


def _shortest(value: Any) -> str:
    return brief(as_written(value) if isinstance(value, float) else value)


_CONTAINERS = {"model", "model-fields", "model-field", "default", "nullable", "definitions"}
_TYPES = {"definition-ref", "list", "int", "float", "str", "bytes", "bool", "literal"}
_OUR_HOOKS = {
    *("lax-or-strict", "json-or-python"),
    *("function-plain", "function-before", "function-after"),
}
_CHILDREN = {"schema", "items_schema", "python_schema", "lax_schema", "strict_schema"}
_HARMLESS_KEYS = {
    *("type", "ref", "schema_ref", "metadata", "serialization", "json_schema", "strict", "cls"),
    *("generic_origin", "model_name", "computed_fields", "root_model", "frozen", "expected"),
    *("default", "default_factory", "default_factory_takes_data", "validation_alias"),
    *("serialization_alias", "serialization_exclude", "extra_behavior", "validate_default"),
}


# Each of these passes what a binding has lowered, and leaves it as it is.
_OUR_CHECKS = (to_float32, to_int64, to_uint64, *aliases.CHECKS, *markers.CHECKS)


def checks_only_types(adapter: TypeAdapter[Any]) -> bool:
    """Whether a record of the right types is sure to pass validation unchanged.

    Anything in pydantic's schema that is not known to be harmless counts against it.
    """
    pending: list[Any] = [adapter.core_schema]
    while pending:
        schema = pending.pop()
        if schema["type"] not in _CONTAINERS | _TYPES | _OUR_HOOKS:
            return False
        for key, value in schema.items():
            if key in _CHILDREN:
                pending.append(value)
            elif key in ("fields", "definitions"):
                pending += value.values() if key == "fields" else value
            elif not _harmless(key, value):
                return False
    return True


def runs_python(adapter: TypeAdapter[Any]) -> bool:
    """Whether validating may call a Python function."""

    def calls(schema: Any) -> bool:
        if isinstance(schema, list | tuple):
            return any(map(calls, schema))
        if not isinstance(schema, dict):
            return False
        hooks = (schema.get(key) for key in ("function", "custom_init", "post_init"))
        inside = (v for key, v in schema.items() if key not in ("serialization", "metadata"))
        return any(hooks) or any(map(calls, inside))

    return calls(adapter.core_schema)


def of_the_stored_members(details: list[ErrorDetails]) -> list[ErrorDetails]:
    """Without a discriminator, pydantic reports on every member of a union. The tag has already
    been checked, so a member whose Literal fails is one that was not stored."""
    others = {detail["loc"][:-1] for detail in details if detail["type"] == "literal_error"}
    own = [d for d in details if not any(d["loc"][:n] in others for n in range(len(d["loc"])))]
    return own or details


def _harmless(key: str, value: Any) -> bool:
    match key:
        case "function":
            function = getattr(value["function"], "func", value["function"])
            return getattr(function, "__func__", function) in _OUR_CHECKS
        case "config":
            return not any(name.startswith(("str_", "allow_inf_nan")) for name in value)
        case "custom_init":
            return not value
    return key in _HARMLESS_KEYS
