"""Pydantic's core schemas: looking through them, and building validators of altered copies."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic_core import PydanticOmit, SchemaValidator, ValidationError, core_schema

Node = dict[str, Any]
Place = tuple[str | int, ...]  # A path of keys and indices.

# Pydantic keeps an error for every bad item of a list, and each takes hundreds of times the byte
# that the item may be stored in. A longer payload needs a validator that bounds them.
FEW_ITEMS_BYTES = 4096
CLASS_NODES = ("model", "dataclass", "typed-dict")  # Each has a config of its own.
NODES_WITH_FIELDS = (*CLASS_NODES, "named-tuple")
OUR_PACKAGES = ("pydantic", "typedrecord")  # Their hooks and serializers hold no surprises.

_NOT_SCHEMAS = {"serialization", "metadata", "default", "config", "expected", "members"}
_DATA = ("str", "int", "float", "list", "typed-dict")
_ITEMS_OF = {
    **dict.fromkeys(("list", "tuple", "set", "frozenset", "deque"), ("items_schema",)),
    "dict": ("keys_schema", "values_schema"),
}


def split(schema: Any) -> tuple[Node, dict[str, Node]]:
    """Return a core schema's top node, and the nodes that its references name."""
    definitions = {each["ref"]: each for each in schema.get("definitions", ())}
    return schema["schema"] if schema["type"] == "definitions" else schema, definitions


def joined(top: Any, definitions: Mapping[str, Any]) -> Any:
    return core_schema.definitions_schema(top, [*definitions.values()]) if definitions else top


def nodes_in(
    schema: Any,
    definitions: Mapping[str, Node] | None = None,
    *,
    of_json: bool = False,
    enters: Callable[[Node], bool] = bool,
) -> Iterator[Node]:
    """Yield a node, those under each that it `enters`, and the `definitions` that they refer to.

    The nodes that only JSON goes through are left out, unless `of_json`.
    """
    pending, unvisited = [schema], dict(definitions or {})
    passed_over = _NOT_SCHEMAS if of_json else _NOT_SCHEMAS | {"json_schema"}
    while pending:
        part = pending.pop()
        if type(part) in (list, tuple):
            pending += part
        elif isinstance(part, dict) and not isinstance(part.get("type"), str):
            pending += part.values()
        elif isinstance(part, dict):
            yield part
            if enters(part):
                pending += (value for key, value in part.items() if key not in passed_over)
                pending.append(unvisited.pop(part.get("schema_ref", ""), None))


def rewritten(
    schema: Any, change: Callable[[Node], Node], enters: Callable[[Node], bool] = bool
) -> Any:
    """Return a copy of a core schema, with each node put through `change` after those inside it."""
    if type(schema) in (list, tuple):
        return type(schema)(rewritten(item, change, enters) for item in schema)
    if not isinstance(schema, dict):
        return schema
    if not isinstance(schema.get("type"), str):
        return {key: rewritten(value, change, enters) for key, value in schema.items()}
    inside = schema.keys() - _NOT_SCHEMAS if enters(schema) else ()
    return change(schema | {key: rewritten(schema[key], change, enters) for key in inside})


def has_no_fields(node: Node) -> bool:
    return node["type"] not in NODES_WITH_FIELDS


def fields_of(node: Node) -> dict[str, Node]:
    """Return the node of each field of a class, by the name of its attribute."""
    if node.get("root_model"):
        return {"root": {"type": "model-field", "schema": node["schema"]}}
    node = node.get("schema", node)
    while "fields" not in node and "schema" in node:  # Past the validators that run first.
        node = node["schema"]
    fields = node.get("fields", {})
    return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}


