"""Altered copies of pydantic's core schemas, and the validators that bound a record's faults.

Pydantic keeps an error for every bad item of a list, and each takes hundreds of times the byte
that the item may be stored in.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic_core import PydanticOmit, SchemaValidator, ValidationError, core_schema

Node = dict[str, Any]

FEW_ITEMS_BYTES = 4096  # A longer payload may have too many bad items to keep an error for each.
CLASS_NODES = ("model", "dataclass", "typed-dict")

_NOT_SCHEMAS = ("serialization", "metadata", "default", "config", "expected", "members")
_ITEMS_OF = {
    **dict.fromkeys(("list", "tuple", "set", "frozenset", "deque"), ("items_schema",)),
    "dict": ("keys_schema", "values_schema"),
}


def rewritten(schema: Any, change: Callable[[Node], Node]) -> Any:
    """Return a copy of a core schema, with each node put through `change` after those inside it."""
    if type(schema) in (list, tuple):
        return type(schema)(rewritten(item, change) for item in schema)
    if not isinstance(schema, dict):
        return schema
    is_node = isinstance(schema.get("type"), str)
    copy = {
        key: value if is_node and key in _NOT_SCHEMAS else rewritten(value, change)
        for key, value in schema.items()
    }
    return change(copy) if is_node else copy


def node_types(schema: Any) -> set[str]:
    found = set()

    def note(node: Node) -> Node:
        found.add(node["type"])
        return node

    rewritten(schema, note)
    return found


def nodes_inside(schema: Any, definitions: Mapping[str, Node]) -> Iterator[Node]:
    """Yield a node and those under it, through references, down to the nodes of classes."""
    pending, unvisited = [schema], dict(definitions)
    while pending:
        part = pending.pop()
        if type(part) in (list, tuple):
            pending += part
        elif isinstance(part, dict) and not isinstance(part.get("type"), str):
            pending += part.values()
        elif isinstance(part, dict):
            yield part
            if part["type"] not in CLASS_NODES:
                pending += (part[key] for key in part.keys() - {*_NOT_SCHEMAS, "definitions"})
                pending.append(unvisited.pop(part.get("schema_ref", ""), None))


def fields_of(node: Node) -> dict[str, Node]:
    """Return the node of each field of a class, by the name of its attribute."""
    if node.get("root_model"):
        return {"root": {"type": "model-field", "schema": node["schema"]}}
    node = node.get("schema", node)
    while "fields" not in node and "schema" in node:  # Past the validators that run first.
        node = node["schema"]
    fields = node.get("fields", {})
    return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}


def _validator(schema: Any, config: Any = None) -> SchemaValidator:
    try:  # The last argument stops pydantic from using each class's own, unaltered validator.
        return SchemaValidator(schema, config, False)
    except TypeError:  # An older pydantic has no such argument.
        return SchemaValidator(schema, config)


def failing_fast(schema: Any) -> Any:
    """Return a core schema whose lists stop at their first bad item."""
    return rewritten(schema, lambda n: n | {"fail_fast": True} if n["type"] in _ITEMS_OF else n)


def fast_failing_validator(schema: Any, config: Any = None) -> SchemaValidator:
    return _validator(failing_fast(schema), config)


class CappedValidator:
    """Validates one record. After `most` errors it drops bad items, and counts their errors."""

    def __init__(self, schema: Any, most: int) -> None:
        self.unlisted = 0
        self._room = most
        self.validate_python = _validator(rewritten(schema, self._watching_items)).validate_python

    def _watching_items(self, node: Node) -> Node:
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


def nodes_in(schema: Any, of_json: bool = False) -> Iterator[Node]:
    """Yield each node of a core schema that validates, not following references.

    Those that only JSON goes through are left out, unless `of_json`.
    """
    if isinstance(schema, list | tuple):
        for item in schema:
            yield from nodes_in(item, of_json)
    elif isinstance(schema, dict):
        is_node = isinstance(schema.get("type"), str)
        if is_node:
            yield schema
        for key, value in schema.items():
            is_aside = key in ("serialization", "metadata", "default")
            if not (is_node and (is_aside or (key == "json_schema" and not of_json))):
                yield from nodes_in(value, of_json)
