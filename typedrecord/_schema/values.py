"""What a new leaf makes of the values that an old one stored. `comparison.py` asks it two things.

Could a value be read as another, with no error? And could new constraints refuse or change one?
"""

import operator
from collections.abc import Iterator
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np

from typedrecord._faults import brief
from typedrecord._schema import nodes
from typedrecord._schema.tree import Column
from typedrecord._types.elements.element import BOUNDS, TEXT_CHANGES, Element

# A new limit is no tighter if an old one implies it. For each new limit, this gives the old limits
# that can, and the test of (old, new) that says whether they do.
_IMPLIED_BY: dict[str, dict[str, Any]] = {
    "gt": {"gt": operator.ge, "ge": operator.gt},
    "ge": {"gt": operator.ge, "ge": operator.ge},
    "lt": {"lt": operator.le, "le": operator.lt},
    "le": {"lt": operator.le, "le": operator.le},
    "multiple_of": {"multiple_of": lambda old, new: Fraction(old) % Fraction(new) == 0},
    "min_length": {"min_length": operator.ge},
    "max_length": {"max_length": operator.le},
    "pattern": {"pattern": operator.eq},
    "max_digits": {"max_digits": operator.le},
    "decimal_places": {"decimal_places": operator.le},
    "shape": {"shape": lambda old, new: len(old) == len(new) and all(map(_covers, new, old))},
}


def changes_meaning(column: Column, source: Column) -> bool:
    """Whether `column` would give another value than `source` stored, and no error."""
    now, was = _meaning(column), _meaning(source)
    if column.kind != source.kind or was == "bytes":  # Bytes mean nothing until they are decoded.
        return False
    if now in (was, "bytes") or (now == "number" and column.tensor_dtype in ("int64", "float32")):
        is_kept = True
    elif now == "unsigned" and was == "number":
        lowest = source.constraints.ge if source.constraints.gt is None else source.constraints.gt
        is_kept = np.dtype(source.dtype).kind in "bu" or (isinstance(lowest, int) and lowest >= 0)
    elif now == "text":
        is_kept = source.scalar is not None and source.scalar.stored_as.text
    elif was == "text":  # Parsing it as a UUID or a URL only checks it, but JSON would change it.
        element = column.scalar.stored_as if column.scalar else None
        is_kept = element is not None and element.text and element.notation != "json"
    else:  # One of them may leave undecoded what the other decodes.
        pairs = ((column.scalar, source), (source.scalar, column))
        is_kept = any(a and a.stored_as.holds_array and b.holds_shape for a, b in pairs)
    return not (is_kept and _keeps_rows(column, source))


def _meaning(column: Column) -> object:
    """Return a value that is equal for two columns if a stored value means the same to both.

    One of them may still refuse a value that the other accepts.
    """
    if (encoding := column.array_encoding) and encoding.in_bytes:
        # An encoding that describes its own data reads whatever options it was written with.
        return type(encoding) if column.holds_shape else encoding, column.dtype
    if column.dtype == "uint64":
        return "unsigned"
    if column.scalar is None:
        return "number"
    element = column.scalar.stored_as
    if element.kind != "bytes" and element.python_type in (int, bool, float):
        return "number"
    if element.python_type in (str, bytes) and element.notation != "json":
        return "text" if element.text else "bytes"
    return element.meaning


def _keeps_rows(column: Column, source: Column) -> bool:
    """Whether the reader would put each value of an array in the row that the writer had it in."""
    now, was = _dims(column), _dims(source)
    if column.holds_shape or source.holds_shape or len(now) < 2 or len(was) < 2:
        return True
    same_shapes = len(column.feature_sets) == len(source.feature_sets) == 2
    # Adding or removing axes of length 1 moves none of the values.
    spellings = ([dims, (1, *dims), [dim for dim in dims if dim != 1]] for dims in (now, was))
    for a, b in product(*spellings):
        if len(a) == len(b):
            # Unless the shape is stored, Shape(2, None) and Shape(None, 2) cut rows differently.
            wider, narrower = [*map(_covers, a, b)], [*map(_covers, b, a)]
            if all(wider) or all(narrower) or (same_shapes and all(map(max, wider, narrower))):
                return True
    return False


def _dims(column: Column) -> tuple[int | str | None, ...]:
    """The shape of the values in one feature. A list of arrays of numbers is one more axis."""
    is_packed = column.array_encoding is not None and column.array_encoding.in_bytes
    in_list = any(not level.node.steps for level in column.lists)
    is_axis = in_list and not is_packed and column.feature_sets[0].width is not None
    return (None,) * is_axis + (column.dims or column.shape)


def _covers(loose: int | str | None, tight: int | str | None) -> bool:
    return loose in (None, tight) or (isinstance(loose, str) and isinstance(tight, int))


def tighter_leaf(column: Column, source: Column, has_companions: bool) -> Iterator[str]:
    """`has_companions` says whether the source's records can have them."""
    now, was = column.choices, source.choices
    if now is not None and was is None:
        yield f"it now has to be one of {brief(list(now))}"
    elif now is not None and was is not None and (lost := [v for v in was if v not in now]):
        yield f"it can no longer be {' or '.join(map(brief, lost))}"
    element = column.scalar.stored_as if column.scalar else None
    held, before = source.constraints, source.scalar and source.scalar.stored_as
    if element and before and before.has_companion and has_companions:
        if element.exact:  # The companion's digits are dropped, and rounding may reach a bound.
            with np.errstate(over="ignore"):
                ends = {n: float(np.float32(v)) for n, v in held.declared().items() if n in BOUNDS}
            low, high = ends.get("ge", ends.get("gt")), ends.get("le", ends.get("lt"))
            held = nodes.Constraints(ge=low, le=high, allow_inf_nan=held.allow_inf_nan)
        if element.needs_zone and not before.needs_zone:
            yield "it could be naive, and now needs a time zone"
    yield from tighter(element, column.constraints, held)


def tighter(
    element: Element | None, new: nodes.Constraints, old: nodes.Constraints
) -> Iterator[str]:
    now, was = new.arguments(element), {"min_length": 0} | old.arguments(element)
    if element and element.python_type is int:  # Among integers, gt=0 is ge=1.
        was |= {"ge": was["gt"] + 1} if "gt" in was and "ge" not in was else {}
        was |= {"le": was["lt"] - 1} if "lt" in was and "le" not in was else {}
    usual = element is None or element.allows_inf_nan
    if was.get("allow_inf_nan", usual) and not now.pop("allow_inf_nan", usual):
        yield "it no longer allows NaN and infinity"
    now.pop("allow_inf_nan", None)
    for name in TEXT_CHANGES:
        if now.pop(name, None) != was.get(name):
            yield f"{name} was {'removed' if name in was else 'added'}, which changes what is read"
    for name, limit in now.items():
        implied = _IMPLIED_BY[name]
        if not any(key in was and holds(was[key], limit) for key, holds in implied.items()):
            shown = limit if name in BOUNDS else brief(limit)
            yield f"the constraint {name}={shown} is tighter than before"
    if "max_digits" in now and "decimal_places" in now:  # Together they limit the whole digits.
        whole = was.get("max_digits", now["max_digits"] + 1) - was.get("decimal_places", 0)
        if whole > now["max_digits"] - now["decimal_places"]:
            yield "it allows fewer digits before the point"
