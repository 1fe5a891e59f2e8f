"""Equality and round trips, as assertions."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

from hypothesis import HealthCheck, given, settings
from hypothesis.strategies import SearchStrategy
from pydantic import BaseModel

from typedrecord._base.equality import first_difference
from typedrecord._base.errors import DecodeError, EncodeError, printable
from typedrecord._base.fault import Fault, brief, spell
from typedrecord._batches.batch import Batch
from typedrecord._codec.resolve import model_codec
from typedrecord._reader.reader import Reader
from typedrecord._writer.writer import Writer
from typedrecord.testing._records import records


def assert_equal(a: object, b: object) -> None:
    """Raise AssertionError, naming the first path that differs, unless the values are equal.

    Models compare by their fields, NaN equals NaN, aware datetimes compare by instant, and
    arrays need the same dtype, shape and values.
    """
    _fail_on(first_difference(a, b), a)
    if isinstance(a, Batch) and isinstance(b, Batch):
        difference = first_difference(a.present, b.present)
        _fail_on(difference and difference.under("present"), a)


def assert_roundtrip(record: BaseModel) -> None:
    """Raise AssertionError unless the record packs, and unpacks equal.

    A bare `float` may be rounded to float32, and a JPEG's pixels may change.
    Raises SchemaError if the record's model cannot be stored at all.
    """
    if not isinstance(record, BaseModel):
        raise TypeError(f"expected a model instance, got {brief(record)}; see check_roundtrip")
    codec = model_codec(type(record))
    try:
        again = codec.unpack(codec.pack(record))
    except (EncodeError, DecodeError) as error:
        raise AssertionError(f"the record does not round-trip: {error}") from error
    _assert_read_back(record, again)


def check_roundtrip(model: type[BaseModel], /, **field_strategies: SearchStrategy[Any]) -> None:
    """Put generated records through the codec and through a real file.

    `field_strategies` are as for `records`, and the active hypothesis profile sets the number of
    examples. Raises AssertionError with the smallest record that fails, or SchemaError.
    """
    strategy = records(model, **field_strategies)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "roundtrip.tfrecord")

        # No database: every model would share this one function's entry.
        @settings(deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow])
        @given(strategy)
        def roundtrip(record: BaseModel) -> None:
            assert_roundtrip(record)
            with Writer(path, model, fsync=False) as writer:
                writer.write(record)
            (again,) = Reader(path, model)
            _assert_read_back(record, again)

        roundtrip()


def _assert_read_back(record: BaseModel, again: BaseModel) -> None:
    codec = model_codec(type(record))
    # Stored values are exact for every type, so they still hold a Float64 to its last digit.
    _fail_on(codec._stored_difference(record, again), record)
    if not codec._lossy:
        _fail_on(first_difference(record, again, rounded=True), record)


def _fail_on(difference: Fault | None, value: object) -> None:
    if difference is not None:
        root = type(value).__name__ if isinstance(value, BaseModel) else "value"
        raise AssertionError(printable(f"{spell([root, *difference.path])}: {difference.cause}"))
