"""From a table's row to the plain record of a schema. `spelling` is the way back.

Each column is matched to a field. The field settles what an empty or absent cell means, and hands
any other to the parser of its type. A cell that stands for a list or a model holds JSON.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from functools import cached_property, lru_cache, partial
from typing import Any

from typedrecord._faults import Fault, as_fault, brief
from typedrecord._records import dimensions
from typedrecord._records.model import ModelCodec
from typedrecord._schema import nodes
from typedrecord._tables import cells, dates
from typedrecord._tables.cells import NOT_AVAILABLE, Cell, Parse, mismatch
from typedrecord._tables.jsonlines import parse_json
from typedrecord._tables.rows import FieldPath, Reading, Row, TableFile, loosely
from typedrecord._wire.examples.slots import key_under

# For a model that was inferred, the column of each field. It is the field's key, unless a feature
# list shares that. The fields of nested models then go by their keys, and nothing else counts.
Labels = Sequence[str] | None
_ParseField = Callable[[Any, dict[str, Any]], Any]  # Takes a field's value and its row.

_ABSENT: Any = object()
_MOST_STRAYS_NAMED = 20


def with_labels(root: nodes.Struct, labels: Labels) -> nodes.Struct:
    """With the labels for keys, so that fields go by key at every depth."""
    if labels is None:
        return root
    pairs = zip(root.fields, labels, strict=True)
    return replace(root, fields=tuple(replace(field, key=label) for field, label in pairs))


def required(node: nodes.Node) -> nodes.Node:
    node = nodes.in_box(node) or node
    return node.item if isinstance(node, nodes.Maybe) else node


class FieldFinder:
    """Finds the field that a column stands for: by its dotted path or its key, then loosely."""

    def __init__(self, struct: nodes.Struct, by_key: bool = False) -> None:
        found = list(_paths(struct, (), ""))
        self._types = {path: node for path, _, node in found}
        spellings = [(key, path) for path, key, _ in found if len(path) == 1 or not by_key]
        spellings += [(".".join(path), path) for path in self._types if not by_key]
        self._exact = dict(spellings)
        self._loose: dict[str, set[FieldPath]] = {}
        for spelling, path in spellings:
            self._loose.setdefault(loosely(spelling), set()).add(path)
        for path, node in [((), struct), *self._types.items()]:
            if isinstance(node, nodes.Struct) and node.keeps_extras:
                self._exact[".".join((*path, nodes.EXTRA))] = (*path, nodes.EXTRA)
        self.keeps_extras = struct.keeps_extras
        self.find = lru_cache(maxsize=1 << 15)(self._find)

    def _find(self, label: str) -> FieldPath | None:
        similar = self._loose.get(loosely(label), ())
        return self._exact.get(label) or (min(similar) if len(similar) == 1 else None)

    def has(self, label: str) -> bool:
        return self.find(label) is not None

    def may_mean(self, label: str, other: str) -> bool:
        """Whether one column may be another by a second name, or a part of it."""
        found, whole = self.find(label) or (), self.find(other)
        return found[: len(whole)] == whole if whole else loosely(label) == loosely(other)

    def type_of(self, label: str) -> nodes.Node | None:
        """What the column's field holds when it is not None."""
        return self._types.get(self.find(label) or ())


def _paths(
    struct: nodes.Struct, above: FieldPath, prefix: str, join: str = "/"
) -> Iterator[tuple[FieldPath, str, nodes.Node]]:
    for one in struct.fields:
        path, key = (*above, one.name), key_under(prefix, one.key, join)
        yield path, key, (inner := required(one.type))
        if isinstance(inner, nodes.Struct):
            yield from _paths(inner, path, key, join if one.join is None else one.join)


class _Spread(dict[str, Any]):
    """A nested model whose fields came as columns of their own."""


