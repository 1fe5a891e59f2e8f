"""Builds a faster validator for readers, without the checks that reading has already made.

`Float32`, `Int64` and `Array` each give pydantic a Python function to call for every value, and a
bound behind such a function needs one more. A value that comes from the wire has its type, dtype
and shape for certain, so a reader can do without them all.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic_core import SchemaValidator

from typedrecord._models.core_schemas import failing_fast
from typedrecord._models.demands import function_of, is_ours, limit_of, nodes_in
from typedrecord._types.aliases import is_array_schema
from typedrecord._types.elements.base import BOUNDS

# The nodes of a core schema that pass their input on unchanged, and where their children are.
_CHILDREN = {
    **dict.fromkeys(("model", "dataclass", "nullable", "default", "function-after"), ("schema",)),
    **dict.fromkeys(("model-field", "dataclass-field", "typed-dict-field"), ("schema",)),
    **dict.fromkeys(("model-fields", "dataclass-args", "typed-dict"), ("fields",)),
    **dict.fromkeys(("list", "tuple", "set", "frozenset"), ("items_schema",)),
    "dict": ("keys_schema", "values_schema"),
    "tagged-union": ("choices",),
}


def lean_validator(schema: Any, fails_fast: bool) -> SchemaValidator | None:
    """Return a validator for values that come straight from the wire.

    Returns None if nothing can be left out of the core schema, or if this pydantic cannot do it.
    """
    definitions = {each["ref"]: each for each in schema.get("definitions", ())}
    root = schema["schema"] if definitions else schema
    lean = _lean(root, definitions, ())
    validates_defaults = any(n.get("config", {}).get("validate_default") for n in nodes_in(schema))
    if lean is root or validates_defaults:
        return None
    whole = schema | {"schema": lean} if definitions else lean
    try:  # The last argument stops pydantic from using each class's own full validator.
        return SchemaValidator(failing_fast(whole) if fails_fast else whole, None, False)
    except TypeError:  # An older pydantic has no such argument.
        return None


def calls_the_user(schema: Any) -> bool:
    """Whether validating runs code that is neither pydantic's bounds nor ours."""
    functions = (
        node["function"] for node in nodes_in(schema) if node["type"] in ("no-info", "with-info")
    )
    has_hooks = any(node.get("custom_init") or node.get("post_init") for node in nodes_in(schema))
    return has_hooks or not all(is_ours(function) or limit_of(function) for function in functions)


def _lean(schema: Any, definitions: Mapping[str, Any], within: tuple[str, ...]) -> Any:
    """Return a core schema without our own checks, or the very same object if it has none."""
    if isinstance(schema, list) or not isinstance(schema.get("type"), str):
        items = list(schema.values()) if isinstance(schema, dict) else schema
        lean = [_lean(item, definitions, within) for item in items]
        if all(new is old for new, old in zip(lean, items, strict=True)):
            return schema
        return dict(zip(schema, lean, strict=True)) if isinstance(schema, dict) else lean
    kind, function = schema["type"], function_of(schema)
    if kind == "definition-ref" and (ref := schema["schema_ref"]) not in within:
        lean = _lean(definitions[ref], definitions, (*within, ref))
        return schema if lean is definitions[ref] else lean
    if is_array_schema(schema):
        return {"type": "any"}
    wraps = kind in ("function-after", "function-before")
    if wraps and is_ours(function) and _is_from_the_wire(schema["schema"]):
        return _lean(schema["schema"], definitions, within)
    if schema.get("validate_default"):  # A default has not been through the wire.
        return schema
    children = {
        key: _lean(schema[key], definitions, within)
        for key in _CHILDREN.get(kind, ())
        if key in schema
    }
    limit = limit_of(function) if kind == "function-after" else None
    if limit and _takes(children["schema"], *limit):
        return children["schema"] | dict([limit])
    if all(child is schema[key] for key, child in children.items()):
        return schema
    return {key: value for key, value in schema.items() if key != "ref"} | children


def _takes(schema: Any, name: str, bound: Any) -> bool:
    """Whether the node can test this bound itself."""
    is_exact = (schema["type"], type(bound)) in (("int", int), ("float", float), ("float", int))
    return is_exact and name in BOUNDS and name not in schema and abs(bound) <= 2**53


def _is_from_the_wire(schema: Any) -> bool:
    """Whether what a node returns is still the wire's value: no function of the user's made it."""
    return not calls_the_user(schema) and all(
        node["type"] != "definition-ref" for node in nodes_in(schema)
    )
