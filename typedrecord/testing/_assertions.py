"""Equality and round trips, as assertions."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Set
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from hypothesis.strategies import SearchStrategy

from typedrecord._batches.batch import Batch
from typedrecord._errors import DecodeError, EncodeError, printable
from typedrecord._faults import Fault, brief, spell
from typedrecord._files.reader import Reader
from typedrecord._files.writer import Writer
from typedrecord._models.classes import record_class
from typedrecord._models.core_schemas import nodes_in
from typedrecord._models.equality import first_difference, parts_of
from typedrecord._records.changes import change_between
from typedrecord._records.codec import Codec
from typedrecord._records.model import ModelCodec
from typedrecord.testing._records import check_records, codec_of, snapshot

M = TypeVar("M")


def assert_equal(a: object, b: object) -> None:
    """Raise AssertionError, naming the first path that differs, unless `a` and `b` are equal.

    Models compare by their fields, NaN equals NaN, aware datetimes compare by instant, and
    arrays need the same dtype, shape and values.
    """
    root = type(a).__name__ if record_class(type(a)) else "value"
    fail_on(first_difference(a, b), root)
    if isinstance(a, Batch) and isinstance(b, Batch):
        difference = first_difference(a.present, b.present)
        fail_on(difference and difference.under("present"), root)


def assert_roundtrip(record: M, model: type[M] | Codec[M] | None = None) -> None:
    """Raise AssertionError unless `record` packs, is left as it was, and unpacks equal.

    `model` is needed where the record's own class does not say how it is stored: for a TypedDict,
    a generic dataclass, or a codec with overrides. Time zones and the order of dicts count too, and
    only what the model asks for may be lost, such as a JPEG's pixels. Raises SchemaError if the
    model cannot be stored at all.
    """
    if model is None and record_class(type(record)) is None:
        hint = "give its model too" if isinstance(record, dict) else "see check_roundtrip"
        raise TypeError(f"expected a model instance, got {brief(record)}; {hint}")
    _roundtrip(codec_of(type(record) if model is None else model), record, snapshot(record))


def check_roundtrip(
    model: type[M] | Codec[M],
    strategy: SearchStrategy[M] | None = None,
    /,
    **field_strategies: SearchStrategy[Any],
) -> None:
    """Put generated records of `model` through its codec and through a real file.

    There is a record for each edge of each field, and then random ones, as from `records` with
    these `field_strategies`. A `strategy` for whole records replaces both. The active
    hypothesis profile sets the number of examples.

    Raises AssertionError with the smallest record that fails, or what `records` raises. Warns if
    validators let so little through that passing says little.
    """
    codec = codec_of(model)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "roundtrip.tfrecord")

        def roundtrip(record: Any) -> None:
            # Generated records share their parts, so a `pack` gets a copy to spoil.
            _roundtrip(codec, snapshot(record), record)

        def through_a_file(record: Any) -> None:
            roundtrip(record)
            with Writer(path, codec, fsync=False) as writer:
                writer.write(record)
            (again,) = Reader(path, codec)
            _assert_read_back(codec, record, again)

        check_records(through_a_file, codec, strategy, field_strategies, check_edge=roundtrip)


def _roundtrip(codec: ModelCodec[M], record: M, before: M) -> None:
    """`before` is a copy of the record."""
    try:
        again = codec.unpack(codec.pack(record))
    except (EncodeError, DecodeError) as error:
        raise AssertionError(f"the record does not round-trip: {error}") from error
    if change := first_difference(before, record):
        change.cause = f"packing changed the record that it was given: {change.cause}"
        fail_on(change, codec.name)
    _assert_read_back(codec, before, again)


def _assert_read_back(codec: ModelCodec[M], record: M, again: M) -> None:
    name, skipped = codec.name, codec.hidden.skipped
    if not codec.is_lossy:
        fail_on(first_difference(record, again, rounded=True, skipped=skipped), name)
        checks = nodes_in(codec.binding.declared.adapter.core_schema)
        fields = {key for one in checks if one.get("type") == "typed-dict" for key in one["fields"]}
        fail_on(_other_zone_or_order(record, again, fields, skipped), name)
    # Stored values are exact, so here a float is rounded only if it is stored as a Float32.
    lower = codec.written_binding.lower
    fail_on(change_between(codec.root, lower(record), lower(again)), name)


def _other_zone_or_order(
    a: Any, b: Any, fields: Set[str], skipped: Mapping[Any, Set[str]]
) -> Fault | None:
    """What `==` overlooks in two equal values. `fields` tells a TypedDict, which has no order."""
    if isinstance(a, datetime) and a.utcoffset() != b.utcoffset():
        return Fault(f"the time zones differ: {a} != {b}")
    is_ordered = isinstance(a, Mapping) and fields.isdisjoint(a)
    if is_ordered and first_difference(list(a), list(b), rounded=True):
        return Fault(f"the order of keys differs: {brief(list(a))} != {brief(list(b))}")
    for step, left, right in parts_of(a, b, rounded=True):
        if step in skipped.get(type(a), ()):
            continue
        if difference := _other_zone_or_order(left, right, fields, skipped):
            return difference.under(step)
    return None


def fail_on(difference: Fault | None, root: str) -> None:
    if difference is not None:
        raise AssertionError(printable(f"{spell([root, *difference.path])}: {difference.cause}"))
