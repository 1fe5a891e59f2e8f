"""Arrow tables and data frames as plain mappings of columns, without importing their libraries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np

from typedrecord._base.errors import EncodeError
from typedrecord._base.fault import Fault, brief, each
from typedrecord._base.numbers import to_numbers
from typedrecord._batches.batch import offsets_of, ragged
from typedrecord._batches.gapped import GappedArray
from typedrecord._schema import nodes
from typedrecord._schema.tree import Column, Optional
from typedrecord._types.elements import Convert

# Arrow has no complex numbers, so one is a struct of these.
COMPLEX_PARTS = ("real", "imag")

_ARROW_NUMBERS = frozenset({*nodes.DTYPES, "halffloat", "float", "double"})
_CUT_TIMES = ("time32", "time64", "date64")
_PANDAS_INDEX = "__index_level_"  # What Arrow calls a frame's unnamed index.


class NanForGaps(list[Any]):
    """A column from pandas in which NaN may mean that there is no value."""


def columns_of(batch: Any, fields: Sequence[Column]) -> dict[str, Any]:
    if isinstance(batch, Mapping):
        entries = list(batch.items())
    elif hasattr(batch, "column_names"):  # Arrow.
        named = zip(batch.column_names, batch.columns, strict=True)
        entries = [entry for entry in named if not entry[0].startswith(_PANDAS_INDEX)]
        if unstored := {f.path for f in fields} & range_indexes(batch.schema).keys():
            raise EncodeError(
                "the table has this pandas index only as a range in its metadata, which may no "
                "longer fit its rows: call reset_index() on the frame first, or write the frame",
                field=min(unstored),
            )
    elif hasattr(batch, "iloc") and hasattr(batch, "columns"):  # pandas.
        paths = {field.path for field in fields}.difference(batch.columns)
        levels = [name for name in batch.index.names if name in paths]
        entries = list((batch.reset_index(levels) if levels else batch).items())
    elif hasattr(batch, "to_arrow") and hasattr(batch, "columns"):  # Polars.
        entries = list(batch.to_dict().items())
    else:
        raise EncodeError(
            "expected a Batch, a mapping of columns, an Arrow table or a data frame, got "
            f"{type(batch).__name__}; write_many takes a list of records"
        )
    if not entries and len(batch):
        raise EncodeError(f"the table has {len(batch):,} rows and no columns")
    columns = {name: _named_column(name, column) for name, column in entries}
    if len(columns) != len(entries):
        raise EncodeError(f"a column's name is repeated in {brief([name for name, _ in entries])}")
    by_numpy = [name for name, column in entries if _is_numpy_series(column)]
    for field in fields:
        if field.dtype.startswith("complex"):
            _mend(columns, list(columns), field, _joined_complex)
        elif _may_have_gaps(field):
            _mend(columns, by_numpy, field, partial(_restored_gaps, field))
            if field.path in by_numpy:
                columns[field.path] = NanForGaps(columns[field.path])
    return columns


def range_indexes(arrow_schema: Any) -> dict[str, range]:
    """Arrow stores no column for a named pandas index whose values are evenly spaced."""
    return {
        index["name"]: range(index["start"], index["stop"], index["step"])
        for index in (arrow_schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index.get("kind") == "range"
        if index["name"] is not None and index["name"] not in arrow_schema.names
    }


def _named_column(name: Any, column: Any) -> Any:
    try:
        return _column(column)
    except Fault as fault:
        raise EncodeError(fault.cause, record=fault.index, field=str(name)) from None
    except ValueError as error:
        raise EncodeError(str(error), field=str(name)) from None


def _column(column: Any) -> Any:
    if _is_pandas(column) and column.ndim == 1:
        return _from_pandas(column)
    if hasattr(column, "null_count"):
        return _from_polars(column) if hasattr(column, "to_arrow") else _from_arrow(column)
    if isinstance(column, np.ma.MaskedArray):
        return column.tolist()
    if hasattr(column, "detach"):
        column = to_numbers(column, np.dtype(float))
    elif hasattr(column, "__array__") and not isinstance(column, GappedArray):
        column = np.asarray(column)
    sized = hasattr(column, "__len__") and getattr(column, "ndim", 1) > 0
    if not sized or isinstance(column, str | bytes | Mapping | set):
        raise ValueError(f"a column has one value a record, got {brief(column)}")
    return column


def _is_pandas(column: Any) -> bool:
    """A Series, an Index, or the array behind one."""
    return hasattr(column, "isna") and hasattr(column, "dtype")


def _is_numpy_series(column: Any) -> bool:
    if not _is_pandas(column):
        return False
    return isinstance(column.dtype, np.dtype) or type(column).__name__ == "NumpyExtensionArray"


def _from_pandas(series: Any) -> Any:
    if hasattr(series.dtype, "pyarrow_dtype"):
        return _from_arrow(getattr(series, "array", series).__arrow_array__())
    if _is_numpy_series(series) and series.dtype.kind in "biuf":
        return series.to_numpy()
    return [None if gap else v for v, gap in zip(series.tolist(), series.isna(), strict=True)]


def _from_polars(series: Any) -> Any:
    # Arrow has no 128-bit integers, and would be given the addresses of Python objects.
    if series.dtype.is_object() or "Int128" in str(series.dtype):
        return series.to_list()
    return _from_arrow(series.to_arrow())


def _from_arrow(array: Any) -> Any:
    """Numbers, and lists of them, stay in arrays. Anything else becomes Python objects."""
    if not _holds_numbers(array.type):
        return _objects(array)
    if hasattr(array, "chunks"):
        array = array.combine_chunks()
    if hasattr(array, "to_numpy_ndarray"):  # As Python objects, tensors would lose their shape.
        if not array.null_count:
            return array.to_numpy_ndarray()
        tensors = iter(array.drop_null().to_numpy_ndarray())
        return [next(tensors) if valid else None for valid in array.is_valid().to_pylist()]
    if array.null_count:
        return array.to_pylist()
    if str(array.type) in _ARROW_NUMBERS:
        return array.to_numpy(zero_copy_only=False)
    if isinstance(values := _from_arrow(array.flatten()), list):
        return array.to_pylist()
    fixed = getattr(array.type, "list_size", None)
    lengths = array.value_lengths().to_numpy() if fixed is None else np.full(len(array), fixed)
    return ragged(values, offsets_of(lengths))


def _objects(array: Any) -> Any:
    with suppress(ValueError):
        return _exact_objects(array)
    # Again by rows, to say which one fails.
    return each(lambda row: _exact_objects(array.slice(row, 1))[0], range(len(array)))


def _exact_objects(array: Any) -> Any:
    try:
        for chunk in getattr(array, "chunks", [array]):
            _check_times(chunk)
        values = array.to_pylist()
        return _with_timedeltas(values) if "_interval" in str(array.type) else values
    except OverflowError as error:
        raise ValueError(f"a {array.type} is beyond Python's range: {error}") from None


def _with_timedeltas(value: Any) -> Any:
    """DuckDB gives a duration back as months, days and nanoseconds."""
    if hasattr(value, "months"):
        if value.months or value.nanoseconds % 1000:
            raise ValueError(f"{value} is not a fixed number of microseconds")
        return timedelta(days=value.days, microseconds=value.nanoseconds // 1000)
    if isinstance(value, dict):
        return {name: _with_timedeltas(item) for name, item in value.items()}
    return type(value)(map(_with_timedeltas, value)) if isinstance(value, list | tuple) else value


def _check_times(array: Any) -> None:
    """On the way to Python, Arrow silently cuts off what a `time` or a `date` cannot hold."""
    kind = str(array.type)
    if not any(name in kind for name in _CUT_TIMES):
        return
    if kind.startswith(_CUT_TIMES):
        array.validate(full=True)
        if kind == "time64[ns]":
            array.cast("time64[us]")
    elif kind.startswith("struct<"):
        for child in array.flatten():
            _check_times(child)
    elif kind.startswith("map<"):
        _check_times(array.values[array.offsets[0].as_py() : array.offsets[-1].as_py()])
    elif kind.startswith("dictionary<"):
        _check_times(array.dictionary_decode())
    elif hasattr(array, "flatten"):
        _check_times(array.flatten())


def _holds_numbers(arrow_type: Any) -> bool:
    kind = str(arrow_type)
    lists = ("list<", "large_list<", "fixed_size_list<", "extension<arrow.fixed_shape_tensor")
    if kind.startswith(lists):
        return _holds_numbers(arrow_type.value_type)
    return kind in _ARROW_NUMBERS


def _mend(columns: dict[str, Any], names: list[Any], field: Column, convert: Convert) -> None:
    """Convert the field's values, in whichever of the named columns holds them."""
    for name in names:
        if (path := _below(name, field.path)) is not None:
            try:
                columns[name] = each(partial(_converted, convert, path), columns[name])
            except Fault as fault:
                raise EncodeError(fault.cause, record=fault.index, field=field.path) from None


