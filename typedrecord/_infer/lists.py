"""Recognising lists under one prefix whose lengths always agree, which are one list of models."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from typedrecord._infer.fields import Finding, nest, nested_name
from typedrecord._schema import nodes


@dataclass
class Lengths:
    """A list's length in every record, summed up so that two lists can be compared afterwards.

    Each record has a random weight of 31 bits. Two lists that differ anywhere are then all but
    sure to differ in their weighted sums, and no length needs to be kept.
    """

    total: int = 0
    weighted: int = 0
    presence: int = 0

    def add(self, lengths: NDArray[np.int64], weights: NDArray[np.int64]) -> None:
        is_present = lengths >= 0
        self.total += int(lengths[is_present].sum())
        self.weighted += int(lengths[is_present] @ weights[is_present])
        self.presence += int(weights[is_present].sum())

    @property
    def pattern(self) -> tuple[int, Fraction]:
        """The same for two lists if one is always a fixed multiple of the other."""
        return self.presence, Fraction(self.weighted, self.total)


class Candidate(NamedTuple):
    finding: Finding
    lengths: Lengths
    is_steps: bool
    varies: bool


def grouped(candidates: Sequence[Candidate]) -> Iterator[tuple[Finding, list[Finding]]]:
    """Each list of models, and the lists that it takes the place of."""
    alike: dict[Any, list[Candidate]] = {}
    for candidate in candidates:
        first, *rest = candidate.finding.key.split("/")
        if candidate.lengths.total and rest and {"", "."}.isdisjoint([first, *rest]):
            alike.setdefault((first, candidate.is_steps, candidate.lengths.pattern), []).append(
                candidate
            )
    for some in alike.values():
        totals = Counter(candidate.lengths.total for candidate in some)
        items = min(totals)
        if not some[0].varies:
            # One constant length is too easily a multiple of another by chance.
            items = min((total for total, lists in totals.items() if lists > 1), default=items)
            some = [candidate for candidate in some if candidate.lengths.total == items]
        found = [(each.finding, item) for each in some if (item := _item_of(each, items))]
        if len(found) > 1:
            yield _list_of_models(found, some[0].is_steps), [finding for finding, _ in found]


def _item_of(candidate: Candidate, items: int) -> nodes.Node | None:
    """What each of so many models would hold of this list, such as four numbers of a box."""
    width, rest = divmod(candidate.lengths.total, items)
    node = candidate.finding.type
    node = node.item if isinstance(node, nodes.Maybe) else node
    if isinstance(node, nodes.Tensor):  # Numbers of a constant length.
        return nodes.Scalar("int" if node.dtype == "int64" else node.dtype)
    assert isinstance(node, nodes.Many)
    if (width, rest) == (1, 0):
        return node.item
    if rest or node.steps or not isinstance(node.item, nodes.Scalar):
        return None
    element = node.item.stored_as
    if element.companion:  # An array has none.
        return nodes.Fixed(node.item, width)
    return None if element.kind == "bytes" else nodes.Tensor(element.dtype, (width,))


def _list_of_models(found: list[tuple[Finding, nodes.Node]], is_steps: bool) -> Finding:
    prefix = posixpath.commonpath([posixpath.dirname(finding.key) for finding, _ in found])
    keys = [finding.key[len(prefix) + 1 :] for finding, _ in found]
    fields = [Finding(key, key, item) for key, (_, item) in zip(keys, found, strict=True)]
    node = nodes.Many(nest(nested_name(prefix.rpartition("/")[2]), fields), steps=is_steps)
    is_optional = isinstance(found[0][0].type, nodes.Maybe)
    return Finding(prefix, prefix, nodes.Maybe(node) if is_optional else node)
