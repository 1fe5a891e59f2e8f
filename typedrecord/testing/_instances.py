"""The maker of a class's instances, which must get past its validators."""

from __future__ import annotations

import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

from hypothesis import reject
from hypothesis import strategies as st
from hypothesis.errors import FailedHealthCheck
from pydantic import ValidationError

from typedrecord._errors import describe
from typedrecord._faults import Path, brief, spell
from typedrecord._models.validation import explain
from typedrecord._schema.nodes import EXTRA
from typedrecord.testing._arrays import Dimension
from typedrecord.testing._guessing import LARGEST_SIZE, Guesser, Rejected
from typedrecord.testing._makers import Maker

FieldValues = dict[str, Any]

_GUESSES = 200
_GUESSES_FOR_AN_EDGE = 12
_GUESSES_INSIDE = 8  # For an instance within another one's guess.
_SEARCHES = st.tuples(st.integers(0, LARGEST_SIZE), st.integers(0, 255))
_VARIED = 5  # So many different values show that a field could vary.


class Refusal(Rejected):
    """`path` leads to the field that was refused, and is empty if they were refused together."""

    def __init__(self, error: Exception, trace: Callable[[Sequence[str | int]], Path]) -> None:
        self._error = error
        details = error.errors(include_url=False) if isinstance(error, ValidationError) else []
        paths = [trace(detail["loc"])[:1] for detail in details]
        self.fields = {str(path[0]) for path in paths} if all(paths) else set()
        self.path = tuple(map(str, paths[0])) if paths else ()
        self._detail = details[0] if details else None

    @property
    def culprit(self) -> str:
        """The user's function that raised, which is the first frame in no library of ours."""
        error = self._detail.get("ctx", {}).get("error") if self._detail else self._error
        for frame, _ in traceback.walk_tb(getattr(error, "__traceback__", None)):
            if not frame.f_globals.get("__name__", "").startswith(("pydantic", "typedrecord")):
                return f"the validator {frame.f_code.co_qualname.rpartition('<locals>.')[2]}"
        return "validation"

    @property
    def cause(self) -> str:
        return explain(self._detail) if self._detail else describe(self._error)


@dataclass
class ValidatorLog:
    """What a class's validators have let through, to tell the user where generation fails."""

    model: str
    path: tuple[str, ...]
    accepted: int = 0
    draws: int = 0
    abandoned: int = 0
    refusals: Counter[tuple[str, ...]] = field(default_factory=Counter)
    last: dict[tuple[str, ...], Refusal] = field(default_factory=dict)
    offered: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    taken: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def refuse(self, refusal: Refusal, values: FieldValues) -> None:
        self.refusals[refusal.path] += 1
        self.last[refusal.path] = refusal
        _note(self.offered, values, _VARIED)

    def accept(self, values: FieldValues) -> None:
        self.accepted += 1
        _note(self.taken, values, 2)

    def abandon(self) -> NoReturn:
        """Speak up just before hypothesis would, because hypothesis cannot name the validator."""
        self.abandoned += 1
        completed = self.draws - self.abandoned
        if self.abandoned >= 30 and completed < min(10, self.abandoned / 5):
            raise FailedHealthCheck(self._advice("rejects nearly every generated value"))
        reject()

    def shortfall(self) -> str | None:
        """A message, if the validators took next to nothing of what they were offered."""
        if self.refusals and not self.accepted:
            return self._advice("rejected every generated value")
        for name, offered in self.offered.items():
            if name != EXTRA and len(offered) >= _VARIED and len(self.taken[name]) == 1:
                (only,) = self.taken[name]
                return self._advice(f"let no {name} through but {only}")
        return None

    def _advice(self, complaint: str) -> str:
        refusal = self.last[self.refusals.most_common(1)[0][0]]
        path = (*self.path, *refusal.path)
        return (
            f"{spell([self.model, *path])} {complaint}: {refusal.culprit} says "
            f"{refusal.cause!r}. {remedy(self.model, path)}"
        )


def remedy(model: str, path: Sequence[str]) -> str:
    whole = f"check_roundtrip({model}, strategy)"
    if not path:
        return f"Give a strategy for the whole record: {whole}"
    keyword = f"{path[0]}=..." if len(path) == 1 else f'**{{"{".".join(path)}": ...}}'
    return f"Give it a strategy: records({model}, {keyword}), or one for the whole record: {whole}"


def _note(seen: dict[str, set[str]], values: FieldValues, enough: int) -> None:
    for name, value in values.items():
        if len(seen[name]) < enough:
            seen[name].add(brief(value))


@dataclass
class Instances(Maker):
    """`build` makes an instance from its fields' values, or raises Refusal.

    `defaulted` has the fields that may be left out, and `dimensions` those that name an axis.
    """

    fields: Mapping[str, Maker]
    build: Callable[[FieldValues], Any]
    log: ValidatorLog
    defaulted: Collection[str] = ()
    dimensions: Mapping[str, Dimension] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._free = {k: maker for k, maker in self.fields.items() if k not in self.dimensions}

        @st.composite
        def instances(draw: st.DrawFn) -> Any:
            lengths = self._lengths(lambda maker: draw(maker.strategy))
            drawn = lengths | {name: draw(maker.strategy) for name, maker in self._free.items()}
            self.log.draws += 1
            with suppress(Rejected):
                return self._accepted(drawn)
            size, seed = draw(_SEARCHES)
            guesser = Guesser(seed, size, lambda leaf: draw(leaf.strategy))
            with suppress(Rejected):
                valid = self._searched(drawn, guesser, _GUESSES)
                return self._accepted(self._restored(valid, drawn))
            self.log.abandon()

        self.strategy = instances()

    def _lengths(self, value_of: Callable[[Maker], Any]) -> FieldValues:
        values = {name: value_of(self.fields[name]) for name in self.dimensions}
        for name, value in values.items():
            self.dimensions[name].length = value
        return values

    def _built(self, values: FieldValues) -> Any:
        try:
            return self.build(values)
        except Refusal as refusal:
            self.log.refuse(refusal, values)
            raise

    def _accepted(self, values: FieldValues) -> Any:
        instance = self._built(values)
        self.log.accept(values)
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

    def _restored(self, valid: FieldValues, drawn: FieldValues) -> FieldValues:
        """Guesses are tame, so put back each drawn value that the validators do not mind."""
        for name in self._free:
            with suppress(Rejected):
                self.build(candidate := valid | {name: drawn[name]})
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
            self.build(base)
        except Rejected:
            try:
                base = self._restored(self._searched(base, Guesser(0, 1), _GUESSES), base)
            except Rejected:
                return []
        found = [self._accepted(base)]
        for name, maker in self._free.items():
            for seed, edge in enumerate(maker.edges):
                if name not in base or edge is not base[name]:
                    with suppress(Rejected):
                        found.append(self._with_edge(base | {name: edge}, name, seed))
            if name in self.defaulted:  # Pydantic does not validate a default, so it may be wrong.
                with suppress(Rejected):
                    found.append(self.build({k: value for k, value in base.items() if k != name}))
        return found

    def _with_edge(self, values: FieldValues, name: str, seed: int) -> Any:
        try:
            return self._accepted(values)
        except Refusal as refusal:
            if name in refusal.fields:
                raise
        guesser = Guesser(seed, min(len(values[name]), 64) if type(values[name]) is list else 1)
        valid = self._searched(values, guesser, _GUESSES_FOR_AN_EDGE, keep=name)
        return self._accepted(valid)
