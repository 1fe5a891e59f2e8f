"""`Maker`, which makes the values of one annotation, and the makers of values that hold others."""

import functools
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from threading import local
from typing import Any

from hypothesis import Phase, Verbosity, find, reject, settings
from hypothesis import strategies as st
from hypothesis.errors import FailedHealthCheck, NoSuchExample, Unsatisfiable
from pydantic import ValidationError

from typedrecord._errors import describe
from typedrecord._faults import Path, brief, spell
from typedrecord._models.validation import explain
from typedrecord._schema import nodes
from typedrecord.testing._guessing import LARGEST_SIZE, Guesser, Hints, Rejected

Strategy = st.SearchStrategy[Any]
FieldValues = dict[str, Any]
Build = Callable[[FieldValues], Any]
Trace = Callable[[Any], Path]

SPARE = 4  # How far past its minimum a list or an axis usually goes. Small records shrink quickly.
_DRAWN_ITEMS = 16  # A longer list repeats them: hypothesis limits an example's size.
_LONGEST_LIST = 4096
_LARGEST_REPEAT = 500_000  # In characters of `repr`. Long lists of long lists stop here.
_MOST_EDGES = 2000
_SAMPLING = settings(phases=[Phase.generate], derandomize=True, database=None, deadline=None)
_GUESSES = 200
_GUESSES_FOR_AN_EDGE = 12
_GUESSES_INSIDE = 8  # For an instance within another one's guess.
_SEARCHES = st.tuples(st.integers(0, LARGEST_SIZE), st.integers(0, 255))
_VARIED = 5  # So many different values show that a field could vary.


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
    def __init__(self, *options: Maker) -> None:
        self._options = [option for option in options if not option.strategy.is_empty]
        self.strategy = st.one_of([option.strategy for option in self._options])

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


class Dimension(local):
    """A field that may name an axis. Its class sets `length` before it makes any array."""

    length: int | None = None


class _Refusal(Rejected):
    """`path` leads to the field that was refused, and is empty if they were refused together."""

    def __init__(self, error: Exception, trace: Trace | None) -> None:
        self._error = error
        self._details = error.errors() if isinstance(error, ValidationError) else []
        paths = [tuple(map(str, trace(detail["loc"])[:1])) for detail in self._details if trace]
        self.fields = {path[0] for path in paths} if all(paths) else set()
        self.path = paths[0] if paths else ()

    def __str__(self) -> str:
        """Names the user's function that raised, which is the first frame in no library of ours."""
        detail = self._details[0] if self._details else None
        error = detail.get("ctx", {}).get("error") if detail else self._error
        cause = explain(detail) if detail else describe(self._error)
        for frame, _ in traceback.walk_tb(getattr(error, "__traceback__", None)):
            if not frame.f_globals.get("__name__", "").startswith(("pydantic", "typedrecord")):
                name = frame.f_code.co_qualname.rpartition("<locals>.")[2]
                return f"the validator {name} says {cause!r}"
        return f"validation says {cause!r}"


def remedy(model: str, *names: str) -> str:
    whole = f"for the whole record: check_roundtrip({model}, strategy)"
    if not names:
        return f"Give a strategy {whole}"
    keyword = f"{names[0]}=..." if len(names) == 1 else f'**{{"{".".join(names)}": ...}}'
    return f"Give it a strategy: records({model}, {keyword}), or one {whole}"


