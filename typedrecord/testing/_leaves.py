"""Strategies for scalars and arrays, within their constraints and out to their edges."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies
from hypothesis.strategies import SearchStrategy
from pydantic import TypeAdapter, ValidationError

from typedrecord._base.errors import SchemaError
from typedrecord._models.rebuild import annotation_for
from typedrecord._schema import nodes
from typedrecord._types.elements.base import BOUNDS

Strategy = SearchStrategy[Any]

_CHARACTERS = st.characters(codec="utf-8")
_SPARE = 4  # How far past its minimum a list or an axis may go. Small records shrink quickly.


def sizes(limits: nodes.Constraints, spare: int = _SPARE) -> dict[str, Any]:
    low = limits.min_length or 0
    high = low + spare if limits.max_length is None else min(limits.max_length, low + 8 * spare)
    return {"min_size": low, "max_size": high}


def scalars(node: nodes.Scalar, for_json: bool = False) -> Strategy:
    """Plain values. With `for_json`, only those that pydantic's JSON keeps."""
    limits, span = node.constraints, node.stored_as.span
    if node.choices is not None:
        return st.sampled_from(node.choices)
    if span is not None:
        return _integers(limits, *span)
    match node.element:
        case "bool":
            return st.booleans()
        case "float" | "float32" | "float64":
            return _floats(node, finite=for_json or limits.allow_inf_nan is False)
        case "bytes" if for_json:
            return _padded(st.text, "\0", limits, alphabet="ab\0").map(str.encode)
        case "bytes":
            return _padded(st.binary, b"\0", limits)
        case "encoded_image":
            pixels = nodes.Tensor("uint8", limits.shape or (None, None, None), "png")
            return _valid(arrays(pixels, {}).map(pixels.stored_as.encode), node)
        case "uuid":
            return st.one_of(st.uuids(version=4), st.uuids(), st.uuids(version=1)).map(str)
        case "decimal":
            return _decimals(node).map(str)
        case "path":
            return st.lists(st.text(_CHARACTERS, max_size=6), max_size=3).map("/".join)
        case "str":
            return _texts(node)
        case "json":
            return st.integers().map(str)
    raise SchemaError(f"hypothesis has no strategy for the element {node.element!r}")


def in_any_zone(moments: SearchStrategy[datetime]) -> Strategy:
    def shifted(moment: datetime, minutes: int) -> datetime:
        near_the_ends = moment.year in (1, 9999)
        return moment if near_the_ends else moment.astimezone(timezone(timedelta(minutes=minutes)))

    return st.builds(shifted, moments, st.sampled_from([0, 60, -210, 765]))


def _integers(limits: nodes.Constraints, low: int, high: int) -> Strategy:
    step = abs(Fraction(limits.multiple_of or 1)).numerator
    first, last = _multiples(limits, Fraction(step), low, high)
    if first > last:
        return st.nothing()
    inside = st.integers(first, last)
    return st.one_of(inside, st.sampled_from([first, last])).map(lambda count: count * step)


def _multiples(limits: nodes.Constraints, step: Fraction, low: Any, high: Any) -> tuple[int, int]:
    """The least and greatest `n` for which `n * step` is within the bounds."""
    firsts, lasts = [math.ceil(low / step)], [math.floor(high / step)]
    for name, value in limits.declared().items():
        if name in BOUNDS and math.isfinite(float(value)):
            count = Fraction(value) / step
            if name in ("gt", "ge"):
                firsts.append(math.floor(count) + 1 if name == "gt" else math.ceil(count))
            else:
                lasts.append(math.ceil(count) - 1 if name == "lt" else math.floor(count))
    return max(firsts), min(lasts)


def _floats(node: nodes.Scalar, finite: bool) -> Strategy:
    limits = node.constraints
    narrow: Any = np.float64 if node.stored_as.dtype == "float64" else np.float32
    if limits.multiple_of:
        step = Fraction(str(limits.multiple_of))
        first, last = _multiples(limits, step, -1000 * step, 1000 * step)
        if first > last:  # The bounds lie far from zero.
            first, last = _multiples(limits, step, -(2**53) * step, 2**53 * step)
        counts = st.integers(first, last) if first <= last else st.nothing()
        return _valid(counts.map(lambda count: float(narrow(float(count * step)))), node)

    def inward(bound: Any, strict: bool, direction: float) -> float:
        """The nearest value of this width on the allowed side: hypothesis wants exact bounds."""
        with np.errstate(over="ignore"):
            value = narrow(bound)
        outside = float(value) < bound if direction > 0 else float(value) > bound
        if outside or (strict and float(value) == bound):
            value = np.nextafter(value, narrow(direction * math.inf))
        return float(value)

    declared = limits.declared()
    lows = [inward(declared[name], name == "gt", 1) for name in ("gt", "ge") if name in declared]
    highs = [inward(declared[name], name == "lt", -1) for name in ("lt", "le") if name in declared]
    largest = float(np.finfo(narrow).max) if finite else math.inf
    low, high = max([-largest, *lows]), min([largest, *highs])
    if low > high:
        return st.nothing()
    inside = st.floats(low, high, width=64 if narrow is np.float64 else 32)
    not_a_number = [] if finite or lows or highs else [math.nan]
    return st.one_of(inside, st.sampled_from([low, high, *not_a_number]))


