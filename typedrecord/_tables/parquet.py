"""Parquet, through pyarrow, and the footer that keeps feature lists, keys and shapes."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from pydantic import TypeAdapter, ValidationError

from typedrecord._batches.batch import Batch, arrow_table
from typedrecord._batches.inputs import range_indexes
from typedrecord._errors import CorruptRecordError, EncodeError, describe
from typedrecord._extras import needs_extra
from typedrecord._files.fault_policy import Report
from typedrecord._models.schema import Schema
from typedrecord._schema import nodes
from typedrecord._storage.local import LocalPath
from typedrecord._tables.cells import FlatTensor
from typedrecord._tables.rows import ColumnHint, CopyRow, FieldPath, Hints, Reading, Row, TableFile
from typedrecord._tables.spelling import View

with needs_extra("arrow", "Parquet"):
    import pyarrow as pa
    import pyarrow.parquet as pq

    from typedrecord._batches.to_arrow import arrow_schema_of

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_ROW_GROUP_BYTES, _ROW_GROUP_PARTS = 64 << 20, 4096
_UTC_OR_NAIVE = {"+00:00", "+00:00[UTC]", "", None}  # `arrow_table` refuses a naive time.
_METADATA_KEY = b"typedrecord.columns"
_FOOTER = TypeAdapter(list[ColumnHint])


class ParquetTable(TableFile):
    unit, is_typed = "row", True

    def __init__(self, file: LocalPath, reading: Reading, from_folders: dict[str, Any]) -> None:
        super().__init__(file, reading, from_folders)
        with self._opened() as parquet:
            schema, rows = parquet.schema_arrow, parquet.metadata.num_rows
            # Pandas keeps some indexes only as ranges, and uses those that fit the rows.
            self._indexes = {k: one for k, one in range_indexes(schema).items() if len(one) == rows}
            indexes = [pa.field(name, pa.int64()) for name in self._indexes]
            # Our files have pyarrow's key and at most one more. Most other programs add their own.
            keys = {*(parquet.metadata.metadata or ())}
            self.spells_json = keys - {_METADATA_KEY} == {b"ARROW:schema"}
        # Its metadata describes the index of all the rows, not of some.
        metadata = {key: text for key, text in (schema.metadata or {}).items() if key != b"pandas"}
        self.heading = pa.schema([*indexes, *schema], metadata)
        self.from_folders = self.beside(self.heading.names)
        for name, value in self.from_folders.items():
            kind = pa.int64() if isinstance(value, int) else pa.string()
            self.heading = self.heading.append(pa.field(name, kind))
        self.columns = self.heading.names
        if len(set(self.columns)) < len(self.columns):
            raise self.refusal("two columns have the same name")

    def rows(self, report: Report) -> Iterator[Row]:
        tensors = [field for field in self.heading if any(_in_type(field.type, (), 0))]
        number = 0
        with self._opened() as parquet:
            for batch in parquet.iter_batches(256):
                _check_times(batch.columns)
                labels = [index[number : number + len(batch)] for index in self._indexes.values()]
                constants = [[value] * len(batch) for value in self.from_folders.values()]
                batch = pa.record_batch([*labels, *batch.columns, *constants], self.heading)
                for at, values in enumerate(batch.to_pylist()):
                    for field in tensors:
                        values[field.name] = _with_shapes(values[field.name], field.type)
                    number += 1
                    yield Row(self, number, values, (batch, at))

    def hints(self) -> Hints:
        footer = (self.heading.metadata or {}).get(_METADATA_KEY, "[]")
        try:
            found = {hint.path: hint for hint in _FOOTER.validate_json(footer)}
        except ValidationError:
            cause = f"its metadata under {_METADATA_KEY.decode()!r} is damaged"
            raise self._damage(cause) from None
        for field in self.heading:
            for own in _in_type(field.type, (field.name,), 0):
                known = found.get(own.path, own)
                found[own.path] = own._replace(key=known.key, steps=known.steps)
        return found

    def copier(self, stream: IO[bytes], format: str, stack: ExitStack) -> CopyRow:
        add = stack.enter_context(_row_groups(stream, self.heading))
        return lambda original: add(pa.table(original[0].take([original[1]])))

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            with self.file.reading() as stream:
                yield pq.ParquetFile(stream)
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise self._damage(describe(error)) from None

    def _damage(self, cause: str) -> CorruptRecordError:
        return CorruptRecordError(f"it cannot be read as Parquet: {cause}", path=self.name)


def _check_times(arrays: Iterable[pa.Array]) -> None:
    """Raises ArrowInvalid for a time of day whose nanoseconds `to_pylist` would drop."""
    for array in arrays:
        if pa.types.is_time64(array.type):
            array.cast(pa.time64("us"))
        elif pa.types.is_nested(array.type):
            _check_times(array.flatten() if pa.types.is_struct(array.type) else [array.values])


def _in_type(kind: pa.DataType, path: FieldPath, lists: int) -> Iterator[ColumnHint]:
    if isinstance(kind, pa.FixedShapeTensorType):
        dtype = pa.array([], kind.value_type).to_numpy(zero_copy_only=False).dtype.name
        if dtype in nodes.DTYPES:
            shape = tuple(kind.shape[axis] for axis in kind.permutation or range(len(kind.shape)))
            yield ColumnHint(path, lists=lists, dtype=dtype, shape=shape)
    elif pa.types.is_struct(kind):
        for field in kind:
            yield from _in_type(field.type, (*path, field.name), 0)
    elif isinstance(kind, _LISTS):
        yield from _in_type(kind.value_type, path, lists + 1)


def _with_shapes(value: Any, kind: pa.DataType) -> Any:
    """A value from `to_pylist`, which leaves tensors flat, with each tensor's shape attached."""
    if value is None:
        return None
    if isinstance(kind, pa.FixedShapeTensorType):
        value = FlatTensor(value)
        value.shape, value.axes = kind.shape, kind.permutation
    elif pa.types.is_struct(kind):
        return {field.name: _with_shapes(value[field.name], field.type) for field in kind}
    elif isinstance(kind, _LISTS):
        return [_with_shapes(item, kind.value_type) for item in value]
    return value


