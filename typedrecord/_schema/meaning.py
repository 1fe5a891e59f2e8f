"""Whether a stored value means the same to the column that reads it as to the one that wrote it."""

from __future__ import annotations

from itertools import product

import numpy as np

from typedrecord._schema import nodes
from typedrecord._schema.tree import Column

_Dims = tuple[int | str | None, ...]


def changes_meaning(column: Column, source: Column) -> bool:
    """Whether `column` would give another value than `source` stored, and no error."""
    if column.kind != source.kind:
        return False
    if _meaning(source) == "bytes":  # They have no meaning until a model decodes them.
        return False
    return not (_keeps_meaning(column, source) and _keeps_shape(column, source))


def _meaning(column: Column) -> object:
    """Return a value that is equal for two columns if a stored value means the same to both.

    One of them may still refuse a value that the other accepts.
    """
    leaf = column.scalar or column.leaf
    if isinstance(leaf, nodes.Tensor) and leaf.stored_as.in_bytes:
        # An encoding that describes its own data reads whatever options it was written with.
        encoding = leaf.stored_as
        return type(encoding) if encoding.holds_shape else encoding.name, leaf.dtype
    if column.dtype == "uint64":
        return "unsigned"
    if not isinstance(leaf, nodes.Scalar):
        return "number"
    element = leaf.stored_as
    if element.kind != "bytes" and np.dtype(element.dtype).kind not in "mM":
        return "number" if element.python_type in (int, bool, float) else element.meaning
    if element.python_type in (str, bytes) and element.notation != "json":
        return "text" if element.text else "bytes"
    return element.meaning


def _keeps_meaning(column: Column, source: Column) -> bool:
    now, was = _meaning(column), _meaning(source)
    if now in (was, "bytes") or (now == "number" and column.tensor_dtype in ("int64", "float32")):
        return True
    if now == "unsigned" and was == "number":
        lowest = source.constraints.ge if source.constraints.gt is None else source.constraints.gt
        return np.dtype(source.dtype).kind in "bu" or (isinstance(lowest, int) and lowest >= 0)
    if now == "text":
        return _is_text(source)
    if was == "text":  # Parsing it as a UUID or a URL only checks it, but JSON would change it.
        return _is_text(column) and now != "json"
    pairs = ((column, source), (source, column))
    return any(_is_undecoded(one) and _holds_shape(other) for one, other in pairs)


def _is_text(column: Column) -> bool:
    return column.scalar is not None and column.scalar.stored_as.text


def _is_undecoded(column: Column) -> bool:
    return column.scalar is not None and column.scalar.stored_as.holds_array


def _holds_shape(column: Column) -> bool:
    return isinstance(column.leaf, nodes.Tensor) and column.leaf.stored_as.holds_shape


def _keeps_shape(column: Column, source: Column) -> bool:
    """Whether the reader would put each value of an array in the row that the writer had it in."""
    if _holds_shape(column) or _holds_shape(source):
        return True
    now, was = _dims(column), _dims(source)
    if len(now) < 2 or len(was) < 2:
        return True
    same_shapes = len(column.feature_sets) == len(source.feature_sets) == 2
    for a, b in product(_spellings(now), _spellings(was)):
        if len(a) == len(b):
            pairs = list(zip(a, b, strict=True))
            # Unless the shape is stored, Shape(2, None) and Shape(None, 2) cut rows differently.
            looser, tighter = [_covers(x, y) for x, y in pairs], [_covers(y, x) for x, y in pairs]
            if all(looser) or all(tighter) or (same_shapes and all(map(max, looser, tighter))):
                return True
    return False


def _dims(column: Column) -> _Dims:
    """The shape of the values in one feature. A list of arrays of numbers is one more axis."""
    is_packed = isinstance(column.leaf, nodes.Tensor) and column.leaf.stored_as.in_bytes
    in_list = any(not level.node.steps for level in column.lists)
    is_axis = in_list and not is_packed and column.feature_sets[0].width is not None
    return (None,) * is_axis + (column.dims or column.shape)


def _spellings(dims: _Dims) -> list[_Dims]:
    """Return `dims` with axes of length 1 added or removed, which moves none of the values."""
    return [dims, (1, *dims), tuple(dim for dim in dims if dim != 1)]


def _covers(loose: int | str | None, tight: int | str | None) -> bool:
    return loose in (None, tight) or (isinstance(loose, str) and isinstance(tight, int))
