"""The choices behind guesses at values that a model's validators will take.

Fields mostly depend on each other through sizes and small numbers: lists of one length, a count,
an index, a height and a width. So all the fields of one guess draw on the same few numbers.
A search takes hundreds of guesses, which is too many to ask of hypothesis. It has a seed from
hypothesis instead, and asks it only for a few samples of each leaf.

Guesses also use *hints*: the constants in a user's functions, which say where those change course.
A `pack` that has `[:255]` or `"N/A"` in it is worth trying on just those values, and a validator
that has `"lab-"` in it is likely to want that text.
"""

import dis
import functools
import inspect
import math
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType
from typing import Any, Self, TypeVar

T = TypeVar("T")

LARGEST_SIZE = 5
_LARGEST_DERIVED_SIZE = 1024
_SAMPLES = 4  # Of each leaf.
_FRACTIONS = (0, 1, 0.5, 0.25, 0.75, -1)
_ANY_BYTE = "surrogateescape"  # The error handler with which a word can stand for any bytes.
_MOST_HINTS = 12  # Of each kind.
_PATTERN_SIGNS = frozenset("[\\^|*+")
_LONGEST_WORD = 20  # Longer text is a message or a docstring.


class Rejected(Exception):
    """A guess came to nothing."""


class Guesser:
    def __init__(self, seed: int, size: int, fresh: Callable[[Any], Any] | None = None) -> None:
        """`fresh` draws a new value of a leaf. Without it, samples are the leaf's edges."""
        self._random = random.Random(seed)
        self.choice = self._random.choice
        self._wanted, self._fresh = size, fresh
        self._samples: dict[Any, list[Any]] = defaultdict(list)
        self.begin_guess(is_late=False)

    def begin_guess(self, is_late: bool) -> None:
        """Only a late guess gives up the size that was asked for, or empty lists would prevail."""
        self.is_late = is_late
        self._sizes = [self._random.randint(0, LARGEST_SIZE) if is_late else self._wanted]
        self._sizes += [self._random.randint(1, 4) for _ in range(2)]
        self._agreement = self.choice([1, 1, 0.6])
        self._earlier: list[Any] = []

    def chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def sample(self, leaf: Any) -> Any:
        if self._fresh is None:
            if not leaf.edges:
                raise Rejected
            return self.choice(leaf.edges)
        samples = self._samples[leaf]
        if (index := self._random.randrange(_SAMPLES)) < len(samples):
            return samples[index]
        samples.append(self._fresh(leaf))
        return samples[-1]

    def remember(self, value: T) -> T:
        """Let the rest of this guess build on the value."""
        self._earlier.append(value)
        return value

    def earlier(self, like: T) -> T:
        return self.choice([one for one in self._earlier if type(one) is type(like)] or [like])

    def size(self, hinted: Sequence[float] = (), axis: int = 0) -> int:
        """The length of a list, a text or an array's axis."""
        shared = self._sizes[min(axis, 2)]
        if self.chance(self._agreement):
            return shared
        others = [shared + 1, shared - 1, self.choice(self._sizes), self.choice([0, *hinted])]
        size = self.choice([*others, math.prod(self._integers()), self.earlier(shared)])
        return int(size) if 0 <= size <= _LARGEST_DERIVED_SIZE else shared

    def number(self, hinted: Sequence[float], is_whole: bool) -> float:
        size = self._sizes[0]
        if hinted and self.chance(0.2):
            return self.choice(hinted)
        if not is_whole and self.chance(0.7):
            return self.choice([*_FRACTIONS, 1 / (size or 1)])
        within = self._random.randint(0, size)
        return self.choice([size, size, *self._sizes[1:], 0, within, within, sum(self._integers())])

    def _integers(self) -> list[int]:
        return [one for one in self._earlier[:64] if type(one) is int]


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

    def with_those_in(self, functions: Iterable[Any]) -> Self:
        found = [one for each in filter(inspect.isroutine, functions) for one in _constants(each)]
        found = [one.decode(errors=_ANY_BYTE) if type(one) is bytes else one for one in found]
        words = [w for w in found if type(w) is str and 0 < len(w) <= _LONGEST_WORD]
        numbers = [n for n in found if type(n) in (int, float) and abs(n) < math.inf]
        patterns = [p for p in found if isinstance(p, re.Pattern) and type(p.pattern) is str]
        return type(self)(
            _first([*words, *self.words]),
            _first([*numbers, *self.numbers]),
            _first([*patterns, *self.patterns]),
        )


def _first(values: list[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(values))[:_MOST_HINTS]


@functools.lru_cache(maxsize=4096)
def _constants(function: Any, follows_calls: bool = True) -> list[Any]:
    """Those in its code, in the variables outside it that it names, and in its helpers.

    They are read once, since a function may change a variable and a strategy must not change.
    """
    found = list(_flattened([getattr(function, "__self__", None)]))  # As in `NAMES.index`.
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function) or str(function.__module__).startswith("pydantic"):
        return found
    outside = list(map(function.__globals__.get, function.__code__.co_names))
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is empty.
            outside.append(cell.cell_contents)
    found += _flattened([function.__code__, *outside])
    for text in found[:] if "re" in function.__code__.co_names else ():
        if type(text) is str and not _PATTERN_SIGNS.isdisjoint(text):
            with suppress(re.error, OverflowError):
                found.append(re.compile(text))
    helpers = filter(inspect.isfunction, outside if follows_calls else ())
    return found + [one for helper in helpers for one in _constants(helper, follows_calls=False)]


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
            yield from _flattened(sorted(value, key=repr)[:_MOST_HINTS], depth - 1)
        elif isinstance(value, tuple | list | dict) and depth:
            yield from _flattened(list(value)[:_MOST_HINTS], depth - 1)
        else:
            yield value
