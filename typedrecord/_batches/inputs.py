"""Mappings, Arrow tables and data frames as columns, without importing their libraries."""

import functools
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Set
from typing import Any, NamedTuple, Protocol

import numpy as np

from typedrecord._batches.batch import Batch
from typedrecord._batches.columns import Compound, object_array
from typedrecord._errors import EncodeError
from typedrecord._extras import needs_extra
from typedrecord._faults import brief
from typedrecord._wire.numbers import to_numbers


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class DataFrame(Protocol):
    @property
    def columns(self) -> Any: ...


Columns = Mapping[str, Any] | ArrowStream | DataFrame  # What `write_batch` takes.

_PANDAS_INDEX = "__index_level_"  # What Arrow calls a frame's unnamed index.
# Of Polars's types: Arrow has no 128-bit integers, and would be given the addresses of objects.
_BEYOND_ARROW = re.compile("Object|Int128")


class Piece(NamedTuple):
    """Some rows, as the columns that `splitting.py` describes."""

    columns: dict[str, Any]
    size: int
    from_pandas: Collection[str] = ()  # The columns in which NaN is the only way to say None.


def pieces_of(batch: Any, fields: Collection[str]) -> Iterator[Piece]:
    """The rows in order, in one or more pieces. `fields` has every path that a column may have."""
    if isinstance(batch, Batch):
        yield Piece(dict(batch), batch.size)
    elif isinstance(batch, Mapping):
        _require_one_order({name: c.index for name, c in batch.items() if hasattr(c, "iloc")})
        yield from _pieces(list(batch.items()))
    elif hasattr(batch, "iloc") and hasattr(batch, "columns"):  # pandas.
        named = [name for name in batch.index.names if name is not None]
        _require_fields(named, fields, "frame.reset_index(drop=True)")
        levels = [name for name in named if name not in batch.columns]
        yield from _pieces(list((batch.reset_index(levels) if levels else batch).items()), batch)
    elif hasattr(batch, "to_arrow") and hasattr(batch, "to_dict"):  # Polars.
        if batch.width and not _BEYOND_ARROW.search(str(batch.dtypes)):
            yield from _table_pieces(batch.to_arrow(), fields)
        else:
            yield from _pieces(list(batch.to_dict().items()), batch)
    elif hasattr(type(batch), "column_names") and hasattr(type(batch), "to_pydict"):  # PyArrow.
        yield from _table_pieces(batch, fields)
    elif hasattr(batch, "__arrow_c_stream__"):
        try:
            reader = _arrow().pa.RecordBatchReader.from_stream(batch)
        except _arrow().pa.ArrowInvalid as error:
            raise EncodeError(f"the Arrow stream is not of a table: {error}") from None
        with reader:
            for rows in reader:
                yield from _table_pieces(rows, fields)
    else:
        raise EncodeError(
            "expected a Batch, a mapping of columns, an Arrow table or a data frame, got "
            f"{type(batch).__name__}; write_many takes a list of records"
        )


def _table_pieces(table: Any, fields: Collection[str]) -> Iterator[Piece]:
    schema = table.schema
    if schema.metadata and (indexes := range_indexes(schema)):
        _require_fields(indexes, fields, "table.replace_schema_metadata()")
        raise EncodeError(
            "the table has this pandas index only as a range in its metadata, which may no "
            "longer fit its rows: call reset_index() on the frame first, or write the frame",
            field=min(indexes),
        )
    kept = [at for at, name in enumerate(schema.names) if not name.startswith(_PANDAS_INDEX)]
    table = table if len(kept) == len(schema) else table.select(kept)
    _require_columns(names := table.schema.names, table)
    for columns, size in _arrow().pieces_of(table):
        yield Piece(dict(zip(names, columns, strict=True)), size)


