"""A schema as the source of a module. It spells out the very types that `rebuild` makes."""

from __future__ import annotations

import dataclasses
import math
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, Literal, get_args, get_origin
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import BaseModel, Discriminator, ValidationError

from typedrecord._models.constraints import declared_in, holder_of
from typedrecord._models.names import Namespace, class_name, field_names
from typedrecord._models.rebuild import annotation_for, config_of, value_for
from typedrecord._schema import nodes
from typedrecord._schema.plain import thaw
from typedrecord._types import aliases, markers
from typedrecord._types.aliases import Sized
from typedrecord._types.annotations import Unwrapped, dtype_of, is_array, unwrap
from typedrecord._types.elements import ELEMENTS
from typedrecord._wire.numbers import shortest_float32, widened

_WIDTH = 88
_INDENT = "    "
_ALIASES = {"datetime": "dt", "numpy": "np", "re": "re", "typedrecord": "tr"}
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
        if settings := config_of(struct, closed):
            spelled = ", ".join(f"{name}={value!r}" for name, value in settings.items())
            arguments = spelled.replace("'", '"')
            config = f"    model_config = {self._use('pydantic', 'ConfigDict')}({arguments})"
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
        options += ["None"] * parts.optional
        bare = options[0] if len(options) == 1 else Bracketed("", options, "", "|")
        metadata = [
            self._marker(item) for item in parts.metadata if isinstance(item, markers.Marker)
        ]
        arguments = declared_in(parts.metadata)
        if tag := parts.marker(Discriminator):
            arguments["discriminator"] = self._fields[str(tag.discriminator)]
        if arguments:
            holder = self._use("pydantic", holder_of(arguments).__name__)
            metadata.append(self._call(holder, **arguments))
        if not metadata:
            return bare
        return Bracketed(f"{self._use('typing', 'Annotated')}[", [bare, *metadata], "]")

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
            return Bracketed(
                f"{self._use('typing', 'Literal')}[", [*map(self._value, arguments)], "]"
            )
        if origin is not None:
            items = ["..." if item is ... else self._type(item) for item in arguments]
            return Bracketed(f"{self._imported(origin)}[", items, "]")
        if hasattr(annotation, "__recipe__"):
            return self._class_of(annotation)
        return self._imported(annotation)

    def _imported(self, kind: Any) -> str:
        package, name = kind.__module__.partition(".")[0], kind.__name__
        is_offered = getattr(sys.modules[package], name, None) is kind
        return self._use(package if is_offered else kind.__module__, name)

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
        named = {name: self._value(value) for name, value in keywords.items()}
        return call(function, *map(self._value, arguments), **named)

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


def _as_typed(field: nodes.Field) -> Any:
    """The default, with a Float32 as its author would have typed it: 0.1, not 0.10000000149."""
    plain = thaw(field.default or "null")
    # An optional Float32 does not round its default, so there every digit is needed.
    is_rounded = isinstance(field.type, nodes.Scalar) and field.type.stored_as.exact
    return shortest_float32(plain) if is_rounded else plain


# Expressions and imports, laid out as formatters and linters want them.


@dataclasses.dataclass(frozen=True)
class Bracketed:
    """Items between brackets. `separator` is a comma, or the bar of a union."""

    opening: str
    items: Sequence[Expression]
    closing: str
    separator: str = ","


Expression = str | Bracketed


def call(function: str, /, *arguments: Expression, **keywords: Expression) -> Bracketed:
    named = [prefixed(f"{name}=", value) for name, value in keywords.items()]
    return Bracketed(f"{function}(", [*arguments, *named], ")")


def prefixed(prefix: str, expression: Expression) -> Expression:
    if isinstance(expression, str):
        return prefix + expression
    return dataclasses.replace(expression, opening=prefix + expression.opening)


def quoted(text: str | bytes) -> str:
    """Return a literal of the text, with escapes for characters that are invisible or deceptive."""
    characters = text.decode("latin-1") if isinstance(text, bytes) else text
    quote = "'" if characters.count('"') > characters.count("'") else '"'

    def spell(character: str) -> str:
        if character == quote:
            return f"\\{quote}"
        is_letter = character.isalpha() and unicodedata.is_normalized("NFKC", character)
        keep = is_letter and isinstance(text, str)
        return character if keep else character.encode("unicode_escape").decode()

    return f"{'b' * isinstance(text, bytes)}{quote}{''.join(map(spell, characters))}{quote}"


def attribute(name: str, annotation: Expression, default: Expression | None) -> list[str]:
    """The lines of ``name: annotation = default`` in a class."""
    start = f"{_INDENT}{name}: "
    if default is None:
        return _lines(annotation, start, "", _INDENT)
    opening = default if isinstance(default, str) or not default.items else default.opening
    *lines, last = _lines(annotation, start, "", _INDENT, len(f" = {one_line(opening)}"))
    return [*lines, *_lines(default, f"{last} = ", "", _INDENT)]


def one_line(expression: Expression) -> str:
    if isinstance(expression, str):
        return expression
    joint = ", " if expression.separator == "," else " | "
    return expression.opening + joint.join(map(one_line, expression.items)) + expression.closing


def _lines(expression: Expression, start: str, end: str, indent: str, spare: int = 0) -> list[str]:
    line = start + one_line(expression) + end
    if len(line) + spare <= _WIDTH or isinstance(expression, str) or not expression.items:
        return [line]
    inner, items = indent + _INDENT, expression.items
    if expression.separator == "|":
        if start != indent:
            return [f"{start}(", *_lines(expression, inner, "", inner), f"{indent}){end}"]
        starts = [indent, *[f"{indent}| "] * (len(items) - 1)]
        ends = [*[""] * (len(items) - 1), end]
        parts = zip(items, starts, ends, strict=True)
        return [line for part in parts for line in _lines(*part, indent)]
    # A trailing comma makes formatters keep the lines, but would change a lone subscript.
    is_lone = len(items) == 1 and expression.closing == "]" and expression.opening[-2:-1].isalnum()
    body = [line for item in items for line in _lines(item, inner, "" if is_lone else ",", inner)]
    return [start + expression.opening, *body, indent + expression.closing.lstrip(",") + end]


class Imports:
    """Collects a generated module's imports. Call it to get the expression for an imported name.

    `taken` has the module's own names. A name that one of them would hide is reached through its
    module instead.
    """

    def __init__(self, taken: Namespace) -> None:
        self._taken = taken
        self._modules: dict[str, str] = {}
        self._names: dict[str, set[str]] = {}

    def __call__(self, module: str, name: str) -> str:
        if module in _ALIASES or name in self._taken:
            if module not in self._modules:
                self._modules[module] = self._taken.claim(_ALIASES.get(module, module))
            return f"{self._modules[module]}.{name}"
        if module != "builtins":
            self._names.setdefault(module, set()).add(name)
        return name

    def source(self) -> str:
        sections: dict[bool, list[str]] = {True: [], False: []}
        for module, alias in sorted(self._modules.items()):
            line = f"import {module}" + f" as {alias}" * (alias != module)
            sections[module in sys.stdlib_module_names].append(line)
        for module, names in sorted(self._names.items()):
            line = f"from {module} import {', '.join(sorted(names))}"
            sections[module in sys.stdlib_module_names].append(line)
        return "\n\n".join("\n".join(lines) for lines in sections.values() if lines)
