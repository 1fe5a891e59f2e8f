"""Every fault of one record, for `errors()`.

Reading and writing stop at a record's first fault, which keeps them quick. These functions go over
a refused record again, and put a `Fault` in the place of each bad value instead of raising it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from typedrecord._base.errors import FaultDetails
from typedrecord._base.fault import Entry, Fault, Step, as_fault, spell
from typedrecord._models import binding as bindings
from typedrecord._models.structs import StructBinding, UnionBinding
from typedrecord._models.validation import fault_of

if TYPE_CHECKING:
    from typedrecord._codec.model import ModelCodec

_Place = tuple[Step, ...]

# Stands for a bad item, so that the items after it keep their indexes.
_SPOILT: Any = object()


def details_of(fault: Fault, key: str | None) -> FaultDetails:
    field = spell(fault.path) or None
    return {
        "field": field,
        "key": key,
        "type": fault.rule,
        "msg": fault.cause,
        "input": fault.input,
    }


def faults_in_plain(codec: ModelCodec[Any], plain: Any) -> list[Fault]:
    """Return the Faults that were put in a plain record, and those that validating it finds."""
    faults: list[Fault] = []
    data = _lifted(codec._binding, plain, (), faults)
    if data is _SPOILT:
        return faults
    try:
        codec._validate(data)
    except ValidationError as error:
        return [*faults, *_independent(codec._details(error), codec._binding, faults)]
    except Exception:  # A validator broke, perhaps on a field that was left out for its fault.
        pass
    return faults


def _independent(
    details: list[ErrorDetails], root: bindings.Binding, known: list[Fault]
) -> Iterator[Fault]:
    """Yield pydantic's errors, except those that we caused by leaving the known faults out."""
    bad = {tuple(fault.path) for fault in known if fault.path}
    around = {tuple(fault.path[:depth]) for fault in known for depth in range(len(fault.path))}
    for detail in details:
        path = tuple(root.trace(detail["loc"]))
        is_inside = any(path[: depth + 1] in bad for depth in range(len(path)))
        is_misled = path in around and not detail["type"].startswith("too_")
        is_left_out = detail["input"] is _SPOILT or (known and detail["type"] == "missing")
        if not (is_inside or is_misled or is_left_out):
            yield fault_of(detail).under(*path)


def _lifted(binding: bindings.Binding, plain: Any, place: _Place, faults: list[Fault]) -> Any:
    """Like `binding.lift`, but add each fault to `faults` and go on instead of raising it."""
    if isinstance(plain, Fault):
        return _note(plain, place, faults)
    match binding:
        case bindings.MaybeBinding() if plain is not None:
            return _lifted(binding.item, plain, place, faults)
        case UnionBinding() if not isinstance(plain.get(binding.node.tag), Fault):
            member = binding.node.member_for(plain[binding.node.tag])
            return _lifted(
                binding.members[binding.node.members.index(member)], plain, place, faults
            )
        case StructBinding():
            values, count = {}, len(faults)
            for name, value in plain.items():
                if name not in binding.fields:  # A fault of the whole model, such as an extra key.
                    _note(value, place, faults)
                    continue
                data = _lifted(binding.fields[name], value, (*place, name), faults)
                if data is not _SPOILT or binding.declared.cls is tuple:  # Its items go by place.
                    values[name] = data
            data = _SPOILT if plain and not values else _attempt(binding.as_input, values)
            if not isinstance(data, Fault):
                return data
            # It builds its own instance, which a field that was left out is enough to stop.
            return _SPOILT if len(faults) > count else _note(data, place, faults)
        case bindings.CollectionBinding():
            items = enumerate(plain)
            return binding.container(
                [_lifted(binding.item, item, (*place, index), faults) for index, item in items]
            )
        case bindings.DictBinding() if (keys := _distinct_keys(binding, plain)) is not None:
            return {
                key: _lifted(binding.values, entry["values"], (*place, Entry(key)), faults)
                for key, entry in zip(keys, plain, strict=True)
            }
    count = len(faults)
    for inner, fault in _faults_inside(plain, place):
        _note(fault, inner, faults)
    if len(faults) > count:
        return _SPOILT
    data = _attempt(binding.lift, plain)
    return _note(data, place, faults) if isinstance(data, Fault) else data


def _note(fault: Fault, place: _Place, faults: list[Fault]) -> Any:
    faults.append(fault.copy().under(*place))
    return _SPOILT


def _distinct_keys(binding: bindings.DictBinding, plain: list[Any]) -> list[Any] | None:
    if any(isinstance(entry, Fault) or isinstance(entry["keys"], Fault) for entry in plain):
        return None
    keys = [_attempt(binding.keys.lift, entry["keys"]) for entry in plain]
    return keys if len({key for key in keys if not isinstance(key, Fault)}) == len(keys) else None


def _faults_inside(plain: Any, place: _Place) -> Iterator[tuple[_Place, Fault]]:
    if isinstance(plain, Fault):
        yield place, plain
    elif isinstance(plain, dict | list):
        for step, value in plain.items() if isinstance(plain, dict) else enumerate(plain):
            yield from _faults_inside(value, (*place, step))


def lowered(binding: bindings.Binding, value: Any) -> Any:
    """Like `binding.lower`, but put a Fault in the place of each value that is refused."""
    plain = _attempt(binding.lower, value)
    if not isinstance(plain, Fault) or not plain.path:
        return plain
    match binding:  # The fault is in a part of the value, and other parts may have more.
        case bindings.MaybeBinding():
            return lowered(binding.item, value)
        case UnionBinding():
            own = (member for member in binding.members if type(value) is member.declared.cls)
            return next((lowered(member, value) for member in own), plain)
        case StructBinding():
            values = binding.values_of(value)
            absent = Fault("the field has no value", rule="missing")
            return {
                name: lowered(field, values[name]) if name in values else absent
                for name, field in binding.fields.items()
            }
        case bindings.CollectionBinding():
            return [lowered(binding.item, item) for item in value]
        case bindings.DictBinding() if isinstance(value, Mapping):
            return [
                {"keys": lowered(binding.keys, key), "values": lowered(binding.values, item)}
                for key, item in value.items()
            ]
    return plain


def _attempt(convert: Callable[[Any], Any], value: Any) -> Any:
    try:
        return convert(value)
    except (ValueError, Fault) as error:
        return as_fault(error, value)
