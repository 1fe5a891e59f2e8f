"""Model instances to columns."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any, cast

import numpy as np

from typedrecord._batches.ragged import offsets_of, ragged
from typedrecord._batches.tables import Table, for_tensors, gather
from typedrecord._errors import EncodeError, name_model
from typedrecord._faults import Fault, each
from typedrecord._records.resolve import model_codec
from typedrecord._schema.tree import Column
from typedrecord._types.elements import ELEMENTS
from typedrecord._wire.numbers import plain_integers


def table_of(records: Sequence[Any]) -> Table:
    """Raises EncodeError for a record that does not fit the first one's model."""
    model: type = type(records[0])
    codec = model_codec(model)
    columns, binding = codec.schema.columns, copy.copy(codec.binding)
    rows = [getattr(record, "__dict__", {}) for record in records]
    quick = {}
    for column in columns:
        field = binding.fields.get(column.path)
        if field is not None and field.as_is and column.scalar and column.kind != "bytes":
            numbers = _numbers(column, [*map(dict.get, rows, repeat(column.path))])
            if numbers is not None:
                quick[column.path] = numbers
    # Checking a value at a time is what is slow, so only the other fields go that way.
    binding.fields = {name: field for name, field in binding.fields.items() if name not in quick}
    error = None
    try:
        plain = each(binding.lower, records)
    except Fault as fault:
        row, shown = fault.path.pop(0), codec.reporter.details(fault)
        error = EncodeError(shown["msg"], record=cast(int, row), field=shown["field"])
        error.__cause__ = None if codec.reporter.concealer.hides(error.field) else fault.__cause__
    if error:
        raise name_model(error, model.__name__)
    table = gather([column for column in columns if column.path not in quick], plain)
    found = table.columns | quick
    table.columns = {column.path: found[column.path] for column in columns}
    return for_tensors(table, columns)


def _numbers(column: Column, values: list[Any], depth: int = 1) -> Any:
    """Numbers, or lists of them, all at once. None if one may need an error."""
    is_leaf = depth == len(column.levels)
    if is_leaf and column.kind == "int64":
        return plain_integers(values)
    if not set(map(type, values)) <= {float if is_leaf else list}:
        return None
    if not is_leaf:
        items = _numbers(column, list(chain.from_iterable(values)), depth + 1)
        lengths = np.fromiter(map(len, values), np.int64)
        return None if items is None else ragged(items, offsets_of(lengths))
    exact = np.array(values, np.float64)
    with np.errstate(all="ignore"):
        rounded = exact.astype(np.float32)
    is_exact = ELEMENTS[column.element].exact
    fine = (rounded == exact) | np.isnan(exact) | (np.isfinite(rounded) & (not is_exact))
    return rounded if fine.all() else None
