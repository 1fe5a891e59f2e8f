"""Finds the texts, bytes and whole numbers that a class's own serializers mask.

A record stores its fields as they are, so it would hold in the clear what the class's JSON hides.
"""

import dataclasses
import ipaddress
from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping, Set
from contextlib import suppress
from enum import Enum
from itertools import filterfalse
from numbers import Integral
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import BaseModel, PydanticUserError
from pydantic_core import to_jsonable_python

from typedrecord._errors import SchemaError
from typedrecord._models import core_schemas
from typedrecord._models.classes import RecordClass
from typedrecord._models.core_schemas import (
    Node,
    fields_of,
    has_custom_serializer,
    has_no_fields,
    nodes_in,
)
from typedrecord._models.equality import first_difference
from typedrecord._schema import nodes
from typedrecord._schema.problems import Unstorable

_TEXTS = (str, bytes, Integral, PurePath, UUID, ipaddress.IPv4Address, ipaddress.IPv6Address)


def has_model_serializer(node: Node) -> bool:
    function = node.get("serialization", {}).get("function")
    is_method = hasattr(node.get("cls"), getattr(function, "__name__", ""))
    return node["type"] in core_schemas.CLASS_NODES and has_custom_serializer(node) and is_method


def reaches_a_serializer(field: Node, definitions: Mapping[str, Node]) -> bool:
    """A class inside the field does not count, since it answers for its own serializers."""
    inside = nodes_in(field, definitions, of_json=True, enters=has_no_fields)
    return any(has_custom_serializer(node) and not has_model_serializer(node) for node in inside)


class Serializers:
    """The custom serializers of one class. `fields` are those whose values they may change.

    `nodes.EXTRA` stands for all the extra fields.
    """

    def __init__(self, declared: RecordClass) -> None:
        self._declared = declared
        self._bytes_mode = declared.config.get("ser_json_bytes", "utf8")
        self._of_the_whole = declared.is_root
        self.fields: Collection[str] = ()
        if declared.cls is tuple:  # The field that holds it answers for its items.
            return
        with suppress(SchemaError, PydanticUserError, Unstorable):  # The walk reports those.
            around, definitions = declared.own_nodes
            self._of_the_whole |= (is_whole := any(map(has_custom_serializer, around)))
            for node in filterfalse(has_no_fields, around):
                inside = {**fields_of(node)}
                if declared.keeps_extras:
                    inside[nodes.EXTRA] = node.get("schema", node).get("extras_schema", {})
                seen = (name for name in inside if reaches_a_serializer(inside[name], definitions))
                self.fields = list(inside if is_whole else seen)

    def may_mask(self, name: str, node: nodes.Node) -> bool:
        """Whether a serializer sees a field that holds a text, bytes or a whole number."""
        scalars = (one.stored_as for one in nodes.leaves_in(node) if isinstance(one, nodes.Scalar))
        return name in self.fields and any(s.text or s.python_type in (bytes, int) for s in scalars)

    def masked(self, instance: Any, names: Collection[str]) -> Iterator[str]:
        """Yield those of these fields that, once serialized, would not validate back equal.

        An extra field is yielded by its own name.
        """
        values = self._values_of(instance)
        if nodes.EXTRA in names:
            names = [*(n for n in names if n != nodes.EXTRA), *self._declared.extras_of(instance)]
        dumped = self._dumped(instance, names)
        held = instance if isinstance(instance, dict) else self._declared.fields
        for name in self._changed(values, dumped, names):
            if not self._of_the_whole:
                data = {other: values[other] for other in {*held} - self._declared.derived - {name}}
                data |= {name: dumped[name]} if name in dumped else {}
                if self._comes_back(values, name, data):
                    continue
            # Another field's type may take only its serialized form.
            if not self._comes_back(values, name, self._dumped(instance, values)):
                yield name

    def _comes_back(self, values: Mapping[str, Any], name: str, data: Any) -> bool:
        with suppress(Exception):  # The user's code, given a value that it never expected.
            instance = self._declared.adapter.validate_python(data, strict=False, by_name=True)
            value, again = values[name], self._values_of(instance)[name]
            if (texts := self._texts(value)) == self._texts(again):
                return True
            # A float's default may be a whole number, which validation makes a float of.
            floats = (one for one in texts_in(again, float) if type(one) is float)
            wholes = Counter(str(int(one)) for one in floats if one.is_integer())
            return texts <= self._texts(again) + wholes and not first_difference(value, again)
        return False

    def masks_default(self, name: str) -> bool:
        if not any(texts_in(self._declared.fields[name].get_default(call_default_factory=True))):
            return False
        with suppress(Exception):  # Only a model can be made without its required fields.
            blank = self._declared.cls.model_construct()
            return any(self._changed(vars(blank), self._dumped(blank, [name]), [name]))
        return True

    def _values_of(self, instance: Any) -> dict[str, Any]:
        return {**self._declared.values_of(instance), **self._declared.extras_of(instance)}

    def _dumped(self, instance: Any, names: Collection[str]) -> Any:
        is_tuple = isinstance(instance, tuple)
        include = None if self._of_the_whole or is_tuple else set(names)
        for mode in ("json", "python"):  # Some serializers run only for JSON, and some values fail.
            with suppress(Exception):
                dumped = self._declared.adapter.serializer.to_python(
                    instance, mode=mode, include=include, by_alias=False, warnings=False
                )
                return dict(zip(instance._fields, dumped, strict=True)) if is_tuple else dumped
        return {}

    def _changed(
        self, values: Mapping[str, Any], dumped: Any, names: Collection[str]
    ) -> Iterator[str]:
        by_name = dumped if isinstance(dumped, dict) else {}
        doubted = [name for name in names if not _is_in_place(values.get(name), by_name.get(name))]
        anywhere = self._texts(dumped) if doubted and self._of_the_whole else Counter[str]()
        for name in doubted:
            shown = self._texts(by_name[name]) if name in by_name else anywhere
            if self._texts(values.get(name)) - shown:
                yield name

    def _texts(self, value: Any) -> Counter[str]:
        return Counter(map(self._as_in_json, texts_in(value)))

    def _as_in_json(self, value: Any) -> str:
        if isinstance(value, bytes):
            with suppress(ValueError):
                return str(to_jsonable_python(value, bytes_mode=self._bytes_mode))
        return str(value)


