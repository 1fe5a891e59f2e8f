"""Writes records as CSV, TSV or JSON Lines."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import getitem
from typing import IO, Any, NamedTuple

from typedrecord._errors import EncodeError, SchemaError
from typedrecord._schema import nodes
from typedrecord._storage.locations import Location, Sink
from typedrecord._tables.cells import defused
from typedrecord._tables.csv_writing import row_writer
from typedrecord._tables.jsonlines import json_text
from typedrecord._tables.matching import required
from typedrecord._tables.views import View
from typedrecord._types.elements.base import Notation
from typedrecord._wire.compression import Compression, deflater

Objects = Iterable[dict[str, Any]]

_MISSING = object()


class _SinkStream(io.RawIOBase):
    def __init__(self, sink: Sink, compression: Compression) -> None:
        self._sink: Sink | None = sink
        self._deflater = deflater(compression, None)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if self._sink is not None:
            self._sink.write(self._deflater.compress(data) if self._deflater else bytes(data))
        return len(data)

    def end(self, is_complete: bool) -> None:
        sink, self._sink = self._sink, None
        if is_complete and sink is not None and self._deflater is not None:
            sink.write(self._deflater.flush())


@contextmanager
def table_stream(location: Location, compression: Compression) -> Iterator[IO[bytes]]:
    """A stream whose file appears only if the block ends well."""
    sink = location.open_staged(fsync=True)
    raw = _SinkStream(sink, compression)
    stream = io.BufferedWriter(raw, 1 << 18)
    try:
        yield stream
        stream.flush()
        raw.end(is_complete=True)
        sink.seal()
        sink.publish()
    except BaseException:
        raw.end(is_complete=False)  # Or the buffer would be flushed to a sink that is gone.
        sink.discard()
        raise


def write_json_lines(stream: IO[bytes], objects: Objects) -> None:
    for value in objects:
        stream.write(f"{json_text(value)}\n".encode())


class _OutputColumn(NamedTuple):
    path: tuple[str, ...]
    notation: Notation
    is_optional: bool
    is_boxed: bool

    def cell(self, record: dict[str, Any]) -> str:
        *above, last = self.path
        value = reduce(getitem, above, record).get(last, _MISSING)
        if value is _MISSING or (value is None and self.is_optional and not self.is_boxed):
            return ""
        if self.is_optional and (value is None or (value == "" and self.notation != "json")):
            raise EncodeError(
                f"an empty cell in column {'.'.join(self.path)!r} stands for "
                f"{'a missing key' if self.is_boxed else 'None'}, and so cannot for {value!r}: "
                "write .jsonl or .parquet"
            )
        if not isinstance(value, str) or self.notation == "json":
            return json_text(value)
        return value if self.notation == "number" else defused(value)


def _columns(
    struct: nodes.Struct, above: tuple[str, ...], labels: Sequence[str], by_key: bool
) -> Iterator[_OutputColumn]:
    """A nested model has a column for each field. Anything else that is not a scalar is JSON."""
    for label, field in zip(labels, struct.fields, strict=True):
        node, path = field.type, (*above, label)
        if isinstance(node, nodes.Struct):
            yield from _columns(
                node, path, [f.key if by_key else f.name for f in node.fields], by_key
            )
        else:
            inner, boxed = required(node), nodes.in_box(node)
            notation = inner.stored_as.notation if isinstance(inner, nodes.Scalar) else "json"
            yield _OutputColumn(path, notation, inner != (boxed or node), bool(boxed))
    if struct.keeps_extras:
        yield _OutputColumn((*above, nodes.EXTRA), "json", is_optional=False, is_boxed=False)


def write_delimited(stream: IO[bytes], objects: Objects, view: View, separator: str) -> None:
    columns = list(_columns(view.root, (), view.labels, view.shows_keys))
    header = [".".join(column.path) for column in columns]
    if repeated := [label for label, count in Counter(header).items() if count > 1]:
        raise SchemaError(f"two columns would be called {repeated[0]!r}: write JSON Lines instead")
    with row_writer(stream, separator, header) as write:
        for record in objects:
            write([column.cell(record) for column in columns])
