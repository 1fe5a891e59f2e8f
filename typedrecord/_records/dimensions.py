"""Named axes: an array's axis has the length that an `int` field of the record gives.

`Column.shape_for` is the rule. This applies it to each array of a plain record, once the whole
record is there.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from typedrecord._faults import Fault, as_fault, each
from typedrecord._models.binding import NoSteps
from typedrecord._schema.tree import Column, Group, OptionalValue, Repeated, Subtree

Sizes = Mapping[str, int | None]  # The value of each field that gives a length, by its path.
_FitArray = Callable[[Column, Any, Sizes], Any]


def with_shapes(root: Group, plain: Any) -> Any:
    """For a reader: gives the flat values that features hold their shapes, in place."""
    return _fit(_shaped, root, {}, plain)


def checked(root: Group, plain: Any) -> Any:
    """For a writer: refuses an array that a reader would give another shape."""
    return _fit(_checked, root, {}, plain)


def completer(root: Group) -> Callable[[Any], None]:
    """For arrays that came as nested lists, which show no axis after an empty one."""

    def complete(plain: Any) -> None:
        with suppress(Fault):  # The writer's check finds it again, after validation.
            _fit(_completed, root, {}, plain)

    return complete


def _fit(fit_array: _FitArray, part: Subtree, sizes: Sizes, value: Any) -> Any:
    if type(part) is Column:
        return fit_array(part, value, sizes) if part.named else value
    if type(part) is OptionalValue:
        return None if value is None else _fit(fit_array, part.inner, sizes, value)
    if type(part) is Repeated:
        return _fit_items(fit_array, part, sizes, value)
    group = part.members[value[part.children[0].name]] if part.members else part
    givers = group.size_defaults.items()
    sizes = {**sizes, **{child.path: value.get(child.name, default) for child, default in givers}}
    for child in group.children:
        if child.is_sized and child.name in value:  # Otherwise it takes its default.
            try:
                value[child.name] = _fit(fit_array, child.inner, sizes, value[child.name])
            except (ValueError, Fault) as error:
                raise as_fault(error).under(child.name) from None
    return value


def _fit_items(fit_array: _FitArray, part: Repeated, sizes: Sizes, items: list[Any]) -> list[Any]:
    if part.named is not None and len(items) != _length(sizes, part.named):
        raise Fault(f"it has {len(items):,} steps, but {part.named} is {sizes[part.named]}")
    if items or part.node.container != "array" or not (column := part.columns[0]).named:
        return each(partial(_fit, fit_array, part.inner, sizes), items)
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
