"""A fault inside one record, on its way up to the codec that turns it into a public error."""

from __future__ import annotations

import dataclasses
import re
import reprlib
from collections.abc import Callable, Iterable
from typing import Any


@dataclasses.dataclass(frozen=True)
class Entry:
    """A step into a dict."""

    key: object


Step = str | int | Entry
Path = list[Step]

HIDDEN = "hidden_value"  # The rule that a value breaks if its class excludes or masks it.

# An index or a dict's key in a spelled path. A key may itself hold brackets inside its quotes.
SUBSCRIPT = re.compile(r"""\[(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^\]])*\]""")

# Pydantic's names for a value of another type than the one expected.
_TYPE_RULES = {
    **{n: f"{n}_type" for n in ("int", "float", "bool", "bytes", "date", "time", "datetime")},
    **{f"a {name}": f"{name}_type" for name in ("list", "tuple", "set", "dict")},
    **{name: f"{name.lower()}_type" for name in ("UUID", "Decimal", "Path")},
    "str": "string_type",
    "timedelta": "time_delta_type",
    "a frozenset": "frozen_set_type",
}


class _Brief(reprlib.Repr):
    def repr_instance(self, x: Any, level: int) -> str:
        """A record's own `repr` shows even the fields that it excludes."""
        has_fields = hasattr(type(x), "__pydantic_fields__") or dataclasses.is_dataclass(type(x))
        return f"{type(x).__name__}(...)" if has_fields else super().repr_instance(x, level)

    def repr_int(self, x: int, level: int) -> str:
        try:
            repr(x)
        except ValueError:  # Python refuses to print integers of thousands of digits.
            return "a very large integer"
        return super().repr_int(x, level)


_brief = _Brief()
_brief.maxstring = _brief.maxother = 60


@dataclasses.dataclass(eq=False, repr=False)
class Fault(Exception):
    """`key` and `steps` name the feature and its section.

    `rule` and `input` become the `type` and `input` of an error's `errors()`. `advice` is for the
    author of the model, and becomes a note on an `EncodeError`.
    """

    cause: str
    key: str | None = None
    steps: bool = False
    rule: str = "value_error"
    input: Any = None
    advice: str | None = None
    rule_in_words: str | None = None  # Pydantic's own message, which does not show the input.
    path: Path = dataclasses.field(default_factory=list)

    def under(self, *steps: Step) -> Fault:
        """Each enclosing field or list adds itself as the fault passes through."""
        self.path[:0] = steps
        return self

    def advising(self, advice: str) -> Fault:
        self.advice = advice
        return self

    @property
    def index(self) -> int:
        """Of the item that failed, for a fault that comes straight from `each`."""
        first = self.path[0]
        assert isinstance(first, int)
        return first


class AlreadyListed(Fault):
    """Stands for a value that cannot be had because of a fault that is listed elsewhere."""


HOLE = AlreadyListed("")  # In the place of a bad item, so that those after it keep their indexes.


class UnfitValueError(ValueError):
    """Made of a value and the dtype that cannot hold it. It is no Fault, since pydantic sees it."""

    def __str__(self) -> str:
        value, dtype = self.args
        return f"{brief(value)} does not fit in {dtype}"


def as_fault(error: ValueError | Fault, value: Any = None) -> Fault:
    """`value` is what was being converted, and so the input of a fault that names no part of it."""
    fault = error if isinstance(error, Fault) else Fault(str(error))
    if fault.input is None and not fault.path:
        fault.input = error.args[0] if isinstance(error, UnfitValueError) else value
    return fault


def each(convert: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Convert every item, noting the index of the one that fails."""
    done: list[Any] = []
    item = None
    try:
        for item in items:
            done.append(convert(item))
    except (ValueError, Fault) as error:
        raise as_fault(error, item).under(len(done)) from error.__cause__
    return done


def spell(path: Iterable[Step]) -> str:
    def spelled(step: Step) -> str:
        if isinstance(step, str):
            return f".{step}"
        return f"[{brief(step.key) if isinstance(step, Entry) else step}]"

    return "".join(map(spelled, path)).removeprefix(".")


def brief(value: object) -> str:
    """A value for a message: short, and with its control characters escaped."""
    return _brief.repr(value)


def unexpected(expected: str, value: object) -> Fault:
    found = "None" if value is None else f"{type(value).__name__} {brief(value)}"
    rule = _TYPE_RULES.get(expected, "wrong_type")
    return Fault(f"expected {expected}, got {found}", rule=rule, input=value)
