"""Named axes: an array's axis has the length that an `int` field of the record gives.

`Column.shape_for` is the rule. This applies it to each array of a plain record, once the whole
record is there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from typedrecord._faults import Fault, as_fault, each
from typedrecord._models.binding import NoSteps
from typedrecord._schema.plain import thaw
from typedrecord._schema.tree import Column, Group, OptionalValue, Repeated, Subtree

Sizes = Mapping[str, int | None]  # The value of each field that gives a length, by its path.
_Fit = Callable[[Any, Sizes], Any]


def shaper(root: Group) -> Callable[[Any], Any]:
    """For a reader: gives the flat values that features hold their shapes, in place."""
    return partial(_fitter(root, _shaped), sizes={})


def checker(root: Group) -> Callable[[Any], Any]:
    """For a writer: refuses an array that a reader would give another shape."""
    return partial(_fitter(root, _checked), sizes={})


def completer(root: Group) -> Callable[[Any], None]:
    """For arrays that came as nested lists, which show no axis after an empty one."""
    fit = _fitter(root, _completed)

    def complete(plain: Any) -> None:
        with suppress(Fault):  # The writer's check finds it again, after validation.
            fit(plain, {})

    return complete


def _fitter(part: Subtree, fit_array: Callable[[Column, Any, Sizes], Any]) -> Callable[..., Any]:
    match part:
        case Column():
            return partial(fit_array, part) if part.named else lambda array, sizes: array
        case Repeated():
            return partial(_fit_items, part, _fitter(part.inner, fit_array))
        case OptionalValue():
            inner = _fitter(part.inner, fit_array)
            return lambda value, sizes: None if value is None else inner(value, sizes)
    if part.members:
        tag = part.children[0].name
        members = {value: _fitter(member, fit_array) for value, member in part.members.items()}
        return lambda record, sizes: members[record[tag]](record, sizes)
    takers = [child for child in part.children if any(c.size_paths for c in child.columns)]
    fitters = [(child.name, _fitter(child.inner, fit_array)) for child in takers]
    wanted = {path for column in part.columns for path in column.size_paths}
    givers = [
        (child.path, child.name, thaw(child.field.default or "null"))
        for child in part.children
        if child.path in wanted
    ]

    def fit_fields(record: dict[str, Any], sizes: Sizes) -> Any:
        sizes = {**sizes, **{path: record.get(name, default) for path, name, default in givers}}
        for name, fit in fitters:
            try:
                if name in record:  # Otherwise it takes its default.
                    record[name] = fit(record[name], sizes)
            except (ValueError, Fault) as error:
                raise as_fault(error).under(name) from None
        return record

    return fit_fields


def _fit_items(part: Repeated, fit: _Fit, items: list[Any], sizes: Sizes) -> list[Any]:
    if part.named is not None and len(items) != _length(sizes, part.named):
        raise Fault(f"it has {len(items):,} steps, but {part.named} is {sizes[part.named]}")
    if items or part.node.container != "array" or not (column := part.columns[0]).named:
        return each(lambda item: fit(item, sizes), items)
    shape = (0, *column.shape_for(0, partial(_length, sizes)))
    if isinstance(items, NoSteps) and items.shape != shape:
        raise Fault(f"with no steps, shape {items.shape} would read back as {shape}")
    return NoSteps(shape)


def _shaped(column: Column, array: Any, sizes: Sizes) -> Any:
    if column.keeps_shape:
        return _checked(column, array, sizes)
    shape = column.shape_for(array.size, partial(_length, sizes))
    if math.prod(shape) != array.size:
        raise Fault(f"{array.size:,} values do not fill the shape where {_given(column, sizes)}")
    return array.reshape(shape)


def _checked(column: Column, array: Any, sizes: Sizes) -> Any:
    stored = array.shape if column.keeps_shape else None
    as_read = column.shape_for(array.size, partial(_length, sizes), stored)
    if array.shape != tuple(as_read):
        raise Fault(misfit(column, array.shape, as_read, sizes))
    return array


def _completed(column: Column, array: Any, sizes: Sizes) -> Any:
    shape = list(array.shape)
    for axis, path in column.named:
        if 0 in shape[:axis]:
            shape[axis] = shape[axis] or _length(sizes, path)
    return array.reshape(shape)


def misfit(column: Column, shape: Sequence[int], as_read: Sequence[int], sizes: Sizes) -> str:
    """Why an array of this shape cannot be written."""
    if all(shape[axis] == as_read[axis] for axis, _ in column.named):
        return f"with no values, shape {tuple(shape)} would read back as {tuple(as_read)}"
    return f"the array has shape {tuple(shape)}, but {_given(column, sizes)}"


def _given(column: Column, sizes: Sizes) -> str:
    return " and ".join(dict.fromkeys(f"{path} is {sizes[path]}" for _, path in column.named))


def _length(sizes: Sizes, path: str) -> int:
    if (size := sizes[path]) is None or size < 0:
        raise Fault(f"{path} is {size}, which cannot be the length of an axis")
    return size