def range_indexes(arrow_schema: Any) -> dict[str, range]:
    """Arrow stores no column for a named pandas index whose values are evenly spaced."""
    return {
        index["name"]: range(index["start"], index["stop"], index["step"])
        for index in (arrow_schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index.get("kind") == "range"
        if index["name"] is not None and index["name"] not in arrow_schema.names
    }


def _require_fields(indexes: Collection[Any], fields: Collection[str], without: str) -> None:
    if unknown := [name for name in indexes if name not in fields]:
        raise EncodeError(
            f"the pandas index {brief(unknown[0])} is no field, so it would be lost: add the "
            f"field, or write {without}"
        )


def _require_one_order(indexes: dict[str, Any]) -> None:
    """Columns are joined by position, where pandas would join its Series by their labels."""
    for (first, labels), (second, others) in itertools.combinations(indexes.items(), 2):
        if len(labels) != len(others) or labels.equals(others):
            continue
        # A Series that was made from a plain array has no labels of its own, only 0, 1, 2 and on.
        if labels.isin(others).all() or [*range(len(labels))] not in ([*labels], [*others]):
            raise EncodeError(
                f"the pandas Series {first!r} and {second!r} have other rows, or different orders: "
                "write pandas.DataFrame(columns) to join them by label, or their to_numpy()"
            )


def _require_columns(names: list[Any], rows: Any) -> None:
    if not names and len(rows):
        raise EncodeError(f"the table has {len(rows):,} rows and no columns")
    if len(set(names)) != len(names):
        raise EncodeError(f"a column's name is repeated in {brief(names)}")


def _pieces(entries: list[tuple[Any, Any]], frame: Any = ()) -> Iterator[Piece]:
    """For columns that each come from any library."""
    _require_columns([name for name, _ in entries], frame)
    columns, from_pandas = dict(entries), []
    for name, column in columns.items():
        if isinstance(column, Compound) or (type(column) is np.ndarray and column.ndim):
            continue
        columns[name] = _column(name, column)
        if hasattr(column, "isna") and isinstance(columns[name], np.ndarray):
            from_pandas.append(name)
    sizes = {name: len(column) for name, column in columns.items()}
    if len(set(sizes.values())) > 1:
        short, long = min(sizes, key=sizes.__getitem__), max(sizes, key=sizes.__getitem__)
        raise EncodeError(f"{short!r} has {sizes[short]:,} rows, and {long!r} {sizes[long]:,}")
    in_arrow = {n: c for n, c in columns.items() if not isinstance(c, np.ndarray | Compound)}
    if not in_arrow:
        yield Piece(columns, max(sizes.values(), default=0), from_pandas)
        return
    table, start = _arrow().pa.Table.from_arrays([*in_arrow.values()], [*map(str, in_arrow)]), 0
    for converted, size in _arrow().pieces_of(table):
        rows = {n: c if n in in_arrow else c[start : start + size] for n, c in columns.items()}
        yield Piece(rows | dict(zip(in_arrow, converted, strict=True)), size, from_pandas)
        start += size


def _column(name: Any, column: Any) -> Any:
    """One column of any library, as a NumPy or an Arrow array."""
    kind = type(column)
    if hasattr(kind, "columns"):  # NumPy would cast all of them to one type.
        raise EncodeError(f"a column cannot be a whole {kind.__name__}", field=str(name))
    try:
        if hasattr(kind, "null_count"):
            return _from_polars(column) if hasattr(kind, "to_arrow") else column
        if hasattr(column, "isna") and hasattr(column, "dtype") and column.ndim == 1:
            return _from_pandas(getattr(column, "array", column))
        if hasattr(kind, "__arrow_c_array__"):
            return _arrow().pa.array(column)
        if hasattr(column, "detach"):
            column = to_numbers(column, np.dtype(float))
        elif hasattr(column, "__array__") and not isinstance(column, np.ma.MaskedArray):
            column = np.asarray(column)
    except ValueError as error:
        raise EncodeError(str(error), field=str(name)) from None
    sized = hasattr(column, "__len__") and getattr(column, "ndim", 1) > 0
    if not sized or isinstance(column, str | bytes | bytearray | Mapping | Set):
        raise EncodeError(f"a column has one value a record, got {kind.__name__}", field=str(name))
    return column if isinstance(column, np.ndarray) else object_array(column)


def _from_polars(series: Any) -> Any:
    if _BEYOND_ARROW.search(str(series.dtype)):
        return object_array(series.to_list())
    return _arrow().pa.chunked_array([chunk.to_arrow() for chunk in series.get_chunks()])


def _from_pandas(array: Any) -> Any:
    """Arrow would guess one type for a column of objects, and so could change them."""
    dtype = array.dtype
    by_arrow = hasattr(dtype, "pyarrow_dtype") or getattr(dtype, "storage", None) == "pyarrow"
    if by_arrow or dtype.kind in "mM" or (dtype.kind != "O" and hasattr(array, "__arrow_array__")):
        return _arrow().pa.array(array)
    if dtype.kind != "O":
        return np.asarray(array)
    values = object_array(array.tolist())
    values[np.asarray(array.isna())] = None
    return values


@functools.cache
def _arrow() -> Any:
    with needs_extra("arrow", "writing a table or a data frame"):
        from typedrecord._batches import from_arrow
    return from_arrow
