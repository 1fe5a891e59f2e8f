"""A row's values as the plain record of a schema."""

from __future__ import annotations

import functools
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, time
from typing import Any

import numpy as np

from typedrecord._faults import Fault, as_fault, brief, each
from typedrecord._models.binding import NoSteps
from typedrecord._models.schema import Schema
from typedrecord._schema import nodes
from typedrecord._schema.plain import thaw
from typedrecord._tables import dates, scalars
from typedrecord._tables.cells import NOT_AVAILABLE, Cell
from typedrecord._tables.jsonlines import parse_json
from typedrecord._tables.rows import FieldFinder, FieldPath, FlatTensor, TableOptions, required
from typedrecord._tables.scalars import Parse, mismatch
from typedrecord._types.markers import fit_shape
from typedrecord._wire.companions import zone_in, zoned
from typedrecord._wire.numbers import to_array

_ParseField = Callable[[Any, dict[str, Any]], Any]  # Takes a field's value and its row.

_ABSENT: Any = object()
_MOST_STRAYS_NAMED = 20
_NAMED_ZONE = re.compile(r"([^\[]*[+-]\d\d:[\d:.]+)(\[[^\[\]]+\])\s*")
_ARRAY_ITEMS: dict[str, Parse] = {
    "b": scalars.parse_bool,
    "i": scalars.parse_int,
    "u": scalars.parse_int,
    "c": scalars.parse_complex,
}


class _Spread(dict[str, Any]):
    """A nested model whose fields came as columns of their own."""


