"""Named dimensions: an array's axis has the length that an `int` field of the record gives."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

from typedrecord._faults import Fault, as_fault, each
from typedrecord._models.binding import NoSteps
from typedrecord._schema.plain import thaw
from typedrecord._schema.tree import Column, Group, Optional, Part, Repeated

# The value of each field that gives a length, by its path.
Sizes = Mapping[str, int | None]
Visit = Callable[[Any, Sizes], Any]
Fit = Callable[[Column, NDArray[Any], Sizes], NDArray[Any]]


def shaper(root: Group) -> Callable[[Any], Any]:
    """Return the function that reshapes a plain record's arrays, in place, after reading."""
    visit = _visitor(root, _reshaped)
    return lambda plain: visit(plain, {})


def checker(root: Group) -> Callable[[Any], Any]:
    """Return the function that refuses to write an array that would read back in another shape."""
    visit = _visitor(root, _checked)
    return lambda plain: visit(plain, {})


def _visitor(part: Part, fit: Fit) -> Visit:
    match part:
        case Column():
            return lambda array, sizes: fit(part, array, sizes) if part.named else array
        case Group() if part.members:
            tag = part.children[0].name
            members = {value: _visitor(member, fit) for value, member in part.members.items()}
            return lambda record, sizes: members[record[tag]](record, sizes)
        case Group():
            return _fields(part, fit)
    inner = _visitor(part.inner, fit)
    if isinstance(part, Optional):
        return lambda value, sizes: None if value is None else inner(value, sizes)
    return lambda items, sizes: _items(part, inner, items, sizes)


def _fields(group: Group, fit: Fit) -> Visit:
    users = [child for child in group.children if any(c.size_paths for c in child.columns)]
    visitors = [(child.name, _visitor(child.inner, fit)) for child in users]
    wanted = {path for column in group.columns for path in column.size_paths}
    givers = [
        (child.path, child.name, thaw(child.field.default or "null"))
        for child in group.children
        if child.path in wanted
    ]

    def visit(record: dict[str, Any], outer: Sizes) -> Any:
        sizes = {**outer, **{path: record.get(name, default) for path, name, default in givers}}
        for name, inner in visitors:
            try:
                if name in record:  # Otherwise it takes its default.
                    record[name] = inner(record[name], sizes)
            except (ValueError, Fault) as error:
                raise as_fault(error).under(name) from None
        return record

    return visit


def _items(part: Repeated, inner: Visit, items: list[Any], sizes: Sizes) -> list[Any]:
    if part.named is not None and len(items) != _length(part.named, sizes):
        raise Fault(f"it has {len(items):,} steps, but {part.named} is {sizes[part.named]}")
    if items or part.node.container != "array" or not (column := part.columns[0]).named:
        return each(lambda item: inner(item, sizes), items)
    lengths = {axis: _length(path, sizes) for axis, path in column.named}
    shape = (0, *(lengths.get(axis, dim or 0) for axis, dim in enumerate(column.shape)))
    if isinstance(items, NoSteps) and items.shape != shape:
        raise Fault(f"with no steps, shape {items.shape} would read back as {shape}")
    return NoSteps(shape)


def _length(path: str, sizes: Sizes) -> int:
    if (size := sizes[path]) is None or size < 0:
        raise Fault(f"{path} is {size}, which cannot be the length of an axis")
    return size


def _shape_on_reading(column: Column, array: NDArray[Any], sizes: Sizes) -> tuple[int, ...]:
    dims = list(array.shape if column.keeps_shape else column.shape)
    for axis, path in column.named:
        dims[axis] = _length(path, sizes)
    known = math.prod(dim for dim in dims if dim is not None)
    return tuple((array.size // known if known else 0) if dim is None else dim for dim in dims)


def _reshaped(column: Column, array: NDArray[Any], sizes: Sizes) -> NDArray[Any]:
    if column.keeps_shape:
        return _checked(column, array, sizes)
    shape = _shape_on_reading(column, array, sizes)
    if math.prod(shape) != array.size:
        raise Fault(f"{array.size:,} values do not fill the shape where {_given(column, sizes)}")
    return array.reshape(shape)


def _checked(column: Column, array: NDArray[Any], sizes: Sizes) -> NDArray[Any]:
    if any(array.shape[axis] != _length(path, sizes) for axis, path in column.named):
        raise Fault(f"the array has shape {array.shape}, but {_given(column, sizes)}")
    if array.shape != (shape := _shape_on_reading(column, array, sizes)):
        raise Fault(f"with no values, shape {array.shape} would read back as {shape}")
    return array


def _given(column: Column, sizes: Sizes) -> str:
    return " and ".join(dict.fromkeys(f"{path} is {sizes[path]}" for _, path in column.named))
