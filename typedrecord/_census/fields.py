"""What is counted of one field or feature, and how its values are spelled."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.nullable import Nullable
from typedrecord._batches.ragged import Ragged, lengths_of, object_array, shapes_of, take
from typedrecord._census.tallies import MOST_DISTINCT, Tally
from typedrecord._faults import Fault, brief
from typedrecord._infer.survey import DTYPE_OF, Sighting, image_header, is_text
from typedrecord._schema.nodes import Tensor
from typedrecord._schema.tree import Column
from typedrecord._types.elements import Element
from typedrecord._types.elements.numbers import spell_float
from typedrecord._wire.numbers import as_written, widened

LONGEST_LABEL = 200
_LISTED_OF_MANY = 20
_LEAST_SIGHTINGS = 5  # In a sample, a value that shows up less often may be there by chance.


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

    present: int = 0
    """The records that have it."""
    gaps: int = 0
    """The Nones inside its lists."""
    steps: Tally = field(default_factory=Tally)
    lengths: Tally = field(default_factory=Tally)
    sizes: Tally = field(default_factory=Tally)
    """Of texts and bytes."""
    values: Tally = field(default_factory=Tally)
    """Of texts, only those short enough for labels. Of images, their formats and shapes."""
    holds_images: bool = False
    _untried: int = 16  # So many values, if none is an image, speak for the rest.

    @property
    def tallies(self) -> dict[str, Tally]:
        return {name: part for name, part in vars(self).items() if isinstance(part, Tally)}

    @property
    def python_type(self) -> Any:
        return bool if self._dtype == "bool" else self.element and self.element.python_type

    @property
    def _dtype(self) -> str | None:
        leaf = self.column.leaf if self.column else None
        return leaf.dtype if isinstance(leaf, Tensor) else None

    @property
    def size_unit(self) -> str:
        scalar = self.column.scalar if self.column else None
        return "characters" if scalar and scalar.stored_as.text else "bytes"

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
            self.values.add(values[sizes <= LONGEST_LABEL])

    def spell(self, value: Any) -> Any:
        """One of its plain values, as JSON can hold it."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, bytes):
            return value.decode() if is_text(value) else brief(value)
        if isinstance(value, float):
            value += 0.0  # The two zeros are counted as one.
            is_double = not self.element.exact if self.element else self._dtype == "float64"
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
        order = order if len(order) <= MOST_DISTINCT else order[:_LISTED_OF_MANY]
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
