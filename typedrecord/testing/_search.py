"""The choices behind guesses at values that a model's validators will take.

Fields mostly depend on each other through sizes and small numbers: lists of one length, a count,
an index, a height and a width. So all the fields of one guess draw on the same few numbers.
A search takes hundreds of guesses, which is too many to ask of hypothesis. It has a seed from
hypothesis instead, and asks it only for a few samples of each leaf.
"""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

LARGEST_SIZE = 5
_LARGEST_DERIVED_SIZE = 1024
_SAMPLES = 4  # Of each leaf.
_FRACTIONS = (0, 1, 0.5, 0.25, 0.75, -1)


class Rejected(Exception):
    """A guess came to nothing."""


class Search:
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

    def noted(self, value: T) -> T:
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
