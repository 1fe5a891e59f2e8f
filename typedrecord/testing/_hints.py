"""The constants in a user's functions, which say where those functions change course.

A `pack` that has `[:255]` or `"N/A"` in it is worth trying on just those values, and a validator
that has `"lab-"` in it is likely to want that text.
"""

from __future__ import annotations

import dis
import inspect
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType
from typing import Any

_ANY_BYTE = "surrogateescape"  # The error handler with which a word can stand for any bytes.

_MOST = 12  # Of each kind.
_PATTERN_SIGNS = frozenset("[\\^|*+")
_LONGEST_WORD = 20  # Longer text is a message or a docstring.


@dataclass(frozen=True)
class Hints:
    words: tuple[str, ...] = ()
    numbers: tuple[int | float, ...] = ()
    patterns: tuple[re.Pattern[str], ...] = ()

    @property
    def integers(self) -> list[int]:
        return [number for number in self.numbers if isinstance(number, int)]

    def words_like(self, sample: str | bytes) -> list[Any]:
        is_text = isinstance(sample, str)
        return [word if is_text else word.encode(errors=_ANY_BYTE) for word in self.words]

    def with_those_in(self, functions: Iterable[Any]) -> Hints:
        found = [constant for function in functions for constant in _constants(function)]
        found = [one.decode(errors=_ANY_BYTE) if type(one) is bytes else one for one in found]
        words = [w for w in found if type(w) is str and 0 < len(w) <= _LONGEST_WORD]
        numbers = [n for n in found if type(n) in (int, float) and abs(n) < math.inf]
        patterns = [p for p in found if isinstance(p, re.Pattern) and type(p.pattern) is str]
        return Hints(
            _first([*words, *self.words]),
            _first([*numbers, *self.numbers]),
            _first([*patterns, *self.patterns]),
        )


def _first(values: list[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(values))[:_MOST]


def _constants(function: Any, follows_calls: bool = True) -> Iterator[Any]:
    """Those in its code, in the variables outside it that it names, and in its helpers."""
    owner = getattr(function, "__self__", None)  # As in `",".join` or `NAMES.index`.
    function = getattr(function, "__func__", function)
    yield from _flattened([owner])
    if inspect.isfunction(function) and not str(function.__module__).startswith("pydantic"):
        outside = list(map(function.__globals__.get, function.__code__.co_names))
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # It is empty.
                outside.append(cell.cell_contents)
        yield from (constants := list(_flattened([function.__code__, *outside])))
        if "re" in function.__code__.co_names:
            yield from _compiled(constants)
        for helper in filter(inspect.isfunction, outside if follows_calls else ()):
            yield from _constants(helper, follows_calls=False)


def _compiled(constants: Iterable[Any]) -> Iterator[re.Pattern[str]]:
    """The texts that may be patterns, among the constants of a function that uses `re`."""
    for text in constants:
        if type(text) is str and not _PATTERN_SIGNS.isdisjoint(text):
            with suppress(re.error, OverflowError):
                yield re.compile(text)


def _flattened(values: Iterable[Any], depth: int = 3) -> Iterator[Any]:
    for value in values:
        if isinstance(value, CodeType):
            # Python 3.14 keeps small integers in the instructions, and a constant slice whole.
            steps = dis.get_instructions(value)
            small = [step.argval for step in steps if step.opname == "LOAD_SMALL_INT"]
            yield from _flattened([*value.co_consts, *small], depth)
        elif isinstance(value, slice):
            yield from _flattened([value.start, value.stop], depth)
        elif isinstance(value, set | frozenset) and depth:  # Its order changes from run to run.
            yield from _flattened(sorted(value, key=repr)[:_MOST], depth - 1)
        elif isinstance(value, tuple | list | dict) and depth:
            yield from _flattened(list(value)[:_MOST], depth - 1)
        else:
            yield value
