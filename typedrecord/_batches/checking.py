"""A column's values, checked all at once. A check may doubt a valid value, never pass a bad one."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from typedrecord._base.fault import Fault
from typedrecord._batches.batch import offsets_of
from typedrecord._batches.tables import Trail, flatten_arrays
from typedrecord._codec.leaves import TensorLeaves
from typedrecord._models.constraints import BOUNDS, TEXT_CHANGES
from typedrecord._models.rebuild import annotation_for
from typedrecord._schema import nodes
from typedrecord._schema.columns import Column, Enter, Repeated
from typedrecord._types.elements import ELEMENTS

# Takes one bool for each leaf, and raises `Irregular` for the records of those that are False.
Require = Callable[[NDArray[np.bool_]], None]


class Irregular(Exception):
    def __init__(self, rows: NDArray[np.bool_]) -> None:
        self.rows = rows


def within_lengths(lengths: NDArray[Any], limits: nodes.Constraints) -> NDArray[np.bool_]:
    fine: NDArray[np.bool_] = lengths >= (limits.min_length or 0)
    return fine if limits.max_length is None else fine & (lengths <= limits.max_length)


class Screen:
    def __init__(self, column: Column) -> None:
        self._column = column
        self._dtype = np.dtype(column.dtype)
        self._width = math.prod(filter(None, column.shape))
        self._limits = column.constraints.declared()
        lists = [level.node for level in column.levels if isinstance(level, Repeated)]
        container = lists[-1].container if lists else None
        self._sorted = container in ("set", "frozenset") or (
            container == "dict" and column.field.name == "keys"
        )
        self._same_shapes = container == "array" and None in column.shape
        defaults = [isinstance(level, Enter) and level.field.has_default for level in column.levels]
        self.fills_default = (
            isinstance(column.leaf, nodes.Scalar)
            and column.element not in ("uint64", "float64")
            and column.field.default is not None
            and not any(defaults[:-1])
            and self._limits.keys().isdisjoint(TEXT_CHANGES)  # Those leave a default as it is.
        )
        self._as_stored = (
            isinstance(column.leaf, nodes.Scalar)
            and column.element in ("int", "float", "float32", "str", "bytes", "json")
            and not (self._limits or self._sorted or column.leaf.choices)
        )

    def scalars(self, values: Any, byte_sizes: Any, trail: Trail, require: Require) -> Any:
        if self._as_stored:
            return values

        def require_each(fine: Any) -> None:
            require(fine.reshape(-1, self._width).all(axis=1))

        name = self._column.element
        if name == "float64":
            require_each(byte_sizes == 8)
            values = values.view(np.float64)
        elif name == "uint64":
            values = values.view(np.uint64)
        if span := (0, 1) if name == "bool" else ELEMENTS[name].span:
            require_each((values >= span[0]) & (values <= span[1]))
        if self._column.scalar and (choices := self._column.scalar.choices):
            allowed = frozenset(choices).__contains__
            if values.dtype == object:
                require_each(np.fromiter(map(allowed, values), bool, len(values)))
            else:
                require_each(np.isin(values, choices))
        if values.dtype != object:
            self._numbers(values, require_each)
        by_pydantic = self._limits if values.dtype == object else "multiple_of" in self._limits
        if by_pydantic or name in ("uuid", "decimal", "path"):
            values = _each_or_doubt(self._revalidate, values.tolist(), values.dtype, require_each)
        if self._sorted:
            before, after = values[:-1], values[1:]
            nan_comes_last = (after != after) & (before == before)
            _require_of_neighbours((after > before) | nan_comes_last, trail, require)
        return values.astype(self._dtype, copy=False).reshape(-1, *self._column.shape)

    def _numbers(self, values: Any, require: Require) -> None:
        if self._limits.get("allow_inf_nan") is False:
            require(np.isfinite(values))
        for name in self._limits.keys() & BOUNDS:
            # In float64, or NumPy would round the bound as well.
            exact = values.astype(np.float64) if values.dtype == np.float32 else values
            require(getattr(operator, name)(exact, self._limits[name]))

    @functools.cached_property
    def _revalidate(self) -> Callable[[Any], Any]:
        assert self._column.scalar is not None
        validate = TypeAdapter(annotation_for(self._column.scalar)).validate_python
        element = ELEMENTS[self._column.element]
        return lambda plain: element.store(validate(element.load(plain) if element.load else plain))

    def arrays(
        self, raw: Any, sizes: Any, stored_shapes: Any, trail: Trail, require: Require
    ) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """All the values, and one row of dimensions for each array."""
        node = self._column.leaf
        assert isinstance(node, nodes.Tensor)
        if node.encoding in ("values", "raw"):
            if node.encoding == "raw":
                require(raw.sizes % self._dtype.itemsize == 0)
                sizes = raw.sizes // self._dtype.itemsize
            elif sizes is None:
                sizes = np.full(len(raw.values) // self._width, self._width)
            flat = self._cast(raw.values, node.encoding == "raw", sizes, require)
            shapes = self._shapes(sizes, stored_shapes if node.stores_shape else None, require)
        else:
            decode = TensorLeaves(node).from_self_describing
            arrays = _each_or_doubt(decode, raw.values.tolist(), object, require)
            flat, shapes = flatten_arrays(self._column, list(arrays))
        if self._limits:
            require(within_lengths(shapes[:, 0], node.constraints))
        if self._same_shapes:
            _require_of_neighbours((shapes[1:] == shapes[:-1]).all(axis=1), trail, require)
        return flat, shapes

    def _cast(self, values: Any, raw: bool, sizes: Any, require: Require) -> Any:
        dtype = self._dtype
        if values.dtype == dtype or dtype == np.uint64 or (raw and dtype.kind != "b"):
            return values.view(dtype)
        with np.errstate(all="ignore"):
            cast = values.astype(dtype)
            changed = np.isinf(cast) != np.isinf(values) if dtype.kind == "f" else cast != values
        if changed.any():
            require(np.diff(offsets_of(changed)[offsets_of(sizes)]) == 0)
        return cast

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


def _each_or_doubt(
    convert: Callable[[Any], Any], items: list[Any], dtype: Any, require: Require
) -> Any:
    results, fine = np.zeros(len(items), dtype), np.ones(len(items), bool)
    for index, item in enumerate(items):
        try:
            results[index] = convert(item)
        except (ValueError, ArithmeticError, Fault):
            fine[index] = False
    require(fine)
    return results


def _require_of_neighbours(with_previous: Any, trail: Trail, require: Require) -> None:
    """Of every leaf but the first in each row of the innermost list."""
    starts = offsets_of(trail[-1][1])
    fine = np.ones(starts[-1] + 1, bool)
    fine[1:-1] = with_previous
    fine[starts] = True
    require(fine[:-1])
