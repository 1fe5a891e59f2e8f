"""Converts a column's plain values to the flat lists that its features hold, and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._faults import Fault
from typedrecord._schema import nodes
from typedrecord._types.markers import check_shape
from typedrecord._wire.numbers import to_array


def split(values: Any, sizes: Sequence[int]) -> list[Any]:
    return [values[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]


class ScalarValues:
    def __init__(self, node: nodes.Scalar | nodes.Fixed) -> None:
        scalar, self._size = (node.item, node.size) if isinstance(node, nodes.Fixed) else (node, 0)
        self._to_wire = scalar.stored_as.overrides("to_wire")
        self._from_wire = scalar.stored_as.overrides("from_wire")

    def encode(self, items: list[Any]) -> list[Any]:
        """Return the items' wire values, as one list or array for each set of features."""
        values = list(chain.from_iterable(items)) if self._size else items
        to_wire = self._to_wire
        return [list(map(to_wire, values)) if to_wire else values]

    def decode(self, held: list[Any], sizes: Sequence[int] | None) -> list[Any]:
        """Return the plain items. If their numbers of values vary, `sizes` has those."""
        from_wire = self._from_wire
        values: list[Any] = list(map(from_wire, held[0])) if from_wire else held[0]
        return split(values, [self._size] * (len(values) // self._size)) if self._size else values


class ArrayValues:
    def __init__(self, node: nodes.Tensor) -> None:
        self._node = node
        self._dtype = np.dtype(node.dtype)
        self._encoding = node.stored_as
        self._wire_dtype = np.dtype("f4" if node.stored_as.kind(node.dtype) == "float" else "i8")
        self._known = math.prod(filter(None, node.shape))
        # If the shape is fixed, many arrays can be made by reshaping all their values at once.
        self._is_stacked = bool(node.shape) and None not in node.shape and not node.stores_shape

    def encode(self, items: list[Any]) -> list[Any]:
        values: Any
        if self._encoding.in_bytes:
            values = list(map(self._encoding.encode, items))
        elif len(items) == 1:
            values = items[0].ravel().astype(self._wire_dtype, copy=False)
        else:
            flat = [item.ravel() for item in items] or [np.zeros(0, self._dtype)]
            values = np.concatenate(flat).astype(self._wire_dtype, copy=False)
        if self._node.stores_shape:
            return [values, [size for item in items for size in item.shape]]
        return [values]

    def decode(self, held: list[Any], sizes: Sequence[int] | None) -> list[Any]:
        if self._encoding.in_bytes:
            flats = [self._encoding.read(one, self._dtype, self._node.shape) for one in held[0]]
            if self._encoding.holds_shape:
                return flats
        else:
            values = self._from_numbers(np.asarray(held[0], self._wire_dtype))
            if sizes is None and self._is_stacked and len(values) > self._known:
                return [array.copy() for array in values.reshape(-1, *self._node.shape)]
            sizes = [self._known] * (len(values) // self._known) if sizes is None else sizes
            flats = [values] if len(sizes) == 1 else [part.copy() for part in split(values, sizes)]
        if not self._node.stores_shape:
            return [self._inferring_shape(flat) for flat in flats]
        shapes = split(held[1], [len(self._node.shape)] * len(flats))
        return list(map(self._with_shape, flats, shapes))

    def _from_numbers(self, values: NDArray[Any]) -> NDArray[Any]:
        if self._dtype == self._wire_dtype:
            return values
        return values.view(np.uint64) if self._dtype == np.uint64 else to_array(values, self._dtype)

    def _inferring_shape(self, flat: NDArray[Any]) -> NDArray[Any]:
        rows, rest = divmod(len(flat), self._known)
        if rest or (rows != 1 and None not in self._node.shape):
            raise Fault(f"{len(flat):,} values do not fill the shape {self._node.shape}")
        # The first axis that varies takes all the rows. If axes are named, `dimensions.py` corrects
        # the shape afterwards.
        varying = iter([rows])
        return flat.reshape([dim or next(varying, 1) for dim in self._node.shape])

    def _with_shape(self, flat: NDArray[Any], shape: list[int]) -> NDArray[Any]:
        check_shape(tuple(shape), self._node.shape)
        if min(shape, default=0) < 0 or math.prod(shape) != len(flat):
            raise Fault(f"{len(flat):,} values do not fill the stored shape {tuple(shape)}")
        return flat.reshape(shape)


def values_for(leaf: nodes.Leaf) -> ScalarValues | ArrayValues:
    return ArrayValues(leaf) if isinstance(leaf, nodes.Tensor) else ScalarValues(leaf)
