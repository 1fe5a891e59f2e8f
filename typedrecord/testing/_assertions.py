"""Equality, round trips and evolution as assertions, and the records that they are tried on."""

import copy
import enum
import tempfile
import warnings
from collections import deque
from collections.abc import Callable, Mapping, Set
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.errors import InvalidArgument
from hypothesis.strategies import SearchStrategy
from pydantic import RootModel

from typedrecord._batches.batch import Batch
from typedrecord._errors import DecodeError, EncodeError, callers_level, printable
from typedrecord._faults import Entry, Fault, Step, brief, spell
from typedrecord._files.reader import Reader
from typedrecord._files.writer import Writer
from typedrecord._models.binding import Binding, ChoiceBinding, MaybeBinding
from typedrecord._models.classes import OMITTED, record_class
from typedrecord._models.core_schemas import nodes_in
from typedrecord._models.equality import first_difference, parts_of
from typedrecord._models.structs import StructBinding, UnionBinding
from typedrecord._records.changes import change_between
from typedrecord._records.codec import Codec
from typedrecord._records.model import ModelCodec
from typedrecord._records.resolve import codec_for, required_model, schema_of
from typedrecord._wire.numbers import widened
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
    _fail_on(first_difference(a, b), root)
    if isinstance(a, Batch) and isinstance(b, Batch):
        difference = first_difference(a.present, b.present)
        _fail_on(difference and difference.under("present"), root)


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
    _roundtrip(_codec_of(type(record) if model is None else model), record, _snapshot(record))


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
    codec = _codec_of(model)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "roundtrip.tfrecord")

        def roundtrip(record: Any) -> None:
            # Generated records share their parts, so a `pack` gets a copy to spoil.
            _roundtrip(codec, _snapshot(record), record)

        def through_a_file(record: Any) -> None:
            roundtrip(record)
            with Writer(path, codec, fsync=False) as writer:
                writer.write(record)
            (again,) = Reader(path, codec)
            _assert_read_back(codec, record, again)

        _check_records(through_a_file, codec, strategy, field_strategies, check_edge=roundtrip)


def check_evolution(
    old: type[M] | Codec[M],
    new: type[Any] | Codec[Any],
    strategy: SearchStrategy[M] | None = None,
    /,
    **field_strategies: SearchStrategy[Any],
) -> None:
    """Write generated records of `old`, and read them as `new`.

    Unlike `Schema.problems_reading`, this runs validators, `Via` functions and upgrades. `strategy`
    and `field_strategies` describe the records of `old`, as for `check_roundtrip`.

    Raises AssertionError with the smallest record that `new` refuses, or reads with another value
    in a field that both models have at the same path. Raises what `records` raises, too.
    """
    writer, reader = _codec_of(old), _codec_of(new)

    def evolves(record: Any) -> None:
        try:
            payload = writer.pack(_snapshot(record))
            before = writer.unpack(payload)  # Less whatever the model asks to lose.
        except (EncodeError, DecodeError) as error:
            raise AssertionError(f"the old model does not round-trip: {error}") from error
        try:
            after = reader.unpack(payload)
            if (version := reader.version_of(payload)) is not reader:
                after = version.unpack(payload)  # An upgrade is meant to change values.
        except DecodeError as error:
            raise AssertionError(f"the new model refuses an old record: {error}") from error
        if change := _change(_Bound(before, writer.binding), _Bound(after, version.binding)):
            change.cause = f"the new model reads another value: {change.cause}"
            _fail_on(change, version.name)

    _check_records(evolves, writer, strategy, field_strategies, check_edge=evolves)


def _roundtrip(codec: ModelCodec[M], record: M, before: M) -> None:
    """`before` is a copy of the record."""
    try:
        again = codec.unpack(codec.pack(record))
    except (EncodeError, DecodeError) as error:
        raise AssertionError(f"the record does not round-trip: {error}") from error
    if change := first_difference(before, record):
        change.cause = f"packing changed the record that it was given: {change.cause}"
        _fail_on(change, codec.name)
    _assert_read_back(codec, before, again)


def _assert_read_back(codec: ModelCodec[M], record: M, again: M) -> None:
    name, skipped = codec.name, codec.hidden.skipped
    if not codec.is_lossy:
        _fail_on(first_difference(record, again, rounded=True, skipped=skipped), name)
        checks = nodes_in(codec.binding.declared.adapter.core_schema)
        fields = {key for one in checks if one.get("type") == "typed-dict" for key in one["fields"]}
        _fail_on(_other_zone_or_order(record, again, fields, skipped), name)
    # Stored values are exact, so here a float is rounded only if it is stored as a Float32.
    lower = codec.binding.lower
    _fail_on(change_between(codec.root, lower(record), lower(again)), name)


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