@dataclass(eq=False)
class Instances(Maker):
    """`build` makes an instance from its fields' values, and `trace` reads its errors' places.

    `defaulted` has the fields that may be left out, and `dimensions` those that name an axis. It
    notes what the validators let through, to tell the user where generation fails.
    """

    path: tuple[str, ...]
    fields: Mapping[str, Maker]
    build: Build
    trace: Trace | None = None
    defaulted: Collection[str] = ()
    dimensions: Mapping[str, Dimension] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._free = {k: maker for k, maker in self.fields.items() if k not in self.dimensions}
        self._draws = self._abandoned = self._instances = 0
        self._refusals: Counter[tuple[str, ...]] = Counter()
        self._last: dict[tuple[str, ...], _Refusal] = {}
        self._offered: dict[str, set[str]] = defaultdict(set)
        self._taken: dict[str, set[str]] = defaultdict(set)

        @st.composite
        def instances(draw: st.DrawFn) -> Any:
            lengths = self._lengths(lambda maker: draw(maker.strategy))
            drawn = lengths | {name: draw(maker.strategy) for name, maker in self._free.items()}
            self._draws += 1
            with suppress(Rejected):
                return self._accepted(drawn)
            size, seed = draw(_SEARCHES)
            guesser = Guesser(seed, size, lambda leaf: draw(leaf.strategy))
            with suppress(Rejected):
                return self._accepted(self._mended(drawn, guesser))
            self._abandoned += 1
            # Speak up just before hypothesis would, because hypothesis cannot name the validator.
            completed = self._draws - self._abandoned
            if self._abandoned >= 30 and completed < min(10, self._abandoned / 5):
                raise FailedHealthCheck(self._advice("rejects nearly every generated value"))
            reject()

        self.strategy = instances()

    def shortfall(self) -> str | None:
        """A message, if the validators took next to nothing of what they were offered."""
        if self._refusals and not self._instances:
            return self._advice("rejected every generated value")
        for name, offered in self._offered.items():
            if name != nodes.EXTRA and len(offered) >= _VARIED and len(self._taken[name]) == 1:
                return self._advice(f"let no {name} through but {min(self._taken[name])}")
        return None

    def _advice(self, complaint: str) -> str:
        refusal = self._last[self._refusals.most_common(1)[0][0]]
        path = (*self.path, *refusal.path)
        return f"{spell(path)} {complaint}: {refusal}. {remedy(*path)}"

    def _lengths(self, value_of: Callable[[Maker], Any]) -> FieldValues:
        for name, dimension in self.dimensions.items():
            dimension.length = value_of(self.fields[name])
        return {name: dimension.length for name, dimension in self.dimensions.items()}

    def _takes(self, values: FieldValues) -> bool:
        with suppress(Exception):
            self.build(values)
            return True
        return False

    def _accepted(self, values: FieldValues) -> Any:
        try:
            instance = self.build(values)
        except Exception as error:  # Whatever a constructor raises, there is no such instance.
            refusal = _Refusal(error, self.trace)
            self._refusals[refusal.path] += 1
            self._last[refusal.path] = refusal
            _note(self._offered, values, _VARIED)
            raise refusal from None
        _note(self._taken, values, 2)
        self._instances += 1
        return instance

    def _guessed(self, names: Collection[str], guesser: Guesser) -> FieldValues:
        may_omit = self.defaulted if guesser.is_late else ()
        return {
            name: maker.guess(guesser)
            for name, maker in self._free.items()
            if name in names and not (name in may_omit and guesser.chance(0.3))
        }

    def _searched(
        self, start: FieldValues, guesser: Guesser, guesses: int, keep: str = ""
    ) -> FieldValues:
        """Values that the class takes. Raises Rejected."""
        values, everything = start, self._free.keys() - {keep}
        stale = everything
        for number in range(guesses):
            guesser.begin_guess(is_late=number > guesses // 2)
            try:
                kept = {name: value for name, value in values.items() if name not in stale}
                values = kept | self._guessed(stale, guesser)
                self._accepted(values)
                return values
            except Rejected as rejection:
                blamed = everything & getattr(rejection, "fields", set())
                stale = blamed if blamed and guesser.chance(0.8) else everything
        raise Rejected

    def _mended(self, wanted: FieldValues, guesser: Guesser) -> FieldValues:
        """Guesses are tame, so put back each wanted value that the validators do not mind."""
        valid = self._searched(wanted, guesser, _GUESSES)
        for name in self._free:
            if self._takes(candidate := valid | {name: wanted[name]}):
                valid = candidate
        return valid

    def guess(self, guesser: Guesser) -> Any:
        lengths = self._lengths(guesser.sample)
        for _ in range(_GUESSES_INSIDE):
            with suppress(Rejected):
                return self._accepted(lengths | self._guessed(self._free, guesser))
        raise Rejected

    def _edges(self) -> list[Any]:
        lengths = self._lengths(lambda maker: next(iter(maker.edges), None))
        if not all(maker.edges for maker in self.fields.values()):
            return []
        base = lengths | {name: maker.edges[0] for name, maker in self._free.items()}
        try:
            base = base if self._takes(base) else self._mended(base, Guesser(0, 1))
        except Rejected:
            return []
        found = [self._accepted(base)]
        for name, maker in self._free.items():
            for seed, edge in enumerate(maker.edges):
                if name not in base or edge is not base[name]:
                    with suppress(Rejected):
                        found.append(self._with_edge(base | {name: edge}, name, seed))
            if name in self.defaulted:  # Pydantic does not validate a default, so it may be wrong.
                without = {other: value for other, value in base.items() if other != name}
                found += [self.build(without)] if self._takes(without) else []
        return found

    def _with_edge(self, values: FieldValues, name: str, seed: int) -> Any:
        try:
            return self._accepted(values)
        except _Refusal as refusal:
            if name in refusal.fields:
                raise
        guesser = Guesser(seed, min(len(values[name]), 64) if type(values[name]) is list else 1)
        return self._accepted(self._searched(values, guesser, _GUESSES_FOR_AN_EDGE, keep=name))


def _note(seen: dict[str, set[str]], values: FieldValues, enough: int) -> None:
    for name, value in values.items():
        if len(seen[name]) < enough:
            seen[name].add(brief(value))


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