class Parsers:
    """Builds, for each node, the function from a table's value to its plain value.

    `labels` are the columns that the schema was inferred from, if it was. `date_orders` gives the
    orders of day and month that a field's dates show. A `path` is a field's dotted name.
    """

    def __init__(
        self,
        schema: Schema,
        labels: Sequence[str] | None,
        is_typed: bool,
        options: TableOptions,
        date_orders: Callable[[str], dict[dates.Order, str]],
    ) -> None:
        self._schema = schema
        self._labels = labels
        self._is_typed = is_typed
        self._options = options
        self._ignored = frozenset(options.ignored)
        self._date_orders = date_orders

    def record(self) -> Parse:
        parse = self._struct(root := self._schema._root, "")
        if not self._schema._layout.size_paths:
            return parse
        return lambda row: _with_named_axes(root, parse(row), {})

    def of(self, node: nodes.Node, path: str) -> Parse:
        match node:
            case nodes.Scalar():
                return self.scalar(node, path)
            case nodes.Maybe():
                inner = self.of(node.item, path)
                return lambda value: None if value is None else inner(value)
            case nodes.Tensor():
                parse = self._tensor(node)
            case nodes.Many(container="dict", item=nodes.Struct(fields=(keys, values))):
                parse = self._mapping(self.of(keys.type, path), self.of(values.type, path))
            case nodes.Many() | nodes.Fixed():
                parse = functools.partial(_items, self.of(node.item, path))
            case nodes.Struct():
                parse = self._struct(node, path)
            case nodes.Union():
                parse = self._union(node, path)
        return lambda value: parse(parse_json(value) if isinstance(value, Cell) else value)

    def refuse(self, plain: dict[Any, Any], fault: Fault) -> None:
        """Deals with a fault in one of a model's fields, or among its columns."""
        raise fault from None

    def scalar(self, node: nodes.Scalar, path: str) -> Parse:
        element = node.stored_as
        parse = scalars.parser_for(element, self._is_typed)
        if element.text and (choices := node.choices):
            return lambda value: parse(value) if value in choices else parse(value).strip()
        if element.python_type in (date, datetime):
            return self._date(parse, element.python_type is date, element.has_zone, path)
        if element.python_type is time:
            return lambda value: parse(_clock_time(value))
        return parse

    def _date(self, parse_iso: Parse, is_day: bool, has_zone: bool, path: str) -> Parse:
        """`parse_iso` takes ISO 8601, and the objects of a typed table."""
        orders, zone = functools.partial(self._date_orders, path), self._options.timezone
        column = dates.DateColumn(self._options.date_format, orders)

        def parse(value: Any) -> Any:
            if has_zone and isinstance(value, str) and (named := _NAMED_ZONE.fullmatch(value)):
                return zoned(plain := parse_iso(named[1]), zone_in(plain) + named[2])
            moment = column.read(value) if isinstance(value, str) else value
            if is_day and isinstance(value, str):
                # Spreadsheets and pandas add a midnight. Any other time would be lost.
                moment = moment.date() if moment and moment.time() == time.min else None
            elif has_zone and zone and isinstance(moment, datetime) and moment.tzinfo is None:
                moment = dates.in_zone(moment, zone)
            elif isinstance(moment, datetime) and str(moment.tzinfo) == "UTC":
                moment = moment.replace(tzinfo=UTC)  # Arrow gives a zone of that name.
            try:
                return parse_iso(value if moment is None else moment)
            except Fault as fault:
                if moment is None and fault.rule.endswith("parsing"):
                    fault.cause += f"; {dates.remedy_for(value)}"
                elif fault.rule == "timezone_aware":
                    fault.cause += ", or name one with --timezone"
                raise

        return parse

    def _tensor(self, node: nodes.Tensor) -> Parse:
        dtype = np.dtype(node.dtype)
        leaf = _ARRAY_ITEMS.get(dtype.kind, scalars.parse_float)

        def nested(value: Any) -> Any:
            return each(nested, value) if isinstance(value, list) else leaf(value)

        def parse(value: Any) -> Any:
            match value:
                case {"shape": list(shape)} if 0 in shape:
                    return fit_shape(np.zeros(each(scalars.parse_int, shape), dtype), node.shape)
            array = to_array(nested(value), dtype)
            if isinstance(value, FlatTensor) and len(node.shape) > 1:
                array = value.in_shape(array)
            return fit_shape(array, node.shape)

        return parse

    def _mapping(self, parse_key: Parse, parse_value: Parse) -> Parse:
        def parse_entry(entry: Any) -> dict[str, Any]:
            match entry:
                case [key, value] | {"keys": key, "values": value}:
                    return {"keys": parse_key(key), "values": parse_value(value)}
            raise mismatch("a key and a value", entry, "dict_type")

        return lambda value: _items(
            parse_entry, list(value.items()) if isinstance(value, dict) else value
        )

    def _union(self, node: nodes.Union, path: str) -> Parse:
        members = {
            tag: (FieldFinder(member), self._struct(member, path))
            for member in node.members
            for tag in node.tags_of(member)
        }
        tag_finder, tag_type = FieldFinder(node.members[0]), node.members[0].field(node.tag).type
        assert isinstance(tag_type, nodes.Scalar)
        parse_tag = self.scalar(tag_type, path)
        qualifier = re.compile("|".join(rf"^{re.escape(one.name)}\." for one in node.members))

        def parse(value: Any) -> Any:
            labels = value if isinstance(value, dict) else ()
            label = next((key for key in labels if tag_finder.find(key) == (node.tag,)), None)
            if label is None:
                raise mismatch(f"an object with {node.tag!r}", value, "union_tag_not_found")
            if (tag := parse_tag(value[label])) not in members:
                cause = f"{brief(tag)} is not one of {brief(list(members))}"
                raise Fault(cause, rule="union_tag_invalid", input=tag).under(node.tag)
            finder, parse_member = members[tag]
            # Parquet has every member's fields, some as Member.field, and the others' are null.
            given = [(qualifier.sub("", key), item) for key, item in value.items()]
            nulls = {key: None for key, item in given if item is None and finder.has(key)}
            return parse_member(nulls | {key: item for key, item in given if item is not None})

        return parse

    def _struct(self, node: nodes.Struct, path: str) -> Parse:
        labels = None
        if self._labels is not None:
            labels = [field.key for field in node.fields] if path else self._labels
        finder = FieldFinder(node, labels)
        shown = labels or [field.name for field in node.fields]
        paths = [f"{path}.{name}" if path else name or "''" for name in shown]
        fields = {f.name: self._field(f, at) for f, at in zip(node.fields, paths, strict=True)}
        prefix = f"{path}." if path else ""
        ignored = {name.removeprefix(prefix) for name in self._ignored if name.startswith(prefix)}
        if path and self._labels is not None:
            ignored.clear()  # With no model, a dotted name is a column's own.

        def parse(value: Any) -> dict[str, Any]:
            if isinstance(value, tuple):
                value = dict(zip(("keys", "values"), value, strict=False))
            if not isinstance(value, dict):
                raise mismatch("an object", value, "model_type")
            given: dict[str, Any] = {}
            plain: dict[str, Any] = {}
            unmatched = []
            for label, item in value.items():
                if (found := finder.find(label)) is None:
                    unmatched.append(label)
                elif label not in ignored:
                    try:
                        _place(given, found, item, label)
                    except Fault as fault:
                        self.refuse(plain, fault)
            if node.keeps_extras:
                extras = {label: value[label] for label in unmatched if label not in ignored}
                try:
                    plain[nodes.EXTRA] = _extras_text(given.get(nodes.EXTRA), extras)
                except Fault as fault:
                    self.refuse(plain, fault)
            elif unmatched and (strays := self.strays(unmatched, finder, prefix)):
                self.refuse(plain, strays)
            for name, parse_field in fields.items():
                try:
                    if (item := parse_field(given.get(name, _ABSENT), value)) is not _ABSENT:
                        plain.setdefault(name, item)
                except (ValueError, Fault) as error:
                    self.refuse(plain, as_fault(error).under(name))
            return plain

        return parse

    def _field(self, field: nodes.Field, path: str) -> _ParseField:
        if boxed := nodes.in_box(field.type):
            return self._boxed(self._field(replace(field, type=boxed), path))
        parse_value = self.of(field.type, path)

        def parse(value: Any, row: dict[str, Any]) -> Any:
            value = _settled(field, value, row)
            return value if value is _ABSENT else parse_value(value)

        return parse

    def _boxed(self, parse_value: _ParseField) -> _ParseField:
        """JSON shows a missing key and a null as they are, and Parquet has the box itself."""

        def parse(value: Any, row: dict[str, Any]) -> Any:
            is_blank = not value if isinstance(value, Cell) else self._is_typed and value is None
            if value is _ABSENT or is_blank:
                return None
            if self._is_typed and isinstance(value, dict) and value.keys() == {"value"}:
                value = value["value"]
            return {"value": parse_value(value, row)}

        return parse

    def strays(self, labels: Iterable[str], finder: FieldFinder, prefix: str) -> Fault | None:
        """The fault, if any of these columns or keys would be lost without the user's leave."""
        names = [
            prefix + label for label in labels if not (finder.keeps_extras or finder.has(label))
        ]
        if not (names := [name for name in names if name not in self._ignored]):
            return None
        shown = names[:_MOST_STRAYS_NAMED]
        more = f" and {len(names) - len(shown):,} more" if len(shown) < len(names) else ""
        remedy = " ".join(f"--ignore-column {shlex.quote(name)}" for name in shown)
        cause = f"the model has no field for {', '.join(map(brief, shown))}{more}"
        cause += f": correct the spelling, add a field, or leave it out with {remedy}"
        return Fault(cause, rule="extra_forbidden", key=names[0])


