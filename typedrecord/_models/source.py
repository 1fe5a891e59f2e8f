"""A schema as the source of a module. It spells out the very types that `rebuild` makes."""

import math
import re
import sys
import unicodedata
from collections.abc import Iterator
from dataclasses import fields
from datetime import date, datetime, time, timedelta
from typing import Any, Literal, cast, get_args, get_origin
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import BaseModel, ConfigDict, Discriminator, Field, ValidationError

from typedrecord._models.constraints import declared_in, holder_of
from typedrecord._models.names import Namespace, class_name, field_names
from typedrecord._models.rebuild import annotation_for, config_of, value_for
from typedrecord._schema import nodes
from typedrecord._types import aliases, markers
from typedrecord._types.aliases import Sized
from typedrecord._types.annotations import Unwrapped, dtype_of, is_array, unwrap
from typedrecord._types.elements import ELEMENTS
from typedrecord._wire.numbers import shortest_float32, widened

_WIDTH = 88
_INDENT = "    "
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|, | \| |[][(){}]""")
_ALIASES = {"datetime": "dt", "numpy": "np", "re": "re", "typedrecord": "tr"}
_COMPUTED = '''def {name}() -> {never}:
    """Replace this: a schema does not hold the function that made the default."""
    raise {error}("the field has no value, and its default is not known")'''
_ENCODED_AGAIN = "    # Writing encodes these pixels again. tr.EncodedImage copies files untouched."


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


def source_for(root: nodes.Struct, closed: bool) -> str:
    return _Module(root, closed).source()


class _Module:
    """Spells each field on one line, and notes what that needs imported."""

    def __init__(self, root: nodes.Struct, closed: bool) -> None:
        self._root, self._closed, self._structs = root, closed, [*dict.fromkeys(_structs(root))]
        # A field has one name in every class, since a union's members must agree on their tag's.
        names = [*dict.fromkeys(field.name for one in self._structs for field in one.fields)]
        self._fields = dict(zip(names, field_names(names), strict=True))
        # No class refers to the top one, so a field cannot hide it and it keeps its name.
        self._classes = {root: class_name(root.name)}
        self._taken = Namespace([*self._fields.values(), "model_config", self._classes[root]])
        for struct in self._structs[:-1]:
            self._classes[struct] = self._taken.claim(class_name(struct.name), separator="")
        self._computed = self._taken.claim("_computed_default")
        self._modules: dict[str, str] = {}  # Those imported whole, and the alias of each.
        self._names: dict[str, set[str]] = {}  # By module, the names imported from it.

    def source(self) -> str:
        blocks = list(map(self._class, self._structs))
        if any(field.computed for struct in self._structs for field in struct.fields):
            never, error = self._use("typing", "NoReturn"), self._use("builtins", "ValueError")
            blocks.insert(0, _COMPUTED.format(name=self._computed, never=never, error=error))
        sections: dict[bool, list[str]] = {True: [], False: []}
        for module, alias in sorted(self._modules.items()):
            line = f"import {module}" + f" as {alias}" * (alias != module)
            sections[module in sys.stdlib_module_names].append(line)
        for module, names in sorted(self._names.items()):
            line = f"from {module} import {', '.join(sorted(names))}"
            sections[module in sys.stdlib_module_names].append(line)
        imports = "\n\n".join("\n".join(lines) for lines in sections.values() if lines)
        return "\n\n\n".join([imports, *blocks]) + "\n"

    def _use(self, module: str, name: str) -> str:
        """Import a name. If one of our own would hide it, it is reached through its module."""
        if module in _ALIASES or name in self._taken:
            if module not in self._modules:
                self._modules[module] = self._taken.claim(_ALIASES.get(module, module))
            return f"{self._modules[module]}.{name}"
        if module != "builtins":
            self._names.setdefault(module, set()).add(name)
        return name

    def _name(self, kind: Any) -> str:
        if hasattr(kind, "__recipe__"):
            return self._classes[kind.__recipe__[0]]
        package, name = kind.__module__.partition(".")[0], kind.__name__
        is_offered = getattr(sys.modules[package], name, None) is kind
        return self._use(package if is_offered else kind.__module__, name)

    def _class(self, struct: nodes.Struct) -> str:
        body = [line for field in struct.fields for line in self._field(field)]
        if settings := config_of(struct, self._closed and struct is self._root):
            config = f"{_INDENT}model_config = {self._call(ConfigDict, **settings)}"
            body[:0] = [config, ""] if body else [config]
        heading = f"class {self._classes[struct]}({self._name(BaseModel)}):"
        return "\n".join([heading, *(body or ["    pass"])])

    def _field(self, field: nodes.Field) -> list[str]:
        name, default = self._fields[field.name], None
        if field.computed:
            default = f"{self._name(Field)}(default_factory={self._computed})"
        elif field.default is not None:
            # A Float32 is spelled as its author would have typed it: 0.1, not 0.10000000149. An
            # optional one does not round its default, so there every digit is needed.
            plain = nodes.thaw(field.default)
            is_rounded = isinstance(field.type, nodes.Scalar) and field.type.stored_as.exact
            plain = shortest_float32(plain) if is_rounded else plain
            default = self._value(value_for(field.type, plain))
        key = [] if field.marker == markers.Key(name) else [field.marker]
        annotation = self._type(annotation_for(field.type), *key)
        spare = len(f" = {_brackets(default)[0]}") if default else 0
        lines = _wrapped(annotation, f"{_INDENT}{name}: ", "", _INDENT, spare)
        if default:
            lines[-1:] = _wrapped(default, f"{lines[-1]} = ", "", _INDENT)
        return [_ENCODED_AGAIN, *lines] if _holds_pixels(field.type) else lines

    def _type(self, annotation: Any, *extras: Any) -> str:
        parts = unwrap(annotation, extras)
        options = [self._bare_type(option, parts) for option in parts.options]
        bare = " | ".join(options + ["None"] * parts.optional)
        metadata = [self._value(one) for one in parts.metadata if isinstance(one, markers.Marker)]
        arguments = declared_in(parts.metadata)
        if tag := parts.marker(Discriminator):
            arguments["discriminator"] = self._fields[str(tag.discriminator)]
        if arguments:
            metadata.append(self._call(holder_of(arguments), **arguments))
        if not metadata:
            return bare
        return f"{self._use('typing', 'Annotated')}[{', '.join([bare, *metadata])}]"

    def _bare_type(self, annotation: Any, parts: Unwrapped) -> str:
        if (sized := parts.marker(Sized)) and annotation is not str:
            alias = ELEMENTS[sized.element].annotation
            return self._use("typedrecord", next(k for k, v in vars(aliases).items() if v is alias))
        if is_array(annotation):
            if (dtype := dtype_of(annotation)) is None:
                return f"{self._use('pydantic', 'InstanceOf')}[{self._name(annotation)}]"
            return f"{self._use('typedrecord', 'Array')}[{self._value(dtype)}]"
        if (origin := get_origin(annotation)) is None:
            return self._name(annotation)
        spell: Any = self._value if origin is Literal else self._type
        items = ["..." if item is ... else spell(item) for item in get_args(annotation)]
        return f"{self._name(origin)}[{', '.join(items)}]"

    def _call(self, function: Any, /, *arguments: Any, **keywords: Any) -> str:
        """`function` is a function or a class, or is already spelled."""
        name = function if isinstance(function, str) else self._name(function)
        named = [f"{key}={self._value(value)}" for key, value in keywords.items()]
        return f"{name}({', '.join([*map(self._value, arguments), *named])})"

    def _value(self, value: Any) -> str:
        match value:
            case str() | bytes():
                return _quoted(value)
            case float() if not math.isfinite(value):
                return self._call(float, str(value))
            case None | bool() | int() | float():
                return repr(value).replace("e+", "e")
            case complex():
                return self._call(complex, value.real, value.imag)
            case re.Pattern():
                return self._call(re.compile, value.pattern)
            case np.dtype(name=name):
                return self._use(value.type.__module__, "bool_" if name == "bool" else name)
            case np.ndarray() if value.size:
                return self._call(np.array, widened(value).tolist(), value.dtype)
            case np.ndarray():
                return self._call(np.zeros, value.shape, value.dtype)
            case list():
                return f"[{', '.join(map(self._value, value))}]"
            case tuple():
                return f"({', '.join(map(self._value, value))}{',' * (len(value) == 1)})"
            case dict():
                entries = (f"{self._value(key)}: {self._value(value[key])}" for key in value)
                return f"{{{', '.join(entries)}}}"
            case set() | frozenset():
                items = f"{{{', '.join(sorted(map(self._value, value)))}}}" if value else ""
                is_literal = value and isinstance(value, set)
                return items if is_literal else f"{self._name(type(value))}({items})"
            case markers.Shape(key=key):
                dims = (self._fields[dim] if isinstance(dim, str) else dim for dim in value.dims)
                return self._call(type(value), *dims, **({} if key is None else {"key": key}))
            case markers.Marker():
                given = [(one, getattr(value, one.name)) for one in fields(cast(Any, value))]
                named = {one.name: its for one, its in given if one.kw_only and its != one.default}
                return self._call(type(value), *(v for one, v in given if not one.kw_only), **named)
            case BaseModel(model_extra=extras):
                maker = self._name(type(value))
                try:
                    type(value).model_validate(vars(value))
                except ValidationError:  # A default is not validated, so may break its own rules.
                    maker += ".model_construct"
                made = self._call(maker, **{self._fields[k]: v for k, v in vars(value).items()})
                return self._call(f"{made}.model_copy", update=extras) if extras else made
            case ZoneInfo():
                return self._call(ZoneInfo, value.key)
            case datetime(tzinfo=ZoneInfo() as zone):
                clock = self._value(value.replace(tzinfo=None))
                fold = {"fold": 1} if value.fold else {}
                return self._call(f"{clock}.replace", tzinfo=zone, **fold)
            case date() | time():
                return self._call(f"{self._name(type(value))}.fromisoformat", value.isoformat())
            case timedelta():
                units = {unit: getattr(value, unit) for unit in ("days", "seconds", "microseconds")}
                return self._call(timedelta, **{unit: n for unit, n in units.items() if n})
        element = next(one for one in ELEMENTS.values() if isinstance(value, one.python_type))
        return self._call(element.python_type, str(value))


def _quoted(text: str | bytes) -> str:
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


def _wrapped(text: str, start: str, end: str, indent: str, spare: int = 0) -> list[str]:
    """Break an expression into lines as formatters do: at a union's bars, or in its brackets."""
    if len(line := start + text + end) + spare <= _WIDTH:
        return [line]
    inner = indent + _INDENT
    if len(options := _split(text, " | ")) > 1:
        if start != indent:
            return [f"{start}(", *_wrapped(text, inner, "", inner), f"{indent}){end}"]
        starts = [indent, *[f"{indent}| "] * (len(options) - 1)]
        parts = zip(options, starts, [*[""] * (len(options) - 1), end], strict=True)
        return [line for part in parts for line in _wrapped(*part, indent)]
    opening, items = _brackets(text)
    if not items:
        return [line]
    # A trailing comma makes formatters keep the lines, but would change a lone subscript.
    is_lone = len(items) == 1 and text[-1] == "]" and opening[-2:-1].isalnum()
    body = [line for item in items for line in _wrapped(item, inner, "," * (not is_lone), inner)]
    return [start + opening, *body, indent + text[-1] + end]


def _brackets(text: str) -> tuple[str, list[str]]:
    """Return an expression up to the brackets that end it, and the items in those, if any."""
    start = max((token.end() for token in _outer_tokens(text) if token[0] in "([{"), default=0)
    inside = text[start:-1].removesuffix(",") if text[-1] in ")]}" else ""
    return (text[:start], _split(inside, ", ")) if inside else (text, [])


def _split(text: str, separator: str) -> list[str]:
    cuts = [token.start() for token in _outer_tokens(text) if token[0] == separator]
    starts = [0, *(cut + len(separator) for cut in cuts)]
    return [text[start:stop] for start, stop in zip(starts, [*cuts, None], strict=True)]


def _outer_tokens(text: str) -> Iterator[re.Match[str]]:
    """Yield the tokens that are inside no bracket. A literal is one, whatever it holds."""
    depth = 0
    for token in _TOKEN.finditer(text):
        if depth == 0:
            yield token
        depth += (token[0] in "([{") - (token[0] in ")]}")
