"""Split expressions, such as ``train[:90%]+val``."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

ALL = "all"

_TERM = re.compile(r"(?P<name>[^\[\]]+?)\s*(?:\[(?P<bounds>[^\[\]]*)\])?")
_BOUND = re.compile(r"(?P<number>-?(?:[0-9]+(?:_[0-9]+)*(?:\.[0-9]*)?|\.[0-9]+))(?P<unit>%|shard)?")
_EXAMPLES = "'train', 'train[5:100]', 'train[:10%]', 'train[:4shard]', 'train+test' or 'all'"


@dataclass(frozen=True)
class Term:
    """One split, or a slice of it. `unit` is "%", "shard", or "" for records."""

    text: str
    split: str
    start: float | None = None
    stop: float | None = None
    unit: str = ""

    def records(self, shard_lengths: Sequence[int]) -> range:
        """The numbers, through the whole split, of the records that the term asks for.

        Raises ValueError for a bound beyond the split.
        """
        total = sum(shard_lengths)
        start = 0 if self.start is None else self._position(self.start, shard_lengths)
        stop = total if self.stop is None else self._position(self.stop, shard_lengths)
        return range(total)[start:stop]

    def _position(self, bound: float, shard_lengths: Sequence[int]) -> int:
        total = sum(shard_lengths)
        limit, units = {
            "": (total, "records"),
            "%": (100, "percent"),
            "shard": (len(shard_lengths), "shards"),
        }[self.unit]
        if abs(bound) > limit:
            raise ValueError(f"{self.text!r} goes beyond the split, which has {limit:,} {units}")
        if self.unit == "shard":
            return sum(shard_lengths[: int(bound)])
        return round(bound * total / 100) if self.unit == "%" else int(bound)


def parse(expression: str, splits: Collection[str]) -> list[Term]:
    """Raises ValueError for bad syntax, or for a name that is not one of `splits`."""
    if not isinstance(expression, str):
        raise TypeError(f"the split is {expression!r}; it must be text, such as {_EXAMPLES}")
    return [term for text in expression.split("+") for term in _terms(text.strip(), splits)]


def _terms(text: str, splits: Collection[str]) -> Iterator[Term]:
    if (match := _TERM.fullmatch(text)) is None:
        raise _bad_syntax(text)
    name, bounds = match["name"], match["bounds"]
    if name in splits:
        yield Term(text, name) if bounds is None else _slice(text, name, bounds)
    elif name != ALL:
        known = ", ".join(map(repr, splits)) or "none"
        raise ValueError(f"there is no split {name!r}; the folder has {known}")
    elif bounds is None:
        yield from (Term(text, split) for split in splits)
    else:
        raise ValueError(
            f"{text!r}: 'all' cannot be sliced. Slice each split, and join them with +"
        )


def _slice(text: str, name: str, bounds: str) -> Term:
    pieces = "".join(bounds.split()).split(":")
    found = [_BOUND.fullmatch(piece) for piece in pieces]
    if any(piece and not match for piece, match in zip(pieces, found, strict=True)):
        raise _bad_syntax(text)
    units = {match["unit"] for match in found if match and match["unit"]}
    if len(units) > 1:
        raise ValueError(f"{text!r} mixes percent and shards: use one unit for both bounds")
    unit = next(iter(units), "")
    if unit != "%" and "." in bounds:
        raise ValueError(f"{text!r} has a fraction, which only a percentage can have")
    match [None if match is None else float(match["number"]) for match in found]:
        case [start, stop]:
            return Term(text, name, start, stop, unit)
        case [float(shard)] if unit == "shard":
            return Term(text, name, shard, shard + 1 or None, unit)
    raise _bad_syntax(text)


def _bad_syntax(text: str) -> ValueError:
    return ValueError(f"{text!r} is not a split expression, such as {_EXAMPLES}")