class RowParser:
    """It builds a function for each node, once. A `path` is a field's dotted name."""

    def __init__(self, codec: ModelCodec[Any], labels: Labels, table: TableFile | None) -> None:
        self._codec, self._labels, self._table = codec, labels, table
        self._reading = table.reading if table else Reading()
        self._is_typed = table is not None and table.is_typed
        self._by_key, self._collects = labels is not None, False
        self.finder = FieldFinder(root := with_labels(codec.root, labels), self._by_key)
        self._parse = self._struct(root, "")
        self._complete_shapes = dimensions.completer(codec.layout.root)

    def plain(self, values: dict[str, Any], *, collect: bool = False) -> Any:
        """Raises the first Fault. With `collect`, each is left in the place of its value."""
        self._collects = collect
        plain = self._parse(values)
        if self._codec.layout.size_paths and not collect:
            self._complete_shapes(plain)
        return plain

    def strays(self, labels: Iterable[str], finder: FieldFinder, prefix: str = "") -> Fault | None:
        """The fault, if any of these columns or keys would be lost without the user's leave."""
        names = [prefix + label for label in labels if not finder.has(label)]
        names = [name for name in names if name not in self._reading.ignored]
        if finder.keeps_extras or not names:
            return None
        shown = names[:_MOST_STRAYS_NAMED]
        more = f" and {len(names) - len(shown):,} more" if len(shown) < len(names) else ""
        remedy = " ".join(f"--ignore-column {shlex.quote(name)}" for name in shown)
        cause = f"the model has no field for {', '.join(map(brief, shown))}{more}"
        cause += f": correct the spelling, add a field, or leave it out with {remedy}"
        return Fault(cause, rule="extra_forbidden", key=names[0])

    def _refused(self, error: ValueError | Fault, value: Any, *steps: str | int) -> Fault:
        fault = as_fault(error, str(value) if isinstance(value, str) else value)
        if not self._collects:
            raise fault.under(*steps) from None
        return fault

    def _of(self, node: nodes.Node, path: str) -> Parse:
        parse: Parse
        match node:
            case nodes.Scalar():
                return self._scalar(node, path)
            case nodes.Maybe():
                inner = self._of(node.item, path)
                return lambda value: None if value is None else inner(value)
            case nodes.Tensor():
                parse = partial(cells.parse_array, node)
            case nodes.Many(container="dict", item=nodes.Struct(fields=(keys, values))):
                parse = self._mapping(self._of(keys.type, path), self._of(values.type, path))
            case nodes.Many() | nodes.Fixed():
                parse = partial(self._items, self._of(node.item, path))
            case nodes.Struct():
                parse = self._struct(node, f"{path}.")
            case nodes.Union():
                parse = self._union(node, path)
        is_list = isinstance(node, nodes.Many) and node.container != "dict"
        decode = _list_in if is_list else parse_json
        return lambda value: parse(decode(value) if isinstance(value, Cell) else value)

    def _scalar(self, node: nodes.Scalar, path: str) -> Parse:
        if self._table and self._is_typed and node.stored_as.notation == "json":
            return partial(cells.typed_json, self._table.spells_json)
        column = dates.DateColumn(self._reading, lambda: self._date_orders[path])
        return cells.parser_for(node, self._is_typed, column)

    @cached_property
    def _date_orders(self) -> dict[str, dict[dates.Order, str]]:
        """One more pass over the table, which settles the order of day and month in each field."""
        survey = _DateSurvey(self._codec, self._labels, self._table)
        survey.orders = defaultdict(dict)
        for row in self._table.rows(lambda error: None) if self._table else ():
            survey.row = row
            with suppress(RecursionError):
                survey.plain(row.values, collect=True)
        return survey.orders

    def _items(self, parse: Parse, value: Any) -> list[Any]:
        if not isinstance(value, list):
            raise mismatch("a list", value, "list_type")
        items: list[Any] = []
        for item in value:
            try:
                items.append(parse(item))
            except (ValueError, Fault) as error:
                items.append(self._refused(error, item, len(items)))
        return items

    def _mapping(self, parse_key: Parse, parse_value: Parse) -> Parse:
        def parse_entry(entry: Any) -> dict[str, Any]:
            match entry:
                case [key, value] | {"keys": key, "values": value}:
                    plain_key = parse_key(key)
                    try:
                        return {"keys": plain_key, "values": parse_value(value)}
                    except (ValueError, Fault) as error:
                        return {"keys": plain_key, "values": self._refused(error, value)}
            raise mismatch("a key and a value", entry, "dict_type")

        return lambda value: self._items(
            parse_entry, list(value.items()) if isinstance(value, dict) else value
        )

    def _union(self, node: nodes.Union, path: str) -> Parse:
        members = {
            tag: (FieldFinder(member), self._struct(member, f"{path}."))
            for member in node.members
            for tag in node.tags_of(member)
        }
        tag_finder = FieldFinder(node.members[0])
        parse_tag = self._of(node.members[0].field(node.tag).type, path)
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

    def _struct(self, node: nodes.Struct, prefix: str) -> Parse:
        # With no model, a dotted name is a column's own.
        names = () if prefix and self._by_key else self._reading.ignored
        ignored = {name.removeprefix(prefix) for name in names if name.startswith(prefix)}
        finder = FieldFinder(node, self._by_key) if prefix else self.finder
        left_out, lookalikes = self._reading.left_out, self._reading.lookalikes
        for name in () if nodes.holds_extras(self._codec.root) else ignored:
            # With no field to take it, such a column is refused however it is spelled.
            if not (finder.has(name) or finder.has(name.partition(".")[0])):
                left_out.add(prefix + name)
        fields = {field.name: self._field(field, prefix + field.name) for field in node.fields}

        @lru_cache(maxsize=1 << 15)
        def resembled(label: str) -> list[str]:
            return [] if label in ignored else [*filter(partial(finder.may_mean, label), ignored)]

        def parse(value: Any) -> dict[Any, Any]:
            if isinstance(value, tuple):  # An entry of a Parquet map.
                value = dict(zip(("keys", "values"), value, strict=False))
            elif isinstance(value, list) and "0" in fields:  # A tuple of mixed types.
                value = {str(at): item for at, item in enumerate(value)}
            if not isinstance(value, dict):
                raise mismatch("an object", value, "model_type")
            for label in value if ignored else ():
                for name in resembled(label):
                    pair = prefix + label, prefix + name
                    lookalikes[pair] = lookalikes.get(pair) or name in value
            given: dict[str, Any] = {}
            plain: dict[Any, Any] = {}  # A fault that is of no one field goes under a number.
            unmatched = {}
            for label, item in value.items():
                if label in ignored:
                    left_out.add(prefix + label)
                elif (found := finder.find(label)) is None:
                    unmatched[label] = item
                elif not _place(given, found, item):
                    cause = f"{label!r} and another column both stand for this field"
                    fault = Fault(cause, rule="repeated_column").under(*found)
                    plain[len(plain)] = self._refused(fault, None)
            try:
                if node.keeps_extras:
                    plain[nodes.EXTRA] = _extras_text(given.get(nodes.EXTRA), unmatched)
                elif unmatched and (strays := self.strays(unmatched, finder, prefix)):
                    raise strays
            except Fault as fault:
                plain[len(plain)] = self._refused(fault, None)
            for name, parse_field in fields.items():
                try:
                    if (item := parse_field(given.get(name, _ABSENT), value)) is not _ABSENT:
                        plain[name] = item
                except (ValueError, Fault) as error:
                    plain[name] = self._refused(error, given.get(name), name)
            return plain

        return parse

    def _field(self, field: nodes.Field, path: str) -> _ParseField:
        """Tables have many ways to hold nothing, and the field says what each one means."""
        if boxed := nodes.in_box(field.type):
            return partial(self._boxed, self._field(replace(field, type=boxed), path))
        node = required(field.type)
        is_optional, parse_value = node is not field.type, self._of(node, path)
        notation = node.stored_as.notation if isinstance(node, nodes.Scalar) else None
        choices = node.choices if isinstance(node, nodes.Scalar) else None
        can_be_empty = not is_optional and (choices is None or "" in choices or b"" in choices)

        def parse(value: Any, row: dict[str, Any]) -> Any:
            if isinstance(value, Cell):
                if notation in ("text", "bytes"):
                    is_nothing = not (value or can_be_empty)
                else:
                    word = value.strip()
                    is_nothing = not word or (is_optional and word.lower() in NOT_AVAILABLE)
            elif value is _ABSENT:
                if field.may_be_missing:
                    return _ABSENT if field.has_default else None
                if isinstance(node, nodes.Struct):
                    return parse_value({})
                raise Fault(f"it is missing; found only {brief(list(row))}", rule="missing")
            elif isinstance(value, _Spread):
                is_nothing = is_optional and all(item in (None, "") for item in value.values())
            else:
                is_nothing = value is None and (is_optional or notation != "json")
            if not is_nothing:
                return parse_value(value)
            if is_optional:
                return None
            # An empty cell is a CSV file's only way to leave a value out, but a null is a value.
            if value is not None and field.has_default:
                return _ABSENT
            if value is not None and isinstance(node, nodes.Many):
                return []
            raise Fault("it has no value: fill it in, or add `| None` to the field", rule="missing")

        return parse

    def _boxed(self, parse_field: _ParseField, value: Any, row: dict[str, Any]) -> Any:
        """JSON shows a missing key and a null as they are, and Parquet has the box itself."""
        is_blank = not value if isinstance(value, Cell) else self._is_typed and value is None
        if value is _ABSENT or is_blank:
            return None
        if self._is_typed and isinstance(value, dict) and value.keys() == {"value"}:
            value = value["value"]
        return {"value": parse_field(value, row)}