def _fail_on(difference: Fault | None, root: str) -> None:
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
    return ModelMakers(_codec_of(model), field_strategies).root.strategy


def _codec_of(model: Any) -> ModelCodec[Any]:
    schema_of(model)  # For its error, if this is no model.
    return required_model(codec_for(model), "testing")


def _snapshot(record: M) -> M:
    """A copy that a `pack` cannot change, or the record itself if it has no equal copy."""
    try:
        twin = copy.deepcopy(record)
    except (TypeError, copy.Error):
        return record
    return record if first_difference(record, twin) else twin


def _check_records(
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


class _Bound(NamedTuple):
    """A value, with its binding if it has one: only that tells a TypedDict from a dict."""

    value: Any
    binding: Binding | None = None


def _change(old: _Bound, new: _Bound) -> Fault | None:
    """The first value that differs. The classes and containers that hold the values may."""
    old, new = _unwrapped(old), _unwrapped(new)
    if old.value is OMITTED or (old.value is None and new.value is OMITTED):
        return None
    if _is_renumbered(old.value, new.value):
        return Fault(f"{old.value!r} is read as {new.value!r}")
    old, new = old._replace(value=_bare(old.value)), new._replace(value=_bare(new.value))
    if isinstance(old.value, np.ndarray) and first_difference(old.value, new.value) is None:
        return None
    if isinstance(old.value, Set) or isinstance(new.value, Set):
        old, new = _sorted(old), _sorted(new)
    (kind, before), (other_kind, after) = _parts(old), _parts(new)
    is_alike = kind == other_kind and (kind == "fields" or before.keys() == after.keys())
    if not kind or not is_alike:
        return first_difference(old.value, new.value)
    for step, part in before.items():
        if step in after and (change := _change(part, after[step])):
            return change.under(step)
    return None


def _unwrapped(read: _Bound) -> _Bound:
    value, binding = read
    if isinstance(binding, MaybeBinding):
        return _unwrapped(_Bound(value, binding.item))
    if isinstance(value, RootModel):
        return _unwrapped(_Bound(value.root, getattr(binding, "fields", {}).get("root")))
    if isinstance(binding, UnionBinding) and value is not None and value is not OMITTED:
        return _Bound(value, binding.member_for(value))
    if isinstance(binding, ChoiceBinding) and value is not None and value is not OMITTED:
        return _Bound(binding.lift(binding.lower(value)))  # Under `use_enum_values`.
    return read


def _bare(value: Any) -> Any:
    value = _unwrapped(_Bound(value)).value
    return value.value if isinstance(value, enum.Enum) else value


def _is_renumbered(old: Any, new: Any) -> bool:
    """Whether either member's name has another value in the other's enum, as `auto()` can cause."""
    if not (isinstance(old, enum.Enum) and isinstance(new, enum.Enum)):
        return False
    return any(
        first_difference(type(other).__members__.get(member.name or "", member).value, member.value)
        for one, other in ((old, new), (new, old))
        for member in (one if isinstance(one, enum.Flag) else [one])
    )


def _sorted(read: _Bound) -> _Bound:
    if not isinstance(read.value, Set | list | tuple):
        return read
    return read._replace(value=sorted(read.value, key=lambda item: repr(_bare(item))))


def _parts(read: _Bound) -> tuple[str, dict[Step, _Bound]]:
    """What kind of parts a value has, if any, and the parts."""
    value, binding = read
    if isinstance(binding, StructBinding) and binding.declared.takes(value):
        values = binding.values_of(value)
        parts = [_Bound(values[name], field) for name, field in binding.fields.items()]
        if binding.declared.cls is tuple:
            return "items", dict(enumerate(parts))
        return "fields", dict(zip(binding.fields, parts, strict=True))
    if declared := record_class(type(value)):
        return "fields", {name: _Bound(getattr(value, name)) for name in declared.fields}
    if isinstance(value, Mapping):
        inner = getattr(binding, "values", None)
        entries: dict[Step, _Bound] = {Entry(_bare(k)): _Bound(value[k], inner) for k in value}
        return "entries", entries | {"keys": _Bound(set(value))}
    if isinstance(value, np.ndarray) and value.ndim:
        value = widened(value).tolist()
    if isinstance(value, list | tuple | deque):
        inner = getattr(binding, "item", None)
        return "items", {place: _Bound(item, inner) for place, item in enumerate(value)}
    return "", {}
