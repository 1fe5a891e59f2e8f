"""A model's checks as TensorFlow's ops, and the refusal of a model that has others."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from typedrecord._batches.plan import CheckPlan, Checks
from typedrecord._errors import SchemaError
from typedrecord._faults import brief
from typedrecord._models.binding import Binding, ScalarBinding
from typedrecord._models.checks import FieldChecks
from typedrecord._schema.tree import Column
from typedrecord._types.elements import Element

Test = tuple[Any, str]  # A bool for each value, and what is wrong where it is false.

_SIGNS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}
_SPELLINGS = {
    "uuid": r"(urn:uuid:)?\{?([0-9a-fA-F]-*){32}\}?",
    "decimal": r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*",
}
# The parser gives these as they are stored, so a field that has only the type asks nothing of it.
_UNOPENED = {"decimal", "path", "encoded_image", "ndarray"}
_OF_A_BARE_TYPE = {
    "type",
    "cls",
    "strict",
    "lax_schema",
    "strict_schema",
    "metadata",
    "serialization",
}


def refuse_python_checks(plan: CheckPlan, name: str) -> None:
    """Raise SchemaError if the model checks or changes more than a graph can."""
    paths = (
        part.path for part, binding, asked in plan.beyond_columns if not _is_bare(binding, asked)
    )
    if names := [".".join(filter(None, (name, path.rstrip("?")))) for path in dict.fromkeys(paths)]:
        raise SchemaError(
            f"only Python can validate {', '.join(names)}, so the parser might give values that a "
            "Reader refuses or changes. Check the files with `typedrecord verify --model`, and "
            f"call parser({name}, check=False) to take the values as they are stored"
        )


def _is_bare(binding: Binding, demand: FieldChecks) -> bool:
    if demand.source is None or demand.runs_user_code:
        return False
    is_unopened = isinstance(binding, ScalarBinding) and binding.node.element in _UNOPENED
    return is_unopened and demand.source[0].keys() <= _OF_A_BARE_TYPE


def _of_type(element: Element, values: Any) -> Iterator[Test]:
    """Test that stored values are of the element's type at all."""
    if element.text:
        yield tf.equal(tf.strings.unicode_transcode(values, "UTF-8", "UTF-8"), values), "not UTF-8"
    if pattern := _SPELLINGS.get(element.name):
        yield tf.strings.regex_full_match(values, pattern), f"not {element.example}"
    if np.dtype(element.dtype).kind in "mM" and element.span:
        yield (values >= element.span[0]) & (values <= element.span[1]), "out of range"


def of_scalars(column: Column, checks: Checks, values: Any) -> Iterator[Test]:
    assert column.scalar is not None
    element = column.scalar.stored_as
    yield from _of_type(element, values)
    if checks.choices:
        matches = tf.equal(values[..., tf.newaxis], tf.constant(checks.choices, values.dtype))
        yield tf.reduce_any(matches, axis=-1), f"not one of {brief(list(checks.choices))}"
    if checks.limits and values.dtype == tf.string:
        unit = "UTF8_CHAR" if element.text else "BYTE"
        yield from of_lengths(checks.limits, tf.strings.length(values, unit=unit))
    if checks.limits.get("allow_inf_nan") is False:
        yield tf.math.is_finite(values), "not finite"
    for name, sign in _SIGNS.items():
        if (bound := checks.limits.get(name)) is not None:
            yield _compared(element, values, name, bound), f"not {sign} {element.load_bound(bound)}"


def _compared(element: Element, values: Any, name: str, bound: Any) -> Any:
    if values.dtype == tf.float32 and not element.exact:
        # The value is rounded, and rounding can take a valid one onto the rounded bound.
        with np.errstate(over="ignore"):
            return getattr(operator, f"{name[0]}e")(values, np.float32(bound))
    compare = getattr(operator, name)
    if values.dtype.is_floating:
        return compare(tf.cast(values, tf.float64), np.float64(bound))
    if isinstance(bound, int) and values.dtype.min <= bound <= values.dtype.max:
        return compare(values, tf.constant(bound, values.dtype))
    return compare(tf.cast(values, tf.float64), np.float64(bound))


def of_arrays(checks: Checks, shapes: Any) -> Iterator[Test]:
    if checks.limits:
        yield from of_lengths(checks.limits, shapes[:, 0])


def of_lengths(limits: Mapping[str, Any], lengths: Any) -> Iterator[Test]:
    lengths = tf.cast(lengths, tf.int64)
    if (low := limits.get("min_length")) is not None:
        yield lengths >= low, f"shorter than {low}"
    if (high := limits.get("max_length")) is not None:
        yield lengths <= high, f"longer than {high}"


def are_distinct(values: Any, lengths: Any) -> Any:
    """Whether no list, of those that have these lengths, holds a value twice."""
    values = tf.cast(values, tf.int64) if values.dtype in (tf.bool, tf.uint64) else values
    count = tf.size(values, tf.int64)
    lists = tf.repeat(tf.range(tf.size(lengths, tf.int64)), lengths)
    pairs = lists * count + tf.unique(values, tf.int64).idx
    return tf.equal(tf.size(tf.unique(pairs).y, tf.int64), count)
