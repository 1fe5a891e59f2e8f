"""Converts one leaf's column from wire values and checks it, when batches are read."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.plan import Checks
from typedrecord._batches.rules import LeafRules
from typedrecord._batches.tables import Trail
from typedrecord._schema import nodes
from typedrecord._schema.plain import thaw
from typedrecord._schema.tree import Child, Column
from typedrecord._types.elements.base import Require


class Screen:
    def __init__(self, column: Column, checks: Checks) -> None:
        self._column = column
        self._dtype = np.dtype(column.dtype)
        self._width = math.prod(filter(None, column.shape))
        self._rules = LeafRules(column, checks)
        *above, own = (level for level in column.levels if isinstance(level, Child))
        self.fills_default = (
            isinstance(column.leaf, nodes.Scalar)
            and not column.leaf.stored_as.width
            and own.inner is column
            and own.field.default is not None
            and all(child.if_missing == "inside" for child in above)
            # Pydantic does not validate a default, so the checks must not change it.
            and self._rules.leave_alone(thaw(own.field.default))
        )

    def scalars(self, values: Any, byte_sizes: Any, trail: Trail, require: Require) -> Any:
        if self._rules.take_anything and not self._column.shape:
            return values
        require_each = self._rules.for_each_item(require)
        assert self._column.scalar is not None
        element = self._column.scalar.stored_as
        if element.width:
            require_each(byte_sizes == element.width)
        values = element.column_from_wire(values, require_each)
        values = self._rules.check_scalars(values, _list_lengths(trail), require)
        return values.astype(self._dtype, copy=False).reshape(-1, *self._column.shape)

    def arrays(
        self,
        raw: Any,
        sizes: Any,
        stored_shapes: Any,
        named: dict[int, Any],
        trail: Trail,
        require: Require,
    ) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """All the values, and one row of dimensions for each array.

        `named` has, for each axis that another field sizes, that field's value for each array.
        """
        node = self._column.leaf
        assert isinstance(node, nodes.Tensor)
        encoding = node.stored_as
        if encoding.in_bytes:
            sizes = raw.sizes
        elif sizes is None:
            sizes = np.full(len(raw.values) // self._width, self._width)
        flat, shapes = encoding.read_column(raw.values, sizes, self._dtype, node.shape, require)
        if not encoding.holds_shape:
            stored = stored_shapes if node.stores_shape else None
            shapes = self._shapes(shapes[:, 0], stored, named, require)
        for axis, lengths in named.items():
            require(shapes[:, axis] == lengths)
        self._rules.check_shapes(shapes, _list_lengths(trail), require)
        return flat, shapes

    def _shapes(self, sizes: Any, stored: Any, named: dict[int, Any], require: Require) -> Any:
        dims = self._column.shape
        if stored is None and dims == (None,):
            return sizes[:, np.newaxis]
        shapes = np.empty((len(sizes), len(dims)), np.int64)
        if stored is not None:
            shapes[:] = stored.reshape(shapes.shape)
        known = math.prod(named.values(), start=self._width)
        for axis, dim in enumerate(dims):
            if stored is None:
                shapes[:, axis] = dim or named.get(axis, sizes // np.maximum(known, 1))
            elif dim is not None:
                require(shapes[:, axis] == dim)
        if stored is not None or named:
            bounded = np.maximum(shapes, 1).prod(axis=1, dtype=np.float64) < 2**40
            require((shapes >= 0).all(axis=1) & bounded)
        require(shapes.prod(axis=1) == sizes)
        return shapes


def _list_lengths(trail: Trail) -> Any:
    return trail[-1][1] if trail else None
