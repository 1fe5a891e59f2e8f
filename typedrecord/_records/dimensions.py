"""Named axes: an array's axis has the length that an `int` field of the record gives.

The laid-out tree says which field that is. Features hold flat values, so a reader gives the arrays
their shapes once the whole record is there, and a writer refuses any that would get another.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from typedrecord._faults import Fault, as_fault, each
from typedrecord._models.binding import NoSteps
from typedrecord._schema.plain import thaw
from typedrecord._schema.tree import Column, Group, OptionalValue, Repeated, Subtree

Sizes = Mapping[str, int | None]  # The value of each field that gives a length, by its path.
_Fit = Callable[[Any, Sizes], Any]


def shaper(root: Group, is_writing: bool = False) -> Callable[[Any], Any]:
    """Return the function that reshapes a plain record's arrays in place, or only checks them."""
    fit = _fitter(root, is_writing)
    return lambda plain: fit(plain, {})


def _fitter(part: Subtree, is_writing: bool) -> _Fit:
    match part:
        case Column():
            return partial(_fit_array, part, is_writing or part.keeps_shape)
        case Repeated():
            return partial(_fit_items, part, _fitter(part.inner, is_writing))
        case OptionalValue():
            inner = _fitter(part.inner, is_writing)
            return lambda value, sizes: None if value is None else inner(value, sizes)
    if part.members:
        tag = part.children[0].name
        members = {value: _fitter(member, is_writing) for value, member in part.members.items()}
        return lambda record, sizes: members[record[tag]](record, sizes)
    takers = [child for child in part.children if any(c.size_paths for c in child.columns)]
    fitters = [(child.name, _fitter(child.inner, is_writing)) for child in takers]
    wanted = {path for column in part.columns for path in column.size_paths}
    givers = [
        (child.path, child.name, thaw(child.field.default or "null"))
        for child in part.children
        if child.path in wanted
    ]

    def fit_fields(record: dict[str, Any], outer: Sizes) -> Any:
        sizes = {**outer, **{path: record.get(name, default) for path, name, default in givers}}
        for name, fit in fitters:
            try:
                if name in record:  # Otherwise it takes its default.
                    record[name] = fit(record[name], sizes)
            except (ValueError, Fault) as error:
                raise as_fault(error).under(name) from None
        return record

    return fit_fields


def _fit_items(part: Repeated, fit: _Fit, items: list[Any], sizes: Sizes) -> list[Any]:
    if part.named is not None and len(items) != _length(part.named, sizes):
        raise Fault(f"it has {len(items):,} steps, but {part.named} is {sizes[part.named]}")
    if items or part.node.container != "array" or not (column := part.columns[0]).named:
        return each(lambda item: fit(item, sizes), items)
    shape = (0, *_shape(column, column.shape, 0, sizes))
    if isinstance(items, NoSteps) and items.shape != shape:
        raise Fault(f"with no steps, shape {items.shape} would read back as {shape}")
    return NoSteps(shape)


def _fit_array(column: Column, has_shape: bool, array: Any, sizes: Sizes) -> Any:
    if not column.named:
        return array
    shape = _shape(column, array.shape if column.keeps_shape else column.shape, array.size, sizes)
    if array.shape == shape or (not has_shape and math.prod(shape) == array.size):
        return array.reshape(shape)
    given = " and ".join(dict.fromkeys(f"{path} is {sizes[path]}" for _, path in column.named))
    if not has_shape:
        raise Fault(f"{array.size:,} values do not fill the shape where {given}")
    if any(array.shape[axis] != shape[axis] for axis, _ in column.named):
        raise Fault(f"the array has shape {array.shape}, but {given}")
    raise Fault(f"with no values, shape {array.shape} would read back as {shape}")


def _shape(column: Column, dims: Any, count: int, sizes: Sizes) -> tuple[int, ...]:
    """The shape of `count` values. An axis that is neither fixed nor named takes what is left."""
    dims = list(dims)
    for axis, path in column.named:
        dims[axis] = _length(path, sizes)
    known = math.prod(dim for dim in dims if dim is not None)
    return tuple((count // known if known else 0) if dim is None else dim for dim in dims)


def _length(path: str, sizes: Sizes) -> int:
    if (size := sizes[path]) is None or size < 0:
        raise Fault(f"{path} is {size}, which cannot be the length of an axis")
    return size
