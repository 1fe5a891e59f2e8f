"""Where new constraints could refuse, or change, a value that the old ones let through."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from fractions import Fraction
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
    "shape": {
        "shape": lambda old, new: (
            len(old) == len(new)
            and all(now in (None, was) for was, now in zip(old, new, strict=True))
        )
    },
}


def tighter_leaf(column: Column, source: Column, has_companions: bool) -> Iterator[str]:
    """`has_companions` says whether the source's records can have them."""
    now, was = column.choices, source.choices
    if now is not None and was is None:
        yield f"it now has to be one of {brief(list(now))}"
    elif now is not None and was is not None and (lost := [v for v in was if v not in now]):
        yield f"it can no longer be {' or '.join(map(brief, lost))}"
    element = column.scalar.stored_as if column.scalar else None
    held = source.constraints
    if has_companions and (source.element, column.element) == ("float", "float32"):
        held = _rounded(held)
    if has_companions and (source.element, column.element) == ("datetime", "aware_datetime"):
        yield "it could be naive, and now needs a time zone"
    yield from tighter(element, column.constraints, held)


def _rounded(limits: nodes.Constraints) -> nodes.Constraints:
    """What still holds of floats once they are rounded to float32, which may reach a bound."""
    with np.errstate(over="ignore"):
        ends = {n: float(np.float32(end)) for n, end in limits.declared().items() if n in BOUNDS}
    low, high = ends.get("ge", ends.get("gt")), ends.get("le", ends.get("lt"))
    return nodes.Constraints(ge=low, le=high, allow_inf_nan=limits.allow_inf_nan)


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
