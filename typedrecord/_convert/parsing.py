"""The rows of a table as the payloads of a model's records."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from typedrecord._base.digits import fits_float32, shortest_float32
from typedrecord._base.errors import DecodeError, EncodeError
from typedrecord._base.fault import Fault, as_fault, brief, each, spell
from typedrecord._base.numbers import to_array, to_float32
from typedrecord._codec.model import ModelCodec
from typedrecord._convert import scalars
from typedrecord._convert.cells import NOT_AVAILABLE, Cell, loosely
from typedrecord._convert.jsonlines import parse_json
from typedrecord._convert.rows import Row, Table, remark
from typedrecord._convert.scalars import Parse, mismatch
from typedrecord._reader.faults import Report
from typedrecord._schema import nodes
from typedrecord._types.markers import fit_shape

Path = tuple[str, ...]

_ABSENT: Any = object()


class Names:
    """Finds the field that a column stands for: by its dotted path or its key, then loosely.

    The fields of an inferred model have the columns' very names as keys, so only those count.
    """

    def __init__(self, struct: nodes.Struct, is_inferred: bool = False) -> None:
        found = list(_paths(struct, (), ""))
        spellings = [(key, path) for path, key in found] + [(".".join(p), p) for p, _ in found]
        if is_inferred:
            spellings = [(field.key, (field.name,)) for field in struct.fields]
        self._exact = dict(spellings)
        self._loose: dict[str, set[Path]] = {}
        for spelling, path in spellings:
            self._loose.setdefault(loosely(spelling), set()).add(path)
        self.find = functools.lru_cache(maxsize=1 << 15)(self._find)

    def _find(self, label: str) -> Path | None:
        similar = self._loose.get(loosely(label), ())
        return self._exact.get(label) or (min(similar) if len(similar) == 1 else None)


def _paths(struct: nodes.Struct, above: Path, prefix: str) -> Iterator[tuple[Path, str]]:
    for field in struct.fields:
        path, key = (*above, field.name), "/".join(filter(None, (prefix, field.key)))
        yield path, key
        if isinstance(inner := _required(field.type), nodes.Struct):
            yield from _paths(inner, path, key)


def _required(node: nodes.Node) -> nodes.Node:
    return node.item if isinstance(node, nodes.Maybe) else node


class _Spread(dict[str, Any]):
    """A nested model whose fields came as columns of their own."""


def payloads_of(
    table: Table, codec: ModelCodec[Any], report: Report, is_inferred: bool
) -> Iterator[bytes]:
    """A row that does not fit goes to `report`, with its line and column."""
    root = codec._schema._root
    parse = _Parsers(table, codec._schema._closed, is_inferred).of(root, "")
    names = Names(root, is_inferred)
    for row in table.rows(report):
        try:
            payload = codec.pack(codec._build(parse(row.values)))
        except Fault as fault:
            report(_row_error(row, names, spell(fault.path), fault.cause))
        except RecursionError:
            report(table.error(row.number, "a value is nested too deeply"))
        except EncodeError as error:
            report(_row_error(row, names, error.field or "", error.args[0]))
        else:
            yield payload


def _row_error(row: Row, names: Names, field: str, cause: str) -> DecodeError:
    for label in row.values:
        path = ".".join(names.find(label) or ())
        if path and re.match(rf"{re.escape(path)}($|[.\[])", field):
            inside = f"at {field}: " * (field != path)
            return row.table.error(row.number, inside + cause, label)
    return row.table.error(row.number, f"field {field!r}: {cause}" if field else cause)


class _Parsers:
    """Builds, for each node, the function from a table's value to its plain value."""

    def __init__(self, table: Table, closed: bool, is_inferred: bool) -> None:
        self._table = table
        self._closed = closed
        self._is_inferred = is_inferred
        self._remarked: set[tuple[str, str]] = set()

    def of(self, node: nodes.Node, path: str) -> Parse:
        match node:
            case nodes.Scalar():
                return self._scalar(node, path)
            case nodes.Maybe():
                inner = self.of(node.item, path)
                return lambda value: None if value is None else inner(value)
            case nodes.Tensor():
                parse = self._tensor(node, path)
            case nodes.Many(container="dict", item=nodes.Struct(fields=(keys, values))):
                parse = self._mapping(self.of(keys.type, path), self.of(values.type, path))
            case nodes.Many() | nodes.Fixed():
                parse = functools.partial(_items, self.of(node.item, path))
            case nodes.Struct():
                parse = self._struct(node, path)
            case nodes.Union():
                parse = self._union(node, path)
        return lambda value: parse(parse_json(value) if isinstance(value, Cell) else value)

    def _scalar(self, node: nodes.Scalar, path: str) -> Parse:
        if node.stored_as.kind == "float":
            return self._float32(path)
        parse = scalars.parser_for(node.stored_as, self._table.is_typed)
        if node.stored_as.text and (choices := node.choices):
            return lambda value: parse(value) if value in choices else parse(value).strip()
        return parse

    def _float32(self, path: str) -> Parse:
        def parse(value: Any) -> float:
            number = scalars.parse_number(value)
            rounded = to_float32(scalars.as_float(number))
            if ("rounds", path) not in self._remarked and not fits_float32(number):
                self._remark(
                    ("rounds", path),
                    f"field {path!r} is a float32, so {number} is rounded to "
                    f"{shortest_float32(rounded)}: declare Float64 to keep every digit",
                )
            return rounded

        return parse

    def _remark(self, topic: tuple[str, str], message: str) -> None:
        if topic not in self._remarked and len(self._remarked) < 1000:
            self._remarked.add(topic)
            remark(self._table.name, message)

    def _tensor(self, node: nodes.Tensor, path: str) -> Parse:
        dtype = np.dtype(node.dtype)
        by_kind = {"b": scalars.parse_bool, "f": scalars.parse_float, "c": scalars.parse_complex}
        is_float32 = node.dtype == "float32"
        leaf = self._float32(path) if is_float32 else by_kind.get(dtype.kind, scalars.parse_int)

        def nested(value: Any) -> Any:
            return each(nested, value) if isinstance(value, list) else leaf(value)

        def parse(value: Any) -> Any:
            match value:
                case {"shape": list(shape)} if 0 in shape:
                    return fit_shape(np.zeros(each(scalars.parse_int, shape), dtype), node.shape)
            return fit_shape(to_array(nested(value), dtype), node.shape)

        return parse

    def _mapping(self, parse_key: Parse, parse_value: Parse) -> Parse:
        def parse_entry(entry: Any) -> dict[str, Any]:
            match entry:
                case [key, value] | {"keys": key, "values": value}:
                    return {"keys": parse_key(key), "values": parse_value(value)}
            raise mismatch("a key and a value", entry)

        return lambda value: _items(
            parse_entry, list(value.items()) if isinstance(value, dict) else value
        )

    def _union(self, node: nodes.Union, path: str) -> Parse:
        members = {
            tag: (Names(member), self._struct(member, path))
            for member in node.members
            for tag in node.tags_of(member)
        }
        first = node.members[0]
        tag_names, parse_tag = Names(first), self.of(first.field(node.tag).type, path)
        qualifier = re.compile("|".join(rf"^{re.escape(one.name)}\." for one in node.members))

        def parse(value: Any) -> Any:
            labels = value if isinstance(value, dict) else ()
            label = next((key for key in labels if tag_names.find(key) == (node.tag,)), None)
            if label is None:
                raise mismatch(f"an object with {node.tag!r}", value)
            if (tag := parse_tag(value[label])) not in members:
                raise Fault(f"{brief(tag)} is not one of {brief(list(members))}").under(node.tag)
            names, parse_member = members[tag]
            # Parquet has every member's fields, some as Member.field, and the others' are null.
            given = [(qualifier.sub("", key), item) for key, item in value.items()]
            nulls = {key: None for key, item in given if item is None and names.find(key)}
            return parse_member(nulls | {key: item for key, item in given if item is not None})

        return parse

    def _struct(self, node: nodes.Struct, path: str) -> Parse:
        names = Names(node, self._is_inferred)
        inside = {field.name: f"{path}.{field.name}".lstrip(".") for field in node.fields}
        fields = [(field, self.of(field.type, inside[field.name])) for field in node.fields]

        def parse(value: Any) -> dict[str, Any]:
            if isinstance(value, tuple):
                value = dict(zip(("keys", "values"), value, strict=False))
            if not isinstance(value, dict):
                raise mismatch("an object", value)
            given: dict[str, Any] = {}
            for label, item in value.items():
                if (found := names.find(label)) is not None:
                    _place(given, found, item, label)
                else:
                    self._pass_over(label, path)
            plain = {}
            for field, parse_field in fields:
                try:
                    item = _settle(field, given.get(field.name, _ABSENT), value)
                    if item is not _ABSENT:
                        plain[field.name] = parse_field(item)
                except (ValueError, Fault) as error:
                    raise as_fault(error).under(field.name) from None
            return plain

        return parse

    def _pass_over(self, label: str, path: str) -> None:
        what = f"{label!r} in {path}" if path else f"column {label!r}"
        if self._closed and not path:
            raise Fault(f"the model has no field for {what}, and forbids others")
        self._remark((path, label), f"the model has no field for {what}, so it is left out")


