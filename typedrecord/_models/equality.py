"""What "reads back equal" means."""

import dataclasses
import enum
from collections import OrderedDict, defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from decimal import Decimal
from typing import Any

import numpy as np
from pydantic import BaseModel

from typedrecord._faults import Entry, Fault, Step, brief
from typedrecord._types.elements.times import place_of

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_SIMPLE = frozenset([int, float, str, bytes, bool, type(None)])
_TEXT = frozenset([str])

Parts = list[tuple[Step, Any, Any]]


def first_difference(
    a: Any,
    b: Any,
    rounded: bool = False,
    same_types: bool = False,
    same_zones: bool = False,
    skipped: Mapping[Any, Collection[str]] | None = None,
) -> Fault | None:
    """Where two values first differ, or None.

    Models compare by their fields, NaN equals NaN, aware datetimes compare by instant, and
    arrays need the same dtype, shape and values. With `rounded`, floats compare as float32.
    With `same_types`, `b` must also be of a type that `a` is, or the float that an int stands for.
    With `same_zones`, times must also have the same offset and place.
    `skipped` has, by class, the fields that are not compared.
    """
    if type(a) is type(b) and type(a) in _SIMPLE and a == b:
        return None
    try:
        parts = parts_of(a, b, rounded)
    except Fault as difference:
        return difference
    if same_types and not _passes_for(a, b):
        return Fault(f"{brief(a)} and {brief(b)} are of different types")
    has_zone = same_zones and isinstance(a, datetime)
    if has_zone and (a.utcoffset(), place_of(a)) != (b.utcoffset(), place_of(b)):
        cause = f"{a}{place_of(a)} and {b}{place_of(b)} are in different zones"
        return Fault(f"{cause}: convert the time with astimezone(datetime.UTC) first")
    for step, left, right in parts:
        if skipped and step in skipped.get(type(a), ()):
            continue
        if inner := first_difference(left, right, rounded, same_types, same_zones, skipped):
            return inner.under(step)
    return settings_difference(a, b)


def is_identical(a: Any, b: Any) -> bool:
    """A quick sign that two values have no difference, in type and order either.

    It is False for what it does not know, such as a set or a time.
    """
    kind: Any = type(a)
    if kind is not type(b):
        return False
    if kind in _SIMPLE:
        return bool(a == b)
    if kind is dict:
        are_texts = _TEXT.issuperset(map(type, a)) and _TEXT.issuperset(map(type, b))
        return are_texts and [*a] == [*b] and all(map(is_identical, a.values(), b.values()))
    if kind is list or isinstance(a, tuple):
        return len(a) == len(b) and all(map(is_identical, a, b))
    if isinstance(a, enum.Enum):
        return a is b
    if not isinstance(a, BaseModel):
        return False
    own, its = vars(a), vars(b)
    fields = (name for name in kind.__pydantic_fields__ if own[name] is not its[name])
    return is_identical(a.__pydantic_extra__, b.__pydantic_extra__) and all(
        is_identical(own[name], its[name]) for name in fields
    )


def settings_difference(a: Any, b: Any) -> Fault | None:
    """How two containers differ in what `==` passes over, though it decides what they do next."""
    if isinstance(a, deque) and isinstance(b, deque) and a.maxlen != b.maxlen:
        return Fault(
            f"the deque's maxlen of {a.maxlen} would read back as {b.maxlen}: annotate the field "
            f"with AfterValidator(lambda items: deque(items, maxlen={a.maxlen}))"
        )
    if isinstance(a, defaultdict) and isinstance(b, defaultdict):
        one, other = a.default_factory, b.default_factory
        if one is not other and not (one and other and first_difference(one(), other()) is None):
            return Fault(
                "the defaultdict would read back with another default: annotate the type of its "
                "values with Field(default_factory=...)"
            )
    return None


def _passes_for(a: Any, b: Any) -> bool:
    if isinstance(a, bool):
        return type(a) is type(b)
    widened = isinstance(a, int) and type(b) is float
    return widened or isinstance(a, (type(b), BaseModel, tzinfo))


