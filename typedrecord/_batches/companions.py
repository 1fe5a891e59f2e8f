"""What companions add to a table, and how tensors do without that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from typedrecord._batches.ragged import innermost, with_innermost
from typedrecord._batches.tables import Table
from typedrecord._schema.tree import Column


def for_tensors(table: Table, columns: Sequence[Column]) -> Table:
    """The table as training frameworks get it: floats as float32, and no zones or extra fields."""
    kept = {}
    for column in columns:
        kept[column.path] = values = table.columns[column.path]
        if column.tensor_dtype != column.dtype:
            narrowed = innermost(values).astype(column.tensor_dtype)
            kept[column.path] = with_innermost(values, narrowed)
    return replace(table, columns=kept)
