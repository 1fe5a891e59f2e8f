"""Python expressions and imports, laid out as formatters and linters want them."""

from __future__ import annotations

import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

from typedrecord._models.names import Namespace

_WIDTH = 88
_INDENT = "    "
_ALIASES = {"datetime": "dt", "numpy": "np", "re": "re", "typedrecord": "tr"}


@dataclass(frozen=True)
class Bracketed:
    """Items between brackets. `separator` is a comma, or the bar of a union."""

    opening: str
    items: Sequence[Expression]
    closing: str
    separator: str = ","


Expression = str | Bracketed


def call(function: str, *arguments: Expression, **keywords: Expression) -> Bracketed:
    named = [prefixed(f"{name}=", value) for name, value in keywords.items()]
    return Bracketed(f"{function}(", [*arguments, *named], ")")


def subscript(generic: str, *items: Expression) -> Bracketed:
    return Bracketed(f"{generic}[", items, "]")


def union(options: Sequence[Expression]) -> Expression:
    return options[0] if len(options) == 1 else Bracketed("", options, "", "|")


def prefixed(prefix: str, expression: Expression) -> Expression:
    if isinstance(expression, str):
        return prefix + expression
    return replace(expression, opening=prefix + expression.opening)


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
