"""Equality and round trips as assertions, and the generated records that they are tried on."""

from __future__ import annotations

import copy
import tempfile
import warnings
from collections.abc import Callable, Mapping, Set
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.errors import InvalidArgument
from hypothesis.strategies import SearchStrategy

from typedrecord._batches.batch import Batch
from typedrecord._errors import DecodeError, EncodeError, callers_level, printable
from typedrecord._faults import Fault, brief, spell
from typedrecord._files.reader import Reader
from typedrecord._files.writer import Writer
from typedrecord._models.classes import record_class
from typedrecord._models.core_schemas import nodes_in
from typedrecord._models.equality import first_difference, parts_of
from typedrecord._records.changes import change_between
from typedrecord._records.codec import Codec
from typedrecord._records.model import ModelCodec
from typedrecord._records.resolve import codec_for, required_model, schema_of
from typedrecord.testing._annotations import ModelMakers
from typedrecord.testing._makers import Strategy, thinned

M = TypeVar("M")

_EDGES_FOR_EACH_EXAMPLE = 20
_LONGEST_TO_SHRINK = 1000  # In characters. Hypothesis takes minutes over a much longer record.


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
    lower = codec.binding.lower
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


def records(model: type[M] | Codec[M], /, **field_strategies: Strategy) -> SearchStrategy[M]:
    """A hypothesis strategy for valid records of `model`, a class or its codec.

    It keeps to bounds, lengths, patterns, shapes and validators, varies fields that have defaults,
    and reaches the edges: None, empty, declared limits, NaN, NULs and time zones. Each of the
    `field_strategies` gives the values for the field of that name, or at that dotted path.

    Raises SchemaError if the model cannot be stored, and InvalidArgument for an unknown field.
    If a validator rejects nearly everything, drawing raises FailedHealthCheck and names it.
    """
    return ModelMakers(codec_of(model), field_strategies).root.strategy


def codec_of(model: Any) -> ModelCodec[Any]:
    schema_of(model)  # For its error, if this is no model.
    return required_model(codec_for(model), "testing")


def snapshot(record: M) -> M:
    """A copy that a `pack` cannot change, or the record itself if it has no equal copy."""
    try:
        twin = copy.deepcopy(record)
    except (TypeError, copy.Error):
        return record
    return record if first_difference(record, twin) else twin


def check_records(
    check: Callable[[Any], None],
    codec: ModelCodec[Any],
    strategy: Strategy | None,
    field_strategies: Mapping[str, Strategy],
    check_edge: Callable[[Any], None],
) -> None:
    """Check the edges and then random records, or else just the records of `strategy`."""
    if strategy is not None:
        if not isinstance(strategy, SearchStrategy):
            raise InvalidArgument(f"expected a strategy for whole records, got {brief(strategy)}")
        if field_strategies:
            raise InvalidArgument("give a strategy for the whole record or for fields, not both")
        _check_examples(check, strategy)
        return
    makers = ModelMakers(codec, field_strategies)
    most = _EDGES_FOR_EACH_EXAMPLE * settings().max_examples
    failure = None
    for record in thinned(makers.root.edges, most):
        try:
            check_edge(record)
        except AssertionError as error:
            (failure := error).add_note(f"Falsifying example: record={record!r}")
            break
    if failure is None or len(failure.__notes__[-1]) < _LONGEST_TO_SHRINK:
        _check_examples(check, makers.root.strategy)  # What fails here is shrunk further.
    if failure is not None:
        raise failure
    for gap in makers.gaps():  # Warned of, since a test runner hides what a passing test logs.
        warnings.warn(f"the check passed, but tried little: {gap}", stacklevel=callers_level())


def _check_examples(check: Callable[[Any], None], strategy: Strategy) -> None:
    @settings(
        deadline=None,
        database=None,  # Every model would share this one function's entry.
        suppress_health_check=[HealthCheck.too_slow, *settings().suppress_health_check],
        report_multiple_bugs=False,  # So that a failure is always one AssertionError.
        phases=[phase for phase in settings().phases if phase is not Phase.explain],
    )
    @given(strategy)
    def example(record: Any) -> None:
        check(record)

    example()
