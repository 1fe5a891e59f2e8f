"""What is counted of one field or feature, in memory that does not grow with its values.

Each value is counted while there are few distinct ones. After that a sample stands for them, so
that a value costs less than reading it did. A quantile sketch, which takes in every value, costs
twenty times as much as reading an embedding.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.columns import Nullable, Ragged, lengths_of, object_array, shapes_of, take
from typedrecord._faults import Fault, brief
from typedrecord._infer.survey import DTYPE_OF, Sighting, image_header, is_text
from typedrecord._schema.display import type_of
from typedrecord._schema.tree import Column
from typedrecord._types.elements import Element
from typedrecord._types.elements.numbers import spell_float
from typedrecord._wire.numbers import as_written, widened

_MOST_DISTINCT = 2048
_SAMPLED_NUMBERS, _SAMPLED_TEXTS = 16_384, 4096
_LONGEST_LABEL = 200
_LISTED_OF_MANY = 20
_LEAST_SIGHTINGS = 5  # In a sample, a value that shows up less often may be there by chance.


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
        if len(self._counts) > _MOST_DISTINCT:
            return False
        if values.dtype == object:
            self._counts.update(values.tolist())
        elif self.low == self.high:
            self._counts[self.low] += len(values)
        elif values.dtype.kind in "iu" and self.low >= 0 and self.high < _MOST_DISTINCT:
            counts = np.bincount(values.astype(np.intp, copy=False), minlength=self.high + 1)
            counts[: len(self._small)] += self._small
            self._small = counts
        else:
            for part in values[: 2 * _MOST_DISTINCT], values:  # The start may be enough to tell.
                distinct, counts = np.unique(part, return_counts=True)
                if len(distinct) > _MOST_DISTINCT:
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


@dataclass
class Field:
    """`name` is its path, or with no `column` its key. An array has no `element`."""

    name: str
    key: str
    section: str
    column: Column | None = None
    kind: str | None = None
    element: Element | None = None
    type: str = ""
    is_hidden: bool = False
    class_names: Sequence[str] = ()

    present: int = 0  # The records that have it.
    gaps: int = 0  # The Nones inside its lists.
    steps: Tally = field(default_factory=Tally)
    lengths: Tally = field(default_factory=Tally)
    sizes: Tally = field(default_factory=Tally)  # Of texts and bytes.
    # Of texts, only those short enough for labels. Of images, their formats and shapes.
    values: Tally = field(default_factory=Tally)
    holds_images: bool = False
    _untried: int = 16  # So many values, if none is an image, speak for the rest.

    @classmethod
    def of(cls, column: Column, is_hidden: bool) -> Self:
        place = column.path, column.key, column.section
        element = column.scalar.stored_as if column.scalar else None
        return cls(*place, column, column.kind, element, type_of(column), is_hidden)

    @property
    def tallies(self) -> dict[str, Tally]:
        return {name: part for name, part in vars(self).items() if isinstance(part, Tally)}

    @property
    def python_type(self) -> Any:
        is_bool = self.column and self.column.dtype == "bool"  # An array too.
        return bool if is_bool else self.element and self.element.python_type

    @property
    def size_unit(self) -> str:
        return "characters" if self.column and self.element and self.element.text else "bytes"

    def add_column(self, values: Any) -> None:
        """Count a batch's column, from its outermost level in."""
        assert self.column is not None
        lists, encoding, depth = self.column.lists, self.column.array_encoding, 0
        self.holds_images |= (is_decoded := bool(encoding and encoding.image_format))
        self.present += int(values.present.sum()) if isinstance(values, Nullable) else len(values)
        if self.is_hidden:
            return
        while isinstance(values, Nullable | Ragged):
            if isinstance(values, Nullable):
                rows = values.present.nonzero()[0]
                self.gaps += len(values) - len(rows) if depth else 0
                values = take(values.values, rows, copies=False)
            elif is_decoded and depth == len(lists):
                shapes = shapes_of(values, len(self.column.shape)).tolist()
                self.values.add(object_array([" x ".join(map(str, one)) for one in shapes]))
                return
            else:
                if depth == 0:
                    has_steps = lists and lists[0].node.steps
                    (self.steps if has_steps else self.lengths).add(lengths_of(values))
                values, depth = values.values, depth + 1
        if not is_decoded:
            self._add_values(values.reshape(-1))

    def add_sighting(self, seen: Sighting) -> None:
        if self.is_hidden:
            return
        self.lengths.add(seen.counts[seen.counts >= 0])
        if seen.steps is not None:
            self.steps.add(seen.steps[seen.steps >= 0])
        if seen.kind not in (None, self.kind):  # Values of two kinds have no order.
            self.kind = seen.kind
            self.forget_values()
        values = seen.values
        if not isinstance(values, np.ndarray):
            dtype = DTYPE_OF.get(seen.kind or "")
            values = np.array(values, dtype) if dtype else object_array(values)
        self._add_values(values)

    def forget_values(self) -> None:
        self.values, self.sizes, self.holds_images = Tally(), Tally(), False

    def _add_values(self, values: NDArray[Any]) -> None:
        if self.python_type is Decimal:  # `float` refuses some of its NaNs.
            self.values.add(np.array([np.nan if "nan" in t.lower() else float(t) for t in values]))
        elif values.dtype == object:
            self._add_strings(values)
        elif values.dtype.kind in "mMb":
            self.values.add(values.view(np.uint8 if values.dtype == bool else np.int64))
        elif values.dtype.kind != "c":
            self.values.add(widened(values))

    def _add_strings(self, values: NDArray[Any]) -> None:
        sizes = np.fromiter(map(len, values.tolist()), np.int64, len(values))
        if self._untried and not self.holds_images and self.size_unit == "bytes":
            tried = values[sizes.nonzero()[0][: self._untried]]
            self._untried -= len(tried)
            if any(map(image_header, tried)):
                self.holds_images, self.values = True, Tally()
                self.values.add(object_array([_image_words(b"")] * self.sizes.count))
        self.sizes.add(sizes)
        if self.holds_images:
            self.values.add(object_array(list(map(_image_words, values))))
        else:
            self.values.add(values[sizes <= _LONGEST_LABEL])

    def spell(self, value: Any) -> Any:
        """One of its plain values, as JSON can hold it."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, bytes):
            return value.decode() if is_text(value) else brief(value)
        if isinstance(value, float):
            value += 0.0  # The two zeros are counted as one.
            has_doubles = self.column and self.column.dtype == "float64"
            is_double = not self.element.exact if self.element else has_doubles
            return spell_float(value if is_double else as_written(value))
        if self.python_type is bool:
            return bool(value)
        if isinstance(value, int) and self.element:
            with suppress(Fault, ValueError):  # A count that is no time is shown as it is.
                return self.element.spell(value)
        return str(value) if isinstance(value, complex) else value

    def class_name(self, value: Any) -> str | None:
        is_class = type(value) is int and 0 <= value < len(self.class_names)
        return self.class_names[value] if is_class else None

    def commonest(self, tally: Tally) -> list[dict[str, Any]]:
        """All the values if they are few, and else the first of those that are plainly common."""
        values, counts = tally.distribution()
        order = np.argsort(-counts, kind="stable")
        order = order if len(order) <= _MOST_DISTINCT else order[:_LISTED_OF_MANY]
        if not tally.is_exact:
            order = order[counts[order] >= _LEAST_SIGHTINGS]
            counts = np.rint(counts * (tally.count / counts.sum())).astype(np.int64)
        spelled = map(self.spell, values[order]) if tally is self.values else values[order].tolist()
        name_of = self.class_name if tally is self.values else lambda size: None
        return [
            {"value": value, "name": name_of(value), "count": count}
            for value, count in zip(spelled, counts[order].tolist(), strict=True)
        ]


def _image_words(value: bytes) -> str:
    if (header := image_header(value)) is None:
        return "not an image"
    return f"{header.format} {header.height} x {header.width} x {header.channels}"


def percent(part: int, whole: int) -> str:
    """Never rounded to none or all."""
    share = 100 * part / (whole or 1)
    if 0 < share < 0.1 or 99.9 < share < 100:
        return "<0.1%" if share < 1 else ">99.9%"
    return f"{share:.1f}".removesuffix(".0") + "%"