def _below(name: Any, path: str) -> str | None:
    """What is left of a dotted path after `name`, or None if it does not start so."""
    return path[len(name) + 1 :] if f"{path}.".startswith(f"{name}.") else None


def _converted(convert: Convert, path: str, value: Any) -> Any:
    if isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
        return [_converted(convert, path, item) for item in value]
    if not path:
        return convert(value)
    if not isinstance(value, Mapping):
        return value
    return {
        name: item if (rest := _below(name, path)) is None else _converted(convert, rest, item)
        for name, item in value.items()
    }


def _joined_complex(value: Any) -> Any:
    if not isinstance(value, Mapping) or len(value) != len(COMPLEX_PARTS):
        return value
    parts: list[Any] = [value.get(part) for part in COMPLEX_PARTS]
    return complex(*parts) if all(isinstance(p, float | np.floating) for p in parts) else value


def _may_have_gaps(field: Column) -> bool:
    return field.optional and field.scalar is not None and np.dtype(field.dtype).kind in "iufmM"


def _restored_gaps(field: Column, value: Any) -> Any:
    """pandas marks a gap with NaN or NaT, and makes floats of the integers beside it."""
    if isinstance(value, np.ndarray) and value.ndim:
        return [_restored_gaps(field, item) for item in value]
    is_float = isinstance(value, float | np.floating)
    if not is_float and not isinstance(value, np.datetime64 | np.timedelta64):
        return value
    if is_float and "int" in field.dtype and abs(np.spacing(value)) > 1:
        raise Fault(
            f"{value} is a float, which may have lost digits: "
            "keep integers in a nullable column, such as Int64 or an Arrow type"
        )
    can_be_none = isinstance(field.leaf, nodes.Scalar) and isinstance(field.levels[-1], Optional)
    return None if can_be_none and value != value else value
