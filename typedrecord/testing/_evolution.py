"""`check_evolution`: whether a new model reads what an old one wrote, and reads it the same."""

from __future__ import annotations

import enum
from collections import deque
from collections.abc import Mapping, Set
from typing import Any, NamedTuple, TypeVar

import numpy as np
from hypothesis.strategies import SearchStrategy
from pydantic import RootModel

from typedrecord._errors import DecodeError, EncodeError
from typedrecord._faults import Entry, Fault, Step
from typedrecord._models.binding import Binding, ChoiceBinding, MaybeBinding
from typedrecord._models.classes import OMITTED, record_class
from typedrecord._models.equality import first_difference
from typedrecord._models.structs import StructBinding, UnionBinding
from typedrecord._records.codec import Codec
from typedrecord._wire.numbers import widened
from typedrecord.testing._assertions import check_records, codec_of, fail_on, snapshot

M = TypeVar("M")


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
    writer, reader = codec_of(old), codec_of(new)

    def evolves(record: Any) -> None:
        try:
            payload = writer.pack(snapshot(record))
            before = writer.unpack(payload)  # Less whatever the model asks to lose.
        except (EncodeError, DecodeError) as error:
            raise AssertionError(f"the old model does not round-trip: {error}") from error
        try:
            after = reader.unpack(payload)
            if (version := reader.version_of(payload)) is not reader:
                after = version.unpack(payload)  # An upgrade is meant to change values.
        except DecodeError as error:
            raise AssertionError(f"the new model refuses an old record: {error}") from error
        if change := _change(
            _BoundValue(before, writer.binding), _BoundValue(after, version.binding)
        ):
            change.cause = f"the new model reads another value: {change.cause}"
            fail_on(change, version.name)

    check_records(evolves, writer, strategy, field_strategies, check_edge=evolves)


class _BoundValue(NamedTuple):
    """A value, with its binding if it has one: only that tells a TypedDict from a dict."""

    value: Any
    binding: Binding | None


def _change(old: _BoundValue, new: _BoundValue) -> Fault | None:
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


def _unwrapped(read: _BoundValue) -> _BoundValue:
    value, binding = read
    if isinstance(binding, MaybeBinding):
        return _unwrapped(_BoundValue(value, binding.item))
    if isinstance(value, RootModel):
        return _unwrapped(_BoundValue(value.root, getattr(binding, "fields", {}).get("root")))
    if isinstance(binding, UnionBinding) and value is not None and value is not OMITTED:
        return _BoundValue(value, binding.member_for(value))
    if isinstance(binding, ChoiceBinding) and value is not None and value is not OMITTED:
        return _BoundValue(binding.lift(binding.lower(value)), None)  # Under `use_enum_values`.
    return read


def _bare(value: Any) -> Any:
    value = _unwrapped(_BoundValue(value, None)).value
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


def _sorted(read: _BoundValue) -> _BoundValue:
    if not isinstance(read.value, Set | list | tuple):
        return read
    items = sorted(read.value, key=lambda item: repr(_bare(item)))
    return _BoundValue(items, read.binding)


def _parts(read: _BoundValue) -> tuple[str, dict[Step, _BoundValue]]:
    """What kind of parts a value has, if any, and the parts."""
    value, binding = read
    if isinstance(binding, StructBinding) and binding.declared.takes(value):
        values = binding.values_of(value)
        parts = [_BoundValue(values[name], field) for name, field in binding.fields.items()]
        if binding.declared.cls is tuple:
            return "items", dict(enumerate(parts))
        return "fields", dict(zip(binding.fields, parts, strict=True))
    if declared := record_class(type(value)):
        return "fields", {name: _BoundValue(getattr(value, name), None) for name in declared.fields}
    if isinstance(value, Mapping):
        inner = getattr(binding, "values", None)
        entries: dict[Step, _BoundValue] = {
            Entry(_bare(k)): _BoundValue(v, inner) for k, v in value.items()
        }
        return "entries", entries | {"keys": _BoundValue(set(value), None)}
    if isinstance(value, np.ndarray) and value.ndim:
        value = widened(value).tolist()
    if isinstance(value, list | tuple | deque):
        inner = getattr(binding, "item", None)
        return "items", {place: _BoundValue(item, inner) for place, item in enumerate(value)}
    return "", {}