def _items(parse: Parse, value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise mismatch("a list", value)
    return each(parse, value)


def _place(given: dict[str, Any], path: Path, value: Any, label: str) -> None:
    name, rest = path[0], ".".join(path[1:])
    holder = given.setdefault(name, _Spread()) if rest else given
    if (rest and not isinstance(holder, _Spread)) or (rest or name) in holder:
        raise Fault(f"{label!r} and another column both stand for this field").under(*path)
    holder[rest or name] = value


def _settle(field: nodes.Field, value: Any, row: dict[str, Any]) -> Any:
    """What to parse for a field, given that tables have many ways to hold nothing."""
    node, is_optional = _required(field.type), isinstance(field.type, nodes.Maybe)
    if value is _ABSENT:
        if field.may_be_missing:
            return _ABSENT if field.has_default else None
        if isinstance(node, nodes.Struct):
            return {}
        raise Fault(f"it is missing; found only {brief(list(row))}")
    if not _is_nothing(value, node, is_optional):
        return value
    if is_optional:
        return None
    if field.has_default:
        return _ABSENT
    if isinstance(node, nodes.Many) and value is not None:
        return []
    raise Fault("it has no value: fill it in, or make the field optional")


def _is_nothing(value: Any, node: nodes.Node, is_optional: bool) -> bool:
    if isinstance(value, _Spread):
        return is_optional and all(item in (None, "") for item in value.values())
    notation = node.stored_as.notation if isinstance(node, nodes.Scalar) else None
    if not isinstance(value, Cell):
        return value is None and notation != "json"
    if isinstance(node, nodes.Scalar) and notation in ("text", "bytes"):
        can_be_empty = node.choices is None or "" in node.choices or b"" in node.choices
        return not value and (is_optional or not can_be_empty)
    word = value.strip().lower()
    return not word or (is_optional and word in NOT_AVAILABLE)
