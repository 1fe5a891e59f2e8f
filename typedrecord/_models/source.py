"""A schema as the source of a module. It spells out the very types that `rebuild` makes."""

from __future__ import annotations

import dataclasses
import math
import re
import sys
from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal, get_args, get_origin
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import BaseModel, Discriminator, ValidationError

from typedrecord._models.constraints import declared_in, holder_of
from typedrecord._models.names import Namespace, class_name, field_names
from typedrecord._models.rebuild import annotation_for, extra_setting, value_for
from typedrecord._models.syntax import (
    Bracketed,
    Expression,
    Imports,
    attribute,
    call,
    one_line,
    prefixed,
    quoted,
    subscript,
    union,
)
from typedrecord._schema import nodes
from typedrecord._schema.plain import thaw
from typedrecord._types import aliases, markers
from typedrecord._types.aliases import Sized
from typedrecord._types.annotations import Unwrapped, dtype_of, is_array, unwrap
from typedrecord._types.elements import ELEMENTS
from typedrecord._wire.numbers import shortest_float32, widened

_COMPUTED = '''def {name}() -> {never}:
    """Replace this: a schema does not hold the function that made the default."""
    raise {error}("the field has no value, and its default is not known")'''
_ENCODED_AGAIN = "    # Writing encodes these pixels again. tr.EncodedImage copies files untouched."


def source_for(root: nodes.Struct, closed: bool) -> str:
    return _Module(root, closed).source


def _structs(node: nodes.Node) -> Iterator[nodes.Struct]:
    """Yield the structs that become classes, each after the ones that it uses."""
    match node:
        case nodes.Struct():
            for field in node.fields:
                yield from _structs(field.type)
            yield node
        case nodes.Union():
            for member in node.members:
                yield from _structs(member)
        case nodes.Maybe() | nodes.Many(container="list" | "tuple"):
            yield from _structs(node.item)
        case nodes.Many(container="dict", item=nodes.Struct(fields=(_, values))):
            yield from _structs(values.type)


def _holds_pixels(node: nodes.Node) -> bool:
    if isinstance(node, nodes.Maybe | nodes.Many):
        return _holds_pixels(node.item)
    return isinstance(node, nodes.Tensor) and node.stored_as.image_format is not None


