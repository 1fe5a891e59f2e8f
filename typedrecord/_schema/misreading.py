"""Where a model would get wrong values, and no error, from records that another schema wrote.

This asks less than `compatibility.py` does. Whatever the checks of each record would catch, such
as a tighter constraint or another kind of feature, is left to them.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from typedrecord._base.errors import printable
from typedrecord._schema import nodes
from typedrecord._schema.layout import Layout
from typedrecord._schema.matching import Features, can_meet, unfound_fields
from typedrecord._schema.tree import Column
from typedrecord._schema.type_names import type_of

_Dims = tuple[int | str | None, ...]

# What a feature's values are before any type gives them a meaning.
_PLAIN = ("number", "bytes")


class Misreading(NamedTuple):
    path: str  # The path of the field in the model that reads.
    is_error: bool  # If not, the model may well be right, and a warning will do.
    message: str


def misreadings(read: Layout, written: Layout) -> list[Misreading]:
    ours, theirs = Features(read), Features(written)
    found = [
        misreading
        for column in read.variants
        for source in theirs.users(ours.of(column)[0])
        if source.kind == column.kind and can_meet(column, source)
        for misreading in _compare(column, source)
    ]
    found += [
        Misreading(child.path, False, printable(f"none of its values are found: {cause}"))
        for child, before, cause in unfound_fields(ours, theirs)
    ]
    return list(dict.fromkeys(found))


def _compare(column: Column, source: Column) -> Iterator[Misreading]:
    change = printable(f"it was written as {type_of(source)}, and is read as {type_of(column)}")
    if not _keeps_meaning(column, source):
        if _meaning(source) in _PLAIN:
            yield Misreading(column.path, False, f"{change}, which the writer did not declare")
            return
    elif _keeps_shape(column, source):
        return
    yield Misreading(column.path, True, f"{change}, which gives its bytes another meaning")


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
    if now in (was, "bytes") or (now == "number" and column.dtype in ("int64", "float32")):
        return True
    if now == "unsigned" and was == "number":
        lowest = source.constraints.ge if source.constraints.gt is None else source.constraints.gt
        return np.dtype(source.dtype).kind in "bu" or (isinstance(lowest, int) and lowest >= 0)
    if now == "text":
        return was == "bytes" or _is_text(source)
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
    same_shapes = len(column.strands) == len(source.strands) == 2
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
    is_axis = in_list and not is_packed and column.strands[0].width is not None
    return (None,) * is_axis + (column.dims or column.shape)


def _spellings(dims: _Dims) -> list[_Dims]:
    """Return `dims` with axes of length 1 added or removed, which moves none of the values."""
    return [dims, (1, *dims), tuple(dim for dim in dims if dim != 1)]


def _covers(loose: int | str | None, tight: int | str | None) -> bool:
    return loose in (None, tight) or (isinstance(loose, str) and isinstance(tight, int))
