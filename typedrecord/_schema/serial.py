"""A schema's JSON form. Files keep it, so a change needs a new version and a golden file."""

import json
from dataclasses import replace
from typing import Any

from typedrecord._errors import SchemaError, describe
from typedrecord._faults import brief
from typedrecord._schema import nodes
from typedrecord._schema.nodes import freeze, from_json_value, to_json_value
from typedrecord._schema.problems import check_depth, too_deep
from typedrecord._types.elements import ELEMENTS
from typedrecord._types.encodings import ENCODINGS

FORMAT = "typedrecord.schema"
VERSIONS = (1, 2, 3)
_MAX_TUPLE_ITEMS = 100_000


def to_json(root: nodes.Struct, closed: bool) -> str:
    unknown_keys = "forbid" if closed else "ignore"
    document = {"format": FORMAT, "version": VERSIONS[-1], "unknown_keys": unknown_keys}
    return json.dumps(document | {"record": _dump(root)}, indent=2)


def from_json(text: str | bytes) -> tuple[nodes.Struct, bool]:
    """Return the record's node, and whether unknown keys are an error."""
    try:
        document = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise SchemaError(f'this JSON is not a schema: it lacks "format": "{FORMAT}"')
        if (version := document.get("version")) not in VERSIONS:
            raise SchemaError(
                f"the schema's format version is {brief(version)}, and this release reads up to "
                f"version {VERSIONS[-1]}: upgrade typedrecord"
            )
        policy = _one_of(document["unknown_keys"], ("forbid", "ignore"))
        root = _expect(_load(document["record"]), nodes.Struct)
        check_depth(root)
        # A huge tuple takes a few bytes of JSON, but an annotation for every item.
        sizes = [node.size for node, _ in nodes.nodes_in(root) if isinstance(node, nodes.Fixed)]
        if sum(map(abs, sizes)) > _MAX_TUPLE_ITEMS:
            raise ValueError(f"its tuples have more than {_MAX_TUPLE_ITEMS:,} items in all")
        return replace(root, predates_companions=version in (1, 2)), policy == "forbid"
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise SchemaError(f"the schema is not JSON: {describe(error)}") from None
    except KeyError as error:
        raise SchemaError(f"the schema is damaged: an entry lacks {error}") from None
    except RecursionError:
        raise too_deep("the schema") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise SchemaError(f"the schema is damaged: {describe(error)}") from None


def _dump(node: nodes.Node) -> dict[str, Any]:
    entry: dict[str, Any]
    match node:
        case nodes.Scalar():
            entry = {"type": node.element, "choices": to_json_value(node.choices)}
        case nodes.Fixed():
            entry = {"type": "fixed", "size": node.size, "item": _dump(node.item)}
        case nodes.Tensor():
            entry = {"type": "tensor", "dtype": node.dtype, "shape": node.dims}
            entry |= {"encoding": node.encoding, "shape_key": node.shape_key}
        case nodes.Many():
            entry = {"type": node.container, "steps": node.steps or None, "item": _dump(node.item)}
            entry["size_name"] = node.size_name
        case nodes.Maybe():
            entry = {"type": "optional", "item": _dump(node.item)}
        case nodes.Struct():
            entry = {"type": "model", "name": node.name, "fields": [*map(_dump_field, node.fields)]}
            entry["extra"] = "allow" if node.keeps_extras else None
            entry["hide_input_in_errors"] = node.hides_input or None
        case nodes.Union():
            entry = {"type": "union", "tag": node.tag, "members": [*map(_dump, node.members)]}
    declared = getattr(node, "constraints", nodes.UNCONSTRAINED).declared()
    entry["constraints"] = to_json_value(declared) or None
    return {name: value for name, value in entry.items() if value is not None}


def _dump_field(field: nodes.Field) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": field.name, "key": field.key, "value": _dump(field.type)}
    entry |= {"excluded": True} if field.excluded else {}
    entry |= {} if field.join is None else {"join": field.join}
    entry |= {"row_lengths": field.row_lengths} if field.row_lengths else {}
    entry |= {"aliases": field.aliases} if field.aliases else {}
    if field.default is not None:
        return entry | {"default": json.loads(field.default)}
    return entry | {"computed_default": True} if field.computed else entry


def _load(entry: dict[str, Any]) -> nodes.Node:
    kind = entry["type"]
    limits = from_json_value(entry.get("constraints", {}))
    if "shape" in limits:
        limits["shape"] = tuple(limits["shape"])
    constraints = nodes.Constraints(**limits)
    match kind:
        case "fixed":
            return nodes.Fixed(_expect(_load(entry["item"]), nodes.Scalar), entry["size"])
        case "tensor":
            return nodes.Tensor(
                _one_of(entry["dtype"], nodes.DTYPES),
                tuple(None if isinstance(dim, str) else dim for dim in entry["shape"]),
                _one_of(entry["encoding"], tuple(ENCODINGS)),
                entry.get("shape_key"),
                constraints,
                nodes.names_among(entry["shape"]),
            )
        case "list" | "tuple" | "set" | "frozenset" | "dict" | "array":
            steps, size_name = entry.get("steps", False), entry.get("size_name")
            return nodes.Many(_load(entry["item"]), kind, steps, constraints, size_name)
        case "optional":
            return nodes.Maybe(_load(entry["item"]))
        case "model":
            name = _expect(entry["name"], str)
            keeps_extras = _one_of(entry.get("extra", "ignore"), ("ignore", "allow")) == "allow"
            hides_input = _expect(entry.get("hide_input_in_errors", False), bool)
            fields = tuple(map(_load_field, entry["fields"]))
            return nodes.Struct(name, fields, keeps_extras, hides_input)
        case "union":
            members = (_expect(_load(member), nodes.Struct) for member in entry["members"])
            return nodes.Union(entry["tag"], tuple(members))
    choices = tuple(from_json_value(entry["choices"])) if "choices" in entry else None
    return nodes.Scalar(_one_of(kind, tuple(ELEMENTS)), constraints, choices)


def _load_field(entry: dict[str, Any]) -> nodes.Field:
    name = entry["name"]
    if not (name.isidentifier() or name.isdecimal()) or name.startswith("_"):
        raise ValueError(f"{brief(name)} cannot be a field's name")
    default = freeze(from_json_value(entry["default"])) if "default" in entry else None
    key, computed = _expect(entry["key"], str), entry.get("computed_default", False)
    join = _expect(entry["join"], str) if "join" in entry else None
    lengths, aliases = (
        tuple(_expect(one, str) for one in _expect(entry.get(option, []), list))
        for option in ("row_lengths", "aliases")
    )
    excluded = _expect(entry.get("excluded", False), bool)
    node = _load(entry["value"])
    return nodes.Field(name, key, node, default, computed, excluded, join, lengths, aliases)


def _expect(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"expected a {kind.__name__}, found {brief(value)}")
    return value


def _one_of(value: Any, known: tuple[str, ...]) -> Any:
    if value not in known:
        raise ValueError(f"{brief(value)} is not one of {', '.join(known)}")
    return value
