"""Counts of values, in memory that does not grow with them.

Each value is counted while there are few distinct ones. After that a sample stands for them, so
that a value costs less than reading it did. A quantile sketch, which takes in every value, costs
twenty times as much as reading an embedding.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.ragged import object_array

MOST_DISTINCT = 2048
_SAMPLED_NUMBERS, _SAMPLED_TEXTS = 16_384, 4096


class Sample:
    """One item at random from each stretch of `stride`, which doubles to keep about `most`."""

    def __init__(self, most: int) -> None:
        self.stride = 1
        self._most, self._held = most, 0
        self._parts: list[NDArray[Any]] = []
        self._random = np.random.default_rng(0)

    @property
    def items(self) -> NDArray[Any]:
        return np.concatenate(self._parts or [np.empty(0, object)])

    def add(self, count: int, take: Callable[[NDArray[np.intp]], NDArray[Any]]) -> None:
        """Offer `count` more items. `take` is given the places of those that are kept."""
        while self._held + count // self.stride > self._most:
            if self._held:
                self._parts = [self.items[self._one_in(2, self._held)]]
                self._held = len(self._parts[0])
            self.stride *= 2
        if len(places := self._one_in(self.stride, count)):
            self._parts.append(take(places))
            self._held += len(places)

    def _one_in(self, stride: int, count: int) -> NDArray[np.intp]:
        places = np.arange(0, count, stride)
        places += (self._random.random(len(places)) * stride).astype(np.intp)
        return places[places < count]


class Tally:
    """Of numbers, or of texts. NaN and the infinities are only in `not_finite`."""

    def __init__(self) -> None:
        self.count = 0
        self.low: Any = None
        self.high: Any = None
        self.not_finite: Counter[str] = Counter()
        self._counts: Counter[Any] = Counter()
        self._small = np.zeros(0, np.intp)  # More counts, of numbers that can be their indexes.
        self._sample: Sample | None = None

    @property
    def is_exact(self) -> bool:
        return self._sample is None or self._sample.stride == 1

    def add(self, values: NDArray[Any]) -> None:
        if len(values) and values.dtype != object:
            values = self._bounded(values)
        if not len(values):
            return
        self.count += len(values)
        if self._sample is None and not self._counted(values):
            self._sample = self._sample_of_counts(values.dtype)
        if self._sample is not None:
            self._sample.add(len(values), values.take)

    def distribution(self) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """The distinct values in order, and the count of each, in the sample if there is one."""
        if self._sample is None:
            counts = Counter({at: count for at, count in enumerate(self._small.tolist()) if count})
            counts.update(self._counts)
        elif self.low is not None:
            return np.unique(self._sample.items, return_counts=True)
        else:
            counts = Counter(self._sample.items.tolist())
        values = sorted(counts)
        return object_array(values), np.array([counts[value] for value in values], np.int64)

    def _bounded(self, numbers: NDArray[Any]) -> NDArray[Any]:
        """The finite ones, once `low` and `high` take them in."""
        low, high = numbers.min().item(), numbers.max().item()
        if not -np.inf < low <= high < np.inf:
            masks = np.isnan(numbers), numbers == -np.inf, numbers == np.inf
            for name, mask in zip(("NaN", "-Infinity", "Infinity"), masks, strict=True):
                self.not_finite += {name: int(mask.sum())}
            finite = numbers[np.isfinite(numbers)]
            return self._bounded(finite) if len(finite) else finite
        self.low = low if self.low is None else min(self.low, low)
        self.high = high if self.high is None else max(self.high, high)
        return numbers

    def _counted(self, values: NDArray[Any]) -> bool:
        """Count them, unless there are too many distinct ones."""
        if len(self._counts) > MOST_DISTINCT:
            return False
        if values.dtype == object:
            self._counts.update(values.tolist())
        elif self.low == self.high:
            self._counts[self.low] += len(values)
        elif values.dtype.kind in "iu" and self.low >= 0 and self.high < MOST_DISTINCT:
            counts = np.bincount(values.astype(np.intp, copy=False), minlength=self.high + 1)
            counts[: len(self._small)] += self._small
            self._small = counts
        else:
            for part in values[: 2 * MOST_DISTINCT], values:  # The start may be enough to tell.
                distinct, counts = np.unique(part, return_counts=True)
                if len(distinct) > MOST_DISTINCT:
                    return False
            self._counts.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
        return True

    def _sample_of_counts(self, dtype: np.dtype[Any]) -> Sample:
        values, counts = self.distribution()
        values = values.astype(np.float64 if dtype.kind == "f" else dtype)
        sample = Sample(_SAMPLED_TEXTS if dtype.kind == "O" else _SAMPLED_NUMBERS)
        sample.add(int(counts.sum()), lambda at: values[counts.cumsum().searchsorted(at, "right")])
        self._counts.clear()
        return sample


def percent(part: int, whole: int) -> str:
    """Never rounded to none or all."""
    share = 100 * part / (whole or 1)
    if 0 < share < 0.1 or 99.9 < share < 100:
        return "<0.1%" if share < 1 else ">99.9%"
    return f"{share:.1f}".removesuffix(".0") + "%"
