"""Records or columns to padded tensors, and their way from a worker to the main process."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, repeat
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from typedrecord._batches.columns import offsets_of, ragged
from typedrecord._batches.padding import Length, Pad, Padding
from typedrecord._batches.tables import Table, gather
from typedrecord._errors import EncodeError, name_model
from typedrecord._faults import Fault, each
from typedrecord._models.classes import record_class
from typedrecord._models.custom import without_reading_back
from typedrecord._options import MAX_RECORD_BYTES, positive
from typedrecord._records.resolve import model_codec
from typedrecord._schema.tree import Column
from typedrecord._types.elements import ELEMENTS
from typedrecord._wire.numbers import is_bfloat16, plain_integers

_SMALL_BYTES = 1 << 16


def collate(
    records: Sequence[Any],
    *,
    pad: Pad = 0,
    length: Length = None,
    max_record_bytes: int = MAX_RECORD_BYTES,
) -> dict[str, Any]:
    """Batch instances of one model as tensors, keyed by dotted field path: a `collate_fn`.

    The entries, `pad` and `length` are as for `Batch.dense`, and so are the ValueErrors, with
    `max_record_bytes` in place of a reader's.

    Raises ValueError for no records, TypeError if they are not models, SchemaError if the model
    cannot be stored, and EncodeError for a record that does not fit the first one's model.
    """
    if not isinstance(records, Sequence):
        raise TypeError(
            f"collate takes a list of records, got {type(records).__name__}: give batch_size to "
            "the DataLoader. With RecordDataset(batch_size=...), leave collate_fn out"
        )
    if not records:
        raise ValueError("collate needs at least one record")
    if record_class(type(records[0])) is None:
        raise TypeError(
            f"collate takes pydantic models, got {type(records[0]).__name__}. It takes dataclasses "
            "and NamedTuples too; for a TypedDict, use RecordDataset(batch_size=...)"
        )
    limit = positive("max_record_bytes", max_record_bytes)
    padding = Padding(model_codec(type(records[0])).schema, pad, length, limit)
    return cast(dict[str, Any], for_transport(tensors_of(_table_of(records), padding)))


def _table_of(records: Sequence[Any]) -> Table:
    """Raises EncodeError for a record that does not fit the first one's model."""
    model: type = type(records[0])
    codec = model_codec(model)
    columns, binding = codec.schema.columns, codec.binding
    # A tensor holds an excluded field, as its record does.
    binding = without_reading_back(binding) if codec.hidden.excluded else copy.copy(binding)
    rows = [getattr(record, "__dict__", {}) for record in records]
    quick = {}
    for column in columns:
        field = binding.fields.get(column.path)
        if field is not None and field.as_is and column.scalar and column.kind != "bytes":
            numbers = _numbers(column, [*map(dict.get, rows, repeat(column.path))])
            if numbers is not None:
                quick[column.path] = numbers
    # Checking a value at a time is what is slow, so only the other fields go that way.
    others = {name: field for name, field in binding.fields.items() if name not in quick}
    binding.fields = binding.written = others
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
    return table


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


def tensors_of(table: Table, padding: Padding) -> dict[str, Any]:
    return {name: _tensor(column) for name, column in padding.dense(table).items()}


def _tensor(column: list[Any] | NDArray[Any]) -> Any:
    if isinstance(column, list):
        return column
    if is_bfloat16(column.dtype):
        return torch.from_numpy(column.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(column)


def for_transport(item: Any) -> Any:
    """In a worker, a dict becomes one that pickles quickly. It arrives as a plain dict.

    PyTorch sends each tensor through a shared-memory file of its own. For a small tensor that costs
    far more than decoding it did, so those go down the pipe as bytes instead.
    """
    return _Parcel(item) if type(item) is dict and get_worker_info() is not None else item


class _Parcel(dict[Any, Any]):
    def __copy__(self) -> "_Parcel":  # DataLoader copies it, which would otherwise unpack it.
        return _Parcel(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, ({key: _pack(value) for key, value in self.items()},)


def _pack(value: Any) -> tuple[Any, ...]:
    # NumPy refuses a tensor that is sparse, on a GPU, part of a graph or of a dtype that it lacks.
    with suppress(TypeError, RuntimeError):
        if type(value) is torch.Tensor and value.nbytes <= _SMALL_BYTES:
            array = value.numpy()
            return array.tobytes(), array.dtype.str, array.shape
    return (value,)


def _unpack(packed: dict[Any, tuple[Any, ...]]) -> dict[Any, Any]:
    return {key: _from_bytes(*parts) if parts[1:] else parts[0] for key, parts in packed.items()}


def _from_bytes(data: bytes, dtype: str, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.from_numpy(np.ndarray(shape, dtype, data).copy())