def _is_in_place(value: Any, dumped: Any) -> bool:
    """A quick sign that each text in a value is in its JSON form, and where one would expect it."""
    kind = type(value)
    if value is None or kind in (float, bool):
        return True
    if kind in (str, int):
        return type(dumped) is kind and bool(value == dumped)
    if type(dumped) is list and isinstance(value, list | tuple):
        return len(value) == len(dumped) and all(map(_is_in_place, value, dumped))
    if isinstance(dumped, dict) and kind is dict:
        return all(key in dumped and _is_in_place(one, dumped[key]) for key, one in value.items())
    if isinstance(dumped, dict) and isinstance(value, BaseModel):
        own = vars(value)
        return _is_in_place(value.__pydantic_extra__, dumped) and all(
            own.get(name) is None or _is_in_place(own[name], dumped.get(name))
            for name in kind.__pydantic_fields__
        )
    return next(texts_in(value), None) is None


def texts_in(value: Any, *also: type) -> Iterator[Any]:
    """Yield every text, bytes and whole number in a value, and each URL or the like."""
    if isinstance(value, bool | Enum):
        return
    parts: Any = ()
    if isinstance(value, bytearray | memoryview):
        yield bytes(value)
    elif isinstance(value, _TEXTS + also) or hasattr(value, "unicode_string"):
        yield value
    elif isinstance(value, BaseModel):
        shown = (name for name, info in type(value).model_fields.items() if not info.exclude)
        parts = [*map(vars(value).get, shown), value.model_extra]
    elif dataclasses.is_dataclass(value):
        parts = (getattr(value, field.name, None) for field in dataclasses.fields(value))
    elif isinstance(value, Mapping):
        parts = value.items()
    elif isinstance(value, list | tuple | deque | Set):
        parts = value
    for part in parts:
        yield from texts_in(part, *also)