def _decimals(node: nodes.Scalar) -> Strategy:
    limits = node.constraints.arguments(node.stored_as)
    digits, places = limits.get("max_digits"), limits.get("decimal_places")

    reach = max((limits[name].adjusted() for name in limits.keys() & BOUNDS), default=0)
    reach = max(reach, 0)

    def with_places(count: int) -> Strategy:
        step = limits.get("multiple_of") or Decimal(1).scaleb(-count)
        whole = 12 + reach if digits is None else digits - (count if places is None else places)
        largest = 10**whole - Fraction(1, 10**count)
        first, last = _multiples(node.constraints, Fraction(step), -largest, largest)
        return st.integers(first, last).map(step.__mul__) if first <= last else st.nothing()

    most = min(6 if places is None else places, 6 if digits is None else digits)
    special = [Decimal("NaN"), Decimal("Infinity")] if limits == {"allow_inf_nan": True} else []
    options = [*map(with_places, range(most + 1)), *map(st.just, special)]
    return _valid(st.one_of(options), node)


def _padded(make: Any, nul: Any, limits: nodes.Constraints, **options: Any) -> Strategy:
    """Also with a NUL at the end, which NumPy's and C's strings lose."""
    low, high = limits.min_length or 0, limits.max_length
    plain: Strategy = make(min_size=low, max_size=high, **options)
    return st.one_of(plain, plain.map(lambda value: value[:-1] + nul if value else value))


def _texts(node: nodes.Scalar) -> Strategy:
    anything = _padded(st.text, "\0", node.constraints, alphabet=_CHARACTERS)
    if node.constraints.pattern is None:
        return anything
    try:
        pattern = re.compile(node.constraints.pattern)
    except re.error:  # Syntax that only pydantic's engine knows.
        return anything
    whole, within = (
        st.from_regex(pattern, fullmatch=fullmatch, alphabet=_CHARACTERS)
        for fullmatch in (True, False)
    )
    fitted = st.builds(_fitted, whole, st.just(node.constraints), st.integers(0, 64))
    return _valid(st.one_of(fitted, within), node)


def _fitted(text: str, limits: nodes.Constraints, place: int) -> str:
    """Repeat or cut at one place to meet the lengths, which often keeps a pattern matched."""
    place %= len(text) or 1
    if limits.max_length is not None and len(text) > limits.max_length:
        place = min(place, limits.max_length)
        return text[:place] + text[place + len(text) - limits.max_length :]
    padding = text[place : place + 1] * ((limits.min_length or 0) - len(text))
    return text[:place] + padding + text[place:]


def _valid(candidates: Strategy, node: nodes.Scalar) -> Strategy:
    """Draw again a few times rather than filter, so that the model can say which field fails."""
    validate = TypeAdapter(annotation_for(node)).validate_python

    @st.composite
    def likely_valid(draw: st.DrawFn) -> Any:
        for _ in range(8):
            value = draw(candidates)
            try:
                validate(value)
            except ValidationError:
                continue
            break
        return value

    return candidates if candidates.is_empty else likely_valid()


def dimension_names(root: nodes.Node) -> set[object]:
    found: set[object] = set()
    for node, _ in nodes.nodes_in(root):
        found.update(node.names if isinstance(node, nodes.Tensor) else ())
        found.update([node.size_name] if isinstance(node, nodes.Many) else ())
    return found


def axis_lengths(node: nodes.Node) -> Strategy:
    """The few smallest values that a field allows which an axis of any encoding can have."""
    scalar = next(nodes.leaves_in(node))
    assert isinstance(scalar, nodes.Scalar)
    limits: dict[str, Any] = scalar.constraints.declared()
    step, low = limits.get("multiple_of", 1), max(1, limits.get("ge", 0), limits.get("gt", 0) + 1)
    high = min(limits.get("le", math.inf), limits.get("lt", math.inf) - 1)
    candidates = scalar.choices or range(low + -low % step, low + 3 * step, step)
    return st.sampled_from([length for length in candidates if low <= length <= high])


def _dims(node: nodes.Tensor, lengths: Mapping[str, int]) -> list[int | None]:
    return [lengths.get(dim) if isinstance(dim, str) else dim for dim in node.dims]


def arrays(node: nodes.Tensor, lengths: Mapping[str, int]) -> Strategy:
    """`lengths` has those of the named dimensions."""
    axes = []
    for axis, dim in enumerate(_dims(node, lengths)):
        low, high = sizes(nodes.UNCONSTRAINED if axis else node.constraints).values()
        possible = node.stored_as.sizes(node.dtype, axis)
        fitting = [size for size in range(low, high + 1) if size in possible]
        axes.append(st.sampled_from(fitting) if dim is None else st.just(dim))
    return numpy_strategies.arrays(np.dtype(node.dtype), st.tuples(*axes))


def stacked(node: nodes.Many, lengths: Mapping[str, int]) -> Strategy:
    """An array whose first axis is the steps."""
    assert isinstance(node.item, nodes.Tensor)
    no_steps = (0, *(dim or 0 for dim in _dims(node.item, lengths)))

    def like(step: Any, count: int) -> Strategy:
        shape = (count, *step.shape) if count else no_steps
        return numpy_strategies.arrays(step.dtype, shape)

    counts = st.integers(*sizes(node.constraints).values())
    if node.size_name is not None and node.size_name in lengths:
        counts = st.just(lengths[node.size_name])
    return st.tuples(arrays(node.item, lengths), counts).flatmap(lambda drawn: like(*drawn))
