"""The maker of a class's instances, which must get past its validators."""

import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from hypothesis import reject
from hypothesis import strategies as st
from hypothesis.errors import FailedHealthCheck
from pydantic import ValidationError

from typedrecord._errors import describe
from typedrecord._faults import Path, brief, spell
from typedrecord._models.validation import explain
from typedrecord._schema.nodes import EXTRA
from typedrecord.testing._guessing import LARGEST_SIZE, Guesser, Rejected
from typedrecord.testing._makers import Maker
from typedrecord.testing._values import Dimension

FieldValues = dict[str, Any]
Build = Callable[[FieldValues], Any]
Trace = Callable[[Any], Path]

_GUESSES = 200
_GUESSES_FOR_AN_EDGE = 12
_GUESSES_INSIDE = 8  # For an instance within another one's guess.
_SEARCHES = st.tuples(st.integers(0, LARGEST_SIZE), st.integers(0, 255))
_VARIED = 5  # So many different values show that a field could vary.


class _Refusal(Rejected):
    """`path` leads to the field that was refused, and is empty if they were refused together."""

    def __init__(self, error: Exception, trace: Trace | None) -> None:
        self._error = error
        self._details = (
            error.errors(include_url=False) if isinstance(error, ValidationError) else []
        )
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


def remedy(path: Sequence[str]) -> str:
    """`path` starts with the model's name."""
    model, *names = path
    whole = f"check_roundtrip({model}, strategy)"
    if not names:
        return f"Give a strategy for the whole record: {whole}"
    keyword = f"{names[0]}=..." if len(names) == 1 else f'**{{"{".".join(names)}": ...}}'
    return f"Give it a strategy: records({model}, {keyword}), or one for the whole record: {whole}"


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
            if name != EXTRA and len(offered) >= _VARIED and len(self._taken[name]) == 1:
                return self._advice(f"let no {name} through but {min(self._taken[name])}")
        return None

    def _advice(self, complaint: str) -> str:
        refusal = self._last[self._refusals.most_common(1)[0][0]]
        path = (*self.path, *refusal.path)
        return f"{spell(path)} {complaint}: {refusal}. {remedy(path)}"

    def _lengths(self, value_of: Callable[[Maker], Any]) -> FieldValues:
        values = {name: value_of(self.fields[name]) for name in self.dimensions}
        for name, value in values.items():
            self.dimensions[name].length = value
        return values

    def _built(self, values: FieldValues, is_noted: bool = True) -> Any:
        try:
            return self.build(values)
        except Exception as error:  # Whatever a constructor raises, there is no such instance.
            refusal = _Refusal(error, self.trace)
        if is_noted:
            self._refusals[refusal.path] += 1
            self._last[refusal.path] = refusal
            _note(self._offered, values, _VARIED)
        raise refusal

    def _accepted(self, values: FieldValues) -> Any:
        instance = self._built(values)
        self._instances += 1
        _note(self._taken, values, 2)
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
                self._built(values)
            except Rejected as rejection:
                blamed = everything & getattr(rejection, "fields", set())
                stale = blamed if blamed and guesser.chance(0.8) else everything
            else:
                return values
        raise Rejected

    def _mended(self, wanted: FieldValues, guesser: Guesser) -> FieldValues:
        """Guesses are tame, so put back each wanted value that the validators do not mind."""
        valid = self._searched(wanted, guesser, _GUESSES)
        for name in self._free:
            with suppress(Rejected):
                self._built(candidate := valid | {name: wanted[name]}, is_noted=False)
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
            self._built(base, is_noted=False)
        except Rejected:
            try:
                base = self._mended(base, Guesser(0, 1))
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
                with suppress(Rejected):
                    found.append(self._built(without, is_noted=False))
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
