"""The maker of arrays."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from typedrecord._schema import nodes
from typedrecord._wire.numbers import dtype_named, is_bfloat16
from typedrecord.testing._guessing import Guesser
from typedrecord.testing._makers import SPARE, Either, Leaf, Maker

_LONGEST_AXIS = 4096
_USUAL_ARRAYS = (
    *(("float32", (None,)), ("float32", (None, None)), ("float64", (None, None))),
    *(("uint8", (None, None, 3)), ("int64", (None,)), ("bool", (None, None)), ("float64", ())),
)


class Dimension(threading.local):
    """A field that may name an axis. Its class sets `length` before it makes any array."""

    length: int | None = None


class ArrayMaker(Maker):
    """`node` is a Tensor, or the `Many` of an array whose first axis is the steps."""

    def __init__(self, node: nodes.Tensor | nodes.Many, named: Mapping[str, Dimension]) -> None:
        tensor = node.item if isinstance(node, nodes.Many) else node
        assert isinstance(tensor, nodes.Tensor)
        self._dtype, self._named = dtype_named(tensor.dtype), named
        self._has_steps = isinstance(node, nodes.Many)
        self._dims = dims_of(node)
        possible: list[Any] = [
            tensor.stored_as.sizes(tensor.dtype, axis) for axis in range(len(tensor.dims))
        ]
        low, high = node.constraints.min_length or 0, node.constraints.max_length
        longest = [high] if high and high <= _LONGEST_AXIS else []
        lengths = [*range(low, low + SPARE + 1), *longest]
        first = [length for length in lengths if high is None or length <= high]
        if isinstance(node, nodes.Many):
            possible.insert(0, first)
        self._lengths = [
            [length for length in (range(SPARE + 1) if axis else first) if length in allowed]
            for axis, allowed in enumerate(possible)
        ]
        # Hypothesis does not know bfloat16, which is the top half of a float32.
        self._drawn = np.dtype(np.float32) if is_bfloat16(self._dtype) else self._dtype
        some = numpy_strategies.arrays(self._drawn, st.integers(1, SPARE))
        self._values = Leaf(some, _telling_values(self._drawn))

        @st.composite
        def arrays(draw: st.DrawFn) -> Any:
            shape = self._storable([draw(st.sampled_from(axis)) for axis in self._axes()])
            return self._cast(draw(numpy_strategies.arrays(self._drawn, shape)))

        self.strategy = arrays()

    def _fixed(self) -> list[int | None]:
        return [self._named[dim].length if isinstance(dim, str) else dim for dim in self._dims]

    def _axes(self) -> list[list[int]]:
        """The lengths that each axis may have."""
        pairs = zip(self._fixed(), self._lengths, strict=True)
        return [lengths if fixed is None else [fixed] for fixed, lengths in pairs]

    def _storable(self, shape: Sequence[int]) -> tuple[int, ...]:
        """With no steps, nothing is stored that could keep the lengths of the other axes."""
        if self._has_steps and shape[0] == 0:
            return (0, *(fixed or 0 for fixed in self._fixed()[1:]))
        return tuple(shape)

    def _cast(self, array: Any) -> Any:
        with np.errstate(all="ignore"):
            return array.astype(self._dtype, copy=False)

    def _filled(self, values: Any, shape: Sequence[int]) -> Any:
        return self._cast(np.resize(values, self._storable(shape)))

    def _edges(self) -> list[Any]:
        axes, (zeros, counting, *others) = self._axes(), self._values.edges
        if not all(axes):
            return []
        # Each axis of another length, so that a transposition shows.
        usual = [axis[min(place + 2, len(axis) - 1)] for place, axis in enumerate(axes)]
        corners = itertools.islice(itertools.product(*({a[0]: 0, a[-1]: 0} for a in axes)), 16)
        shaped = [self._filled(zeros, shape) for shape in corners]
        return shaped + [self._filled(values, usual) for values in (counting, *others)]

    def guess(self, guesser: Guesser) -> Any:
        shape = []
        for place, axis in enumerate(self._axes()):
            length = guesser.size(axis=place)
            shape.append(length if length in axis else guesser.choice(axis))
        values = guesser.sample(self._values)
        if guesser.chance(0.5):
            values = self._values.edges[0] + np.array(guesser.chance(0.5), self._drawn)
        return self._filled(values, shape)


def dims_of(node: nodes.Node) -> tuple[int | str | None, ...]:
    """A Tensor's dimensions, or those of an array whose first axis is the steps."""
    if isinstance(node, nodes.Many):
        return node.size_name, *dims_of(node.item)
    return node.dims if isinstance(node, nodes.Tensor) else ()


def any_array_maker() -> Maker:
    """For an annotation that names no dtype, and so no shape either."""
    return Either([ArrayMaker(nodes.Tensor(dtype, dims), {}) for dtype, dims in _USUAL_ARRAYS])


def _telling_values(dtype: np.dtype[Any]) -> list[Any]:
    rows: list[Any] = [[0], range(7)]
    if dtype.kind in "iu":
        rows += [[np.iinfo(dtype).max], [np.iinfo(dtype).min]]
    if dtype.kind in "fc":
        rows += [[0.1, -1], [np.finfo(dtype).max], [np.nan], [np.inf, -np.inf]]
    return [np.array(row, dtype) for row in rows]