class _Module:
    def __init__(self, root: nodes.Struct, closed: bool) -> None:
        structs = list(dict.fromkeys(_structs(root)))
        # A field has the same name in every class, since a union's members must agree on their
        # tag's.
        names = list(dict.fromkeys(field.name for struct in structs for field in struct.fields))
        self._fields = dict(zip(names, field_names(names), strict=True))
        # No class refers to the top one, so a field cannot hide it and it keeps its name.
        self._classes = {root: class_name(root.name)}
        taken = Namespace([*self._fields.values(), "model_config", self._classes[root]])
        for struct in structs[:-1]:
            self._classes[struct] = taken.claim(class_name(struct.name), separator="")
        self._computed = taken.claim("_computed_default")
        self._use = Imports(taken)

        blocks = [self._class(struct, closed and struct is root) for struct in structs]
        if any(field.computed for struct in structs for field in struct.fields):
            never, error = self._use("typing", "NoReturn"), self._use("builtins", "ValueError")
            blocks.insert(0, _COMPUTED.format(name=self._computed, never=never, error=error))
        self.source = "\n\n\n".join([self._use.source(), *blocks]) + "\n"

    def _class(self, struct: nodes.Struct, closed: bool) -> str:
        body = [line for field in struct.fields for line in self._field(field)]
        if (extra := extra_setting(struct, closed)) != "ignore":
            config = f'    model_config = {self._use("pydantic", "ConfigDict")}(extra="{extra}")'
            body[:0] = [config, ""] if body else [config]
        heading = f"class {self._classes[struct]}({self._use('pydantic', 'BaseModel')}):"
        return "\n".join([heading, *(body or ["    pass"])])

    def _class_of(self, model: Any) -> str:
        return self._classes[model.__recipe__[0]]

    def _field(self, field: nodes.Field) -> list[str]:
        name = self._fields[field.name]
        key = [] if field.key == name else [markers.Key(field.key)]
        default: Expression | None = None
        if field.computed:
            default = call(self._use("pydantic", "Field"), default_factory=self._computed)
        elif field.default is not None:
            default = self._value(value_for(field.type, _as_typed(field)))
        lines = attribute(name, self._type(annotation_for(field.type), *key), default)
        return [_ENCODED_AGAIN, *lines] if _holds_pixels(field.type) else lines

    def _type(self, annotation: Any, *extras: Any) -> Expression:
        parts = unwrap(annotation, extras)
        options = [self._bare_type(option, parts) for option in parts.options]
        bare = union([*options, "None"] if parts.optional else options)
        metadata = [
            self._marker(item) for item in parts.metadata if isinstance(item, markers.Marker)
        ]
        arguments = declared_in(parts.metadata)
        if tag := parts.marker(Discriminator):
            arguments["discriminator"] = self._fields[str(tag.discriminator)]
        if arguments:
            holder = self._use("pydantic", holder_of(arguments).__name__)
            metadata.append(self._call(holder, **arguments))
        return subscript(self._use("typing", "Annotated"), bare, *metadata) if metadata else bare

    def _bare_type(self, annotation: Any, parts: Unwrapped) -> Expression:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if (sized := parts.marker(Sized)) and annotation is not str:
            alias = ELEMENTS[sized.element].annotation
            return self._use("typedrecord", next(k for k, v in vars(aliases).items() if v is alias))
        if is_array(annotation):
            if (dtype := dtype_of(annotation)) is None:
                return f"{self._use('pydantic', 'InstanceOf')}[{self._imported(annotation)}]"
            return f"{self._use('typedrecord', 'Array')}[{self._dtype(dtype)}]"
        if origin is Literal:
            return subscript(self._use("typing", "Literal"), *map(self._value, arguments))
        if origin is not None:
            items = ["..." if item is ... else self._type(item) for item in arguments]
            return subscript(self._imported(origin), *items)
        if hasattr(annotation, "__recipe__"):
            return self._class_of(annotation)
        return self._imported(annotation)

    def _imported(self, kind: Any) -> str:
        return self._use(_home_of(kind), kind.__name__)

    def _dtype(self, dtype: Any) -> str:
        return self._use(dtype.type.__module__, "bool_" if dtype.name == "bool" else dtype.name)

    def _marker(self, marker: Any) -> Expression:
        name = self._imported(type(marker))
        if isinstance(marker, markers.Shape):
            key = {} if marker.key is None else {"key": marker.key}
            dims = (self._fields[dim] if isinstance(dim, str) else dim for dim in marker.dims)
            return self._call(name, *dims, **key)
        given = [(field, getattr(marker, field.name)) for field in dataclasses.fields(marker)]
        keywords = {f.name: value for f, value in given if f.kw_only and value != f.default}
        return self._call(name, *(value for f, value in given if not f.kw_only), **keywords)

    def _call(self, function: str, /, *arguments: Any, **keywords: Any) -> Expression:
        named = [prefixed(f"{name}=", self._value(value)) for name, value in keywords.items()]
        return call(function, *map(self._value, arguments), *named)

    def _value(self, value: Any) -> Expression:
        match value:
            case str() | bytes():
                return quoted(value)
            case float() if not math.isfinite(value):
                return self._call(self._use("builtins", "float"), str(value))
            case None | bool() | int() | float():
                return repr(value).replace("e+", "e")
            case complex():
                return self._call(self._use("builtins", "complex"), value.real, value.imag)
            case re.Pattern():
                return self._call(self._use("re", "compile"), value.pattern)
            case np.ndarray():
                maker, content = (
                    ("array", widened(value).tolist()) if value.size else ("zeros", value.shape)
                )
                dtype = self._dtype(value.dtype)
                return call(self._use("numpy", maker), self._value(content), dtype)
            case BaseModel():
                return self._instance(value)
            case dict() | set() | frozenset() | list() | tuple():
                return self._collection(value)
        if isinstance(value, datetime) and isinstance(value.tzinfo, ZoneInfo):
            clock = self._value(value.replace(tzinfo=None))
            zone = self._call(self._imported(ZoneInfo), value.tzinfo.key)
            fold = {"fold": "1"} if value.fold else {}
            return call(f"{one_line(clock)}.replace", tzinfo=zone, **fold)
        element = next(one for one in ELEMENTS.values() if isinstance(value, one.python_type))
        owner, method, arguments, keywords = element.literal(value)
        function = f"{self._imported(owner)}.{method}" if method else self._imported(owner)
        return self._call(function, *arguments, **keywords)

    def _collection(self, value: Any) -> Expression:
        if isinstance(value, dict):
            keys = (f"{one_line(self._value(key))}: " for key in value)
            return Bracketed("{", list(map(prefixed, keys, map(self._value, value.values()))), "}")
        if isinstance(value, set | frozenset):
            items = Bracketed("{", sorted(map(self._value, value), key=one_line), "}")
            if value and isinstance(value, set):
                return items
            return call(self._imported(type(value)), *[items] * bool(value))
        members = list(map(self._value, value))
        if isinstance(value, tuple):
            return Bracketed("(", members, ",)" if len(members) == 1 else ")")
        return Bracketed("[", members, "]")

    def _instance(self, value: BaseModel) -> Expression:
        maker = self._class_of(type(value))
        try:
            type(value).model_validate(vars(value))
        except ValidationError:  # Defaults are not validated, so one may break its own rules.
            maker += ".model_construct"
        made = self._call(maker, **{self._fields[name]: item for name, item in vars(value).items()})
        if not value.model_extra:
            return made
        return call(f"{one_line(made)}.model_copy", update=self._value(value.model_extra))


def _home_of(kind: type) -> str:
    """The module to import a class from: its package, if that offers it."""
    package = kind.__module__.partition(".")[0]
    return (
        package if getattr(sys.modules[package], kind.__name__, None) is kind else kind.__module__
    )


def _as_typed(field: nodes.Field) -> Any:
    """The default, with a Float32 as its author would have typed it: 0.1, not 0.10000000149."""
    plain = thaw(field.default or "null")
    # An optional Float32 does not round its default, so there every digit is needed.
    is_rounded = isinstance(field.type, nodes.Scalar) and field.type.stored_as.exact
    return shortest_float32(plain) if is_rounded else plain