class _DateSurvey(RowParser):
    """Notes, for each date field, the first date that can be read only in each order."""

    row: Row
    orders: dict[str, dict[dates.Order, str]]

    def _scalar(self, node: nodes.Scalar, path: str) -> Parse:
        def note(value: Any) -> None:
            if isinstance(value, str) and len(found := dates.readings(value)) == 1:
                example = f"{brief(value.strip())} ({self.row.place})"
                self.orders[path].setdefault(min(found), example)

        if node.choices:  # It may be the tag that chooses a union's member.
            return super()._scalar(node, path)
        return note if node.stored_as.python_type in (date, datetime) else lambda value: None


def _list_in(cell: str) -> Any:
    """Exports often join a list's items with a separator, which only their reader knows."""
    try:
        return parse_json(cell)
    except Fault as fault:
        if not cell.lstrip().startswith("["):
            fault.cause = (
                f'expected a list in JSON, such as ["a", "b"], found {brief(cell.strip())}: '
                "declare the field as str, and split it after converting"
            )
        raise


def _place(given: dict[str, Any], path: FieldPath, value: Any) -> bool:
    """Gives a column's value to its field. False if the field already has one."""
    name, rest = path[0], ".".join(path[1:])
    holder = given.setdefault(name, _Spread()) if rest else given
    if (rest and not isinstance(holder, _Spread)) or (rest or name) in holder:
        return False
    holder[rest or name] = value
    return True


def _extras_text(column: Any, others: dict[str, Any]) -> str:
    """An instance's extra fields: the object in its `_extra` column, and columns of their own."""
    held = (parse_json(column) if isinstance(column, str) else column) if column else {}
    if not isinstance(held, dict) or held.keys() & others.keys():
        raise mismatch(f"an object of further fields in {nodes.EXTRA!r}", held, "dict_type")
    return cells.as_json(held | others)
