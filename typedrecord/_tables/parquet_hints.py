"""What a Parquet file says of its columns beyond their values: feature lists, keys and shapes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from typedrecord._schema import nodes
from typedrecord._tables.rows import ColumnHint, FlatTensor, HintsByPath
from typedrecord._tables.views import View

_METADATA_KEY = b"typedrecord.columns"

_Found = Iterator[tuple[tuple[str, ...], ColumnHint]]


def metadata_for(view: View) -> dict[bytes, str] | None:
    """For the file's footer, since Arrow has only lists for both feature lists and arrays."""
    entries = [
        {
            "path": path,
            "key": field.key if view.shows_keys and path == (label,) else None,
            "steps": hint.is_steps,
            "lists": hint.lists_above,
            "dtype": hint.tensor and hint.tensor.dtype,
            "shape": hint.tensor and hint.tensor.shape,
        }
        for label, field in zip(view.labels, view.fields, strict=True)
        for path, hint in _in_node(field.type, (label,), ColumnHint())
    ]
    return {_METADATA_KEY: json.dumps(entries)} if entries else None


def _in_node(node: nodes.Node, path: tuple[str, ...], above: ColumnHint) -> _Found:
    match node:
        case nodes.Maybe():
            yield from _in_node(node.item, path, above)
        case nodes.Many():
            inside = ColumnHint(None, above.is_steps or node.steps, None, above.lists_above + 1)
            yield from _in_node(node.item, path, inside)
        case nodes.Tensor() if len(node.shape) > 1:
            yield path, above._replace(tensor=node)
        case _ if above.is_steps:
            yield path, above
    if isinstance(node, nodes.Struct):
        for field in node.fields:
            yield from _in_node(field.type, (*path, field.name), ColumnHint())


def hints_in(schema: pa.Schema) -> HintsByPath:
    """Raises ValueError if the footer's entries are damaged."""
    try:
        entries = json.loads((schema.metadata or {}).get(_METADATA_KEY, "[]"))
        found = {tuple(entry["path"]): _loaded(entry) for entry in entries}
    except (KeyError, TypeError, ValueError, RecursionError):
        raise ValueError(f"the metadata under {_METADATA_KEY.decode()!r} is damaged") from None
    for field in schema:
        for path, own in _in_type(field.type, (field.name,), 0):
            known = found.get(path, own)
            found[path] = known._replace(tensor=own.tensor, lists_above=own.lists_above)
    return found


def _loaded(entry: dict[str, Any]) -> ColumnHint:
    tensor = None
    if entry["dtype"] in nodes.DTYPES:
        shape = tuple(None if size is None else int(size) for size in entry["shape"])
        tensor = nodes.Tensor(entry["dtype"], shape)
    key = None if entry["key"] is None else str(entry["key"])
    return ColumnHint(key, bool(entry["steps"]), tensor, int(entry["lists"]))


def _in_type(kind: pa.DataType, path: tuple[str, ...], lists: int) -> _Found:
    if isinstance(kind, pa.FixedShapeTensorType):
        dtype = pa.array([], kind.value_type).to_numpy(zero_copy_only=False).dtype.name
        if dtype in nodes.DTYPES:
            shape = tuple(kind.shape[axis] for axis in kind.permutation or range(len(kind.shape)))
            yield path, ColumnHint(tensor=nodes.Tensor(dtype, shape), lists_above=lists)
    elif pa.types.is_struct(kind):
        for field in kind:
            yield from _in_type(field.type, (*path, field.name), 0)
    elif _is_list(kind):
        yield from _in_type(kind.value_type, path, lists + 1)


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def has_tensors(kind: pa.DataType) -> bool:
    return any(_in_type(kind, (), 0))


def with_shapes(value: Any, kind: pa.DataType) -> Any:
    """A value from `to_pylist`, which leaves tensors flat, with each tensor's shape attached."""
    if value is None:
        return None
    if isinstance(kind, pa.FixedShapeTensorType):
        tensor = FlatTensor(value)
        tensor.shape, tensor.axes = kind.shape, kind.permutation
        return tensor
    if pa.types.is_struct(kind):
        return {field.name: with_shapes(value[field.name], field.type) for field in kind}
    return [with_shapes(item, kind.value_type) for item in value] if _is_list(kind) else value