def places_in(schema: Any) -> dict[tuple[Any, str], list[Place]]:
    """By class and attribute, where each use of the class first looks for the field."""
    found: dict[tuple[Any, str], list[Place]] = {}
    for node in nodes_in(schema):
        by_alias = node.get("config", {}).get("validate_by_alias", True)
        for name, field in fields_of(node).items() if node["type"] in NODES_WITH_FIELDS else ():
            path = field.get("validation_alias", name) if by_alias else name
            if isinstance(path, list) and isinstance(path[0], list):  # Several choices.
                path = path[0]
            place = tuple(path) if isinstance(path, list) else (path,)
            found.setdefault((node.get("cls"), name), []).append(place)
    return found


def function_of(node: Node) -> Any:
    """The function of a validator's node, or None for any other node."""
    holder = node.get("function")
    return holder.get("function") if isinstance(holder, dict) else None


def has_custom_serializer(node: Node) -> bool:
    """Whether this node has a serializer that is neither pydantic's nor ours, or `exclude_if`."""
    function = node.get("serialization", {}).get("function")
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    is_ours = package in OUR_PACKAGES and not isinstance(function, type)  # Such as SecretStr.
    return not (function is None or is_ours) or "serialization_exclude_if" in node


def input_of(node: Node) -> Node:
    """The node of the data that a custom type is made from, if it takes only that. Or else `node`.

    Such a type refuses its own instances, so the class around it must be given the data.
    """
    first = node
    while first["type"] in ("function-after", "chain"):
        first = first["schema"] if "schema" in first else first["steps"][0]
    return first if first["type"] in _DATA and has_custom_serializer(node) else node


def validator_for(schema: Any, config: Any = None, *, fails_fast: bool = False) -> SchemaValidator:
    """Build the validator of an altered schema. With `fails_fast`, a list stops at a bad item."""
    if fails_fast:
        fast = {"fail_fast": True}
        schema = rewritten(schema, lambda node: node | fast if node["type"] in _ITEMS_OF else node)
    # The last argument stops pydantic from using each class's own, unaltered validator.
    return SchemaValidator(_with_aliases_in_classes(schema), config, False)


def _with_aliases_in_classes(schema: Any) -> Any:
    """Give a copy of the type aliases, such as JsonValue, to each class whose config checks values.

    A definition takes the config of the place where it stands, and not of the class that uses it.
    """
    definitions, numbers = split(schema)[1], itertools.count()

    def is_no_class(node: Node) -> bool:
        return node["type"] not in CLASS_NODES

    aliases = {
        ref: node
        for ref, node in definitions.items()
        if all(map(is_no_class, nodes_in(node, definitions)))
    }

    def with_copies(node: Node) -> Node:
        checks = any(name.startswith(("str_", "allow_inf_nan")) for name in node.get("config", ()))
        if not checks or "schema" not in node:
            return node
        number = next(numbers)

        def renamed(one: Node) -> Node:
            names = (name for name in ("ref", "schema_ref") if one.get(name) in aliases)
            return one | {name: f"{number}:{one[name]}" for name in names}

        copies: list[Any] = [*aliases.values()]
        inside = core_schema.definitions_schema(node["schema"], copies)
        return node | {"schema": rewritten(inside, renamed, is_no_class)}

    return rewritten(schema, with_copies) if aliases else schema


class CappedValidator:
    """Validates one record. After `most` errors it drops bad items, and counts their errors."""

    def __init__(self, schema: Any, most: int) -> None:
        self.unlisted = 0
        self._room = most
        self.validate_python = validator_for(rewritten(schema, self._watching)).validate_python

    def _watching(self, node: Node) -> Node:
        def watched(item: Any) -> Any:
            if isinstance(item, list):
                return list(map(watched, item))
            return core_schema.no_info_wrap_validator_function(self._validate_item, item)

        names = _ITEMS_OF.get(node["type"], ())
        return node | {name: watched(node[name]) for name in names if name in node}

    def _validate_item(self, item: Any, validate: Callable[[Any], Any]) -> Any:
        room = self._room
        try:
            return validate(item)
        except ValidationError as error:
            if room > 0:
                self._room = room - error.error_count()  # Which has those of the lists inside.
                raise
            self.unlisted += error.error_count()
        raise PydanticOmit