def _settled(field: nodes.Field, value: Any, row: dict[str, Any]) -> Any:
    """What to parse for a field, given that tables have many ways to hold nothing."""
    if isinstance(value, Cell) and value.strip() and not isinstance(field.type, nodes.Maybe):
        return value  # Most cells are like this.
    node = required(field.type)
    is_optional = node is not field.type
    if value is _ABSENT:
        if field.may_be_missing:
            return _ABSENT if field.has_default else None
        if isinstance(node, nodes.Struct):
            return {}
        raise Fault(f"it is missing; found only {brief(list(row))}", rule="missing")
    if not _is_nothing(value, node, is_optional):
        return value
    if is_optional:
        return None
    # An empty cell is a CSV file's only way to leave a value out, but a null is a value.
    if value is not None and field.has_default:
        return _ABSENT
    if value is not None and isinstance(node, nodes.Many):
        return []
    raise Fault("it has no value: fill it in, or add `| None` to the field", rule="missing")


def _extras_text(column: Any, others: dict[str, Any]) -> str:
    """An instance's extra fields: the object in its `_extra` column, and columns of their own."""
    held = (parse_json(column) if isinstance(column, str) else column) if column else {}
    if not isinstance(held, dict) or held.keys() & others.keys():
        raise mismatch(f"an object of further fields in {nodes.EXTRA!r}", held, "dict_type")
    return scalars.as_json(held | others)


def _with_named_axes(node: nodes.Node, value: Any, sizes: dict[str, Any]) -> Any:
    """An empty list cannot show how long its rows would be, but the field that sizes them can."""
    match node, value:
        case nodes.Struct(fields=fields), dict():
            given, sizes = [field for field in fields if field.name in value], {**sizes, **value}
            defaults = (f for f in fields if f.default is not None and f.name not in value)
            sizes |= {field.name: thaw(field.default or "") for field in defaults}
            return value | {f.name: _with_named_axes(f.type, value[f.name], sizes) for f in given}
        case nodes.Union(), dict() if isinstance(tag := value.get(node.tag), int | str | bytes):
            return _with_named_axes(node.member_for(tag), value, sizes)
        case nodes.Maybe(item), _:
            return _with_named_axes(item, value, sizes)
        case nodes.Many(nodes.Tensor(names=[_, *_]) as step, "array"), []:
            return NoSteps((0, *(_axis_length(dim, sizes) for dim in step.dims)))
        case nodes.Many(item), list():
            return [_with_named_axes(item, one, sizes) for one in value]
        case nodes.Tensor(names=[_, *_]), np.ndarray(size=0):
            shape = list(value.shape)
            for axis in range(shape.index(0) + 1, len(shape)):
                shape[axis] = shape[axis] or _axis_length(node.names[axis], sizes)
            with suppress(ValueError):
                return value.reshape(shape)
    return value


def _axis_length(dim: int | str | None, sizes: dict[str, Any]) -> int:
    length = sizes.get(dim) if isinstance(dim, str) else dim
    return length if isinstance(length, int) and length > 0 else 0  # Validation refuses the others.


def _clock_time(value: Any) -> Any:
    """A time such as 9:30 PM as an object, and anything else as it is."""
    return (dates.time_of_day(value) or value) if isinstance(value, str) else value


def _items(parse: Parse, value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise mismatch("a list", value, "list_type")
    return each(parse, value)


def _place(given: dict[str, Any], path: FieldPath, value: Any, label: str) -> None:
    name, rest = path[0], ".".join(path[1:])
    holder = given.setdefault(name, _Spread()) if rest else given
    if (rest and not isinstance(holder, _Spread)) or (rest or name) in holder:
        cause = f"{label!r} and another column both stand for this field"
        raise Fault(cause, rule="repeated_column").under(*path)
    holder[rest or name] = value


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
