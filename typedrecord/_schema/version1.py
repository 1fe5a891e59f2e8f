"""What version 1 of the JSON form can say. Anything else is written as version 2.

The first release reads only version 1. It would call a schema damaged for an entry that it does
not know, or misread it, whereas for a later version it asks to be upgraded. So these lists never
grow.
"""

from __future__ import annotations

from typing import Any

_ELEMENTS = {
    *("int", "uint64", "bool", "float", "float32", "float64", "str", "bytes", "json", "uuid"),
    *("decimal", "path", "datetime", "naive_datetime", "date", "time", "timedelta"),
}
_DTYPES = {
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
}
_CONSTRAINTS = {
    *("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern"),
    *("allow_inf_nan", "max_digits", "decimal_places", "strip_whitespace", "to_lower", "to_upper"),
}
_NODE_MEMBERS = {
    *("type", "constraints", "choices", "size", "item", "steps", "name", "fields", "tag"),
    *("members", "dtype", "shape", "encoding", "shape_key"),
}
_FIELD_MEMBERS = {"name", "key", "value", "default", "computed_default"}
_CHANNELS = {("png", "uint8"): (1, 2, 3, 4), ("png", "uint16"): (1,), ("jpeg", "uint8"): (1, 3)}

_Json = dict[str, Any]


def can_express(node: _Json, in_list: bool = False) -> bool:
    """`in_list` says whether the node is inside a list other than a feature list."""
    if not (node.keys() <= _NODE_MEMBERS and node.get("constraints", {}).keys() <= _CONSTRAINTS):
        return False
    item: _Json = node.get("item", {})
    match node["type"]:
        case "model":
            return all(_can_express_field(field, in_list) for field in node["fields"])
        case "union":
            return all(can_express(member, in_list) for member in node["members"])
        case "optional":
            is_told = not _varies(item) if in_list else _always_stored(item)
            return is_told and can_express(item, in_list)
        case "list" | "tuple" | "array":
            is_flat = not node.get("steps")
            return not (is_flat and item["type"] == "optional") and can_express(item, is_flat)
        case "set" | "frozenset" | "fixed":
            return item["type"] in _ELEMENTS and can_express(item)
        case "dict":
            scalars = all(field["value"]["type"] in _ELEMENTS for field in item["fields"])
            return scalars and not node.get("steps") and can_express(item)
        case "tensor":
            return _can_express_array(node)
    return node["type"] in _ELEMENTS


def _can_express_field(field: _Json, in_list: bool) -> bool:
    is_known = field.keys() <= _FIELD_MEMBERS and field["name"].isidentifier()
    return is_known and can_express(field["value"], in_list)


def _can_express_array(node: _Json) -> bool:
    if node["dtype"] not in _DTYPES or any(isinstance(dim, str) for dim in node["shape"]):
        return False
    if channels := _CHANNELS.get((node["encoding"], node["dtype"])):
        return all(dim is None or dim in channels for dim in node["shape"][2:])
    return node["encoding"] in ("values", "raw", "tensor")


def _varies(node: _Json) -> bool:
    if node["type"] == "tensor":
        return node["encoding"] == "values" and None in node["shape"]
    return "item" in node and node["type"] != "fixed"


def _always_stored(node: _Json) -> bool:
    if node["type"] == "model":
        return any(_always_stored(field["value"]) for field in node["fields"])
    return bool(node["type"] != "optional")
