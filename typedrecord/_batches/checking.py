"""A column's values, checked all at once. A check may doubt a valid value, never pass a bad one."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from typedrecord._batches.batch import offsets_of
from typedrecord._batches.tables import Trail
from typedrecord._models.rebuild import annotation_for
from typedrecord._schema import nodes
from typedrecord._schema.tree import Child, Column
from typedrecord._types.elements.base import TEXT_CHANGES, Require


def within_lengths(lengths: NDArray[Any], limits: nodes.Constraints) -> NDArray[np.bool_]:
    fine: NDArray[np.bool_] = lengths >= (limits.min_length or 0)
    return fine if limits.max_length is None else fine & (lengths <= limits.max_length)


class Screen:
    def __init__(self, column: Column) -> None:
        self._column = column
        self._dtype = np.dtype(column.dtype)
        self._width = math.prod(filter(None, column.shape))
        self._limits = column.constraints.declared()
        container = column.lists[-1].node.container if column.lists else None
        self._sorted = container in ("set", "frozenset") or (
            container == "dict" and column.field.name == "keys"
        )
        self._same_shapes = container == "array" and None in column.shape
        *above, own = (level for level in column.levels if isinstance(level, Child))
        self.fills_default = (
            isinstance(column.leaf, nodes.Scalar)
            and not column.leaf.stored_as.width
            and own.field.default is not None
            and all(child.if_missing == "inside" for child in above)
            and self._limits.keys().isdisjoint(TEXT_CHANGES)  # Those leave a default as it is.
        )
        self._as_stored = (
            isinstance(column.leaf, nodes.Scalar)
            and column.leaf.stored_as.as_is
            and not (self._limits or self._sorted or column.leaf.choices)
        )

    def scalars(self, values: Any, byte_sizes: Any, trail: Trail, require: Require) -> Any:
        if self._as_stored:
            return values

        def require_each(fine: Any) -> None:
            require(fine.reshape(-1, self._width).all(axis=1))

        assert self._column.scalar is not None
        element = self._column.scalar.stored_as
        if element.width:
            require_each(byte_sizes == element.width)
        values = element.column_from_wire(values, require_each)
        if choices := self._column.scalar.choices:
            allowed = frozenset(choices).__contains__
            if values.dtype == object:
                require_each(np.fromiter(map(allowed, values), bool, len(values)))
            else:
                require_each(np.isin(values, choices))
        values = element.check_column(values, self._limits, self._validate, require_each)
        if self._sorted:
            before, after = values[:-1], values[1:]
            nan_comes_last = (after != after) & (before == before)
            _require_of_neighbours((after > before) | nan_comes_last, trail, require)
        return values.astype(self._dtype, copy=False).reshape(-1, *self._column.shape)

    def _validate(self, value: Any) -> Any:
        return self._validator.validate_python(value)

    @functools.cached_property
    def _validator(self) -> Any:
        assert self._column.scalar is not None
        return TypeAdapter(annotation_for(self._column.scalar, parse_json=False)).validator

    def arrays(
        self, raw: Any, sizes: Any, stored_shapes: Any, trail: Trail, require: Require
    ) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """All the values, and one row of dimensions for each array."""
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
            shapes = self._shapes(shapes[:, 0], stored, require)
        if self._limits:
            require(within_lengths(shapes[:, 0], node.constraints))
        if self._same_shapes:
            _require_of_neighbours((shapes[1:] == shapes[:-1]).all(axis=1), trail, require)
        return flat, shapes

    def _shapes(self, sizes: Any, stored: Any, require: Require) -> Any:
        dims = self._column.shape
        if stored is None and dims == (None,):
            return sizes[:, np.newaxis]
        shapes = np.empty((len(sizes), len(dims)), np.int64)
        if stored is not None:
            shapes[:] = stored.reshape(shapes.shape)
            bounded = np.maximum(shapes, 1).prod(axis=1, dtype=np.float64) < 2**40
            require((shapes >= 0).all(axis=1) & bounded)
        for axis, dim in enumerate(dims):
            if stored is None:
                shapes[:, axis] = sizes // self._width if dim is None else dim
            elif dim is not None:
                require(shapes[:, axis] == dim)
        require(shapes.prod(axis=1) == sizes)
        return shapes


def _require_of_neighbours(with_previous: Any, trail: Trail, require: Require) -> None:
    """Of every leaf but the first in each row of the innermost list."""
    starts = offsets_of(trail[-1][1])
    fine = np.ones(starts[-1] + 1, bool)
    fine[1:-1] = with_previous
    fine[starts] = True
    require(fine[:-1])