def write_parquet(stream: IO[bytes], view: View, batches: Iterable[Batch], to_utc: bool) -> None:
    """`to_utc` if the user has agreed that times lose their zones."""
    labels = [*map(view.label, view.root.fields), *[nodes.EXTRA] * view.root.keeps_extras]
    shown = arrow_schema_of(Schema(root := nodes.as_written(view.codec.root)))
    fields = zip(shown, labels, strict=True)
    columns = [_storable(field, False).with_name(label) for field, label in fields]
    # For the file's footer, since Arrow has only lists for both feature lists and arrays.
    entries = [
        hint._asdict()
        for label, field in zip(labels, root.fields, strict=False)
        for hint in _in_node(field.type, ColumnHint((label,), field.key if view.by_key else None))
    ]
    schema = pa.schema(columns, {_METADATA_KEY: json.dumps(entries)} if entries else None)
    with _row_groups(stream, schema) as add:
        for batch in batches:
            if not to_utc:
                _require_utc(batch)
            add(arrow_table(batch).select(shown.names).rename_columns(labels).cast(schema))


def _require_utc(batch: Batch) -> None:
    for path in (path for path in batch if path.endswith(":zone")):
        if zones := _texts_in(batch[path].tolist()) - _UTC_OR_NAIVE:
            raise EncodeError(
                f"Parquet holds times in UTC, and would lose the zone {min(zones)}: write .jsonl "
                "or .csv, or keep only the instants with --timezone UTC",
                field=path.removesuffix(":zone"),
            )


def _texts_in(rows: Any) -> set[Any]:
    return set().union(*map(_texts_in, rows)) if isinstance(rows, list) else {rows}


@contextmanager
def _row_groups(stream: IO[bytes], schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    """Gives a function that takes small tables, which are written as large row groups."""
    held: list[pa.Table] = []
    size = 0

    def add(part: pa.Table) -> None:
        nonlocal size
        size = part.nbytes + (size if held else 0)
        held.append(part)
        if size >= _ROW_GROUP_BYTES or len(held) >= _ROW_GROUP_PARTS:
            writer.write_table(pa.concat_tables(held))
            held.clear()

    with pq.ParquetWriter(stream, schema) as writer:
        yield add
        if held:
            writer.write_table(pa.concat_tables(held))


def _storable(field: pa.Field, may_be_null: bool) -> pa.Field:
    """Pyarrow writes a null list of fixed size, but cannot read it back."""
    kind, may_be_null = field.type, may_be_null or field.nullable
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct([_storable(member, may_be_null) for member in kind]))
    if pa.types.is_list(kind) or (pa.types.is_fixed_size_list(kind) and may_be_null):
        return field.with_type(pa.list_(_storable(kind.value_field, may_be_null)))
    return field


def _in_node(node: nodes.Node, hint: ColumnHint) -> Iterator[ColumnHint]:
    match node:
        case nodes.Maybe():
            yield from _in_node(node.item, hint)
        case nodes.Many():
            inside = hint._replace(steps=hint.steps or node.steps, lists=hint.lists + 1)
            yield from _in_node(node.item, inside)
        case nodes.Tensor() if len(node.shape) > 1:
            yield hint._replace(dtype=node.dtype, shape=node.shape)
        case _ if hint.steps:
            yield hint
    if isinstance(node, nodes.Struct):
        for field in node.fields:
            yield from _in_node(field.type, ColumnHint((*hint.path, field.name)))