def parts_of(a: Any, b: Any, rounded: bool) -> Parts:
    """The pairs inside two values that are left to compare. Raises if the two already differ."""
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return _arrays(a, b, rounded)
    if isinstance(a, BaseModel) and isinstance(b, BaseModel):
        if _generic_origin(a) is not _generic_origin(b):
            raise Fault(f"{type(a).__name__} != {type(b).__name__}")
        return _attributes(_fields(a), _fields(b))
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        if rounded:  # Two keys may round to one, so round them only if they differ as they are.
            rounded = {_canonical(key, False) for key in a} != {_canonical(key, False) for key in b}
        others = {_canonical(key, rounded): value for key, value in b.items()}
        if len(a) != len(b) or any(_canonical(key, rounded) not in others for key in a):
            raise Fault(f"keys differ: {brief(list(a))} != {brief(list(b))}")
        is_ordered = isinstance(a, OrderedDict) and isinstance(b, OrderedDict)
        if is_ordered and [_canonical(key, rounded) for key in a] != list(others):
            raise Fault(f"the order of keys differs: {brief(list(a))} != {brief(list(b))}")
        return [(Entry(key), a[key], others[_canonical(key, rounded)]) for key in a]
    if any(isinstance(a, kind) and isinstance(b, kind) for kind in (list, tuple, deque)):
        if len(a) != len(b):
            raise Fault(f"lengths differ: {len(a)} != {len(b)}")
        return list(zip(range(len(a)), a, b, strict=True))
    if type(a) is type(b):
        if dataclasses.is_dataclass(a):
            names = [field.name for field in dataclasses.fields(a) if field.compare]
            return [(name, getattr(a, name), getattr(b, name)) for name in names]
        if hasattr(a, "__array__") and not isinstance(a, np.generic):
            return _arrays(np.asarray(a), np.asarray(b), rounded)
        kind: Any = type(a)
        if a is not b and kind.__eq__ is object.__eq__ and (state := dict(_state(a))):
            return _attributes(state, dict(_state(b)))
    if _canonical(a, rounded) != _canonical(b, rounded):
        raise _unequal(a, b)
    return []


def _canonical(value: Any, rounded: bool) -> Any:
    if isinstance(value, set | frozenset):
        return len(value), frozenset(_canonical(item, rounded) for item in value)
    if isinstance(value, tuple):
        return tuple(_canonical(item, rounded) for item in value)
    if isinstance(value, BaseModel) or hasattr(type(value), "__dataclass_fields__"):
        held = tuple(item for _, item, _ in parts_of(value, value, rounded))
        with suppress(TypeError):  # Its own `__hash__` may pass over a list.
            hash(held)
            return type(value), _canonical(held, rounded)
    if isinstance(value, Decimal) and value.is_nan():
        return ("NaN",)
    if isinstance(value, np.datetime64 | np.timedelta64) and np.isnat(value):
        return ("NaT",)
    if isinstance(value, float | complex | np.inexact):
        return ("NaN",) if value != value else _narrow(value).item() if rounded else value
    if isinstance(value, datetime) and value.utcoffset() is not None:
        return ("instant", value - _EPOCH)  # `==` is always False in a repeated hour.
    return value


def _narrow(numbers: Any) -> Any:
    with np.errstate(over="ignore"):
        return np.asarray(numbers, np.complex64 if np.iscomplexobj(numbers) else np.float32)


def _state(value: Any) -> Iterator[tuple[str, Any]]:
    """An object's attributes, from its `__dict__` and its slots."""
    try:
        state: Any = object.__getstate__(value)
    except TypeError:  # It keeps its state in C.
        return
    for part in state if isinstance(state, tuple) else [state]:
        yield from (part or {}).items()


def _generic_origin(record: BaseModel) -> type[BaseModel]:
    metadata: Any = getattr(record, "__pydantic_generic_metadata__", {})  # BaseModel has none.
    return metadata.get("origin") or type(record)


def _fields(record: BaseModel) -> dict[str, Any]:
    fields = type(record).model_fields
    values = {name: value for name, value in vars(record).items() if name in fields}
    return values | (record.__pydantic_extra__ or {})


def _attributes(a: Mapping[str, Any], b: Mapping[str, Any]) -> Parts:
    if lone := sorted(a.keys() ^ b.keys()):
        raise Fault("set on one side only").under(lone[0])
    return [(name, a[name], b[name]) for name in a]


def _arrays(a: Any, b: Any, rounded: bool) -> Parts:
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        raise Fault(f"{type(a).__name__} != {type(b).__name__}")
    if a.dtype != b.dtype:
        raise Fault(f"dtypes differ: {a.dtype} != {b.dtype}")
    if a.shape != b.shape:
        raise Fault(f"shapes differ: {a.shape} != {b.shape}")
    if a.dtype == object:
        a, b = np.atleast_1d(a, b)
        return list(zip(range(len(a)), a, b, strict=True))
    if rounded and a.dtype.kind in "fc":
        a, b = _narrow(a), _narrow(b)
    differs = np.asarray((a != b) & ((a == a) | (b == b)))
    if differs.any():
        index = tuple(np.argwhere(differs)[0].tolist())
        raise _unequal(a.item(index), b.item(index)).under(*index)
    return []


def _unequal(a: Any, b: Any) -> Fault:
    if isinstance(a, datetime) and isinstance(b, datetime):  # `brief` would cut out the seconds.
        return Fault(f"{a} != {b}")
    return Fault(f"{brief(a)} != {brief(b)}")
