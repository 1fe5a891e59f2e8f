"""`Maker`, which makes the values of one annotation, and the makers of containers."""

import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from hypothesis import Phase, Verbosity, find, settings
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample, Unsatisfiable

from typedrecord._schema import nodes
from typedrecord.testing._guessing import Guesser, Hints

Strategy = st.SearchStrategy[Any]

SPARE = 4  # How far past its minimum a list or an axis usually goes. Small records shrink quickly.
_DRAWN_ITEMS = 16  # A longer list repeats them: hypothesis limits an example's size.
_LONGEST_LIST = 4096
_LARGEST_REPEAT = 500_000  # In characters of `repr`. Long lists of long lists stop here.
_MOST_EDGES = 2000
_SAMPLING = settings(phases=[Phase.generate], derandomize=True, database=None, deadline=None)


class Maker:
    """Makes values in three ways.

    `strategy` draws them at random. `edges` lists those where codecs break, simplest first, each
    with all else as simple as it can be. `guess` gives one that may agree with its neighbours.
    """

    strategy: Strategy

    @functools.cached_property
    def edges(self) -> list[Any]:
        return thinned(self._edges(), _MOST_EDGES)

    def _edges(self) -> list[Any]:
        raise NotImplementedError

    def guess(self, guesser: Guesser) -> Any:
        """Raises Rejected."""
        raise NotImplementedError


class Leaf(Maker):
    """If it is given no edges, a few examples of its strategy serve."""

    def __init__(self, strategy: Strategy, edges: Sequence[Any] = (), examples: int = 8) -> None:
        self.strategy = strategy
        self._known, self._examples = list(edges), examples

    def _edges(self) -> list[Any]:
        found: list[Any] = []

        def note(value: Any) -> bool:
            found.append(value)
            return False  # So that `find` goes through all its examples.

        if not self._known:
            sampling = settings(_SAMPLING, max_examples=self._examples, verbosity=Verbosity.quiet)
            with suppress(NoSuchExample, Unsatisfiable):
                find(self.strategy, note, settings=sampling)
        return self._known or found

    def guess(self, guesser: Guesser) -> Any:
        return guesser.remember(guesser.sample(self))


def choice_of(options: Sequence[Any]) -> Leaf:
    return Leaf(st.sampled_from(options) if options else st.nothing(), options)


class Either(Maker):
    def __init__(self, options: Sequence[Maker]) -> None:
        self._options = options
        self.strategy = st.one_of([option.strategy for option in options])

    def _edges(self) -> list[Any]:
        return [edge for option in self._options for edge in option.edges]

    def guess(self, guesser: Guesser) -> Any:
        return guesser.choice(self._options).guess(guesser)


class Built(Maker):
    """What a function makes of one value from each of the `parts`."""

    def __init__(self, function: Callable[..., Any], *parts: Maker) -> None:
        self._function, self._parts = function, parts
        values = st.tuples(*(part.strategy for part in parts))
        self.strategy = values.map(lambda drawn: function(*drawn))

    def _edges(self) -> list[Any]:
        if not all(part.edges for part in self._parts):
            return []
        simplest = [part.edges[0] for part in self._parts]
        return [self._function(*simplest)] + [
            self._function(*simplest[:place], edge, *simplest[place + 1 :])
            for place, part in enumerate(self._parts)
            for edge in part.edges[1:]
        ]

    def guess(self, guesser: Guesser) -> Any:
        return self._function(*(part.guess(guesser) for part in self._parts))


class Lists(Maker):
    """A list. If there is a `key`, no two items have the same one."""

    def __init__(
        self,
        item: Maker,
        limits: nodes.Constraints,
        hints: Hints,
        key: Callable[[Any], Any] | None = None,
        spare: int = SPARE,
    ) -> None:
        self._item, self._hints, self._key = item, hints, key
        self._low = low = limits.min_length or 0
        self._high = max(low, _LONGEST_LIST) if limits.max_length is None else limits.max_length
        lengths = [limits.max_length or 0, *(number + 1 for number in hints.integers)]
        self._long = [n for n in lengths if low + spare < n <= min(self._high, _LONGEST_LIST)]
        usual = min(self._high, low + (spare if limits.max_length is None else 2 * spare))
        self.strategy = st.lists(item.strategy, min_size=low, max_size=usual, unique_by=key)
        if item.strategy.is_empty:
            self.strategy = st.nothing() if low else st.builds(list)
        elif key is None:
            some = st.lists(item.strategy, min_size=1, max_size=SPARE)
            if low > _DRAWN_ITEMS:
                self.strategy = st.builds(cycled, some, st.integers(low, usual))
            if self._long:
                self.strategy |= st.builds(self._repeated, some, st.sampled_from(self._long))

    def _repeated(self, items: list[Any], length: int) -> Any:
        is_small = len(repr(items)) * length <= _LARGEST_REPEAT * len(items)
        return cycled(items, length if is_small else max(self._low, 1))

    def _filled(self, items: list[Any], length: int) -> list[Any]:
        if self._key is None:
            return (items + self._item.edges[:1] * length)[:length]
        return distinct([*items, *self._item.edges], self._key)[:length]

    def _edges(self) -> list[Any]:
        edges, least = self._item.edges, max(self._low, 1)
        found = [self._filled([], self._low), *(self._filled([edge], least) for edge in edges)]
        # Out of order whichever way they sort, and then with an item twice.
        for items in (edges[1:2] + edges[:1], edges[:2], edges[:1] * 2):
            found.append(self._filled(items, max(self._low, 2)))
        found += [self._filled([], length) for length in self._long]
        return [items for items in found if self._low <= len(items) <= self._high]

    def guess(self, guesser: Guesser) -> Any:
        length = min(max(guesser.size(self._hints.numbers), self._low), self._high)
        if self._item.strategy.is_empty or not length:
            return []
        if self._key is not None:
            return distinct([self._item.guess(guesser) for _ in range(length)], self._key)
        different = 1 if guesser.chance(0.4) else min(length, _DRAWN_ITEMS)
        items = cycled([self._item.guess(guesser) for _ in range(different)], length)
        if guesser.chance(0.3) and all(type(item) in (int, float, str) for item in items):
            with suppress(TypeError):
                return sorted(items)
        return items


def distinct(values: Iterable[Any], key: Callable[[Any], Any]) -> list[Any]:
    first: dict[Any, Any] = {}
    for value in values:
        first.setdefault(key(value), value)
    return list(first.values())


def cycled(items: Any, length: int) -> Any:
    return (items * (length // len(items) + 1))[:length]


def thinned(values: list[Any], most: int) -> list[Any]:
    """At most so many, evenly spread, and with the first."""
    return values[:: -(-len(values) // most) or 1]
